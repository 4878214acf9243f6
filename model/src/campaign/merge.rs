//! Merges the parts of a campaign into the result that one process would have produced.

use super::{CampaignResult, Part, PartId, RunSummary};
use crate::config::SettingError;
use crate::script::timed::{ReplayOptions, TimedScript};
use crate::script::{ScriptError, Trace};
use itertools::Itertools;
use splitvote_checker::StopReason;
use splitvote_histories::Notation;

/// The maximum number of missing parts that an error lists.
const MAX_LISTED_PARTS: usize = 20;

/// The reason why parts cannot be merged. A `file` is the name that the caller gave with a part.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes its fields")]
pub enum MergeError {
    #[error("there are no parts")]
    NoParts,
    #[error("{file}: the settings differ: it has {actual:.200} where {first_file} has {expected:.200}")]
    DifferentSetup { file: String, actual: String, first_file: String, expected: String },
    #[error("{file}: it is part {id}, but {first_file} is part {first_id}")]
    DifferentPartCount { file: String, id: PartId, first_file: String, first_id: PartId },
    #[error("{file}: part {id} does not have the runs of its range, got {run_count} runs")]
    WrongRunCount { file: String, id: PartId, run_count: u64 },
    #[error("part {id} is repeated, in {file} and {other_file}")]
    Duplicate { id: PartId, file: String, other_file: String },
    #[error(
        "{missing_count} of {part_count} parts are missing: {}{}",
        first_numbers.iter().join(","),
        if *missing_count > first_numbers.len() as u64 { " and more" } else { "" }
    )]
    Missing { missing_count: u64, part_count: u64, first_numbers: Vec<u64> },
    #[error("{file}: the cluster is invalid: {error}")]
    InvalidCluster { file: String, error: ScriptError },
    #[error("{file}: {error}")]
    InvalidSetting { file: String, error: SettingError },
    #[error("the script of the failing run is invalid: {0}")]
    InvalidScript(ScriptError),
    #[error("the script of the failing run cannot be replayed: {0}")]
    ReplayStopped(StopReason),
    #[error("the script of the failing run does not fail in this release")]
    NotReproduced,
}

/// Merges `(file, part)` pairs, in any order. A failing run is replayed, and its history is recorded in `notation`.
pub fn merge_parts(mut parts: Vec<(String, Part)>, notation: Notation) -> Result<CampaignResult, MergeError> {
    parts.sort_by_key(|(_, part)| part.id.number);
    validate_parts(&parts)?;
    let (file, setup) = (parts[0].0.clone(), parts[0].1.setup.clone());
    let header =
        TimedScript::parse(&setup.cluster).map_err(|error| MergeError::InvalidCluster { file: file.clone(), error })?;
    let target =
        setup.build_target((*header.cluster).clone()).map_err(|error| MergeError::InvalidSetting { file, error })?;
    let mut summary = RunSummary::default();
    parts.into_iter().for_each(|(_, part)| summary.append_summary(part.summary));
    let trace = summary.get_script().map(|script| replay_failure(script, notation)).transpose()?;
    Ok(CampaignResult { setup, summary, trace, target, part_id: None })
}

/// Checks that `parts`, which are sorted by number, are exactly the parts of one campaign.
fn validate_parts(parts: &[(String, Part)]) -> Result<(), MergeError> {
    let (first_file, first) = parts.first().ok_or(MergeError::NoParts)?;
    for &(ref file, Part { id, ref setup, ref summary, .. }) in parts {
        let (file, first_file) = (file.clone(), first_file.clone());
        if let Some((actual, expected)) = setup.find_difference(&first.setup) {
            return Err(MergeError::DifferentSetup { file, actual, first_file, expected });
        }
        if id.part_count != first.id.part_count {
            return Err(MergeError::DifferentPartCount { file, id, first_file, first_id: first.id });
        }
        let expected_count = setup
            .runs
            .filter(|_| id.is_valid())
            .map(|runs| id.get_run_range(runs))
            .map(|range| range.end - range.start);
        if !expected_count
            .is_some_and(|count| summary.runs == count || summary.has_ended_early() && summary.runs < count)
        {
            return Err(MergeError::WrongRunCount { file, id, run_count: summary.runs });
        }
    }
    if let Some(((file, part), (other_file, _))) =
        parts.iter().tuple_windows().find(|((_, part), (_, next))| part.id == next.id)
    {
        return Err(MergeError::Duplicate { id: part.id, file: file.clone(), other_file: other_file.clone() });
    }
    let part_count = first.id.part_count;
    let is_missing = |number: &u64| parts.binary_search_by_key(number, |(_, part)| part.id.number).is_err();
    match part_count - parts.len() as u64 {
        0 => Ok(()),
        missing_count => {
            let first_numbers = (1..=part_count).filter(is_missing).take(MAX_LISTED_PARTS).collect();
            Err(MergeError::Missing { missing_count, part_count, first_numbers })
        }
    }
}

fn replay_failure(script: &str, notation: Notation) -> Result<Trace, MergeError> {
    let script = TimedScript::parse(script).map_err(MergeError::InvalidScript)?;
    let trace = script.run_script(&ReplayOptions { notation, ..ReplayOptions::default() });
    match trace.stop {
        Some(stop) => Err(MergeError::ReplayStopped(stop)),
        None if trace.violation.is_none() || trace.departure.is_some() => Err(MergeError::NotReproduced),
        None => Ok(trace),
    }
}
