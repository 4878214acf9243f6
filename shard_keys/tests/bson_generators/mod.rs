//! Generates random BSON values of every type, from pools small enough that equal and adjacent values are common.

use bson::oid::ObjectId;
use bson::{Binary, Bson, DateTime, Regex, Timestamp};
use rand::RngExt;
use rand::seq::IndexedRandom;

const INTEGERS: [i64; 9] = [0, 1, -1, 2, 1 << 53, (1 << 53) + 1, i64::MAX - 1, i64::MAX, i64::MIN];
const DOUBLES: [f64; 11] = [
    0.0,
    0.1,
    -0.1,
    1.0,
    1.5,
    9007199254740992.0,
    9223372036854775808.0,
    f64::MAX,
    5e-324,
    f64::INFINITY,
    f64::NEG_INFINITY,
];
const DECIMALS: [&str; 16] = [
    "-0",
    "1.00",
    "0.1",
    "-0.1",
    "0.1000000000000000055511151231257828",
    "9007199254740993",
    "9007199254740992.5",
    "9223372036854775807",
    "-9223372036854775809",
    "1E+400",
    "2E+400",
    "-1E+400",
    "-1E-400",
    "1E+25",
    "Infinity",
    "NaN",
];
const TEXTS: [&str; 8] = ["", "a", "a\0", "a\0b", "ab", "b", "é\"\\", "{[,]}\n/(x)/"];

pub fn generate_value(rng: &mut impl RngExt, depth: usize) -> Bson {
    let small = rng.random_range(0..3u8);
    match rng.random_range(0..if depth == 0 { 16 } else { 19 }) {
        0 => [Bson::Null, Bson::MinKey, Bson::MaxKey][usize::from(small)].clone(),
        1 | 2 => Bson::Int32(i32::from(small) - 1),
        3 | 4 => Bson::Int64(*INTEGERS.choose(rng).unwrap()),
        5 | 6 => Bson::Double(*DOUBLES.choose(rng).unwrap()),
        7 => Bson::Decimal128(DECIMALS.choose(rng).unwrap().parse().unwrap()),
        8 | 9 => Bson::String((*TEXTS.choose(rng).unwrap()).into()),
        10 => Bson::Binary(Binary {
            subtype: rng.random_range(0..2u8).into(),
            bytes: vec![rng.random_range(0..2); small.into()],
        }),
        11 => Bson::ObjectId(ObjectId::from_bytes([small * 127; 12])),
        12 => Bson::Boolean(small == 0),
        13 => Bson::DateTime(DateTime::from_millis((i64::from(small) - 1) * 1_700_000_000_123)),
        14 => Bson::Timestamp(Timestamp { time: u32::from(small) * 0x7fff_ffff, increment: rng.random_range(0..2) }),
        15 => {
            let pattern = ["^a", "^ab?", "b"][usize::from(small)].try_into().unwrap();
            Bson::RegularExpression(Regex { pattern, options: "".try_into().unwrap() })
        }
        16 => Bson::Array((0..small).map(|_| generate_value(rng, depth - 1)).collect()),
        _ => Bson::Document(
            (0..small)
                .map(|_| (["x", "xy", "y"].choose(rng).unwrap().to_string(), generate_value(rng, depth - 1)))
                .collect(),
        ),
    }
}
