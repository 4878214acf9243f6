//! The models, consistency levels and other settings of a check.

use crate::{Limits, Value};
use serde::Serialize;
use strum::{Display, EnumString, IntoStaticStr, VariantNames};

/// The kind of object that a history operates on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Model {
    /// `read`, `write` and `cas` on one value.
    #[strum(to_string = "register", serialize = "cas-register", serialize = "lin-kv")]
    Register,
    /// `txn`: a list of reads and writes of named registers, as one step.
    MultiRegister,
    /// `get`, `put`, `append`, `cas` and `delete` on strings, under a `:key`.
    Kv,
    /// `acquire` and `release`.
    Mutex,
    /// `add` an element, and `read` them all.
    #[strum(to_string = "set", serialize = "set-full")]
    Set,
    /// `add` a number, and `read` the sum.
    Counter,
    /// A counter that is only eventually consistent, so that only reads marked `:final? true` are checked.
    #[strum(to_string = "pn-counter", serialize = "g-counter")]
    PnCounter,
    /// `transfer` between accounts, and `read` all balances.
    Bank,
    /// `txn`: appends to lists and reads of whole lists, with no element appended twice to a key.
    #[strum(to_string = "list-append", serialize = "txn-list-append")]
    ListAppend,
    /// `txn`: reads and writes of registers, with no value written twice to a key.
    #[strum(to_string = "rw-register", serialize = "txn-rw-register")]
    RwRegister,
    /// An integer register that also has `inc`, which may return a value.
    #[strum(to_string = "inc-register", serialize = "inc")]
    IncRegister,
    /// A mutex that only its owner may release.
    OwnerAwareMutex,
    /// An owner-aware mutex that its owner may acquire again.
    ReentrantMutex,
    /// A set with `add`, `remove`, `contains` and `read`.
    MutableSet,
    /// A set that is only eventually consistent.
    GSet,
    /// An eventually consistent set whose `add` is called `broadcast`.
    Broadcast,
    /// `enqueue`, `dequeue` and `drain`, with nothing lost, duplicated or unexpected.
    #[strum(to_string = "queue", serialize = "total-queue")]
    Queue,
    /// A linearizable first-in, first-out queue.
    FifoQueue,
    /// `push`, `pop` and `peek` on a linearizable stack.
    Stack,
    /// A priority queue of either direction. The one that fits the history is checked.
    PriorityQueue,
    /// `insert`, `poll` and `peek` on a linearizable queue that returns its lowest element.
    MinPriorityQueue,
    /// The same for the highest element.
    MaxPriorityQueue,
    /// `echo` returns its argument.
    Echo,
    /// `generate` never returns an id twice.
    UniqueIds,
    /// `send` and `poll` on logs with offsets.
    Kafka,
    /// A read that has a write also has those that were acknowledged before it began.
    Comments,
    /// Jepsen's workload that writes subkeys in order, and reads them in reverse.
    Sequential,
    /// No two reads disagree on the order of two writes.
    LongFork,
    /// The operations in a report of etcd's robustness tests.
    Etcd,
    /// The model that is given to [`analyze_with_model`](crate::analyze_with_model).
    Custom,
}

