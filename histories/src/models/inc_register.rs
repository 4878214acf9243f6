//! Checks linearizability of an integer register that also has `inc`. An `inc` may return the new value, or the old one.

use super::counter::{get_amount, get_initial_sum};
use crate::coverage::{Access, Coverage};
use crate::decision::KeySearch;
use crate::history::parse::entry::Function;
use crate::key_history::{KeyHistory, KeyResult};
use crate::linearize::{self, Decision, Sequential};
use crate::{Error, Operation, Value};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Op {
    Read(i128),
    Write(i128),
    Cas(i128, i128),
    /// An increment, with its amount and its result.
    Inc(i128, Option<i128>),
}

struct IncRegister {
    initial: i128,
    returns_old_value: bool,
}

impl Sequential for IncRegister {
    type State = i128;
    type Op = Op;

    fn initial(&self) -> i128 {
        self.initial
    }

    fn step(&self, &value: &i128, op: &Op) -> Option<i128> {
        match *op {
            Op::Read(seen) => (seen == value).then_some(value),
            Op::Write(new) => Some(new),
            Op::Cas(old, new) => (old == value).then_some(new),
            Op::Inc(amount, result) => {
                let expected = if self.returns_old_value { value } else { value + amount };
                result.is_none_or(|result| result == expected).then_some(value + amount)
            }
        }
    }

    fn is_read_only(&self, op: &Op) -> bool {
        matches!(op, Op::Read(_))
    }
}

/// Returns the integer that `operation` was acknowledged with, if it is an `inc`.
fn get_increment_result(key: &KeyHistory, operation: &Operation) -> Option<i64> {
    let output =
        operation.acknowledged().filter(|_| operation.function == Function::Inc).map(|_| key.get_output(operation));
    if let Some(Ok(Value::Int(result))) = output { Some(result) } else { None }
}

pub(super) fn check_inc_register(key: &KeyHistory) -> Result<KeyResult, Error> {
    // If every acknowledgement repeats its invocation's amount, none is a result.
    let has_results = key.iter().any(|operation| {
        let result = get_increment_result(key, operation).map(Value::Int);
        result.is_some() && result != key.get_invocation_value(operation).ok()
    });
    let calls = key.build_calls(|operation| {
        let to_integer = |value| match value {
            Value::Nil => Ok(0),
            Value::Int(number) => Ok(i128::from(number)),
            other => Err(key.build_type_error(operation, "an integer", &other)),
        };
        Ok(match operation.function {
            Function::Read => Op::Read(to_integer(key.get_output(operation)?)?),
            Function::Write => Op::Write(to_integer(key.get_written_value(operation)?)?),
            Function::Cas => {
                let [old, new] = key.get_cas_values(operation)?;
                Op::Cas(to_integer(old)?, to_integer(new)?)
            }
            _ => {
                let result = get_increment_result(key, operation).filter(|_| has_results);
                Op::Inc(get_amount(key, operation)?.into(), result.map(i128::from))
            }
        })
    })?;
    let (initial, limits) = (get_initial_sum(key)?, &key.settings.limits);
    let check = |returns_old_value| {
        let model = IncRegister { initial, returns_old_value };
        (linearize::check(&model, &calls.calls, limits), model)
    };
    let get_progress = |decision: &Decision| match decision {
        Decision::Violated(violation) => violation.prefix.len(),
        Decision::Unknown(_) => usize::MAX - 1,
        Decision::Linearizable(_) => usize::MAX,
    };
    let by_new_value = check(false);
    let by_old_value = (has_results && get_progress(&by_new_value.0) < usize::MAX).then(|| check(true));
    let (decision, model) =
        by_old_value.filter(|old| get_progress(&old.0) > get_progress(&by_new_value.0)).unwrap_or(by_new_value);
    let search = KeySearch { key, model: &model, calls: &calls, describe_state: &|state, _| state.to_string() };
    let result = search.convert_decision(decision);
    let accesses = calls.calls.iter().zip(&calls.operations).map(|(call, &operation)| match call.op {
        Op::Read(_) => (operation, Access::Read),
        Op::Write(_) | Op::Inc(_, None) => (operation, Access::Write),
        Op::Cas(..) | Op::Inc(..) => (operation, Access::ConditionalWrite),
    });
    let note = has_results.then(|| {
        format!("An inc is taken to return the {} value.", if model.returns_old_value { "old" } else { "new" })
    });
    Ok(KeyResult { note, coverage: Some(Coverage::measure_key(accesses)), ..result })
}
