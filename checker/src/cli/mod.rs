//! A command line and test assertions for any [`Protocol`](crate::protocol::Protocol).
//!
//! [`main`] gives a protocol the commands `check`, `fuzz` and `run`. [`assert_properties`] and
//! [`assert_fuzzing_passes`] do the same in a `#[test]`.
//!
//! Every command runs through [`Program`]. A model with its own options, script syntax or wording, such as those of
//! `splitvote`, implements [`SearchJob`], [`FuzzJob`] or [`ReplayJob`], as `Protocol` does.

mod assertions;
mod commands;
pub mod html;
pub mod input_file;
mod jobs;
mod model_arguments;
mod options;
mod output;
mod outputs;
mod protocol_jobs;
mod protocol_report;
mod report;
mod view;

pub use assertions::{assert_fuzzing_passes, assert_properties};
pub use clap;
pub use commands::main;
pub use jobs::{FuzzJob, Program, ReplayJob, SearchJob};
pub use options::{CampaignOptions, CheckOptions, LimitOptions, ReportOption, resolve_seed};
pub use output::output_file::OutputFile;
pub use output::printer::Printer;
pub use output::progress;
pub use output::status::Status;
pub use outputs::Outputs;
pub use report::{CampaignFailure, CampaignSummary, CommandReport, ReplaySummary, ReplayVerdict};
pub use report::{SearchSummary, SharedTrace, TraceView};
pub use view::{LabelledLine, TextReport, View, describe_unexercised, describe_violation};
pub use view::{emit_result, format_count, format_labelled_line};
