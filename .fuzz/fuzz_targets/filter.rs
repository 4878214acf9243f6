//! Parses any text as a shard key and targets it as a filter, without panicking.
#![no_main]

use splitvote_shard_keys::target::Router;
use splitvote_shard_keys::{KeyPattern, RoutingTable, documents};

libfuzzer_sys::fuzz_target!(|text: &str| {
    _ = text.parse::<KeyPattern>();
    let Ok(filter) = documents::parse_document(text) else { return };
    for key in ["{a: 1, b: 1}", "{a: 'hashed', b: 1}"] {
        let pattern: KeyPattern = key.parse().expect("it is a key");
        _ = Router::new(&pattern, &RoutingTable::new(&pattern, 4, true)).target_filter(&filter);
    }
});
