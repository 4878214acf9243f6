//! A best-first search for a linearization of any sequential object.
//!
//! A call is linearized only when it returns, after any pending calls that it needs. A *configuration* is the step,
//! the object's state and the pending calls that are not yet linearized, so its size depends on the concurrency and
//! not on the history's length. These rules exclude no valid order:
//!
//! - A read that matches the state is linearized immediately.
//! - Of equal operations, the one with the earliest deadline goes first.
//! - A configuration is revisited only if the new path leaves some unacknowledged call unused that earlier paths used.
//!
//! The search continues from the furthest configuration, but penalizes each unacknowledged call that is used. It
//! therefore tries nearby orders of the other calls before it assumes that one took effect.

use super::priority_queue::PriorityQueue;
use crate::linearize::{Call, Decision, Sequential, Timeline, Violation};
use crate::{Limits, StopReason};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;

/// The maximum number of calls in the witness of a violation.
const MAX_WITNESS_LENGTH: usize = 10;

/// The priority penalty, in steps, for using an unacknowledged call. The penalty increases by one for each older
/// candidate.
const UNACKNOWLEDGED_CALL_PENALTY: i64 = 24;

/// The number of consecutive steps whose configurations share a hash table.
const STEPS_PER_TABLE: u32 = 256;
/// The work of one iteration, in the units of the other searches.
const WORK_PER_ITERATION: u64 = 16;

const NONE: u32 = u32::MAX;

#[derive(PartialEq, Eq, Hash)]
struct Configuration<State> {
    step: u32,
    state: State,
    /// The acknowledged calls that have been invoked but not linearized, sorted by deadline.
    open: SmallVec<u32, 4>,
}

/// The end of one path to a configuration.
struct Node {
    /// The configuration's table, and its index in that table.
    configuration: [u32; 2],
    parent: u32,
    /// The call that was linearized after the parent.
    linearized_call: u32,
    /// The previous node that reached the same configuration.
    previous_visit: u32,
    /// The last node on this path, including this one, that linearized an unacknowledged call.
    last_assumption: u32,
    /// The node's priority. Nodes with a higher priority are expanded first.
    priority: i64,
}

pub(super) struct Search<'a, M: Sequential> {
    model: &'a M,
    calls: &'a [Call<M::Op>],
    timeline: Timeline,
    /// `(call index, previous equal call)` for each unacknowledged call that may change the state, in invocation order.
    optional: Vec<(u32, Option<u32>)>,
    /// Each configuration, with the last node that reached it. Neighbouring steps share a table, which stays in the
    /// CPU cache.
    configurations: Vec<IndexMap<Configuration<M::State>, u32, RandomState>>,
    nodes: Vec<Node>,
    /// The first node to reach the furthest step.
    furthest: u32,
    /// The highest node priority so far.
    top_priority: i64,
    bytes: usize,
    /// `(priority, node, next choice)` items. A node's choices are its open calls, then the optional calls, newest first.
    queue: PriorityQueue<(i64, u32, u32)>,
}

/// A [`Search`] of any model.
pub(super) trait ExactSearch {
    /// Searches until an order passes every return before `end_step`, or there is proved to be none. Returns `None` once
    /// the work exceeds `work[0]` plus `work[1]` for each step that has been reached.
    fn continue_search(
        &mut self,
        work: [u64; 2],
        end_step: u32,
        limits: &Limits,
    ) -> Result<Option<Decision>, StopReason>;

    fn get_furthest_step(&self) -> u32;

    /// Returns an order that reaches the furthest step.
    fn build_order(&self) -> Vec<usize>;

    fn get_bytes(&self) -> usize;
}

