//! Checks, fuzzes and replays small protocols through the interface that a user's model gets.

use splitvote_checker::actors::System;
use splitvote_checker::cli::{assert_fuzzing_passes, assert_properties};
use splitvote_checker::fuzz::FaultKind;
use splitvote_checker::protocol::{ActorProtocol, Counterexample, FuzzRequest, Protocol};
use splitvote_checker::trace::{Script, TraceReport};
use splitvote_checker::{ModelSearch, NetworkKind, Options, StopReason, Verdict};
use stateright::Expectation;
use stateright::actor::{Actor, ActorModel, Id, Network, Out, model_timeout};
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

/// A message of any version of the protocol.
trait Numbered: Clone + Debug + Ord + Hash + Send + Sync + 'static {
    fn from_number(number: u8) -> Self;
    fn get_number(&self) -> u8;
}

macro_rules! define_message {
    ($module:ident, $offset:literal $(, $field:ident)?) => {
        mod $module {
            #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
            pub struct Data {
                $($field: bool,)?
                number: u8,
            }

            impl super::Numbered for Data {
                fn from_number(number: u8) -> Self {
                    Data { number: number + $offset $(, $field: false)? }
                }

                fn get_number(&self) -> u8 {
                    self.number - $offset
                }
            }
        }
    };
}

define_message!(original, 1);
define_message!(extended, 1, is_urgent);
define_message!(renumbered, 11);

/// Actor 0 sends the numbers from 0 to actor 1: `start_count` of them as it starts, and `timer_count` from a timer. Each
/// state lists the numbers that were sent or received.
struct Stream<M = original::Data> {
    start_count: u8,
    timer_count: u8,
    message: PhantomData<M>,
}

impl<M: Numbered> Actor for Stream<M> {
    type Msg = M;
    type Timer = ();
    type State = Vec<u8>;
    type Storage = ();
    type Random = ();

    fn on_start(&self, id: Id, _: &Option<()>, out: &mut Out<Self>) -> Vec<u8> {
        out.set_timer((), model_timeout());
        let numbers = (0..self.start_count).rev().filter(|_| id == Id::from(0));
        numbers.inspect(|&number| out.send(1.into(), M::from_number(number))).collect()
    }

    fn on_timeout(&self, id: Id, sent: &mut Cow<Vec<u8>>, (): &(), out: &mut Out<Self>) {
        out.set_timer((), model_timeout());
        let number = sent.len() as u8;
        if id == Id::from(0) && number < self.start_count + self.timer_count {
            out.send(1.into(), M::from_number(number));
            sent.to_mut().push(number);
        }
    }

    fn on_msg(&self, _: Id, received: &mut Cow<Vec<u8>>, _: Id, message: M, _: &mut Out<Self>) {
        received.to_mut().push(message.get_number());
    }
}

fn build_actors<M>(start_count: u8, timer_count: u8) -> [Stream<M>; 2] {
    [0, 1].map(|_| Stream { start_count, timer_count, message: PhantomData })
}

fn build_system<M: Numbered>(
    timer_count: u8,
    name: &'static str,
    holds: fn(&[u8], &[u8]) -> bool,
) -> System<Stream<M>> {
    System::new(build_actors(0, timer_count))
        .within(|numbers| numbers.len() < 5)
        .always(name, move |states| holds(states[0], states[1]))
}

fn build_sorted_stream<M: Numbered>() -> ActorProtocol<Stream<M>> {
    ActorProtocol::new(build_system(4, "sorted", |_, received| received.is_sorted()))
}

fn get_counterexample(verdict: Verdict<Counterexample>) -> Counterexample {
    let Verdict::Found(_, counterexample) = verdict else { panic!("expected a counterexample, got {verdict:?}") };
    counterexample
}

fn replay_script(protocol: &impl Protocol, script: &Script) -> TraceReport {
    protocol.replay(script, &Options::default()).unwrap().unwrap()
}

