//! Generates deterministic sample documents, which represent customer orders.

use bson::oid::ObjectId;
use bson::{DateTime, RawDocumentBuf, rawdoc};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Candidate shard keys for the sample documents, including each common mistake.
pub const SAMPLE_KEYS: [&str; 5] =
    ["{createdAt: 1}", "{country: 1}", "{_id: \"hashed\"}", "{customerId: 1}", "{country: 1, customerId: 1}"];

/// The countries to choose from. Each one's probability is proportional to its number of entries.
const COUNTRIES: [&str; 12] = ["US", "US", "US", "US", "US", "DE", "DE", "IN", "IN", "BR", "JP", "NZ"];

/// Generates `count` orders, oldest first, from a tenth as many customers.
pub fn generate_orders(count: u32) -> impl Iterator<Item = RawDocumentBuf> {
    let (mut rng, mut millis) = (ChaCha8Rng::seed_from_u64(0), 1_735_689_600_000);
    (0..count).map(move |number| {
        millis += rng.random_range(1..2000);
        let customer = rng.random_range(0..count.div_ceil(10));
        let [_, counter @ ..] = number.to_be_bytes();
        rawdoc! {
            "_id": ObjectId::from_parts((millis / 1000) as u32, *b"order", counter),
            "orderNo": i64::from(number) + 1000,
            "customerId": customer as i32,
            "country": COUNTRIES[customer as usize % COUNTRIES.len()],
            "status": *["shipped", "delivered", "delivered", "returned"].choose(&mut rng).expect("there are some"),
            "createdAt": DateTime::from_millis(millis),
            "total": f64::from(rng.random_range(100..50_000)) / 100.0,
        }
    })
}
