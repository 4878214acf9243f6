//! Checks several registers that are read and written together, in transactions such as `[[:read :x 1] [:write :y
//! 2]]`.

use super::persistent_array::PersistentArrays;
use super::register_transactions::{Access, RegisterTransactions};
use crate::coverage::{self, Coverage};
use crate::decision::KeySearch;
use crate::key_history::{Calls, KeyHistory, KeyResult, ValueInterner};
use crate::linearize::{self, Sequential};
use crate::{Error, Operation, Outcome, Value};
use itertools::Itertools;

/// The value of a register that may have any value.
const UNKNOWN_VALUE: u32 = u32::MAX;

/// The sequential specification of the registers. A state is a version of a persistent array of their values.
struct MultiRegisterModel {
    arrays: PersistentArrays,
    initial: u32,
    register_count: usize,
}

impl Sequential for MultiRegisterModel {
    type State = u32;
    type Op = Vec<Access>;

    fn initial(&self) -> u32 {
        self.initial
    }

    fn step(&self, &state: &u32, accesses: &Vec<Access>) -> Option<u32> {
        accesses.iter().try_fold(state, |state, &Access { is_write, register, value }| match is_write {
            true => Some(self.arrays.set(state, register, value)),
            false => match self.arrays.get(state, register) {
                UNKNOWN_VALUE => Some(self.arrays.set(state, register, value)),
                actual => (actual == value).then_some(state),
            },
        })
    }

    fn is_read_only(&self, accesses: &Vec<Access>) -> bool {
        accesses.iter().all(|access| !access.is_write)
    }

    fn build_unknown_state(&self) -> Option<u32> {
        Some(self.arrays.add_version(vec![UNKNOWN_VALUE; self.register_count]))
    }

    fn estimate_heap_bytes(&self, _: &u32) -> usize {
        self.arrays.estimate_version_bytes()
    }
}

pub(crate) fn check_multi_register(key: &KeyHistory) -> Result<KeyResult, Error> {
    let (mut registers, mut values) = (ValueInterner::default(), ValueInterner::default());
    let mut calls: Calls<Vec<Access>> = key.build_calls(|operation| {
        let steps = get_steps(key, operation)?.into_iter();
        Ok(steps
            .map(|(is_write, register, value)| Access {
                is_write,
                register: registers.intern(register),
                value: values.intern(value),
            })
            .collect())
    })?;
    let coverage = Some(measure_coverage(&calls, registers.values.len()));
    // An unacknowledged transaction none of whose writes was read cannot explain any result, so it is dropped.
    let reads = calls.calls.iter().flat_map(|call| &call.op).filter(|access| !access.is_write);
    let read: foldhash::HashSet<_> = reads.map(|access| (access.register, access.value)).collect();
    for call in calls.calls.iter_mut().filter(|call| call.returned.is_none()) {
        if call.op.iter().all(|access| !read.contains(&(access.register, access.value))) {
            call.op.clear();
        }
    }
    let initial = registers.values.iter().map(|register| {
        // JSON object keys are strings, so "x" also names :x, and "1" names 1.
        values.intern(match &key.settings.initial {
            Some(Value::Map(entries)) => {
                let exact = entries.iter().find(|(name, _)| name == register);
                exact
                    .or_else(|| entries.iter().find(|(name, _)| name.format_label() == register.format_label()))
                    .map(|(_, value)| value.clone())
                    .unwrap_or_default()
            }
            same_for_all => same_for_all.clone().unwrap_or_default(),
        })
    });
    let heuristics = RegisterTransactions { calls: &calls.calls, initial: initial.collect() };
    let (arrays, initial) = PersistentArrays::new(heuristics.initial.clone());
    let model = MultiRegisterModel { arrays, initial, register_count: registers.values.len() };
    let decision = linearize::check_with_heuristics(&model, &calls.calls, &heuristics, &key.settings.limits);
    let describe_state = |&state: &<MultiRegisterModel as Sequential>::State, accesses: &Vec<Access>| {
        let read = accesses.iter().filter(|access| !access.is_write).map(|access| access.register).unique().take(8);
        let held = read
            .map(|register| {
                format!(
                    "{} at {}",
                    registers.get_value(register).format_truncated(),
                    values.get_value(model.arrays.get(state, register)).format_truncated()
                )
            })
            .join(", ");
        let hint = if key.settings.initial.is_none() && held.contains(" at nil") {
            " (registers start as nil unless --initial says otherwise)"
        } else {
            ""
        };
        format!("{held}{hint}")
    };
    let result =
        KeySearch { key, model: &model, calls: &calls, describe_state: &describe_state }.convert_decision(decision);
    Ok(KeyResult { coverage, ..result })
}

/// Measures each of the `register_count` registers as a key of its own.
fn measure_coverage(calls: &Calls<Vec<Access>>, register_count: usize) -> Coverage {
    let mut accesses_by_register = vec![Vec::new(); register_count];
    for (call, &operation) in calls.calls.iter().zip(&calls.operations) {
        for access in &call.op {
            let kind = if access.is_write { coverage::Access::Write } else { coverage::Access::Read };
            accesses_by_register[access.register as usize].push((operation, kind));
        }
    }
    accesses_by_register.iter().map(|accesses| Coverage::measure_key(accesses.iter().copied())).sum()
}

/// One step of a transaction, as `(is_write, register, value)`.
type Step = (bool, Value, Value);

/// Returns the steps of `operation` with the results of its reads. The reads of an unacknowledged operation are
/// omitted.
pub(crate) fn get_steps(key: &KeyHistory, operation: &Operation) -> Result<Vec<Step>, Error> {
    let mut invoked = parse_steps(key, operation, key.get_input(operation)?, false)?;
    let output = if operation.outcome == Outcome::Ok { key.get_output(operation)? } else { Value::Nil };
    if output == Value::Nil {
        if operation.outcome == Outcome::Ok && invoked.iter().any(|(is_write, ..)| !is_write) {
            return Err(key
                .history
                .build_error_at(operation.offsets[1], "this completion lacks the results of its reads"));
        }
        invoked.retain(|(is_write, ..)| *is_write);
        return Ok(invoked);
    }
    let completed = parse_steps(key, operation, output, true)?;
    let agree = |(invoked_step, completed_step): (&Step, &Step)| {
        invoked_step.0 == completed_step.0
            && invoked_step.1 == completed_step.1
            && (!invoked_step.0 || invoked_step.2 == completed_step.2)
    };
    match invoked.len() == completed.len() && invoked.iter().zip(&completed).all(agree) {
        true => Ok(completed),
        false => {
            Err(key.history.build_error_at(operation.offsets[1], "this completion has other steps than its invocation"))
        }
    }
}

/// Parses a list of steps. Unless `has_results` is true, a read may omit its value.
fn parse_steps(key: &KeyHistory, operation: &Operation, list: Value, has_results: bool) -> Result<Vec<Step>, Error> {
    let build_error =
        || key.build_type_error(operation, "a list of [read register value] and [write register value]", &list);
    let steps = list.as_items().ok_or_else(build_error)?.iter().map(|step| match step.as_items() {
        Some([function, register, value]) if let Some(function @ ("r" | "read" | "w" | "write")) = function.name() => {
            Ok((function.starts_with('w'), register.clone(), value.clone()))
        }
        Some([function, register]) if matches!(function.name(), Some("r" | "read")) => match has_results {
            true => {
                Err(key.history.build_error_at(operation.offsets[1], "this completion lacks the results of its reads"))
            }
            false => Ok((false, register.clone(), Value::Nil)),
        },
        _ => Err(build_error()),
    });
    steps.collect()
}
