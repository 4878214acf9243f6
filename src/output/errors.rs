//! Prints errors, with the option that corrects each.

use splitvote_checker::cli::{Printer, Status};
use splitvote_histories::Setting;

/// Returns the message for `error`.
pub fn describe_error(error: &anyhow::Error) -> String {
    let setting = error.downcast_ref::<splitvote_histories::Error>().and_then(|error| error.setting);
    format!("{error:#}{}", setting.map_or("", get_option_hint))
}

/// Prints `error` on standard error, and as an object on standard output if results are JSON. `file` is the input that it is
/// about. Returns its status.
pub fn report_file_error(error: &anyhow::Error, file: Option<&str>, printer: Printer) -> Status {
    let line = error.downcast_ref::<splitvote_histories::Error>().and_then(|error| error.line);
    printer.report_error(&describe_error(error), (file, line))
}

/// Returns the end of an error message that names the options for `setting`.
fn get_option_hint(setting: Setting) -> &'static str {
    match setting {
        Setting::Model => "; give --model",
        Setting::Independent => "; give --independent or --no-independent",
        Setting::Order => "; give --order file or --order time",
        Setting::Initial => "; change --initial",
        Setting::Consistency => "; change --consistency or --model",
        _ => "",
    }
}
