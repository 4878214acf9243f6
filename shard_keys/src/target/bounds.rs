//! Computes the bounds that a filter puts on each field of the key. Bounds may include values that do not match, but
//! never exclude one that does.

use super::filter::{Condition, Filter, Operand, Predicate};
use super::intervals::{Endpoint, Interval, Intervals};
use crate::{Key, KeyField};
use bson::oid::ObjectId;
use bson::spec::{BinarySubtype, ElementType};
use bson::{DateTime, RawArrayBuf, RawBinaryRef, RawBsonRef, RawDocumentBuf, RawRegexRef, Timestamp, cstr};
use itertools::Itertools;
use std::cmp::Ordering;
use std::sync::LazyLock;

/// Narrows the `bounds` of each of `fields` by `filter`.
pub(super) fn narrow_bounds(bounds: &mut [Intervals], fields: &[KeyField], filter: &Filter) {
    let (condition, value) = match filter {
        Filter::Leaf(Condition { predicate: Predicate::Expression(implied, _), .. }) => {
            return narrow_bounds(bounds, fields, implied);
        }
        Filter::Leaf(Condition { path, predicate: Predicate::ElementMatches(inner) }) => {
            return narrow_by_element(bounds, fields, path, inner);
        }
        Filter::Leaf(condition) => (condition, true),
        Filter::Not(part) if let Filter::Leaf(condition) = &**part => (condition, false),
        Filter::Not(_) | Filter::Nor(_) => return,
        Filter::And(parts) => return narrow_by_all(bounds, fields, parts),
        Filter::Or(clauses) => {
            let mut clause_bounds =
                clauses.iter().map(|clause| compute_bounds(fields, std::slice::from_ref(clause))).collect_vec();
            let union = |field: usize| {
                clause_bounds.iter_mut().flat_map(|clause_bounds| std::mem::take(&mut clause_bounds[field].0)).collect()
            };
            return intersect_bounds(bounds, (0..fields.len()).map(union));
        }
    };
    for (field, bounds) in fields.iter().zip(bounds).filter(|(field, _)| field.path == condition.path) {
        if let Some(allowed) = compute_allowed_values(field, condition, value) {
            bounds.intersect_with(allowed);
        }
    }
}

/// Narrows the fields at or below `path` by `inner`, the filter of its `$elemMatch`. A hashed field gets no bounds.
fn narrow_by_element(bounds: &mut [Intervals], fields: &[KeyField], path: &str, inner: &Filter) {
    for (field, bounds) in fields.iter().zip(bounds).filter(|(field, _)| !field.is_hashed) {
        let Some(suffix) = field.path.strip_prefix(path) else { continue };
        if let Some(relative_path) = if suffix.is_empty() { Some(suffix) } else { suffix.strip_prefix('.') } {
            narrow_bounds(
                std::slice::from_mut(bounds),
                &[KeyField { path: relative_path.into(), is_hashed: false }],
                inner,
            );
        }
    }
}

/// Narrows `bounds` by the conjunction of `parts`. Splitting it in halves avoids quadratic time on a long list of
/// exclusions.
fn narrow_by_all(bounds: &mut [Intervals], fields: &[KeyField], parts: &[Filter]) {
    if parts.len() <= 4 {
        return parts.iter().for_each(|part| narrow_bounds(bounds, fields, part));
    }
    parts.chunks(parts.len().div_ceil(2)).for_each(|half| intersect_bounds(bounds, compute_bounds(fields, half)));
}

fn compute_bounds(fields: &[KeyField], parts: &[Filter]) -> Vec<Intervals> {
    let mut bounds = vec![Intervals::all(); fields.len()];
    narrow_by_all(&mut bounds, fields, parts);
    bounds
}

fn intersect_bounds(bounds: &mut [Intervals], others: impl IntoIterator<Item = Intervals>) {
    bounds.iter_mut().zip(others).for_each(|(bounds, other)| bounds.intersect_with(other));
}

