//! A shard key pattern: its fields, and how a document's key is extracted.

use crate::documents;
use crate::error::{Error, ErrorKind};
use crate::key::iter_fields;
use crate::{Key, hash_value};
use bson::{Bson, Document, RawBsonRef, RawDocument};
use itertools::Itertools;
use std::fmt;
use std::str::FromStr;

/// The maximum number of fields in an index, and so in a shard key.
const MAX_FIELDS: usize = 32;

/// A shard key pattern, such as `{country: 1, customerId: "hashed"}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyPattern(Vec<KeyField>);

/// One field of a shard key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KeyField {
    /// The field's dotted path.
    pub path: String,
    /// Whether the key contains the field's hash instead of its value.
    pub is_hashed: bool,
}

impl KeyField {
    /// Encodes `value` for this field of a key, hashing it first if the field is hashed.
    #[inline]
    pub fn encode_value(&self, value: RawBsonRef) -> Result<Key, Error> {
        if self.is_hashed { hash_value(value).map(Key::from_integer) } else { Key::from_value(value) }
    }

    /// Returns the field's value, given the document's value `top` for the first segment of the path. A missing value
    /// is null.
    #[inline]
    pub(super) fn resolve_value<'a>(&self, top: Option<RawBsonRef<'a>>) -> Result<RawBsonRef<'a>, Error> {
        if !self.path.as_bytes().contains(&b'.') && !matches!(top, Some(RawBsonRef::Array(_))) {
            return Ok(top.unwrap_or(RawBsonRef::Null));
        }
        let (mut found, mut names) = (top, self.path.split('.').skip(1));
        loop {
            found = match (found, names.next()) {
                (Some(RawBsonRef::Array(_)), name) => {
                    let relation = if name.is_some() { "is inside" } else { "holds" };
                    return Err(Error::new(
                        ErrorKind::KeyValue,
                        format!("the field {:?} {relation} an array, which a shard key does not allow", self.path),
                    ));
                }
                (Some(value), None) => return Ok(value),
                (Some(RawBsonRef::Document(document)), Some(name)) => document.get(name).map_err(Error::from_bson)?,
                _ => return Ok(RawBsonRef::Null),
            };
        }
    }

    pub(super) fn get_first_segment(&self) -> &str {
        self.path.split('.').next().unwrap_or_default()
    }
}

impl KeyPattern {
    /// Returns the pattern's fields, in order.
    pub fn fields(&self) -> &[KeyField] {
        &self.0
    }

    /// Extracts the shard key of `document`.
    pub fn extract_key(&self, document: &RawDocument) -> Result<Key, Error> {
        self.0.iter().try_fold(Key::default(), |key, field| {
            Ok(key.concat(&field.encode_value(
                field.resolve_value(document.get(field.get_first_segment()).map_err(Error::from_bson)?)?,
            )?))
        })
    }

    /// Returns the minimum key.
    pub fn get_min_key(&self) -> Key {
        self.pad_key(Key::default(), 0, RawBsonRef::MinKey)
    }

    /// Returns the maximum key. The last range includes it, although it is that range's upper bound.
    pub fn get_max_key(&self) -> Key {
        self.pad_key(Key::default(), 0, RawBsonRef::MaxKey)
    }

    /// Pads `key`, which has the first `given` fields, with `value` for each remaining field.
    pub(super) fn pad_key(&self, key: Key, given: usize, value: RawBsonRef) -> Key {
        (given..self.0.len()).fold(key, |key, _| key.concat(&Key::from_valid_value(value)))
    }

    /// Parses a range's `bound`, in which a hashed field is already a hash. If `may_be_prefix` is true, as for a zone,
    /// omitted trailing fields are `MinKey`.
    pub fn parse_bound(&self, bound: &RawDocument, may_be_prefix: bool) -> Result<Key, Error> {
        let given: Vec<_> = iter_fields(bound, 0).try_collect()?;
        let fits = given.iter().map(|(name, _)| name).eq(self.0.iter().take(given.len()).map(|field| &field.path));
        if !fits || given.is_empty() || !may_be_prefix && given.len() < self.0.len() {
            let names = given.iter().map(|(name, _)| format!("{name:?}")).join(", ");
            return Err(Error::new(
                ErrorKind::Range,
                format!("a bound has the fields [{names}], which are not those of the key {self}"),
            ));
        }
        let mut key = Key::default();
        for (field, &(_, value)) in self.0.iter().zip(&given) {
            match value {
                RawBsonRef::Array(_) => {
                    return Err(Error::new(
                        ErrorKind::Range,
                        format!("a bound has an array for the field {:?}", field.path),
                    ));
                }
                RawBsonRef::Int64(_) | RawBsonRef::Int32(_) | RawBsonRef::MinKey | RawBsonRef::MaxKey => {}
                _ if field.is_hashed => {
                    return Err(Error::new(
                        ErrorKind::Range,
                        format!("the field {:?} is hashed, but a bound has no hash for it", field.path),
                    ));
                }
                _ => {}
            }
            key.push_value(value)?;
        }
        Ok(self.pad_key(key, given.len(), RawBsonRef::MinKey))
    }

    /// Converts `key` to a document with its fields' names, as the server shows a bound.
    pub fn key_to_document(&self, key: &Key) -> Bson {
        Bson::Document(self.0.iter().map(|field| field.path.clone()).zip(key.decode_values()).collect())
    }

    /// Converts the pattern to a document.
    pub fn to_document(&self) -> Bson {
        let kind = |field: &KeyField| if field.is_hashed { Bson::from("hashed") } else { Bson::from(1) };
        Bson::Document(self.0.iter().map(|field| (field.path.clone(), kind(field))).collect::<Document>())
    }
}

impl FromStr for KeyPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<KeyPattern, Error> {
        let document = documents::parse_document(text)?;
        let field = |(path, kind): (&str, RawBsonRef)| {
            if path.split('.').any(|name| name.is_empty() || name.starts_with('$')) {
                return Err(Error::new(ErrorKind::KeyPattern, format!("{path:?} is not the name of a field")));
            }
            let is_hashed = kind.as_str() == Some("hashed");
            if !is_hashed && Key::from_value(kind) != Ok(Key::from_integer(1)) {
                return Err(Error::new(
                    ErrorKind::KeyPattern,
                    format!(
                        "the field {path:?} must be 1 or \"hashed\", got {}",
                        documents::format_value(&Bson::try_from(kind).unwrap_or_default())
                    ),
                ));
            }
            Ok(KeyField { path: path.into(), is_hashed })
        };
        let fields: Vec<KeyField> = iter_fields(&document, 0).map(|entry| field(entry?)).try_collect()?;
        if let Some((first, second)) = fields.iter().filter(|field| field.is_hashed).next_tuple() {
            Err(Error::new(
                ErrorKind::KeyPattern,
                format!(
                    "a key has at most one hashed field, not the two hashed fields {:?} and {:?}",
                    first.path, second.path
                ),
            ))
        } else if let Some(path) = fields.iter().map(|field| &field.path).duplicates().next() {
            Err(Error::new(ErrorKind::KeyPattern, format!("the field {path:?} is given twice")))
        } else if !(1..=MAX_FIELDS).contains(&fields.len()) {
            Err(Error::new(
                ErrorKind::KeyPattern,
                format!("a key must have 1 to {MAX_FIELDS} fields, got {}", fields.len()),
            ))
        } else {
            Ok(KeyPattern(fields))
        }
    }
}

impl fmt::Display for KeyPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&documents::format_value(&self.to_document()))
    }
}
