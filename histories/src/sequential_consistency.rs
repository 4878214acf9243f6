//! Decides sequential consistency of registers: whether one order of all operations, on all keys, keeps each process's order
//! and gives each read its value.
//!
//! The search is depth-first, and tries operations in the order of the file. It performs a read as soon as it can, and never
//! overwrites a value that is still needed and cannot be written again.

use crate::graph::NONE;
use crate::history::parse::entry::Function;
use crate::key_history::{KeyHistory, ValueInterner};
use crate::linearize::register::Op;
use crate::{Anomaly, AnomalyKind, Error, Limits, Operation, StopReason, Value};
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use std::collections::BTreeSet;
use std::hash::BuildHasher;

/// The maximum number of blocked operations that an explanation shows.
const MAX_SHOWN: usize = 8;

struct Step<'a> {
    operation: &'a Operation,
    key: u32,
    /// The operation. A value's id is unique across keys, and the id of a key's initial value is the key's index.
    op: Op,
    /// The steps that may follow this one directly in its process.
    successors: Vec<u32>,
}

struct Search<'a> {
    steps: Vec<Step<'a>>,
    registers: Vec<u32>,
    /// The steps whose process has performed all earlier acknowledged steps.
    enabled: BTreeSet<u32>,
    /// For each value, the numbers of remaining steps that must read it, that may read it, and that may write it.
    remaining: Vec<[u32; 3]>,
    /// `(step, previous value of its register)` for each step that has been performed.
    trail: Vec<(u32, u32)>,
    required_count: usize,
    /// A hash of the registers and of the set of performed steps.
    fingerprint: u128,
}

fn hash_item(kind: u8, id: u32) -> u128 {
    [1, 2].iter().fold(0, |hash, &seed| hash << 64 | u128::from(FixedState::with_seed(seed).hash_one((kind, id))))
}

fn list_steps<'a>(keys: &[(Value, KeyHistory<'a>)]) -> Result<(Vec<Step<'a>>, usize), Error> {
    let (mut steps, mut value_count) = (Vec::new(), keys.len() as u32);
    for ((_, key), index) in keys.iter().zip(0..) {
        let mut values = ValueInterner::default();
        values.intern(key.settings.initial.clone().unwrap_or_default());
        let mut intern =
            |value| Some(values.intern(value)).filter(|&id| id > 0).map_or(index, |id| value_count + id - 1);
        let calls = key.build_calls(|operation| {
            Ok(match operation.function {
                Function::Read => Op::Read(intern(key.get_output(operation)?)),
                Function::Cas => key.get_cas_values(operation).map(|[old, new]| Op::Cas(intern(old), intern(new)))?,
                _ => Op::Write(intern(key.get_written_value(operation)?)),
            })
        })?;
        let build_step = |(call, operation): (crate::linearize::Call<Op>, _)| Step {
            operation,
            key: index,
            op: call.op,
            successors: Vec::new(),
        };
        steps.extend(calls.calls.into_iter().zip(calls.operations).map(build_step));
        value_count += values.values.len() as u32 - 1;
    }
    steps.sort_by_key(|step| step.operation.offsets[0]);
    Ok((steps, value_count as usize))
}

impl<'a> Search<'a> {
    fn new(steps: Vec<Step<'a>>, key_count: usize, value_count: usize) -> Self {
        let mut search = Search {
            steps,
            registers: (0..key_count as u32).collect(),
            enabled: BTreeSet::new(),
            remaining: vec![[0; 3]; value_count],
            trail: Vec::new(),
            required_count: 0,
            fingerprint: 0,
        };
        let mut last_steps = HashMap::default();
        for index in 0..search.steps.len() as u32 {
            let operation = search.steps[index as usize].operation;
            let last = last_steps.entry(operation.process).or_insert(NONE);
            match search.steps.get_mut(*last as usize) {
                Some(previous) => previous.successors.push(index),
                None => _ = search.enabled.insert(index),
            }
            *last = operation.acknowledged().map_or(*last, |_| index);
            search.update_counts(index, 1);
        }
        search
    }

    fn update_counts(&mut self, index: u32, change: i32) {
        let Step { operation, op, .. } = self.steps[index as usize];
        let is_required = operation.acknowledged().is_some();
        let counts = [op.get_required_value().filter(|_| is_required), op.get_required_value(), op.get_written_value()];
        for (kind, value) in counts.into_iter().enumerate().filter_map(|(kind, value)| Some((kind, value? as usize))) {
            self.remaining[value][kind] = self.remaining[value][kind].wrapping_add_signed(change);
        }
        self.required_count = self.required_count.wrapping_add_signed(if is_required { change as isize } else { 0 });
    }

    fn toggle_step(&mut self, index: u32, value: u32) -> u32 {
        let previous = std::mem::replace(&mut self.registers[self.steps[index as usize].key as usize], value);
        self.fingerprint ^= hash_item(0, index) ^ hash_item(1, previous) ^ hash_item(1, value);
        previous
    }

