//! Encodes numbers of all four BSON types as bytes that sort by exact value.
//!
//! The encoding starts with the nearest double, which orders all numbers that round differently. Next is the number's
//! distance from that double, which is exact for any 64-bit integer. Only a decimal that is still ambiguous appends
//! its digits.

use bigdecimal::num_bigint::{BigInt, Sign};
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use bson::{Bson, Decimal128};

/// Distances are clamped to this magnitude. Beyond it, the digits determine the order.
const MAX_DISTANCE: i64 = 8000;

/// The precision of a `Decimal128`, in digits.
const DECIMAL_DIGITS: u32 = 34;

/// The value of a `Decimal128`.
pub(super) enum Decimal {
    Finite(BigDecimal),
    /// An infinity, or NaN.
    NonFinite(f64),
}

impl From<Decimal128> for Decimal {
    fn from(decimal: Decimal128) -> Self {
        let text = decimal.to_string();
        text.parse().map_or_else(|_| Decimal::NonFinite(text.parse().unwrap_or(f64::NAN)), Decimal::Finite)
    }
}

#[inline]
fn encode_prefix(nearest: f64, distance: i64, has_digits: bool) -> [u8; 10] {
    // NaN sorts first, and -0 equals 0.
    let bits = (nearest + 0.0).to_bits();
    let order = if nearest.is_nan() {
        0
    } else if bits >> 63 == 0 {
        bits | 1 << 63
    } else {
        !bits
    };
    let rest = ((distance + MAX_DISTANCE) * 2) as u16 | u16::from(has_digits);
    let [_, _, _, _, _, _, bytes @ ..] = (u128::from(order) << 16 | u128::from(rest)).to_be_bytes();
    bytes
}

#[inline]
pub(super) fn encode_double(value: f64) -> [u8; 10] {
    encode_prefix(value, 0, false)
}

#[inline]
pub(super) fn encode_integer(value: i64) -> [u8; 10] {
    let nearest = value as f64;
    // Only 2^63 saturates when it is converted back to `i64`. The result is one too low, so the distance is corrected
    // by one.
    encode_prefix(nearest, value - nearest as i64 - i64::from(nearest == i64::MAX as f64), false)
}

pub(super) fn encode_decimal(value: Decimal128) -> Vec<u8> {
    let exact = match value.into() {
        Decimal::Finite(exact) => exact.normalized(),
        Decimal::NonFinite(value) => return encode_double(value).into(),
    };
    let nearest = value.to_string().parse::<f64>().expect("a finite decimal is a number").clamp(f64::MIN, f64::MAX);
    let distance = &exact - BigDecimal::try_from(nearest).expect("it is finite");
    let floor = distance.with_scale_round(0, RoundingMode::Floor).clamp((-MAX_DISTANCE).into(), MAX_DISTANCE.into());
    let has_digits = floor != distance || floor == -MAX_DISTANCE;
    let mut bytes = Vec::from(encode_prefix(nearest, floor.to_i64().expect("it was cut"), has_digits));
    if has_digits {
        let (digits, scale) = exact.as_bigint_and_exponent();
        let count = exact.digits() as u32;
        let exponent = (i64::from(count) - scale + i64::from(i16::MAX)) as u16;
        let filled = digits.magnitude().to_u128().expect("34 digits fit") * 10u128.pow(DECIMAL_DIGITS - count);
        // Numbers with the same prefix have the same sign.
        let flip = if digits.sign() == Sign::Minus { 0xff } else { 0 };
        bytes.extend([0].into_iter().chain(exponent.to_be_bytes()).chain(filled.to_be_bytes()).map(|byte| byte ^ flip));
    }
    bytes
}

/// Removes the first `N` bytes from `bytes` and returns them.
pub(super) fn take_bytes<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    bytes.split_off(..N).and_then(|taken| taken.try_into().ok()).expect("a key holds whole values")
}

/// Decodes a number from the start of `bytes`, as the narrowest type that represents it.
pub(super) fn decode_number(bytes: &mut &[u8]) -> Bson {
    let order = u64::from_be_bytes(take_bytes(bytes));
    let nearest = f64::from_bits(if order >> 63 == 1 { order ^ 1 << 63 } else { !order });
    let rest = u16::from_be_bytes(take_bytes(bytes));
    let decimal = |exact: BigDecimal| {
        Bson::Decimal128(
            exact.normalized().to_scientific_notation().parse().expect("the key was encoded from a decimal"),
        )
    };
    if rest & 1 == 1 {
        let tail: [u8; 19] = take_bytes(bytes);
        let [_, high, low, digits @ ..] = tail.map(|byte| byte ^ tail[0]);
        let scale = i64::from(DECIMAL_DIGITS) + i64::from(i16::MAX) - i64::from(u16::from_be_bytes([high, low]));
        return decimal(BigDecimal::new(
            BigInt::from_bytes_be(if tail[0] == 0 { Sign::Plus } else { Sign::Minus }, &digits),
            scale,
        ));
    }
    let distance = i64::from(rest / 2) - MAX_DISTANCE;
    match i64::try_from((nearest as i128).saturating_add(distance.into()))
        .ok()
        .filter(|_| nearest.fract() == 0.0 && nearest.abs() < 1e19)
    {
        Some(integer) => i32::try_from(integer).map_or(Bson::Int64(integer), Bson::Int32),
        None if distance == 0 => Bson::Double(nearest),
        None => decimal(BigDecimal::try_from(nearest).expect("only a finite number has a distance") + distance),
    }
}
