//! The isolation levels, which differ in what a transaction may observe and in which orders they respect.

use crate::graph::{Edge, EdgeKind};
use crate::{AnomalyKind, Consistency, CycleOrder, CycleShape};
use itertools::Itertools;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BaseLevel {
    #[default]
    Uncommitted,
    Committed,
    Snapshot,
    Serial,
}

/// The guarantees that snapshot isolation adds to read committed, as a set of bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Guarantees(u8);

impl Guarantees {
    /// No write comes between a transaction's read of a key and its own write.
    pub const NO_LOST_UPDATE: Guarantees = Guarantees(1);
    /// After a transaction observes a write, it observes the other writes of that write's transaction.
    pub const MONOTONIC_VIEW: Guarantees = Guarantees(2);
    /// It also observes those before, and its reads agree with its own steps.
    pub const ATOMIC: Guarantees = Guarantees(4);
    /// It also observes what that transaction observed.
    pub const TRANSITIVE: Guarantees = Guarantees(8);
    /// It also observes every transaction that committed before that one.
    pub const PREFIX: Guarantees = Guarantees(16);
    /// Of two transactions that write one key, one observes the other.
    pub const NO_CONFLICT: Guarantees = Guarantees(32);
}

impl std::ops::BitOr for Guarantees {
    type Output = Guarantees;

    fn bitor(self, other: Guarantees) -> Guarantees {
        Guarantees(self.0 | other.0)
    }
}

/// An isolation level, or the weakest level under which some inference holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Level {
    pub base: BaseLevel,
    pub order: CycleOrder,
    /// What the level adds to a `base` of read committed.
    guarantees: Guarantees,
}

pub(crate) const CURSOR_STABILITY: Level =
    Level::new(BaseLevel::Committed, CycleOrder::None).with(Guarantees::NO_LOST_UPDATE);
const MONOTONIC_ATOMIC_VIEW: Level =
    Level::new(BaseLevel::Committed, CycleOrder::None).with(Guarantees::MONOTONIC_VIEW);
pub(crate) const READ_ATOMIC: Level = MONOTONIC_ATOMIC_VIEW.with(Guarantees::ATOMIC);
const CAUSAL_CERONE: Level = READ_ATOMIC.with(Guarantees::TRANSITIVE);

/// The levels that a result lists, ordered so that no level precedes one that it strictly implies.
pub(crate) const LEVELS: [(Consistency, Level); 15] = [
    (Consistency::ReadUncommitted, Level::new(BaseLevel::Uncommitted, CycleOrder::None)),
    (Consistency::ReadCommitted, Level::new(BaseLevel::Committed, CycleOrder::None)),
    (Consistency::CursorStability, CURSOR_STABILITY),
    (Consistency::MonotonicAtomicView, MONOTONIC_ATOMIC_VIEW),
    (Consistency::ReadAtomic, READ_ATOMIC),
    (Consistency::Causal, Level { order: CycleOrder::Process, ..CAUSAL_CERONE }),
    (Consistency::Prefix, CAUSAL_CERONE.with(Guarantees::PREFIX)),
    (
        Consistency::ParallelSnapshotIsolation,
        CAUSAL_CERONE.with(Guarantees::NO_LOST_UPDATE).with(Guarantees::NO_CONFLICT),
    ),
    (Consistency::SnapshotIsolation, Level::new(BaseLevel::Snapshot, CycleOrder::None)),
    (Consistency::StrongSessionSnapshotIsolation, Level::new(BaseLevel::Snapshot, CycleOrder::Process)),
    (Consistency::StrongSnapshotIsolation, Level::new(BaseLevel::Snapshot, CycleOrder::Realtime)),
    (Consistency::Serializable, Level::new(BaseLevel::Serial, CycleOrder::None)),
    (Consistency::RepeatableRead, Level::new(BaseLevel::Serial, CycleOrder::None)),
    (Consistency::StrongSessionSerializable, Level::new(BaseLevel::Serial, CycleOrder::Process)),
    (Consistency::StrictSerializable, Level::new(BaseLevel::Serial, CycleOrder::Realtime)),
];