    fn perform_step(&mut self, index: u32) {
        let previous = self.toggle_step(index, self.steps[index as usize].op.get_resulting_value());
        self.trail.push((index, previous));
        self.update_counts(index, -1);
        self.enabled.remove(&index);
        self.enabled.extend(&self.steps[index as usize].successors);
    }

    fn undo_steps(&mut self, trail_length: usize) {
        while self.trail.len() > trail_length {
            let (index, previous) = self.trail.pop().expect("the trail is not empty");
            self.toggle_step(index, previous);
            self.update_counts(index, 1);
            self.steps[index as usize].successors.iter().for_each(|successor| _ = self.enabled.remove(successor));
            self.enabled.insert(index);
        }
    }

    /// Returns whether the step with `index` can be performed next, and may be needed.
    fn is_viable(&self, index: u32) -> bool {
        let Step { operation, key, op, .. } = self.steps[index as usize];
        let (current, is_required) = (self.registers[key as usize], operation.acknowledged().is_some());
        let [reader_count, _, writer_count] = self.remaining[current as usize];
        let other_reader_count = reader_count - u32::from(is_required && op.get_required_value() == Some(current));
        op.get_required_value().is_none_or(|value| value == current)
            && (op.get_resulting_value() == current || other_reader_count == 0 || writer_count > 0)
            && (is_required || self.remaining[op.get_resulting_value() as usize][1] > 0)
    }

    fn perform_reads(&mut self) {
        let is_ready = |search: &Self, index: u32| {
            search.steps[index as usize].op.get_written_value().is_none() && search.is_viable(index)
        };
        let mut next = 0;
        while let Some(&index) = self.enabled.range(next..).find(|&&index| is_ready(self, index)) {
            self.perform_step(index);
            next = index;
        }
    }

    /// Returns `None` if there is an order. Otherwise returns the steps that are blocked after the longest partial order.
    fn find_blocked_steps(&mut self, limits: &Limits) -> Result<Option<Vec<u32>>, StopReason> {
        let (mut visited, mut furthest) = (HashSet::default(), (usize::MAX, Vec::new()));
        self.perform_reads();
        // Each frame has the length of the trail at a choice, and the first step that has not been tried there.
        let mut frames = vec![(self.trail.len(), 0)];
        for iteration in 0u64.. {
            let (Some((trail_length, next)), 1..) = (frames.last_mut(), self.required_count) else { break };
            if iteration % 1024 == 0 {
                limits.check_limits(40 * visited.capacity())?;
            }
            self.undo_steps(*trail_length);
            if let Some(&index) = self.enabled.range(*next..).find(|&&index| self.is_viable(index)) {
                *next = index + 1;
                self.perform_step(index);
                self.perform_reads();
                frames.extend(visited.insert(self.fingerprint).then_some((self.trail.len(), 0)));
            } else {
                if self.required_count < furthest.0 {
                    let required = self
                        .enabled
                        .iter()
                        .filter(|&&index| self.steps[index as usize].operation.acknowledged().is_some());
                    furthest = (self.required_count, required.copied().take(MAX_SHOWN).collect());
                }
                frames.pop();
            }
        }
        Ok((self.required_count > 0).then_some(furthest.1))
    }
}

/// Returns the violation of sequential consistency on `keys`, if there is one.
pub(crate) fn check_sequential_consistency(
    keys: &[(Value, KeyHistory)],
    limits: &Limits,
) -> Result<Result<Option<Anomaly>, StopReason>, Error> {
    let (steps, value_count) = list_steps(keys)?;
    let mut search = Search::new(steps, keys.len(), value_count);
    let build_anomaly = |kind, explanation, steps: &[&Step]| {
        Anomaly::new(
            kind,
            explanation,
            steps.iter().map(|step| keys[step.key as usize].1.build_evidence(step.operation)).collect(),
        )
    };
    let get_line = |step: &Step| keys[0].1.get_completion_line(step.operation);
    let is_unwritten = |value: u32| value as usize >= keys.len() && search.remaining[value as usize][2] == 0;
    let mut acknowledged = search.steps.iter().filter(|step| step.operation.acknowledged().is_some());
    if let Some(step) = acknowledged.find(|step| step.op.get_required_value().is_some_and(is_unwritten)) {
        let explanation =
            format!("No write that could have taken effect has the value that line {} found.", get_line(step));
        return Ok(Ok(Some(build_anomaly(AnomalyKind::NeverWrittenRead, explanation, &[step]))));
    }
    let blocked = search.find_blocked_steps(limits);
    Ok(blocked.map(|blocked| {
        let steps = blocked?.into_iter().map(|index| &search.steps[index as usize]).collect_vec();
        let explanation = format!(
            "No order that keeps each process's own gives every read its value. The longest stops before lines {}: \
             each of those finds another value, or overwrites one that a later read needs.",
            steps.iter().map(|step| get_line(step)).sorted().join(", ")
        );
        Some(build_anomaly(AnomalyKind::NotSequential, explanation, &steps))
    }))
}
