//! `splitvote analyze`: checks recorded histories.

mod elle_options;
mod lua_values;
mod model_file;

use crate::args::{build_variant_parser, limits, parse_variant_or_alias};
use crate::output::early_stop;
use crate::output::errors;
use crate::report::analysis::AnalysisReport;
use crate::report::junit::{self, TestCase};
use crate::report::logs::LogReport;
use anyhow::{Context, Result, ensure};
use elle_options::ElleOptions;
use itertools::Itertools;
use splitvote_checker::Options;
use splitvote_checker::cli::{LimitOptions, OutputFile, Printer, ReportOption, Status, View, emit_result, input_file};
use splitvote_histories::{
    Consistency, Error, History, LargeFile, Limits, Model, Order, Report, Settings, SizeLimits, StopReason,
};
use splitvote_histories::{StoreSettings, Value, analyze, analyze_with_model, read_text};
use splitvote_live::logs::{Logs, Timestamp};
use std::path::{Path, PathBuf};
use std::time::Instant;

const NO_START_TIME_NOTE: &str = "The history has no date. Give --began to see who was primary at each operation.";

#[derive(clap::Args)]
pub struct Arguments {
    /// Histories, or Jepsen store directories; - is standard input
    #[arg(required_unless_present = "logs", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The workload, such as register, kv, set, queue, kafka or list-append; an unknown name lists them all [default: inferred]
    #[arg(long, short, value_name = "NAME", value_parser = parse_variant_or_alias::<Model>)]
    model: Option<Model>,
    /// Check linearizability under the sequential model in this Lua script
    #[arg(long, value_name = "FILE.lua", conflicts_with = "model")]
    model_file: Option<PathBuf>,
    /// Each value is a [key value] pair, and each key is a separate object [default: inferred]
    #[arg(long)]
    independent: bool,
    /// Values that are pairs are plain values
    #[arg(long, conflicts_with = "independent")]
    no_independent: bool,
    /// The initial value of each object, as JSON or EDN [default: nil, empty or 0]
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    initial: Option<Value>,
    /// The levels to check: linearizable for sets, counters and queues; sequential or causal for registers; or isolation levels, or all [default for transactions: strict-serializable]
    #[arg(long, short, alias = "consistency-models", value_name = "LEVEL", value_delimiter = ',', value_parser = parse_variant_or_alias::<Consistency>)]
    consistency: Vec<Consistency>,
    /// Take the real-time order from the position in the file, or from :time [default: both, if they conflict]
    #[arg(long, value_name = "SOURCE", value_parser = build_variant_parser::<Order>())]
    order: Option<Order>,
    /// A bank's balances may go below zero
    #[arg(long, short = 'n', alias = "allow-negative-balances")]
    allow_negative: bool,
    /// Also read the mongod logs in this directory or file: show the primary at each operation, and check the elections
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
    /// The date at which the history's clock read 0, such as 2027-01-04T15:00:00Z [default: from the history]
    #[arg(long, value_name = "DATE", requires = "logs")]
    began: Option<Timestamp>,
    /// Also write the verdicts as JUnit XML, with a test case for each file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    elle: ElleOptions,
    #[command(flatten)]
    report: ReportOption,
    #[command(flatten)]
    limits: LimitOptions,
}

