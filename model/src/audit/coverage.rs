//! The evidence for a verdict that an anomaly was not found.

use crate::check::Question;
use crate::replica_set::ReadConcern;
use crate::simulation::{AnomalyClass, Cluster};
use splitvote_checker::simulation::Micros;

/// The runs and searches that did not find an anomaly.
#[non_exhaustive]
pub struct Coverage {
    /// The number of fuzzer runs, with every fault kind enabled.
    pub runs: u64,
    /// The simulated time of each run.
    pub duration: Micros,
    /// The number of runs in which an acknowledged write was followed by an election.
    pub failovers: u64,
    /// The largest search that completed within its time limit, with its state count.
    pub largest_search: Option<(Question, u64)>,
    /// The assumptions of all runs and searches. Nothing outside them was checked.
    pub scope: Vec<Assumption>,
}

/// A condition that every run and search of a [`Coverage`] satisfied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Assumption {
    /// There is no reconfig.
    FixedMembership,
    /// No member loses its data and runs an initial sync.
    NoResync,
    /// A linearizable read's filter identifies one document. MongoDB guarantees linearizability only for such a filter.
    SingleDocumentFilter,
}

pub(super) fn list_assumptions(cluster: &Cluster, anomaly: AnomalyClass) -> Vec<Assumption> {
    let mut assumptions = vec![Assumption::FixedMembership, Assumption::NoResync];
    if anomaly != AnomalyClass::LostWrite && cluster.settings.read_concern == ReadConcern::Linearizable {
        assumptions.push(Assumption::SingleDocumentFilter);
    }
    assumptions
}
