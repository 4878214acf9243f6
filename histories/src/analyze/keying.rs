//! Infers where a history's independent keys are, or reports that a setting is needed.

use super::infer::SAMPLE_SIZE;
use super::partition::Keying;
use crate::history::parse::entry::Function;
use crate::models::ModelSpec;
use crate::{Error, History, Model, Operation, Setting, Settings, Value};

pub(super) fn infer_keying(history: &History, settings: &Settings, spec: &ModelSpec) -> Result<Keying, Error> {
    let (operations, model) = (history.operations(), spec.model);
    let has_key_field = operations.iter().any(|operation| operation.key_offset != 0);
    if !spec.allows_keys && settings.independent == Some(true) {
        return Err(Error::without_line(format!("the model {model} has no independent keys"))
            .with_setting(Setting::Independent));
    } else if !spec.allows_keys || history.model_name.is_some() {
        return Ok(Keying::None);
    } else if settings.independent == Some(false) {
        return Ok(if has_key_field && model == Model::Kv { Keying::Field } else { Keying::None });
    }
    let is_read = |operation: &&Operation| {
        let takes_no_value =
            matches!(operation.function, Function::Read | Function::Get | Function::Drain | Function::Delete);
        (takes_no_value || operation.function.returns_element()) && model != Model::MultiRegister
    };
    let inputs = |reads: bool| -> Result<Vec<(Function, Value)>, Error> {
        let sample = operations.iter().filter(|operation| is_read(operation) == reads).take(SAMPLE_SIZE);
        sample.map(|operation| Ok((operation.function, history.input(operation)?))).collect()
    };
    let (reads, changes) = (inputs(true)?, inputs(false)?);
    let could_be_keyed = |(function, value): &(Function, Value)| match (value.as_pair(), function) {
        (Some([_, inner]), Function::Cas) => inner.as_pair().is_some(),
        (Some([_, inner]), _) if model == Model::MultiRegister => {
            inner.as_items().is_some_and(|steps| steps.iter().all(|step| step.as_items().is_some()))
        }
        (pair, _) => pair.is_some(),
    };
    let asks_for_a_key =
        |(_, value): &(Function, Value)| value.as_pair().is_some_and(|[_, input]| *input == Value::Nil);
    // A cas on a register of pairs has a pair as its expected value, so a first item that is neither a pair nor nil
    // suggests a key.
    let swaps_under_a_key = |(function, value): &(Function, Value)| {
        *function == Function::Cas
            && value.as_pair().is_some_and(|[key, _]| key.as_pair().is_none() && *key != Value::Nil)
    };
    let has_plain_values =
        !changes.iter().all(could_be_keyed) || changes.is_empty() && !reads.iter().any(asks_for_a_key);
    let is_requested = settings.independent == Some(true);
    if has_key_field && (has_plain_values || !is_requested && !reads.iter().any(asks_for_a_key)) {
        Ok(Keying::Field)
    } else if has_plain_values && !is_requested {
        Ok(Keying::None)
    } else if is_requested
        || reads.iter().any(asks_for_a_key)
        || changes.iter().any(swaps_under_a_key)
        || !spec.allows_pair_values
    {
        Ok(Keying::Pair)
    } else {
        Err(Error::without_line("each value is a pair, which may be a key and a value or one value")
            .with_setting(Setting::Independent))
    }
}
