//! The entry points for tests, which panic with the text that the command line would print.

use super::output::status::Status;
use super::protocol_report::{build_check_report, build_fuzz_report};
use super::report::CommandReport;
use super::view::View;
use crate::Options;
use crate::protocol::{FuzzRequest, Protocol};

#[track_caller]
fn assert_valid(report: &CommandReport) {
    assert!(report.get_status() == Some(Status::Valid), "{}", report.render_text());
}

/// Explores every behaviour of `protocol` within its bounds.
///
/// # Panics
/// Panics with the trace if an `always` property is violated. Also panics if a `sometimes` property is never reached,
/// or if the search has no verdict.
#[track_caller]
pub fn assert_properties(protocol: &impl Protocol) {
    let options = Options::default();
    assert_valid(&build_check_report("check", (protocol, &[]), &protocol.check(&options), &options));
}

/// Fuzzes `protocol` for `runs` runs. The seed is fixed, so that the test is repeatable.
///
/// # Panics
/// Panics with the shrunk trace if a run fails. Also panics if no run reaches a `sometimes` property, or if no fault
/// overlaps any activity.
#[track_caller]
pub fn assert_fuzzing_passes(protocol: &impl Protocol, runs: u64) {
    assert!(runs > 0, "runs must be at least 1");
    let request = FuzzRequest { runs: Some(runs), ..FuzzRequest::default() };
    let outcome = protocol.fuzz(&request, &Options::default()).unwrap_or_else(|error| panic!("{error}"));
    assert_valid(&build_fuzz_report("fuzz", (protocol, &[]), &outcome, request.seed));
}
