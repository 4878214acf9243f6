//! Compares the actor search with a plain search of unpacked states, on random protocols.

use splitvote_checker::actors::{Input, OBSERVER, Observer, Start, System, SystemState};
use splitvote_checker::{Finding, Options, StopReason, Verdict};
use stateright::actor::{Actor, Envelope, Id, Out, model_timeout};
use stateright::{Model, Rewrite, RewritePlan};
use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

/// An actor's value, and the id of a peer that it stores.
type State = (u8, Option<Id>);

/// The number of further hops that the message may cause, and an actor id that it carries.
type Message = (u8, Id);

/// An actor whose handlers are pseudo-random functions of its seed. It treats all ids symmetrically.
#[derive(Clone, Default)]
struct RandomActor {
    seed: u64,
    count: usize,
    /// Whether the actor also uses start-up messages, random choices and timers that are not reset.
    uses_all_features: bool,
    panics_at: Option<u8>,
    /// Whether the actor sets the timer [`OBSERVER`], whose handler changes the state silently, up to twice in a row.
    has_lazy_timer: bool,
}

impl RandomActor {
    fn hash_with_seed(&self, inputs: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.seed, inputs).hash(&mut hasher);
        hasher.finish()
    }

    fn iter_peers(&self, id: Id) -> impl Iterator<Item = Id> {
        (0..self.count).map(Id::from).filter(move |&peer| peer != id)
    }

    fn handle_input(&self, id: Id, state: &mut State, other: Id, (hops, about): Message, out: &mut Out<Self>) {
        let mut entropy =
            self.hash_with_seed((state.0, state.1.map(|peer| (peer == other, peer == about)), hops, about == id));
        let mut sample = |bound: u64| (entropy % bound, entropy /= bound).0;
        state.0 = [state.0, state.0, state.0 + 1, 0][sample(4) as usize];
        assert!(self.panics_at != Some(state.0), "reached {}", state.0);
        state.1 = [state.1, state.1, None, Some(about)][sample(4) as usize].filter(|&peer| peer != id);
        match sample(8) {
            0 => out.save(state.0),
            1 => out.send(*OBSERVER, (state.0, other)),
            2 if self.uses_all_features => out.choose_random("value", vec![0, 1]),
            3 if self.uses_all_features => out.cancel_timer(other),
            _ => {}
        }
        match (hops.checked_sub(1), sample(8)) {
            (Some(hops), 0..=2) => out.send(other, (hops, id)),
            (Some(hops), 3..=4) => out.send(state.1.unwrap_or(id), (hops, other)),
            (Some(_), 5) => self.iter_peers(id).for_each(|peer| out.send(peer, (0, other))),
            _ => {}
        }
    }
}

impl Actor for RandomActor {
    type Msg = Message;
    type Timer = Id;
    type State = State;
    type Storage = u8;
    type Random = u8;

    fn on_start(&self, id: Id, storage: &Option<u8>, out: &mut Out<Self>) -> State {
        self.iter_peers(id).for_each(|peer| out.set_timer(peer, model_timeout()));
        if self.has_lazy_timer {
            out.set_timer(*OBSERVER, model_timeout());
        }
        if self.uses_all_features && id == Id::from(0) {
            out.send(Id::from(1), (1, id));
        }
        (storage.unwrap_or(0), None)
    }

    fn on_timeout(&self, id: Id, state: &mut Cow<State>, &peer: &Id, out: &mut Out<Self>) {
        if !self.uses_all_features || state.0 == 0 {
            out.set_timer(peer, model_timeout());
        }
        if peer == *OBSERVER {
            *state = Cow::Owned((if state.1.is_some() { state.0 } else { 1 }, None));
            return;
        }
        self.handle_input(
            id,
            state.to_mut(),
            peer,
            (if self.has_lazy_timer { 1 + self.seed as u8 % 3 } else { 3 }, peer),
            out,
        );
    }

    fn on_msg(&self, id: Id, state: &mut Cow<State>, from: Id, message: Message, out: &mut Out<Self>) {
        self.handle_input(id, state.to_mut(), from, message, out);
    }

    fn on_random(&self, _: Id, state: &mut Cow<State>, &value: &u8, _: &mut Out<Self>) {
        state.to_mut().0 = value;
    }
}

