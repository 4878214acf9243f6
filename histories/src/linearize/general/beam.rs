//! Searches for a linearization with a beam. It proves nothing if it finds none.
//!
//! A configuration's *level* is the number of calls that are no longer available. The configurations of one level compete,
//! and the best few are expanded. The score estimates the logarithm of the number of ways to continue: each required call
//! needs a state that it applies to before it returns, so a call that seldom applies or that returns soon counts most.
//! When the beam becomes empty, the search rewinds along its longest path and continues with a wider beam.

use super::configuration::{CallIndex, Configuration, Move, Placement, Precision};
use super::transitions::INITIAL_STATE;
use foldhash::HashSet;
use foldhash::fast::FixedState;
use smallvec::SmallVec;
use std::collections::{BinaryHeap, VecDeque};
use std::hash::BuildHasher;
use std::rc::Rc;

/// The score that stands for a factor of `e`.
const SCORE_UNIT: f32 = 256.0;

/// The penalty for linearizing the latest unacknowledged call. It grows with the logarithm of a call's age.
const ASSUMPTION_PENALTY: f32 = 3.0;

/// The score of a call that is available but not required.
const AVAILABILITY_SCORE: i64 = 80;

const INITIAL_WIDTH: usize = 4;

/// The number of steps by which the search rewinds, for each doubling of the width.
const REWIND_STEPS: u32 = 12;

/// The number of steps without a failure after which the width halves.
const RELAX_STEPS: u32 = 24;

/// The range of distances from the current step to a return for which the urgency is tabulated.
const URGENCY_DISTANCES: std::ops::RangeInclusive<i64> = -64..=960;

/// A configuration, with the path to it.
struct Node {
    configuration: Configuration,
    /// One bit for each of the latest unacknowledged calls, the latest lowest, that is set until the call is linearized.
    unused_calls: u128,
    /// The sum of the penalties for the unacknowledged calls on the path.
    penalty: i64,
    parent: Option<Rc<Node>>,
    /// The move from the parent and the index of its call, or `None` if the parent's return was passed without one.
    origin: Option<(Move, u32)>,
}

impl Drop for Node {
    /// Drops the ancestors in a loop, because a path is as long as the history.
    fn drop(&mut self) {
        let mut parent = self.parent.take();
        while let Some(mut node) = parent.and_then(Rc::into_inner) {
            parent = node.parent.take();
        }
    }
}

pub(super) struct Beam {
    precision: Precision,
    /// The candidates of `level` and of each later level.
    levels: VecDeque<Vec<Node>>,
    level: u32,
    /// For each step, the score of not requiring its call, apart from its urgency. It is 0 until it is computed.
    rarities: Vec<i32>,
    /// The urgency for each of `URGENCY_DISTANCES`.
    urgencies: Vec<i32>,
    /// The step of the best configuration of the previous level.
    current_step: u32,
    /// The first node to reach the furthest step.
    furthest: Rc<Node>,
    /// The furthest node since the last rewind.
    latest: Rc<Node>,
    effort: u32,
    /// The step from which the effort decreases.
    relax_step: u32,
}

impl Beam {
    /// Creates a search. Unless `allows_overwriting`, it linearizes even the calls that the next one overwrites.
    pub fn new(index: &mut CallIndex, allows_overwriting: bool) -> Self {
        let mut configuration = Configuration { step: 0, state: INITIAL_STATE, open: SmallVec::new() };
        index.add_invocations(&mut configuration, |_| true, drop);
        let mut root = Node { configuration, unused_calls: 0, penalty: 0, parent: None, origin: None };
        root.add_unacknowledged_calls(index.invoked_counts[0][1]);
        let root = Rc::new(root);
        // The number of chances that a call has left falls smoothly to 0 as its return approaches.
        let count_chances = |distance: i64| 2.0 * (1.0 + distance as f64 / 2.0).exp().ln_1p() as f32;
        let urgencies = URGENCY_DISTANCES.map(|distance| (-SCORE_UNIT * count_chances(distance).ln()) as i32).collect();
        let mut beam = Beam {
            precision: if allows_overwriting { Precision::Sequenced } else { Precision::Literal },
            levels: VecDeque::new(),
            level: 0,
            rarities: vec![0; index.returns.len()],
            urgencies,
            current_step: 0,
            furthest: root.clone(),
            latest: root.clone(),
            effort: 0,
            relax_step: 0,
        };
        beam.restart_from(index, &root);
        beam
    }

    /// Returns the furthest step that some order reaches.
    pub fn get_furthest_step(&self) -> u32 {
        self.furthest.configuration.step
    }

    pub fn get_bytes(&self) -> usize {
        let node_count = self.levels.iter().map(Vec::capacity).sum::<usize>() + 2 * self.get_furthest_step() as usize;
        node_count * size_of::<Node>()
    }

