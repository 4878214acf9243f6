//! Derives from `$expr` the filter that the router takes bounds from.
//!
//! Like the server, it rewrites comparisons of a field with a constant, under `$and` and `$or`. Any
//! other expression implies nothing. Unlike the server, it does not evaluate constant expressions.

use super::filter::{Condition, Filter, Operand, Predicate};
use crate::error::{Error, ErrorKind};
use crate::key::{as_nested_document, iter_fields};
use bson::RawBsonRef;
use itertools::Itertools;
use std::cmp::Ordering;

/// Returns a filter that holds whenever `expression` does. `depth` is its nesting depth.
pub(super) fn rewrite_expression(expression: RawBsonRef<'_>, depth: usize) -> Result<Filter<'_>, Error> {
    let always_true = Filter::And(Vec::new());
    let Some((operator, argument)) = split_operator(expression) else { return Ok(always_true) };
    let arguments: Vec<_> = match as_nested_document(argument).filter(|_| argument.as_array().is_some()) {
        Some(list) => iter_fields(list, depth + 1).map_ok(|(_, item)| item).try_collect()?,
        None => vec![argument],
    };
    Ok(match (operator, &arguments[..]) {
        // With no arguments or a constant argument, the server's constant folding produces a form that it does not
        // rewrite.
        ("$and" | "$or", _)
            if arguments.is_empty() || arguments.iter().any(|&item| get_constant(item, depth).is_some()) =>
        {
            always_true
        }
        ("$and" | "$or", _) => {
            let parts = arguments.iter().map(|&item| rewrite_expression(item, depth + 2)).try_collect()?;
            if operator == "$and" { Filter::and(parts) } else { Filter::or(parts) }
        }
        ("$eq" | "$lt" | "$lte" | "$gt" | "$gte", &[left, right]) => {
            rewrite_comparison(operator, [left, right], depth).map_or(always_true, Filter::Leaf)
        }
        ("$eq" | "$lt" | "$lte" | "$gt" | "$gte", _) => {
            return Err(Error::new(
                ErrorKind::Filter,
                format!("{operator} in $expr takes 2 arguments, got {}", arguments.len()),
            ));
        }
        _ => always_true,
    })
}

fn rewrite_comparison<'a>(operator: &str, [left, right]: [RawBsonRef<'a>; 2], depth: usize) -> Option<Condition<'a>> {
    let side = if operator.starts_with("$l") { Ordering::Less } else { Ordering::Greater };
    let (path, constant, side) = match get_field_path(left) {
        Some(path) => (path, right, side),
        None => (get_field_path(right)?, left, side.reverse()),
    };
    let value =
        get_constant(constant, depth).filter(|value| !matches!(value, RawBsonRef::Array(_) | RawBsonRef::Undefined))?;
    let operand = Operand::from_value(value).ok()?;
    // A missing field is less than null in an expression, and has the key null.
    let or_equal = operator.ends_with('e') || side == Ordering::Less && value == RawBsonRef::Null;
    let test = if operator == "$eq" {
        Predicate::Equal(operand)
    } else {
        Predicate::CompareAcrossTypes(side, or_equal, operand)
    };
    Some(Condition { path, predicate: test })
}

/// Returns the name and the argument of `{$operator: argument}`.
fn split_operator(expression: RawBsonRef<'_>) -> Option<(&str, RawBsonRef<'_>)> {
    let (name, argument) = expression.as_document()?.iter().exactly_one().ok()?.ok()?;
    name.as_str().starts_with('$').then_some((name.as_str(), argument))
}

/// Returns `a.b` for `"$a.b"`, `"$$ROOT.a.b"` or `"$$CURRENT.a.b"`.
fn get_field_path(expression: RawBsonRef<'_>) -> Option<&str> {
    let text = expression.as_str()?;
    let path = ["$$ROOT.", "$$CURRENT.", "$"].iter().find_map(|prefix| text.strip_prefix(prefix))?;
    (!path.starts_with('$')).then_some(path)
}

/// Returns the value of `expression` if it is a literal.
fn get_constant(expression: RawBsonRef<'_>, depth: usize) -> Option<RawBsonRef<'_>> {
    match split_operator(expression) {
        Some(("$literal" | "$const", value)) => Some(value),
        _ => is_plain_value(expression, depth).then_some(expression),
    }
}

/// Returns whether `value` has no field path and no operator at any depth.
fn is_plain_value(value: RawBsonRef<'_>, depth: usize) -> bool {
    match as_nested_document(value) {
        Some(document) => iter_fields(document, depth + 1)
            .all(|field| field.is_ok_and(|(name, item)| !name.starts_with('$') && is_plain_value(item, depth + 1))),
        None => !value.as_str().is_some_and(|text| text.starts_with('$')),
    }
}
