//! Builds a trace step by step, with the changed fields and the fate of each message.

use crate::PanicError;
use crate::simulation::Micros;
use crate::trace::{TraceMessage, TraceReport, TraceStep, Violation, list_field_changes};
use foldhash::HashMap;
use stateright::actor::Id;

/// A trace keeps at least this many of its last steps, and at most twice as many.
const MIN_KEPT_STEPS: usize = 10_000;

/// A function that words a value of type `T` for a trace.
pub(super) type Describe<T> = Box<dyn Fn(&T) -> String + Send + Sync>;

pub(super) fn name_actor_by_id(id: &Id) -> String {
    format!("a{}", usize::from(*id))
}

pub(super) fn describe_by_debug<T: std::fmt::Debug>(value: &T) -> String {
    format!("{value:?}")
}

pub(super) struct TraceBuilder {
    pub trace: TraceReport,
    states: Vec<String>,
}

impl Violation {
    pub(super) fn from_property(property: &str) -> Self {
        Violation { property: property.into(), explanation: format!("{property} does not hold in this state.") }
    }

    pub(super) fn from_panic(error: &PanicError) -> Self {
        Violation { property: "panic".into(), explanation: format!("The model panicked: {error}") }
    }
}

impl TraceBuilder {
    pub fn new(actors: Vec<String>, states: Vec<String>) -> Self {
        TraceBuilder { trace: TraceReport { actors, initial_states: states.clone(), ..TraceReport::default() }, states }
    }

    pub fn name_actor(&self, id: Id) -> String {
        self.trace.actors.get(usize::from(id)).cloned().unwrap_or_else(|| name_actor_by_id(&id))
    }

    /// Adds a step of `actor`, which the other methods then complete.
    pub fn begin_step(&mut self, time: Option<Micros>, actor: Option<usize>, input: String) {
        if self.trace.steps.len() == 2 * MIN_KEPT_STEPS {
            self.trace.initial_states =
                self.trace.get_states_after(MIN_KEPT_STEPS).into_iter().map(str::to_owned).collect();
            self.trace.steps.drain(..MIN_KEPT_STEPS);
            self.trace.omitted_step_count += MIN_KEPT_STEPS;
        }
        self.trace.steps.push(TraceStep { time, actor, input, ..TraceStep::default() });
    }

    /// Adds a step in which the message with `text` goes from the first of `link` to the second.
    pub fn begin_delivery(&mut self, time: Option<Micros>, link: [Id; 2], text: String) {
        let [from, to] = link.map(|id| self.name_actor(id));
        self.begin_step(time, Some(link[1].into()), format!("receives {text} from {from}"));
        self.get_last_step().received = Some(TraceMessage { from, to, text, arrives: true });
    }

    fn get_last_step(&mut self) -> &mut TraceStep {
        self.trace.steps.last_mut().expect("a step has begun")
    }

    /// Records that the first of `link` sends `text` to the second, which is the observer if it is not an actor.
    pub fn add_message(&mut self, link: [Id; 2], text: String) {
        let [from, to] = link.map(|id| self.name_actor(id));
        if usize::from(link[1]) < self.states.len() {
            self.get_last_step().messages.push(TraceMessage { from, to, text, arrives: false });
        } else {
            self.get_last_step().events.push(text);
        }
    }

    /// Records the `state` of the last step's actor.
    pub fn set_state(&mut self, state: String) {
        let step = self.trace.steps.last_mut().expect("a step has begun");
        if let Some(actor) = step.actor.filter(|&actor| self.states[actor] != state) {
            step.changes = list_field_changes(&self.states[actor], &state);
            step.state = Some(state.clone());
            self.states[actor] = state;
        }
    }

    /// Returns the trace. Each delivery is matched with the latest equal message that was sent and not yet delivered.
    pub fn finish_trace(mut self) -> TraceReport {
        let mut deliveries = HashMap::<_, usize>::default();
        let get_key = |message: &TraceMessage| [&message.from, &message.to, &message.text].map(String::clone);
        for step in self.trace.steps.iter_mut().rev() {
            for message in &mut step.messages {
                if let Some(count @ 1..) = deliveries.get_mut(&get_key(message)) {
                    *count -= 1;
                    message.arrives = true;
                }
            }
            step.received.iter().for_each(|message| *deliveries.entry(get_key(message)).or_default() += 1);
        }
        self.trace
    }
}
