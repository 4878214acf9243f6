//! Tests the liveness search against an oracle that tries every set of edges, on random graphs with random fairness.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use splitvote_checker::actors::{FAULTS, System};
use splitvote_checker::liveness::{CycleError, Fairness, Lasso, Liveness, ObservedState};
use splitvote_checker::{Options, StopReason, Verdict};
use stateright::Model;
use stateright::actor::{Actor, Id, Out, model_timeout};
use std::borrow::Cow;
use std::time::Duration;

const GROUPS: [&str; 3] = ["a", "b", "c"];

/// The state that is outside the boundary.
const OUTSIDE: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Edge {
    from: usize,
    to: usize,
    /// A bit for each of `GROUPS`.
    groups: u8,
}

/// A graph with one property. Each set of states is a bit mask.
#[derive(Clone, Debug)]
struct Graph {
    initial: u8,
    edges: Vec<Edge>,
    fairness: [Fairness; 3],
    /// The states that trigger the property, or `None` for an `eventually` property.
    trigger: Option<u8>,
    goal: u8,
}

fn has_bit(mask: u8, index: usize) -> bool {
    mask & 1 << index != 0
}

fn list_group_names(groups: u8) -> Vec<&'static str> {
    (0..GROUPS.len()).filter(|&index| has_bit(groups, index)).map(|index| GROUPS[index]).collect()
}

/// Returns the states that `edges` reach from `states`, including those.
fn find_reachable(states: u8, edges: &[Edge]) -> u8 {
    let add_targets = |states, edge: &Edge| states | u8::from(has_bit(states, edge.from)) << edge.to;
    (0..OUTSIDE).fold(states, |states, _| edges.iter().fold(states, add_targets))
}

impl Graph {
    fn from_seed(seed: u64) -> Graph {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let size = rng.random_range(2..6);
        let edges = (0..rng.random_range(3..=10)).map(|_| Edge {
            from: rng.random_range(0..size),
            to: if rng.random_ratio(1, 12) { OUTSIDE } else { rng.random_range(0..size) },
            groups: rng.random_range(0..8),
        });
        let kinds = [Fairness::Weak, Fairness::Weak, Fairness::Strong, Fairness::Strong, Fairness::Finite];
        Graph {
            edges: edges.collect(),
            initial: 1 | 1 << rng.random_range(0..size),
            fairness: std::array::from_fn(|_| kinds[rng.random_range(0..kinds.len())]),
            trigger: [None, Some(u8::MAX), Some(rng.random())][rng.random_range(0..3)],
            goal: rng.random::<u8>() & rng.random::<u8>(),
        }
    }

    fn build_liveness(&self) -> Liveness<usize> {
        let groups = GROUPS.into_iter().zip(self.fairness);
        let liveness = groups.fold(Liveness::new(), |liveness, (name, fairness)| liveness.group(name, fairness));
        let (goal, name) = (self.goal, "property");
        let is_goal = move |&state: &usize| has_bit(goal, state);
        match self.trigger {
            None => liveness.eventually(name, is_goal),
            Some(u8::MAX) => liveness.always_eventually(name, is_goal),
            Some(trigger) => liveness.leads_to(name, move |&state| has_bit(trigger, state), is_goal),
        }
    }

    fn get_enabled_groups(&self, state: usize) -> u8 {
        let changing = self.edges.iter().filter(|edge| edge.from == state && edge.to != state);
        changing.fold(0, |groups, edge| groups | edge.groups)
    }

    /// Returns whether a behaviour is fair if it visits exactly `states` and `edges` infinitely often.
    fn is_fair(&self, states: u8, edges: &[Edge]) -> bool {
        self.fairness.iter().enumerate().all(|(group, fairness)| {
            let is_taken = edges.iter().any(|edge| has_bit(edge.groups, group));
            let members = (0..OUTSIDE).filter(|&state| has_bit(states, state));
            let mut enabled = members.map(|state| has_bit(self.get_enabled_groups(state), group));
            match fairness {
                Fairness::Weak => is_taken || !enabled.all(|is_enabled| is_enabled),
                Fairness::Strong => is_taken || !enabled.any(|is_enabled| is_enabled),
                Fairness::Finite => !is_taken,
            }
        })
    }

    fn has_violation(&self) -> bool {
        let inside =
            Vec::from_iter(self.edges.iter().copied().filter(|edge| edge.to != OUTSIDE && edge.to != edge.from));
        let triggered = self.trigger.map_or(self.initial, |trigger| find_reachable(self.initial, &inside) & trigger);
        let avoiding = Vec::from_iter(inside.into_iter().filter(|edge| !has_bit(self.goal, edge.to)));
        let pending = find_reachable(triggered & !self.goal, &avoiding);
        (0..OUTSIDE).filter(|&start| has_bit(pending, start)).any(|start| {
            (0..1u32 << avoiding.len()).any(|subset| {
                let selected = avoiding.iter().enumerate().filter(|(index, _)| subset & 1 << index != 0);
                let edges = Vec::from_iter(selected.map(|(_, &edge)| edge));
                let states = find_reachable(1 << start, &edges);
                let is_on_cycle =
                    |edge: &Edge| has_bit(states, edge.from) && has_bit(find_reachable(1 << edge.to, &edges), start);
                edges.iter().all(is_on_cycle) && self.is_fair(states, &edges)
            })
        })
    }

