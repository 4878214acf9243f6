//! Searches for a linearization of transactions on registers, by repairing an invalid one. It proves nothing if it finds none.
//!
//! Each call has an instant between its invocation and its return, so real time is always respected. A read is *violated*
//! if the last write before it has another value. To repair one, the search moves its call, a call that writes the value,
//! and a few neighbours to random instants, with a strong bias towards those that violate the least weight. A read gains
//! weight while it stays violated, which leads out of local minima. The cost of a move grows only linearly with the
//! concurrency.

mod placement;

use super::{Call, OrderSearch};
use foldhash::HashMap;
use itertools::Itertools;
use placement::{Entry, Placement};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use smallvec::SmallVec;

/// The value of an [`Access`] that does not read, or does not write.
pub(crate) const NO_VALUE: u32 = u32::MAX;

/// The increase of cost that makes an instant `e` times less likely. A violated read costs at least 1.
const TEMPERATURE: f32 = 0.25;

/// The weight that a violated read gains in each repair.
const WEIGHT_INCREMENT: f32 = 0.2;

/// The proportion of its added weight that a read loses when its call is moved.
const WEIGHT_DECAY: f32 = 0.005;

/// The probability, for each unit of a violated read's weight, that the calls around it start again from random instants.
const RESET_PROBABILITY: f32 = 0.0002;

/// The probability that a move proposes a call's default access, if it has alternatives.
const DEFAULT_ACCESS_PROBABILITY: f64 = 0.15;

/// The cost of assuming that an unacknowledged call took effect.
const ASSUMPTION_COST: f32 = 0.5;

const NEIGHBOURS_PER_REPAIR: usize = 2;

/// The effect of a call on one register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub register: u32,
    /// The value that the register must have before the call.
    pub read: u32,
    /// The value that the call leaves in it.
    pub write: u32,
}

/// The accesses of one call, each to another register.
pub(crate) type Transaction = SmallVec<Access, 1>;

/// Other accesses that calls with one access may make. A string append, for example, has one for each string that it
/// could extend.
#[derive(Default)]
pub(crate) struct Alternatives {
    /// For each call, the id of its group of interchangeable calls, or [`NO_VALUE`].
    pub groups: Vec<u32>,
    /// For each value, each `(group, value that is read)` from which a call can produce it.
    pub producers: HashMap<u32, SmallVec<(u32, u32), 1>>,
}

pub(crate) struct LocalSearch<'a> {
    placement: Placement,
    alternatives: Option<&'a Alternatives>,
    /// For each call, its own access if it has alternatives.
    default_accesses: Vec<Access>,
    /// For each `(register, value)`, and each `(NO_VALUE, group)`, its unacknowledged calls in the order of their invocations.
    unacknowledged_calls: HashMap<(u32, u32), Vec<u32>>,
    /// The mean duration of a call.
    radius: f64,
    /// `(instant, change of cost)` for the call that is being moved, and then `(instant, cumulative likelihood)`.
    segments: Vec<(f64, f32)>,
    rng: SmallRng,
}

impl<'a> LocalSearch<'a> {
    /// Creates a search of `calls`, which are sorted by invocation, on registers that start with the values `initial`. A
    /// call that returns at `until` or later is optional.
    pub fn new(
        calls: Vec<Call<Transaction>>,
        initial: &[u32],
        alternatives: Option<&'a Alternatives>,
        until: u64,
    ) -> Self {
        let (mut rng, mut unacknowledged_calls) = (SmallRng::seed_from_u64(0), HashMap::<_, Vec<u32>>::default());
        let is_optional = |call: &Call<Transaction>| call.invoked < until && call.get_deadline() >= until;
        for (call, call_index) in calls.iter().zip(0..).filter(|(call, _)| is_optional(call)) {
            let writes = call.op.iter().filter(|access| access.write != NO_VALUE);
            let group = alternatives.map(|alternatives| (NO_VALUE, alternatives.groups[call_index as usize]));
            let names = writes.map(|access| (access.register, access.write)).chain(group);
            names.for_each(|name| unacknowledged_calls.entry(name).or_default().push(call_index));
        }
        let default_accesses = calls.iter().filter(|_| alternatives.is_some()).map(|call| call.op[0]).collect();
        let (placement, radius) = Placement::new(calls, initial, until, &mut rng);
        LocalSearch {
            placement,
            alternatives,
            default_accesses,
            unacknowledged_calls,
            radius,
            segments: Vec::new(),
            rng,
        }
    }

