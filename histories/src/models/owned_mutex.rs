//! Checks a lock that only its owner may release, and that the owner may or may not acquire again.

use crate::decision::KeySearch;
use crate::history::parse::entry::Function;
use crate::key_history::{KeyHistory, KeyResult, ValueInterner};
use crate::linearize::{self, Sequential, register};
use crate::{Error, Operation, Setting, Value};
use foldhash::HashMap;

/// The sequential specification of a reentrant lock. A state is the owner, or 0, and the number of times it holds the lock.
struct ReentrantMutex;

impl Sequential for ReentrantMutex {
    type State = (u32, u32);
    /// An acquire is a cas from 0 to the client, and a release is the reverse.
    type Op = register::Op;

    fn initial(&self) -> (u32, u32) {
        (0, 0)
    }

    fn step(&self, &(owner, depth): &(u32, u32), op: &register::Op) -> Option<(u32, u32)> {
        match *op {
            register::Op::Cas(0, client) => (depth == 0 || owner == client).then_some((client, depth + 1)),
            op => {
                (op.get_required_value() == Some(owner)).then(|| if depth == 1 { (0, 0) } else { (owner, depth - 1) })
            }
        }
    }
}

/// Returns the client that the value of `operation` names: its field `client` or `owner`.
fn find_named_client(key: &KeyHistory, operation: &Operation) -> Option<Value> {
    let values = [key.get_output(operation), key.get_invocation_value(operation)].into_iter().flatten();
    values.filter_map(|value| value.get_field("client").or(value.get_field("owner")).cloned()).next()
}

fn check_owned_mutex(key: &KeyHistory, is_reentrant: bool) -> Result<KeyResult, Error> {
    if key.settings.initial.as_ref().is_some_and(|initial| *initial != Value::Bool(false)) {
        return Err(Error::without_line("a lock with owners must start free").with_setting(Setting::Initial));
    }
    let named_clients: HashMap<_, _> =
        key.iter().filter_map(|operation| Some((operation.process, find_named_client(key, operation)?))).collect();
    let (mut owners, mut process_owners) = (ValueInterner::default(), HashMap::default());
    owners.intern(Value::Nil);
    let calls = key.build_calls(|operation| {
        key.get_conditional_result(operation)?;
        let name = match named_clients.get(&operation.process) {
            Some(client) => find_named_client(key, operation).unwrap_or_else(|| client.clone()),
            None if named_clients.is_empty() => key.get_invocation_value(operation)?,
            None => Value::Nil,
        };
        let owner = match name {
            Value::Nil => *process_owners.entry(operation.process).or_insert_with(|| {
                let name = key.history.get_field(operation, "process").unwrap_or(Value::Int(operation.process.into()));
                owners.intern(Value::Atom(format!("process {}", name.format_label()).into()))
            }),
            name => owners.intern(name),
        };
        Ok(if operation.function == Function::Acquire {
            register::Op::Cas(0, owner)
        } else {
            register::Op::Cas(owner, 0)
        })
    })?;
    let (calls, limits) = (&calls, &key.settings.limits);
    let describe_lock = |owner: u32| match owner {
        0 => "the lock free".into(),
        _ => format!("the lock held by {}", owners.get_value(owner).format_label()),
    };
    Ok(if is_reentrant {
        KeySearch { key, model: &ReentrantMutex, calls, describe_state: &|state, _| describe_lock(state.0) }
            .convert_decision(linearize::check(&ReentrantMutex, &calls.calls, limits))
    } else {
        KeySearch { key, model: &register::Register, calls, describe_state: &|&owner, _| describe_lock(owner) }
            .convert_decision(register::check(&calls.calls, limits))
    })
}

pub(super) fn check_owner_aware_mutex(key: &KeyHistory) -> Result<KeyResult, Error> {
    check_owned_mutex(key, false)
}

pub(super) fn check_reentrant_mutex(key: &KeyHistory) -> Result<KeyResult, Error> {
    check_owned_mutex(key, true)
}