impl<M: Sequential> ExactSearch for Search<'_, M> {
    fn continue_search(
        &mut self,
        work: [u64; 2],
        end_step: u32,
        limits: &Limits,
    ) -> Result<Option<Decision>, StopReason> {
        let end_step = end_step.min(self.timeline.returns.len() as u32);
        for iteration in 1u64.. {
            if self.get_furthest_step() >= end_step {
                return Ok(Some(Decision::Linearizable(self.build_order())));
            } else if iteration.is_multiple_of(1024) {
                limits.check_limits(self.bytes)?;
                if iteration * WORK_PER_ITERATION > work[0] + work[1] * u64::from(self.get_furthest_step()) {
                    return Ok(None);
                }
            }
            let Some((_, node, choice)) = self.queue.pop() else { break };
            let Some(index) = self.get_candidate(node, choice as usize) else { continue };
            self.queue.push((self.compute_priority(node, choice + 1), node, choice + 1));
            if let Some(child) = index.and_then(|index| self.expand_node(node, index)) {
                self.queue.push((self.compute_priority(child, 0), child, 0));
            }
        }
        Ok(Some(Decision::Violated(self.build_violation(self.furthest))))
    }

    fn get_furthest_step(&self) -> u32 {
        self.get_configuration(self.furthest).step
    }

    fn build_order(&self) -> Vec<usize> {
        self.reconstruct_order(self.furthest)
    }

    fn get_bytes(&self) -> usize {
        self.bytes
    }
}

impl<'a, M: Sequential> Search<'a, M> {
    pub fn new(model: &'a M, calls: &'a [Call<M::Op>]) -> Self {
        let timeline = Timeline::from_calls(calls);
        let mut last_equal = HashMap::default();
        let invocations = timeline.invocations.iter().map(|&index| (index, &calls[index as usize]));
        let optional = invocations.filter(|(_, call)| call.returned.is_none() && !model.is_read_only(&call.op));
        let optional = optional.map(|(index, call)| (index, last_equal.insert(&call.op, index))).collect();
        let configurations =
            (0..=timeline.returns.len() as u32 / STEPS_PER_TABLE).map(|_| IndexMap::default()).collect();
        let mut search = Search {
            model,
            calls,
            timeline,
            optional,
            configurations,
            nodes: Vec::new(),
            furthest: 0,
            top_priority: 0,
            bytes: 0,
            queue: PriorityQueue::default(),
        };
        search.add_node(search.build_initial_configuration(&mut |_| {}), NONE, NONE);
        search.queue.push((0, 0, 0));
        search
    }

    fn get_call(&self, index: u32) -> &Call<M::Op> {
        &self.calls[index as usize]
    }

    fn get_configuration(&self, node: u32) -> &Configuration<M::State> {
        let [table, table_index] = self.nodes[node as usize].configuration;
        self.configurations[table as usize].get_index(table_index as usize).expect("no configuration is removed").0
    }

    fn compute_priority(&self, node: u32, choice: u32) -> i64 {
        let configuration = self.get_configuration(node);
        let penalty = (choice as usize)
            .checked_sub(configuration.open.len())
            .map_or(0, |older| UNACKNOWLEDGED_CALL_PENALTY + older as i64);
        self.nodes[node as usize].priority - penalty
    }

    /// Returns the call for `choice` at `node`. The outer `None` means that there are no more choices, and the inner
    /// `None` means that this choice is redundant.
    fn get_candidate(&self, node: u32, choice: usize) -> Option<Option<u32>> {
        let configuration = self.get_configuration(node);
        let is_new = |index: u32, earlier: &[u32]| {
            earlier.iter().all(|&other| self.get_call(other).op != self.get_call(index).op)
        };
        if let Some(&index) = configuration.open.get(choice) {
            let is_worthwhile =
                !self.model.is_read_only(&self.get_call(index).op) && is_new(index, &configuration.open[..choice]);
            return Some(is_worthwhile.then_some(index));
        }
        let now = self.get_node_time(node);
        let invoked = self.optional.partition_point(|&(index, _)| self.get_call(index).invoked <= now);
        let (index, equal) = self.optional[invoked.checked_sub(1 + choice - configuration.open.len())?];
        let is_used = |index: u32| self.has_used(self.nodes[node as usize].last_assumption, index);
        Some((!is_used(index) && equal.is_none_or(is_used) && is_new(index, &configuration.open)).then_some(index))
    }

