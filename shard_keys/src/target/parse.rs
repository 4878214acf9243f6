//! Parses a filter document into a [`Filter`].

use super::expression::rewrite_expression;
use super::filter::{Condition, Filter, Operand, Predicate, TYPES};
use crate::Key;
use crate::error::{Error, ErrorKind};
use crate::key::{as_nested_document, iter_fields};
use bson::spec::ElementType;
use bson::{RawBsonRef, RawDocument};
use itertools::Itertools;
use std::cmp::Ordering;

/// Parses `document`, and rejects it if the server would reject one of the operators that this module supports.
pub(super) fn parse_filter(document: &RawDocument) -> Result<Filter<'_>, Error> {
    Parser::default().parse_document(document, 0)
}

fn build_filter_error(message: impl AsRef<str>) -> Error {
    Error::new(ErrorKind::Filter, message)
}

/// Returns `value` as a document of operators, if it is one. A DBRef's fields are data.
fn as_operator_document(value: RawBsonRef<'_>) -> Option<&RawDocument> {
    let is_operator = |name: &str| name.starts_with('$') && !["$ref", "$id", "$db"].contains(&name);
    value
        .as_document()
        .filter(|document| matches!(document.iter().next(), Some(Ok((name, _))) if is_operator(name.as_str())))
}

#[derive(Default)]
struct Parser {
    unknown_count: usize,
}

impl Parser {
    fn build_unknown_condition<'a>(&mut self, path: &'a str, operator: &'a str) -> Filter<'a> {
        self.unknown_count += 1;
        Filter::Leaf(Condition { path, predicate: Predicate::Unknown(operator, self.unknown_count) })
    }