/// Records the sender of the last observer event, if its value was not 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct LastSender(Option<Id>);

impl Observer<Message> for LastSender {
    fn observe_event(&mut self, from: Id, event: &Message) {
        self.0 = (event.0 > 0).then_some(from);
    }
}

impl Rewrite<Id> for LastSender {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        LastSender(self.0.rewrite(plan))
    }
}

fn build_system(actor: &RandomActor, delayed: usize, crashes: bool) -> System<RandomActor, LastSender> {
    let system = System::with_observer(vec![actor.clone(); actor.count], LastSender::default())
        .delayed(delayed)
        .within(|state| state.0 < 2);
    if crashes { system.crashes() } else { system }
}

fn build_options(threads: usize) -> Options {
    Options { threads: NonZeroUsize::new(threads), ..Options::default() }
}

/// Returns every reachable state, grouped by depth, or `None` if there are too many for a test.
fn list_states_by_depth(
    system: &System<RandomActor, LastSender>,
) -> Option<Vec<Vec<SystemState<RandomActor, LastSender>>>> {
    let mut levels = vec![system.init_states()];
    let mut seen: HashSet<_> = levels[0].iter().cloned().collect();
    while seen.len() < 2_500 {
        let successors = levels.last()?.iter().flat_map(|system_state| {
            let mut steps = Vec::new();
            system.actions(system_state, &mut steps);
            steps.into_iter().filter_map(|step| system.next_state(system_state, step))
        });
        let next: Vec<_> = successors.filter(|system_state| seen.insert(system_state.clone())).collect();
        if next.is_empty() {
            return Some(levels);
        }
        levels.push(next);
    }
    None
}

/// The public part of a system state: the actors' states, the observer and the held messages.
type Snapshot = (Vec<State>, LastSender, Vec<Envelope<Message>>);

/// Returns the minimum of all renamings of `snapshot` within `classes`, by brute force.
fn canonicalize_snapshot(snapshot: &Snapshot, classes: &[u8]) -> Snapshot {
    let count = classes.len();
    let maps = (0..count.pow(count as u32))
        .map(|code| (0..count).map(|at| code / count.pow(at as u32) % count).collect::<Vec<_>>());
    let renamings = maps.filter(|map| (0..count).all(|at| map.contains(&at) && classes[map[at]] == classes[at]));
    let renamed = renamings.map(|map| {
        let mut states = snapshot.0.clone();
        let plan = RewritePlan::new(map.clone(), |id: &Id, map| Id::from(map[usize::from(*id)]));
        (0..count).for_each(|at| states[map[at]] = snapshot.0[at].rewrite(&plan));
        let mut held = snapshot.2.rewrite(&plan);
        held.sort();
        (states, snapshot.1.rewrite(&plan), held)
    });
    renamed.min().expect("the identity is a renaming")
}

fn take_snapshot(system_state: &SystemState<RandomActor, LastSender>, with_held: bool) -> Snapshot {
    let held = if with_held { system_state.held().to_vec() } else { Vec::new() };
    (system_state.states().into_iter().copied().collect(), system_state.observer().clone(), held)
}

/// Searches `system`, and returns its state count and the snapshots that it checked, without their held messages.
fn run_search(system: System<RandomActor, LastSender>, threads: usize) -> (u64, BTreeSet<Snapshot>) {
    let snapshots = Arc::new(Mutex::new(BTreeSet::new()));
    let recorded = snapshots.clone();
    let outcome = system
        .always_observed("recorded", move |states, last| {
            recorded.lock().unwrap().insert((states.iter().map(|&&state| state).collect(), last.clone(), Vec::new()));
            true
        })
        .check(&build_options(threads));
    assert_eq!(outcome.verdict, Verdict::Valid);
    (outcome.states, std::mem::take(&mut snapshots.lock().unwrap()))
}

