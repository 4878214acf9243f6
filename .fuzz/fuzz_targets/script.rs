//! Parses any text as a script without panicking. Only an untimed script is run, because a timed one may simulate
//! days.
#![no_main]

use splitvote_model::script::AnyScript;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(AnyScript::Untimed(script)) = AnyScript::parse(text) {
        _ = script.play();
    }
});
