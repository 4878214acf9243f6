//! Checks a history: selects its model, partitions it by key, and checks the keys in parallel.

mod ambiguity;
mod hints;
mod infer;
mod keying;
mod large_file;
mod partition;
mod timeout_recheck;

pub use large_file::LargeFile;

use crate::coverage::find_faults_without_success;
use crate::history::Timing;
use crate::key_history::KeyHistory;
use crate::models::{KeyChecker, ModelSpec, value_shapes};
use crate::{
    Anomaly, Consistency, Coverage, CustomModel, Error, History, Limits, Model, Outcome, Report, SetCounts, Setting,
    Settings, StopReason, UndecidedKey, UnknownReason, Value, Verdict, causal, isolation, sequential_consistency,
};
use itertools::Itertools;
use partition::{Keying, partition_by_key};
use rayon::prelude::*;
use std::collections::BTreeMap;

/// The number of unread keys that a note lists.
const MAX_LISTED_KEYS: usize = 10;

/// Checks `history` on the current rayon pool. The verdict does not depend on the number of threads.
pub fn analyze(history: &History, settings: &Settings) -> Result<Report, Error> {
    ambiguity::check_with_truncation(history, settings, &|history| check_history(history, settings))
}

/// Checks that `history` is linearizable under `model`, with keys, explanations and limits as [`analyze`] has them.
pub fn analyze_with_model(history: &History, settings: &Settings, model: &CustomModel) -> Result<Report, Error> {
    let spec = ModelSpec::find(Model::Custom);
    ambiguity::check_with_truncation(history, settings, &|history| {
        check_with_spec(history, settings, spec, Some(&*model.0))
    })
}

/// Checks `history` under one interpretation: no record is truncated, and the order is that of its text.
fn check_history(history: &History, settings: &Settings) -> Result<Report, Error> {
    let check = |model| check_with_spec(history, settings, ModelSpec::find(model), ModelSpec::find(model).check_key);
    match infer::select_model(history, settings)? {
        Model::RwRegister if isolation::is_model_open(history, settings) => {
            check(Model::RwRegister).or_else(|_| check(Model::MultiRegister))
        }
        Model::PriorityQueue => {
            // The direction that fits is the one whose first violation comes later, if it has one.
            let get_progress = |report: &Report| {
                (
                    report
                        .anomalies
                        .iter()
                        .filter_map(|anomaly| anomaly.lines.last().copied())
                        .min()
                        .unwrap_or(usize::MAX),
                    report.undecided.is_empty(),
                )
            };
            let lowest_first = check(Model::MinPriorityQueue)?;
            let highest_first =
                (lowest_first.verdict != Verdict::Valid).then(|| check(Model::MaxPriorityQueue)).transpose()?;
            let mut report = highest_first
                .filter(|report| get_progress(report) > get_progress(&lowest_first))
                .unwrap_or(lowest_first);
            report.notes.push(format!(
                "The direction is inferred: {} fits the history at least as well as the other.",
                report.model
            ));
            Ok(report)
        }
        model => check(model),
    }
}

/// Returns an error if `history` has no real-time order, and the check needs one.
fn validate_timing(history: &History, settings: &Settings, spec: &ModelSpec) -> Result<(), Error> {
    let needs_real_time = match (settings.consistency, spec.check_key) {
        (level, None) => level.is_some_and(isolation::needs_real_time),
        (None | Some(Consistency::Linearizable), Some(_)) => spec.needs_real_time,
        (Some(_), Some(_)) => false,
    };
    let Some(first) = history.operations().first().filter(|_| needs_real_time && history.timing == Timing::Missing)
    else {
        return Ok(());
    };
    let subject = settings.consistency.map_or_else(|| format!("the model {}", spec.model), |level| level.to_string());
    let cause =
        format!("this completion has no invocation, so the history has no real-time order, which {subject} needs");
    Err(history.build_error_at(first.offsets[0], cause).with_setting(Setting::Consistency))
}

