//! Rejects an inferred register model whose reads and writes have different shapes, such as sets read and numbers
//! written. Such a history is from a different workload, not a faulty register.

use crate::history::parse::entry::Function;
use crate::key_history::KeyHistory;
use crate::settings::Model;
use crate::{Error, History, Operation, Outcome, Setting, Value};
use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
enum ValueShape {
    #[strum(to_string = "single values")]
    Scalar,
    #[strum(to_string = "lists")]
    List,
    #[strum(to_string = "sets")]
    Set,
    #[strum(to_string = "maps")]
    Map,
}

/// Returns the shape of `value`, or `None` for nil, which matches every shape.
fn get_shape(value: &Value) -> Option<ValueShape> {
    match value {
        Value::Nil => None,
        Value::List(_) => Some(ValueShape::List),
        Value::Set(_) => Some(ValueShape::Set),
        Value::Map(_) => Some(ValueShape::Map),
        _ => Some(ValueShape::Scalar),
    }
}

/// Returns the values that `operation` read or wrote, each with whether it was written.
fn list_values(key: &KeyHistory, model: Model, operation: &Operation) -> Result<Vec<(bool, Value)>, Error> {
    let is_ok = operation.outcome == Outcome::Ok;
    if model != Model::Register {
        let steps = super::multi_register::get_steps(key, operation)?;
        return Ok(steps.into_iter().map(|(is_write, _, value)| (is_write, value)).collect());
    }
    Ok(match operation.function {
        Function::Read if is_ok => vec![(false, key.get_output(operation)?)],
        Function::Write => vec![(true, key.get_written_value(operation)?)],
        Function::Cas => Vec::from_iter(key.get_cas_values(operation).ok().map(|[_, new]| (true, new))),
        _ => Vec::new(),
    })
}

/// Returns an error if values were both read and written, and no read has the shape of any written value.
pub(crate) fn validate_shapes<'a>(
    history: &History,
    model: Model,
    keys: impl Iterator<Item = &'a KeyHistory<'a>>,
) -> Result<(), Error> {
    let (mut read_shapes, mut written_shapes, mut first_read) = (BTreeSet::new(), BTreeSet::new(), None);
    for key in keys {
        for operation in key.iter() {
            // The checker has accepted every value that it needs, so one that cannot be parsed is irrelevant.
            for (is_write, value) in list_values(key, model, operation).unwrap_or_default() {
                let Some(shape) = get_shape(&value) else { continue };
                if is_write {
                    written_shapes.insert(shape);
                } else {
                    read_shapes.insert(shape);
                    first_read.get_or_insert((operation.offsets[1], shape));
                }
            }
            if !read_shapes.is_disjoint(&written_shapes) {
                return Ok(());
            }
        }
    }
    let (Some((offset, read_shape)), Some(written_shape)) = (first_read, written_shapes.first()) else { return Ok(()) };
    let candidates = match model {
        Model::Register => "comments, sequential and set (which needs `add` operations)",
        _ => "list-append (which needs `append` steps)",
    };
    let cause = format!(
        "reads return {read_shape} but writes store {written_shape}, so the inferred model {model} does not fit. \
         The candidates are {model} (to check it anyway), {candidates}"
    );
    Err(history.build_error_at(offset, cause).with_setting(Setting::Model))
}
