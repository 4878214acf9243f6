//! The simulator's event loop.

mod actions;

use super::event_queue::EventQueue;
use super::host::{DriftingClock, RandomSequence, TimerSlot, find_or_insert_timer};
use super::network::{Delivery, Network};
use super::{Failure, InvariantMonitor, MAX_ACTORS, Micros, NEVER, RunError, SECOND, Timed, to_owned_mut};
use crate::observer_id::OBSERVER;
use crate::{StopReason, panics};
use serde::{Deserialize, Serialize};
use slab::Slab;
use stateright::actor::{Command, Id, Out};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

/// The number of events between two checks of the limits.
const EVENTS_PER_LIMIT_CHECK: u64 = 1 << 11;

/// The bit that marks a timer event. An event id with this bit set identifies an actor and one of its timer slots. Any
/// other id is the key of a queued message.
const TIMER_EVENT_BIT: u32 = 1 << 31;

/// The latencies and random values of a run. Actors beyond the end of a list get the defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SimulationConfig {
    /// Each actor's latency. A message's latency is the sum of its sender's and its recipient's.
    pub latencies: Vec<Micros>,
    /// For each actor, the values that resolve its first timer ranges and random choices, each from 0 to 999.
    pub random_values: Vec<Vec<u16>>,
}

impl SimulationConfig {
    /// The latency of an actor that has no entry in `latencies`.
    pub const DEFAULT_LATENCY: Micros = 250;
}

/// A running simulation. It must not be run further after a [`RunError`].
pub struct Simulator<'a, A: Timed, W> {
    /// The invariant monitor.
    pub monitor: W,
    /// The trigger names at which [`run_until`](Self::run_until) returns early.
    pub awaited_triggers: Vec<&'static str>,
    actors: &'a [A],
    states: Vec<Cow<'a, A::State>>,
    hosts: Vec<Host<A>>,
    network: Network,
    event_queue: EventQueue,
    messages: Slab<QueuedMessage<A>>,
    /// The keys of the messages that each buffering link holds.
    buffered: BTreeMap<(Id, Id), Vec<usize>>,
    out: Out<A>,
    fired_triggers: Vec<(Id, &'static str)>,
    /// The first failure, until it is returned to a caller.
    failure: Option<Failure>,
    check_limits: &'a dyn Fn() -> Result<(), StopReason>,
    now: Micros,
    event_count: u64,
}

struct Host<A: Timed> {
    process_state: ProcessState,
    clock: DriftingClock,
    timers: Vec<TimerSlot<A::Timer>>,
    random_values: RandomSequence,
    saved: Option<A::Storage>,
    /// The keys of the messages that arrived while the actor was paused.
    inbox: Vec<usize>,
    /// For each key, the serial number of its latest random choice. A choice with another number has been replaced.
    pending_choices: BTreeMap<String, u64>,
    choice_count: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum ProcessState {
    Running,
    Paused,
    Crashed,
}

struct QueuedMessage<A: Timed> {
    from: Id,
    to: Id,
    payload: Payload<A>,
}

enum Payload<A: Timed> {
    Message(A::Msg),
    Closed,
    /// A random choice, with its serial number.
    Choice(u64, A::Random),
}

impl<'a, A: Timed, W: InvariantMonitor<A>> Simulator<'a, A, W> {
    /// Starts `actors` at time 0. `check_limits` is called periodically, and its error stops the run.
    ///
    /// # Panics
    /// Panics if there are more than [`MAX_ACTORS`] actors.
    pub fn new(
        actors: &'a [A],
        monitor: W,
        config: &SimulationConfig,
        check_limits: &'a dyn Fn() -> Result<(), StopReason>,
    ) -> Self {
        assert!(actors.len() <= MAX_ACTORS, "a simulation has at most {MAX_ACTORS} actors");
        let latency = |index| config.latencies.get(index).copied().unwrap_or(SimulationConfig::DEFAULT_LATENCY);
        let host = |index| Host {
            process_state: ProcessState::Running,
            clock: DriftingClock::default(),
            timers: Vec::new(),
            random_values: RandomSequence::new(index, config.random_values.get(index).cloned().unwrap_or_default()),
            saved: None,
            inbox: Vec::new(),
            pending_choices: BTreeMap::new(),
            choice_count: 0,
        };
        let mut outs: Vec<Out<A>> = actors.iter().map(|_| Out::new()).collect();
        let starts = actors.iter().zip(&mut outs).enumerate();
        let mut simulator = Simulator {
            monitor,
            awaited_triggers: Vec::new(),
            actors,
            states: starts.map(|(index, (actor, out))| Cow::Owned(actor.on_start(index.into(), &None, out))).collect(),
            hosts: (0..actors.len()).map(host).collect(),
            network: Network::new(actors.len(), |from, to| {
                latency(from) + latency(to) + actors[from].get_link_latency(from.into(), to.into())
            }),
            event_queue: EventQueue::default(),
            messages: Slab::new(),
            buffered: BTreeMap::new(),
            out: Out::new(),
            fired_triggers: Vec::new(),
            failure: None,
            check_limits,
            now: 0,
            event_count: 0,
        };
        for (index, out) in outs.into_iter().enumerate() {
            simulator.out = out;
            simulator.apply_commands(index.into());
        }
        simulator
    }

