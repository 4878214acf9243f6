//! Parses any bytes as a collection, as chunks and as zones, without panicking.
#![no_main]

use splitvote_shard_keys::{CollectionStatistics, KeyPattern, Zones, read_chunks};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let keys = ["{customerId: 1}", "{country: 1, customerId: 1}", "{'a.b': 'hashed'}"];
    let patterns: [KeyPattern; 3] = keys.map(|key| key.parse().expect("it is a key"));
    if let Ok(collection) = CollectionStatistics::from_reader(bytes, &patterns) {
        collection.key_statistics.iter().for_each(|statistics| _ = statistics.compute_characteristics());
    }
    _ = read_chunks(bytes, &patterns[0], None);
    _ = Zones::from_reader(bytes, &patterns[1], &["s0", "s1", "s2", "s3"].map(String::from), None);
});
