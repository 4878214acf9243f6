//! Compares the search of an `ActorModel` with the plain search of the same model, and replays its traces.

#[path = "support/consensus.rs"]
mod consensus;

use consensus::{build_paxos, build_two_phase_commit};
use splitvote_checker::protocol::{FuzzRequest, ModelProtocol, Protocol};
use splitvote_checker::{ActorModelSearch, ModelActor, ModelSearch, Options, StopReason, Verdict};
use stateright::Expectation;
use stateright::actor::{Actor, ActorModel, Id, LossyNetwork, Network, Out};
use std::borrow::Cow;
use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::num::NonZeroUsize;

fn list_networks<Msg: Eq + Hash>() -> impl Iterator<Item = (Network<Msg>, LossyNetwork)> {
    [LossyNetwork::No, LossyNetwork::Yes].into_iter().flat_map(|lossy| {
        let networks = [
            Network::new_ordered([]),
            Network::new_unordered_duplicating([]),
            Network::new_unordered_nonduplicating([]),
        ];
        networks.map(|network| (network, lossy))
    })
}

/// Asserts that both searches agree on `model` up to `max_depth`, and returns whether it is valid.
fn compare_searches<A: ModelActor, H: Clone + Debug + Hash + PartialEq + Send + Sync>(
    model: &ActorModel<A, (), H>,
    max_depth: usize,
) -> bool {
    let build_options =
        |threads| Options { threads: NonZeroUsize::new(threads), max_depth: Some(max_depth), ..Options::default() };
    let expected = ModelSearch::new(model).check(&build_options(2));
    let [actual, again] = [1, 3].map(|threads| ActorModelSearch::new(model).check(&build_options(threads)));
    let is_valid = matches!(expected.verdict, Verdict::Valid);
    assert_eq!(
        (matches!(actual.verdict, Verdict::Valid), actual.depth, actual.states),
        (is_valid, expected.depth, again.states)
    );
    assert!(
        !is_valid || (actual.states, actual.witnesses) == (expected.states, expected.witnesses),
        "{} states, not {}",
        actual.states,
        expected.states
    );
    is_valid
}

#[test]
fn every_network_has_the_states_of_the_plain_search() {
    for (network, lossy) in list_networks() {
        for max_crashes in 0..3 {
            let model = build_two_phase_commit(2, network.clone()).lossy_network(lossy).max_crashes(max_crashes);
            assert!(compare_searches(&model, 12));
        }
    }
    for (network, lossy) in list_networks() {
        assert!(compare_searches(&build_paxos([2, 2, 2], network.clone()).lossy_network(lossy), 9));
        assert!(!compare_searches(&build_paxos([2, 2, 1], network).lossy_network(lossy), 9));
    }
}

#[test]
fn a_history_and_a_boundary_give_the_states_of_the_plain_search() {
    for (network, lossy) in list_networks() {
        let model = ActorModel::new((), Vec::new())
            .actors(build_paxos([2, 2, 2], network.clone()).actors)
            .init_network(network)
            .lossy_network(lossy)
            .record_msg_in(|(), history, envelope| {
                (usize::from(envelope.dst) == 0).then(|| [&history[..], &[envelope.src]].concat())
            })
            .within_boundary(|(), state| state.history.len() < 3 && state.network.len() < 7);
        assert!(compare_searches(&model, 8));
    }
}

#[test]
fn a_trace_of_an_actor_model_shows_each_actors_input_messages_and_changes() {
    let protocol = ModelProtocol::from_actor_model(build_paxos([2, 2, 1], Network::new_unordered_nonduplicating([])));
    let fuzzed = protocol.fuzz(&FuzzRequest::default(), &Options::default()).unwrap().verdict;
    for verdict in [protocol.check(&Options::default()).verdict, fuzzed] {
        let Verdict::Found(_, counterexample) = verdict else { panic!("disjoint quorums disagree, got {verdict:?}") };
        let text = counterexample.trace.to_string();
        assert_eq!(counterexample.trace.steps.len(), 8, "{text}");
        for expected in
            ["receives Prepare from a2", "promised: None -> Some(Id(2))", "sends Promise(None) to a2", "Decided(Id(3))"]
        {
            assert!(text.contains(expected), "{expected} is not in\n{text}");
        }
    }
}

/// The total of the numbers that an actor has chosen. Its hash omits the last number.
#[derive(Clone, Debug, Default, PartialEq)]
struct Total {
    total: u8,
    last: u8,
}

impl Hash for Total {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.total.hash(hasher);
    }
}

/// An actor that adds each number that it receives.
struct Adder;

impl Actor for Adder {
    type Msg = u8;
    type Timer = ();
    type State = Total;
    type Storage = ();
    type Random = ();

    fn on_start(&self, id: Id, _: &Option<()>, out: &mut Out<Self>) -> Total {
        [1, 2, 3].into_iter().for_each(|number| out.send(id, number));
        Total::default()
    }

    fn on_msg(&self, _: Id, state: &mut Cow<Total>, _: Id, last: u8, _: &mut Out<Self>) {
        *state = Cow::Owned(Total { total: state.total + last, last });
    }
}

#[test]
fn a_field_that_the_hash_omits_keeps_its_value() {
    let build_model = || ActorModel::new((), ()).actor(Adder).init_network(Network::new_unordered_nonduplicating([]));
    assert!(compare_searches(&build_model(), 5));
    let model = build_model().property(Expectation::Always, "last-was-delivered", |_, state| {
        state.network.iter_deliverable().all(|envelope| *envelope.msg != state.actor_states[0].last)
            && (state.actor_states[0].total != 3 || (state.network.len() == 2) == (state.actor_states[0].last == 3))
    });
    assert!(compare_searches(&model, 5));
}

#[test]
fn a_model_with_no_state_inside_its_boundary_is_unknown() {
    let model = build_two_phase_commit(1, Network::new_ordered([])).within_boundary(|(), _| false);
    let (protocol, options) = (ModelProtocol::from_actor_model(model), Options::default());
    for verdict in [protocol.check(&options).verdict, protocol.fuzz(&FuzzRequest::default(), &options).unwrap().verdict]
    {
        assert_eq!(verdict, Verdict::Unknown(StopReason::NoInitialState));
    }
}
