//! Parses and checks any bytes as a history without panicking. The chunk size must not change the result.
#![no_main]

use splitvote_histories::{Consistency, History, Limits, Settings, analyze};
use std::time::{Duration, Instant};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = splitvote_histories::decode_text(bytes.into()) else { return };
    let (whole, pieces) = (History::parse(text.clone()), History::parse_in_chunks(text, 64));
    let size = |read: &Result<History, _>| read.as_ref().ok().map(|history| history.operations().len());
    assert_eq!(size(&whole), size(&pieces));
    let Ok(history) = whole else { return };
    for consistency in [None, Some(Consistency::Linearizable), Some(Consistency::Causal), Some(Consistency::All)] {
        let limits = Limits { deadline: Some(Instant::now() + Duration::from_millis(200)), ..Limits::default() };
        _ = analyze(&history, &Settings { consistency, limits, ..Settings::default() });
    }
    history.list_fault_changes();
});
