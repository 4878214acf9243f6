//! Searches for a linearization of a counter that only grows. It proves nothing if it finds none.
//!
//! The values that were read fix the order of the reads. They leave *gaps*, each of which must be filled exactly by adds,
//! and real time limits each add to a range of gaps. A beam assigns the adds in the order of their returns. It scores an
//! assignment by the probability that the later adds fill what remains of each gap, if they chose their gaps at random.

use super::{Call, OrderSearch};
use foldhash::HashSet;
use itertools::Itertools;
use std::collections::VecDeque;

/// The maximum size of the table of one gap, which is its sum times the number of adds that can be in it.
const MAX_TABLE_SIZE: u64 = 1 << 20;

/// The maximum mean number of gaps that an add can be in.
const MAX_MEAN_RANGE: usize = 256;

const INITIAL_WIDTH: usize = 4;
const CHECKPOINT_INTERVAL: usize = 8;

/// The loss of score for assuming that an unacknowledged add took effect in a particular gap.
const ASSUMPTION_PENALTY: f32 = 2.0;

/// The gap of an unacknowledged add that has no effect.
const NO_GAP: u32 = u32::MAX;

/// The logarithm that stands for the probability 0.
const IMPOSSIBLE: f32 = -1e4;

/// An operation on a counter that starts at 0.
#[derive(Clone, Copy)]
pub(crate) enum CounterOp {
    Add(u64),
    Read(u64),
}

struct Add {
    call_index: usize,
    amount: u64,
    invoked: u64,
    returned: Option<u64>,
    /// The gaps that it can be in. For an unacknowledged add, only those soon after its invocation are tried.
    gaps: std::ops::Range<usize>,
    /// The total of [`Gap::get_attraction`] over those gaps.
    total_attraction: f32,
}

#[derive(Default)]
struct Gap {
    sum: u64,
    /// The indexes of the adds that can be in it.
    adds: Vec<u32>,
    /// For each suffix of `adds` and each remainder, the logarithm of the odds of reaching it. It is empty if unused.
    table: Vec<f32>,
}

/// The state of a gap in one assignment.
#[derive(Clone, Copy)]
struct GapState {
    remainder: u64,
    /// The earliest return of an add in the gap.
    first_return: u64,
}

/// Assignments of the first `add_count` adds.
#[derive(Clone, Default)]
struct Frontier {
    add_count: usize,
    /// The gaps that are neither complete nor untouched.
    open_gaps: std::ops::Range<usize>,
    /// The states of those gaps, for one assignment after another.
    states: Vec<GapState>,
    /// The score, the hash of the remainders, and the last index in the trail of each assignment, the best first.
    summaries: Vec<(f32, u64, u32)>,
}

pub(crate) struct CounterSearch {
    /// `(value, invocation time, call index)` of each read, sorted.
    reads: Vec<(u64, u64, usize)>,
    adds: Vec<Add>,
    /// Gap `i` ends at the `i`th value. The last gap follows every read, and has no sum.
    gaps: Vec<Gap>,
    /// For each add, the lowest gap that it or a later add can be in.
    lowest_gaps: Vec<usize>,
    mean_amount: f32,
    frontier: Frontier,
    /// `[previous index, gap]` for each choice.
    trail: Vec<[u32; 2]>,
    /// The best assignment at every few adds, with the length of the trail.
    checkpoints: Vec<(Frontier, usize)>,
    /// The gaps that have a table.
    tabled_gaps: VecDeque<usize>,
    effort: u32,
    /// The number of assigned adds from which the effort decreases.
    relax_count: usize,
    /// The highest number of adds for which the beam has had no assignment.
    failed_count: usize,
}

impl Gap {
    /// Returns the relative probability that an add of `amount` is in this gap.
    fn get_attraction(&self, amount: u64, mean_amount: f32) -> f32 {
        match self.sum.checked_sub(amount) {
            None => 0.0,
            Some(_) if self.sum == u64::MAX => 4.0,
            Some(rest) => 1.0 + rest as f32 / mean_amount,
        }
    }
}

