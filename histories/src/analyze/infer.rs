//! Infers a history's model from its operations, or reports which setting is needed.

use crate::history::Timing;
use crate::history::parse::entry::Function;
use crate::models::ModelSpec;
use crate::settings::ConsistencyKind;
use crate::{Consistency, Error, History, Model, Outcome, Setting, Settings, Value};
use itertools::Itertools;
use strum::VariantNames;

/// The number of values of each function that inference examines. A later value that does not match the inferred model
/// is an error.
pub(super) const SAMPLE_SIZE: usize = 200;

/// The maximum number of function names that an error lists.
const MAX_LISTED_FUNCTIONS: usize = 12;

/// The functions that occur in a history, as a bit mask.
#[derive(Clone, Copy)]
struct FunctionSet(u64);

impl FunctionSet {
    fn has_any(self, functions: &[Function]) -> bool {
        functions.iter().any(|&function| self.0 & 1 << function as u8 != 0)
    }
}

pub(super) fn select_model(history: &History, settings: &Settings) -> Result<Model, Error> {
    let functions =
        FunctionSet(history.operations().iter().fold(0, |mask, operation| mask | 1 << operation.function as u8));
    let declared = settings.model.or(history.model_name.and_then(|name| name.parse().ok()));
    let model = match declared.map_or_else(|| infer_model(history, settings, functions), Ok)? {
        Model::Set if functions.has_any(&[Function::Remove, Function::Contains]) => Model::MutableSet,
        Model::Queue if settings.consistency == Some(Consistency::Linearizable) => Model::FifoQueue,
        model => model,
    };
    let spec = ModelSpec::find(model);
    let Some(operation) = history.operations().iter().find(|operation| !spec.has_function(operation.function)) else {
        return Ok(model);
    };
    let expected =
        spec.functions.iter().filter(|function| !matches!(function, Function::Missing | Function::Other)).join(", ");
    let message = match history.function(operation) {
        Value::Nil => format!("this operation has no `f`; the {model} model has {expected}"),
        function if declared.is_some() => {
            format!("the {model} model has no operation {}; it has {expected}", function.format_label())
        }
        _ => describe_unknown_workload(history),
    };
    Err(history.build_error_at(operation.offsets[0], message))
}

fn describe_unknown_workload(history: &History) -> String {
    let distinct = history.operations().iter().unique_by(|operation| operation.function);
    let unknown =
        history.operations().iter().filter(|operation| operation.function == Function::Other).take(10 * SAMPLE_SIZE);
    let names = distinct.chain(unknown).map(|operation| history.function(operation).format_label()).unique();
    let models = Model::VARIANTS.iter().filter(|&&name| name != "custom").join(", ");
    format!(
        "no model has all of this history's operations, which are {}. The models are {models}; a model file can describe another",
        names.take(MAX_LISTED_FUNCTIONS).join(", ")
    )
}

fn infer_model(history: &History, settings: &Settings, functions: FunctionSet) -> Result<Model, Error> {
    use Function::*;
    let by_function: [(&[Function], Model); 12] = [
        (&[Send, Assign, Subscribe], Model::Kafka),
        (&[Broadcast], Model::Broadcast),
        (&[Echo], Model::Echo),
        (&[Generate], Model::UniqueIds),
        (&[Remove, Contains], Model::MutableSet),
        (&[Enqueue, Dequeue], Model::Queue),
        (&[Push, Pop], Model::Stack),
        (&[Insert, Poll], Model::PriorityQueue),
        (&[Get, Put, Append], Model::Kv),
        (&[Acquire, Release], Model::Mutex),
        (&[Transfer], Model::Bank),
        (&[Inc], Model::IncRegister),
    ];
    let Some(&(_, model)) = by_function.iter().find(|(distinctive, _)| functions.has_any(distinctive)) else {
        return infer_model_from_values(history, settings);
    };
    let increments =
        history.operations().iter().filter(|operation| operation.function == Inc && operation.outcome == Outcome::Ok);
    let is_number = |value: Value| matches!(value.as_pair().map_or(&value, |[_, inner]| inner), Value::Int(_));
    let has_results = || {
        increments
            .take(SAMPLE_SIZE)
            .any(|inc| history.output(inc).is_ok_and(is_number) && history.output(inc) != history.input(inc))
    };
    Ok(match model {
        Model::IncRegister if !functions.has_any(&[Write, Cas]) && !has_results() => Model::Counter,
        Model::PriorityQueue if functions.has_any(&[Read]) => Model::MutableSet,
        model => model,
    })
}

