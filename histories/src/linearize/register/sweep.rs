//! Sweeps the returns in order, with a frontier of the configurations that the register can be in.
//!
//! A call is linearized only when it returns, after any pending calls that lead up to it. These rules keep the
//! frontier small, and exclude no valid order:
//!
//! - A read is linearized as soon as the register has its value.
//! - Once any write is linearized, the other pending writes can be treated as overwritten just before it. They stay
//!   available in case their values are needed.
//! - Of equal calls, the one with the earliest deadline goes first.
//! - A configuration is dropped if another has the same value and subsets of its required and consumed calls.
//!
//! Memory therefore depends on the concurrency, and not on the history's length.

use super::Op;
use super::slots::SlotSet;
use super::sweep_index::SweepIndex;
use crate::StopReason;
use smallvec::SmallVec;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// The sentinel for a register whose value is unconstrained.
const ANY: u32 = u32::MAX;

/// The number of configurations between two checks of the limits within one step.
const LIMITS_INTERVAL: usize = 256;

/// The link index that marks the start of a path.
const START: u32 = u32::MAX;

/// Selects which unacknowledged calls can be used only once. Letting the others be reused is a relaxation that makes
/// the frontier far smaller.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum UsageLimit {
    All,
    /// Only the calls that write the given value are limited, and they share one counter.
    Value(u32),
    Nothing,
}

#[derive(Clone)]
pub(super) struct Configuration<S> {
    value: u32,
    /// The pending calls that must still be linearized.
    required: S,
    /// The pending writes and compare-and-sets that are already linearized.
    consumed: S,
    /// The sorted ids of the usage counters of the unacknowledged calls that this configuration used, in addition to
    /// those in `Sweep::taken`.
    used: SmallVec<u32, 4>,
    /// The last link of the configuration's path.
    link: u32,
    /// A lower score is expanded first. A configuration that dominates another has no higher score.
    score: u32,
}

/// The origin of a linearized call.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Pending(u32),
    Pool(u32),
    /// No call is linearized. The register's unconstrained value is assumed to be the required value.
    Assumed,
}

/// One linearized call of a path.
#[derive(Clone, Copy)]
pub(super) struct PathLink {
    pub previous: u32,
    pub step: u32,
    pub source: Source,
}

/// A write or compare-and-set that can be linearized at the current step.
struct Transition<S> {
    from: Option<u32>,
    to: u32,
    source: Source,
    deadline: u64,
    /// `(counter id, remaining uses)`, if the source is a group of unacknowledged calls with a usage limit. The uses
    /// in `Sweep::taken` are already subtracted.
    quota: Option<(u32, u32)>,
    /// The pending reads of `to`.
    reads: S,
    /// Whether some compare-and-set could follow this transition.
    enables_cas: bool,
}

pub(super) struct Sweep<'a, S> {
    index: &'a SweepIndex<'a>,
    usage_limit: UsageLimit,
    pub step: usize,
    pub frontier: Vec<Configuration<S>>,
    /// Whether no configuration has been dropped because of the width limit.
    pub is_complete: bool,
    /// The approximate number of basic operations performed so far.
    pub work: u64,
    /// The value of `work` at which a step is cut short.
    pub max_work: u64,
    /// Whether to drop the configurations that lose a value which is written once and is still needed.
    pub keeps_needed_values: bool,
    trail: Vec<PathLink>,
    /// The counters that every configuration has used, in the order in which they were added to `taken`.
    taken_log: Vec<u32>,
    taken: foldhash::HashMap<u32, u32>,
    pending: Vec<u32>,
    /// The slots of the pending reads. `writes` and `cas_calls` hold the slots of the other pending calls.
    reads: S,
    writes: S,
    cas_calls: S,
    /// The slots of the pending writes whose values are not known to be needed.
    unneeded_writes: S,
    transitions: Vec<Transition<S>>,
    reached: Vec<Configuration<S>>,
    partial: Vec<Configuration<S>>,
    links: Vec<PathLink>,
}

