//! Tests the search of plain models against a sequential oracle and stateright's own checker.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use splitvote_checker::{Finding, ModelSearch, Options, Outcome, StopReason, Trace, Verdict, stateright_engine};
use stateright::{Checker, Model, Property};
use std::collections::{HashMap, VecDeque};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

/// A directed graph. State 0 is outside the boundary, and an edge to state 1 is disabled.
#[derive(Clone)]
struct Graph {
    starts: Vec<u32>,
    edges: Vec<Vec<u32>>,
    bad: [u32; 2],
    goal: u32,
    panics_at: Option<u32>,
}

impl Graph {
    fn from_seed(seed: u64, size: u32) -> Graph {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut sample_states = |max_count: u32| {
            (0..rng.random_range(1..=max_count)).map(|_| rng.random_range(0..size)).collect::<Vec<_>>()
        };
        let (starts, edges) = (sample_states(3), (0..size).map(|_| sample_states(4)).collect());
        let [first, second, goal] = [3 * size, 3 * size, size].map(|range| rng.random_range(0..range));
        Graph { starts, edges, bad: [first, second], goal, panics_at: None }
    }

    /// Returns the states in breadth-first order up to the first one that violates the invariant, and the path to that
    /// state, if any.
    fn search_sequentially(&self) -> (Vec<u32>, Option<Vec<u32>>) {
        let (mut order, mut parents) = (Vec::new(), HashMap::new());
        let mut queue: VecDeque<_> = self.starts.iter().map(|&start| (None, start)).collect();
        while let Some((parent, state)) = queue.pop_front() {
            if state == 0 || parents.contains_key(&state) {
                continue;
            }
            parents.insert(state, parent);
            order.push(state);
            if self.bad.contains(&state) {
                let mut path: Vec<_> = std::iter::successors(Some(state), |state| parents[state]).collect();
                path.reverse();
                return (order, Some(path));
            }
            queue.extend(self.edges[state as usize].iter().filter(|&&next| next != 1).map(|&next| (Some(state), next)));
        }
        (order, None)
    }
}

impl Model for Graph {
    type State = u32;
    type Action = u32;

    fn init_states(&self) -> Vec<u32> {
        self.starts.clone()
    }

    fn actions(&self, state: &u32, actions: &mut Vec<u32>) {
        actions.extend(&self.edges[*state as usize]);
    }

    fn next_state(&self, _: &u32, next: u32) -> Option<u32> {
        assert!(self.panics_at != Some(next), "reached {next}");
        (next != 1).then_some(next)
    }

    fn within_boundary(&self, state: &u32) -> bool {
        *state != 0
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always("first", |graph, state| *state != graph.bad[0]),
            Property::<Self>::always("second", |graph, state| *state != graph.bad[1]),
            Property::<Self>::sometimes("sought", |graph, state| *state == graph.goal),
        ]
    }
}

fn build_options(threads: usize) -> Options {
    Options { threads: NonZeroUsize::new(threads), ..Options::default() }
}

fn check_graph(graph: &Graph, options: &Options) -> Outcome<Trace<u32, u32>> {
    ModelSearch::new(graph).check(options)
}

#[test]
fn counts_witnesses_and_traces_equal_a_sequential_search_on_any_number_of_threads() {
    let mut verdicts = [0, 0];
    for seed in 0..120 {
        let graph = Graph::from_seed(seed, [12, 300, 5_000, 150_000][seed as usize % 4]);
        let (order, path) = graph.search_sequentially();
        verdicts[usize::from(path.is_some())] += 1;
        for threads in [1, 2, 5] {
            let outcome = check_graph(&graph, &build_options(threads));
            assert_eq!(outcome.states, order.len() as u64, "seed {seed}");
            assert_eq!(outcome.witnesses, [("sought", order.contains(&graph.goal))], "seed {seed}");
            let pass = if order.is_empty() { Verdict::Unknown(StopReason::NoInitialState) } else { Verdict::Valid };
            let expected = path.clone().map_or(pass, |states| {
                let name = if states.last() == Some(&graph.bad[0]) { "first" } else { "second" };
                Verdict::Found(Finding::Violation(name), Trace { actions: states[1..].to_vec(), states })
            });
            assert_eq!(outcome.verdict, expected, "seed {seed}");
        }
    }
    assert!(verdicts.iter().all(|&count| count > 30), "{verdicts:?}");
}

#[test]
fn verdicts_and_state_counts_equal_stock_staterights() {
    for seed in 0..60 {
        let graph = Graph::from_seed(seed, 3_000);
        let (ours, theirs) = (
            check_graph(&graph, &build_options(2)),
            stateright_engine::check_model(graph.clone(), None, &build_options(2)),
        );
        assert_eq!(ours.verdict == Verdict::Valid, theirs.verdict == Verdict::Valid, "seed {seed}");
        if ours.verdict == Verdict::Valid {
            assert_eq!((ours.states, &ours.witnesses), (theirs.states, &theirs.witnesses), "seed {seed}");
            assert_eq!(ours.states, graph.checker().spawn_bfs().join().unique_state_count() as u64, "seed {seed}");
        }
    }
}

