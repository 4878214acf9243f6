//! A quorum register after Attiya, Bar-Noy and Dolev, with one writer, one reader and three replicas.
//!
//! A write stores a new version on a majority. A read takes the newest version that a majority has, and stores it on a
//! majority before it returns. Without that write-back, a later read can return an older version:
//!
//! ```sh
//! cargo run --release -p splitvote-checker --example abd -- check --no-write-back
//! ```

use splitvote_checker::actors::{ClientEvent, ClientHistory, OBSERVER, System};
use splitvote_checker::cli::{self, clap};
use splitvote_checker::histories::Settings;
use splitvote_checker::protocol::ActorProtocol;
use stateright::actor::{Actor, Id, Out, model_timeout};
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::process::ExitCode;

const REPLICA_COUNT: usize = 3;

/// The number of a write, which is also the value that it writes. Version 0 is the empty register.
type Version = u8;

#[derive(Clone, Copy, clap::Args)]
struct Arguments {
    /// Let a read return without storing its result on a majority
    #[arg(long)]
    no_write_back: bool,
    /// The number of writes
    #[arg(long, default_value_t = 2)]
    writes: u8,
    /// The number of reads
    #[arg(long, default_value_t = 3)]
    reads: u8,
}

/// Each request has the number of its client's operation, which the reply repeats.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Message {
    Query { operation: u8 },
    QueryReply { operation: u8, version: Version },
    Store { operation: u8, version: Version },
    StoreReply { operation: u8 },
    // The following variants are observer events.
    WriteBegan(Version),
    ReadBegan,
    Returned(Version),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Idle,
    Querying,
    Storing,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum State {
    Replica { version: Version },
    Client { operation: u8, phase: Phase, version: Version, replies: BTreeSet<Id> },
}

enum Node {
    Replica,
    Writer { write_count: u8 },
    Reader { read_count: u8, writes_back: bool },
}

impl Actor for Node {
    type Msg = Message;
    /// A client has a timer for each replica, at which it sends that replica its present request.
    type Timer = Id;
    type State = State;
    type Storage = ();
    type Random = ();

    fn on_start(&self, _: Id, _: &Option<()>, out: &mut Out<Self>) -> State {
        if let Node::Replica = self {
            return State::Replica { version: 0 };
        }
        (0..REPLICA_COUNT).for_each(|replica| out.set_timer(replica.into(), model_timeout()));
        State::Client { operation: 0, phase: Phase::Idle, version: 0, replies: BTreeSet::new() }
    }

    fn on_timeout(&self, _: Id, state: &mut Cow<State>, &replica: &Id, out: &mut Out<Self>) {
        out.set_timer(replica, model_timeout());
        let State::Client { operation, phase, version, replies } = state.to_mut() else { return };
        match (self, *phase) {
            (&Node::Writer { write_count }, Phase::Idle) if *operation < write_count => {
                (*operation, *phase, *version) = (*operation + 1, Phase::Storing, *operation + 1);
                out.send(*OBSERVER, Message::WriteBegan(*version));
            }
            (&Node::Reader { read_count, .. }, Phase::Idle) if *operation < read_count => {
                (*operation, *phase) = (*operation + 1, Phase::Querying);
                out.send(*OBSERVER, Message::ReadBegan);
            }
            _ => {}
        }
        match phase {
            _ if replies.contains(&replica) => {}
            Phase::Querying => out.send(replica, Message::Query { operation: *operation }),
            Phase::Storing => out.send(replica, Message::Store { operation: *operation, version: *version }),
            Phase::Idle => {}
        }
    }

    fn on_msg(&self, _: Id, state: &mut Cow<State>, from: Id, message: Message, out: &mut Out<Self>) {
        match (state.to_mut(), message) {
            (&mut State::Replica { version }, Message::Query { operation }) => {
                out.send(from, Message::QueryReply { operation, version })
            }
            (State::Replica { version: stored }, Message::Store { operation, version }) => {
                *stored = version.max(*stored);
                out.send(from, Message::StoreReply { operation });
            }
            (State::Client { operation: pending, phase, version: newest, replies }, reply) => {
                match (*phase, reply) {
                    (Phase::Querying, Message::QueryReply { operation, version }) if operation == *pending => {
                        *newest = version.max(*newest)
                    }
                    (Phase::Storing, Message::StoreReply { operation }) if operation == *pending => {}
                    _ => return,
                }
                replies.insert(from);
                if replies.len() > REPLICA_COUNT / 2 {
                    replies.clear();
                    if *phase == Phase::Querying && matches!(self, Node::Reader { writes_back: true, .. }) {
                        *phase = Phase::Storing;
                    } else {
                        *phase = Phase::Idle;
                        out.send(*OBSERVER, Message::Returned(std::mem::take(newest)));
                    }
                }
            }
            (State::Replica { .. }, _) => {}
        }
    }
}

fn to_client_event(event: &Message) -> Option<ClientEvent> {
    match *event {
        Message::WriteBegan(version) => Some(ClientEvent::invoke("write", version)),
        Message::ReadBegan => Some(ClientEvent::invoke("read", ())),
        Message::Returned(version) => Some(ClientEvent::ok((version > 0).then_some(version))),
        _ => None,
    }
}

fn build_protocol(arguments: Arguments) -> ActorProtocol<Node, ClientHistory<Message>> {
    let writer = Node::Writer { write_count: arguments.writes };
    let reader = Node::Reader { read_count: arguments.reads, writes_back: !arguments.no_write_back };
    let actors = (0..REPLICA_COUNT).map(|_| Node::Replica).chain([writer, reader]);
    ActorProtocol::new(System::with_history(actors, Settings::default(), to_client_event))
        .name_actors(|id| ["r1", "r2", "r3", "writer", "reader"][usize::from(id)].into())
}

fn main() -> ExitCode {
    cli::main(build_protocol)
}

#[test]
fn the_register_is_linearizable() {
    let protocol = build_protocol(Arguments { no_write_back: false, writes: 1, reads: 2 });
    cli::assert_properties(&protocol);
    cli::assert_fuzzing_passes(&protocol, 300);
}

#[test]
#[should_panic = "history-is-valid is violated in 14 steps"]
fn a_search_finds_a_stale_read_without_the_write_back() {
    cli::assert_properties(&build_protocol(Arguments { no_write_back: true, writes: 1, reads: 2 }));
}

#[test]
#[should_panic = "history-is-valid is violated"]
fn fuzzing_finds_a_stale_read_without_the_write_back() {
    cli::assert_fuzzing_passes(&build_protocol(Arguments { no_write_back: true, writes: 2, reads: 3 }), 2000);
}

#[test]
#[should_panic = "unknown: this engine cannot handle the clients' history"]
fn a_history_that_does_not_fit_its_model_is_unknown() {
    let settings = Settings { model: Some(splitvote_checker::histories::Model::Mutex), ..Settings::default() };
    let actors = (0..REPLICA_COUNT).map(|_| Node::Replica).chain([Node::Writer { write_count: 1 }]);
    cli::assert_properties(&ActorProtocol::new(System::with_history(actors, settings, to_client_event)));
}
