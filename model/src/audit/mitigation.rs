//! Searches for the smallest change of settings that prevents an anomaly.

use super::{Auditor, Coverage, DetectionResult};
use crate::config::topology::MemberKind;
use crate::replica_set::{ReadConcern, WriteConcern};
use crate::simulation::driver::ReadPreference;
use crate::simulation::{AnomalyClass, Cluster};
use itertools::Itertools;
use strum::Display;

/// A change that makes one setting stricter. It displays in the syntax that an operator writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[non_exhaustive]
pub enum SettingChange {
    /// Writes wait for a majority.
    #[strum(to_string = "w=majority")]
    MajorityWrites,
    /// Majority writes also wait for the journal.
    #[strum(to_string = "writeConcernMajorityJournalDefault: true")]
    MajorityJournal,
    /// Reads see only committed data.
    #[strum(to_string = "readConcernLevel=majority")]
    MajorityReads,
    /// Reads use the linearizable read concern, which confirms that their primary is current.
    #[strum(to_string = "readConcernLevel=linearizable")]
    LinearizableReads,
    /// Reads go to the primary.
    #[strum(to_string = "readPreference=primary")]
    PrimaryReads,
}

/// Setting changes with which an anomaly was not found.
#[non_exhaustive]
pub struct Mitigation {
    /// The changes. No smaller set was sufficient.
    pub changes: Vec<SettingChange>,
    /// The runs and searches that were made with the changes.
    pub coverage: Coverage,
    /// The losses of availability that the changes cause in this replica set.
    pub costs: Vec<AvailabilityCost>,
}

/// The availability cost of a [`SettingChange`] where a majority needs every data-bearing voter, as in PSA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "kebab-case")]
pub enum AvailabilityCost {
    /// Writes are not acknowledged while a secondary is down.
    WritesBlock,
    /// Linearizable reads are not answered while a secondary is down.
    ReadsBlock,
    /// Majority reads return increasingly stale data while a secondary is down.
    ReadsStopAdvancing,
}

/// Returns whether the commit point stops, or falls back to a delayed member, when one secondary is down.
fn lacks_spare_secondary(cluster: &Cluster) -> bool {
    let topology = &cluster.settings.topology;
    let voters = topology.filter_members(MemberKind::is_writable_voter);
    let undelayed_count = voters.filter(|&voter| cluster.get_member_options(voter).delay == 0).count();
    topology.get_write_majority() > 1 && undelayed_count <= topology.get_write_majority()
}

impl SettingChange {
    /// Returns the changes that can prevent `anomaly`, the cheapest first.
    fn list_candidates(anomaly: AnomalyClass) -> &'static [SettingChange] {
        use SettingChange::*;
        match anomaly {
            AnomalyClass::LostWrite => &[MajorityWrites, MajorityJournal],
            AnomalyClass::StaleRead => &[PrimaryReads, MajorityWrites, MajorityJournal, LinearizableReads],
            AnomalyClass::DirtyRead => &[MajorityJournal, MajorityReads, MajorityWrites],
        }
    }

    fn get_cost(self) -> Option<AvailabilityCost> {
        match self {
            SettingChange::MajorityWrites => Some(AvailabilityCost::WritesBlock),
            SettingChange::LinearizableReads => Some(AvailabilityCost::ReadsBlock),
            SettingChange::MajorityReads => Some(AvailabilityCost::ReadsStopAdvancing),
            SettingChange::MajorityJournal | SettingChange::PrimaryReads => None,
        }
    }

    fn apply_to_cluster(self, mut cluster: Cluster) -> Cluster {
        match self {
            SettingChange::MajorityWrites => cluster.settings.write_concern = WriteConcern::Majority,
            SettingChange::MajorityJournal => cluster.settings.majority_journal = true,
            SettingChange::MajorityReads => cluster.settings.read_concern = ReadConcern::Majority,
            SettingChange::LinearizableReads => cluster.settings.read_concern = ReadConcern::Linearizable,
            SettingChange::PrimaryReads => cluster.read_preference = ReadPreference::default(),
        }
        cluster
    }
}

impl Auditor {
    /// Returns the smallest set of changes that prevents `anomaly` in `cluster`. Each candidate set is checked in the
    /// same way as the original settings.
    pub(super) fn find_mitigation(&self, cluster: &Cluster, anomaly: AnomalyClass) -> Option<Mitigation> {
        let candidates = SettingChange::list_candidates(anomaly)
            .iter()
            .copied()
            .filter(|change| change.apply_to_cluster(cluster.clone()) != *cluster);
        candidates.powerset().skip(1).find_map(|changes| {
            let changed = changes.iter().fold(cluster.clone(), |cluster, change| change.apply_to_cluster(cluster));
            changed.validate_cluster().ok()?;
            match self.detect_anomaly(&changed, anomaly) {
                DetectionResult::NotFound(coverage) => {
                    let costs = changes.iter().filter_map(|change| change.get_cost());
                    let costs = costs.filter(|_| lacks_spare_secondary(cluster)).collect();
                    Some(Mitigation { changes, coverage: *coverage, costs })
                }
                DetectionResult::FailedRun(_) | DetectionResult::Script(_) | DetectionResult::Undecided(_) => None,
            }
        })
    }
}
