//! Transcodes Extended JSON to BSON while it is parsed, without building a tree.
//!
//! The six most common type wrappers are parsed here. The `bson` crate parses the rest, and is the oracle for all of
//! them in the tests.

use super::MAX_DEPTH;
use super::date::parse_date;
use bson::oid::ObjectId;
use bson::spec::ElementType;
use bson::{Bson, RawDocumentBuf, doc};
use itertools::Itertools;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use std::borrow::Cow;
use std::fmt;

/// The keys that make a map a type wrapper, if they are its first key.
const WRAPPERS: [&str; 16] = [
    "$oid",
    "$numberInt",
    "$numberLong",
    "$numberDouble",
    "$date",
    "$regularExpression",
    "$numberDecimal",
    "$binary",
    "$uuid",
    "$timestamp",
    "$minKey",
    "$maxKey",
    "$undefined",
    "$symbol",
    "$code",
    "$dbPointer",
];

/// One document's BSON.
pub struct TranscodedDocument(pub Vec<u8>);

/// A serde visitor that appends a value's BSON bytes, and returns its type.
struct BsonWriter<'a> {
    bytes: &'a mut Vec<u8>,
    depth: usize,
}

/// A string that is borrowed from the input where possible.
#[derive(serde::Deserialize)]
struct CowString<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Regex<'a> {
    #[serde(borrow)]
    pattern: CowString<'a>,
    options: CowString<'a>,
}

impl<'de> Deserialize<'de> for TranscodedDocument {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut bytes = Vec::with_capacity(512);
        match deserializer.deserialize_map(BsonWriter { bytes: &mut bytes, depth: 0 })? {
            ElementType::EmbeddedDocument => Ok(TranscodedDocument(bytes)),
            _ => Err(de::Error::custom("expected a document, in braces")),
        }
    }
}

impl BsonWriter<'_> {
    #[inline]
    fn write_bytes<E>(self, kind: ElementType, bytes: &[u8]) -> Result<ElementType, E> {
        self.bytes.extend_from_slice(bytes);
        Ok(kind)
    }

    /// Reserves four bytes for a document's length, and returns their offset.
    #[inline]
    fn begin_document<E: de::Error>(&mut self) -> Result<usize, E> {
        if self.depth >= MAX_DEPTH {
            return Err(E::custom(format_args!("values nest deeper than the limit of {MAX_DEPTH}")));
        }
        self.bytes.extend([0; 4]);
        Ok(self.bytes.len() - 4)
    }

    /// Writes the field `name` with the value that `read` produces, and returns whether there was a value.
    #[inline]
    fn write_field<E: de::Error>(
        &mut self,
        name: &str,
        read: impl FnOnce(BsonWriter) -> Result<Option<ElementType>, E>,
    ) -> Result<bool, E> {
        if name.bytes().any(|byte| byte == 0) {
            return Err(E::custom("a field's name has a zero byte"));
        }
        let start = self.bytes.len();
        self.bytes.push(0);
        self.bytes.extend_from_slice(name.as_bytes());
        self.bytes.push(0);
        let kind = read(BsonWriter { bytes: self.bytes, depth: self.depth + 1 })?;
        match kind {
            Some(kind) => self.bytes[start] = kind as u8,
            None => self.bytes.truncate(start),
        }
        Ok(kind.is_some())
    }

    #[inline]
    fn end_document<E>(self, start: usize, kind: ElementType) -> Result<ElementType, E> {
        let length = (self.bytes.len() + 1 - start) as u32;
        self.bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
        self.write_bytes(kind, &[0])
    }

    #[inline]
    fn write_wrapped_value<'de, M: MapAccess<'de>>(self, name: &str, map: &mut M) -> Result<ElementType, M::Error> {
        let build_error = || de::Error::custom(format_args!("this is not a valid {name}"));
        let mut text = || map.next_value::<CowString>().map(|text| text.0);
        match name {
            "$oid" => self
                .write_bytes(ElementType::ObjectId, &ObjectId::parse_str(text()?).map_err(|_| build_error())?.bytes()),
            "$numberInt" => {
                self.write_bytes(ElementType::Int32, &text()?.parse::<i32>().map_err(|_| build_error())?.to_le_bytes())
            }
            "$numberLong" => {
                self.write_bytes(ElementType::Int64, &text()?.parse::<i64>().map_err(|_| build_error())?.to_le_bytes())
            }
            "$numberDouble" => {
                self.write_bytes(ElementType::Double, &text()?.parse::<f64>().map_err(|_| build_error())?.to_le_bytes())
            }
            "$date" => {
                let start = self.bytes.len();
                let kind = map.next_value_seed(BsonWriter { bytes: self.bytes, depth: self.depth + 1 })?;
                let millis = match (kind, &self.bytes[start..]) {
                    (ElementType::Int64, bytes) => bytes.try_into().ok().map(i64::from_le_bytes),
                    (ElementType::Int32, bytes) => bytes.try_into().ok().map(|bytes| i32::from_le_bytes(bytes).into()),
                    (ElementType::String, [_, _, _, _, text @ .., 0]) => {
                        str::from_utf8(text).ok().and_then(parse_date).map(|date| date.timestamp_millis())
                    }
                    _ => None,
                };
                self.bytes.truncate(start);
                self.write_bytes(ElementType::DateTime, &millis.ok_or_else(build_error)?.to_le_bytes())
            }
            "$regularExpression" => {
                let Regex { pattern, options } = map.next_value().map_err(|_| build_error())?;
                let parts = [pattern.0, options.0.chars().sorted().collect()];
                if parts.iter().any(|part| part.contains('\0')) {
                    return Err(build_error());
                }
                self.write_bytes(
                    ElementType::RegularExpression,
                    &[parts[0].as_bytes(), &[0], parts[1].as_bytes(), &[0]].concat(),
                )
            }
            _ => {
                // The wrapper's fields are first parsed as a plain document, which limits their depth.
                let (mut parts, mut name) = (Vec::new(), Some(Cow::Borrowed(name)));
                let mut writer = BsonWriter { bytes: &mut parts, depth: self.depth };
                let start = writer.begin_document()?;
                while let Some(part) = name {
                    writer.write_field(&part, |value| map.next_value_seed(value).map(Some))?;
                    name = map.next_key::<CowString>()?.map(|text| text.0);
                }
                writer.end_document(start, ElementType::EmbeddedDocument)?;
                let value = parse_uncommon_wrapper(parts).ok_or_else(build_error)?;
                let [_, _, _, _, kind, 0, bytes @ .., 0] = value.as_bytes() else {
                    unreachable!("the document has one field with an empty name")
                };
                self.write_bytes(ElementType::from(*kind).expect("the bson crate wrote a valid type"), bytes)
            }
        }
    }
}

