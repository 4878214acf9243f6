//! The result of a conformance run, and its verdict.

use super::fault_scenarios::find_operator_action;
use super::reconfigs::ReconfigComparison;
use splitvote_histories::Verdict;
use splitvote_model::simulation::failover::FailureMode;
use splitvote_model::simulation::{Cluster, FaultKind};
use std::collections::BTreeSet;

/// A set of `(source, anomaly kind)`, where the source is a workload's name or [`LOGS_SOURCE`].
pub type AnomalyKindSet = BTreeSet<(String, String)>;

/// The source of a violation that was found in the members' logs.
pub const LOGS_SOURCE: &str = "logs";

/// The comparison of the model with a real server.
#[non_exhaustive]
pub struct ConformanceResult {
    /// One comparison for each selected row of the configuration matrix.
    pub comparisons: Vec<Comparison>,
    /// The failover times for each failure mode, if any were measured.
    pub failovers: Vec<FailoverTimes>,
    /// The answers of the server and of the audit to each generated reconfig.
    pub reconfigs: Vec<ReconfigComparison>,
}

/// The anomalies of one configuration, on the server and in the model.
#[non_exhaustive]
pub struct Comparison {
    /// The 1-based row number in the configuration matrix.
    pub row: u64,
    /// The cluster configuration of the row.
    pub cluster: Cluster,
    /// The operator action that the row's scenario tests, if any.
    pub operator_action: Option<FaultKind>,
    /// The anomalies observed on the server.
    pub observed: AnomalyKindSet,
    /// The anomalies that the model produced.
    pub predicted: AnomalyKindSet,
    /// Whether each real run had two primaries at once or the row's operator action, committed a migration if it had
    /// shards, and completed its final reads.
    pub is_exercised: bool,
}

/// The duration in seconds of each failover. A duration is `None` if the replica set did not recover.
#[non_exhaustive]
pub struct FailoverTimes {
    /// How the primary failed.
    pub failure_mode: FailureMode,
    /// The durations on the server.
    pub server_seconds: Vec<Option<f64>>,
    /// The durations in the model.
    pub model_seconds: Vec<Option<f64>>,
}

impl Comparison {
    /// Creates a comparison without anomalies.
    pub(super) fn new(row: u64, cluster: Cluster) -> Self {
        Comparison {
            row,
            operator_action: find_operator_action(&cluster),
            cluster,
            observed: BTreeSet::new(),
            predicted: BTreeSet::new(),
            is_exercised: true,
        }
    }

    /// Returns the anomalies that occurred on the server but not in the model.
    pub fn find_unpredicted_anomalies(&self) -> AnomalyKindSet {
        &self.observed - &self.predicted
    }
}

impl ConformanceResult {
    /// Returns the number of anomalies, over all rows, that the server showed and the model did not, plus the number of
    /// reconfigs on which they disagree.
    pub fn count_misses(&self) -> usize {
        let anomalies = self.comparisons.iter().map(|comparison| comparison.find_unpredicted_anomalies().len());
        anomalies.sum::<usize>() + self.reconfigs.iter().filter(|reconfig| reconfig.is_mismatch()).count()
    }

    /// Returns the rows whose real runs could not have shown every anomaly.
    pub fn list_unexercised_rows(&self) -> Vec<u64> {
        self.comparisons.iter().filter(|comparison| !comparison.is_exercised).map(|comparison| comparison.row).collect()
    }

    /// Returns `Invalid` if there is a miss. Otherwise returns `Unknown` if nothing was compared, or if
    /// a row was not exercised.
    pub fn get_verdict(&self) -> Verdict {
        match self.count_misses() {
            0 if self.comparisons.is_empty() && self.reconfigs.is_empty()
                || !self.list_unexercised_rows().is_empty() =>
            {
                Verdict::Unknown
            }
            0 => Verdict::Valid,
            _ => Verdict::Invalid,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use splitvote_model::replica_set::Settings;

    fn build_result(observed: &[&str], predicted: &[&str], is_exercised: bool) -> ConformanceResult {
        let [observed, predicted] =
            [observed, predicted].map(|kinds| kinds.iter().map(|&kind| ("set".into(), kind.into())).collect());
        let cluster = Cluster::new(Settings::new(Default::default()));
        let comparison = Comparison { observed, predicted, is_exercised, ..Comparison::new(1, cluster) };
        ConformanceResult { comparisons: vec![comparison], failovers: Vec::new(), reconfigs: Vec::new() }
    }

    #[test]
    fn a_kind_that_only_the_server_shows_is_a_miss() {
        let result = build_result(&["a", "b"], &["b", "c"], false);
        assert_eq!(result.comparisons[0].find_unpredicted_anomalies(), [("set".into(), "a".into())].into());
        assert_eq!(result.get_verdict(), Verdict::Invalid);
    }

    #[test]
    fn a_valid_verdict_needs_every_row_to_be_exercised() {
        assert_eq!(build_result(&["a"], &["a", "b"], true).get_verdict(), Verdict::Valid);
        assert_eq!(build_result(&["a"], &["a", "b"], false).get_verdict(), Verdict::Unknown);
        assert_eq!(
            ConformanceResult { comparisons: Vec::new(), failovers: Vec::new(), reconfigs: Vec::new() }.get_verdict(),
            Verdict::Unknown
        );
    }
}