/// Infers the model of a history whose functions several models have.
fn infer_model_from_values(history: &History, settings: &Settings) -> Result<Model, Error> {
    let operations = history.operations();
    let first_write = operations
        .iter()
        .map(|operation| operation.function)
        .find(|function| !matches!(function, Function::Read | Function::Other));
    let sample = |function| operations.iter().filter(move |operation| operation.function == function);
    let is_paired = |value: &Value| value.as_pair().is_some() && settings.independent != Some(false);
    let results = || -> Result<Vec<Value>, Error> {
        let reads = sample(Function::Read).filter(|read| read.outcome == Outcome::Ok).take(SAMPLE_SIZE / 10);
        let keyed = |read| Ok::<_, Error>(settings.independent == Some(true) || is_paired(&history.input(read)?));
        let results = reads.map(|read| {
            Ok(history.output(read)?).and_then(|value: Value| {
                Ok(if keyed(read)? { value.as_pair().map_or(Value::Nil, |pair| pair[1].clone()) } else { value })
            })
        });
        results.filter_ok(|value| *value != Value::Nil).collect()
    };
    let ambiguous = |models: &str| {
        Err(Error::without_line(format!("the operations fit both the models {models}")).with_setting(Setting::Model))
    };
    match first_write {
        Some(Function::Txn | Function::Missing) => infer_transaction_model(history, settings),
        Some(Function::Write)
            if is_transaction(
                &history.input(sample(Function::Write).next().expect("the first write is a `write`"))?,
            ) =>
        {
            infer_transaction_model(history, settings)
        }
        Some(Function::Write | Function::Add) if has_subkey_reads(history) => Ok(Model::Sequential),
        Some(Function::Write | Function::Cas | Function::Delete) => Ok(Model::Register),
        Some(_) => match &results()?[..] {
            // Without any read, repeated amounts indicate a counter rather than a set.
            [] => {
                let added: Vec<_> =
                    sample(Function::Add).take(SAMPLE_SIZE).map(|add| history.input(add)).try_collect()?;
                let is_number =
                    |value: &Value| matches!(value.as_pair().map_or(value, |[_, amount]| amount), Value::Int(_));
                Ok(if added.iter().all(is_number) && 2 * added.iter().unique().count() < added.len() {
                    Model::Counter
                } else {
                    Model::Set
                })
            }
            results if results.iter().all(|value| value.as_items().is_some()) => Ok(Model::Set),
            results if results.iter().all(|value| matches!(value, Value::Int(_))) => Ok(Model::Counter),
            _ => ambiguous("set and counter"),
        },
        None => match &results()?[..] {
            [] => Ok(Model::Register),
            results if results.iter().all(|value| matches!(value, Value::Map(_))) => Ok(Model::Bank),
            results if results.iter().all(|value| value.as_items().is_some()) => ambiguous("set and register"),
            results if results.contains(&Value::Int(0)) => ambiguous("counter and register"),
            _ => Ok(Model::Register),
        },
    }
}

/// Returns whether a read of some key `k` found subkeys such as `"k_0"`, as in Jepsen's `sequential` workload.
fn has_subkey_reads(history: &History) -> bool {
    let reads = history
        .operations()
        .iter()
        .filter(|operation| operation.function == Function::Read && operation.outcome == Outcome::Ok);
    reads.take(SAMPLE_SIZE / 10).any(|read| {
        match (history.input(read), history.output(read).as_ref().map(Value::as_pair)) {
            (Ok(Value::Int(_) | Value::Nil), Ok(Some([Value::Int(key), Value::List(subkeys)]))) => {
                subkeys.iter().filter_map(Value::name).any(|subkey| subkey.starts_with(&format!("{key}_")))
            }
            _ => false,
        }
    })
}

/// Infers a transactional model from the name of the first write. Elle's registers use `w` and have no independent
/// keys, while Knossos's use `write`.
fn infer_transaction_model(history: &History, settings: &Settings) -> Result<Model, Error> {
    let is_isolation = settings
        .consistency
        .map(|level| matches!(level.get_kind(), ConsistencyKind::Isolation | ConsistencyKind::Causal))
        .or((history.timing == Timing::Missing).then_some(true));
    let has_keys =
        settings.independent == Some(true) || history.operations().iter().any(|operation| operation.key_offset != 0);
    let is_plain = !has_keys && !matches!(settings.initial, Some(Value::Map(_)));
    for operation in history.operations() {
        let steps = history.input(operation)?;
        let mut names = steps
            .as_items()
            .unwrap_or_default()
            .iter()
            .map(|step| step.as_items().and_then(|parts| parts.first()?.name()));
        match names.find(|name| !matches!(name, Some("r" | "read"))) {
            None => {}
            Some(Some("append")) => return Ok(Model::ListAppend),
            Some(name) if is_isolation.unwrap_or(name == Some("w") && is_plain) => return Ok(Model::RwRegister),
            Some(_) => return Ok(Model::MultiRegister),
        }
    }
    // There are no writes, so the model is inferred from the values that were read.
    let reads_a_list = |step: &Value| matches!(step.as_items(), Some([_, _, Value::List(_)]));
    for operation in
        history.operations().iter().filter(|_| is_plain && is_isolation != Some(false) && settings.initial.is_none())
    {
        if history.output(operation)?.as_items().unwrap_or_default().iter().any(reads_a_list) {
            return Ok(Model::ListAppend);
        }
    }
    Ok(if is_isolation == Some(true) { Model::RwRegister } else { Model::MultiRegister })
}

/// Returns whether `value` is a list of steps such as `[:write :x 1]`, optionally paired with a key.
fn is_transaction(value: &Value) -> bool {
    let is_step = |step: &Value| matches!(step.as_items(), Some([function, _] | [function, _, _]) if matches!(function.name(), Some("r" | "w" | "read" | "write")));
    let is_list = |value: &Value| value.as_items().is_some_and(|steps| !steps.is_empty() && steps.iter().all(is_step));
    is_list(value) || value.as_pair().is_some_and(|[_, inner]| is_list(inner))
}
