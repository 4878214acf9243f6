//! Times `ActorModelSearch` beside the faster of stateright's two checkers, on the same models, states and threads, and
//! prints the table of `docs/performance.md`. An argument selects the rows whose names contain it.

#[path = "../tests/support/consensus.rs"]
mod consensus;

use consensus::{build_paxos, build_two_phase_commit};
use splitvote_checker::{ActorModelSearch, ModelActor, Options, Verdict};
use stateright::actor::{ActorModel, Network};
use stateright::{Checker, Model};
use std::time::Instant;

fn print_row<A: ModelActor + Send + 'static>(name: &str, build_model: impl Fn() -> ActorModel<A>) {
    if !std::env::args().skip(1).all(|filter| filter == "--bench" || name.contains(&filter)) {
        return;
    }
    let options = Options::default();
    let outcome = ActorModelSearch::new(&build_model()).check(&options);
    assert!(matches!(outcome.verdict, Verdict::Valid), "{name}");
    let [breadth_first, depth_first] = [false, true].map(|is_depth_first| {
        let (builder, started) = (build_model().checker().threads(options.thread_count()), Instant::now());
        let measure = |state_count: usize| (state_count as u64, started.elapsed().as_secs_f64());
        let (state_count, seconds) = match is_depth_first {
            true => measure(builder.spawn_dfs().join().unique_state_count()),
            false => measure(builder.spawn_bfs().join().unique_state_count()),
        };
        assert_eq!(state_count, outcome.states, "{name}");
        seconds
    });
    let seconds = outcome.elapsed.as_secs_f64();
    let ratio = breadth_first.min(depth_first) / seconds;
    println!("| {name} | {} | {seconds:.3} | {breadth_first:.2} | {depth_first:.2} | {ratio:.1} |", outcome.states);
}

fn main() {
    println!("| Model | States | Seconds | `spawn_bfs` | `spawn_dfs` | Ratio |\n|---|--:|--:|--:|--:|--:|");
    print_row("Two-phase commit, 7 participants", || {
        build_two_phase_commit(7, Network::new_unordered_nonduplicating([]))
    });
    print_row("Two-phase commit, 5 participants, duplicating", || {
        build_two_phase_commit(5, Network::new_unordered_duplicating([]))
    });
    print_row("Paxos, 3 acceptors, 2 proposers", || build_paxos([3, 2, 2], Network::new_unordered_nonduplicating([])));
    print_row("Paxos, 3 acceptors, 3 proposers", || build_paxos([3, 3, 2], Network::new_unordered_nonduplicating([])));
    print_row("Paxos, 3 acceptors, 2 proposers, duplicating", || {
        build_paxos([3, 2, 2], Network::new_unordered_duplicating([]))
    });
}