#[test]
fn the_packed_search_reaches_the_oracles_states() {
    let mut tried = [0; 3];
    for seed in 0..150 {
        let actor = RandomActor {
            seed,
            count: 2 + seed as usize % 2,
            uses_all_features: seed % 4 < 2,
            ..RandomActor::default()
        };
        let (delayed, crashes) = (seed as usize % 3, seed % 5 == 0);
        let Some(system_states) =
            list_states_by_depth(&build_system(&actor, delayed, crashes)).map(|levels| levels.concat())
        else {
            continue;
        };
        let (count, snapshots) = run_search(build_system(&actor, delayed, crashes), 1 + seed as usize % 3);
        assert_eq!(
            snapshots,
            system_states.iter().map(|system_state| take_snapshot(system_state, false)).collect(),
            "seed {seed}"
        );
        // Any held message could have been lost instead, so each tuple is also a state with no held message.
        let counted =
            system_states.iter().filter(|system_state| delayed != 1 || system_state.held().is_empty()).count();
        assert_eq!(count, counted as u64, "seed {seed}");
        tried[delayed] += usize::from(system_states.len() > 20);
    }
    assert!(tried.iter().all(|&count| count >= 8), "{tried:?}");
}

#[test]
fn a_lazy_timer_keeps_the_count_of_states_and_skips_the_expansion_of_some() {
    let (mut tried, mut reduced_count) = (0, 0);
    for seed in 0..60 {
        let (count, uses_all_features) = (2 + seed as usize % 2, seed % 8 == 0);
        let actor = RandomActor { seed, count, uses_all_features, has_lazy_timer: true, panics_at: None };
        let build_system = || build_system(&actor, 0, seed % 5 == 0);
        let (expected_count, all_snapshots) = run_search(build_system(), 1);
        let (state_count, snapshots) = run_search(build_system().lazy_timer(*OBSERVER), 1);
        assert_eq!(state_count, expected_count, "seed {seed}");
        assert_eq!(
            (state_count, snapshots.clone()),
            run_search(build_system().lazy_timer(*OBSERVER), 3),
            "seed {seed}"
        );
        tried += usize::from(state_count > 20);
        reduced_count += usize::from(snapshots.len() < all_snapshots.len());
    }
    assert!(tried > 20 && reduced_count > 3, "{tried} {reduced_count}");
}

#[test]
fn symmetry_keeps_one_state_of_each_class() {
    let mut tried = [0; 3];
    for seed in 0..150 {
        let classes: &[u8] = [&[0, 0, 0][..], &[0, 1, 0], &[0, 0], &[0, 0, 0], &[1, 0, 0, 1]][seed as usize % 5];
        let (actor, delayed) =
            (RandomActor { seed, count: classes.len(), ..RandomActor::default() }, seed as usize % 3);
        let Some(system_states) =
            list_states_by_depth(&build_system(&actor, delayed, false)).map(|levels| levels.concat())
        else {
            continue;
        };
        let classes_of = |with_held| {
            system_states
                .iter()
                .map(|system_state| canonicalize_snapshot(&take_snapshot(system_state, with_held), classes))
                .collect::<BTreeSet<_>>()
        };
        let (count, snapshots) = run_search(build_system(&actor, delayed, false).symmetry(classes), 2);
        assert_eq!(
            snapshots.iter().map(|snapshot| canonicalize_snapshot(snapshot, classes)).collect::<BTreeSet<_>>(),
            classes_of(false),
            "seed {seed}"
        );
        // Snapshots omit storage, so classes can be counted only if no two states differ in storage alone.
        if system_states.iter().map(|system_state| take_snapshot(system_state, true)).collect::<HashSet<_>>().len()
            == system_states.len()
        {
            assert_eq!(count, classes_of(delayed != 1).len() as u64, "seed {seed}");
            tried[delayed] += usize::from(system_states.len() > 10);
        }
    }
    assert!(tried.iter().all(|&count| count >= 3), "{tried:?}");
}

