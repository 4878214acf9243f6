//! Checks a small lock service: `cargo run --release -p splitvote-checker --example lock_service -- check`.
//!
//! Clients ask a server for a lock, and repeat each request until it is answered. That is safe while no message is
//! delayed. With one delayed message, an old request or grant is mistaken for a new one and two clients hold the lock.
//! Numbering each client's attempts, with `--number-attempts`, fixes the bug.

use splitvote_checker::actors::System;
use splitvote_checker::cli::{self, clap};
use splitvote_checker::protocol::ActorProtocol;
use stateright::actor::{Actor, Id, Out, model_timeout};
use stateright::{Rewrite, RewritePlan};
use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum MessageKind {
    Acquire,
    Granted,
    Release,
    Released,
}

/// A message kind and the number of the attempt that it belongs to.
type Message = (MessageKind, u8);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum State {
    Server { holder: Option<(Id, u8)> },
    Client { attempt: u8, phase: Phase },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Waiting,
    Holding,
    Releasing,
}

/// The server (actor 0) or a client (any other actor).
struct Node {
    numbers_attempts: bool,
}

impl Actor for Node {
    type Msg = Message;
    type Timer = ();
    type State = State;
    type Storage = ();
    type Random = ();

    fn on_start(&self, id: Id, _: &Option<()>, out: &mut Out<Self>) -> State {
        if id == Id::from(0) {
            return State::Server { holder: None };
        }
        out.set_timer((), model_timeout());
        State::Client { attempt: 0, phase: Phase::Waiting }
    }

    fn on_timeout(&self, _: Id, state: &mut Cow<State>, _: &(), out: &mut Out<Self>) {
        out.set_timer((), model_timeout());
        if let State::Client { attempt, phase } = state.to_mut() {
            if *phase == Phase::Holding {
                *phase = Phase::Releasing;
            }
            out.send(
                Id::from(0),
                (if *phase == Phase::Waiting { MessageKind::Acquire } else { MessageKind::Release }, *attempt),
            );
        }
    }

    fn on_msg(&self, _: Id, state: &mut Cow<State>, from: Id, (kind, number): Message, out: &mut Out<Self>) {
        match (state.to_mut(), kind) {
            (State::Server { holder }, MessageKind::Acquire)
                if holder.is_none_or(|holder| holder == (from, number)) =>
            {
                *holder = Some((from, number));
                out.send(from, (MessageKind::Granted, number));
            }
            (State::Server { holder }, MessageKind::Release) => {
                holder.take_if(|holder| *holder == (from, number));
                out.send(from, (MessageKind::Released, number));
            }
            (State::Client { attempt, phase: phase @ Phase::Waiting }, MessageKind::Granted) if number == *attempt => {
                *phase = Phase::Holding;
            }
            (State::Client { attempt, phase: phase @ Phase::Releasing }, MessageKind::Released)
                if number == *attempt =>
            {
                *attempt += u8::from(self.numbers_attempts);
                *phase = Phase::Waiting;
            }
            _ => {}
        }
    }
}

// Symmetry reduction uses `Rewrite` to rename the actor ids that a state contains.
impl Rewrite<Id> for State {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        match self {
            State::Server { holder } => State::Server { holder: holder.rewrite(plan) },
            client => client.clone(),
        }
    }
}

impl Rewrite<Id> for MessageKind {
    fn rewrite<S>(&self, _: &RewritePlan<Id, S>) -> Self {
        *self
    }
}

#[derive(clap::Args)]
struct Arguments {
    /// Number each client's attempts
    #[arg(long = "number-attempts")]
    numbers_attempts: bool,
}

fn build_protocol(Arguments { numbers_attempts }: Arguments) -> ActorProtocol<Node> {
    let holders = |states: &[&State]| {
        states.iter().filter(|state| matches!(state, State::Client { phase: Phase::Holding, .. })).count()
    };
    let system = System::new((0..4).map(|_| Node { numbers_attempts }))
        .symmetry(&["server", "client", "client", "client"])
        .within(|state| !matches!(state, State::Client { attempt: 3.., .. }))
        .always("one-holder", move |states| holders(states) <= 1)
        .sometimes("held", move |states| holders(states) == 1);
    ActorProtocol::new(system).name_actors(|id| ["server", "c1", "c2", "c3"][usize::from(id)].into())
}

fn main() -> std::process::ExitCode {
    cli::main(build_protocol)
}

#[test]
fn numbered_attempts_keep_mutual_exclusion() {
    cli::assert_properties(&build_protocol(Arguments { numbers_attempts: true }));
}

#[test]
#[should_panic = "up to 1 delayed message"]
fn unnumbered_attempts_violate_mutual_exclusion_with_a_delayed_message() {
    cli::assert_properties(&build_protocol(Arguments { numbers_attempts: false }));
}
