//! Checks a file of independent keys without holding it in memory: its keys are split into parts, which are checked in turn.

use super::partition::Keying;
use super::{analyze, analyze_with_model, infer, keying};
use crate::history::parse::dialect::Dialect;
use crate::history::parse::key_splitter::{KeySplitter, parse_sample};
use crate::input::{decompress_stream, find_history_file};
use crate::models::ModelSpec;
use crate::{Consistency, CustomModel, Error, History, Model, Report, Settings, SizeLimits, UndecidedKey};
use crate::{UnknownReason, Verdict};
use itertools::Itertools;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// The size of a text from which it is split, unless memory is scarce.
const MIN_SPLIT_BYTES: u64 = 384 << 20;

/// The number of parts into which a text of that size is split.
const MIN_PART_COUNT: u64 = 8;
const MAX_PART_COUNT: u64 = 4096;

/// The assumed ratio of the size of a compressed file's text to its own.
const COMPRESSION_RATIO: u64 = 16;

/// The maximum size of a text that is split.
const MAX_SPLIT_BYTES: u64 = 256 << 30;

/// A history file that is too large to hold in memory comfortably.
pub struct LargeFile {
    path: PathBuf,
    sample: History,
    dialect: Dialect,
    part_count: usize,
    /// The number of bytes that are read at a time.
    block_bytes: usize,
    size_limits: SizeLimits,
}

impl LargeFile {
    /// Opens the file or the store at `path`, if it has EDN or JSON entries and takes 384 MiB or half of the memory.
    pub fn open(path: &Path, size_limits: SizeLimits) -> Option<LargeFile> {
        let path = if path.is_dir() { find_history_file(path).ok()? } else { path.to_owned() };
        let file_bytes = path.metadata().ok().filter(std::fs::Metadata::is_file)?.len();
        let min_bytes = MIN_SPLIT_BYTES.min(size_limits.memory_bytes / 2).max(1);
        (file_bytes * COMPRESSION_RATIO >= min_bytes).then_some(())?;
        let stream = decompress_stream(File::open(&path).ok()?).ok()?;
        let (mut first_bytes, mut head) = (Vec::new(), Vec::new());
        let block_bytes = (min_bytes / 64).max(1 << 12);
        stream.take(block_bytes / 4).read_to_end(&mut head).ok()?;
        File::open(&path).ok()?.take(4).read_to_end(&mut first_bytes).ok()?;
        let text_bytes = file_bytes * if head.starts_with(&first_bytes) { 1 } else { COMPRESSION_RATIO };
        let (sample, dialect) = (text_bytes >= min_bytes).then(|| parse_sample(&head))??;
        let part_count = MAX_PART_COUNT.min(MIN_PART_COUNT * text_bytes / min_bytes) as usize;
        Some(LargeFile { path, sample, dialect, part_count, block_bytes: block_bytes as usize, size_limits })
    }

    /// Returns the history in the first part of the file.
    pub fn sample(&self) -> &History {
        &self.sample
    }

