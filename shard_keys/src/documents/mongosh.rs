//! Parses and prints documents in mongosh syntax: `{_id: ObjectId("..."), name: /^a/}`.
//!
//! That syntax is JSON5 once its constructors and regular expressions are rewritten as Extended JSON.

use super::date::parse_date;
use super::extended_json::TranscodedDocument;
use crate::error::{Error, ErrorKind};
use bson::binary::{PackedBitVector, Vector};
use bson::{Binary, Bson, DateTime, RawDocumentBuf};
use itertools::Itertools;
use regex::{Captures, Regex};
use serde_json::json;
use std::borrow::Cow;
use std::sync::LazyLock;

const MD5_SUBTYPE: u8 = 5;

/// Expands to a regex that matches a string in any of JavaScript's three quote styles.
macro_rules! string_pattern {
    () => {
        r#""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`(?:\\.|[^`\\])*`"#
    };
}

/// Matches a string or a comment.
pub(super) const SKIPPED_PATTERN: &str = concat!(string_pattern!(), r"|//[^\n]*|/\*(?s:.*?)\*/");

/// Matches a regular expression literal.
pub(super) const REGEX_PATTERN: &str = r"/(?<pattern>(?:\\.|\[(?:\\.|[^\]\\])*\]|[^/\\\n\[])+)/(?<flags>[a-z]*)";

static STRING: LazyLock<Regex> = LazyLock::new(|| Regex::new(string_pattern!()).expect("the pattern is valid"));

/// Matches one token: strings joined by `+`, a string, a comment, a call, a regular expression, or a bare `MinKey` or
/// `undefined`.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let string = concat!("(?:", string_pattern!(), ")");
    let joined = format!(r"(?<joined>{string}(?:\s*\+\s*{string})+)");
    let reference = format!(
        r"DBRef\((?<collection>{string}),\s*(?<id>{string}|[^(),]+(?:\([^()]*\))?)(?:,\s*(?<database>{string}))?\)"
    );
    let call =
        format!(r#"(?:new\s+)?(?<name>[A-Za-z][A-Za-z0-9.]*)\s*\((?<arguments>(?:{string}|[^()"'`]|\([^()]*\))*)\)"#);
    let bound = r"[A-Za-z0-9_$]*(?:M(?:in|ax)Key|undefined)[A-Za-z0-9_$]*(?:\s*:)?";
    Regex::new(&format!("{joined}|{SKIPPED_PATTERN}|{reference}|{call}|{REGEX_PATTERN}|{bound}"))
        .expect("the pattern is valid")
});

/// A constructor call that is not a known BSON value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{call:.80?} is not a supported mongosh value")]
#[non_exhaustive]
pub struct UnknownConstructor {
    /// The text of the call.
    pub call: String,
}

/// Rewrites `text` from mongosh syntax to JSON5. The error is the first unknown constructor call.
pub fn convert_to_json5(text: &str) -> Result<Cow<'_, str>, UnknownConstructor> {
    let (mut text, mut unknown) = (Cow::Borrowed(text), None);
    if memchr::memchr3(b'(', b'/', b'K', text.as_bytes())
        .or_else(|| memchr::memchr2(b'+', b'`', text.as_bytes()))
        .is_some()
        || text.contains("undefined")
    {
        let replace = |token: &Captures| {
            rewrite_token(token).unwrap_or_else(|| unknown.get_or_insert(token[0].to_owned()).clone())
        };
        text = TOKEN.replace_all(&text, replace).into_owned().into();
    }
    unknown.map_or(Ok(text), |call| Err(UnknownConstructor { call }))
}

/// Parses one document in mongosh syntax or Extended JSON.
pub fn parse_document(text: &str) -> Result<RawDocumentBuf, Error> {
    let text = convert_to_json5(text).map_err(|error| {
        Error::new(ErrorKind::Syntax, format!("{error}; a date is written as ISODate(\"2024-01-15T10:00:00Z\")"))
    })?;
    match json5::from_str(&text) {
        Ok(TranscodedDocument(bytes)) => RawDocumentBuf::from_bytes(bytes).map_err(Error::from_bson),
        Err(error) => Err(Error::new(
            ErrorKind::Syntax,
            format!(
                "this is not a document such as {{name: 1, \"a.b\": ObjectId(\"...\")}}: {}",
                format_json5_error(&error)
            ),
        )),
    }
}

