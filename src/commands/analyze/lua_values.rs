//! Converts between a history's values and Lua's.

use mlua::{Lua, Result};
use splitvote_histories::{MAX_DEPTH, Value};

/// The maximum number of values within one state.
const MAX_VALUE_COUNT: usize = 1 << 20;

/// Converts `value`. A keyword becomes its name, and a set becomes a sorted list.
pub fn to_lua(lua: &Lua, value: &Value) -> Result<mlua::Value> {
    Ok(match value {
        Value::Nil => mlua::Nil,
        &Value::Bool(flag) => mlua::Value::Boolean(flag),
        &Value::Int(number) => mlua::Value::Integer(number),
        Value::Text(text) | Value::Keyword(text) => mlua::Value::String(lua.create_string(&**text)?),
        // An integer beyond 64 bits stays text, because a float could equal that of another.
        Value::Atom(text)
            if text.contains(['.', 'e', 'E'])
                && let Ok(number) = text.parse() =>
        {
            mlua::Value::Number(number)
        }
        Value::List(items) | Value::Set(items) => {
            let table = lua.create_table_with_capacity(items.len(), 0)?;
            items.iter().zip(1..).try_for_each(|(item, index): (_, i64)| table.raw_set(index, to_lua(lua, item)?))?;
            mlua::Value::Table(table)
        }
        Value::Map(fields) => {
            let table = lua.create_table_with_capacity(0, fields.len())?;
            fields.iter().try_for_each(|(key, item)| table.raw_set(to_lua(lua, key)?, to_lua(lua, item)?))?;
            mlua::Value::Table(table)
        }
        other => mlua::Value::String(lua.create_string(other.to_string())?),
    })
}

/// Converts `value`, so that equal tables give equal results. A table with the keys 1 to n becomes a list.
pub fn from_lua(value: &mlua::Value) -> Result<Value> {
    convert_nested_value(value, 0, &mut 0)
}

fn convert_nested_value(value: &mlua::Value, depth: usize, value_count: &mut usize) -> Result<Value> {
    *value_count += 1;
    if depth > MAX_DEPTH || *value_count > MAX_VALUE_COUNT {
        let limits = format!("be nested at most {MAX_DEPTH} deep, and have at most {MAX_VALUE_COUNT} values");
        return Err(mlua::Error::runtime(format!("a state must {limits}")));
    }
    Ok(match value {
        mlua::Value::Nil => Value::Nil,
        &mlua::Value::Boolean(flag) => Value::Bool(flag),
        &mlua::Value::Integer(number) => Value::Int(number),
        &mlua::Value::Number(number) if number.fract() == 0.0 && number.abs() < 2f64.powi(53) => {
            Value::Int(number as i64)
        }
        mlua::Value::Number(number) => Value::Atom(format!("{number:?}").into()),
        mlua::Value::String(text) => Value::Text((*text.to_str()?).into()),
        mlua::Value::Table(table) => {
            let mut fields = Vec::new();
            table.for_each(|key: mlua::Value, item: mlua::Value| {
                fields.push((
                    convert_nested_value(&key, depth + 1, value_count)?,
                    convert_nested_value(&item, depth + 1, value_count)?,
                ));
                Ok(())
            })?;
            fields.sort_unstable();
            match fields.iter().zip(1..).all(|((key, _), index)| *key == Value::Int(index)) {
                true => Value::List(fields.into_iter().map(|(_, item)| item).collect()),
                false => Value::Map(fields.into()),
            }
        }
        other => return Err(mlua::Error::runtime(format!("a state cannot have a {}", other.type_name()))),
    })
}
