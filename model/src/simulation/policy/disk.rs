//! Schedules a member's journaling, its oplog application and the removal of its oldest entries.
//!
//! A secondary starts both when a batch arrives, and reports its position when either ends. A primary journals at once
//! if a client waits for that, and otherwise at the next group commit.

use super::{Policy, PolicyIo, PolicyTimer, TimestampedPayload};
use crate::replica_set::{Action, Index, Waiter, WriteConcern};
use crate::simulation::AdminCommand;
use splitvote_checker::simulation::{MILLISECOND, Micros, NEVER};

/// The interval between group commits of the journal: `journalCommitInterval`.
const GROUP_COMMIT_INTERVAL: Micros = 100 * MILLISECOND;

/// The oplog length below which an oplog without a size removes nothing, since that would save little memory.
const MIN_REMOVAL_LENGTH: Index = 8192;

#[derive(Clone, Debug, PartialEq, Hash)]
pub(super) struct DiskState {
    flush_latency: Micros,
    apply_latency: Micros,
    flush_deadline: Micros,
    apply_deadline: Micros,
    /// The index of the last entry in the batch that is being applied.
    batch_end: Index,
}

impl Default for DiskState {
    fn default() -> Self {
        let time = AdminCommand::DEFAULT_DISK_LATENCY;
        DiskState {
            flush_latency: time,
            apply_latency: time,
            flush_deadline: NEVER,
            apply_deadline: NEVER,
            batch_end: 0,
        }
    }
}

impl DiskState {
    /// Returns a state with the same latencies and no I/O in progress.
    pub fn to_idle(&self) -> Self {
        DiskState { flush_latency: self.flush_latency, apply_latency: self.apply_latency, ..DiskState::default() }
    }
}

impl<P: TimestampedPayload, T: PolicyIo<P>> Policy<'_, P, T> {
    /// Sets the disk's latencies. I/O in progress finishes no later than new I/O would.
    pub(super) fn set_disk_latencies(&mut self, flush_latency: Micros, apply_latency: Micros) {
        let (now, disk) = (self.get_monotonic_time(), &mut self.replica.disk);
        let clamp_deadline =
            |deadline: Micros, time: Micros| if deadline == NEVER { NEVER } else { deadline.min(now + time) };
        let (flush_deadline, apply_deadline) =
            (clamp_deadline(disk.flush_deadline, flush_latency), clamp_deadline(disk.apply_deadline, apply_latency));
        *disk = DiskState { flush_latency, apply_latency, flush_deadline, apply_deadline, ..*disk };
        self.set_disk_timer();
    }

    #[inline]
    pub(super) fn schedule_disk_io(&mut self) {
        let (now, last) = (self.get_monotonic_time(), self.get_last_optime().index);
        let (member, disk) = (&self.replica.member, &mut self.replica.disk);
        let before = disk.flush_deadline.min(disk.apply_deadline);
        if member.journaled < last && disk.flush_deadline > now + disk.flush_latency {
            let needs_journal = |waiter: &Waiter| {
                waiter.concern.journal
                    || waiter.concern.copies == WriteConcern::Majority && self.cluster.settings.majority_journal
            };
            let is_urgent = !member.is_writable() || member.waiters.iter().any(needs_journal);
            let next_group_commit = (now / GROUP_COMMIT_INTERVAL + 1) * GROUP_COMMIT_INTERVAL;
            disk.flush_deadline =
                disk.flush_deadline.min(disk.flush_latency + if is_urgent { now } else { next_group_commit });
        }
        let applicable = member.get_applicable_index(&self.cluster.settings);
        if member.applied < applicable && disk.apply_deadline == NEVER {
            (disk.batch_end, disk.apply_deadline) = (applicable, now + disk.apply_latency);
        }
        if disk.flush_deadline.min(disk.apply_deadline) < before {
            self.set_disk_timer();
        }
    }

    #[inline]
    fn set_disk_timer(&mut self) {
        let deadline = self.replica.disk.flush_deadline.min(self.replica.disk.apply_deadline);
        if deadline != NEVER {
            self.io.set_timer(PolicyTimer::Disk, deadline.saturating_sub(self.get_monotonic_time()), 0);
        }
    }

    /// Removes the entries beyond the oplog's size or, if it has none, those that no data-bearing peer still needs. It
    /// removes at least an eighth of the oplog at once, which amortizes moving the rest.
    #[inline(never)]
    fn remove_old_entries(&mut self) {
        let (member, peers) = (&self.replica.member, self.get_peers() & self.get_membership().get_data_bearing());
        let oldest_needed = match self.cluster.oplog_size {
            Some(size) => self.get_last_optime().index + 1 - size,
            None => peers.iter().map(|peer| self.get_view(peer).status.stable_index).min().unwrap_or(Index::MAX),
        };
        let (index, length) = (oldest_needed.min(member.get_stable_index()), member.oplog.entries().len() as Index);
        if index > member.oplog.get_base_optime().index + length / 8 {
            self.perform_action(Action::RemoveOldEntries(index));
        }
    }

    #[inline]
    pub(super) fn on_disk_timer(&mut self) {
        // This comes first, because the documents include only the entries that were applied in earlier steps.
        if self.replica.member.oplog.entries().len() > self.cluster.oplog_size.unwrap_or(MIN_REMOVAL_LENGTH) as usize {
            self.remove_old_entries();
        }
        let now = self.get_monotonic_time();
        if self.replica.disk.flush_deadline <= now {
            self.replica.disk.flush_deadline = NEVER;
            self.perform_action(Action::Flush);
        }
        if self.replica.disk.apply_deadline <= now {
            self.replica.disk.apply_deadline = NEVER;
            for _ in self.replica.member.applied..self.replica.disk.batch_end.min(self.get_last_optime().index) {
                self.perform_action(Action::Apply);
            }
        }
        self.set_disk_timer();
        self.send_position_report();
    }
}