impl CounterSearch {
    /// Creates a search of `calls`, in which one that returns at `until` or later is optional. Returns `None` if the sums
    /// are too large for the tables, or real time leaves some add no gap.
    pub fn new(calls: &[Call<CounterOp>], until: u64) -> Option<Self> {
        let calls = calls.iter().map(|call| Call { returned: call.returned.filter(|&time| time < until), ..*call });
        let calls = calls.enumerate().filter(|(_, call)| call.invoked < until);
        let reads = calls.clone().filter_map(|(index, call)| match call.op {
            CounterOp::Read(value) => Some((value, call.invoked, index, call.returned?)),
            CounterOp::Add(_) => None,
        });
        let reads = reads.sorted_unstable().collect_vec();
        let groups = reads.chunk_by(|left, right| left.0 == right.0).collect_vec();
        // The latest invocation of a read of each value or a lower one, and the earliest return of it or a higher one.
        let invocations = groups.iter().scan(0, |latest, group| {
            *latest = group[group.len() - 1].1.max(*latest);
            Some(*latest)
        });
        let invocations = invocations.collect_vec();
        let mut returns = groups.iter().map(|group| group.iter().map(|read| read.3).min().unwrap_or(0)).collect_vec();
        (1..returns.len()).rev().for_each(|index| returns[index - 1] = returns[index - 1].min(returns[index]));
        let durations = calls.clone().filter_map(|(_, call)| Some(u128::from(call.returned? - call.invoked)));
        let mean_duration = (durations.clone().sum::<u128>() / durations.count().max(1) as u128) as u64;
        let adds = calls.filter_map(|(call_index, Call { op, invoked, returned })| {
            let CounterOp::Add(amount) = op else { return None };
            let deadline = returned.unwrap_or(invoked.saturating_add(mean_duration.saturating_mul(4)));
            let gaps = returns.partition_point(|&time| time < invoked)
                ..1 + invocations.partition_point(|&time| time <= deadline);
            Some((deadline, Add { call_index, amount, invoked, returned, gaps, total_attraction: 0.0 }))
        });
        let mut adds = adds.sorted_by_key(|(deadline, _)| *deadline).map(|(_, add)| add).collect_vec();
        if adds.iter().map(|add| add.gaps.len()).sum::<usize>() > MAX_MEAN_RANGE * adds.len() {
            return None;
        }
        let sums =
            [0].into_iter().chain(groups.iter().map(|group| group[0].0)).tuple_windows().map(|(low, high)| high - low);
        let mut gaps = sums.chain([u64::MAX]).map(|sum| Gap { sum, ..Gap::default() }).collect_vec();
        let mean_amount = 1f32.max(adds.iter().map(|add| add.amount as f32).sum::<f32>() / adds.len() as f32);
        for (add, index) in adds.iter_mut().zip(0..) {
            for gap in gaps.get_mut(add.gaps.clone())? {
                gap.adds.push(index);
                add.total_attraction += gap.get_attraction(add.amount, mean_amount);
            }
        }
        let is_feasible = |gap: &Gap| {
            gap.sum.saturating_mul(gap.adds.len() as u64) <= MAX_TABLE_SIZE && (gap.sum == 0 || !gap.adds.is_empty())
        };
        let mut lowest_gaps = adds.iter().map(|add| add.gaps.start).collect_vec();
        (1..adds.len()).rev().for_each(|index| lowest_gaps[index - 1] = lowest_gaps[index - 1].min(lowest_gaps[index]));
        let frontier = Frontier { summaries: vec![(0.0, 0, NO_GAP)], ..Frontier::default() };
        gaps[..groups.len()].iter().all(is_feasible).then(|| CounterSearch {
            reads: reads.iter().map(|&(value, invoked, index, _)| (value, invoked, index)).collect(),
            adds,
            gaps,
            lowest_gaps,
            mean_amount,
            checkpoints: vec![(frontier.clone(), 0)],
            frontier,
            trail: Vec::new(),
            tabled_gaps: VecDeque::new(),
            effort: 0,
            relax_count: 0,
            failed_count: 0,
        })
    }

