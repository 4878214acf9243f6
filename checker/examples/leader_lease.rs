//! Fuzzes a plain stateright actor: servers that hold a lease in round-robin order.
//!
//! The first server grants the lease, and waits for the lease duration plus a margin before it grants the next. That is
//! safe until a holder is paused, or its clock drifts behind real time:
//!
//! ```sh
//! cargo run --release -p splitvote-checker --example leader_lease -- fuzz --faults pause
//! ```
//!
//! A search ignores the lengths of timers, so `check` finds a violation without any fault.

use splitvote_checker::actors::System;
use splitvote_checker::cli;
use splitvote_checker::protocol::ActorProtocol;
use stateright::actor::{Actor, Id, Out};
use std::borrow::Cow;
use std::time::Duration;

const SERVERS: usize = 3;
const LEASE: Duration = Duration::from_secs(2);
const MARGIN: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Message {
    Grant,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Timer {
    GrantTo(usize),
    Expire,
}

/// A server whose state is whether it holds the lease.
struct Server;

impl Actor for Server {
    type Msg = Message;
    type Timer = Timer;
    type State = bool;
    type Storage = ();
    type Random = ();

    fn on_start(&self, id: Id, _: &Option<()>, out: &mut Out<Self>) -> bool {
        if usize::from(id) == 0 {
            out.set_timer(Timer::GrantTo(0), LEASE + MARGIN..LEASE + 2 * MARGIN);
        }
        false
    }

    fn on_msg(&self, _: Id, holds_lease: &mut Cow<bool>, _: Id, _: Message, out: &mut Out<Self>) {
        *holds_lease.to_mut() = true;
        out.set_timer(Timer::Expire, LEASE..LEASE);
    }

    fn on_timeout(&self, _: Id, holds_lease: &mut Cow<bool>, timer: &Timer, out: &mut Out<Self>) {
        match *timer {
            Timer::Expire => *holds_lease.to_mut() = false,
            Timer::GrantTo(server) => {
                out.send(Id::from(server), Message::Grant);
                out.set_timer(Timer::GrantTo((server + 1) % SERVERS), LEASE + MARGIN..LEASE + 2 * MARGIN);
            }
        }
    }
}

fn build_protocol() -> ActorProtocol<Server> {
    let has_one_holder = |states: &[&bool]| states.iter().filter(|&&&holds_lease| holds_lease).count() <= 1;
    ActorProtocol::new(System::new([Server, Server, Server]).always("one-holder", has_one_holder)).timeout(LEASE)
}

fn main() -> std::process::ExitCode {
    cli::main(|()| build_protocol())
}

#[test]
fn mutual_exclusion_survives_message_loss_but_not_a_pause_or_a_slow_clock() {
    use splitvote_checker::fuzz::FaultKind;
    use splitvote_checker::protocol::{FuzzRequest, Protocol};
    cli::assert_fuzzing_passes(&build_protocol().fault_kinds([FaultKind::Loss]), 1000);
    for (kind, expected) in [(FaultKind::Pause, "is paused"), (FaultKind::Clock, "the clock of")] {
        let outcome = build_protocol().fault_kinds([kind]).fuzz(&FuzzRequest::default(), &Default::default()).unwrap();
        let splitvote_checker::Verdict::Found(_, counterexample) = outcome.verdict else {
            panic!("{kind:?} is harmless")
        };
        let plan = counterexample.script.to_string();
        assert!(plan.contains(expected) && plan.lines().count() <= 3, "{plan}");
    }
}
