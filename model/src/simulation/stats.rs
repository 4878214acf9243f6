//! The statistics of timed runs.

use super::{Traffic, Witness};
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use std::ops::AddAssign;
use strum::{EnumCount, VariantNames};

/// The statistics of one or more runs. Times are in microseconds, and accurate to 1%.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunStats {
    /// The number of elections that were won.
    pub elections: u64,
    /// The number of runs in which a failover followed a write that was acknowledged to its client.
    pub acknowledged_failovers: u64,
    /// The number of migrations that were committed during the workload.
    pub migrations: u64,
    /// The number of rollbacks.
    pub rollbacks: u64,
    /// The number of operations that succeeded.
    pub ok: u64,
    /// The number of operations that definitely did not take effect, including each compare-and-set that found another
    /// value.
    pub failed: u64,
    /// The number of writes whose outcome is indeterminate.
    pub unknown: u64,
    /// The number of acknowledged writes that the committed oplog advanced past on another branch.
    pub lost_writes: u64,
    /// The latency of each successful operation.
    #[serde(with = "buckets")]
    pub latencies: Histogram<u64>,
    /// The duration of each outage. An outage is an interval of over a second from a write's invocation until the next
    /// acknowledgement of any write.
    #[serde(with = "buckets")]
    pub outages: Histogram<u64>,
    /// The total duration of the outages.
    pub unavailable: u64,
    /// The duration of the workload, excluding the healing and the final reads.
    #[serde(rename = "loaded")]
    pub workload_duration: u64,
    /// The number of the workload's reads that succeeded.
    pub reads_served: u64,
    /// The number of the workload's reads that did not succeed.
    pub reads_failed: u64,
    /// The number of runs whose history has no observation that could have failed. A serialized campaign part may lack
    /// this field.
    #[serde(default)]
    pub runs_without_evidence: u64,
    /// The traffic between data centres. A serialized campaign part may lack this field.
    #[serde(default)]
    pub remote_traffic: Traffic,
    #[serde(with = "by_name")]
    #[serde(rename = "sightings")]
    pub(super) witness_counts: [u64; Witness::COUNT],
}

impl RunStats {
    /// Returns the number of runs that reached `witness`.
    pub fn count_runs_with(&self, witness: Witness) -> u64 {
        self.witness_counts[witness as usize]
    }

    /// Returns whether any of the `run_count` runs in these statistics could have failed its history check.
    pub fn has_evidence(&self, run_count: u64) -> bool {
        self.runs_without_evidence < run_count
    }

    /// Records `witness` in the statistics of a single run.
    #[inline]
    pub(super) fn record_witness(&mut self, witness: Witness) {
        self.witness_counts[witness as usize] = 1;
    }
}

fn create_histogram() -> Histogram<u64> {
    Histogram::new(2).expect("2 significant digits is a valid precision")
}

impl Default for RunStats {
    fn default() -> Self {
        RunStats {
            elections: 0,
            acknowledged_failovers: 0,
            migrations: 0,
            rollbacks: 0,
            ok: 0,
            failed: 0,
            unknown: 0,
            lost_writes: 0,
            latencies: create_histogram(),
            outages: create_histogram(),
            unavailable: 0,
            workload_duration: 0,
            reads_served: 0,
            reads_failed: 0,
            runs_without_evidence: 0,
            remote_traffic: Traffic::default(),
            witness_counts: [0; Witness::COUNT],
        }
    }
}

impl AddAssign for RunStats {
    fn add_assign(&mut self, other: RunStats) {
        self.elections += other.elections;
        self.acknowledged_failovers += other.acknowledged_failovers;
        self.migrations += other.migrations;
        self.rollbacks += other.rollbacks;
        self.ok += other.ok;
        self.failed += other.failed;
        self.unknown += other.unknown;
        self.lost_writes += other.lost_writes;
        self.latencies += other.latencies;
        self.outages += other.outages;
        self.unavailable += other.unavailable;
        self.workload_duration += other.workload_duration;
        self.reads_served += other.reads_served;
        self.reads_failed += other.reads_failed;
        self.runs_without_evidence += other.runs_without_evidence;
        self.remote_traffic += other.remote_traffic;
        self.witness_counts.iter_mut().zip(other.witness_counts).for_each(|(count, other_count)| *count += other_count);
    }
}

/// Serialises a histogram as a value and a count for each bucket that is not empty.
mod buckets {
    use super::{Deserialize, Histogram};
    use serde::de::Error;

    pub fn serialize<S: serde::Serializer>(times: &Histogram<u64>, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(times.iter_recorded().map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value())))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Histogram<u64>, D::Error> {
        let (mut times, buckets) = (super::create_histogram(), Vec::<(u64, u64)>::deserialize(from)?);
        buckets.into_iter().try_for_each(|(value, count)| times.record_n(value, count)).map_err(D::Error::custom)?;
        Ok(times)
    }
}

/// Serialises witness counts by name, so that a release can add witnesses.
mod by_name {
    use super::{Deserialize, EnumCount, VariantNames, Witness};
    use std::collections::BTreeMap;

    pub fn serialize<S: serde::Serializer>(runs: &[u64; Witness::COUNT], to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(Witness::VARIANTS.iter().zip(runs))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<[u64; Witness::COUNT], D::Error> {
        let runs = BTreeMap::<String, u64>::deserialize(from)?;
        Ok(std::array::from_fn(|index| runs.get(Witness::VARIANTS[index]).copied().unwrap_or(0)))
    }
}
