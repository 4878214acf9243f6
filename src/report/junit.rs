//! Writes the verdicts on several files as JUnit XML.

use maud::html;
use splitvote_checker::cli::Status;

/// The result for one file.
pub struct TestCase {
    pub file: String,
    pub status: Status,
    pub seconds: f64,
    /// The whole result as text. Its first line is the message.
    pub text: String,
}

/// Replaces the characters that XML does not allow.
fn remove_controls(text: &str) -> String {
    text.replace(
        |character: char| character.is_control() && character != '\n' || matches!(character, '\u{fffe}' | '\u{ffff}'),
        "\u{fffd}",
    )
}

/// Renders one suite of `cases`. A violation is a failure. An unknown verdict or bad input is an error, so that it never looks like
/// a pass.
pub fn render_suite(cases: &[TestCase]) -> String {
    let count = |statuses: &[Status]| cases.iter().filter(|case| statuses.contains(&case.status)).count();
    let (failures, errors) = (count(&[Status::Invalid]), count(&[Status::Unknown, Status::BadInput]));
    let seconds = format!("{:.3}", cases.iter().map(|case| case.seconds).sum::<f64>());
    let suite = html! {
        testsuites tests=(cases.len()) failures=(failures) errors=(errors) time=(seconds) {
            testsuite name="splitvote analyze" tests=(cases.len()) failures=(failures) errors=(errors) time=(seconds) {
                @for case in cases {
                    @let text = remove_controls(&case.text);
                    @let message = text.lines().next().unwrap_or_default();
                    testcase name=(remove_controls(&case.file)) classname="splitvote.analyze" time=(format!("{:.3}", case.seconds)) {
                        @match case.status {
                            Status::Valid => system-out { (text) },
                            Status::Invalid => failure type="invalid" message=(message) { (text) },
                            Status::Unknown => error type="unknown" message=(message) { (text) },
                            Status::BadInput => error type="bad-input" message=(message) { (text) },
                        }
                    }
                }
            }
        }
    };
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n", suite.into_string())
}
