//! Checks registers and mutexes, by converting their operations to calls on one register.

mod explain;

use crate::decision::KeySearch;
use crate::history::parse::entry::Function;
use crate::key_history::{KeyHistory, KeyResult, ValueInterner};
use crate::linearize::register::{self, Op};
use crate::{Anomaly, AnomalyKind, Error, Operation, Value};
use explain::{Explainer, collect_evidence};
use itertools::Itertools;

pub(crate) fn check_register(key: &KeyHistory) -> Result<KeyResult, Error> {
    check_normalized_register(key, key.settings.initial.clone().unwrap_or_default(), |value| value)
}

/// Checks a register that starts at `initial`, comparing values after applying `normalize`.
pub(crate) fn check_normalized_register(
    key: &KeyHistory,
    initial: Value,
    normalize: impl Fn(Value) -> Value,
) -> Result<KeyResult, Error> {
    let mut values = ValueInterner::default();
    values.intern(normalize(initial));
    let mut decode = |operation: &Operation| {
        Ok(match operation.function {
            Function::Read | Function::Get => Op::Read(values.intern(normalize(key.get_output(operation)?))),
            Function::Cas => {
                let [old, new] = key.get_cas_values(operation)?;
                Op::Cas(values.intern(normalize(old)), values.intern(normalize(new)))
            }
            _ => Op::Write(values.intern(normalize(key.get_written_value(operation)?))),
        })
    };
    let calls = key.build_calls(&mut decode)?;
    let decision = register::check(&calls.calls, &key.settings.limits);
    let describe_state = |&value: &u32, _: &Op| format!("the value {}", values.get_value(value).format_truncated());
    let search = KeySearch { key, model: &register::Register, calls: &calls, describe_state: &describe_state };
    Ok(search.classify_decision(decision, |violation, _| {
        let failed = key.iter().filter(|operation| {
            key.has_failed(operation) && matches!(operation.function, Function::Write | Function::Put | Function::Cas)
        });
        let wrote = |operation: &Operation, value: &Value| match key.get_input(operation) {
            Ok(input) if operation.function == Function::Cas => input.as_pair().is_some_and(|[_, new]| new == value),
            input => input.is_ok_and(|input| normalize(input) == *value),
        };
        let culprit = calls.calls[violation.culprit];
        let failed_writer = culprit.op.get_required_value().and_then(|value| {
            failed.rev().find(|operation| {
                operation.invoked() < culprit.get_deadline() && wrote(operation, values.get_value(value))
            })
        });
        Explainer { key, calls: &calls, values: &values, violation, failed_writer }.explain_anomaly()
    }))
}

/// Checks a mutex as a register that `acquire` changes from 0 to 1, and `release` from 1 to 0.
pub(crate) fn check_mutex(key: &KeyHistory) -> Result<KeyResult, Error> {
    let starts_held = match &key.settings.initial {
        None | Some(Value::Bool(false)) => false,
        Some(Value::Bool(true)) => true,
        Some(initial) => return Err(Error::from_initial_value("a mutex", "true (held) or false", initial)),
    };
    let calls = key.build_calls(|operation| {
        key.get_conditional_result(operation)?;
        Ok(if (operation.function == Function::Acquire) != starts_held { Op::Cas(0, 1) } else { Op::Cas(1, 0) })
    })?;
    let describe_state =
        |&flag: &u32, _: &Op| format!("the lock {}", if (flag == 1) != starts_held { "held" } else { "free" });
    let search = KeySearch { key, model: &register::Register, calls: &calls, describe_state: &describe_state };
    Ok(search.classify_decision(register::check(&calls.calls, &key.settings.limits), |violation, _| {
        let culprit = calls.operations[violation.culprit];
        let (state, opposite) = if culprit.function == Function::Acquire { ("held", "release") } else { ("free", "acquire") };
        let explanation = format!(
            "The {} on line {} succeeded while the lock was {state}: every {opposite} that had begun and may have happened is needed for an earlier {}.",
            culprit.function,
            key.history.get_line_number(culprit.offsets[1]), culprit.function);
        let holder = violation.prefix.last().map(|&index| calls.operations[index]);
        let is_reentry = culprit.function == Function::Acquire && holder.is_some_and(|holder| holder.process == culprit.process);
        let explanation = explanation + if is_reentry { " If a process may acquire a lock that it holds, the model is reentrant-mutex." } else { "" };
        let last_calls = violation.prefix.iter().rev().take(2).copied();
        Anomaly::new(AnomalyKind::NotLinearizable, explanation, collect_evidence(key, &calls, &last_calls.chain([violation.culprit]).collect_vec()))
    }))
}