    fn observe_states(&self, Lasso { trace, .. }: &Lasso<usize, Edge>) -> Vec<ObservedState<usize>> {
        let taken = [0].into_iter().chain(trace.actions.iter().map(|edge| edge.groups));
        let observed = trace.states.iter().zip(taken).map(|(&state, taken)| ObservedState {
            state,
            taken_groups: list_group_names(taken),
            enabled_groups: list_group_names(self.get_enabled_groups(state)),
        });
        observed.collect()
    }
}

impl Model for Graph {
    type State = usize;
    type Action = Edge;

    fn init_states(&self) -> Vec<usize> {
        (0..OUTSIDE).filter(|&state| has_bit(self.initial, state)).collect()
    }

    fn actions(&self, &state: &usize, actions: &mut Vec<Edge>) {
        actions.extend(self.edges.iter().filter(|edge| edge.from == state));
    }

    fn next_state(&self, _: &usize, edge: Edge) -> Option<usize> {
        Some(edge.to)
    }

    fn within_boundary(&self, &state: &usize) -> bool {
        state != OUTSIDE
    }
}

#[test]
fn the_verdict_is_the_oracles_and_every_lasso_is_a_fair_violation() {
    let (mut valid_count, mut stuttering_count, mut cycle_count) = (0, 0, 0);
    for graph in (0..20_000).map(Graph::from_seed) {
        let liveness = graph.build_liveness();
        let verdict =
            liveness.check_model(&graph, |_, edge| list_group_names(edge.groups), &Options::default()).verdict;
        assert_eq!(verdict != Verdict::Valid, graph.has_violation(), "{graph:?}");
        let Verdict::Found(_, lasso) = verdict else {
            valid_count += 1;
            continue;
        };
        let (states, edges, start) = (&lasso.trace.states, &lasso.trace.actions, lasso.cycle_start);
        assert!(has_bit(graph.initial, states[0]) && states.last() == Some(&states[start]), "{graph:?}");
        assert!(states.array_windows().zip(edges).all(|(&ends, edge)| ends == [edge.from, edge.to]), "{graph:?}");
        let repeated = states[start..].iter().fold(0, |mask, state| mask | 1 << state);
        assert!(repeated & graph.goal == 0 && graph.is_fair(repeated, &edges[start..]), "{graph:?}");
        let behaviour = graph.observe_states(&lasso);
        assert_eq!(liveness.check_lasso(&behaviour, start), Ok(vec!["property"]), "{graph:?}");
        if start == edges.len() {
            stuttering_count += 1;
        } else {
            cycle_count += 1;
            assert_eq!(liveness.check_lasso(&behaviour[..start + 2], start), Err(CycleError::NotClosed));
            assert!(matches!(liveness.check_lasso(&behaviour, edges.len()), Err(CycleError::StarvedGroup(_))));
        }
    }
    assert!(
        valid_count.min(stuttering_count).min(cycle_count) > 1000,
        "{valid_count}, {stuttering_count}, {cycle_count}"
    );
}

#[test]
fn a_limit_gives_no_verdict() {
    let (graph, options) = (Graph::from_seed(0), Options { time_limit: Some(Duration::ZERO), ..Options::default() });
    let outcome = graph.build_liveness().check_model(&graph, |_, _| None, &options);
    assert_eq!(outcome.verdict, Verdict::Unknown(StopReason::TimeLimit));
}

/// An actor that counts, in memory, the messages of the other actor's timer.
struct Counter;

impl Actor for Counter {
    type Msg = ();
    type Timer = ();
    type State = u8;
    type Storage = ();
    type Random = ();

    fn on_start(&self, _: Id, _: &Option<()>, out: &mut Out<Self>) -> u8 {
        out.set_timer((), model_timeout());
        0
    }

    fn on_timeout(&self, id: Id, _: &mut Cow<u8>, _: &(), out: &mut Out<Self>) {
        out.set_timer((), model_timeout());
        out.send(Id::from(1 - usize::from(id)), ());
    }

    fn on_msg(&self, _: Id, count: &mut Cow<u8>, _: Id, _: (), _: &mut Out<Self>) {
        *count = Cow::Owned(3.min(**count + 1));
    }
}

#[test]
fn actors_progress_only_if_their_timers_are_fair_and_their_faults_stop() {
    let find_cycle_length = |liveness: Liveness<Vec<u8>>, max_count: u8| {
        let system = System::new([Counter, Counter]).crashes().within(move |&count| count <= max_count);
        let liveness = liveness.always_eventually("counts", |counts| counts.contains(&3));
        match system.check_liveness(&liveness, |_, _, _| Some("send"), &Options::default()).verdict {
            Verdict::Found(_, lasso) => Some(lasso.trace.actions.len() - lasso.cycle_start),
            verdict => (verdict != Verdict::Valid).then(|| panic!("{verdict:?}")),
        }
    };
    let build_fair = || Liveness::new().group("send", Fairness::Weak);
    assert_eq!(find_cycle_length(Liveness::new(), 3), Some(0));
    assert_eq!(find_cycle_length(build_fair(), 3), Some(2), "a message, then a crash");
    assert_eq!(find_cycle_length(build_fair().group(FAULTS, Fairness::Finite), 3), None);
    assert_eq!(find_cycle_length(build_fair().group(FAULTS, Fairness::Finite), 2), None, "a bound is no violation");
}
