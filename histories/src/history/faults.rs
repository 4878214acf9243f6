//! Infers which faults were active at each offset from the names of the nemesis's entries.
//!
//! Jepsen has no standard for these names, so this module follows its conventions. The result appears in explanations
//! only, and never affects a verdict.

use crate::{History, Value};
use itertools::Itertools;

#[derive(Debug)]
pub(crate) struct FaultTimeline {
    /// `(offset, description of the faults active from that offset)` for each change of the active faults.
    changes: Vec<(usize, Option<String>)>,
    /// Every fault, in the order of their starts.
    pub spans: Vec<FaultSpan>,
}

/// One fault, and the part of the text during which it was active.
#[derive(Debug)]
pub(crate) struct FaultSpan {
    pub description: String,
    pub offsets: std::ops::Range<usize>,
}

/// `(recovery name prefix, prefixes of the fault names that it ends)` pairs. The first match is used.
const RECOVERY_NAMES: [(&str, &[&str]); 10] = [
    ("resume", &["pause"]),
    ("restart", &["kill", "crash"]),
    ("start", &["kill", "crash"]),
    ("stop", &["start"]),
    ("end", &["start"]),
    ("reset", &["bump", "strobe", "skew"]),
    ("heal", &["start", "partition", "isolate"]),
    ("join", &["leave"]),
    ("recover", &[""]),
    ("clear", &[""]),
];

/// The maximum number of simultaneously active faults that are tracked.
const MAX_ACTIVE_FAULTS: usize = 3;

impl FaultTimeline {
    pub fn from_history(history: &History) -> FaultTimeline {
        let entries = history.nemesis_offsets.iter().map(|&at| {
            let fields = history.parse_entry(at);
            (
                at,
                fields.get_field("f").map_or("fault".into(), Value::format_label),
                fields.get_field("value").cloned().unwrap_or_default(),
            )
        });
        let entries = entries.collect_vec();
        // The name of each active fault, and its index in `spans`.
        let mut active: Vec<(&str, usize)> = Vec::new();
        let (mut changes, mut spans) = (Vec::new(), Vec::new());
        // The nemesis logs each action twice: as it begins, and with its result.
        for action in entries.chunk_by(|a, b| a.1 == b.1).flat_map(|run| run.chunks(2)) {
            let ((begin, name, _), (end, _, value)) = (&action[0], &action[action.len() - 1]);
            let (word, subject) = name.split_once('-').unwrap_or((name, ""));
            let ended = RECOVERY_NAMES.iter().find(|(ending, _)| *ending == word).map(|(_, faults)| *faults);
            let ends = |fault: &str| {
                fault.contains(subject) && ended.is_some_and(|names| names.iter().any(|name| fault.starts_with(name)))
            };
            let is_ending = active.iter().any(|(fault, _)| ends(fault)) || ended.is_some() && word != "start";
            let (offset, previously_active) = (if is_ending { *end } else { *begin }, active.clone());
            if is_ending {
                // A fault that has no recovery action, such as a forced election, ends with the fault that encloses
                // it.
                let lasts = |fault: &str| {
                    RECOVERY_NAMES
                        .iter()
                        .flat_map(|(_, names)| *names)
                        .any(|name| !name.is_empty() && fault.starts_with(name))
                };
                active.retain(|(fault, _)| !ends(fault) && lasts(fault));
            } else {
                let detail = if *value == Value::Nil { String::new() } else { format!(" {}", value.format_label()) };
                active.retain(|(fault, _)| fault != name);
                active.push((name, spans.len()));
                let description = match history.cites_times {
                    true => format!("the fault {} ({})", history.cite_entry(*begin), value.format_label()),
                    false => format!("{name}{detail} (line {})", history.get_line_number(*begin)),
                };
                spans.push(FaultSpan { description, offsets: offset..usize::MAX });
                active.drain(..active.len().saturating_sub(MAX_ACTIVE_FAULTS));
            }
            for ended in previously_active.iter().filter(|fault| !active.contains(fault)) {
                spans[ended.1].offsets.end = offset;
            }
            let description = active.iter().map(|&(_, index)| &spans[index].description).join(" and ");
            changes.push((offset, (!active.is_empty()).then_some(description)));
        }
        FaultTimeline { changes, spans }
    }

    /// Returns the index of the period that contains `offset`. Two offsets have the same index if no fault starts or
    /// ends between them.
    pub fn get_period_index(&self, offset: usize) -> usize {
        self.changes.partition_point(|(from, _)| *from <= offset)
    }

    pub fn get_active_at(&self, offset: usize) -> Option<&str> {
        self.changes[self.get_period_index(offset).checked_sub(1)?].1.as_deref()
    }

    /// Returns each offset at which the active faults change, with the description of those active after it.
    pub fn iter_changes(&self) -> impl Iterator<Item = (usize, Option<&str>)> {
        self.changes.iter().map(|(offset, description)| (*offset, description.as_deref()))
    }

    /// Returns the description of the first faults that are active after `offset`.
    pub fn find_next_faults_after(&self, offset: usize) -> Option<&str> {
        self.changes[self.get_period_index(offset)..].iter().find_map(|(_, description)| description.as_deref())
    }
}
