//! Encodes BSON values as bytes that sort in the server's order, so that keys compare without being decoded.
//!
//! A value is encoded as its type's rank followed by its content, and no encoding is a prefix of another. A key is
//! therefore the concatenation of its fields' values.

use crate::documents::{self, MAX_DEPTH};
use crate::error::{Error, ErrorKind};
use crate::number::{self, take_bytes};
use bson::spec::ElementType;
use bson::{Binary, Bson, DateTime, RawBsonRef, RawDocument, Regex, Timestamp};
use itertools::Itertools;
use smallvec::SmallVec;
use std::fmt;

/// One encoded value, or the values of a shard key's fields. Equal numbers of any type have the same key.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Key(pub(super) SmallVec<u8, 24>);

/// The offset added to a type's rank, which reserves 0 for the end of a document.
const RANK_BASE: i32 = 2;

/// Returns the rank of `kind` in BSON's comparison order. The hash uses these numbers too.
pub(super) fn get_type_rank(kind: ElementType) -> i32 {
    match kind {
        ElementType::MinKey => -1,
        ElementType::Undefined => 0,
        ElementType::Null => 5,
        ElementType::Double | ElementType::Int32 | ElementType::Int64 | ElementType::Decimal128 => 10,
        ElementType::String | ElementType::Symbol => 15,
        ElementType::EmbeddedDocument => 20,
        ElementType::Array => 25,
        ElementType::Binary => 30,
        ElementType::ObjectId => 35,
        ElementType::Boolean => 40,
        ElementType::DateTime => 45,
        ElementType::Timestamp => 47,
        ElementType::RegularExpression => 50,
        ElementType::DbPointer => 55,
        ElementType::JavaScriptCode => 60,
        ElementType::JavaScriptCodeWithScope => 65,
        ElementType::MaxKey => 127,
    }
}

/// Returns `(name, value)` for each field of `document`. It yields an error for invalid BSON, or if `depth` exceeds
/// the nesting limit.
pub(super) fn iter_fields(
    document: &RawDocument,
    depth: usize,
) -> impl Iterator<Item = Result<(&str, RawBsonRef<'_>), Error>> {
    document.iter().map(move |field| match field {
        _ if depth >= MAX_DEPTH => {
            Err(Error::new(ErrorKind::LimitExceeded, format!("values nest deeper than the limit of {MAX_DEPTH}")))
        }
        Ok((name, value)) => Ok((name.as_str(), value)),
        Err(error) => Err(Error::from_bson(error)),
    })
}

/// Returns `value` as a document if it is one, or if it is an array, which BSON stores as a document.
pub(super) fn as_nested_document(value: RawBsonRef<'_>) -> Option<&RawDocument> {
    value.as_document().or_else(|| RawDocument::from_bytes(value.as_array()?.as_bytes()).ok())
}

/// `Clone` is implemented manually because the derived version copies byte by byte.
impl Clone for Key {
    #[inline]
    fn clone(&self) -> Self {
        Key(SmallVec::from(&self.0[..]))
    }
}

impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0[..].cmp(&other.0[..])
    }
}

impl PartialOrd for Key {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Key {
    /// Encodes `value` as a key.
    pub fn from_value(value: RawBsonRef) -> Result<Key, Error> {
        let mut key = Key::default();
        key.push_value(value).map(|()| key)
    }

    /// Encodes a `value` that cannot fail to encode.
    pub(super) fn from_valid_value(value: RawBsonRef) -> Key {
        Key::from_value(value).expect("the value is neither nested nor of an obsolete type")
    }

    /// Encodes the integer `value` as a key.
    pub fn from_integer(value: i64) -> Key {
        Key::from_valid_value(RawBsonRef::Int64(value))
    }

    /// Returns this key followed by the fields of `suffix`.
    pub fn concat(mut self, suffix: &Key) -> Key {
        self.0.extend_from_slice_copy(&suffix.0);
        self
    }

    /// Appends `value` as another field.
    #[inline]
    pub fn push_value(&mut self, value: RawBsonRef) -> Result<(), Error> {
        self.0.push((get_type_rank(value.element_type()) + RANK_BASE) as u8);
        self.encode_content(value, 0)
    }

    /// Appends `text`, terminated by two zero bytes. A zero byte within it is escaped as 0, 255.
    #[inline]
    fn encode_string(&mut self, text: &str) {
        for (index, part) in text.as_bytes().split(|&byte| byte == 0).enumerate() {
            self.0.extend_from_slice_copy(if index > 0 { &[0, 0xff] } else { &[] });
            self.0.extend_from_slice_copy(part);
        }
        self.0.extend_from_slice_copy(&[0, 0]);
    }