/// The levels that a result lists only if they are requested.
const UNLISTED_LEVELS: [(Consistency, Level); 6] = [
    (Consistency::StrongSessionReadUncommitted, Level::new(BaseLevel::Uncommitted, CycleOrder::Process)),
    (Consistency::StrongReadUncommitted, Level::new(BaseLevel::Uncommitted, CycleOrder::Realtime)),
    (Consistency::StrongSessionReadCommitted, Level::new(BaseLevel::Committed, CycleOrder::Process)),
    (Consistency::StrongReadCommitted, Level::new(BaseLevel::Committed, CycleOrder::Realtime)),
    (Consistency::StrongSessionReadAtomic, Level { order: CycleOrder::Process, ..READ_ATOMIC }),
    (Consistency::CausalCerone, CAUSAL_CERONE),
];

impl Level {
    pub const fn new(base: BaseLevel, order: CycleOrder) -> Level {
        Level { base, order, guarantees: Guarantees(0) }
    }

    const fn with(self, guarantees: Guarantees) -> Level {
        Level { guarantees: Guarantees(self.guarantees.0 | guarantees.0), ..self }
    }

    pub fn from_base(base: BaseLevel) -> Level {
        Level::new(base, CycleOrder::None)
    }

    /// Returns the level named `consistency`, if that is one isolation level.
    pub fn from_consistency(consistency: Consistency) -> Option<Level> {
        LEVELS.iter().chain(&UNLISTED_LEVELS).find(|&&(name, _)| name == consistency).map(|&(_, level)| level)
    }

    /// Returns whether the level is between read committed and snapshot isolation.
    pub fn is_intermediate(self) -> bool {
        self.guarantees.0 != 0
    }

    pub fn has_any(self, guarantees: Guarantees) -> bool {
        self.base >= BaseLevel::Snapshot || self.guarantees.0 & guarantees.0 != 0
    }

    #[inline]
    pub fn implies(self, other: Level) -> bool {
        self.base >= other.base
            && self.order >= other.order
            && (self.base >= BaseLevel::Snapshot || other.guarantees.0 & !self.guarantees.0 == 0)
    }

    /// Returns the weakest level that implies both `self` and `other`, neither of which is intermediate.
    pub fn join(self, other: Level) -> Level {
        Level::new(self.base.max(other.base), self.order.max(other.order))
    }

    /// Returns the weakest level under which an edge of `kind` holds.
    #[inline]
    pub fn from_edge_kind(kind: EdgeKind) -> Level {
        match kind {
            EdgeKind::Ww => Level::from_base(BaseLevel::Uncommitted),
            EdgeKind::WwIfClean | EdgeKind::Wr => Level::from_base(BaseLevel::Committed),
            EdgeKind::WwForced | EdgeKind::Rw => Level::from_base(BaseLevel::Snapshot),
            EdgeKind::Process => Level::new(BaseLevel::Uncommitted, CycleOrder::Process),
            EdgeKind::Realtime => Level::new(BaseLevel::Uncommitted, CycleOrder::Realtime),
        }
    }

    /// Returns the weakest level that forbids `cycle`, which must have no hubs.
    pub fn from_cycle(cycle: &[Edge]) -> Level {
        let is_skew = cycle
            .iter()
            .circular_tuple_windows()
            .any(|(previous, next)| previous.kind == EdgeKind::Rw && next.kind == EdgeKind::Rw);
        let weakest = Level::from_base(if is_skew { BaseLevel::Serial } else { BaseLevel::Uncommitted });
        cycle.iter().fold(weakest, |level, edge| level.join(Level::from_edge_kind(edge.kind)))
    }

    /// Returns the kind of `cycle`, for which this is the weakest level that forbids it. A forced write order counts
    /// as the anti-dependency that the opposite order would create.
    pub fn classify_cycle(self, cycle: &[Edge]) -> AnomalyKind {
        let count = |kind| cycle.iter().filter(|edge| edge.kind == kind).count();
        let shape = match self.base {
            BaseLevel::Serial => CycleShape::G2Item,
            BaseLevel::Snapshot if count(EdgeKind::Rw) > 1 => CycleShape::GNonadjacent,
            BaseLevel::Snapshot => CycleShape::GSingle,
            _ if count(EdgeKind::Wr) > 0 => CycleShape::G1c,
            _ => CycleShape::G0,
        };
        AnomalyKind::Cycle(shape, self.order)
    }
}
