//! Tests that histories with high concurrency and many timeouts get their verdicts. The searches count work and not time, so
//! one that has become weaker reaches the memory limit.

use crate::contended_store::Contention;
use itertools::iproduct;
use splitvote_histories::Model::{Counter, Kv, MultiRegister, Register};
use splitvote_histories::{History, Limits, Settings, Verdict, analyze};

#[test]
fn contended_objects_are_decided_within_200_megabytes() {
    let shapes = [
        (MultiRegister, 200, 30, 5, 0),
        (MultiRegister, 2_000, 5, 5, 1),
        (Kv, 500, 10, 5, 20),
        (Kv, 1_000, 50, 0, 5),
        (Counter, 2_000, 5, 5, 5),
        (Counter, 500, 50, 100, 5),
        (Register, 5_000, 50, 300, 10),
    ];
    for (shape, has_stale_read) in iproduct!(shapes, [false, true]) {
        let (model, operation_count, client_count, value_count, timeout_percentage) = shape;
        let contention = Contention { model, operation_count, client_count, value_count, timeout_percentage };
        let text = contention.generate_history(1, has_stale_read);
        let limits = Limits { memory_bytes: 200 << 20, ..Limits::default() };
        let settings =
            Settings { model: Some(model), consistency: Some(Contention::LEVEL), limits, ..Settings::default() };
        let report = analyze(&History::parse(&text).unwrap(), &settings).unwrap();
        assert_eq!(report.verdict, if has_stale_read { Verdict::Invalid } else { Verdict::Valid }, "{shape:?}");
        for anomaly in &report.anomalies {
            assert!(
                anomaly.lines.last() == Some(&text.lines().count()) && anomaly.operations.len() <= 10,
                "{anomaly:#?}"
            );
        }
    }
}