    /// Returns the simulated real time.
    pub fn now(&self) -> Micros {
        self.now
    }

    /// Returns the number of message and timer events processed so far.
    pub fn event_count(&self) -> u64 {
        self.event_count
    }

    /// Returns each actor's state.
    pub fn states(&self) -> &[Cow<'a, A::State>] {
        &self.states
    }

    /// Returns whether `actor` has crashed and not been restarted.
    pub fn is_crashed(&self, actor: Id) -> bool {
        self.hosts[usize::from(actor)].process_state == ProcessState::Crashed
    }

    /// Returns whether actor `id` is paused.
    pub fn is_paused(&self, id: Id) -> bool {
        self.hosts[usize::from(id)].process_state == ProcessState::Paused
    }

    /// Returns whether a link is unhealthy, or an actor is crashed, is paused or has a skewed clock.
    pub fn has_active_fault(&self) -> bool {
        self.hosts.iter().any(|host| host.process_state != ProcessState::Running || host.clock.is_skewed(self.now))
            || self.network.has_unhealthy_link()
    }

    /// Processes every event before `time`, and advances the clock to it. If a handler fires one of the [awaited
    /// triggers](Self::awaited_triggers), this method returns early with `(actor, trigger name)` for each fired
    /// trigger.
    pub fn run_until(&mut self, time: Micros) -> Result<Vec<(Id, &'static str)>, RunError> {
        self.run_catching_failures(|simulator| {
            while simulator.fired_triggers.is_empty() && simulator.failure.is_none() {
                if !simulator.process_event_before(time)? {
                    simulator.now = simulator.now.max(time);
                    break;
                }
            }
            Ok(())
        })?;
        Ok(mem::take(&mut self.fired_triggers))
    }

    /// Processes events until `predicate` is true, and returns whether that happened before `time`.
    pub fn run_until_condition(
        &mut self,
        time: Micros,
        mut predicate: impl FnMut(&Self) -> bool,
    ) -> Result<bool, RunError> {
        self.run_catching_failures(|simulator| {
            while simulator.failure.is_none() && !predicate(simulator) {
                if !simulator.process_event_before(time)? {
                    simulator.now = simulator.now.max(time);
                    return Ok(false);
                }
            }
            Ok(true)
        })
    }

    #[inline]
    fn run_catching_failures<T>(
        &mut self,
        job: impl FnOnce(&mut Self) -> Result<T, StopReason>,
    ) -> Result<T, RunError> {
        let result = panics::catch_panic(|| job(self))
            .map_err(|message| Failure { property: "panic", explanation: format!("A handler panicked: {message}") })?;
        self.failure.take().map_or_else(|| result.map_err(RunError::Stopped), |failure| Err(failure.into()))
    }

    #[inline]
    fn get_host_mut(&mut self, actor: Id) -> &mut Host<A> {
        &mut self.hosts[usize::from(actor)]
    }

