//! Checks linearizability of a set with `add`, `remove`, `contains` and `read`.
//!
//! Only a read involves several elements. Without one, each element is a register of its own.

use super::persistent_array::PersistentArrays;
use super::total_queue::get_initial_elements;
use crate::decision::KeySearch;
use crate::history::parse::entry::Function;
use crate::key_history::{Calls, KeyHistory, KeyResult, ValueInterner};
use crate::linearize::{self, Call, Sequential, register};
use crate::{Error, Operation, Value};
use itertools::Itertools;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Op {
    /// An operation on one element, with the flags that say whether the element is present before it, if that is known,
    /// and after it.
    Element(u32, Option<bool>, bool),
    /// A read, with its index among the reads.
    Read(u32),
    /// An operation that has failed, or a read without a result.
    Nothing,
}

/// Returns the operation on the register of one element.
#[inline]
fn build_register_op(before: Option<bool>, after: bool) -> register::Op {
    match before {
        None => register::Op::Write(after.into()),
        Some(before) if before == after => register::Op::Read(after.into()),
        Some(before) => register::Op::Cas(before.into(), after.into()),
    }
}

/// The sequential specification of the whole set. A state is a version of an array of flags, and the number that are set.
struct SetModel {
    flags: PersistentArrays,
    initial: (u32, usize),
    /// The sorted ids of the elements of each read.
    reads: Vec<Box<[u32]>>,
}

impl Sequential for SetModel {
    type State = (u32, usize);
    type Op = Op;

    fn initial(&self) -> (u32, usize) {
        self.initial
    }

    fn step(&self, &state @ (version, size): &(u32, usize), op: &Op) -> Option<(u32, usize)> {
        match *op {
            Op::Read(index) => {
                let elements = &self.reads[index as usize];
                (elements.len() == size
                    && elements.is_sorted_by(|left, right| left < right)
                    && elements.iter().all(|&id| self.flags.get(version, id) == 1))
                .then_some(state)
            }
            Op::Element(id, expected, after) => match self.flags.get(version, id) == 1 {
                before if expected == Some(!before) => None,
                before if before == after => Some(state),
                before => {
                    Some((self.flags.set(version, id, after.into()), size + usize::from(after) - usize::from(before)))
                }
            },
            Op::Nothing => Some(state),
        }
    }

    fn is_read_only(&self, op: &Op) -> bool {
        !matches!(*op, Op::Element(_, before, after) if before != Some(after))
    }

    fn estimate_heap_bytes(&self, _: &(u32, usize)) -> usize {
        self.flags.estimate_version_bytes()
    }
}

/// Returns the element of `operation`, and its boolean result if it has one. That is the completion's value, or its second
/// item.
fn get_element_and_result(key: &KeyHistory, operation: &Operation) -> Result<(Value, Option<bool>), Error> {
    let input = key.get_input(operation)?;
    Ok(match operation.acknowledged().map(|_| key.get_output(operation)).transpose()? {
        Some(Value::Bool(result)) if !matches!(input, Value::Bool(_)) => (input, Some(result)),
        Some(ref output)
            if let Some([element, Value::Bool(result)]) = output.as_pair()
                && (*output != input || operation.function == Function::Contains) =>
        {
            (element.clone(), Some(*result))
        }
        _ => (input, None),
    })
}

fn decode_operation(
    key: &KeyHistory,
    operation: &Operation,
    elements: &mut ValueInterner,
    reads: &mut Vec<Box<[u32]>>,
) -> Result<Op, Error> {
    if !key.may_take_effect(operation) {
        return Ok(Op::Nothing);
    } else if operation.function == Function::Read {
        let ids = key.get_output_items(operation)?.into_iter().map(|element| elements.intern(element));
        reads.push(ids.sorted_unstable().collect());
        return Ok(Op::Read(reads.len() as u32 - 1));
    }
    let (element, result) = get_element_and_result(key, operation)?;
    let flag = operation.function != Function::Remove;
    let (before, after) = match (operation.function, result) {
        (Function::Contains, Some(is_present)) => (Some(is_present), is_present),
        (Function::Contains, None) => {
            return Err(key.build_type_error(
                operation,
                "true, false or an [element boolean] pair",
                &key.get_output(operation)?,
            ));
        }
        (_, None) => (None, flag),
        (_, Some(has_changed)) => (Some(flag != has_changed), flag),
    };
    Ok(Op::Element(elements.intern(element), before, after))
}

/// The bounds on when an element is present, if it is added once and removed at most once.
#[derive(Clone, Copy)]
struct Lifetime {
    add_start: u64,
    present_from: u64,
    present_until: u64,
    removal_end: u64,
    /// The numbers of removals and of adds.
    write_counts: [u8; 2],
}

impl Lifetime {
    const EMPTY: Lifetime = Lifetime {
        add_start: 0,
        present_from: u64::MAX,
        present_until: 0,
        removal_end: u64::MAX,
        write_counts: [0; 2],
    };

    /// Adds a `call` that is not a read of an absent element.
    fn add_call(&mut self, call: Call<register::Op>) {
        self.present_from = self.present_from.min(call.get_deadline());
        self.present_until = self.present_until.max(call.invoked);
        let Some(flag) = call.op.get_written_value() else { return };
        self.write_counts[flag as usize] = self.write_counts[flag as usize].saturating_add(1);
        if flag == 1 { self.add_start = call.invoked } else { self.removal_end = call.get_deadline() }
    }