/// A state that a sweep can rewind to.
pub(super) struct Checkpoint<S> {
    pub step: usize,
    frontier: Vec<Configuration<S>>,
    is_complete: bool,
    lengths: [usize; 2],
}

impl<S: SlotSet> Configuration<S> {
    #[inline]
    fn dominates(&self, other: &Configuration<S>) -> bool {
        let mut theirs = other.used.iter();
        self.value == other.value
            && self.required.is_subset_of(&other.required)
            && self.consumed.is_subset_of(&other.consumed)
            && self.used.iter().all(|ours| theirs.any(|theirs| theirs == ours))
    }
}

impl<'a, S: SlotSet> Sweep<'a, S> {
    /// Starts a sweep at `step`. Unless that is the first step, the register may hold any value, and the pending calls
    /// may or may not have taken effect.
    pub fn new(index: &'a SweepIndex<'a>, step: usize, usage_limit: UsageLimit) -> Self {
        let none = S::empty(index.width);
        let value = if step == 0 { 0 } else { ANY };
        let start = Configuration {
            value,
            required: none.clone(),
            consumed: none.clone(),
            used: SmallVec::new(),
            link: START,
            score: 0,
        };
        let mut sweep = Sweep {
            index,
            usage_limit,
            step,
            frontier: vec![start],
            is_complete: true,
            work: 0,
            max_work: u64::MAX,
            keeps_needed_values: false,
            trail: Vec::new(),
            taken_log: Vec::new(),
            taken: Default::default(),
            pending: Vec::new(),
            reads: none.clone(),
            writes: none.clone(),
            unneeded_writes: none.clone(),
            cas_calls: none,
            transitions: Vec::new(),
            reached: Vec::new(),
            partial: Vec::new(),
            links: Vec::new(),
        };
        sweep.load_pending();
        sweep
    }

    pub fn create_checkpoint(&self) -> Checkpoint<S> {
        let lengths = [self.trail.len(), self.taken_log.len()];
        Checkpoint { step: self.step, frontier: self.frontier.clone(), is_complete: self.is_complete, lengths }
    }

    pub fn restore_checkpoint(&mut self, to: &Checkpoint<S>) {
        (self.step, self.frontier, self.is_complete) = (to.step, to.frontier.clone(), to.is_complete);
        self.trail.truncate(to.lengths[0]);
        self.taken_log.drain(to.lengths[1]..).for_each(|counter| *self.taken.entry(counter).or_default() -= 1);
        self.load_pending();
    }

    /// Returns the limit that stops the sweep, if any.
    pub fn check_limits(&self) -> Result<(), StopReason> {
        let configs = self.frontier.len() + self.partial.capacity() + self.reached.capacity();
        let links = self.trail.capacity() + self.links.capacity();
        self.index.limits.check_limits(configs * size_of::<Configuration<S>>() + links * size_of::<PathLink>())
    }

    /// Returns the links of the best configuration's path, in order.
    pub fn get_best_path(&self) -> Vec<PathLink> {
        let at = |link: u32| (link != START).then(|| self.trail[link as usize]);
        let mut links: Vec<_> = std::iter::successors(at(self.frontier[0].link), |link| at(link.previous)).collect();
        links.reverse();
        links
    }

    fn load_pending(&mut self) {
        self.pending.clear();
        [self.reads, self.writes, self.cas_calls, self.unneeded_writes] =
            std::array::from_fn(|_| S::empty(self.index.width));
        self.index.list_pending_calls(self.step).into_iter().for_each(|number| self.mark_pending(number, true));
    }

    fn mark_pending(&mut self, number: u32, is_pending: bool) {
        let slots_of_kind = match self.index.get_call(number).op {
            Op::Write(_) => &mut self.writes,
            op if op.get_written_value().is_some() => &mut self.cas_calls,
            _ => &mut self.reads,
        };
        slots_of_kind.set_slot(self.index.slots[number as usize], is_pending);
        let is_unneeded =
            matches!(self.index.get_call(number).op, Op::Write(value) if self.index.get_need(value).is_none());
        self.unneeded_writes.set_slot(self.index.slots[number as usize], is_pending && is_unneeded);
        if is_pending { self.pending.push(number) } else { self.pending.retain(|&other| other != number) }
    }

