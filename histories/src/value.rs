//! A type that represents any EDN or JSON value.

use itertools::Itertools;
use serde::{Serialize, Serializer};
use std::borrow::Cow;
use std::fmt::{self, Write};

/// An EDN or JSON value with Clojure's equality: a list equals a vector of the same items, and sets and maps have no
/// order.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    /// `nil` or `null`.
    #[default]
    Nil,
    /// `true` or `false`.
    Bool(bool),
    /// An integer that fits in 64 bits. In JSON, `1.0` is an integer too.
    Int(i64),
    /// A string.
    Text(Box<str>),
    /// A keyword, without its colon.
    Keyword(Box<str>),
    /// Any other number, a symbol or a character, in its canonical spelling.
    Atom(Box<str>),
    /// A list, vector or array.
    List(Box<[Value]>),
    /// A set, sorted.
    Set(Box<[Value]>),
    /// A map or object, sorted.
    Map(Box<[(Value, Value)]>),
    /// A tag, without its `#`, and the value that it applies to.
    Tagged(Box<(Box<str>, Value)>),
}

impl Value {
    /// Returns the items of a list or set.
    pub fn as_items(&self) -> Option<&[Value]> {
        match self {
            Value::List(items) | Value::Set(items) => Some(items),
            _ => None,
        }
    }

    /// Returns the items of a two-item list.
    pub fn as_pair(&self) -> Option<&[Value; 2]> {
        if let Value::List(items) = self { (**items).try_into().ok() } else { None }
    }

    /// Returns the text of a keyword or a string, which represent names in EDN and in JSON respectively.
    pub fn name(&self) -> Option<&str> {
        match self {
            Value::Text(name) | Value::Keyword(name) => Some(name),
            _ => None,
        }
    }

    /// Returns the value that a map has for the keyword or string `name`.
    pub fn get_field(&self, name: &str) -> Option<&Value> {
        let Value::Map(entries) = self else { return None };
        entries.iter().find(|(key, _)| key.name() == Some(name)).map(|(_, value)| value)
    }

    /// Compares numbers by magnitude, lists item by item, and other values as [`Ord`] does.
    pub(crate) fn compare_naturally(&self, other: &Value) -> std::cmp::Ordering {
        let to_float = |value: &Value| match value {
            &Value::Int(number) => Some(number as f64),
            Value::Atom(text) if let Some((numerator, denominator)) = text.split_once('/') => {
                Some(numerator.parse::<f64>().ok()? / denominator.parse::<f64>().ok()?)
            }
            Value::Atom(text) => text.trim_end_matches(['M', 'N']).parse().ok(),
            _ => None,
        };
        match (self, other) {
            (Value::Int(left), Value::Int(right)) => left.cmp(right),
            (Value::List(left), Value::List(right)) => {
                let orders = left.iter().zip(right).map(|(left, right)| left.compare_naturally(right));
                orders
                    .chain([left.len().cmp(&right.len())])
                    .find(|order| order.is_ne())
                    .unwrap_or(std::cmp::Ordering::Equal)
            }
            _ => match (to_float(self), to_float(other)) {
                (Some(left), Some(right)) => f64::total_cmp(&left, &right).then_with(|| self.cmp(other)),
                (left, right) => right.is_some().cmp(&left.is_some()).then_with(|| self.cmp(other)),
            },
        }
    }

    /// Formats the value as EDN, truncated to 80 characters.
    pub fn format_truncated(&self) -> String {
        truncate_text(self.to_string(), 80)
    }

    /// Formats a keyword or string without its colon or quotes, and any other value as
    /// [`format_truncated`](Self::format_truncated) does.
    pub fn format_label(&self) -> String {
        self.name().map_or_else(|| self.format_truncated(), |name| truncate_text(EscapedText(name).to_string(), 120))
    }
}

pub(crate) fn truncate_text(mut text: String, max_length: usize) -> String {
    if let Some((end, _)) = text.char_indices().nth(max_length) {
        text.replace_range(end.., "...");
    }
    text
}

/// Returns whether `character` has the Unicode property `Bidi_Control`, which reorders the text around it.
fn is_bidirectional_control(character: char) -> bool {
    matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Replaces each bidirectional control in `text` with its `\uXXXX` escape, so that text from a file
/// cannot reorder a terminal's line. In a JSON string, the escape denotes the same character.
pub fn escape_bidirectional_controls(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match is_bidirectional_control(character) {
            true => escaped += &EscapedText(character.encode_utf8(&mut [0; 4])).to_string(),
            false => escaped.push(character),
        }
    }
    escaped.into()
}

/// Serializes to the closest JSON. Keywords become strings, sets become arrays, and a value that JSON
/// cannot express becomes a string of its EDN.
impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Value::Nil => serializer.serialize_none(),
            Value::Bool(value) => value.serialize(serializer),
            Value::Int(value) => value.serialize(serializer),
            Value::Text(text) | Value::Keyword(text) => text.serialize(serializer),
            Value::List(items) | Value::Set(items) => items.serialize(serializer),
            Value::Map(entries) => serializer.collect_map(
                entries.iter().map(|(key, value)| (key.name().map_or_else(|| key.to_string(), String::from), value)),
            ),
            Value::Atom(_) | Value::Tagged(_) => serializer.collect_str(self),
        }
    }
}

/// Displays text with its control characters escaped, so that a terminal does not interpret them.
struct EscapedText<'a>(&'a str);

impl fmt::Display for EscapedText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character.is_control() || is_bidirectional_control(character) {
            true => write!(f, "\\u{:04x}", u32::from(character)),
            false => f.write_char(character),
        })
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Nil => f.write_str("nil"),
            Value::Bool(value) => write!(f, "{value}"),
            Value::Int(value) => write!(f, "{value}"),
            Value::Text(text) => write!(f, "\"{}\"", EscapedText(&text.replace('\\', "\\\\").replace('"', "\\\""))),
            Value::Keyword(name) => write!(f, ":{}", EscapedText(name)),
            Value::Atom(text) => write!(f, "{}", EscapedText(text)),
            Value::List(items) => write!(f, "[{}]", items.iter().format(" ")),
            Value::Set(items) => write!(f, "#{{{}}}", items.iter().format(" ")),
            Value::Map(entries) => {
                write!(
                    f,
                    "{{{}}}",
                    entries
                        .iter()
                        .format_with(", ", |(key, value), write_item| write_item(&format_args!("{key} {value}")))
                )
            }
            Value::Tagged(tagged) => write!(f, "#{} {}", EscapedText(&tagged.0), tagged.1),
        }
    }
}