    fn get_node_time(&self, node: u32) -> u64 {
        self.get_call(self.timeline.returns[self.get_configuration(node).step as usize]).get_deadline()
    }

    /// Returns the nodes that linearized unacknowledged calls, from `last` back to the root.
    fn iter_assumptions(&self, last: u32) -> impl Iterator<Item = u32> {
        let known = |node: u32| (node != NONE).then_some(node);
        std::iter::successors(known(last), move |&node| {
            known(self.nodes[self.nodes[node as usize].parent as usize].last_assumption)
        })
    }

    fn has_used(&self, last_assumption: u32, index: u32) -> bool {
        let nodes = self.iter_assumptions(last_assumption).map(|node| &self.nodes[node as usize]);
        nodes
            .take_while(|node| self.get_node_time(node.parent) >= self.get_call(index).invoked)
            .any(|node| node.linearized_call == index)
    }

    /// Returns whether the path ending in the assumption `other_path` used only unacknowledged calls that `own_path`
    /// used, or `extra_call`. Two paths differ only after their last shared assumption.
    fn is_used_call_subset(&self, other_path: u32, own_path: u32, extra_call: Option<u32>) -> bool {
        let mut shared = self.iter_assumptions(own_path).peekable();
        let mut own = self.iter_assumptions(other_path).take_while(|&node| {
            while shared.next_if(|&other| other > node).is_some() {}
            shared.peek() != Some(&node)
        });
        own.all(|node| {
            extra_call == Some(self.nodes[node as usize].linearized_call)
                || self.has_used(own_path, self.nodes[node as usize].linearized_call)
        })
    }

    /// Linearizes the call `index` after `parent`. Returns the new node, or `None` if the call does not apply or the
    /// result is dominated.
    fn expand_node(&mut self, parent: u32, index: u32) -> Option<u32> {
        self.add_node(self.apply_call(self.get_configuration(parent), index, &mut |_| {})?, parent, index)
    }

    fn add_node(&mut self, configuration: Configuration<M::State>, parent: u32, linearized_call: u32) -> Option<u32> {
        // Growing tables have up to twice the capacity that they need, and the queue has an entry for the node.
        let bytes = 2 * (size_of_val(&configuration) + size_of::<Node>() + 40)
            + self.model.estimate_heap_bytes(&configuration.state)
            + 4 * configuration.open.len();
        let (step, table) = (configuration.step, configuration.step / STEPS_PER_TABLE);
        let entry = self.configurations[table as usize].entry(configuration);
        let (configuration, previous_visit) = ([table, entry.index() as u32], *entry.or_insert(NONE));
        let mut node =
            Node { configuration, parent, linearized_call, previous_visit, last_assumption: NONE, priority: 0 };
        let index = self.nodes.len() as u32;
        if let Some(before) = self.nodes.get(parent as usize) {
            let assumption = self.get_call(linearized_call).returned.is_none().then_some(linearized_call);
            let mut previous_visits =
                std::iter::successors(self.nodes.get(previous_visit as usize), |previous_visit| {
                    self.nodes.get(previous_visit.previous_visit as usize)
                });
            if previous_visits.any(|previous_visit| {
                self.is_used_call_subset(previous_visit.last_assumption, before.last_assumption, assumption)
            }) {
                return None;
            }
            node.last_assumption = if assumption.is_some() { index } else { before.last_assumption };
            node.priority = before.priority + i64::from(step - self.get_configuration(parent).step)
                - assumption.map_or(0, |_| UNACKNOWLEDGED_CALL_PENALTY);
            // Reaching a new furthest step cancels the penalties on the path.
            if step > self.get_configuration(self.furthest).step {
                (self.furthest, node.priority) = (index, node.priority.max(self.top_priority + 1));
            }
        }
        self.top_priority = self.top_priority.max(node.priority);
        self.configurations[table as usize][configuration[1] as usize] = index;
        self.nodes.push(node);
        self.bytes += bytes;
        Some(index)
    }