    /// Returns whether the calls so far are certainly valid.
    fn is_consistent(&self) -> bool {
        let is_ordered = self.add_start < self.present_from && self.present_until <= self.removal_end;
        let is_never_present = self.write_counts == [0, 0] && self.present_from == u64::MAX;
        is_never_present || matches!(self.write_counts, [0 | 1, 1]) && is_ordered
    }

    /// Returns whether the element is certainly present throughout `call`.
    fn covers_call(&self, call: Call<register::Op>) -> bool {
        self.present_from < call.invoked && (self.write_counts[0] == 0 || call.get_deadline() < self.present_until)
    }
}

/// Checks each element's register, and stops at the first that is not valid. The first `initial_count` elements are present.
fn check_elements(key: &KeyHistory, ops: &[Op], elements: &ValueInterner, initial_count: u32) -> KeyResult {
    // A register starts at 0, so the flag of an initial element is inverted.
    let get_inversion = |id: u32| u32::from(id < initial_count);
    let element_calls = ops.iter().zip(key.iter()).filter_map(|(&op, operation)| {
        let Op::Element(id, before, after) = op else { return None };
        let is_inverted = id < initial_count;
        let op = build_register_op(before.map(|before| before != is_inverted), after != is_inverted);
        Some((id, Call { op, invoked: operation.invoked(), returned: operation.acknowledged() }, operation))
    });
    let mut lifetimes = vec![Lifetime::EMPTY; elements.values.len()];
    let finds_absent = |(_, call, _): &(u32, Call<register::Op>, &Operation)| call.op == register::Op::Read(0);
    element_calls
        .clone()
        .filter(|item| !finds_absent(item))
        .for_each(|(id, call, _)| lifetimes[id as usize].add_call(call));
    let mut needs_search = lifetimes.iter().map(|lifetime| !lifetime.is_consistent()).collect_vec();
    for (id, call, _) in element_calls.clone().filter(finds_absent) {
        needs_search[id as usize] |= lifetimes[id as usize].covers_call(call);
    }
    let by_element =
        element_calls.filter(|&(id, ..)| needs_search[id as usize]).sorted_by_key(|&(id, ..)| id).collect_vec();
    for items in by_element.chunk_by(|left, right| left.0 == right.0) {
        let (id, (calls, operations)) =
            (items[0].0, items.iter().map(|&(_, call, operation)| (call, operation)).unzip());
        let (own, inversion) = (Calls { calls, operations }, get_inversion(id));
        let describe_state = |&flag: &u32, _: &register::Op| {
            format!(
                "{} {}",
                elements.get_value(id).format_truncated(),
                if flag != inversion { "present" } else { "absent" }
            )
        };
        let search = KeySearch { key, model: &register::Register, calls: &own, describe_state: &describe_state };
        let result = search.convert_decision(register::check(&own.calls, &key.settings.limits));
        if result.stop.is_some() || !result.anomalies.is_empty() {
            // The prefix is that of one element, not of the whole set.
            let anomalies =
                result.anomalies.into_iter().map(|anomaly| crate::Anomaly { prefix: None, ..anomaly }).collect();
            return KeyResult { anomalies, ..result };
        }
    }
    KeyResult::default()
}

pub(super) fn check_mutable_set(key: &KeyHistory) -> Result<KeyResult, Error> {
    let mut elements = ValueInterner::default();
    // Unused capacity is never resident, whereas each reallocation would leave a resident block behind.
    elements.values.reserve(key.operations.len());
    get_initial_elements(key)?.iter().for_each(|element| _ = elements.intern(element.clone()));
    let initial_count = elements.values.len();
    let (mut ops, mut reads) = (Vec::with_capacity(key.operations.len()), Vec::new());
    for operation in key.iter() {
        ops.push(decode_operation(key, operation, &mut elements, &mut reads)?);
    }
    let result = check_elements(key, &ops, &elements, initial_count as u32);
    if !result.anomalies.is_empty() || reads.is_empty() {
        return Ok(result);
    }
    let mut ops = ops.into_iter().filter(|&op| op != Op::Nothing);
    let calls = key.build_calls(|_| Ok(ops.next().unwrap_or(Op::Nothing)))?;
    let (flags, version) =
        PersistentArrays::new((0..elements.values.len()).map(|id| u32::from(id < initial_count)).collect());
    let model = SetModel { flags, initial: (version, initial_count), reads };
    let describe_state = |&(version, _): &<SetModel as Sequential>::State, &op: &Op| {
        let describe = |id: u32| {
            let is_present = model.flags.get(version, id) == 1;
            let differs = match op {
                Op::Read(index) => model.reads[index as usize].binary_search(&id).is_ok() != is_present,
                op => matches!(op, Op::Element(element, ..) if element == id),
            };
            differs.then(|| {
                format!(
                    "{} {}",
                    elements.get_value(id).format_truncated(),
                    if is_present { "present" } else { "absent" }
                )
            })
        };
        let differences = (0..elements.values.len() as u32).filter_map(describe).take(6).join(", ");
        if differences.is_empty() { "each element once".into() } else { differences }
    };
    let search = KeySearch { key, model: &model, calls: &calls, describe_state: &describe_state };
    Ok(search.convert_decision(linearize::check(&model, &calls.calls, &key.settings.limits)))
}
