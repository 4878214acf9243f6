//! Closes the idle segments of a long run's history, and checks them.

use super::segments::{KEYS_PER_SEGMENT, Segment, UNDECIDED};
use crate::simulation::{ClientCall, Observer, OperationResult};
use splitvote_checker::simulation::{Failure, Micros, SECOND};
use splitvote_histories::{Outcome, Verdict};

/// The number of newest segments that stay open however idle they are, since the workload may still use their keys.
const MIN_OPEN_SEGMENTS: usize = 2;

/// The time without an operation after which a segment is closed. A fault rarely delays a request for longer.
const IDLE_TIMEOUT: Micros = 300 * SECOND;

/// The process of the appended reads, which no client reaches.
const READER_PROCESS: u32 = u32::MAX;

impl Observer {
    /// Closes the oldest segment if it is idle at `now`, and the outcome of each of its operations and entries is known.
    pub(super) fn close_idle_segment(&mut self, now: Micros) -> Result<(), Failure> {
        let Some(history) = &mut self.segments else { return Ok(()) };
        let can_close = history.open_segments.len() > MIN_OPEN_SEGMENTS;
        let is_idle = |segment: &&mut Segment| can_close && now >= segment.last_used_at + IDLE_TIMEOUT;
        let Some(segment) = history.open_segments.front_mut().filter(is_idle) else { return Ok(()) };
        // If the segment cannot be closed yet, the next attempt is a timeout later.
        segment.last_used_at = now;
        let operations = segment.recorder.history().operations();
        let is_complete = operations.iter().all(|operation| operation.outcome() != Outcome::Unfinished);
        let values = segment.write_log.collect_committed_values(&self.invariant_checkers);
        let Some(values) = values.filter(|_| is_complete) else { return Ok(()) };
        let mut segment = history.open_segments.pop_front().expect("the idle segment is the oldest");
        for _ in 0..KEYS_PER_SEGMENT {
            let key = history.closed_values.len() as u32;
            let value = *history.closed_values.push_mut(values.get(&key).copied().flatten());
            let (read, recorder) = (ClientCall::Read { key }, &mut segment.recorder);
            let invocation = read.with_value(None, |input| recorder.invoke(now * 1000, READER_PROCESS, "read", input));
            read.with_value(Some(&OperationResult::Value(value)), |output| {
                recorder.complete(now * 1000, invocation, Outcome::Ok, output, &[])
            });
        }
        self.check_segment(&segment)
    }

    /// Checks and discards the open segments, once the run has ended.
    pub(super) fn check_open_segments(&mut self) -> Result<(), Failure> {
        while let Some(segment) = self.segments.as_mut().and_then(|history| history.open_segments.pop_front()) {
            self.check_segment(&segment)?;
        }
        Ok(())
    }

    fn check_segment(&mut self, Segment { recorder, write_log, .. }: &Segment) -> Result<(), Failure> {
        let (report, _) = self.analyze_history(recorder.history());
        let history = self.segments.as_mut().expect("a segment is part of a segmented history");
        history.lost_write_count += write_log.list_lost_writes(&self.invariant_checkers, recorder.history()).len();
        history.has_evidence |= !report.lacks_evidence();
        if report.verdict == Verdict::Invalid || !report.undecided.is_empty() { Err(UNDECIDED) } else { Ok(()) }
    }

    /// Returns the number of acknowledged writes that the oplog lost, in the whole history or its checked segments.
    pub(super) fn count_lost_writes(&self) -> usize {
        self.segments.as_ref().map_or_else(|| self.list_lost_writes().len(), |history| history.lost_write_count)
    }
}
