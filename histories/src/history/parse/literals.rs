//! Normalizes literals that have several spellings, so that two [`Value`]s are equal exactly when
//! Clojure's `=` holds for what its reader builds from them.
//!
//! There is one exception: NaN equals itself, so that a register that returns the NaN written to it
//! is not reported as faulty.

use super::dialect::Dialect;
use crate::Value;
use itertools::Itertools;
use num_bigint::BigInt;
use num_integer::Integer;

/// The longest ratio or non-decimal integer that is accepted. Converting one takes quadratic time.
const MAX_CONVERTED_LENGTH: usize = 4096;

/// A decimal number with more trailing or leading zeros than this is spelled with an exponent.
const MAX_PADDING_ZEROS: i64 = 40;

/// Every integer below this magnitude is exactly representable as an `f64`.
const MAX_EXACT_FLOAT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// The error for a ratio or non-decimal integer that is longer than [`MAX_CONVERTED_LENGTH`].
#[derive(Debug, thiserror::Error)]
#[error("a ratio or non-decimal integer may have at most {MAX_CONVERTED_LENGTH} characters, got {0}")]
pub(super) struct LiteralTooLong(usize);

/// The exact value `significand * 10^exponent`, where `significand` has no leading or trailing zero.
struct Decimal {
    is_negative: bool,
    significand: String,
    exponent: i64,
}

impl Decimal {
    /// Parses `[sign] digits [. digits] [e [sign] digits]`.
    fn parse(text: &str) -> Option<Decimal> {
        let (is_negative, unsigned) = split_sign(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = Some([integer, fraction].concat()).filter(|digits| is_decimal_digits(digits))?;
        let trimmed = digits.trim_end_matches('0');
        let exponent =
            i64::from(exponent.parse::<i32>().ok()?) + (digits.len() - trimmed.len()) as i64 - fraction.len() as i64;
        Some(match trimmed.trim_start_matches('0') {
            "" => Decimal { is_negative: false, significand: "0".into(), exponent: 0 },
            significand => Decimal { is_negative, significand: significand.into(), exponent },
        })
    }

    /// Returns the canonical spelling of this number.
    fn format_canonical(&self) -> String {
        let Decimal { significand, exponent, .. } = self;
        let sign = if self.is_negative { "-" } else { "" };
        let integer_length = significand.len() as i64 + exponent;
        if *exponent > MAX_PADDING_ZEROS || integer_length < -MAX_PADDING_ZEROS {
            format!("{sign}{significand}e{exponent}")
        } else if *exponent >= 0 {
            format!("{sign}{significand}{}", "0".repeat(*exponent as usize))
        } else if integer_length > 0 {
            let (integer, fraction) = significand.split_at(integer_length as usize);
            format!("{sign}{integer}.{fraction}")
        } else {
            format!("{sign}0.{}{significand}", "0".repeat(-integer_length as usize))
        }
    }

    /// Converts a number whose `exponent` is not negative. The suffix keeps an integer that overflows an `i64` distinct
    /// from a float with the same spelling.
    fn into_integer_value(self) -> Value {
        let text = self.format_canonical();
        let suffix = if text.contains('e') { "N" } else { "" };
        text.parse().map_or_else(|_| Value::Atom(format!("{text}{suffix}").into()), Value::Int)
    }
}

fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text))
}

fn is_decimal_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Parses `token` as a number, or returns `None` if it is not one.
pub(super) fn parse_number(token: &str, dialect: Dialect) -> Result<Option<Value>, LiteralTooLong> {
    let unsigned = split_sign(token).1;
    if !unsigned.starts_with(|first: char| first.is_ascii_digit()) {
        return Ok(matches!(unsigned, "NaN" | "Infinity").then(|| token.parse().ok().map(normalize_float)).flatten());
    }
    if dialect == Dialect::Json {
        return Ok(parse_json_number(token));
    }
    if let Some(decimal) = token.strip_suffix('M').and_then(Decimal::parse) {
        return Ok(Some(Value::Atom(format!("{}M", decimal.format_canonical()).into())));
    }
    if let Some((radix, digits)) = split_radix(unsigned) {
        let magnitude = parse_big_integer(digits, radix)?;
        return Ok(magnitude.and_then(|magnitude| convert_big_integer(apply_sign(token, magnitude))));
    }
    if let Some((numerator, denominator)) = unsigned.split_once('/') {
        let terms = parse_big_integer(numerator, 10)?.zip(parse_big_integer(denominator, 10)?);
        return Ok(terms.and_then(|(numerator, denominator)| reduce_ratio(apply_sign(token, numerator), denominator)));
    }
    if is_decimal_digits(unsigned.strip_suffix('N').unwrap_or(unsigned)) {
        return Ok(Decimal::parse(token.trim_end_matches('N')).map(Decimal::into_integer_value));
    }
    Ok(token.parse().ok().map(normalize_float))
}

/// Parses a JSON number. JSON has one number type, so an integer is the same value with or without a fraction or
/// exponent.
fn parse_json_number(token: &str) -> Option<Value> {
    let decimal = Decimal::parse(token)?;
    if decimal.exponent >= 0 {
        return Some(decimal.into_integer_value());
    }
    let float: f64 = token.parse().ok()?;
    let is_integer = float.fract() == 0.0 && float.abs() < MAX_EXACT_FLOAT;
    Some(if is_integer { Value::Int(float as i64) } else { normalize_float(float) })
}