#[test]
fn the_default_search_tries_one_delayed_message_and_states_its_bound() {
    let mut protocol = build_sorted_stream::<original::Data>();
    let outcome = protocol.check(&Options::default());
    assert_eq!(outcome.delayed, Some(1));
    let expected = " step  actor  what happens
    1  a0     timer () fires
                state: [] -> [0]
                sends Data { number: 1 } to a1
    2  a0     timer () fires
                state: [0] -> [0, 1]
                sends Data { number: 2 } to a1
    3  a1     receives Data { number: 2 } from a0
                state: [] -> [1]
    4  a1     receives Data { number: 1 } from a0
                state: [1] -> [1, 0]

The states now:
  a0     [0, 1]
  a1     [1, 0]

sorted does not hold in this state.";
    assert_eq!(get_counterexample(outcome.verdict).trace.to_string(), expected);
    protocol.set_delay_bound(0).unwrap();
    let outcome = protocol.check(&Options::default());
    assert_eq!((outcome.verdict, outcome.delayed), (Verdict::Valid, Some(0)));
}

#[test]
fn each_kind_of_network_has_its_own_guarantees_in_search_and_in_simulation() {
    let is_prefix: fn(&[u8], &[u8]) -> bool = |sent, received| sent.starts_with(received);
    let is_unique: fn(&[u8], &[u8]) -> bool = |_, received| BTreeSet::from_iter(received).len() == received.len();
    for (network, expected) in [
        (NetworkKind::Fifo, [true, true]),
        (NetworkKind::Unordered, [false, true]),
        (NetworkKind::Duplicating, [false, false]),
    ] {
        for (holds, is_valid) in [is_prefix, is_unique].into_iter().zip(expected) {
            let protocol = ActorProtocol::new(build_system::<original::Data>(30, "guarantee", holds).network(network));
            let fuzzed = protocol.fuzz(&FuzzRequest::default(), &Options::default()).unwrap();
            for verdict in [protocol.check(&Options::default()).verdict, fuzzed.verdict] {
                assert!(
                    if is_valid { verdict == Verdict::Valid } else { matches!(verdict, Verdict::Found(..)) },
                    "{network}: {verdict:?}"
                );
            }
        }
    }
}

/// With a delay bound that holds every message, a search is fully asynchronous, as stateright's networks are.
#[test]
fn fifo_and_duplicating_links_reach_the_states_of_staterights_networks() {
    type Reached = Arc<Mutex<BTreeSet<Vec<Vec<u8>>>>>;
    for (start_count, timer_count) in [(0, 3), (2, 1), (3, 0)] {
        for (kind, network) in [
            (NetworkKind::Fifo, Network::new_ordered([])),
            (NetworkKind::Duplicating, Network::new_unordered_duplicating([])),
        ] {
            let [expected, actual] = <[Reached; 2]>::default();
            let model = ActorModel::new(expected.clone(), ())
                .actors(build_actors::<original::Data>(start_count, timer_count))
                .init_network(network)
                .within_boundary(|_, state| state.actor_states[1].len() < 5)
                .property(Expectation::Always, "recorded", |model, state| {
                    model
                        .cfg
                        .lock()
                        .unwrap()
                        .insert(state.actor_states.iter().map(|numbers| numbers.to_vec()).collect());
                    true
                });
            assert!(matches!(ModelSearch::new(&model).check(&Options::default()).verdict, Verdict::Valid));
            let recorded = actual.clone();
            let system = System::new(build_actors::<original::Data>(start_count, timer_count)).network(kind).delayed(3);
            let system = system.within(|numbers| numbers.len() < 5).always("recorded", move |states| {
                recorded.lock().unwrap().insert(states.iter().map(|numbers| numbers.to_vec()).collect());
                true
            });
            assert_eq!(system.check(&Options::default()).verdict, Verdict::Valid);
            assert_eq!(*actual.lock().unwrap(), *expected.lock().unwrap(), "{kind}, {start_count} at the start");
        }
    }
}

