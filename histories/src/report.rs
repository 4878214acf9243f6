//! The result of checking a history.

use crate::{Consistency, Coverage, Evidence, History, Model, StopReason, Value};
use serde::{Serialize, Serializer};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The verdict on one history, with its evidence.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Whether the history satisfies the model.
    pub verdict: Verdict,
    /// The reason for an unknown verdict, or `None` for any other verdict.
    #[serde(rename = "reason")]
    pub unknown_reason: Option<UnknownReason>,
    /// The model, given or inferred.
    pub model: Model,
    /// Whether operations were split by key.
    pub independent: bool,
    /// Whether the verdict is about linearizability, and not a model's weaker rules.
    pub linearizability: bool,
    /// The consistency level that was checked, if one was requested or the history has transactions.
    pub consistency: Option<Consistency>,
    /// For transactions, the verdict on each level that was checked or is implied by one that was.
    pub levels: BTreeMap<Consistency, Verdict>,
    /// For transactions and causal sessions, how many anomalies of each kind were found.
    pub counts: BTreeMap<AnomalyKind, usize>,
    /// The number of keys.
    pub keys: usize,
    /// The number of operations that clients invoked.
    pub operations: usize,
    /// How much of the history could have revealed a violation.
    pub coverage: Coverage,
    /// The violations, in the order of their keys' first operations. If `counts` is not empty, these are only a few
    /// examples of each kind.
    pub anomalies: Vec<Anomaly>,
    /// Anomalies that the model or the level allows, such as a set's stale reads or a list's lost appends.
    pub warnings: Vec<Anomaly>,
    /// The keys that a limit left undecided.
    pub undecided: Vec<UndecidedKey>,
    /// For a set or a queue, the number of elements in each category.
    #[serde(flatten)]
    pub set: Option<SetCounts>,
    /// For a set, every lost element. With independent keys, each is a `[key element]` pair.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_elements: Option<Vec<Value>>,
    /// Messages about how the history was parsed, or why it has no verdict.
    pub notes: Vec<String>,
    /// For each key that a search found to be linearizable, its order, as indexes into [`History::operations`].
    #[serde(skip)]
    pub orders: Vec<Vec<u32>>,
    /// The history sorted by `:time`, if it was checked in that order. The offsets and indexes in
    /// this report then refer to it, while line numbers remain those of the file.
    #[serde(skip)]
    pub sorted_history: Option<Arc<History>>,
}

/// Why a history is neither valid nor invalid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum UnknownReason {
    /// A limit or an interrupt stopped a search. [`Report::undecided`] has the details.
    LimitReached,
    /// No operation could have revealed a violation.
    NoEvidence,
    /// The verdict depends on a last record that is, or may be, truncated.
    Truncated,
    /// The verdict depends on the order of entries with equal timestamps.
    TiedTimestamps,
}

impl Report {
    /// Returns whether the verdict is unknown only because no operation could have revealed a violation.
    pub fn lacks_evidence(&self) -> bool {
        self.unknown_reason == Some(UnknownReason::NoEvidence)
    }

    /// Makes the verdict unknown, and discards the anomalies that supported the previous verdict.
    pub(crate) fn reset_verdict_to_unknown(&mut self, reason: UnknownReason) {
        (self.verdict, self.unknown_reason) = (Verdict::Unknown, Some(reason));
        self.levels.values_mut().for_each(|verdict| *verdict = Verdict::Unknown);
        self.anomalies.clear();
        self.counts.clear();
    }

    /// Changes each valid level's verdict to unknown. Violations of other levels remain.
    pub(crate) fn withdraw_valid_levels(&mut self) {
        self.levels
            .values_mut()
            .filter(|verdict| **verdict == Verdict::Valid)
            .for_each(|verdict| *verdict = Verdict::Unknown);
    }
}

/// The verdict on a history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    /// The history satisfies the model, and could have violated it.
    Valid,
    /// The history violates the model.
    Invalid,
    /// Neither validity nor a violation is established. [`UnknownReason`] gives the reason.
    Unknown,
}