/// Returns the values of `field` for which `condition` can evaluate to `value`, or `None` if it gives no bounds.
fn compute_allowed_values(field: &KeyField, condition: &Condition, value: bool) -> Option<Intervals> {
    let operands = match &condition.predicate {
        // An equality with an array is bounded as in an index: by the array and its first element.
        Predicate::Equal(Operand { value: RawBsonRef::Array(array), key }) if value && !field.is_hashed => {
            let first = Key::from_value(array.get(0).ok()??).ok()?;
            return Some([first, key.clone()].map(Interval::from_point).into_iter().collect());
        }
        Predicate::CompareAcrossTypes(side, or_equal, operand) if value && !field.is_hashed => {
            return Some([clip_interval(Interval::all(), *side, *or_equal, operand.key.clone())].into_iter().collect());
        }
        Predicate::Equal(operand) | Predicate::Matches(operand) | Predicate::Compare(.., operand) => {
            std::slice::from_ref(operand)
        }
        Predicate::In(operands) => operands,
        // A missing field has the key null.
        Predicate::Exists if !value => {
            return Some([Interval::from_point(field.encode_value(RawBsonRef::Null).ok()?)].into_iter().collect());
        }
        Predicate::Type(numbers) if value && !field.is_hashed => {
            return numbers.iter().map(|&number| get_type_interval(ElementType::from(number)?)).collect();
        }
        Predicate::Exists
        | Predicate::Type(_)
        | Predicate::CompareAcrossTypes(..)
        | Predicate::ElementMatches(_)
        | Predicate::Expression(..)
        | Predicate::Unknown(..) => return None,
    };
    let is_pattern = |operand: &Operand| {
        operand.value.as_regex().is_some() && matches!(condition.predicate, Predicate::Matches(_) | Predicate::In(_))
    };
    let is_array = |operand: &Operand| operand.value.as_array().is_some();
    let has_patterns = operands.iter().any(is_pattern);
    if operands.iter().any(is_array) || has_patterns && !value {
        return None;
    }
    if field.is_hashed {
        let are_equalities = value && !has_patterns && !matches!(condition.predicate, Predicate::Compare(..));
        return operands
            .iter()
            .map(|operand| field.encode_value(operand.value).ok().filter(|_| are_equalities).map(Interval::from_point))
            .collect();
    }
    let matching: Intervals = match condition.predicate {
        Predicate::Compare(side, or_equal, ref operand) => {
            compute_comparison_interval(side, or_equal, operand)?.into_iter().collect()
        }
        _ => {
            let strings =
                operands.iter().filter(|operand| is_pattern(operand)).filter_map(|operand| operand.value.as_regex());
            operands
                .iter()
                .map(|operand| Interval::from_point(operand.key.clone()))
                .chain(strings.filter_map(compute_regex_interval))
                .collect()
        }
    };
    Some(if value { matching } else { matching.complement() })
}

/// Returns the interval of a comparison with `operand`: `None` if it gives no bounds, and `Some(None)` if it is empty.
/// A comparison matches only its operand's type, except for `MinKey` and `MaxKey`. NaN only equals itself.
fn compute_comparison_interval(side: Ordering, or_equal: bool, operand: &Operand) -> Option<Option<Interval>> {
    let (key, nan) = (operand.key.clone(), Key::from_valid_value(RawBsonRef::Double(f64::NAN)));
    let Interval { mut low, high } = match operand.value {
        RawBsonRef::MinKey | RawBsonRef::MaxKey => Interval::all(),
        _ if key == nan => return Some(or_equal.then(|| Interval::from_point(key))),
        value => get_type_interval(value.element_type())?,
    };
    if low.key == nan {
        low = Endpoint::before(Key::from_valid_value(RawBsonRef::Double(f64::NEG_INFINITY)));
    }
    Some(Some(clip_interval(Interval { low, high }, side, or_equal, key)))
}

/// Returns the part of an interval on the given `side` of `key`.
fn clip_interval(Interval { low, high }: Interval, side: Ordering, or_equal: bool, key: Key) -> Interval {
    match side {
        Ordering::Less => Interval { low, high: Endpoint { key, is_after: or_equal } },
        _ => Interval { low: Endpoint { key, is_after: !or_equal }, high },
    }
}