/// The consistency model to check. The isolation levels have Elle's meanings, and its other names for them are accepted.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Display, EnumString, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
#[non_exhaustive]
pub enum Consistency {
    /// Each operation takes effect at one instant between its invocation and its completion.
    Linearizable,
    /// For registers: the operations on all keys have one order that keeps each process's own.
    Sequential,
    /// The writes of different transactions do not interleave.
    #[strum(to_string = "read-uncommitted", serialize = "PL-1")]
    ReadUncommitted,
    /// Read uncommitted, in an order that respects the order within each process.
    #[strum(to_string = "strong-session-read-uncommitted", serialize = "strong-session-PL-1")]
    StrongSessionReadUncommitted,
    /// Read uncommitted, in an order that respects real time.
    #[strum(to_string = "strong-read-uncommitted", serialize = "strong-PL-1")]
    StrongReadUncommitted,
    /// Read uncommitted, and reads observe only committed writes.
    #[strum(to_string = "read-committed", serialize = "PL-2")]
    ReadCommitted,
    /// Read committed, in an order that respects the order within each process.
    #[strum(to_string = "strong-session-read-committed", serialize = "strong-session-PL-2")]
    StrongSessionReadCommitted,
    /// Read committed, in an order that respects real time.
    #[strum(to_string = "strong-read-committed", serialize = "strong-PL-2")]
    StrongReadCommitted,
    /// Read committed, and no write comes between a transaction's read of a key and its own write of that key.
    #[strum(to_string = "cursor-stability", serialize = "PL-CS")]
    CursorStability,
    /// Read committed, and once a transaction has observed a write, it observes all writes of that write's transaction.
    MonotonicAtomicView,
    /// A transaction observes either all or none of another's writes.
    ReadAtomic,
    /// Read atomic, and a transaction observes the earlier ones of its process.
    StrongSessionReadAtomic,
    /// Read atomic, and a transaction observes all that those which it observes have observed.
    CausalCerone,
    /// Causal consistency and convergence of registers or of transactions, with each process a session.
    Causal,
    /// Each transaction observes a prefix of one order of all transactions.
    Prefix,
    /// Causal without sessions, and of two transactions that write the same key, one observes the other.
    ParallelSnapshotIsolation,
    /// Each transaction reads from one snapshot, and two concurrent transactions do not write the same key.
    #[strum(to_string = "snapshot-isolation", serialize = "PL-SI")]
    SnapshotIsolation,
    /// Snapshot isolation, where a snapshot includes the earlier transactions of its own process.
    StrongSessionSnapshotIsolation,
    /// Snapshot isolation, where a snapshot includes every transaction acknowledged before its own was invoked.
    StrongSnapshotIsolation,
    /// The transactions are equivalent to some serial execution.
    #[strum(to_string = "serializable", serialize = "conflict-serializable", serialize = "PL-3")]
    Serializable,
    /// Adya's repeatable read, which differs from serializable only in predicate reads.
    #[strum(to_string = "repeatable-read", serialize = "PL-2.99")]
    RepeatableRead,
    /// Serializable, in an order that respects the order within each process.
    StrongSessionSerializable,
    /// Serializable, in an order that respects real time.
    #[strum(to_string = "strict-serializable", serialize = "strong-serializable", serialize = "PL-SS")]
    StrictSerializable,
    /// All the main isolation levels.
    All,
}

/// The family of checkers that a [`Consistency`] level belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ConsistencyKind {
    Linearizable,
    Sequential,
    Causal,
    Isolation,
}

impl Consistency {
    /// Returns whether this is one isolation level of transactions.
    pub fn is_isolation_level(self) -> bool {
        !matches!(self, Consistency::Linearizable | Consistency::Sequential | Consistency::All)
    }

    pub(crate) fn get_kind(self) -> ConsistencyKind {
        match self {
            Consistency::Linearizable => ConsistencyKind::Linearizable,
            Consistency::Causal => ConsistencyKind::Causal,
            Consistency::Sequential => ConsistencyKind::Sequential,
            _ => ConsistencyKind::Isolation,
        }
    }
}

/// The source of the real-time order of a history's entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Order {
    /// The position of the entries in the file.
    File,
    /// The `:time` of the entries. Entries of different processes with equal times are concurrent.
    Time,
}

/// The settings of a check. By default, everything is inferred from the history.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The model to check against.
    pub model: Option<Model>,
    /// Whether each value is a pair of a key and a value for that key's own object.
    pub independent: Option<bool>,
    /// The initial value of each object, instead of nil, empty or 0.
    pub initial: Option<Value>,
    /// The consistency level to check, instead of the model's default.
    pub consistency: Option<Consistency>,
    /// The order of the entries. The default is the file order if `:index` ascends or `:time` agrees with the file
    /// order. Otherwise both orders are checked, and different verdicts are an error.
    pub order: Option<Order>,
    /// Whether a bank's balances may go below zero.
    pub allow_negative: bool,
    /// The time and memory limits.
    pub limits: Limits,
}