pub fn run(arguments: &Arguments, printer: Printer) -> Result<Status> {
    ensure!(
        arguments.logs.is_none() || arguments.files.len() <= 1,
        "--logs takes at most 1 history, got {}",
        arguments.files.len()
    );
    let printer = Printer { json: printer.json || arguments.elle.requests_json() };
    let inputs = arguments.files.iter().chain(&arguments.logs).chain(&arguments.model_file).collect_vec();
    arguments.report.require_single_input(&arguments.files)?;
    let html_file = arguments.report.prepare_file(&inputs, &[])?;
    let junit_file = OutputFile::from_option("--junit", arguments.junit.as_ref(), &inputs, &[&html_file])?;
    ensure!(junit_file.is_none() || !arguments.files.is_empty(), "--junit needs a history");
    let load_model = |path: &Path| {
        model_file::load_model(path, arguments.initial.as_ref()).or_else(|error| {
            let (file, text) = (path.display().to_string(), errors::describe_error(&error));
            let case = TestCase { file, status: Status::BadInput, seconds: 0.0, text };
            junit_file.iter().try_for_each(|file| file.write(&junit::render_suite(std::slice::from_ref(&case))))?;
            Err(error)
        })
    };
    let custom_model = arguments.model_file.as_deref().map(load_model).transpose()?;
    let options = arguments.limits.start_monitoring()?;
    let limits = limits::build_analysis_limits(&options);
    let size_limits =
        SizeLimits { memory_bytes: splitvote_checker::get_default_memory_limit(), ..SizeLimits::default() };
    options.run_in_pool(|| {
        let mut logs = arguments.logs.as_deref().map(Logs::read).transpose()?;
        if let (Some((directory, logs)), []) = (arguments.logs.as_ref().zip(logs.as_ref()), &arguments.files[..]) {
            return emit_result(&LogReport::new(directory.display().to_string(), logs), html_file.as_ref(), printer);
        }
        let mut check_file = |path: &Path, earlier_status: Status| {
            let (file, started) = (path.display().to_string(), Instant::now());
            early_stop::prepare_for_allocation_failure(printer, Some(&file), earlier_status.max(Status::Unknown));
            let is_stream =
                path == "-" || path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir());
            let needs_whole_history = is_stream || html_file.is_some() || logs.is_some();
            let large_file = (!needs_whole_history).then(|| LargeFile::open(path, size_limits)).flatten();
            let split_result = large_file.as_ref().map(|large_file| {
                let limits = limits::add_deadline(started, &options, &limits);
                let check = |settings: &Settings| large_file.analyze(settings, custom_model.as_ref());
                arguments
                    .check_history(path, large_file.sample(), &check, limits)
                    .map(|report| (large_file.sample(), report))
            });
            let whole_history;
            let (history, mut report) = if let Some(Ok(result)) = split_result {
                result
            } else {
                let history = match is_stream.then(|| read_stream(path, size_limits, &options)).transpose()? {
                    None => History::open_with_limits(path, size_limits),
                    Some(Ok(text)) => History::parse(text),
                    Some(Err(stop)) => {
                        printer.print_preformatted(&early_stop::render_early_stop(printer, Some(&file), stop))?;
                        return Ok((Status::Unknown, format!("{file}: unknown: {stop}")));
                    }
                };
                let split_error = split_result.and_then(Result::err);
                whole_history =
                    history.map_err(|error| add_split_error(error, split_error)).with_context(|| file.clone())?;
                // The default time limit does not count the wait for a stream's writer.
                let clock_start = if is_stream && options.time_limit.is_none() { Instant::now() } else { started };
                let mut limits = limits::add_deadline(clock_start, &options, &limits);
                let history_bytes = whole_history.text().len() + size_of_val(whole_history.operations());
                limits.memory_bytes =
                    limits.memory_bytes.min(size_limits.memory_bytes.saturating_sub(history_bytes as u64));
                let check = |settings: &Settings| match &custom_model {
                    None => analyze(&whole_history, settings),
                    Some(model) => analyze_with_model(&whole_history, settings, model),
                };
                (
                    &whole_history,
                    arguments.check_history(path, &whole_history, &check, limits).with_context(|| file.clone())?,
                )
            };
            if let Some(logs) = &mut logs {
                logs.annotate_report(history, arguments.began, &mut report);
                logs.notes.extend(logs.began.is_none().then(|| NO_START_TIME_NOTE.into()));
            }
            let (seconds, logs) = (started.elapsed().as_secs_f64(), logs.as_ref());
            let result = AnalysisReport::new(file, seconds, history, report, logs);
            let status = emit_result(&result, html_file.as_ref(), printer)?;
            anyhow::Ok((status, junit_file.as_ref().map(|_| result.render_text().to_string()).unwrap_or_default()))
        };
        let (mut overall_status, mut cases) = (Status::Valid, Vec::new());
        for path in &arguments.files {
            let (file, started) = (path.display().to_string(), Instant::now());
            let (status, text) = check_file(path, overall_status).unwrap_or_else(|error| {
                (errors::report_file_error(&error, Some(&file), printer), errors::describe_error(&error))
            });
            overall_status = overall_status.max(status);
            cases.push(TestCase { file, status, seconds: started.elapsed().as_secs_f64(), text });
        }
        junit_file.iter().try_for_each(|file| file.write(&junit::render_suite(&cases)))?;
        Ok(overall_status)
    })
}