    /// Processes the next return, keeping at most `width` configurations. A call for which `is_required` is false may
    /// take effect, but need not. Returns false if no configuration is left, and the frontier is then valid only for
    /// its paths.
    pub fn advance_sweep(&mut self, width: usize, is_required: impl Fn(u32) -> bool) -> bool {
        let index = self.index;
        for &number in
            index.timeline.get_new_calls(self.step).iter().filter(|&&number| index.get_call(number).returned.is_some())
        {
            self.mark_pending(number, true);
            let (op, slot, is_required) =
                (index.get_call(number).op, index.slots[number as usize], is_required(number));
            for config in &mut self.frontier {
                config.required.set_slot(
                    slot,
                    is_required && (op.get_written_value().is_some() || config.value != op.get_resulting_value()),
                );
            }
        }
        let returning = index.timeline.returns[self.step];
        let (slot, is_read) =
            (index.slots[returning as usize], index.get_call(returning).op.get_written_value().is_none());
        let can_linearize = |config: &Configuration<S>| {
            if is_read { config.required.contains_slot(slot) } else { !config.consumed.contains_slot(slot) }
        };
        self.work += self.frontier.len() as u64;
        if self.frontier.iter().any(can_linearize) {
            self.reached.clear();
            self.reached.extend(self.frontier.iter().filter(|config| !config.required.contains_slot(slot)).cloned());
            self.partial.clear();
            self.partial.extend(self.frontier.iter().filter(|config| can_linearize(config)).cloned());
            self.list_transitions(returning);
            self.expand_configurations(width, |config| !can_linearize(config));
            if self.reached.is_empty() {
                return false;
            }
            self.mark_pending(returning, false);
            self.select_frontier(width, slot);
        } else {
            self.mark_pending(returning, false);
            self.frontier.iter_mut().for_each(|config| config.consumed.set_slot(slot, false));
        }
        self.step += 1;
        true
    }

    /// Lists the transitions that can be useful now, with equal transitions adjacent and sorted by deadline.
    fn list_transitions(&mut self, returning: u32) {
        let (index, now) = (self.index, self.index.get_call(returning).get_deadline());
        let mut transitions = std::mem::take(&mut self.transitions);
        transitions.clear();
        let mut add = |op: Op, source, deadline, quota| {
            transitions.push(Transition {
                from: op.get_required_value(),
                to: op.get_resulting_value(),
                source,
                deadline,
                quota,
                reads: S::empty(index.width),
                enables_cas: false,
            });
        };
        let mut required_values: SmallVec<u32, 16> =
            self.pending.iter().filter_map(|&number| index.get_call(number).op.get_required_value()).collect();
        required_values.sort_unstable();
        required_values.dedup();
        let mut next = 0;
        while let Some(&value) = required_values.get(next) {
            next += 1;
            if self.frontier.iter().any(|config| config.value == ANY) {
                add(Op::Cas(ANY, value), Source::Assumed, u64::MAX, None);
            }
            let pools = index.pools_by_value.get(&value).map_or(&[][..], Vec::as_slice);
            for &pool in pools {
                let (op, invoked) = (index.pools[pool as usize].op, index.count_invoked_calls(pool, now));
                let quota = match self.usage_limit {
                    UsageLimit::All => Some((pool, invoked)),
                    UsageLimit::Value(usage_limit) if usage_limit == value => {
                        Some((0, pools.iter().map(|&pool| index.count_invoked_calls(pool, now)).sum()))
                    }
                    _ => None,
                };
                let quota = quota.map(|(counter, all)| (counter, all - self.taken.get(&counter).unwrap_or(&0)));
                if invoked > 0 && quota.is_none_or(|(_, left)| left > 0) {
                    add(op, Source::Pool(pool), u64::MAX, quota);
                    required_values.extend(op.get_required_value().filter(|needed| !required_values.contains(needed)));
                }
            }
        }
        for &number in &self.pending {
            let call = index.get_call(number);
            if call.op.get_written_value().is_some_and(|value| {
                number == returning || call.op.get_required_value().is_some() || required_values.contains(&value)
            }) {
                // Among calls with the same return time, the call that returns at this step is ordered first.
                add(call.op, Source::Pending(number), if number == returning { 0 } else { call.get_deadline() }, None);
            }
        }
        transitions.sort_unstable_by_key(|transition| (transition.from, transition.to, transition.deadline));
        let mut reads: SmallVec<(u32, S), 8> = SmallVec::new();
        for &number in self.pending.iter().filter(|&&number| self.reads.contains_slot(index.slots[number as usize])) {
            let value = index.get_call(number).op.get_resulting_value();
            let position = reads
                .iter()
                .position(|(read, _)| *read == value)
                .unwrap_or_else(|| (reads.push((value, S::empty(index.width))), reads.len() - 1).1);
            reads[position].1.set_slot(index.slots[number as usize], true);
        }
        for position in 0..transitions.len() {
            let to = transitions[position].to;
            transitions[position].enables_cas =
                transitions.binary_search_by_key(&Some(to), |transition| transition.from).is_ok();
            if let Some((_, slots)) = reads.iter().find(|(read, _)| *read == to) {
                transitions[position].reads = slots.clone();
            }
        }
        self.work += (4 * (transitions.len() + self.pending.len())) as u64;
        self.transitions = transitions;
    }