impl Report {
    /// Creates the report on no operations.
    fn new(spec: &ModelSpec, settings: &Settings, independent: bool) -> Report {
        Report {
            verdict: Verdict::Valid,
            unknown_reason: None,
            model: spec.model,
            independent,
            linearizability: settings
                .consistency
                .map_or(spec.is_linearizable_by_default, |level| level == Consistency::Linearizable),
            consistency: settings.consistency,
            levels: BTreeMap::new(),
            counts: BTreeMap::new(),
            keys: 0,
            operations: 0,
            coverage: Coverage::default(),
            anomalies: Vec::new(),
            warnings: Vec::new(),
            undecided: Vec::new(),
            set: spec.counts_elements.then(SetCounts::default),
            lost_elements: spec.counts_elements.then(Vec::new),
            notes: Vec::new(),
            orders: Vec::new(),
            sorted_history: None,
        }
    }
}

/// Checks `history` against the model of `spec`, with `checker` for each key.
fn check_with_spec(
    history: &History,
    settings: &Settings,
    spec: &ModelSpec,
    checker: Option<KeyChecker>,
) -> Result<Report, Error> {
    let model = spec.model;
    settings.consistency.map_or(Ok(()), |consistency| spec.validate_consistency(consistency))?;
    validate_timing(history, settings, spec)?;
    let keying = if checker.is_some() { keying::infer_keying(history, settings, spec)? } else { Keying::None };
    let (operations, notes) = (history.operations().len(), history.notes.clone());
    let mut report = Report { operations, notes, ..Report::new(spec, settings, keying != Keying::None) };
    let (partitions, is_paired) = (partition_by_key(history, keying)?, keying == Keying::Pair);
    let keys = partitions.iter().map(|(name, operations)| {
        (name.clone(), KeyHistory { history, settings, operations, is_paired, indeterminate_before_offset: 0 })
    });
    let keys = keys.collect_vec();
    report.keys = keys.len();
    let mut unread_keys = Vec::new();
    match checker {
        None => isolation::check_isolation(history, settings, &mut report)?,
        Some(_) if settings.consistency == Some(Consistency::Causal) => {
            causal::check_causal(history, &keys, &settings.limits, &mut report)?;
            report.coverage = keys.iter().map(|(_, key)| key.measure_coverage()).sum();
        }
        Some(checker) if settings.consistency == Some(Consistency::Sequential) => {
            check_sequential(history, &keys, checker, settings, &mut report)?;
        }
        Some(checker) => unread_keys = check_keys(&keys, checker, settings, &mut report)?,
    }
    unread_keys.retain(|_| spec.needs_read_on_every_key);
    report.coverage.faults_without_success = find_faults_without_success(history);

    if !report.anomalies.is_empty() {
        if settings.model.is_none() && spec.reads_written_values {
            value_shapes::validate_shapes(history, model, keys.iter().map(|(_, key)| key))?;
        }
        report.notes.extend(hints::find_hint(history, settings, &report));
        report.verdict = Verdict::Invalid;
    } else if !report.undecided.is_empty() {
        (report.verdict, report.unknown_reason) = (Verdict::Unknown, Some(UnknownReason::LimitReached));
    } else if let Some(explanation) = explain_missing_evidence(history, &report, &unread_keys) {
        report.reset_verdict_to_unknown(UnknownReason::NoEvidence);
        report.notes.push(explanation);
    }
    Ok(report)
}

/// Checks registers for sequential consistency. Linearizability implies it, and it implies causal consistency, so those faster
/// checks come first.
fn check_sequential(
    history: &History,
    keys: &[(Value, KeyHistory)],
    checker: KeyChecker,
    settings: &Settings,
    report: &mut Report,
) -> Result<(), Error> {
    report.coverage = keys.iter().map(|(_, key)| key.measure_coverage()).sum();
    if history.timing == Timing::Positions {
        let mut linearizable = report.clone();
        check_keys(keys, checker, settings, &mut linearizable)?;
        if linearizable.anomalies.is_empty() && linearizable.undecided.is_empty() {
            return Ok(());
        }
    }
    // The causal check needs unique values, and its error for repeated ones does not apply here.
    if causal::check_causal(history, keys, &settings.limits, report).is_err() || report.anomalies.is_empty() {
        report.undecided.clear();
        match sequential_consistency::check_sequential_consistency(keys, &settings.limits)? {
            Ok(anomaly) => report.anomalies.extend(anomaly),
            Err(reason) => report.undecided.push(UndecidedKey { key: None, reason }),
        }
    }
    Ok(())
}