#[test]
fn a_trace_is_shortest_can_be_taken_and_is_the_same_on_any_number_of_threads() {
    let is_bad = |states: &[&State]| states.iter().filter(|state| state.0 == 1).count() >= 2;
    let mut verdicts = [0, 0];
    for seed in 0..150 {
        let (actor, delayed) =
            (RandomActor { seed, count: 2 + seed as usize / 100, ..RandomActor::default() }, seed as usize % 3);
        let system = build_system(&actor, delayed, seed % 2 == 0)
            .symmetry(&vec![0; actor.count])
            .always("fine", move |states| !is_bad(states));
        let Some(levels) = list_states_by_depth(&system) else { continue };
        let depth = levels.iter().position(|level| level.iter().any(|system_state| is_bad(&system_state.states())));
        verdicts[usize::from(depth.is_some())] += 1;
        let outcome = system.check(&build_options(1));
        let again = system.check(&build_options(3));
        assert_eq!((&outcome.verdict, outcome.states), (&again.verdict, again.states), "seed {seed}");
        let Verdict::Found(_, trace) = outcome.verdict else {
            assert_eq!((outcome.verdict, depth), (Verdict::Valid, None), "seed {seed}");
            continue;
        };
        assert_eq!(Some(trace.actions.len()), depth, "seed {seed}");
        let end = trace
            .actions
            .into_iter()
            .try_fold(system.build_initial_state(), |system_state, step| system.next_state(&system_state, step));
        assert_eq!(system.find_violations(&end.unwrap()), ["fine"], "seed {seed}");
    }
    assert!(verdicts.iter().all(|&count| count >= 10), "{verdicts:?}");
}

#[test]
fn a_panic_in_a_handler_is_a_finding_with_a_trace() {
    let mut found = 0;
    for seed in 0..30 {
        let system = build_system(
            &RandomActor { seed, count: 2, panics_at: Some(2), ..RandomActor::default() },
            seed as usize % 3,
            false,
        );
        let Verdict::Found(finding, trace) = system.check(&build_options(2)).verdict else { continue };
        assert_eq!(finding, Finding::Panic("reached 2".into()));
        let (mut system_state, step) = (trace.states.last().unwrap().clone(), trace.actions.last().unwrap().clone());
        let arrival = |envelope: Envelope<Message>| (envelope.dst, Input::Message(envelope.src, envelope.msg));
        let first = match step.start {
            Start::Action(id, input) => (id, input),
            Start::Release(envelope) => arrival(envelope),
        };
        let mut inputs = [first].into_iter().chain(step.delivered.into_iter().map(arrival));
        assert_eq!(
            inputs.try_for_each(|(id, input)| system.handle_input(&mut system_state, id, &input).map(drop)),
            Err(splitvote_checker::PanicError("reached 2".into()))
        );
        found += 1;
    }
    assert!(found >= 5, "{found}");
}

/// An actor that answers each message with `copies` messages.
struct Echo {
    copies: usize,
}

impl Actor for Echo {
    type Msg = ();
    type Timer = ();
    type State = u8;
    type Storage = ();
    type Random = ();

    fn on_start(&self, id: Id, _: &Option<()>, out: &mut Out<Self>) -> u8 {
        if id == Id::from(0) {
            out.send(Id::from(1), ());
        }
        0
    }

    fn on_msg(&self, _: Id, state: &mut Cow<u8>, from: Id, (): (), out: &mut Out<Self>) {
        *state.to_mut() = (**state + 1) % 20;
        (0..self.copies).for_each(|_| out.send(from, ()));
    }
}

#[test]
fn a_cyclic_message_exchange_is_searched_and_an_unbounded_one_is_unknown() {
    let check = |copies| System::new([Echo { copies }, Echo { copies }]).delayed(0).check(&Options::default());
    // The 41 states are the initial state and one after each of the 40 messages of a full cycle.
    assert_eq!((check(1).verdict, check(1).states), (Verdict::Valid, 41));
    assert!(matches!(check(2).verdict, Verdict::Unknown(StopReason::Unsupported(_))));
}

#[test]
fn a_violation_is_reported_when_a_limit_ends_the_search_for_its_trace() {
    let options = Options::default();
    let interrupt = options.interrupt.clone();
    let outcome = System::new([Echo { copies: 1 }, Echo { copies: 1 }])
        .delayed(1)
        .always("low", move |states| {
            interrupt.fetch_or(*states[0] >= 5, std::sync::atomic::Ordering::Relaxed);
            *states[0] < 5
        })
        .check(&options);
    assert_eq!(outcome.verdict, Verdict::Untraced(Finding::Violation("low"), StopReason::Interrupted));
}
