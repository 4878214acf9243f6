//! Tests checkpoints and the maximum depth against searches that use neither.

use splitvote_checker::{Checkpoint, CheckpointError, ModelSearch, Options, Outcome, StopReason, Trace, Verdict};
use stateright::{Model, Property};
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

const STATE_COUNT: u32 = 200_003;

/// A pseudo-random graph, which sets an interrupt flag after a number of expansions.
struct Graph {
    multiplier: u32,
    bad_state: u32,
    remaining_expansions: AtomicU32,
    interrupt: Arc<AtomicBool>,
}

impl Model for Graph {
    type State = u32;
    type Action = u32;

    fn init_states(&self) -> Vec<u32> {
        vec![1, 2]
    }

    fn actions(&self, _: &u32, actions: &mut Vec<u32>) {
        if self.remaining_expansions.fetch_sub(1, Ordering::Relaxed) == 0 {
            self.interrupt.store(true, Ordering::Relaxed);
        }
        actions.extend([1, 2, self.multiplier]);
    }

    fn next_state(&self, state: &u32, factor: u32) -> Option<u32> {
        Some((state * factor + 1) % STATE_COUNT)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always("good", |graph, &state| state != graph.bad_state),
            Property::<Self>::sometimes("early", |_, &state| state == 3),
        ]
    }
}

fn search_graph(multiplier: u32, bad_state: u32, max_expansions: u32, options: Options) -> Outcome<Trace<u32, u32>> {
    let interrupt = options.interrupt.clone();
    ModelSearch::new(&Graph { multiplier, bad_state, remaining_expansions: max_expansions.into(), interrupt })
        .check(&options)
}

fn build_options(directory: &Path, identity: &str) -> Options {
    let mut checkpoint = Checkpoint::new(directory, identity);
    checkpoint.interval = Duration::from_millis(5);
    Options { checkpoint: Some(checkpoint), ..Options::default() }
}

fn append_bytes(path: &Path, bytes: &[u8]) {
    fs::write(path, [&fs::read(path).unwrap(), bytes].concat()).unwrap();
}

#[test]
fn a_search_that_is_interrupted_and_killed_repeatedly_gives_the_uninterrupted_result() {
    for (bad_state, max_depth) in [(STATE_COUNT, None), (STATE_COUNT, Some(13)), (77_777, None), (150_001, None)] {
        let expected = search_graph(7, bad_state, u32::MAX, Options { max_depth, ..Options::default() });
        let (directory, mut interrupt_count) = (tempfile::tempdir().unwrap(), 0);
        let actual = loop {
            let threads = (1 + interrupt_count as usize % 3).try_into().ok();
            let options = Options { max_depth, threads, ..build_options(directory.path(), "graph") };
            let outcome = search_graph(7, bad_state, 100 << (2 * interrupt_count), options);
            if outcome.verdict != Verdict::Unknown(StopReason::Interrupted) {
                break outcome;
            }
            // A killed process leaves a tail in each log, and possibly a draft of the manifest.
            append_bytes(&directory.path().join("links"), b"tail");
            append_bytes(&directory.path().join("fingerprints"), b"tail");
            fs::write(directory.path().join("manifest.draft"), "draft").unwrap();
            interrupt_count += 1;
        };
        assert!(interrupt_count >= 3 && actual.resumed_states > 0, "{interrupt_count}, {}", actual.resumed_states);
        let [actual, expected] =
            [actual, expected].map(|outcome| (outcome.verdict, outcome.states, outcome.depth, outcome.witnesses));
        assert_eq!(actual, expected);
    }
}

#[test]
fn a_maximum_depth_finds_exactly_the_states_and_violations_within_it() {
    let mut states = std::collections::BTreeSet::from([1, 2]);
    for depth in 0..12 {
        let search =
            |bad_state| search_graph(7, bad_state, u32::MAX, Options { max_depth: Some(depth), ..Options::default() });
        let successors = states.iter().flat_map(|state| [1, 2, 7].map(|factor| (state * factor + 1) % STATE_COUNT));
        let deeper = Vec::from_iter(successors.filter(|state| !states.contains(state)));
        let outcome = search(deeper[0]);
        assert_eq!(
            (outcome.verdict, outcome.states, outcome.depth),
            (Verdict::Valid, states.len() as u64, Some(depth))
        );
        assert!(matches!(search(*states.last().unwrap()).verdict, Verdict::Found(..)));
        states.extend(deeper);
    }
}

#[test]
fn a_checkpoint_that_is_damaged_or_of_another_search_is_refused_and_unchanged() {
    let directory = tempfile::tempdir().unwrap();
    let paths = ["manifest", "links", "fingerprints"].map(|name| directory.path().join(name));
    search_graph(7, STATE_COUNT, 5000, build_options(directory.path(), "graph"));
    let find_error = |multiplier, identity| {
        let read_files = || paths.each_ref().map(|path| fs::read(path).ok());
        let before = read_files();
        let outcome = search_graph(multiplier, STATE_COUNT, u32::MAX, build_options(directory.path(), identity));
        assert!(outcome.verdict == Verdict::Unknown(StopReason::CheckpointFailed) && read_files() == before);
        outcome.checkpoint_error.unwrap()
    };
    assert!(matches!(find_error(7, "other"), CheckpointError::OtherSearch(_)));
    assert!(matches!(find_error(11, "graph"), CheckpointError::OtherSearch(_)));
    for path in &paths {
        let (original, mut flipped) = (fs::read(path).unwrap(), fs::read(path).unwrap());
        flipped[original.len() / 2] ^= 1;
        for damaged in [&flipped, &original[..original.len() - 1], &[]] {
            fs::write(path, damaged).unwrap();
            assert_eq!(find_error(7, "graph"), CheckpointError::Damaged(path.clone()));
        }
        fs::remove_file(path).unwrap();
        assert!(matches!(find_error(7, "graph"), CheckpointError::Io(failed, _) if failed == *path));
        fs::write(path, original).unwrap();
    }
    let lock = fs::File::open(directory.path().join("lock")).unwrap();
    lock.lock().unwrap();
    assert!(matches!(find_error(7, "graph"), CheckpointError::InUse(_)));
    drop(lock);
    let body =
        fs::read_to_string(&paths[0]).unwrap().split_once('\n').unwrap().1.replace(env!("CARGO_PKG_VERSION"), "0.0.1");
    fs::write(&paths[0], format!("{}\n{body}", crc32fast::hash(body.as_bytes()))).unwrap();
    assert!(find_error(7, "graph").to_string().contains("release 0.0.1"));
}