/// Runs `checker` on each of `keys` and adds the results to `report`. Returns the keys that have an acknowledged write
/// but no successful read after one, and the keys of sets whose last adds were followed only by a failed final read.
fn check_keys<'a>(
    keys: &'a [(Value, KeyHistory)],
    checker: KeyChecker,
    settings: &Settings,
    report: &mut Report,
) -> Result<Vec<&'a Value>, Error> {
    let check_key = |key: KeyHistory| {
        let mut result = timeout_recheck::check_with_timeout_recheck(key, checker)?;
        result.coverage.get_or_insert_with(|| key.measure_coverage());
        Ok::<_, Error>(result)
    };
    // Concurrent searches share the memory limit. A search that exceeds its share runs again alone.
    let concurrency = rayon::current_num_threads().min(keys.len()).max(1) as u64;
    let shared_limits = Limits { memory_bytes: settings.limits.memory_bytes / concurrency, ..settings.limits.clone() };
    let shared_settings = Settings { limits: shared_limits, ..settings.clone() };
    let results: Vec<_> =
        keys.par_iter().map(|(_, key)| check_key(KeyHistory { settings: &shared_settings, ..*key })).collect();

    let mut unread_keys = Vec::new();
    for ((name, key), result) in keys.iter().zip(results) {
        let mut result = result?;
        if result.stop == Some(StopReason::MemoryLimit) && concurrency > 1 {
            result = check_key(*key)?;
        }
        let key_name = report.independent.then_some(name);
        let add_key_name =
            |anomaly: Anomaly| Anomaly { key: key_name.map(Value::format_truncated).or(anomaly.key), ..anomaly };
        report.anomalies.extend(result.anomalies.into_iter().map(add_key_name));
        report.warnings.extend(result.warnings.into_iter().map(add_key_name));
        report
            .undecided
            .extend(result.stop.map(|reason| UndecidedKey { key: key_name.map(Value::format_truncated), reason }));
        report.orders.extend(result.order);
        report.notes.extend(result.note.filter(|_| keys.len() == 1));
        report.set.iter_mut().for_each(|counts| *counts += result.set_counts);
        if let Some(lost_elements) = &mut report.lost_elements {
            lost_elements.extend(result.lost_elements.into_iter().map(|element| match key_name {
                Some(name) => Value::List([name.clone(), element].into()),
                None => element,
            }));
        }
        let coverage = result.coverage.unwrap_or_default();
        let needed_final_read = report.set.is_some() && key.has_failed_final_read();
        if coverage.observed_writes < coverage.acknowledged_writes
            && (coverage.observed_writes == 0 || needed_final_read)
        {
            unread_keys.push(name);
        }
        report.coverage += &coverage;
    }
    Ok(unread_keys)
}

/// Returns why no operation of `history` could have revealed a violation, or `None` if one could have.
fn explain_missing_evidence(history: &History, report: &Report, unread_keys: &[&Value]) -> Option<String> {
    let reason = if history.operations().iter().all(|operation| operation.outcome != Outcome::Ok) {
        "No operation succeeded"
    } else if report.independent && !unread_keys.is_empty() {
        let listed = unread_keys.iter().take(MAX_LISTED_KEYS).map(|key| key.format_truncated()).join(", ");
        let (noun, ellipsis) = match unread_keys.len() {
            1 => ("key", ""),
            count => ("keys", if count > MAX_LISTED_KEYS { ", ..." } else { "" }),
        };
        &format!("No successful read followed the last acknowledged add on {noun} {listed}{ellipsis}")
    } else if !unread_keys.is_empty() {
        "No successful read followed the last acknowledged add"
    } else if report.coverage.observed_keys > 0 {
        return None;
    } else {
        ModelSpec::find(report.model).missing_evidence.unwrap_or(if report.coverage.keys > 1 {
            "No key has both a write that did not fail and a successful read"
        } else {
            "The history lacks either a write that did not fail or a successful read"
        })
    };
    Some(format!("{reason}, so a lost write or stale read could not have been detected."))
}