    /// Computes the table of a gap, unless it has one or is the last. Returns the work.
    fn build_table(&mut self, gap_index: usize) -> u64 {
        let gap = &self.gaps[gap_index];
        if !gap.table.is_empty() || gap.sum == u64::MAX {
            return 0;
        }
        let (row_length, mut table) = (gap.sum as usize + 1, Vec::new());
        let mut odds = vec![0.0f64; row_length];
        odds[0] = 1.0;
        let to_logarithm = |&odds: &f64| if odds > 0.0 { (odds as f32).clamp(1e-37, 1e37).ln() } else { IMPOSSIBLE };
        table.extend(odds.iter().map(to_logarithm));
        for add in gap.adds.iter().rev().map(|&index| &self.adds[index as usize]) {
            let attraction = gap.get_attraction(add.amount, self.mean_amount);
            let others = add.total_attraction * if add.returned.is_some() { 1.0 } else { 2.0 } - attraction;
            let own_odds = f64::from(attraction / others.max(0.1 * attraction + 1e-3));
            for sum in (add.amount.min(row_length as u64) as usize..row_length).rev() {
                odds[sum] += own_odds * odds[sum - add.amount as usize];
            }
            table.extend(odds.iter().map(to_logarithm));
        }
        self.tabled_gaps.push_back(gap_index);
        self.gaps[gap_index].table = table;
        self.gaps[gap_index].table.len() as u64 / 2
    }

    /// Extends the frontier by the next add, and returns the work. The frontier is empty if no assignment is possible.
    fn assign_next_add(&mut self) -> u64 {
        let add_index = self.frontier.add_count;
        let lowest_gap = self.lowest_gaps[add_index];
        while let Some(gap) = self.tabled_gaps.pop_front_if(|gap| *gap < lowest_gap) {
            self.gaps[gap].table = Vec::new();
        }
        let table_work: u64 = self.adds[add_index].gaps.clone().map(|gap| self.build_table(gap)).sum();
        let (add, old) = (&self.adds[add_index], std::mem::take(&mut self.frontier));
        let get_state = |assignment: usize, gap: usize| match gap.checked_sub(old.open_gaps.start) {
            Some(offset) if gap < old.open_gaps.end => old.states[assignment * old.open_gaps.len() + offset],
            _ => GapState { remainder: self.gaps[gap].sum, first_return: u64::MAX },
        };
        // The rows of each gap's table before and after this add.
        let rows = self.gaps[add.gaps.clone()].iter().map(|gap| {
            let later_count = gap.adds.len() - gap.adds.partition_point(|&index| index as usize <= add_index);
            let row_length = gap.table.len() / (gap.adds.len() + 1);
            [later_count + 1, later_count].map(|row| &gap.table[row * row_length..][..row_length])
        });
        let rows = rows.collect_vec();
        let get_score = |row: &[f32], remainder: u64| row.get(remainder as usize).copied().unwrap_or(0.0);
        let mut choices = Vec::new();
        for (assignment, &(mut score, ..)) in old.summaries.iter().enumerate() {
            let mut lowest_allowed = add.gaps.start;
            for (gap, [before, after]) in add.gaps.clone().zip(&rows) {
                let GapState { remainder, first_return } = get_state(assignment, gap);
                score += get_score(after, remainder) - get_score(before, remainder).max(IMPOSSIBLE / 100.0);
                lowest_allowed = if first_return < add.invoked { gap } else { lowest_allowed };
            }
            for (gap, [_, after]) in add.gaps.clone().zip(&rows).skip(lowest_allowed - add.gaps.start) {
                let remainder = get_state(assignment, gap).remainder;
                let Some(rest) = remainder.checked_sub(add.amount) else { continue };
                let prior = if add.returned.is_none() { -ASSUMPTION_PENALTY } else { 0.0 };
                choices.push((
                    score + prior - get_score(after, remainder) + get_score(after, rest),
                    assignment,
                    gap as u32,
                ));
            }
            choices.extend(add.returned.is_none().then_some((score, assignment, NO_GAP)));
        }
        let work = table_work + 4 * (choices.len() + old.summaries.len() * add.gaps.len()) as u64;
        choices.retain(|choice| choice.0 > IMPOSSIBLE / 2.0);
        choices.sort_unstable_by(|left, right| right.0.total_cmp(&left.0));
        let open_gaps = lowest_gap..old.open_gaps.end.max(add.gaps.end);
        let (mut new, mut hashes) =
            (Frontier { add_count: add_index + 1, open_gaps, ..Frontier::default() }, HashSet::default());
        for &(score, assignment, chosen_gap) in &choices {
            let (_, hash, link) = old.summaries[assignment];
            let multiplier =
                if chosen_gap == NO_GAP { 0 } else { (u64::from(chosen_gap) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) };
            let hash = hash
                .wrapping_add((multiplier ^ multiplier >> 29).wrapping_mul(multiplier | 1).wrapping_mul(add.amount));
            if new.summaries.len() >= INITIAL_WIDTH << self.effort.min(24) {
                break;
            } else if hashes.insert(hash) {
                new.summaries.push((score - choices[0].0, hash, self.trail.len() as u32));
                self.trail.push([link, chosen_gap]);
                new.states.extend(new.open_gaps.clone().map(|gap| match get_state(assignment, gap) {
                    state if gap as u32 != chosen_gap => state,
                    GapState { remainder, first_return } => GapState {
                        remainder: remainder - add.amount,
                        first_return: first_return.min(add.returned.unwrap_or(u64::MAX)),
                    },
                }));
            }
        }
        self.frontier = new;
        work + self.frontier.states.len() as u64 / 4
    }