/// Returns `(radix, digits)` if `unsigned` is a hexadecimal, octal or `2r101`-style integer.
fn split_radix(unsigned: &str) -> Option<(u32, &str)> {
    if let Some((radix, digits)) = unsigned.split_once(['r', 'R']) {
        return Some((radix.parse().ok().filter(|radix| (2..=36).contains(radix))?, digits));
    }
    let digits = unsigned.strip_suffix('N').unwrap_or(unsigned).strip_prefix('0')?;
    let is_octal = !digits.is_empty() && digits.chars().all(|digit| digit.is_digit(8));
    digits.strip_prefix(['x', 'X']).map(|digits| (16, digits)).or(is_octal.then_some((8, digits)))
}

fn parse_big_integer(digits: &str, radix: u32) -> Result<Option<BigInt>, LiteralTooLong> {
    if digits.len() > MAX_CONVERTED_LENGTH {
        return Err(LiteralTooLong(digits.len()));
    }
    Ok(BigInt::parse_bytes(digits.as_bytes(), radix).filter(|_| digits.chars().all(|digit| digit.is_digit(radix))))
}

fn apply_sign(token: &str, magnitude: BigInt) -> BigInt {
    if token.starts_with('-') { -magnitude } else { magnitude }
}

fn convert_big_integer(integer: BigInt) -> Option<Value> {
    Decimal::parse(&integer.to_string()).map(Decimal::into_integer_value)
}

fn reduce_ratio(numerator: BigInt, denominator: BigInt) -> Option<Value> {
    if denominator == BigInt::ZERO {
        return None;
    }
    let divisor = numerator.gcd(&denominator);
    if divisor == denominator {
        return convert_big_integer(numerator / divisor);
    }
    Some(Value::Atom(format!("{}/{}", numerator / &divisor, denominator / &divisor).into()))
}

fn normalize_float(float: f64) -> Value {
    Value::Atom(match float {
        f64::INFINITY => "##Inf".into(),
        f64::NEG_INFINITY => "##-Inf".into(),
        _ if float.is_nan() => "##NaN".into(),
        // Adding positive zero turns -0.0 into 0.0 and changes no other number.
        _ => format!("{:?}", float + 0.0).into(),
    })
}

const CHARACTER_NAMES: [(&str, char); 6] =
    [("newline", '\n'), ("space", ' '), ("tab", '\t'), ("return", '\r'), ("formfeed", '\x0c'), ("backspace", '\x08')];

/// Normalizes a character literal. `spelling` is the text after its backslash.
pub(super) fn parse_character(spelling: &str) -> Value {
    let parse_code =
        |prefix: char, radix: u32| char::from_u32(u32::from_str_radix(spelling.strip_prefix(prefix)?, radix).ok()?);
    let character = spelling.chars().exactly_one().ok().or_else(|| parse_code('u', 16)).or_else(|| parse_code('o', 8));
    let name = CHARACTER_NAMES.iter().find(|(_, named)| Some(*named) == character).map(|(name, _)| (*name).to_owned());
    let canonical = name.or(character.map(String::from));
    Value::Atom(format!("\\{}", canonical.as_deref().unwrap_or(spelling)).into())
}

/// Applies `#tag` to `value`. Namespaced maps, UUIDs and instants are normalized.
pub(super) fn apply_tag(tag: &str, value: Value) -> Value {
    let value = match (tag, value) {
        (_, Value::Map(entries)) if let Some(namespace) = tag.strip_prefix(':') => {
            return Value::Map(
                entries.into_iter().map(|(key, value)| (qualify_key(key, namespace), value)).sorted().collect(),
            );
        }
        ("uuid", Value::Text(text)) => Value::Text(text.to_ascii_lowercase().into()),
        ("inst", Value::Text(text)) => Value::Text(normalize_instant(&text).map_or(text, Into::into)),
        (_, value) => value,
    };
    Value::Tagged(Box::new((tag.into(), value)))
}

/// Adds `namespace` to a keyword or symbol that has none. The namespace `_` means "no namespace".
fn qualify_key(key: Value, namespace: &str) -> Value {
    let qualify = |name: Box<str>| match name.split_once('/') {
        None => format!("{namespace}/{name}").into(),
        Some(("_", unqualified)) => unqualified.into(),
        Some(_) => name,
    };
    match key {
        Value::Keyword(name) => Value::Keyword(qualify(name)),
        Value::Atom(name) if name.starts_with(char::is_alphabetic) || name.starts_with('_') => {
            Value::Atom(qualify(name))
        }
        other => other,
    }
}

/// Parses an RFC 3339 timestamp. As in Clojure, trailing fields and the offset are optional.
pub(super) fn parse_instant(text: &str) -> Option<jiff::Timestamp> {
    const DEFAULT_FIELDS: &str = "0000-01-01T00:00:00";
    let is_offset_start = |&(index, character): &(usize, char)| {
        matches!(character, 'Z' | '+') || character == '-' && text.as_bytes().get(index + 3) == Some(&b':')
    };
    let offset_start = text.char_indices().find(is_offset_start).map_or(text.len(), |(index, _)| index);
    let (fields, offset) = text.split_at(offset_start);
    let omitted_fields = DEFAULT_FIELDS.get(fields.len().max(4)..).unwrap_or_default();
    format!("{fields}{omitted_fields}{}", if offset.is_empty() { "Z" } else { offset }).parse().ok()
}

/// Normalizes an instant to millisecond precision, because Clojure reads it as a `java.util.Date`.
fn normalize_instant(text: &str) -> Option<String> {
    Some(format!("{:.3}", parse_instant(text)?))
}