    fn build_initial_configuration(&self, on_read: &mut impl FnMut(u32)) -> Configuration<M::State> {
        let mut configuration = Configuration { step: 0, state: self.model.initial(), open: SmallVec::new() };
        self.add_invocations(&mut configuration);
        self.advance_configuration(configuration, on_read)
    }

    fn apply_call(
        &self,
        configuration: &Configuration<M::State>,
        index: u32,
        on_read: &mut impl FnMut(u32),
    ) -> Option<Configuration<M::State>> {
        let state = self.model.step(&configuration.state, &self.get_call(index).op)?;
        let open = configuration.open.iter().copied().filter(|&open| open != index).collect();
        Some(self.advance_configuration(Configuration { step: configuration.step, state, open }, on_read))
    }

    /// Linearizes the reads that match, and advances to the first return whose call is still open.
    fn advance_configuration(
        &self,
        mut configuration: Configuration<M::State>,
        on_read: &mut impl FnMut(u32),
    ) -> Configuration<M::State> {
        loop {
            configuration.open.retain(|&index| {
                let op = &self.get_call(index).op;
                let fits = self.model.is_read_only(op) && self.model.step(&configuration.state, op).is_some();
                if fits {
                    on_read(index);
                }
                !fits
            });
            match self.timeline.returns.get(configuration.step as usize) {
                Some(returning) if configuration.open.first() != Some(returning) => configuration.step += 1,
                _ => return configuration,
            }
            self.add_invocations(&mut configuration);
        }
    }

    fn add_invocations(&self, configuration: &mut Configuration<M::State>) {
        if (configuration.step as usize) < self.timeline.returns.len() {
            let rank = |index: u32| (self.get_call(index).returned, index);
            for &index in self
                .timeline
                .get_new_calls(configuration.step as usize)
                .iter()
                .filter(|&&index| self.get_call(index).returned.is_some())
            {
                configuration.open.insert(configuration.open.partition_point(|&open| rank(open) < rank(index)), index);
            }
        }
    }

    /// Replays the path to `node`, and returns its order including the reads.
    fn reconstruct_order(&self, node: u32) -> Vec<usize> {
        let path = std::iter::successors(self.nodes.get(node as usize), |node| self.nodes.get(node.parent as usize));
        let mut order = Vec::new();
        self.build_initial_configuration(&mut |read| order.push(read as usize));
        for node in path.collect::<Vec<_>>().into_iter().rev().skip(1) {
            order.push(node.linearized_call as usize);
            self.apply_call(self.get_configuration(node.parent), node.linearized_call, &mut |read| {
                order.push(read as usize)
            });
        }
        order
    }

    /// Builds the violation from the call at whose return every path fails, the last writes before it, and the writes
    /// that overlap it.
    fn build_violation(&self, furthest: u32) -> Violation {
        let (configuration, prefix) = (self.get_configuration(furthest), self.reconstruct_order(furthest));
        let culprit = self.timeline.returns[configuration.step as usize] as usize;
        let changes = |index: &usize| !self.model.is_read_only(&self.calls[*index].op);
        let concurrent = configuration.open.iter().skip(1).map(|&index| index as usize).filter(changes);
        let latest =
            prefix.iter().rev().take(1).chain(prefix.iter().rev().skip(1).filter(|index| changes(index)).take(2));
        let witness = [culprit].into_iter().chain(latest.copied()).chain(concurrent).take(MAX_WITNESS_LENGTH).collect();
        Violation { culprit, witness, prefix, prefix_end: culprit }
    }
}
