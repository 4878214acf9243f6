//! Checks the history of a long run in segments, and discards each one once it is checked.
//!
//! The register workload retires its keys in order, and keys are independent. A *segment* is the history of a range of
//! keys. It is closed when its keys have been idle for a while: a read of each key's committed value is appended, and
//! the analyser checks it. Only those values are kept. If the final reads return them, and nothing else touches the
//! keys, the whole history is valid.
//!
//! In every other case the run fails with [`UNDECIDED`], and the campaign repeats it with its whole history.

use super::write_log::WriteLog;
use crate::simulation::{ClientCall, Cluster, OperationResult, Workload};
use splitvote_checker::simulation::{Failure, Micros};
use splitvote_histories::{Notation, Recorder};
use std::collections::VecDeque;

pub(super) const KEYS_PER_SEGMENT: u32 = 64;

/// The failure of a run that the segments alone do not show to be valid.
pub(super) const UNDECIDED: Failure = Failure { property: "undecided", explanation: String::new() };

#[derive(Default)]
pub(crate) struct SegmentedHistory {
    /// The committed value of each key of the closed segments.
    pub(super) closed_values: Vec<Option<i32>>,
    /// The segments of the later keys, in order.
    pub(super) open_segments: VecDeque<Segment>,
    /// The number of acknowledged writes that the closed segments lost.
    pub(super) lost_write_count: usize,
    /// Whether a checked segment has an observation that could have failed.
    pub(super) has_evidence: bool,
}

pub(super) struct Segment {
    pub recorder: Recorder,
    pub write_log: WriteLog,
    /// The time of the last invocation, completion or oplog entry.
    pub(super) last_used_at: Micros,
}

impl SegmentedHistory {
    /// Returns whether the runs of `cluster` can be checked in segments. That needs independent keys, and the
    /// invariants, under which a committed entry stays committed.
    pub fn supports_cluster(cluster: &Cluster) -> bool {
        cluster.workload == Workload::Register && cluster.has_terms() && cluster.only_anomaly.is_none()
    }

    /// Returns the segment of the key of `call`, which is used at `now`. Returns `None` for a read of a closed key.
    pub(super) fn use_segment(&mut self, call: ClientCall, now: Micros) -> Result<Option<&mut Segment>, Failure> {
        let key = call.get_key().expect("a register operation has a key");
        let Some(offset) = key.checked_sub(self.closed_values.len() as u32) else {
            return if call.is_read() { Ok(None) } else { Err(UNDECIDED) };
        };
        let index = (offset / KEYS_PER_SEGMENT) as usize;
        while self.open_segments.len() <= index {
            let recorder = Recorder::new(Notation::Json).with_time_citations();
            self.open_segments.push_back(Segment { recorder, write_log: WriteLog::default(), last_used_at: now });
        }
        self.open_segments[index].last_used_at = now;
        Ok(Some(&mut self.open_segments[index]))
    }

    /// Checks that a successful `read` of a closed key, with `result`, returned that key's committed value. Such a read
    /// can be linearized directly after the appended one.
    pub(super) fn check_closed_read(&self, read: ClientCall, result: &OperationResult) -> Result<(), Failure> {
        let expected = read.get_key().map(|key| OperationResult::Value(self.closed_values[key as usize]));
        if expected.as_ref() == Some(result) { Ok(()) } else { Err(UNDECIDED) }
    }

    pub(super) fn has_evidence(&self) -> bool {
        self.has_evidence
    }
}