    /// Makes a few moves near a violated read of the call. Returns false if it has none.
    fn repair_call(&mut self, call_index: u32) -> bool {
        let violated = self.placement.add_weight_to_violations(call_index, WEIGHT_INCREMENT);
        let Some(&(access, index)) = violated.choose(&mut self.rng) else { return false };
        let entries = &self.placement.registers[access.register as usize];
        let Entry { instant, weight, .. } = entries[index];
        if self.rng.random::<f32>() < (weight - 3.0) * RESET_PROBABILITY {
            let distance = self.radius / self.rng.random_range(0.2..2.0);
            let calls = get_nearby_entries(entries, index, distance).iter().map(|entry| entry.call_index).collect_vec();
            calls.into_iter().for_each(|other| self.reset_call(other));
            return true;
        }
        let [nearby, wide] = [1.0, 2.0].map(|scale| get_nearby_entries(entries, index, scale * self.radius));
        let (allows_reassignment, producer_choice) = (self.rng.random_bool(0.3), self.rng.random::<u32>());
        let mut pick_call = |is_candidate: &dyn Fn(&Entry) -> bool| {
            let candidates: SmallVec<_, 16> = wide.iter().filter(|entry| is_candidate(entry)).collect();
            candidates.choose(&mut self.rng).map(|entry| entry.call_index)
        };
        let source = entries[placement::find_source(entries, index)].call_index;
        let writer = pick_call(&|entry| entry.write == access.read);
        let mut moves = SmallVec::<_, 12>::from([Some(call_index), Some(source), writer].map(|call| (call, None)));
        let mut pools = SmallVec::<_, 2>::from([((access.register, access.read), None)]);
        if let Some(Alternatives { groups, producers }) = self.alternatives
            && let Some(producers) = producers.get(&access.read)
        {
            let (group, read) = producers[producer_choice as usize % producers.len()];
            let proposal = Some(Access { read, write: access.read, ..access });
            let is_candidate = |entry: &Entry| {
                let [start, end] = self.placement.calls[entry.call_index as usize].interval;
                groups[entry.call_index as usize] == group
                    && entry.write != NO_VALUE
                    && (allows_reassignment || entry.read == NO_VALUE)
                    && (start..end + 0.2 * self.radius).contains(&instant)
            };
            moves.push((pick_call(&is_candidate), proposal));
            pools.push(((NO_VALUE, group), proposal));
        }
        for _ in 0..NEIGHBOURS_PER_REPAIR {
            moves.push((nearby.choose(&mut self.rng).map(|entry| entry.call_index), None));
        }
        self.placement.work += wide.len() as u64;
        for (name, proposal) in pools {
            let latest = self.placement.calls[call_index as usize].interval[1].min(instant + self.radius);
            moves.push((self.pick_unacknowledged_call(name, latest), proposal));
        }
        for (other, proposal) in moves {
            let Some(other) = other.filter(|&other| other != NO_VALUE) else { continue };
            let default = self
                .default_accesses
                .get(other as usize)
                .copied()
                .filter(|_| self.rng.random_bool(DEFAULT_ACCESS_PROBABILITY));
            self.move_call(other, instant, proposal.or(default));
        }
        true
    }

    /// Returns one of the unacknowledged calls under `name` that were invoked before `latest`.
    fn pick_unacknowledged_call(&mut self, name: (u32, u32), latest: f64) -> Option<u32> {
        let calls = self.unacknowledged_calls.get(&name)?;
        let invoked_count = calls.partition_point(|&call| self.placement.calls[call as usize].interval[0] < latest);
        // The logarithm of the age is uniform, because a call usually takes effect soon after its invocation.
        let age = ((invoked_count + 1) as f32).powf(self.rng.random()) as usize;
        Some(calls[invoked_count.checked_sub(age.max(1))?])
    }

    /// Gives the call a random instant and the lowest weight. An unacknowledged call is left without effect.
    fn reset_call(&mut self, call_index: u32) {
        let call = &self.placement.calls[call_index as usize];
        let [start, end] = call.interval;
        let instant =
            if end.is_finite() { start + (end - start) * self.rng.random_range(0.2..0.8) } else { call.instant };
        let indexes = self.placement.remove_effect(call_index, 1.0);
        let default = self.default_accesses.get(call_index as usize).copied();
        self.placement.insert_call(call_index, &indexes, instant, end.is_finite(), default);
    }