    /// Extends the partial configurations, best first, until each satisfies `has_arrived`.
    fn expand_configurations(&mut self, width: usize, has_arrived: impl Fn(&Configuration<S>) -> bool) {
        self.links.clear();
        let mut queue: BinaryHeap<_> = self
            .partial
            .iter()
            .enumerate()
            .map(|(position, config)| Reverse((self.compute_score(config), position)))
            .collect();
        let mut expansions = 0;
        while let Some(Reverse((_, position))) = queue.pop() {
            expansions += 1;
            let max_expansions = width.saturating_mul(if self.reached.is_empty() { 64 } else { 4 });
            if expansions > max_expansions
                || self.work > self.max_work
                || expansions % LIMITS_INTERVAL == 0 && self.check_limits().is_err()
            {
                self.is_complete = false;
                return;
            }
            let config = self.partial[position].clone();
            let from = |value| {
                self.transitions.partition_point(|transition| transition.from < value)
                    ..self.transitions.partition_point(|transition| transition.from <= value)
            };
            let need = self.index.get_need(config.value).filter(|_| self.keeps_needed_values);
            let is_needed_later = need.is_some_and(|need| need.last_invocation > self.index.get_return_time(self.step));
            let is_needed = is_needed_later || need.is_some_and(|need| need.has_cas);
            // The operation of the last transition taken, and whether that call was required.
            let mut taken = None;
            for number in from(None).chain(from(Some(config.value))) {
                let transition = &self.transitions[number];
                let (is_available, is_required) = match (transition.source, transition.quota) {
                    (Source::Pending(call), _) => (
                        !config.consumed.contains_slot(self.index.slots[call as usize]),
                        config.required.contains_slot(self.index.slots[call as usize]),
                    ),
                    (_, Some((counter, left))) => {
                        ((config.used.iter().filter(|&&used| used == counter).count() as u32) < left, false)
                    }
                    _ => (true, false),
                };
                // A transition is dominated by an equal one with an earlier deadline, unless it is a required
                // compare-and-set and the earlier one is not required.
                let is_outdone = taken.is_some_and(|(op, was_required)| {
                    op == (transition.from, transition.to)
                        && (was_required || !is_required || transition.from.is_none())
                });
                if !is_available || is_outdone || is_needed && (transition.from.is_none() || is_needed_later) {
                    continue;
                }
                taken = Some(((transition.from, transition.to), is_required));
                let mut next = self.apply_transition(&config, transition);
                let arrives = has_arrived(&next);
                if !(arrives
                    || transition.enables_cas
                    || config.required.count_intersection(&transition.reads) > 0
                    || is_required && transition.from.is_some())
                {
                    continue;
                }
                self.work += 8 + if arrives { 0 } else { self.partial.len() as u64 };
                if !arrives && self.partial.iter().any(|known| known.dominates(&next)) {
                    continue;
                }
                next.link = (self.trail.len() + self.links.len()) as u32;
                self.links.push(PathLink { previous: config.link, step: self.step as u32, source: transition.source });
                if arrives {
                    self.reached.push(next);
                } else {
                    queue.push(Reverse((self.compute_score(&next), self.partial.len())));
                    self.partial.push(next);
                }
            }
        }
    }