#[test]
fn a_script_replays_after_a_field_is_added_and_names_the_step_that_diverges() {
    let protocol = build_sorted_stream::<original::Data>();
    let fuzzed = protocol.fuzz(&FuzzRequest::default(), &Options::default()).unwrap().verdict;
    for Counterexample { trace, script, .. } in
        [protocol.check(&Options::default()).verdict, fuzzed].map(get_counterexample)
    {
        assert_eq!(serde_json::from_str::<TraceReport>(&serde_json::to_string(&trace).unwrap()).unwrap(), trace);
        let script = Script::parse(&script.to_json()).unwrap();
        assert_eq!(replay_script(&protocol, &script), trace);
        let extended = replay_script(&build_sorted_stream::<extended::Data>(), &script);
        assert_eq!((extended.violation, extended.steps.len()), (trace.violation, trace.steps.len()));
        let renumbered =
            replay_script(&ActorProtocol::new(build_system::<renumbered::Data>(4, "true", |_, _| true)), &script);
        let divergence = renumbered.divergence.expect("no saved message is sent");
        assert_eq!(
            Some(divergence.step - 1),
            trace.steps.iter().position(|step| step.received.is_some()),
            "{}",
            divergence.cause
        );
    }
}

#[test]
fn saved_scripts_of_format_1_still_replay() {
    for text in [include_str!("saved/script-1-check.json"), include_str!("saved/script-1-fuzz.json")] {
        let trace = replay_script(&build_sorted_stream::<original::Data>(), &Script::parse(text).unwrap());
        assert_eq!(trace.violation.unwrap().property, "sorted");
    }
}

#[test]
fn a_plan_that_does_not_fit_the_model_is_an_error() {
    let script = Script::parse(include_str!("saved/script-1-fuzz.json")).unwrap();
    let protocol = ActorProtocol::new(System::new(build_actors::<original::Data>(0, 1).into_iter().take(1)));
    let error = protocol.replay(&script, &Options::default()).unwrap_err();
    assert_eq!(error.to_string(), "the plan cannot be run: fault 1 names actor 1, but there are 1 actors");
    assert!(
        Script::parse("{\"format\": \"splitvote protocol script 1\",\n\"steps\": 1}")
            .unwrap_err()
            .to_string()
            .contains("line 2")
    );
}

#[test]
fn fuzzing_is_unknown_if_the_actors_finish_before_the_first_fault() {
    let build_protocol = |start_count, timer_count| {
        ActorProtocol::new(
            System::new(build_actors::<original::Data>(start_count, timer_count)).crashes().always("true", |_| true),
        )
    };
    let request =
        FuzzRequest { runs: Some(50), fault_kinds: Some(vec![FaultKind::Partition]), ..FuzzRequest::default() };
    let get_verdict = |protocol: ActorProtocol<_>| protocol.fuzz(&request, &Options::default()).unwrap().verdict;
    assert_eq!(get_verdict(build_protocol(3, 0)), Verdict::Unknown(StopReason::NoFaultOverlap));
    assert_eq!(get_verdict(build_protocol(0, 3)), Verdict::Valid);
}

fn build_unreachable_witness() -> ActorProtocol<Stream> {
    ActorProtocol::new(build_system(2, "true", |_, _| true).sometimes("three-received", |states| states[1].len() == 3))
}

#[test]
#[should_panic = "never reached: three-received"]
fn an_unreached_witness_fails_a_search() {
    assert_properties(&build_unreachable_witness());
}

#[test]
#[should_panic = "never reached: three-received"]
fn an_unreached_witness_fails_a_campaign() {
    assert_fuzzing_passes(&build_unreachable_witness(), 20);
}

#[test]
#[should_panic = "The model panicked: too many"]
fn a_panic_in_a_property_has_a_trace() {
    assert_properties(&ActorProtocol::new(build_system::<original::Data>(2, "few", |_, received| {
        received.len() < 2 || panic!("too many")
    })));
}