    /// Gives the call a new instant, which for an unacknowledged call is near `focus`. Such a call may also stay, or lose
    /// its effect. With a `proposal`, the call either stays as it is or makes that access.
    fn move_call(&mut self, call_index: u32, focus: f64, proposal: Option<Access>) {
        let indexes = self.placement.remove_effect(call_index, WEIGHT_DECAY);
        let (placement, segments) = (&self.placement, &mut self.segments);
        let call = &placement.calls[call_index as usize];
        let (is_optional, [mut start, mut end]) = (call.interval[1].is_infinite(), call.interval);
        let base_cost = if is_optional { ASSUMPTION_COST } else { 0.0 };
        if is_optional {
            (start, end) = (start.max(focus - self.radius), focus + self.radius);
        }
        let may_stay = call.has_effect && (is_optional || proposal.is_some());
        let (mut current_cost, mut work) = (if may_stay { base_cost } else { f32::INFINITY }, 0);
        segments.clear();
        for (&access, &index) in call.accesses.iter().zip(&indexes) {
            if may_stay {
                placement.list_costs(access, index, [call.instant; 2], |_, change| current_cost += change);
            }
            let on_change = |instant, change| segments.push((instant, change));
            work += placement.list_costs(proposal.unwrap_or(access), index, [start, end], on_change);
        }
        segments.push((start, base_cost));
        segments.reverse();
        if indexes.len() > 1 {
            segments.sort_unstable_by(|left, right| left.0.total_cmp(&right.0));
        }
        segments.push((end, 0.0));
        let other_costs = [current_cost, if is_optional { 0.0 } else { f32::INFINITY }];
        let (instant, has_effect, access) = match draw_instant(segments, other_costs, &mut self.rng) {
            Ok(instant) => (instant, true, proposal),
            Err(choice) => (call.instant, choice == 0 && call.has_effect, None),
        };
        self.placement.work += work;
        self.placement.insert_call(call_index, &indexes, instant, has_effect, access);
    }
}

impl OrderSearch for LocalSearch<'_> {
    fn continue_search(&mut self, work: u64) -> Option<Vec<usize>> {
        let max_work = self.placement.work + work;
        while let Some(call_index) = self.placement.queue.pop_front() {
            if self.repair_call(call_index) {
                self.placement.queue.push_back(call_index);
            } else {
                self.placement.calls[call_index as usize].is_queued = false;
            }
            if self.placement.work >= max_work {
                return None;
            }
        }
        Some(self.placement.build_order())
    }

    fn get_suspect(&self) -> Option<usize> {
        self.placement.queue.front().map(|&call_index| call_index as usize)
    }

    fn get_bytes(&self) -> usize {
        self.placement.get_bytes()
    }
}

/// Returns the entry at `index` and those within `distance` of it, except for the initial write.
fn get_nearby_entries(entries: &[Entry], index: usize, distance: f64) -> &[Entry] {
    let is_near = |entry: &&Entry| (entry.instant - entries[index].instant).abs() < distance;
    let first = index - entries[1..index].iter().rev().take_while(is_near).count();
    &entries[first..index + entries[index..].iter().take_while(is_near).count()]
}

/// Draws an instant from `segments`, each of which has its start and its change of cost, or else the index of one of
/// `other_costs`. The last segment only marks the end.
fn draw_instant(segments: &mut [(f64, f32)], other_costs: [f32; 2], rng: &mut SmallRng) -> Result<f64, usize> {
    let (last, mut cost, mut lowest_cost) = (segments.len() - 1, 0.0, other_costs[0].min(other_costs[1]));
    for index in 0..last {
        cost += segments[index].1;
        segments[index].1 = if segments[index].0 < segments[index + 1].0 { cost } else { f32::INFINITY };
        lowest_cost = lowest_cost.min(segments[index].1);
    }
    let get_likelihood = |cost: f32| match (cost - lowest_cost) / TEMPERATURE {
        ..0.01 => 1.0,
        excess @ ..8.0 => (-excess).exp(),
        _ => 0.0,
    };
    let mut total = 0.0;
    for index in 0..last {
        total += get_likelihood(segments[index].1) * (0.5 + (segments[index + 1].0 - segments[index].0) as f32);
        segments[index].1 = total;
    }
    let [first_other, second_other] = other_costs.map(get_likelihood);
    let sample = rng.random::<f32>() * (total + first_other + second_other);
    if sample >= total {
        return Err(usize::from(second_other > 0.0 && sample >= total + first_other));
    }
    let index = segments[..last].partition_point(|segment| segment.1 <= sample);
    let [start, end] = [index, index + 1].map(|index| segments[index].0);
    Some(start + (end - start) * rng.random::<f64>()).filter(|&instant| start < instant && instant < end).ok_or(0)
}