    #[inline(always)]
    fn process_event_before(&mut self, time: Micros) -> Result<bool, StopReason> {
        let Some((now, event_id)) = self.event_queue.pop_before(time) else { return Ok(false) };
        self.now = now;
        if event_id & TIMER_EVENT_BIT == 0 {
            let queued_message = self.messages.remove(event_id as usize);
            self.deliver_message(queued_message);
        } else {
            let timer_id = (event_id ^ TIMER_EVENT_BIT) as usize;
            self.fire_timer(Id::from(timer_id % MAX_ACTORS), timer_id / MAX_ACTORS);
        }
        self.event_count += 1;
        if self.event_count.is_multiple_of(EVENTS_PER_LIMIT_CHECK) {
            (self.check_limits)()?;
        }
        Ok(true)
    }

    #[inline(always)]
    fn deliver_message(&mut self, queued_message: QueuedMessage<A>) {
        let (from, to) = (queued_message.from, queued_message.to);
        match (self.get_host_mut(to).process_state, queued_message.payload) {
            (ProcessState::Running, Payload::Message(message)) => {
                self.run_handler(to, |actor, state, out| actor.on_msg(to, state, from, message, out))
            }
            (ProcessState::Running, Payload::Closed) => {
                self.run_handler(to, |actor, state, out| actor.on_closed(to, state.to_mut(), from, out))
            }
            (ProcessState::Running, Payload::Choice(serial_number, choice)) => {
                let choices = &mut self.get_host_mut(to).pending_choices;
                if choices.extract_if(.., |_, pending| *pending == serial_number).next().is_some() {
                    self.run_handler(to, |actor, state, out| actor.on_random(to, state, &choice, out))
                }
            }
            (ProcessState::Paused, payload) => {
                let queued_message = self.messages.insert(QueuedMessage { from, to, payload });
                self.get_host_mut(to).inbox.push(queued_message);
            }
            (ProcessState::Crashed, Payload::Message(_)) if from != *OBSERVER => self.send_reset(to, from),
            (ProcessState::Crashed, _) => {}
        }
    }

    #[inline(always)]
    fn fire_timer(&mut self, id: Id, index: usize) {
        let (now, host) = (self.now, &mut self.hosts[usize::from(id)]);
        let slot = &mut host.timers[index];
        if slot.scheduled_at != now {
            return;
        }
        slot.scheduled_at = NEVER;
        if slot.deadline == NEVER || host.process_state != ProcessState::Running {
            return;
        }
        if host.clock.compute_real_time(slot.deadline) > now {
            return self.schedule_timer(id, index);
        }
        slot.deadline = NEVER;
        let timer = slot.timer.clone();
        self.run_handler(id, |actor, state, out| actor.on_timeout(id, state, &timer, out));
    }

    /// Ensures that the event queue has an entry for timer slot `index` of actor `id`, no later than its deadline.
    #[inline(always)]
    fn schedule_timer(&mut self, id: Id, index: usize) {
        let host = &mut self.hosts[usize::from(id)];
        let slot = &mut host.timers[index];
        let time = host.clock.compute_real_time(slot.deadline).max(self.now);
        if slot.deadline != NEVER && time < slot.scheduled_at {
            slot.scheduled_at = time;
            self.event_queue.push_event(
                self.now,
                time,
                TIMER_EVENT_BIT | (index * MAX_ACTORS + usize::from(id)) as u32,
            );
        }
    }

    #[inline(always)]
    fn run_handler(&mut self, id: Id, handler: impl FnOnce(&A, &mut Cow<A::State>, &mut Out<A>)) {
        let index = usize::from(id);
        let (actor, state) = (&self.actors[index], &mut self.states[index]);
        actor.update_clock(to_owned_mut(state), self.hosts[index].clock.read_time(self.now));
        handler(actor, state, &mut self.out);
        self.apply_commands(id);
    }

    /// Applies the commands that a handler of actor `id` produced, then runs the invariant monitor.
    fn apply_commands(&mut self, id: Id) {
        if !self.out.is_empty() {
            // `Out` has no `drain`. Collecting it in place keeps its buffer.
            self.out = mem::take(&mut self.out)
                .into_iter()
                .filter_map(|command| {
                    self.apply_command(id, command);
                    None
                })
                .collect();
        }
        if let Err(failure) = self.monitor.check_step(self.now, &self.states, id) {
            self.failure.get_or_insert(failure);
        }
    }