/// Returns the interval of all values with the same rank as `kind`.
fn get_type_interval(kind: ElementType) -> Option<Interval> {
    static EMPTY: LazyLock<(RawDocumentBuf, RawArrayBuf)> = LazyLock::new(Default::default);
    let (document, array) = &*EMPTY;
    let binary = RawBsonRef::Binary(RawBinaryRef { subtype: BinarySubtype::Generic, bytes: &[] });
    let id = |byte| RawBsonRef::ObjectId(ObjectId::from_bytes([byte; 12]));
    let time = |both| RawBsonRef::Timestamp(Timestamp { time: both, increment: both });
    let date = |millis| RawBsonRef::DateTime(DateTime::from_millis(millis));
    let (low, high, has_high) = match kind {
        ElementType::Double | ElementType::Int32 | ElementType::Int64 | ElementType::Decimal128 => {
            (RawBsonRef::Double(f64::NAN), RawBsonRef::Double(f64::INFINITY), true)
        }
        ElementType::String | ElementType::Symbol => (RawBsonRef::String(""), RawBsonRef::Document(document), false),
        ElementType::EmbeddedDocument => (RawBsonRef::Document(document), RawBsonRef::Array(array), false),
        ElementType::Binary => (binary, id(0), false),
        ElementType::ObjectId => (id(0), id(0xff), true),
        ElementType::Boolean => (RawBsonRef::Boolean(false), RawBsonRef::Boolean(true), true),
        ElementType::DateTime => (date(i64::MIN), date(i64::MAX), true),
        ElementType::Timestamp => (time(0), time(u32::MAX), true),
        ElementType::RegularExpression => (
            RawBsonRef::RegularExpression(RawRegexRef { pattern: cstr!(""), options: cstr!("") }),
            RawBsonRef::JavaScriptCode(""),
            false,
        ),
        ElementType::Null => (RawBsonRef::Null, RawBsonRef::Null, true),
        ElementType::MinKey => (RawBsonRef::MinKey, RawBsonRef::MinKey, true),
        ElementType::MaxKey => (RawBsonRef::MaxKey, RawBsonRef::MaxKey, true),
        _ => return None,
    };
    Some(Interval {
        low: Endpoint::before(Key::from_valid_value(low)),
        high: Endpoint { key: Key::from_valid_value(high), is_after: has_high },
    })
}

/// Returns the interval of the strings that begin with the literal prefix of `regex`, or of all strings if it has
/// none.
fn compute_regex_interval(regex: RawRegexRef) -> Option<Interval> {
    let (all, prefix) = (
        get_type_interval(ElementType::String)?,
        extract_literal_prefix(regex.pattern.as_str(), regex.options.as_str()),
    );
    let text = |text: &str| Endpoint::before(Key::from_valid_value(RawBsonRef::String(text)));
    // UTF-8 preserves character order, so incrementing the last character gives the upper bound.
    let mut beyond = prefix.clone();
    let next = beyond.pop().and_then(|last| (last..=char::MAX).nth(1));
    beyond.extend(next);
    Some(Interval { low: text(&prefix), high: if next.is_some() { text(&beyond) } else { all.high } })
}

/// Returns whether `pattern` may have an alternation. Like the server, it treats as literal only a simple `\|`.
fn may_have_alternation(pattern: &str) -> bool {
    pattern.match_indices('|').any(|(index, _)| {
        let before = &pattern[..index];
        !before.ends_with('\\') || before.ends_with("\\\\") || before.contains('[') || before.contains("\\Q")
    })
}

/// Returns the text that every match starts with. The server finds no prefix with an option other than `m`, `s` or `x`.
fn extract_literal_prefix(pattern: &str, options: &str) -> String {
    let is_anchored = |_: &&str| !options.contains('m');
    let rest = pattern.strip_prefix("\\A").or(pattern.strip_prefix('^').filter(is_anchored));
    let is_simple = !may_have_alternation(pattern) && options.chars().all(|option| "msx".contains(option));
    let (mut characters, is_extended) = (rest.filter(|_| is_simple).unwrap_or_default().chars(), options.contains('x'));
    let mut prefix = String::new();
    while let Some(character) = characters.next() {
        let starts_here =
            |start: &&str| start.strip_prefix(character).is_some_and(|rest| characters.as_str().starts_with(rest));
        match character {
            // These tokens make the previous character optional, or match nothing and may precede a token that does.
            _ if ["*", "?", "{0", "{,", "(?#", "\\E"].iter().any(starts_here) => {
                prefix.pop();
                break;
            }
            '\\' if let Some(quoted) = characters.as_str().strip_prefix('Q') => {
                let (literal, rest) = quoted.split_once("\\E").unwrap_or((quoted, ""));
                prefix.push_str(literal);
                characters = rest.chars();
            }
            '\\' if let Some(escaped) =
                characters.next().filter(|next| next.is_ascii_punctuation() || *next == ' ') =>
            {
                prefix.push(escaped)
            }
            '\\' | '^' | '$' | '.' | '[' | '(' | ')' | '+' | '{' => break,
            '#' if is_extended => break,
            _ if is_extended && character.is_ascii_whitespace() => {}
            character => prefix.push(character),
        }
    }
    prefix
}
