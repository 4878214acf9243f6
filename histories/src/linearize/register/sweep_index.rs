//! The precomputed data that all sweeps of one history share: its timeline, a slot for each pending call, and the
//! unacknowledged writes.

use super::{Call, Op};
use crate::Limits;
use crate::linearize::Timeline;
use foldhash::HashMap;

/// The number of steps between two snapshots of the pending calls.
const SNAPSHOT_STEPS: usize = 64;

pub(super) struct SweepIndex<'a> {
    pub calls: &'a [Call<Op>],
    pub limits: &'a Limits,
    pub timeline: Timeline,
    /// Each acknowledged call's slot, which is unique among concurrently pending calls.
    pub slots: Vec<u32>,
    /// The number of slots.
    pub width: usize,
    snapshots: Vec<Vec<u32>>,
    pub pools: Vec<UnacknowledgedCallGroup>,
    /// For each value, the indexes in `pools` of the call groups that write it.
    pub pools_by_value: HashMap<u32, Vec<u32>>,
    /// For each value, its uses. Large values are omitted.
    needs: Vec<ValueNeed>,
}

/// The acknowledged calls that need one value.
#[derive(Clone, Copy, Default)]
pub(super) struct ValueNeed {
    /// The latest invocation of such a call.
    pub last_invocation: u64,
    /// Whether one of them is a compare-and-set.
    pub has_cas: bool,
    is_used: bool,
    write_count: u8,
}

fn list_value_needs(calls: &[Call<Op>]) -> Vec<ValueNeed> {
    let value_count = calls.iter().map(|call| call.op.get_resulting_value() as usize + 1).max().unwrap_or(1);
    let mut needs = vec![ValueNeed::default(); value_count.min(2 * calls.len() + 1)];
    needs[0].write_count = 1;
    for call in calls {
        if let Some(need) = call.op.get_written_value().and_then(|value| needs.get_mut(value as usize)) {
            need.write_count = need.write_count.saturating_add(1);
        }
        if let Some(need) =
            call.returned.and(call.op.get_required_value()).and_then(|value| needs.get_mut(value as usize))
        {
            (need.last_invocation, need.is_used) = (need.last_invocation.max(call.invoked), true);
            need.has_cas |= call.op.get_written_value().is_some();
        }
    }
    needs
}

/// A group of equal unacknowledged calls. They have no deadline, so only their count matters.
pub(super) struct UnacknowledgedCallGroup {
    pub op: Op,
    /// The indexes of the calls, in the order of their invocations.
    pub calls: Vec<u32>,
}

impl<'a> SweepIndex<'a> {
    pub fn new(calls: &'a [Call<Op>], limits: &'a Limits) -> Self {
        let timeline = Timeline::from_calls(calls);
        let (mut slots, mut snapshots) = (vec![0; calls.len()], Vec::new());
        let (mut holders, mut free): (Vec<Option<u32>>, Vec<u32>) = Default::default();
        let (mut pools, mut pool_numbers): (Vec<UnacknowledgedCallGroup>, HashMap<_, u32>) = Default::default();
        let mut pools_by_value: HashMap<u32, Vec<u32>> = HashMap::default();
        for (step, &returning) in timeline.returns.iter().enumerate() {
            if step % SNAPSHOT_STEPS == 0 {
                snapshots.push(holders.iter().flatten().copied().collect());
            }
            for &call_index in timeline.get_new_calls(step) {
                let Call { op, returned, .. } = calls[call_index as usize];
                if returned.is_some() {
                    let slot = free.pop().unwrap_or(holders.len() as u32);
                    holders.resize(holders.len().max(slot as usize + 1), None);
                    (slots[call_index as usize], holders[slot as usize]) = (slot, Some(call_index));
                } else if let Some(value) = op.get_written_value() {
                    let pool = *pool_numbers.entry((op.get_required_value(), value)).or_insert_with(|| {
                        pools_by_value.entry(value).or_default().push(pools.len() as u32);
                        pools.push(UnacknowledgedCallGroup { op, calls: Vec::new() });
                        pools.len() as u32 - 1
                    });
                    pools[pool as usize].calls.push(call_index);
                }
            }
            free.push(slots[returning as usize]);
            holders[slots[returning as usize] as usize] = None;
        }
        SweepIndex {
            calls,
            limits,
            timeline,
            slots,
            width: holders.len(),
            snapshots,
            pools,
            pools_by_value,
            needs: list_value_needs(calls),
        }
    }

    /// Returns the uses of `value`, if it has some and is written only once.
    #[inline]
    pub fn get_need(&self, value: u32) -> Option<ValueNeed> {
        self.needs.get(value as usize).copied().filter(|need| need.is_used && need.write_count == 1)
    }

    #[inline]
    pub fn get_return_time(&self, step: usize) -> u64 {
        self.get_call(self.timeline.returns[step]).get_deadline()
    }

    #[inline]
    pub fn get_call(&self, call_index: u32) -> &Call<Op> {
        &self.calls[call_index as usize]
    }

    pub fn step_count(&self) -> usize {
        self.timeline.returns.len()
    }

    /// Returns the step at which the call returns, or the first of those with the same time.
    pub fn find_step(&self, call_index: u32) -> Option<usize> {
        let time = self.get_call(call_index).returned?;
        Some(self.timeline.returns.partition_point(|&other| self.get_call(other).get_deadline() < time))
    }

    /// Returns the acknowledged calls that were invoked before the new calls of `step`, and return at `step` or later.
    pub fn list_pending_calls(&self, step: usize) -> Vec<u32> {
        let mut pending = self.snapshots[step / SNAPSHOT_STEPS].clone();
        for earlier in step / SNAPSHOT_STEPS * SNAPSHOT_STEPS..step {
            pending.extend(
                self.timeline
                    .get_new_calls(earlier)
                    .iter()
                    .filter(|&&call_index| self.get_call(call_index).returned.is_some()),
            );
            pending.retain(|&call_index| call_index != self.timeline.returns[earlier]);
        }
        pending
    }

    /// Returns the number of calls in `pool` that were invoked by `time`.
    #[inline]
    pub fn count_invoked_calls(&self, pool: u32, time: u64) -> u32 {
        self.pools[pool as usize].calls.partition_point(|&call_index| self.get_call(call_index).invoked <= time) as u32
    }
}