/// Formats `error` without its line and column.
pub fn format_json5_error(error: &json5::Error) -> String {
    error.to_string().split(" at line ").next().unwrap_or_default().into()
}

/// Returns the value of a string literal. mongosh uses backticks for a string that has both other quotes.
fn parse_string(literal: &str) -> Option<String> {
    match literal.strip_prefix('`') {
        Some(rest) => json5::from_str(&format!("\"{}\"", rest.strip_suffix('`')?.replace('"', "\\\""))).ok(),
        None => json5::from_str(literal).ok(),
    }
}

fn rewrite_token(token: &Captures) -> Option<String> {
    // mongosh prints a string with newlines as one literal for each line, joined by `+`.
    if token.name("joined").is_some() || token[0].starts_with('`') {
        let value: Option<String> = STRING.find_iter(&token[0]).map(|literal| parse_string(literal.as_str())).collect();
        return Some(json!(value?).to_string());
    }
    if let Some(collection) = token.name("collection") {
        let database = token.name("database").map(|name| format!(",$db:{}", name.as_str())).unwrap_or_default();
        return Some(format!(
            "{{$ref:{},$id:{}{database}}}",
            collection.as_str(),
            convert_to_json5(&token["id"]).ok()?
        ));
    }
    if let Some(pattern) = token.name("pattern") {
        return Some(format!(
            "{{$regularExpression:{{pattern:{},options:'{}'}}}}",
            json!(pattern.as_str()),
            &token["flags"]
        ));
    }
    // Followed by a colon or inside a longer identifier, `MinKey` is a field name.
    if let bound @ ("MinKey" | "MaxKey") = &token[0] {
        return convert_to_json5(&format!("{bound}()")).ok().map(Cow::into_owned);
    }
    if &token[0] == "undefined" {
        return Some("{$undefined:true}".into());
    }
    let Some(name) = token.name("name") else { return Some(token[0].into()) };
    let arguments =
        token["arguments"].split(',').map(|argument| argument.trim().trim_matches(['"', '\''])).collect_vec();
    let value = match (name.as_str(), &arguments[..]) {
        ("ObjectId", [hex]) => json!({ "$oid": hex }),
        ("UUID", [hex]) => json!({ "$uuid": hex }),
        ("NumberInt" | "Int32", [number]) => json!({ "$numberInt": number }),
        ("NumberLong" | "Long", [number]) => json!({ "$numberLong": number }),
        ("Double", [number]) => json!({ "$numberDouble": number }),
        ("NumberDecimal" | "Decimal128", [number]) => json!({ "$numberDecimal": number }),
        ("ISODate" | "Date", [millis]) if token["arguments"].trim().parse::<i64>().is_ok() => {
            json!({ "$date": { "$numberLong": millis } })
        }
        // JavaScript's `Date` treats a time without a zone as local time, and the zone is unknown here.
        ("Date", [time]) if time.len() != "2000-01-01".len() && DateTime::parse_rfc3339_str(time).is_err() => {
            return None;
        }
        ("ISODate" | "Date", [time]) => json!({ "$date": parse_date(time)?.timestamp_millis() }),
        ("BinData", [kind, base64]) | ("Binary.createFromBase64", [base64, kind])
            if let Ok(kind) = kind.parse::<u8>() =>
        {
            json!({ "$binary": { "base64": base64, "subType": format!("{kind:02x}") } })
        }
        ("Timestamp", [t, i]) if let (Ok(t), Ok(i)) = (t.parse::<u32>(), i.parse::<u32>()) => {
            json!({ "$timestamp": { "t": t, "i": i } })
        }
        ("Timestamp", _) => return Some(format!("{{$timestamp: {}}}", &token["arguments"])),
        ("Code", _) => json!({ "$code": parse_string(token["arguments"].trim())? }),
        ("BSONSymbol", _) => json!({ "$symbol": parse_string(token["arguments"].trim())? }),
        ("MD5", [hex]) => build_binary(MD5_SUBTYPE, hex::decode(hex).ok()?),
        ("HexData", [subtype, hex]) => build_binary(subtype.parse().ok()?, hex::decode(hex).ok()?),
        ("Binary", [buffer, "hex\")" | "hex')", subtype]) => {
            let hex = buffer.strip_prefix("Buffer.from(")?.trim_matches(['"', '\'']);
            build_binary(subtype.parse().ok()?, hex::decode(hex).ok()?)
        }
        (name, _) if name.starts_with("Binary.from") => parse_vector(name, &token["arguments"])?,
        ("MinKey", [""]) => json!({ "$minKey": 1 }),
        ("MaxKey", [""]) => json!({ "$maxKey": 1 }),
        _ => return None,
    };
    Some(value.to_string())
}