    /// Widens the beam, and restarts it from an earlier checkpoint.
    fn rewind_search(&mut self) {
        let add_count = self.frontier.add_count;
        (self.effort, self.relax_count) = (self.effort + 1, self.relax_count.max(add_count + 2 * CHECKPOINT_INTERVAL));
        self.failed_count = self.failed_count.max(add_count);
        let first_count =
            add_count.saturating_sub(CHECKPOINT_INTERVAL * self.effort as usize + (1 << self.effort.min(31)) / 4);
        self.checkpoints.truncate(self.checkpoints.partition_point(|(frontier, _)| frontier.add_count <= first_count));
        let (frontier, trail_length) = self.checkpoints[self.checkpoints.len() - 1].clone();
        self.frontier = frontier;
        self.trail.truncate(trail_length);
    }

    fn save_checkpoint(&mut self) {
        let Frontier { add_count, ref open_gaps, ref states, ref summaries } = self.frontier;
        let (states, summaries) = (states[..open_gaps.len()].into(), summaries[..1].into());
        self.checkpoints
            .push((Frontier { add_count, open_gaps: open_gaps.clone(), states, summaries }, self.trail.len()));
        if add_count > self.relax_count {
            (self.effort, self.relax_count) = (self.effort.saturating_sub(1), add_count + CHECKPOINT_INTERVAL);
        }
    }

    fn build_order(&self) -> Vec<usize> {
        let get_choice = |index: u32| self.trail.get(index as usize);
        let path =
            std::iter::successors(get_choice(self.frontier.summaries[0].2), |&&[previous, _]| get_choice(previous));
        let adds = path.zip(self.adds.iter().rev()).filter(|(choice, _)| choice[1] != NO_GAP);
        let adds = adds.map(|(&[_, gap], add)| (gap, false, add.invoked, add.call_index));
        let groups = self.reads.chunk_by(|left, right| left.0 == right.0).zip(0..);
        let reads =
            groups.flat_map(|(group, gap)| group.iter().map(move |&(_, invoked, index)| (gap, true, invoked, index)));
        adds.chain(reads).sorted_unstable().map(|(.., call_index)| call_index).collect()
    }
}

impl OrderSearch for CounterSearch {
    fn continue_search(&mut self, mut work: u64) -> Option<Vec<usize>> {
        while self.frontier.add_count < self.adds.len() {
            work = work.saturating_sub(self.assign_next_add() + 16);
            if self.frontier.summaries.is_empty() {
                self.rewind_search();
            } else if self.frontier.add_count.is_multiple_of(CHECKPOINT_INTERVAL) {
                self.save_checkpoint();
            }
            if work == 0 {
                return None;
            }
        }
        Some(self.build_order())
    }

    fn get_suspect(&self) -> Option<usize> {
        Some(self.adds.get(self.failed_count.checked_sub(1)?)?.call_index)
    }

    fn get_bytes(&self) -> usize {
        size_of_val(&self.trail[..]) + 2 * size_of_val(&self.frontier.states[..]) + 256 * self.adds.len()
    }
}
