//! Parses any text as a config, as default concerns and as a connection string, without panicking.
#![no_main]

use splitvote_model::audit::{ClientSettings, Concerns};
use splitvote_model::config::ReplicaSetConfig;
use splitvote_model::config::connection_string::redact_argument;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let config = ReplicaSetConfig::parse(text)
        .unwrap_or_else(|_| ReplicaSetConfig::from_topology("PSA".parse().expect("it is a topology")));
    _ = redact_argument(text);
    let connection: ClientSettings = text.parse().unwrap_or_default();
    _ = connection.build_cluster(&config, &Concerns::parse_defaults(text).unwrap_or_default());
});