/// Adds to an `error` of the whole file, such as its size, why the file could not be checked one part at a time.
fn add_split_error(mut error: Error, split_error: Option<anyhow::Error>) -> Error {
    if let Some(split_error) = split_error.filter(|_| error.line.is_none()) {
        error.cause += &format!("; it cannot be checked key by key either: {split_error}");
    }
    error
}

/// Reads a pipe or standard input to its end, unless an interrupt or the time limit comes first.
fn read_stream(path: &Path, size_limits: SizeLimits, options: &Options) -> Result<Result<String, StopReason>> {
    let path = path.to_owned();
    limits::wait_for_input(options, move || {
        read_text(input_file::open_file(&path)?, size_limits).with_context(|| path.display().to_string())
    })
}

impl Arguments {
    /// Calls `check` for each level of `history`, which was read from `path`. Returns the worst result.
    fn check_history(
        &self,
        path: &Path,
        history: &History,
        check: &dyn Fn(&Settings) -> Result<Report, Error>,
        limits: Limits,
    ) -> Result<Report> {
        let mut store =
            if self.model_file.is_none() { StoreSettings::from_path(path, history) } else { StoreSettings::default() };
        let is_level_given = !self.consistency.is_empty();
        let store_model = store.model.filter(|&(model, _)| {
            self.model.is_none() && self.consistency.iter().all(|&level| model.supports_level(level))
        });
        let store_levels = store.levels.take().filter(|(levels, _)| {
            !is_level_given && self.model.is_none_or(|model| levels.iter().all(|&level| model.supports_level(level)))
        });
        ensure!(
            is_level_given || store.unknown_levels.is_empty(),
            "the test expected {:?}, which is not among the levels that can be checked; give --consistency",
            store.unknown_levels.join(",")
        );
        let levels = store_levels.as_ref().map_or(&self.consistency, |(levels, _)| levels);
        let settings = Settings {
            model: self.model.or(store_model.map(|(model, _)| model)),
            independent: (self.independent || self.no_independent).then_some(self.independent),
            initial: self.initial.clone().or_else(|| self.elle.total_amount.clone()),
            consistency: None,
            order: self.order,
            allow_negative: self.allow_negative,
            limits,
        };
        let check_level = |consistency| check(&Settings { consistency, ..settings.clone() });
        let mut report = check_level(levels.first().copied())?;
        for &level in levels.iter().skip(1) {
            let next = check_level(Some(level))?;
            report = if Status::from(next.verdict) > report.verdict.into() { next } else { report };
        }
        let names = levels.iter().join(", ");
        report.notes.extend(store_model.map(|(model, source)| format!("The model {model} is taken from {source}.")));
        report.notes.extend(
            store_levels
                .as_ref()
                .map(|(_, source)| format!("The expected consistency, {names}, is taken from {source}.")),
        );
        report
            .notes
            .extend((levels.len() > 1).then(|| format!("Each of {names} was checked, and this is the worst result.")));
        report.notes.extend(self.elle.list_notes());
        Ok(report)
    }
}
