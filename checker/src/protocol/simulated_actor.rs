//! Adapts any actor to the simulator, and reports what each of its handler calls does.

use crate::actors::{Checkable, Input, OBSERVER};
use crate::simulation::Timed;
use crate::trace::NoCommand;
use derive_where::derive_where;
use stateright::actor::{Actor, Command, Id, Out};
use std::borrow::Cow;

pub(super) struct SimulatedActor<'a, A> {
    pub actor: &'a A,
    pub id: Id,
    /// Whether the actor reports its inputs and the messages that it sends, from which a trace is built.
    pub is_traced: bool,
}

#[derive_where(Clone, Debug, PartialEq, Hash)]
pub(super) struct SimulatedState<A: Checkable> {
    pub state: A::State,
    storage: Option<A::Storage>,
    pub is_crashed: bool,
}

#[derive_where(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum SimulatedMessage<A: Checkable> {
    /// One of the actor's own messages or observer events.
    Message(A::Msg),
    /// The report that the handler call changed the actor's state.
    Changed,
    /// The report of a handler call's input, or of a start if that is `None`. It precedes the call's other reports.
    Handled(Option<Input<A>>),
    /// The report of a message, with its recipient.
    Sent(Id, A::Msg),
}

impl<A: Checkable> From<NoCommand> for SimulatedMessage<A> {
    fn from(command: NoCommand) -> Self {
        match command {}
    }
}

impl<A: Checkable> SimulatedActor<'_, A> {
    fn forward_commands(&self, commands: Out<A>, storage: &mut Option<A::Storage>, out: &mut Out<Self>) {
        for command in commands {
            match command {
                Command::Send(to, message) => {
                    if self.is_traced {
                        out.send(*OBSERVER, SimulatedMessage::Sent(to, message.clone()));
                    }
                    out.send(to, SimulatedMessage::Message(message));
                }
                Command::SetTimer(timer, range) => out.set_timer(timer, range),
                Command::CancelTimer(timer) => out.cancel_timer(timer),
                Command::ChooseRandom(key, values) => out.choose_random(key, values),
                Command::Save(saved) => *storage = Some(saved),
            }
        }
    }

    fn start_actor(&self, mut storage: Option<A::Storage>, out: &mut Out<Self>) -> SimulatedState<A> {
        if self.is_traced {
            out.send(*OBSERVER, SimulatedMessage::Handled(None));
        }
        let mut commands = Out::new();
        let state = self.actor.on_start(self.id, &storage, &mut commands);
        self.forward_commands(commands, &mut storage, out);
        SimulatedState { state, storage, is_crashed: false }
    }

    fn handle_input(&self, simulated: &mut SimulatedState<A>, input: Input<A>, out: &mut Out<Self>) {
        if self.is_traced {
            out.send(*OBSERVER, SimulatedMessage::Handled(Some(input.clone())));
        }
        let (mut state, mut commands) = (Cow::Borrowed(&simulated.state), Out::new());
        match input {
            Input::Message(from, message) => self.actor.on_msg(self.id, &mut state, from, message, &mut commands),
            Input::Timeout(timer) => self.actor.on_timeout(self.id, &mut state, &timer, &mut commands),
            Input::Choice(_, value) => self.actor.on_random(self.id, &mut state, &value, &mut commands),
            Input::Send(..) | Input::Crash => unreachable!("the simulator has no such input"),
        }
        if let Cow::Owned(state) = state
            && state != simulated.state
        {
            simulated.state = state;
            out.send(*OBSERVER, SimulatedMessage::Changed);
        }
        self.forward_commands(commands, &mut simulated.storage, out);
    }
}

impl<A: Checkable> Actor for SimulatedActor<'_, A> {
    type Msg = SimulatedMessage<A>;
    type Timer = A::Timer;
    type State = SimulatedState<A>;
    type Storage = ();
    type Random = A::Random;

    fn on_start(&self, _: Id, _: &Option<()>, out: &mut Out<Self>) -> Self::State {
        self.start_actor(None, out)
    }

    fn on_msg(&self, _: Id, state: &mut Cow<Self::State>, from: Id, message: Self::Msg, out: &mut Out<Self>) {
        if let SimulatedMessage::Message(message) = message {
            self.handle_input(state.to_mut(), Input::Message(from, message), out);
        }
    }

    fn on_timeout(&self, _: Id, state: &mut Cow<Self::State>, timer: &A::Timer, out: &mut Out<Self>) {
        self.handle_input(state.to_mut(), Input::Timeout(timer.clone()), out);
    }

    fn on_random(&self, _: Id, state: &mut Cow<Self::State>, value: &A::Random, out: &mut Out<Self>) {
        self.handle_input(state.to_mut(), Input::Choice(String::new(), value.clone()), out);
    }
}

impl<A: Checkable> Timed for SimulatedActor<'_, A> {
    /// Properties see a crashed actor in the state that it will restart in, as they do in a search.
    fn on_crash(&self, simulated: &mut Self::State) {
        simulated.state = self.actor.on_start(self.id, &simulated.storage, &mut Out::new());
        simulated.is_crashed = true;
    }

    fn on_restart(&self, _: Id, simulated: &mut Self::State, _: &Option<()>, out: &mut Out<Self>) {
        *simulated = self.start_actor(simulated.storage.take(), out);
    }
}