fn build_path_graph(length: u32) -> Graph {
    let edges = (0..length).map(|state| vec![0, 1, (state + 1).min(length - 1)]).collect();
    Graph { starts: vec![2], edges, bad: [0, 0], goal: 4, panics_at: None }
}

#[test]
fn a_panic_is_a_finding_whose_trace_ends_with_the_action() {
    let outcome = check_graph(&Graph { panics_at: Some(5), ..build_path_graph(9) }, &build_options(2));
    let trace = Trace { states: vec![2, 3, 4], actions: vec![3, 4, 5] };
    assert_eq!(outcome.verdict, Verdict::Found(Finding::Panic("reached 5".into()), trace));
}

#[test]
fn a_goal_ends_the_search_with_a_trace() {
    let outcome = check_graph(&build_path_graph(9), &Options { goal: Some("sought"), ..Options::default() });
    assert_eq!(
        outcome.verdict,
        Verdict::Found(Finding::Goal("sought"), Trace { states: vec![2, 3, 4], actions: vec![3, 4] })
    );
}

#[test]
fn a_pass_reports_the_depth_of_its_furthest_state() {
    assert_eq!(check_graph(&build_path_graph(2_000), &build_options(2)).depth, Some(1_997));
}

/// A model in which every state has two successors, so only a limit ends the search.
struct InfiniteModel {
    has_liveness_property: bool,
}

impl Model for InfiniteModel {
    type State = u64;
    type Action = u64;

    fn init_states(&self) -> Vec<u64> {
        vec![1]
    }

    fn actions(&self, _: &u64, actions: &mut Vec<u64>) {
        actions.extend([0, 1]);
    }

    fn next_state(&self, state: &u64, bit: u64) -> Option<u64> {
        Some(state.checked_mul(2)? + bit)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let property = if self.has_liveness_property { Property::eventually } else { Property::always };
        vec![property("positive", |_, state| *state > 0)]
    }
}

#[test]
fn a_limit_gives_unknown_on_both_engines() {
    let interrupted = Options::default();
    interrupted.interrupt.store(true, Ordering::Relaxed);
    for (options, stop) in [
        (Options { time_limit: Some(Duration::from_millis(30)), ..Options::default() }, StopReason::TimeLimit),
        (Options { memory_limit: Some(1), ..Options::default() }, StopReason::MemoryLimit),
        (interrupted, StopReason::Interrupted),
    ] {
        let model = InfiniteModel { has_liveness_property: false };
        assert_eq!(ModelSearch::new(&model).check(&options).verdict, Verdict::Unknown(stop));
        assert_eq!(stateright_engine::check_model(model, None, &options).verdict, Verdict::Unknown(stop));
    }
}

#[test]
fn an_interrupted_search_states_a_depth_that_it_has_covered() {
    let mut options = Options::default();
    let interrupt = options.interrupt.clone();
    options.on_progress = Some(Arc::new(move |_| interrupt.store(true, Ordering::Relaxed)));
    let outcome = ModelSearch::new(&InfiniteModel { has_liveness_property: false }).check(&options);
    assert_eq!(outcome.verdict, Verdict::Unknown(StopReason::Interrupted));
    let whole_levels = (outcome.states + 1).ilog2() as usize;
    assert_eq!(outcome.depth, Some(whole_levels - 1));
}

#[test]
fn an_eventually_property_prevents_a_pass_but_hides_no_violation() {
    let (model, options) =
        (InfiniteModel { has_liveness_property: true }, Options { max_depth: Some(5), ..Options::default() });
    assert!(matches!(ModelSearch::new(&model).check(&options).verdict, Verdict::Unknown(StopReason::Unsupported(_))));
    let properties = [model.properties(), vec![Property::always("small", |_, state| *state < 9)]].concat();
    let verdict = ModelSearch::new(&model).properties(properties).check(&options).verdict;
    assert!(matches!(verdict, Verdict::Found(Finding::Violation("small"), _)), "{verdict:?}");
}

#[test]
fn a_search_of_no_states_is_unknown_on_staterights_engine() {
    let graph = Graph { starts: vec![0], ..Graph::from_seed(1, 12) };
    let outcome = stateright_engine::check_model(graph, None, &build_options(1));
    assert_eq!(outcome.verdict, Verdict::Unknown(StopReason::NoInitialState));
}

#[test]
fn an_outcome_lists_the_witnesses_that_no_state_reached() {
    let graph = Graph { starts: vec![2], edges: vec![vec![3]; 4], bad: [9, 9], goal: 3, panics_at: None };
    for (goal, expected) in [(3, &[][..]), (1, &["sought"])] {
        let outcome = check_graph(&Graph { goal, ..graph.clone() }, &build_options(1));
        assert_eq!(outcome.list_unreached_witnesses(), expected);
    }
}