    fn restart_from(&mut self, index: &CallIndex, node: &Rc<Node>) {
        let (configuration, parent) = (node.configuration.clone(), node.parent.clone());
        (self.level, self.current_step) = (get_level(index, &configuration), configuration.step);
        self.levels = [vec![Node { configuration, parent, ..**node }]].into();
        self.latest = node.clone();
    }

    /// Widens the beam, and restarts it from an earlier node.
    fn rewind_search(&mut self, index: &CallIndex) {
        let step = self.latest.configuration.step;
        self.effort += 1;
        self.relax_step = self.relax_step.max(step + RELAX_STEPS);
        let distance = REWIND_STEPS * (1 + self.effort) + (1 << self.effort.min(31)) / 4;
        let mut node = self.latest.clone();
        while let Some(parent) = node.parent.clone().filter(|_| node.configuration.step + distance > step) {
            node = parent;
        }
        self.restart_from(index, &node);
    }

    #[inline]
    fn get_weight(&mut self, index: &mut CallIndex, step: u32) -> i64 {
        let rarity = &mut self.rarities[step as usize];
        if *rarity == 0 {
            let rate = index.transitions.estimate_success_rate(index.returns[step as usize].operation);
            *rarity = 1 + (-SCORE_UNIT * rate.ln()) as i32;
        }
        let (&min_distance, &max_distance) = (URGENCY_DISTANCES.start(), URGENCY_DISTANCES.end());
        let distance =
            (i64::from(step) - i64::from(self.current_step)).clamp(min_distance, max_distance) - min_distance;
        i64::from(*rarity + self.urgencies[distance as usize])
    }

    /// Scores `node`. `totals` caches the total weight of the calls that are invoked after `first_step`, up to each step.
    fn compute_score(&mut self, index: &mut CallIndex, node: &Node, first_step: u32, totals: &mut Vec<i64>) -> i64 {
        let offset = (node.configuration.step - first_step) as usize;
        while totals.len() <= offset {
            let calls = index.get_new_calls(first_step + totals.len() as u32);
            let weight: i64 = calls.map(|position| self.get_weight(index, index.invocations[position])).sum();
            totals.push(totals.last().unwrap_or(&0) + weight);
        }
        let mut score = totals[offset] - node.penalty;
        for call in &node.configuration.open {
            let weight = self.get_weight(index, call.get_step());
            score += if call.is_required() { -weight } else { AVAILABILITY_SCORE - weight.min(0) };
        }
        score
    }

    /// Expands one level, towards an order that passes every return before `end_step`.
    pub fn expand_level(&mut self, index: &mut CallIndex, end_step: u32) {
        index.transitions.work += 16;
        let Some(nodes) = self.levels.pop_front() else { return self.rewind_search(index) };
        let first_step = nodes.iter().map(|node| node.configuration.step).min().unwrap_or(0);
        let (mut totals, mut visited, mut children, mut moves) =
            (Vec::new(), HashSet::default(), Vec::new(), Vec::new());
        let scores =
            nodes.iter().enumerate().map(|(id, node)| (self.compute_score(index, node, first_step, &mut totals), id));
        let mut queue: BinaryHeap<_> = scores.collect();
        let mut nodes: Vec<_> = nodes.into_iter().map(Some).collect();
        let (width, mut best_step) = (INITIAL_WIDTH << self.effort.min(24), None);
        while let Some((_, id)) = queue.pop().filter(|_| visited.len() < width) {
            let Some(node) = nodes[id].take() else { continue };
            if !visited.insert(FixedState::default().hash_one(&node.configuration)) {
                continue;
            }
            let node = Rc::new(node);
            best_step.get_or_insert(node.configuration.step);
            for best in [&mut self.latest, &mut self.furthest] {
                if node.configuration.step > best.configuration.step {
                    *best = node.clone();
                }
            }
            if node.configuration.step >= end_step {
                return;
            }
            self.list_children(index, &node, end_step, &mut moves, &mut children);
            for child in children.drain(..) {
                index.transitions.work += 16;
                match (get_level(index, &child.configuration) - self.level).checked_sub(1) {
                    None => {
                        queue.push((self.compute_score(index, &child, first_step, &mut totals), nodes.len()));
                        nodes.push(Some(child));
                    }
                    Some(offset) => {
                        self.levels.resize_with(self.levels.len().max(offset as usize + 1), Vec::new);
                        self.levels[offset as usize].push(child);
                    }
                }
            }
        }
        self.level += 1;
        self.current_step = best_step.unwrap_or(self.current_step);
        if self.effort > 0 && self.latest.configuration.step > self.relax_step {
            (self.effort, self.relax_step) = (self.effort - 1, self.latest.configuration.step + RELAX_STEPS);
        }
    }