/// Parses an uncommon type wrapper from its BSON `parts`, and returns its value as the only, unnamed field of a
/// document.
#[cold]
fn parse_uncommon_wrapper(parts: Vec<u8>) -> Option<RawDocumentBuf> {
    let parts = bson::Document::try_from(RawDocumentBuf::from_bytes(parts).ok()?).ok()?;
    let mut json: Value = Bson::Document(parts).into_relaxed_extjson();
    // Extended JSON v1 writes `{"$binary": "...", "$type": "03"}`.
    if let (Some(base64), Some(subtype)) = (json["$binary"].as_str(), json["$type"].as_str())
        && json.as_object()?.len() == 2
    {
        json = serde_json::json!({ "$binary": { "base64": base64, "subType": format!("{subtype:0>2}") } });
    }
    let value = Bson::try_from(json).ok().filter(|value| !matches!(value, Bson::Document(_)))?;
    RawDocumentBuf::try_from(doc! { "": value }).ok()
}

impl<'de> DeserializeSeed<'de> for BsonWriter<'_> {
    type Value = ElementType;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<ElementType, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for BsonWriter<'_> {
    type Value = ElementType;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a document, in braces")
    }

    fn visit_unit<E>(self) -> Result<ElementType, E> {
        Ok(ElementType::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<ElementType, E> {
        self.write_bytes(ElementType::Boolean, &[value.into()])
    }

    fn visit_i64<E>(self, value: i64) -> Result<ElementType, E> {
        match i32::try_from(value) {
            Ok(small) => self.write_bytes(ElementType::Int32, &small.to_le_bytes()),
            Err(_) => self.write_bytes(ElementType::Int64, &value.to_le_bytes()),
        }
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<ElementType, E> {
        self.visit_i128(value.into())
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<ElementType, E> {
        match i64::try_from(value) {
            Ok(value) => self.visit_i64(value),
            Err(_) => self.visit_f64(value as f64),
        }
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<ElementType, E> {
        self.visit_f64(value as f64)
    }

    fn visit_f64<E>(self, value: f64) -> Result<ElementType, E> {
        self.write_bytes(ElementType::Double, &value.to_le_bytes())
    }

    #[inline]
    fn visit_str<E>(self, value: &str) -> Result<ElementType, E> {
        self.bytes.extend((value.len() as u32 + 1).to_le_bytes());
        self.bytes.extend_from_slice(value.as_bytes());
        self.write_bytes(ElementType::String, &[0])
    }

    fn visit_seq<S: SeqAccess<'de>>(mut self, mut items: S) -> Result<ElementType, S::Error> {
        let start = self.begin_document()?;
        for index in 0u32.. {
            if !self.write_field(itoa::Buffer::new().format(index), |item| items.next_element_seed(item))? {
                break;
            }
        }
        self.end_document(start, ElementType::Array)
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<ElementType, M::Error> {
        let start = self.begin_document()?;
        let mut name = map.next_key::<CowString>()?;
        if let Some(CowString(wrapper)) =
            name.as_ref().filter(|name| name.0.starts_with('$') && WRAPPERS.contains(&&*name.0))
        {
            self.bytes.truncate(start);
            let is_common = WRAPPERS[..6].contains(&&**wrapper);
            let kind = self.write_wrapped_value(wrapper, &mut map)?;
            if is_common && map.next_key::<CowString>()?.is_some() {
                return Err(de::Error::custom(format_args!("{wrapper} must be the only field of its object")));
            }
            return Ok(kind);
        }
        while let Some(CowString(field)) = name {
            self.write_field(&field, |value| map.next_value_seed(value).map(Some))?;
            name = map.next_key()?;
        }
        self.end_document(start, ElementType::EmbeddedDocument)
    }
}
