//! The protocol logic of multi-document transactions on lists. It has no clock. A [search] explores its actions in
//! every order, on single-node shards; a [timed run](crate::simulation) performs them on replica sets.
//!
//! Every oplog entry has a *timestamp*. Each message carries its sender's *cluster time*, the highest timestamp that
//! the sender knows, and an entry's timestamp is above the cluster time of its writer. A transaction reads each list at
//! one timestamp, its *snapshot*, including entries that are not majority-committed yet. Its commit then writes an
//! entry and waits for a majority, which confirms those reads.
//!
//! | Module | Rules |
//! |---|---|
//! | `client` | The driver: which errors end a transaction, and which leave its commit unknown |
//! | `router` | The snapshot's time, the participants, and the choice among the commit protocols |
//! | `participant` | Snapshots, the three kinds of conflict, and a shard's part in each commit protocol |
//! | `coordinator` | Two-phase commit |
//! | `table` | The replicated state: list versions, prepared transactions and coordinators |
//!
//! Not modelled: transactions above 16 MB, updates that change a shard key, lock timeouts, and the coordinator's
//! deadline for votes, whose effect a participant's abort also has.

mod protocol;
pub mod search;

pub(crate) use protocol::client::{ClientProgress, ClientTransaction};
pub use protocol::event::TransactionWitness;
pub(crate) use protocol::event::{CommitProtocol, TransactionEvent};
pub use protocol::message::Timestamp;
pub(crate) use protocol::message::{Command, Decision, Reply, ShardSet, Start, TransactionId};
pub(crate) use protocol::participant::{Participant, ParticipantIo, Response, VolatileState};
pub(crate) use protocol::router::RouterTransaction;
pub(crate) use protocol::table::{Coordinator, RecordState, TransactionEntry, TransactionTable, Undo, Writes};
