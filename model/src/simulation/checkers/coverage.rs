//! The coverage of a campaign's runs. A campaign does not pass if no property could have failed in any of its runs.

use crate::config::topology::MemberKind;
use crate::replica_set::properties::Property;
use crate::simulation::{
    Cluster, HISTORY_PROPERTIES, NO_DIRTY_READ, RECOVERS, REPEATABLE_READS, RunStats, Witness, Workload,
};

/// The runs of one campaign.
pub struct CampaignCoverage<'a> {
    /// The cluster that the runs simulated.
    pub cluster: &'a Cluster,
    /// The combined statistics of the runs.
    pub stats: &'a RunStats,
    /// The number of runs.
    pub run_count: u64,
    /// Whether any kind of fault was enabled.
    pub has_faults: bool,
    /// The property that the last run violated, if it failed.
    pub violated_property: Option<&'a str>,
}

impl CampaignCoverage<'_> {
    /// Returns the reason why the campaign lacks the evidence for a valid verdict even if every run passed, or `None`
    /// if it has that evidence.
    pub fn explain_missing_evidence(&self) -> Option<&'static str> {
        let (cluster, stats) = (self.cluster, self.stats);
        let expects_acknowledgements = cluster.settings.get_write_concern_options().is_acknowledged();
        if stats.ok == 0 || expects_acknowledgements && stats.count_runs_with(Witness::AcknowledgedWrite) == 0 {
            Some("no write was acknowledged or no operation succeeded, so nothing was tested")
        } else if cluster.sharding.is_some() && stats.migrations == 0 {
            Some("no migration was committed during the workload, so sharding was not tested")
        } else if stats.reads_served == 0 && stats.reads_failed > 0 {
            Some("none of the workload's reads was served; does any member match the read preference and its tags?")
        } else if !stats.has_evidence(self.run_count) {
            Some("no run's history has an observation that could have failed")
        } else {
            None
        }
    }

    /// Returns the properties that the runs checked, but never had an opportunity to violate.
    pub fn list_unexercised_properties(&self) -> Vec<&'static str> {
        let (cluster, stats) = (self.cluster, self.stats);
        // Each replica set begins each run with one election.
        let has_reelection = stats.count_runs_with(Witness::Failover) > 0
            || stats.elections > self.run_count * cluster.count_replica_sets() as u64;
        let has_replication = cluster.settings.topology.count_members(MemberKind::is_data_bearing) > 1;
        let has_evidence = stats.has_evidence(self.run_count);
        let has_reads = has_evidence && stats.reads_served > 0;
        let has_acknowledged_write = has_evidence && stats.count_runs_with(Witness::AcknowledgedWrite) > 0;

        let invariants = [
            (Property::OnePrimaryPerTerm, has_reelection || stats.count_runs_with(Witness::SplitVote) > 0),
            (Property::LogMatching, has_reelection && has_replication),
            (Property::LeaderCompleteness, has_reelection),
            (Property::CommittedEntrySurvives, has_reelection),
            (Property::MajorityReadIsCommitted, has_reelection && has_replication),
        ];
        let invariants = invariants.into_iter().filter(|_| cluster.has_terms());
        let [survives, fresh, once, causal, linearizable] = HISTORY_PROPERTIES;
        let durability = (survives, has_acknowledged_write && has_reelection);
        let dirty_reads = (NO_DIRTY_READ, has_reads && has_reelection);
        let history_properties = match cluster.workload {
            Workload::Register => vec![durability, (fresh, has_reads), (linearizable, has_evidence)],
            Workload::Set if cluster.sharding.is_some() => {
                vec![durability, dirty_reads, (once, has_evidence && stats.migrations > 0)]
            }
            Workload::Set => vec![durability, dirty_reads, (linearizable, has_evidence)],
            Workload::Causal => vec![(causal, has_reads)],
            Workload::ListAppend => {
                vec![durability, (cluster.isolation_level.into(), has_reads), (REPEATABLE_READS, has_reads)]
            }
        };
        let coverage = invariants.map(|(property, is_exercised)| (property.into(), is_exercised));
        let coverage = coverage.chain(history_properties).chain([(RECOVERS, self.has_faults && self.run_count > 0)]);
        let unexercised = coverage.filter(|&(_, is_exercised)| !is_exercised).map(|(property, _)| property);
        unexercised.filter(|&property| Some(property) != self.violated_property).collect()
    }
}