/// A violation or a warning, with the operations that demonstrate it.
#[derive(Clone, Debug, Serialize)]
pub struct Anomaly {
    /// The classification of the anomaly.
    pub kind: AnomalyKind,
    /// The key, as EDN, if the history has keys.
    pub key: Option<String>,
    /// The number of elements or reads that the anomaly covers.
    pub count: usize,
    /// The lines of `operations`, sorted.
    pub lines: Vec<usize>,
    /// Why `operations` violate the model.
    pub explanation: String,
    /// The few operations that demonstrate the anomaly.
    pub operations: Vec<Evidence>,
    /// For a violation of linearizability, the longest linearizable prefix of the key's history.
    pub prefix: Option<Prefix>,
    /// For transactions, the isolation levels that the anomaly violates.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules_out: Vec<Consistency>,
    /// For transactions, the edges of the dependency cycle, if the anomaly is one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cycle: Vec<Dependency>,
    /// The invocation offsets of a register's lost write, or of all acknowledged adds that a set's anomaly covers.
    #[serde(skip)]
    pub adds: Vec<u64>,
}

/// One edge of a cycle of transactions.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Dependency {
    /// The line on which the source transaction was invoked.
    pub from: usize,
    /// The line on which the target transaction was invoked.
    pub to: usize,
    /// The dependency type: `ww`, `wr`, `rw`, `process` or `realtime`.
    pub kind: &'static str,
    /// The key that implies the edge, as EDN.
    pub key: Option<String>,
    /// A sentence that explains the edge.
    pub explanation: String,
}

/// The classification of a cycle by its dependencies, with the names that Adya and Elle use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[non_exhaustive]
pub enum CycleShape {
    /// The cycle has only write-write dependencies.
    G0,
    /// The cycle has only write-write and write-read dependencies.
    G1c,
    /// The cycle has exactly one anti-dependency, which is a read that missed a write.
    #[strum(to_string = "G-single")]
    GSingle,
    /// The cycle has several anti-dependencies, and no two are adjacent.
    #[strum(to_string = "G-nonadjacent")]
    GNonadjacent,
    /// The cycle has two adjacent anti-dependencies.
    #[strum(to_string = "G2-item")]
    G2Item,
}

/// The order, in addition to the dependencies, that a cycle relies on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[non_exhaustive]
pub enum CycleOrder {
    /// The cycle has only dependencies.
    #[default]
    #[strum(to_string = "")]
    None,
    /// The cycle relies on the order within a process.
    #[strum(to_string = "-process")]
    Process,
    /// The cycle relies on real-time order.
    #[strum(to_string = "-realtime")]
    Realtime,
}

/// The kinds of anomaly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum AnomalyKind {
    /// A write was acknowledged or read, and no later state of the object reflects it.
    LostWrite,
    /// A read missed a write that was acknowledged or observed before the read was invoked.
    StaleRead,
    /// A read returned a value that only a failed operation wrote.
    FailedWriteRead,
    /// A read returned a value that no operation had written.
    NeverWrittenRead,
    /// The operations have no linearization, and no more specific kind applies.
    NotLinearizable,
    /// An element, an id or a message occurs twice.
    Duplicate,
    /// A counter's read is outside the bounds that the adds allow.
    OutOfBounds,
    /// A counter's read is within the bounds that the adds allow, but no subset of the adds sums to it.
    ImpossibleSum,
    /// A bank's balances do not sum to the expected total.
    WrongTotal,
    /// A bank's balance is below zero.
    NegativeBalance,
    /// A bank's read lacks an account, or has a nil balance.
    MissingBalance,
    /// A bank's read has an account that does not exist.
    UnexpectedAccount,
    /// A bank's read has an account more than once.
    DuplicateAccount,
    /// A transaction read a value that no transaction wrote.
    GarbageRead,
    /// A list has an element twice.
    DuplicateElements,
    /// A list has one transaction's appends out of order, or lacks an earlier one.
    ReorderedAppends,
    /// A transaction read a value that a failed transaction wrote.
    #[strum(to_string = "G1a")]
    G1a,
    /// A transaction read a write that was not its writer's last to that key.
    #[strum(to_string = "G1b")]
    G1b,
    /// Neither of two reads of a list is a prefix of the other.
    IncompatibleOrder,
    /// A transaction read a value that it wrote in a later step.
    FutureRead,
    /// A transaction's read disagrees with its own earlier steps.
    Internal,
    /// Two transactions read one state of a key, and both wrote it.
    LostUpdate,
    /// A cycle of dependencies between transactions.
    #[strum(to_string = "{0}{1}")]
    Cycle(CycleShape, CycleOrder),
    /// A session read a value from before its own write.
    ReadYourWrites,
    /// A session read a value older than one that it had already read.
    MonotonicReads,
    /// A session observed a write, but not an earlier write of the same writer.
    MonotonicWrites,
    /// A session observed a write, but not a write that the writer had read.
    WritesFollowReads,
    /// A read observed a write that causally depends on the same read.
    CausalCycle,
    /// Sessions disagree on the order of writes.
    CausalDivergence,
    /// A transaction observed only part of another's writes.
    FracturedRead,
    /// A transaction missed a write that precedes it causally.
    CausalityViolation,
    /// Two reads observed two writes in opposite orders.
    LongFork,
    /// The operations have no order that keeps each process's own.
    NotSequential,
    /// A read observed a write, but not an earlier one.
    OutOfOrderRead,
    /// A reply differs from its request.
    WrongEcho,
    /// One offset of a log has two messages.
    InconsistentOffsets,
    /// A consumer skipped a message.
    PollSkip,
    /// A consumer got a message that is not after its previous one.
    NonmonotonicPoll,
    /// A producer's message has a lower offset than its previous one.
    NonmonotonicSend,
}

