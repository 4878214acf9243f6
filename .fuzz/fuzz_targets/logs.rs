//! Parses any bytes as the logs of two members, without panicking.
#![no_main]

use splitvote_live::logs::Logs;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let directory = tempfile::tempdir().expect("a temporary directory can be created");
    for (name, bytes) in [("n1.log", bytes), ("n2.log", &bytes[..bytes.len() / 2])] {
        std::fs::write(directory.path().join(name), bytes).expect("the disk has free space");
    }
    _ = Logs::read(directory.path()).map(|logs| (logs.verdict(), logs.had_two_primaries()));
});
