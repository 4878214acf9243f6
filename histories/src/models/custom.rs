//! Checks a sequential model that the user supplies.

use crate::coverage::{Access, Coverage};
use crate::decision::KeySearch;
use crate::history::parse::entry::Function;
use crate::key_history::{KeyHistory, KeyResult};
use crate::linearize::{self, Sequential};
use crate::{Error, Operation, Outcome, Setting, Value};
use std::sync::Arc;

/// One operation of a history, without any independent key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct OperationValues {
    /// The `:f` field, without its colon or quotes. It is empty if the operation has none.
    pub function: Box<str>,
    /// A number that the operations of one process share. It is the `:process` field if that is a number.
    pub process: u32,
    /// The value of the invocation.
    pub input: Value,
    /// The value of the completion, or `None` if the outcome is unknown.
    pub output: Option<Value>,
}

/// A sequential specification that can read its operations from a history.
pub trait HistoryModel: Sequential {
    /// Converts an operation that did not fail. The error is shown with the operation's line.
    fn decode_operation(&self, operation: OperationValues) -> Result<Self::Op, String>;

    /// Describes `state` for an explanation.
    fn describe_state(&self, state: &Self::State) -> String;

    /// Returns the first error of a step, if steps can fail. It replaces the verdict.
    fn take_error(&self) -> Option<String> {
        None
    }
}

/// A model of your own, for [`analyze_with_model`](crate::analyze_with_model).
#[derive(Clone)]
pub struct CustomModel(pub(crate) Arc<CustomChecker>);

type CustomChecker = dyn Fn(&KeyHistory) -> Result<KeyResult, Error> + Send + Sync;

impl CustomModel {
    /// Creates the model. `build_model` is called for each key, with the [initial value](crate::Settings::initial) if one is given.
    pub fn new<M: HistoryModel>(
        build_model: impl Fn(Option<&Value>) -> Result<M, String> + Send + Sync + 'static,
    ) -> Self {
        CustomModel(Arc::new(move |key| {
            check_model(key, &build_model(key.settings.initial.as_ref()).map_err(Error::without_line)?)
        }))
    }
}

fn get_values(key: &KeyHistory, operation: &Operation) -> Result<OperationValues, Error> {
    let name = (operation.function != Function::Missing).then(|| key.history.function(operation));
    Ok(OperationValues {
        function: name
            .map(|name| name.name().map_or_else(|| name.to_string(), String::from))
            .unwrap_or_default()
            .into(),
        process: operation.process,
        input: key.get_invocation_value(operation)?,
        output: (operation.outcome == Outcome::Ok).then(|| key.get_output(operation)).transpose()?,
    })
}

fn check_model(key: &KeyHistory, model: &impl HistoryModel) -> Result<KeyResult, Error> {
    let calls = key.build_calls(|operation| {
        let op = model.decode_operation(get_values(key, operation)?);
        op.map_err(|cause| key.history.build_error_at(operation.offsets[0], cause).with_setting(Setting::Model))
    })?;
    let decision = linearize::search_order(model, &calls.calls, &(), &key.settings.limits);
    let is_replayable = linearize::is_replayable(model, &calls.calls, &decision);
    let replay_error =
        (!is_replayable).then(|| "the model's step gave two results for the same state and operation".into());
    model.take_error().or(replay_error).map_or(Ok(()), |cause| Err(Error::without_line(cause)))?;
    let describe_state = |state: &_, _: &_| crate::value::truncate_text(model.describe_state(state), 400);
    let result = KeySearch { key, model, calls: &calls, describe_state: &describe_state }.convert_decision(decision);
    // The model alone knows which operations observe the state, so any acknowledged one may.
    let accesses = calls.calls.iter().zip(&calls.operations).map(|(call, &operation)| {
        let is_read = model.is_read_only(&call.op) || operation.function.is_read();
        (operation, if is_read { Access::Read } else { Access::ConditionalWrite })
    });
    Ok(KeyResult { coverage: Some(Coverage::measure_key(accesses)), ..result })
}
