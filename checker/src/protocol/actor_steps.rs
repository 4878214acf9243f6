//! The names of actors' steps in a script, and their wording in a trace.

use super::trace_builder::{Describe, TraceBuilder};
use crate::actors::{Checkable, Input};
use crate::simulation::Micros;
use crate::trace::StepName;
use stateright::actor::Id;

/// The functions that word a system's values for a trace. Scripts do not depend on them.
pub(super) struct Wording<A: Checkable> {
    pub name_actor: Describe<Id>,
    pub describe_message: Describe<A::Msg>,
    pub describe_state: Describe<A::State>,
}

/// Returns the name in a script of the step in which `actor` handles `input`.
pub(super) fn name_step<A: Checkable>(actor: Id, input: &Input<A>) -> StepName {
    let actor = usize::from(actor);
    match input {
        Input::Timeout(timer) => StepName::new(format!("{actor} timeout "), Some(timer)),
        Input::Choice(key, value) => StepName::new(format!("{actor} choose {key:?} "), Some(value)),
        Input::Send(to, message) => StepName::new(format!("{actor} send to {} ", usize::from(*to)), Some(message)),
        Input::Crash => StepName::new(format!("{actor} crash"), None),
        Input::Message(from, message) => {
            StepName::new(format!("{actor} receive from {} ", usize::from(*from)), Some(message))
        }
    }
}

impl<A: Checkable> Wording<A> {
    pub fn start_trace<'a>(&self, states: impl Iterator<Item = &'a A::State>) -> TraceBuilder
    where
        A::State: 'a,
    {
        let states: Vec<_> = states.map(&self.describe_state).collect();
        TraceBuilder::new((0..states.len()).map(|index| (self.name_actor)(&index.into())).collect(), states)
    }

    /// Adds the step in which `actor` handles `input` to `builder`.
    pub fn begin_step(&self, builder: &mut TraceBuilder, time: Option<Micros>, actor: Id, input: &Input<A>) {
        let text = match input {
            Input::Message(from, message) => {
                return builder.begin_delivery(time, [*from, actor], (self.describe_message)(message));
            }
            Input::Timeout(timer) => format!("timer {timer:?} fires"),
            Input::Choice(_, value) => format!("chooses {value:?}"),
            Input::Send(..) => "sends a message from its start".into(),
            Input::Crash => "crashes and restarts".into(),
        };
        builder.begin_step(time, Some(actor.into()), text);
    }
}