    #[inline(always)]
    fn apply_command(&mut self, id: Id, command: Command<A::Msg, A::Timer, A::Random, A::Storage>) {
        let host = &mut self.hosts[usize::from(id)];
        match command {
            Command::Send(to, message) if usize::from(to) < self.actors.len() => self.send_message(id, to, message),
            Command::Send(_, event) => {
                if !self.awaited_triggers.is_empty() {
                    self.fired_triggers.extend(
                        A::get_trigger_name(&event)
                            .filter(|trigger_name| self.awaited_triggers.contains(trigger_name))
                            .map(|trigger_name| (id, trigger_name)),
                    );
                }
                if let Err(failure) = self.monitor.on_event(self.now, &self.states, id, event) {
                    self.failure.get_or_insert(failure);
                }
            }
            Command::SetTimer(timer, range) => {
                let range = to_micros(range.start)..to_micros(range.end);
                let delay = host.random_values.sample_delay(if range == (0..0) { A::MODEL_TIMEOUT } else { range });
                let index = find_or_insert_timer(&mut host.timers, timer);
                // The delay is at least 1 microsecond. Otherwise a timer that resets itself would stop simulated time
                // from advancing.
                host.timers[index].deadline = host.clock.read_time(self.now).steady.saturating_add(delay.max(1));
                self.schedule_timer(id, index);
            }
            Command::CancelTimer(timer) => {
                if let Some(slot) = host.timers.iter_mut().find(|slot| slot.timer == timer) {
                    slot.deadline = NEVER;
                }
            }
            Command::ChooseRandom(key, choices) => self.schedule_choice(id, key, choices),
            Command::Save(storage) => host.saved = Some(storage),
        }
    }

    /// Replaces the pending random choice of actor `id` with `key`. Empty `choices` only cancel it.
    #[inline(never)]
    fn schedule_choice(&mut self, id: Id, key: String, mut choices: Vec<A::Random>) {
        let host = self.get_host_mut(id);
        if choices.is_empty() {
            host.pending_choices.remove(&key);
            return;
        }
        host.choice_count += 1;
        host.pending_choices.insert(key, host.choice_count);
        let choice = choices.swap_remove(host.random_values.sample_below(choices.len() as u64) as usize);
        let (delay, payload) =
            (host.random_values.sample_delay(A::MODEL_TIMEOUT), Payload::Choice(host.choice_count, choice));
        self.enqueue_message(delay.max(1), QueuedMessage { from: id, to: id, payload });
    }

    #[inline(always)]
    fn send_message(&mut self, from: Id, to: Id, message: A::Msg) {
        let queued_message = |message| QueuedMessage { from, to, payload: Payload::Message(message) };
        match self.network.route_message(from, to) {
            Delivery::Once(delay) => self.enqueue_message(delay, queued_message(message)),
            Delivery::Twice(delay, duplicate_delay) => {
                self.enqueue_message(delay, queued_message(message.clone()));
                self.enqueue_message(duplicate_delay, queued_message(message));
            }
            Delivery::Dropped => {}
            Delivery::Buffered => {
                self.buffered.entry((from, to)).or_default().push(self.messages.insert(queued_message(message)))
            }
            Delivery::Refused => self.notify_closed(to, from),
        }
    }

    #[inline(always)]
    fn enqueue_message(&mut self, delay: Micros, queued_message: QueuedMessage<A>) {
        self.event_queue.push_event(self.now, self.now + delay, self.messages.insert(queued_message) as u32);
    }

    fn notify_closed(&mut self, peer: Id, to: Id) {
        self.enqueue_message(
            self.network.get_latency(peer, to),
            QueuedMessage { from: peer, to, payload: Payload::Closed },
        );
    }

    /// Sends a connection reset from the host of `crashed` to `peer`, if the link delivers resets.
    fn send_reset(&mut self, crashed: Id, peer: Id) {
        if peer != crashed && self.network.can_deliver_reset(crashed, peer) {
            self.notify_closed(crashed, peer);
        }
    }
}

#[inline]
fn to_micros(duration: Duration) -> Micros {
    duration.as_secs().saturating_mul(SECOND).saturating_add(duration.subsec_micros().into())
}
