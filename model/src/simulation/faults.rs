//! The kinds of fault that can be injected into a simulated cluster.

use crate::replica_set::Extension;
use crate::simulation::{ActorCommand, AdminCommand};
use rand::RngExt;
use rand::seq::IndexedRandom;
use splitvote_checker::fuzz::{self, Random, sample_log_uniform};
use splitvote_checker::simulation::{MILLISECOND, SECOND};
use strum::{Display, EnumString, VariantArray, VariantNames};

/// A kind of fault.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Display,
    EnumString,
    VariantArray,
    VariantNames,
    serde::Serialize,
    serde::Deserialize,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FaultKind {
    /// Links are partitioned.
    Partition,
    /// A member is killed, and restarted.
    Crash,
    /// A member's process is paused.
    Pause,
    /// Links lose some messages.
    Loss,
    /// Links delay, reorder and duplicate messages.
    Delay,
    /// A member's clock has a drift or an offset.
    Clock,
    /// An operator calls `replSetStepDown` or `replSetStepUp`.
    StepDown,
    /// A member's disk has a high latency for journaling or for applying entries.
    SlowDisk,
    /// An operator runs `replSetSyncFrom`.
    SyncFrom,
    /// An operator runs `replSetReconfig` on the primary.
    Reconfig,
    /// An operator runs `replSetReconfig` with `force: true`.
    ForceReconfig,
    /// An operator deletes a member's data, and restarts the member under its old id.
    Resync,
}

impl FaultKind {
    /// The kinds that `all` names: every kind before `SyncFrom`. The rest are deliberate changes by an operator.
    pub const ALL: &[FaultKind] = &[
        FaultKind::Partition,
        FaultKind::Crash,
        FaultKind::Pause,
        FaultKind::Loss,
        FaultKind::Delay,
        FaultKind::Clock,
        FaultKind::StepDown,
        FaultKind::SlowDisk,
    ];

    /// Returns the extension of the protocol that this kind needs, if any.
    pub fn get_extension(self) -> Option<Extension> {
        match self {
            FaultKind::Reconfig => Some(Extension::Reconfig),
            FaultKind::ForceReconfig => Some(Extension::ForceReconfig),
            FaultKind::Resync => Some(Extension::Resync),
            _ => None,
        }
    }

    pub(crate) fn list_weighted_faults(self) -> Vec<fuzz::FaultKind<ActorCommand>> {
        fn generate_step_up(_: &mut Random) -> ActorCommand {
            ActorCommand::Admin(AdminCommand::StepUp)
        }
        fn generate_step_down(rng: &mut Random) -> ActorCommand {
            let freeze = if rng.random_bool(0.2) { AdminCommand::DEFAULT_FREEZE_DURATION } else { SECOND };
            ActorCommand::Admin(AdminCommand::StepDown(freeze))
        }
        fn generate_slow_disk(rng: &mut Random) -> [ActorCommand; 2] {
            let (slow, normal) = (sample_log_uniform(rng, 5, 10_000) * MILLISECOND, AdminCommand::DEFAULT_DISK_LATENCY);
            let &(flush, apply) = [(slow, normal), (slow, normal), (normal, slow), (slow, slow)]
                .choose(rng)
                .expect("the list of choices is not empty");
            [AdminCommand::SetDiskLatency { flush, apply }, AdminCommand::RESET_DISK_LATENCY].map(ActorCommand::Admin)
        }
        // A kind that is listed more often is generated more often. Most bugs need elections and partitions.
        match self {
            FaultKind::Partition => vec![fuzz::FaultKind::Partition; 4],
            FaultKind::Crash => vec![fuzz::FaultKind::Crash; 3],
            FaultKind::Pause => vec![fuzz::FaultKind::Pause],
            FaultKind::Loss => vec![fuzz::FaultKind::Loss],
            FaultKind::Delay => vec![fuzz::FaultKind::Delay],
            FaultKind::Clock => vec![fuzz::FaultKind::Clock],
            FaultKind::StepDown => [generate_step_up, generate_step_down].map(fuzz::FaultKind::Command).into(),
            FaultKind::SlowDisk => vec![fuzz::FaultKind::ReversibleCommand(generate_slow_disk); 2],
            // These depend on the cluster and on earlier actions, so the workload generates them.
            FaultKind::SyncFrom | FaultKind::Reconfig | FaultKind::ForceReconfig | FaultKind::Resync => Vec::new(),
        }
    }
}