impl Serialize for AnomalyKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A prefix of a key's history that is linearizable.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Prefix {
    /// The line number just before which the prefix ends.
    pub before_line: usize,
    /// Whether it is proved that no longer prefix is linearizable. A limit can prevent that proof.
    pub is_longest: bool,
    /// The number of operations that were acknowledged in the prefix.
    pub operations: usize,
    /// The invocation line numbers of the last operations in `order`, at most 100.
    pub last_lines: Vec<usize>,
    /// A linearization of the prefix, as indexes into [`History::operations`](crate::History::operations).
    #[serde(skip)]
    pub order: Vec<usize>,
    /// If the prefix is the longest, the operations that were pending at its end, at most 24.
    pub remaining: Vec<RemainingOperation>,
}

/// An operation that real time allows after a linearizable prefix.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RemainingOperation {
    /// The operation's [`invoked`](crate::Operation::invoked) offset.
    #[serde(skip)]
    pub offset: u64,
    /// The line of the invocation.
    pub line: usize,
    /// Why the operation does not extend the prefix to a longer one.
    pub explanation: String,
}

/// A key without a verdict.
#[derive(Clone, Debug, Serialize)]
pub struct UndecidedKey {
    /// The key, as EDN, if the history has keys.
    pub key: Option<String>,
    /// The limit that stopped the key's search.
    pub reason: StopReason,
}

/// The number of a set's elements in each category.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct SetCounts {
    /// The number of elements whose add was acknowledged.
    pub acknowledged: usize,
    /// The number of elements that were acknowledged or read, and are missing from the last read.
    pub lost: usize,
    /// The number of elements that a read missed and a later read returned.
    pub stale: usize,
    /// The number of elements that one read returned twice.
    pub duplicated: usize,
    /// The number of elements that a read returned although no add could have inserted them.
    pub unexpected: usize,
    /// The number of elements that a read returned although their add was not acknowledged.
    pub recovered: usize,
    /// The number of elements whose add was acknowledged after the last read was invoked.
    pub unread: usize,
}

impl Anomaly {
    /// Creates an anomaly of `kind` whose evidence is `operations`.
    pub fn new(kind: AnomalyKind, explanation: String, mut operations: Vec<Evidence>) -> Self {
        operations.sort_by_key(|operation| operation.offset);
        let mut lines: Vec<_> =
            operations.iter().flat_map(|one| one.completion_line.into_iter().chain([one.line])).collect();
        lines.sort_unstable();
        lines.dedup();
        Anomaly {
            kind,
            key: None,
            count: 1,
            lines,
            explanation,
            operations,
            prefix: None,
            rules_out: Vec::new(),
            cycle: Vec::new(),
            adds: Vec::new(),
        }
    }
}

impl std::ops::AddAssign for SetCounts {
    fn add_assign(&mut self, other: SetCounts) {
        self.acknowledged += other.acknowledged;
        self.lost += other.lost;
        self.stale += other.stale;
        self.duplicated += other.duplicated;
        self.unexpected += other.unexpected;
        self.recovered += other.recovered;
        self.unread += other.unread;
    }
}
