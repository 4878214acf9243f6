//! Decides the levels that depend on what each transaction observes, for a history with ambiguous reads.
//!
//! Ignoring a read only removes constraints. So the sources are enumerated in lexicographic order, nearest writer first, and
//! bisection finds the first read at which an assignment fails.

use super::IsolationChecker;
use super::intermediate_levels::Finding;
use super::level::Level;
use super::versions::{INITIAL, VersionRead};
use crate::StopReason;
use crate::graph::{EdgeKind, NONE};
use itertools::Itertools;

/// The number of reads, in all the checks together, that the lowest effort allows. It quadruples with each level of effort.
const BASE_WORK: usize = 2_000_000;

impl IsolationChecker<'_> {
    /// Checks `level` with the first ambiguous reads resolved to `sources`, and the others ignored.
    fn check_with_sources(&mut self, level: Level, sources: &[u32], effort: u32) -> Result<Finding, StopReason> {
        self.limits.check_limits(0)?;
        let certain_reads = self.keys.iter().map(|versions| versions.reads.clone()).collect_vec();
        let edge_count = self.dependencies.edge_list.edges.len();
        for (read, &writer) in self.dependencies.ambiguous_reads.iter().zip(sources) {
            let versions = &mut self.keys[read.key as usize];
            let version = versions.find_version(writer).unwrap_or(INITIAL);
            let (reader, steps, is_snapshot) = (read.reader, [read.step; 2], read.is_snapshot);
            versions.reads.push(VersionRead { reader, version, own: NONE, is_snapshot, precedes_write: false, steps });
            if writer != NONE {
                self.dependencies.edge_list.add_edge(writer, reader, EdgeKind::Wr, read.key);
            }
        }
        self.keys.iter_mut().for_each(|versions| versions.reads.sort_by_key(|read| read.reader));
        let finding = self.check_observations(level, effort);
        self.keys.iter_mut().zip(certain_reads).for_each(|(versions, reads)| versions.reads = reads);
        self.dependencies.edge_list.edges.truncate(edge_count);
        finding
    }

    /// Searches for sources of the ambiguous reads under which `level` holds. It holds if they are all ignored.
    pub(super) fn enumerate_sources(&mut self, level: Level, effort: u32) -> Result<Finding, StopReason> {
        let candidates = self.dependencies.ambiguous_reads.iter().map(|read| {
            let get_distance = |&writer: &u32| match writer {
                NONE => (false, read.reader),
                _ => (writer > read.reader, writer.abs_diff(read.reader)),
            };
            read.iter_sources().sorted_by_key(get_distance).collect_vec()
        });
        let candidates = candidates.collect_vec();
        let read_count = candidates.len() + self.keys.iter().map(|versions| versions.reads.len()).sum::<usize>();
        let (mut choices, mut valid_count, mut example) = (vec![0; candidates.len()], 0, None);
        let mut check_count = (BASE_WORK << (2 * effort).min(40)) / (read_count + 100);
        loop {
            let sources = candidates.iter().zip(&choices).map(|(writers, &choice)| writers[choice]).collect_vec();
            let mut invalid_count = sources.len() + 1;
            while valid_count + 1 < invalid_count {
                let count =
                    if invalid_count > sources.len() { sources.len() } else { valid_count.midpoint(invalid_count) };
                check_count = check_count.saturating_sub(1);
                match self.check_with_sources(level, &sources[..count], effort)? {
                    Finding::Valid if count == sources.len() => return Ok(Finding::Valid),
                    Finding::Valid => valid_count = count,
                    Finding::Undecided => return Ok(Finding::Undecided),
                    Finding::Violations(_, examples) => {
                        (invalid_count, example) = (count, examples.into_iter().next().or(example))
                    }
                }
            }
            let Some(index) = (0..invalid_count).rfind(|&index| choices[index] + 1 < candidates[index].len()) else {
                example.iter_mut().for_each(|anomaly| anomaly.explanation += super::explain::SOURCE_REMARK);
                return Ok(Finding::Violations(1, example.into_iter().collect()));
            };
            (choices[index], valid_count) = (choices[index] + 1, index);
            choices[index + 1..].fill(0);
            if check_count == 0 {
                return Ok(Finding::Undecided);
            }
        }
    }
}