    /// Checks the file as [`analyze`] does, or as [`analyze_with_model`] does with `model`. The offsets and indexes in the
    /// report have no meaning. It is an error if the keys are not independent, or some invocation does not name its key;
    /// such a file has to be read whole.
    pub fn analyze(&self, settings: &Settings, model: Option<&CustomModel>) -> Result<Report, Error> {
        let spec =
            ModelSpec::find(if model.is_some() { Model::Custom } else { infer::select_model(&self.sample, settings)? });
        let is_per_key = (spec.check_key.is_some() || model.is_some())
            && spec.model != Model::PriorityQueue
            && settings.consistency.is_none_or(|level| level == Consistency::Linearizable);
        let keying = if is_per_key { keying::infer_keying(&self.sample, settings, spec)? } else { Keying::None };
        if keying == Keying::None {
            return Err(Error::without_line("its keys are not independent"));
        }
        let mut splitter = KeySplitter::new(self.part_count, keying == Keying::Pair)?;
        let mut stream = decompress_stream(File::open(&self.path)?)?.take(MAX_SPLIT_BYTES);
        let stop = splitter.split_stream(&mut stream, (self.dialect, self.block_bytes), &settings.limits)?.err();
        SizeLimits { max_bytes: MAX_SPLIT_BYTES - 1, memory_bytes: u64::MAX }
            .check_size(MAX_SPLIT_BYTES - stream.limit())?;
        let independent = if keying == Keying::Pair { Some(true) } else { settings.independent };
        let given = Settings { independent, ..settings.clone() };
        let fixed = Settings { model: model.is_none().then_some(spec.model), ..given.clone() };
        let mut reports = Vec::new();
        let mut stop = stop.or_else(|| settings.limits.check_limits(0).err());
        while stop.is_none()
            && let Some(part) = splitter.take_part(self.size_limits)?
        {
            let mut report =
                model.map_or_else(|| analyze(&part, &fixed), |model| analyze_with_model(&part, &fixed, model))?;
            // A violation of a model that was only inferred may show that the inference was wrong, which is an error.
            if report.verdict == Verdict::Invalid && given.model != fixed.model && !reports.iter().any(is_invalid) {
                analyze(&part, &given)?;
            }
            if report.model != spec.model || !report.independent {
                return Err(Error::without_line("its first operations have another model than the later ones"));
            }
            (report.sorted_history, report.orders) = (None, Vec::new());
            reports.push(report);
            stop = settings.limits.check_limits(0).err();
        }
        let mut total = merge_reports(reports, Report::new(spec, settings, true), spec);
        if let Some(reason) = stop {
            total.undecided.push(UndecidedKey { key: None, reason });
            if total.verdict != Verdict::Invalid {
                total.reset_verdict_to_unknown(UnknownReason::LimitReached);
            }
        }
        Ok(total)
    }
}

fn is_invalid(report: &Report) -> bool {
    report.verdict == Verdict::Invalid
}

/// Adds the `reports` on the parts of one history to `total`, which must be empty.
fn merge_reports(reports: Vec<Report>, mut total: Report, spec: &ModelSpec) -> Report {
    let get_severity = |report: &&Report| match report.verdict {
        // One part with evidence is enough, unless every key needs its own.
        Verdict::Unknown if report.lacks_evidence() => 2 * u8::from(spec.needs_read_on_every_key),
        Verdict::Valid => 1,
        Verdict::Unknown => 3,
        Verdict::Invalid => 4,
    };
    if let Some(worst) = reports.iter().max_by_key(get_severity) {
        (total.verdict, total.unknown_reason) = (worst.verdict, worst.unknown_reason);
        let is_untested =
            |fault: &&String| reports.iter().all(|report| report.coverage.faults_without_success.contains(fault));
        total.coverage.faults_without_success =
            worst.coverage.faults_without_success.iter().filter(is_untested).cloned().collect();
    }
    for report in reports {
        (total.keys, total.operations) = (total.keys + report.keys, total.operations + report.operations);
        total.coverage += &report.coverage;
        total.anomalies.extend(report.anomalies);
        total.warnings.extend(report.warnings);
        total.undecided.extend(report.undecided);
        total.set.iter_mut().zip(report.set).for_each(|(total, counts)| *total += counts);
        total.lost_elements.iter_mut().zip(report.lost_elements).for_each(|(total, lost)| total.extend(lost));
        if report.unknown_reason == total.unknown_reason || report.unknown_reason == Some(UnknownReason::Truncated) {
            total.notes.extend(report.notes);
        }
    }
    total.notes = total.notes.into_iter().unique().collect();
    [&mut total.anomalies, &mut total.warnings]
        .into_iter()
        .for_each(|found| found.sort_by_key(|anomaly| anomaly.lines.first().copied()));
    total
}
