//! Runs a user's sequential model, which is written in Lua. The script has no access to files, the network or the clock.

use super::lua_values::{from_lua, to_lua};
use anyhow::{Result, anyhow};
use foldhash::HashMap;
use foldhash::fast::{FixedState, RandomState};
use indexmap::IndexSet;
use itertools::Itertools;
use mlua::chunk::ChunkMode;
use mlua::{Function, HookTriggers, Lua, LuaOptions, MultiValue, StdLib, Table, VmState};
use splitvote_checker::cli::input_file;
use splitvote_histories::linearize::Sequential;
use splitvote_histories::{CustomModel, HistoryModel, OperationValues, Value};
use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, Hash, Hasher};
use std::path::Path;
use std::rc::Rc;

/// The number of instructions between two checks of a call's budget.
const INSTRUCTIONS_PER_CHECK: u32 = 100_000;
/// The maximum number of instructions in one call of the script.
const MAX_INSTRUCTIONS: u32 = 100_000_000;
/// The maximum memory of one interpreter.
const MAX_INTERPRETER_BYTES: usize = 256 << 20;

/// The estimated size at which the cache of steps is cleared.
const MAX_CACHE_BYTES: usize = 32 << 20;
/// The estimated size of one cached step, without its states.
const CACHE_ENTRY_BYTES: usize = 128;
/// The number of replayed steps that bypass the cache, which exposes a script that keeps state of its own.
const UNCACHED_REPLAY_STEPS: usize = 10_000;

/// The globals that a script can use. None of them loads code, catches an error or runs a finalizer.
const ALLOWED_GLOBALS: &str = "assert error ipairs pairs next select tonumber tostring type math string table utf8";

struct LuaModel {
    lua: Lua,
    step: Function,
    initial: StateSet,
    /// The number of instructions that the current call has used.
    instruction_count: Rc<Cell<u32>>,
    first_error: RefCell<Option<String>>,
    /// The distinct operations of the history.
    operations: RefCell<IndexSet<OperationValues, RandomState>>,
    cache: RefCell<StepCache>,
    replayed_step_count: Cell<usize>,
}

/// The results of earlier steps.
#[derive(Default)]
struct StepCache {
    results: HashMap<(OperationId, StateSet), Option<StateSet>>,
    bytes: usize,
}

/// An index into `LuaModel::operations`.
type OperationId = u32;

/// The states that the object may be in, sorted. A search hashes and compares the same set many times.
#[derive(Clone, PartialEq, Eq)]
struct StateSet {
    hash: u64,
    values: Rc<Vec<Value>>,
}

impl StateSet {
    fn new(values: Vec<Value>) -> Self {
        StateSet { hash: FixedState::default().hash_one(&values), values: Rc::new(values) }
    }

    fn iter(&self) -> impl Iterator<Item = &Value> {
        self.values.iter()
    }
}

impl Hash for StateSet {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.hash);
    }
}

/// Returns the message of `error`, without its stack trace.
fn describe_error(error: mlua::Error) -> String {
    let message = match error {
        mlua::Error::RuntimeError(message) | mlua::Error::SyntaxError { message, .. } => message,
        mlua::Error::CallbackError { cause, .. } => describe_error((*cause).clone()),
        other => other.to_string(),
    };
    message.lines().next().unwrap_or_default().into()
}

fn build_environment(lua: &Lua) -> mlua::Result<Table> {
    let environment = lua.create_table()?;
    for name in ALLOWED_GLOBALS.split(' ') {
        environment.set(name, lua.globals().get::<mlua::Value>(name)?)?;
    }
    environment.get::<Table>("math")?.set("random", mlua::Nil)?;
    let equal = |_: &Lua, (left, right): (mlua::Value, mlua::Value)| Ok(from_lua(&left)? == from_lua(&right)?);
    environment.set("equal", lua.create_function(equal)?)?;
    Ok(environment)
}

impl LuaModel {
    /// Runs the script `source` from `file`. An `initial` value replaces the script's.
    fn load_script(file: &str, source: &str, initial: Option<&Value>) -> mlua::Result<LuaModel> {
        let lua = Lua::new_with(StdLib::MATH | StdLib::STRING | StdLib::TABLE | StdLib::UTF8, LuaOptions::default())?;
        lua.set_memory_limit(MAX_INTERPRETER_BYTES)?;
        let instruction_count = Rc::new(Cell::new(0));
        let (count, name) = (instruction_count.clone(), file.to_owned());
        lua.set_hook(HookTriggers::new().every_nth_instruction(INSTRUCTIONS_PER_CHECK), move |_, debug| {
            count.update(|count| count + INSTRUCTIONS_PER_CHECK);
            let line = debug.current_line().unwrap_or(0);
            let build_error =
                || mlua::Error::runtime(format!("{name}:{line}: one call exceeds {MAX_INSTRUCTIONS} instructions"));
            (count.get() <= MAX_INSTRUCTIONS).then_some(VmState::Continue).ok_or_else(build_error)
        })?;
        let environment = build_environment(&lua)?;
        lua.load(source)
            .set_name(format!("@{file}"))
            .set_mode(ChunkMode::Text)
            .set_environment(environment.clone())
            .exec()?;
        let build_error = |cause: &str| mlua::Error::runtime(format!("{file}: {cause}"));
        let initial = initial.map_or_else(|| environment.get("initial"), |initial| to_lua(&lua, initial))?;
        let initial = Some(from_lua(&initial)?)
            .filter(is_state)
            .ok_or_else(|| build_error("`initial` must be a state other than nil or false"))?;
        Ok(LuaModel {
            step: environment
                .get("step")
                .map_err(|_| build_error("the script must define the function step(state, op)"))?,
            initial: StateSet::new(vec![initial]),
            lua,
            instruction_count,
            first_error: RefCell::default(),
            operations: RefCell::default(),
            cache: RefCell::default(),
            replayed_step_count: Cell::new(0),
        })
    }

