//! The hash of a hashed field: the first eight bytes of an MD5 digest of the value.

use crate::error::Error;
use crate::key::{as_nested_document, get_type_rank, iter_fields};
use crate::number::Decimal;
use bigdecimal::{RoundingMode, Signed, ToPrimitive};
use bson::{RawBsonRef, RawDocumentBuf, cstr};
use md5::{Digest, Md5};

/// Returns the hash that the server stores in a hashed index for `value`.
pub fn hash_value(value: RawBsonRef) -> Result<i64, Error> {
    let mut digest = Md5::new_with_prefix([0; 4]);
    update_digest(&mut digest, None, value, 0)?;
    Ok(i64::from_le_bytes(*digest.finalize().first_chunk().expect("a digest has 16 bytes")))
}

fn update_digest(digest: &mut Md5, name: Option<&str>, value: RawBsonRef, depth: usize) -> Result<(), Error> {
    digest.update(get_type_rank(value.element_type()).to_le_bytes());
    if let Some(name) = name {
        digest.update(name);
        digest.update([0]);
    }
    match value {
        _ if let Some(integer) = to_integer(value) => digest.update(integer.to_le_bytes()),
        _ if let Some(document) = as_nested_document(value) => {
            for field in iter_fields(document, depth) {
                let (name, member) = field?;
                update_digest(digest, Some(name), member, depth + 1)?;
            }
            digest.update([0; 4]);
        }
        RawBsonRef::ObjectId(id) => digest.update(id.bytes()),
        other => {
            let mut wrapper = RawDocumentBuf::new();
            wrapper.append(cstr!(""), other);
            let [_, _, _, _, _, 0, stored @ .., 0] = wrapper.as_bytes() else {
                unreachable!("the document has one field with an empty name")
            };
            digest.update(stored);
        }
    }
    Ok(())
}

/// Converts a numeric `value` to the 64-bit integer that is hashed, so 2.2 and 2.9 share a hash.
fn to_integer(value: RawBsonRef) -> Option<i64> {
    Some(match value {
        RawBsonRef::Int32(value) => value.into(),
        RawBsonRef::Int64(value) => value,
        // The server preserves this overflow behaviour, so that old indexes stay valid.
        RawBsonRef::Double(value) if value == i64::MAX as f64 => i64::MIN,
        RawBsonRef::Double(value) => value as i64,
        RawBsonRef::Decimal128(value) => match value.into() {
            Decimal::NonFinite(value) => value as i64,
            Decimal::Finite(value) => {
                let limit = if value.is_negative() { i64::MIN } else { i64::MAX };
                value.with_scale_round(0, RoundingMode::HalfEven).to_i64().unwrap_or(limit)
            }
        },
        _ => return None,
    })
}