    #[inline]
    fn apply_transition(&self, config: &Configuration<S>, transition: &Transition<S>) -> Configuration<S> {
        let mut next = Configuration { value: transition.to, ..config.clone() };
        next.required.remove_all(&transition.reads);
        if transition.from.is_none() {
            next.required.remove_all(if self.keeps_needed_values { &self.unneeded_writes } else { &self.writes });
        }
        if let Source::Pending(call) = transition.source {
            next.required.set_slot(self.index.slots[call as usize], false);
            next.consumed.set_slot(self.index.slots[call as usize], true);
        } else if let Some((counter, _)) = transition.quota {
            next.used.insert(next.used.partition_point(|&used| used < counter), counter);
        }
        next
    }

    /// Scores `config`. Unacknowledged calls have the highest weight, because each can be used only once.
    #[inline]
    fn compute_score(&self, config: &Configuration<S>) -> u32 {
        let owed = 6 * config.required.count_intersection(&self.cas_calls)
            + 3 * config.required.count_intersection(&self.reads)
            + config.required.count_intersection(&self.writes);
        owed + 2 * config.consumed.count_intersection(&self.writes) + 32 * config.used.len() as u32
    }

    /// Replaces the frontier with the best `width` of the reached configurations, and keeps only their links.
    fn select_frontier(&mut self, width: usize, returned_slot: u32) {
        let mut reached = std::mem::take(&mut self.reached);
        for config in &mut reached {
            config.consumed.set_slot(returned_slot, false);
            config.score = self.compute_score(config);
        }
        reached.sort_by_key(|config| config.score);
        self.frontier.clear();
        for config in reached.drain(..) {
            self.work += self.frontier.len() as u64;
            if !self.frontier.iter().any(|kept| kept.dominates(&config)) {
                let is_due = self.frontier.len() % LIMITS_INTERVAL == LIMITS_INTERVAL - 1;
                if self.frontier.len() == width || is_due && self.check_limits().is_err() {
                    self.is_complete = false;
                    break;
                }
                self.frontier.push(config);
            }
        }
        self.reached = reached;

        let first_new = self.trail.len();
        for config in &mut self.frontier {
            let new = |link: u32| self.links.get((link as usize).checked_sub(first_new)?);
            let links: SmallVec<&PathLink, 8> =
                std::iter::successors(new(config.link), |link| new(link.previous)).collect();
            config.link = links.last().map_or(config.link, |first| first.previous);
            for &link in links.iter().rev() {
                self.trail.push(PathLink { previous: config.link, ..*link });
                config.link = self.trail.len() as u32 - 1;
            }
        }
        while let Some(&counter) = self.frontier[0]
            .used
            .iter()
            .find(|counter| self.frontier.iter().all(|config| config.used.contains(counter)))
        {
            for config in &mut self.frontier {
                config.used.remove(config.used.partition_point(|&used| used < counter));
            }
            *self.taken.entry(counter).or_default() += 1;
            self.taken_log.push(counter);
        }
    }
}