    /// Builds the table that the script gets for `op`, and resets the budget for the call.
    fn prepare_call(&self, op: &OperationValues) -> mlua::Result<Table> {
        self.instruction_count.set(0);
        let table = self.lua.create_table_with_capacity(0, 5)?;
        table.raw_set("f", &*op.function)?;
        table.raw_set("process", op.process)?;
        table.raw_set("ok", op.output.is_some())?;
        table.raw_set("input", to_lua(&self.lua, &op.input)?)?;
        table.raw_set("output", to_lua(&self.lua, op.output.as_ref().unwrap_or(&Value::Nil))?)?;
        Ok(table)
    }

    /// Calls the script for each of `states`. After the first error, no step applies.
    fn run_step(&self, states: &StateSet, id: OperationId) -> Option<StateSet> {
        let op = &self.operations.borrow()[id as usize];
        let next_states = self.first_error.borrow().is_none().then(|| self.list_next_states(states, op))?;
        let mut next_states =
            next_states.map_err(|error| self.first_error.replace(Some(describe_error(error)))).ok()?;
        next_states.sort_unstable();
        next_states.dedup();
        next_states.shrink_to_fit();
        (!next_states.is_empty()).then(|| StateSet::new(next_states))
    }

    fn list_next_states(&self, states: &StateSet, op: &OperationValues) -> mlua::Result<Vec<Value>> {
        let mut next_states = Vec::new();
        for state in states.iter() {
            let results: MultiValue = self.step.call((to_lua(&self.lua, state)?, self.prepare_call(op)?))?;
            let results: Vec<_> = results.iter().map(from_lua).try_collect()?;
            // In `return nil, "message"`, the message must not count as a state.
            if !results.iter().map(is_state).all_equal() {
                let cause = "step must return either only states, or only nil or false";
                return Err(mlua::Error::runtime(format!("{cause}, got {}", results.iter().format(", "))));
            }
            next_states.extend(results.into_iter().filter(is_state));
        }
        Ok(next_states)
    }
}

fn is_state(value: &Value) -> bool {
    !matches!(value, Value::Nil | Value::Bool(false))
}

impl Sequential for LuaModel {
    type State = StateSet;
    type Op = OperationId;

    fn initial(&self) -> StateSet {
        self.initial.clone()
    }

    fn step(&self, states: &StateSet, &id: &OperationId) -> Option<StateSet> {
        let (mut cache, key) = (self.cache.borrow_mut(), (id, states.clone()));
        if let Some(result) = cache.results.get(&key) {
            return result.clone();
        } else if cache.bytes > MAX_CACHE_BYTES {
            cache.results.clear();
            cache.bytes = 0;
        }
        let result = self.run_step(states, id);
        let heap_bytes: usize = result.iter().chain([states]).map(|states| self.estimate_heap_bytes(states)).sum();
        cache.bytes += CACHE_ENTRY_BYTES + heap_bytes;
        cache.results.insert(key, result.clone());
        result
    }

    fn step_owned(&self, states: StateSet, id: &OperationId) -> Option<StateSet> {
        self.replayed_step_count.update(|count| count + 1);
        if self.replayed_step_count.get() > UNCACHED_REPLAY_STEPS {
            self.step(&states, id)
        } else {
            self.run_step(&states, *id)
        }
    }

    fn estimate_heap_bytes(&self, states: &StateSet) -> usize {
        states.iter().map(estimate_value_bytes).sum()
    }
}

fn estimate_value_bytes(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::List(items) => items.iter().map(estimate_value_bytes).sum(),
            Value::Map(fields) => {
                fields.iter().map(|(key, item)| estimate_value_bytes(key) + estimate_value_bytes(item)).sum()
            }
            other => other.name().map_or(0, |text| text.len() + 16),
        }
}

impl HistoryModel for LuaModel {
    fn decode_operation(&self, operation: OperationValues) -> Result<OperationId, String> {
        Ok(self.operations.borrow_mut().insert_full(operation).0 as OperationId)
    }

    fn describe_state(&self, states: &StateSet) -> String {
        states.iter().join(" or ")
    }

    fn take_error(&self) -> Option<String> {
        self.first_error.take()
    }
}

/// Reads and validates the model in the file at `path`.
pub fn load_model(path: &Path, initial: Option<&Value>) -> Result<CustomModel> {
    let (file, source) = (path.display().to_string(), input_file::read_text(path)?);
    let load = move |initial: Option<&Value>| LuaModel::load_script(&file, &source, initial).map_err(describe_error);
    load(initial).map_err(|message| anyhow!("--model-file: {message}"))?;
    Ok(CustomModel::new(load))
}