fn build_binary(subtype: u8, bytes: Vec<u8>) -> serde_json::Value {
    Bson::Binary(Binary { subtype: subtype.into(), bytes }).into_canonical_extjson()
}

/// Parses the `arguments` of the vector constructor `name`, such as `new Int8Array([1, 2])`.
fn parse_vector(name: &str, arguments: &str) -> Option<serde_json::Value> {
    let (elements, padding) = arguments.split_once('(')?.1.rsplit_once(')')?;
    let vector = match name {
        "Binary.fromInt8Array" => Vector::Int8(json5::from_str(elements).ok()?),
        "Binary.fromFloat32Array" => Vector::Float32(json5::from_str(elements).ok()?),
        "Binary.fromPackedBits" => {
            let padding = padding.split_once(',').map_or(Some(0), |(_, bits)| bits.trim().parse::<u8>().ok())?;
            Vector::PackedBit(PackedBitVector::new(json5::from_str(elements).ok()?, padding).ok()?)
        }
        _ => return None,
    };
    Some(Bson::from(vector).into_canonical_extjson())
}

/// Formats `value` in mongosh syntax, with its control characters escaped.
pub fn format_value(value: &Bson) -> String {
    let quoted = |text: &str| {
        let escape = |character: char| {
            if character.is_control() { format!("\\u{:04x}", u32::from(character)) } else { character.into() }
        };
        let text = serde_json::Value::from(text).to_string();
        if text.contains(char::is_control) { text.chars().map(escape).collect() } else { text }
    };
    let name = |name: &str| {
        let is_plain = name.chars().all(|character| character.is_ascii_alphanumeric() || "_$".contains(character));
        if is_plain && name.starts_with(|first: char| !first.is_ascii_digit()) { name.into() } else { quoted(name) }
    };
    match value {
        Bson::String(text) => quoted(text),
        Bson::Document(fields) => format!(
            "{{{}}}",
            fields.iter().map(|(field, value)| format!("{}: {}", name(field), format_value(value))).join(", ")
        ),
        Bson::Array(items) => format!("[{}]", items.iter().map(format_value).join(", ")),
        Bson::Int32(number) => number.to_string(),
        Bson::Int64(number) => number.to_string(),
        Bson::Double(number) if number.is_infinite() => if *number > 0.0 { "Infinity" } else { "-Infinity" }.into(),
        Bson::Double(number) => format!("{number:?}"),
        Bson::Decimal128(number) => format!("Decimal128(\"{number}\")"),
        Bson::Boolean(flag) => flag.to_string(),
        Bson::Null => "null".into(),
        Bson::MinKey => "MinKey()".into(),
        Bson::MaxKey => "MaxKey()".into(),
        Bson::ObjectId(id) => format!("ObjectId(\"{id}\")"),
        Bson::DateTime(date) => match date.try_to_rfc3339_string() {
            Ok(text) => format!("ISODate(\"{text}\")"),
            Err(_) => format!("Date({})", date.timestamp_millis()),
        },
        Bson::Binary(binary) if let Ok(uuid) = binary.to_uuid() => format!("UUID(\"{uuid}\")"),
        Bson::Timestamp(time) => format!("Timestamp({}, {})", time.time, time.increment),
        other => other.clone().into_relaxed_extjson().to_string().replace(char::is_control, "\u{fffd}"),
    }
}
