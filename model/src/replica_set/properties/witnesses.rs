//! Coverage witnesses: behaviours that a search should reach. A valid verdict that reached none of them is weak
//! evidence.

use super::Member;
use crate::config::topology::MemberKind;
use crate::replica_set::{Extension, Role, Settings, Term};
use itertools::Itertools;
use strum::{Display, EnumString, IntoStaticStr, VariantArray, VariantNames};

/// A behaviour that shows that a search exercised the protocol. No witness is a violation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Witness {
    /// A write is acknowledged to a client.
    AcknowledgedWrite,
    /// A member is elected after an earlier term has committed, in a replica set with several electable members.
    Failover,
    /// A member rolls back.
    Rollback,
    /// Two members are primary at once, in different terms.
    TwoPrimaries,
    /// A member replicates entries from a source that is not primary.
    ChainedPull,
    /// A new primary replicates entries before its first write.
    CatchUp,
    /// A member rolls back its own copy of a committed entry toward a stale source, and can fetch
    /// it again later. MongoDB knows this as SERVER-39626.
    CommittedCopyRolledBack,
    /// A read that began after an acknowledged write is answered.
    ServedRead,
    /// A read that began after an acknowledged write is answered in a later term than the write's, in a replica set
    /// with several electable members.
    ReadAfterFailover,
    /// Two members are candidates or primaries in one term.
    ContestedElection,
    /// Two members have the same entry, which is in a term after the first and is not the first entry of their oplogs.
    SharedLaterEntry,
    /// A member is elected after an earlier term has committed, even if it is the only electable one.
    ElectionAfterCommit,
    /// A member is elected after a write of an earlier term was acknowledged.
    ElectionAfterWrite,
    /// A member that is not primary has a committed snapshot in a term after the first.
    SecondarySnapshot,
    /// A primary accepts a safe reconfig.
    Reconfig,
    /// A member accepts a forced reconfig.
    ForcedReconfig,
    /// A member is elected under a config that a reconfig wrote.
    ElectionAfterReconfig,
    /// A member completes an initial sync.
    InitialSync,
    /// A member's last entry is older than its sync source's oldest.
    TooStale,
}

impl Witness {
    /// Returns whether the extensions of `settings` enable the actions that the witness needs.
    pub fn is_enabled(self, settings: &Settings) -> bool {
        match self {
            Witness::Reconfig => settings.has_extension(Extension::Reconfig),
            Witness::ForcedReconfig => settings.has_extension(Extension::ForceReconfig),
            Witness::ElectionAfterReconfig => settings.can_reconfig(),
            Witness::InitialSync => {
                settings.has_extension(Extension::Resync) || settings.topology.kinds().contains(&MemberKind::Removed)
            }
            Witness::TooStale => {
                settings.has_extension(Extension::OplogWindow) || Witness::InitialSync.is_enabled(settings)
            }
            _ => true,
        }
    }

    /// Returns whether detecting the witness needs the observer as well as the members' states.
    pub fn needs_observer(self) -> bool {
        self.get_state_condition().is_none()
    }

    /// Returns whether a trace to the witness needs an observer that tracks reads.
    pub(crate) fn needs_read_tracking(self) -> bool {
        matches!(self, Witness::ServedRead | Witness::ReadAfterFailover)
    }

    /// Returns the condition on the members' states that shows the witness, or `None` if an event shows it.
    pub(crate) fn get_state_condition(self) -> Option<fn(&[&Member]) -> bool> {
        Some(match self {
            Witness::TwoPrimaries => |members| members.iter().filter(|member| member.is_primary()).count() > 1,
            Witness::ContestedElection => |members| {
                let contenders = members.iter().filter(|member| member.role != Role::Secondary);
                contenders.array_combinations().any(|[a, b]| a.term == b.term)
            },
            Witness::SharedLaterEntry => |members| {
                let is_shared = |holder: &Member, other: &Member| {
                    let last = holder.oplog.get_last_optime();
                    last.term > Term(1) && last.index > 1 && other.oplog.contains(last)
                };
                members.iter().array_combinations().any(|[a, b]| is_shared(a, b) || is_shared(b, a))
            },
            Witness::SecondarySnapshot => |members| {
                members
                    .iter()
                    .any(|member| member.term > Term(1) && !member.is_primary() && member.has_committed_snapshot())
            },
            Witness::ElectionAfterReconfig => |members| {
                members
                    .iter()
                    .any(|member| member.is_primary() && !member.is_writable() && member.config.id.version > 1)
            },
            _ => return None,
        })
    }
}