    fn list_children(
        &self,
        index: &mut CallIndex,
        node: &Rc<Node>,
        end_step: u32,
        moves: &mut Vec<Move>,
        children: &mut Vec<Node>,
    ) {
        let (source, rules) = (&node.configuration, (self.precision, end_step));
        let mut add_child = |index: &mut CallIndex, mut child: Node| {
            let step = child.configuration.step;
            pass_free_returns(index, &mut child.configuration, child.origin.is_none(), drop);
            let [before, after] = [step, child.configuration.step].map(|step| index.invoked_counts[step as usize][1]);
            child.add_unacknowledged_calls(after - before);
            children.push(child);
        };
        let build_child = |configuration, origin| Node { configuration, parent: Some(node.clone()), origin, ..**node };
        if source.get_returning_call().is_none_or(|call| !call.is_required()) {
            add_child(index, build_child(source.clone(), None));
        }
        index.list_moves(source, moves);
        let (mut remaining, mut ages, open_count) = (node.unused_calls, SmallVec::<u32, 16>::new(), moves.len());
        while let Some(age) = remaining.highest_one() {
            remaining ^= 1 << age;
            let position = index.invoked_counts[source.step as usize][1] - 1 - age;
            let chosen = Move { operation: index.get_unacknowledged_operation(position), step: None };
            if moves[open_count..].iter().all(|earlier| earlier.operation != chosen.operation) {
                moves.push(chosen);
                ages.push(age);
            }
        }
        for &chosen in moves[..open_count].iter() {
            if index.is_useful(source, chosen, &moves[open_count..])
                && let Some((next, step)) = index.apply_move(source, chosen, rules, |_, _| {}).zip(chosen.step)
            {
                add_child(index, build_child(next, Some((chosen, index.returns[step as usize].call_index))));
            }
        }
        for (&chosen, age) in moves[open_count..].iter().zip(ages) {
            let position = index.invoked_counts[source.step as usize][1] - 1 - age;
            if moves[..open_count].iter().all(|open| open.operation != chosen.operation)
                && index.is_useful(source, chosen, &moves[open_count..])
                && let Some(next) = index.apply_move(source, chosen, rules, |_, _| {})
            {
                let mut child = build_child(next, Some((chosen, index.unacknowledged[position as usize])));
                child.unused_calls ^= 1 << age;
                child.penalty += (SCORE_UNIT * (ASSUMPTION_PENALTY + 0.5 * (1.0 + age as f32).ln())) as i64;
                add_child(index, child);
            }
        }
    }

    /// Returns the order of the furthest path.
    pub fn reconstruct_order(&self, index: &mut CallIndex) -> Vec<usize> {
        let path: Vec<_> = std::iter::successors(Some(&*self.furthest), |node| node.parent.as_deref()).collect();
        let mut configuration = Configuration { step: 0, state: INITIAL_STATE, open: SmallVec::new() };
        // A call may be matched and then linearized, and only its last position counts.
        let (mut order, mut matches) = (Vec::new(), Vec::new());
        index.add_invocations(&mut configuration, |_| true, |step| matches.push((Placement::After, step)));
        let take_calls = |index: &CallIndex, matches: &mut Vec<(Placement, u32)>, placement| {
            let steps = matches.extract_if(.., |item| item.0 == placement);
            steps.map(|(_, step)| index.returns[step as usize].call_index as usize).collect::<Vec<_>>()
        };
        order.extend(take_calls(index, &mut matches, Placement::After));
        for node in path.into_iter().rev().skip(1) {
            if let Some((chosen, call_index)) = node.origin {
                let on_match = |step, placement| matches.push((placement, step));
                let next = index.apply_move(&configuration, chosen, (self.precision, 0), on_match);
                configuration = next.unwrap_or(configuration);
                order.extend(take_calls(index, &mut matches, Placement::Before));
                order.push(call_index as usize);
            }
            let on_match = |step| matches.push((Placement::After, step));
            pass_free_returns(index, &mut configuration, node.origin.is_none(), on_match);
            order.extend(take_calls(index, &mut matches, Placement::After));
        }
        let mut is_placed = vec![false; index.transitions.operation_ids.len()];
        order.reverse();
        order.retain(|&call_index| !std::mem::replace(&mut is_placed[call_index], true));
        order.reverse();
        order
    }
}

impl Node {
    fn add_unacknowledged_calls(&mut self, count: u32) {
        self.unused_calls = !(!self.unused_calls).unbounded_shl(count);
    }
}

/// Returns the number of calls that `configuration` no longer has available.
#[inline]
fn get_level(index: &CallIndex, configuration: &Configuration) -> u32 {
    index.invoked_counts[configuration.step as usize][0] - configuration.open.len() as u32
}

/// Passes each return whose call is no longer available. If `is_forced`, the first is passed even if its call is.
#[inline]
fn pass_free_returns(
    index: &mut CallIndex,
    configuration: &mut Configuration,
    mut is_forced: bool,
    mut on_match: impl FnMut(u32),
) {
    while configuration.step < index.step_count()
        && (std::mem::take(&mut is_forced) || configuration.get_returning_call().is_none())
    {
        index.pass_return(configuration, |_| true, &mut on_match);
    }
}