    fn parse_document<'a>(&mut self, document: &'a RawDocument, depth: usize) -> Result<Filter<'a>, Error> {
        let mut parts = Vec::new();
        for field in iter_fields(document, depth) {
            let (name, value) = field?;
            parts.push(match name {
                "$comment" => continue,
                "$and" => Filter::and(self.parse_clauses(name, value, depth)?),
                "$or" => Filter::or(self.parse_clauses(name, value, depth)?),
                "$nor" => Filter::nor(self.parse_clauses(name, value, depth)?),
                "$expr" => {
                    self.unknown_count += 1;
                    let test =
                        Predicate::Expression(Box::new(rewrite_expression(value, depth + 1)?), self.unknown_count);
                    Filter::Leaf(Condition { path: "", predicate: test })
                }
                _ if name.starts_with('$') => self.build_unknown_condition("", name),
                path if let Some(operators) = as_operator_document(value) => {
                    self.parse_operators(path, operators, depth + 1)?
                }
                path => match_value(path, value)?,
            });
        }
        Ok(Filter::and(parts))
    }

    fn parse_clauses<'a>(&mut self, name: &str, value: RawBsonRef<'a>, depth: usize) -> Result<Vec<Filter<'a>>, Error> {
        let build_type_error = || build_filter_error(format!("{name} takes a list of one or more filters"));
        let list = as_nested_document(value)
            .filter(|list| value.as_array().is_some() && !list.is_empty())
            .ok_or_else(build_type_error)?;
        iter_fields(list, depth + 1)
            .map(|clause| self.parse_document(clause?.1.as_document().ok_or_else(build_type_error)?, depth + 2))
            .collect()
    }

    fn parse_operators<'a>(
        &mut self,
        path: &'a str,
        document: &'a RawDocument,
        depth: usize,
    ) -> Result<Filter<'a>, Error> {
        let build_leaf = |test| Filter::Leaf(Condition { path, predicate: test });
        let mut parts = Vec::new();
        for field in iter_fields(document, depth) {
            let (name, value) = field?;
            let compare = |side, or_equal| {
                Operand::from_value(value).map(|operand| build_leaf(Predicate::Compare(side, or_equal, operand)))
            };
            parts.push(match name {
                "$ne" | "$lt" | "$lte" | "$gt" | "$gte" if value.as_regex().is_some() => {
                    return Err(build_filter_error(format!("{name} cannot take a regular expression")));
                }
                "$options" if !matches!(document.get("$regex"), Ok(Some(_))) => {
                    return Err(build_filter_error("$options needs a $regex"));
                }
                "$eq" => build_leaf(Predicate::Equal(Operand::from_value(value)?)),
                "$ne" => build_leaf(Predicate::Equal(Operand::from_value(value)?)).not(),
                "$lt" | "$lte" => compare(Ordering::Less, name == "$lte")?,
                "$gt" | "$gte" => compare(Ordering::Greater, name == "$gte")?,
                "$in" => parse_in(path, name, value)?,
                "$nin" => parse_in(path, name, value)?.not(),
                "$all" => self.parse_all(path, value, depth + 1)?,
                "$elemMatch" => self.parse_elem_match(path, value, depth + 1)?,
                "$exists" if is_true(value) => build_leaf(Predicate::Exists),
                "$exists" => build_leaf(Predicate::Exists).not(),
                "$type" => build_leaf(Predicate::Type(parse_types(value)?)),
                "$regex" => build_leaf(Predicate::Matches(Operand::from_value(parse_regex(document, value)?)?)),
                "$options" => continue,
                "$not" if value.as_regex().is_some() => {
                    build_leaf(Predicate::Matches(Operand::from_value(value)?)).not()
                }
                "$not" => self
                    .parse_operators(
                        path,
                        as_operator_document(value)
                            .ok_or_else(|| build_filter_error("$not takes operators or a regular expression"))?,
                        depth + 1,
                    )?
                    .not(),
                _ if name.starts_with('$') => self.build_unknown_condition(path, name),
                _ => {
                    return Err(build_filter_error(format!(
                        "{name:?} is not an operator, but is among the operators of {path:?}"
                    )));
                }
            });
        }
        Ok(Filter::and(parts))
    }

    /// Parses `$all`, which is the conjunction of its items, and false if it has none.
    fn parse_all<'a>(&mut self, path: &'a str, value: RawBsonRef<'a>, depth: usize) -> Result<Filter<'a>, Error> {
        let list = as_nested_document(value)
            .filter(|_| value.as_array().is_some())
            .ok_or_else(|| build_filter_error("$all takes a list"))?;
        let items: Vec<_> = iter_fields(list, depth).map_ok(|(_, item)| item).try_collect()?;
        let get_elem_match = |item| as_operator_document(item)?.get("$elemMatch").ok()?;
        let has_elem_match = items.iter().any(|&item| get_elem_match(item).is_some());
        let parts = items.iter().map(|&item| match get_elem_match(item) {
            Some(argument) => self.parse_elem_match(path, argument, depth + 2),
            None if has_elem_match || as_operator_document(item).is_some() => {
                Err(build_filter_error("$all takes either only values, or only $elemMatch conditions"))
            }
            None => match_value(path, item),
        });
        Ok(if items.is_empty() { Filter::Or(Vec::new()) } else { Filter::and(parts.try_collect()?) })
    }

    fn parse_elem_match<'a>(
        &mut self,
        path: &'a str,
        value: RawBsonRef<'a>,
        depth: usize,
    ) -> Result<Filter<'a>, Error> {
        let document = value.as_document().ok_or_else(|| build_filter_error("$elemMatch takes a document"))?;
        let first_name = iter_fields(document, depth).next().transpose()?.map_or("", |(name, _)| name);
        let tests_element = as_operator_document(value).is_some() && !PATHLESS_OPERATORS.contains(&first_name);
        let inner = if tests_element {
            self.parse_operators("", document, depth)?
        } else {
            self.parse_document(document, depth)?
        };
        let needs_array = |condition: &Condition| {
            matches!(condition.predicate, Predicate::ElementMatches(_) | Predicate::Unknown("$size", _)).then_some(())
        };
        Ok(if inner == Filter::Or(Vec::new()) {
            inner
        } else {
            // The router derives no bounds from an element that must itself be an array.
            let is_unbounded = tests_element && inner.find_map_condition(&needs_array).is_some();
            let inner = if is_unbounded { self.build_unknown_condition("", "$elemMatch") } else { inner };
            Filter::Leaf(Condition { path, predicate: Predicate::ElementMatches(Box::new(inner)) })
        })
    }
}

