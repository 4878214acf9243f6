//! Counts a recording's operations and faults.

use serde::Serialize;
use splitvote_histories::Outcome;
use splitvote_model::simulation::{ClientCall, FaultKind};
use std::collections::BTreeSet;

/// The operation and fault counts of the workload, excluding the final reads.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct WorkloadStats {
    /// The number of operations that succeeded.
    pub ok: u64,
    /// The number of operations that definitely did not take effect.
    pub fail: u64,
    /// The number of operations whose outcome is indeterminate.
    pub info: u64,
    /// The number of reads, and of transactions with a read, that were attempted.
    pub reads: u64,
    /// The number of those that succeeded.
    pub reads_served: u64,
    /// The servers that acknowledged a write.
    pub writers: BTreeSet<String>,
    /// The faults that were injected, in order.
    pub faults: Vec<FaultKind>,
    /// In a local sharded cluster, the number of migrations that were committed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migrations: Option<u64>,
    /// The duration of the workload, in seconds.
    pub seconds: f64,
}

impl WorkloadStats {
    pub(super) fn record_operation(&mut self, call: ClientCall, outcome: Outcome, node: Option<String>) {
        let (is_ok, reads) = (outcome == Outcome::Ok, u64::from(call.has_read()));
        *match outcome {
            Outcome::Ok => &mut self.ok,
            Outcome::Fail => &mut self.fail,
            Outcome::Info | Outcome::Unfinished => &mut self.info,
        } += 1;
        self.reads += reads;
        self.reads_served += if is_ok { reads } else { 0 };
        self.writers.extend(node.filter(|_| is_ok && !call.is_read()));
    }
}