    #[inline]
    fn encode_content(&mut self, value: RawBsonRef, depth: usize) -> Result<(), Error> {
        let bytes = &mut self.0;
        match value {
            RawBsonRef::MinKey | RawBsonRef::Undefined | RawBsonRef::Null | RawBsonRef::MaxKey => {}
            RawBsonRef::Int32(value) => bytes.extend_from_slice_copy(&number::encode_double(value.into())),
            RawBsonRef::Int64(value) => bytes.extend_from_slice_copy(&number::encode_integer(value)),
            RawBsonRef::Double(value) => bytes.extend_from_slice_copy(&number::encode_double(value)),
            RawBsonRef::Decimal128(value) => bytes.extend_from_slice_copy(&number::encode_decimal(value)),
            RawBsonRef::String(text) | RawBsonRef::Symbol(text) | RawBsonRef::JavaScriptCode(text) => {
                self.encode_string(text)
            }
            RawBsonRef::Document(_) | RawBsonRef::Array(_) => self.encode_fields(value, depth)?,
            RawBsonRef::Binary(binary) => {
                bytes.extend_from_slice_copy(&(binary.bytes.len() as u32).to_be_bytes());
                bytes.push(binary.subtype.into());
                bytes.extend_from_slice_copy(binary.bytes);
            }
            RawBsonRef::ObjectId(id) => bytes.extend_from_slice_copy(&id.bytes()),
            RawBsonRef::Boolean(flag) => bytes.push(flag.into()),
            RawBsonRef::DateTime(date) => {
                bytes.extend_from_slice_copy(&(date.timestamp_millis() ^ i64::MIN).to_be_bytes())
            }
            RawBsonRef::Timestamp(time) => {
                bytes.extend([time.time, time.increment].into_iter().flat_map(u32::to_be_bytes))
            }
            RawBsonRef::RegularExpression(regex) => {
                [regex.pattern, regex.options].iter().for_each(|part| self.encode_string(part.as_str()))
            }
            RawBsonRef::DbPointer(_) | RawBsonRef::JavaScriptCodeWithScope(_) => {
                return Err(Error::new(
                    ErrorKind::KeyValue,
                    format!("the obsolete type {:?} is not supported in a key", value.element_type()),
                ));
            }
        }
        Ok(())
    }

    /// Appends the fields of the document or array `value`. Fields compare by type first, and then by name.
    fn encode_fields(&mut self, value: RawBsonRef, depth: usize) -> Result<(), Error> {
        for field in as_nested_document(value).into_iter().flat_map(|document| iter_fields(document, depth)) {
            let (name, member) = field?;
            self.0.push((get_type_rank(member.element_type()) + RANK_BASE) as u8);
            self.encode_string(if value.as_array().is_some() { "" } else { name });
            self.encode_content(member, depth + 1)?;
        }
        self.0.push(0);
        Ok(())
    }

    /// Decodes the key's values. A number is decoded as the narrowest type that represents it, and a symbol as a
    /// string.
    pub fn decode_values(&self) -> impl Iterator<Item = Bson> {
        decode_values(&self.0)
    }
}

/// Decodes the values of the concatenated keys in `bytes`.
pub(super) fn decode_values(mut bytes: &[u8]) -> impl Iterator<Item = Bson> {
    std::iter::from_fn(move || Some(decode_content(*bytes.split_off_first()?, &mut bytes)))
}

fn decode_string(bytes: &mut &[u8]) -> String {
    let mut text = Vec::new();
    loop {
        match take_bytes(bytes) {
            [0] if take_bytes(bytes) == [0] => return String::from_utf8(text).expect("the key was encoded from UTF-8"),
            [byte] => text.push(byte),
        }
    }
}

fn decode_content(tag: u8, bytes: &mut &[u8]) -> Bson {
    let has_type = |kind| i32::from(tag) == get_type_rank(kind) + RANK_BASE;
    let decode_field = |bytes: &mut &[u8]| match take_bytes(bytes) {
        [0] => None,
        [tag] => Some((decode_string(bytes), decode_content(tag, bytes))),
    };
    match () {
        () if has_type(ElementType::Double) => number::decode_number(bytes),
        () if has_type(ElementType::String) => Bson::String(decode_string(bytes)),
        () if has_type(ElementType::MinKey) => Bson::MinKey,
        () if has_type(ElementType::MaxKey) => Bson::MaxKey,
        () if has_type(ElementType::Null) => Bson::Null,
        () if has_type(ElementType::EmbeddedDocument) => {
            Bson::Document(std::iter::from_fn(|| decode_field(bytes)).collect())
        }
        () if has_type(ElementType::Array) => {
            Bson::Array(std::iter::from_fn(|| Some(decode_field(bytes)?.1)).collect())
        }
        () if has_type(ElementType::Binary) => {
            let (length, [subtype]) = (u32::from_be_bytes(take_bytes(bytes)), take_bytes(bytes));
            let content = bytes.split_off(..length as usize).expect("a key holds whole values");
            Bson::Binary(Binary { subtype: subtype.into(), bytes: content.into() })
        }
        () if has_type(ElementType::ObjectId) => Bson::ObjectId(take_bytes::<12>(bytes).into()),
        () if has_type(ElementType::Boolean) => Bson::Boolean(take_bytes(bytes) == [1]),
        () if has_type(ElementType::DateTime) => {
            Bson::DateTime(DateTime::from_millis(i64::from_be_bytes(take_bytes(bytes)) ^ i64::MIN))
        }
        () if has_type(ElementType::Timestamp) => Bson::Timestamp(Timestamp {
            time: u32::from_be_bytes(take_bytes(bytes)),
            increment: u32::from_be_bytes(take_bytes(bytes)),
        }),
        () if has_type(ElementType::RegularExpression) => {
            let [pattern, options] = [(); 2].map(|()| decode_string(bytes).try_into().expect("it had no zero"));
            Bson::RegularExpression(Regex { pattern, options })
        }
        () if has_type(ElementType::JavaScriptCode) => Bson::JavaScriptCode(decode_string(bytes)),
        () => Bson::Undefined,
    }
}

/// Formats the key's values in mongosh syntax, separated by commas.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.decode_values().map(|value| documents::format_value(&value)).format(", "))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({self})")
    }
}