/// The operators that apply to a whole document, and not to one field.
const PATHLESS_OPERATORS: [&str; 9] =
    ["$and", "$or", "$nor", "$comment", "$expr", "$where", "$jsonSchema", "$alwaysTrue", "$alwaysFalse"];

/// Returns the condition `{path: value}`, in which a regular expression is matched and not compared.
fn match_value<'a>(path: &'a str, value: RawBsonRef<'a>) -> Result<Filter<'a>, Error> {
    let operand = Operand::from_value(value)?;
    let test = if value.as_regex().is_some() { Predicate::Matches(operand) } else { Predicate::Equal(operand) };
    Ok(Filter::Leaf(Condition { path, predicate: test }))
}

fn parse_in<'a>(path: &'a str, name: &str, value: RawBsonRef<'a>) -> Result<Filter<'a>, Error> {
    let list = as_nested_document(value)
        .filter(|_| value.as_array().is_some())
        .ok_or_else(|| build_filter_error(format!("{name} takes a list")))?;
    let mut operands: Vec<_> = iter_fields(list, 0).map(|item| Operand::from_value(item?.1)).try_collect()?;
    if operands.iter().any(|operand| as_operator_document(operand.value).is_some()) {
        return Err(build_filter_error(format!("{name} takes values, and no operators")));
    }
    operands.sort_by(|a, b| a.key.cmp(&b.key));
    operands.dedup();
    let test = match &operands[..] {
        [] => return Ok(Filter::Or(Vec::new())),
        [only] if only.value.as_regex().is_some() => Predicate::Matches(only.clone()),
        [only] => Predicate::Equal(only.clone()),
        _ => Predicate::In(operands),
    };
    Ok(Filter::Leaf(Condition { path, predicate: test }))
}

fn is_true(value: RawBsonRef) -> bool {
    !matches!(value, RawBsonRef::Boolean(false) | RawBsonRef::Null | RawBsonRef::Undefined)
        && Key::from_value(value) != Ok(Key::from_integer(0))
}

fn parse_types(value: RawBsonRef) -> Result<Vec<u8>, Error> {
    let named = |value: RawBsonRef| {
        let numbered = |number: u8| Key::from_value(value) == Ok(Key::from_integer((number as i8).into()));
        let found = TYPES.iter().find(|&&(name, number)| value.as_str() == Some(name) || numbered(number));
        match found {
            Some(&(_, number)) => Ok(vec![number]),
            None if value.as_str() == Some("number") => {
                Ok([ElementType::Double, ElementType::Int32, ElementType::Int64, ElementType::Decimal128]
                    .map(|kind| kind as u8)
                    .into())
            }
            None => Err(build_filter_error("$type takes the name or the number of a BSON type, or a list of those")),
        }
    };
    let all: Vec<_> = match as_nested_document(value).filter(|_| value.as_array().is_some()) {
        Some(list) => iter_fields(list, 0).map(|item| named(item?.1)).flatten_ok().try_collect()?,
        None => named(value)?,
    };
    Ok(all.into_iter().sorted().dedup().collect())
}

/// Parses the `value` of a `$regex`, with any `$options` in `operators`.
fn parse_regex<'a>(operators: &'a RawDocument, value: RawBsonRef<'a>) -> Result<RawBsonRef<'a>, Error> {
    let (pattern, options) = match value {
        RawBsonRef::String(pattern) => (pattern, ""),
        RawBsonRef::RegularExpression(regex) => (regex.pattern.as_str(), regex.options.as_str()),
        _ => return Err(build_filter_error("$regex takes a string or a regular expression")),
    };
    let parts = [pattern, operators.get_str("$options").unwrap_or(options)].map(<&bson::raw::CStr>::try_from);
    let [Ok(pattern), Ok(options)] = parts else {
        return Err(build_filter_error("a regular expression has a zero byte"));
    };
    Ok(RawBsonRef::RegularExpression(bson::RawRegexRef { pattern, options }))
}
