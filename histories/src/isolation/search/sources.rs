//! Chooses the write that each ambiguous read observed, and keeps other writes of its key from coming between the two.
//!
//! Nothing is chosen for a read that the current order happens to satisfy.

use super::{Conflict, Literal, Search};
use crate::graph::NONE;
use crate::isolation::repeated_values::AmbiguousRead;

/// If a key has more writers than this, its last one is found by stepping back through the order.
const MAX_SCANNED_WRITERS: usize = 96;

impl Search<'_> {
    /// Returns the position of the commit of `writer`. That of the initial value is -1.
    fn get_commit_position(&self, writer: u32) -> i64 {
        if writer == NONE { -1 } else { self.order.positions[self.graph.get_commit_vertex(writer) as usize].into() }
    }

    /// Returns the last writer of the key of `read` before its reader starts, or `NONE`.
    fn find_last_writer(&mut self, read: &AmbiguousRead) -> u32 {
        let writers = &self.sources.writers[&read.key];
        let start = self.order.positions[read.reader as usize];
        if writers.len() <= MAX_SCANNED_WRITERS {
            self.order.add_work(writers.len() / 16);
            let earlier = writers.iter().copied().filter(|&writer| self.get_commit_position(writer) < start.into());
            return earlier.max_by_key(|&writer| self.get_commit_position(writer)).unwrap_or(NONE);
        }
        let is_writer = |&vertex: &u32| {
            let node = self.graph.get_node(vertex);
            vertex == self.graph.get_commit_vertex(node) && writers.binary_search(&node).is_ok()
        };
        let position = self.order.vertices[..start as usize].iter().rposition(is_writer);
        self.order.add_work((start as usize - position.unwrap_or(0)) / 4);
        position.map_or(NONE, |position| self.graph.get_node(self.order.vertices[position]))
    }

    /// Returns `None` if the current order satisfies the read at `index`, and otherwise the write that it has there.
    fn find_wrong_source(&mut self, index: u32) -> Option<u32> {
        let (read, must_be_latest) = self.sources.reads[index as usize];
        if must_be_latest {
            return Some(self.find_last_writer(read)).filter(|writer| read.sources.binary_search(writer).is_err());
        }
        let start = self.order.positions[read.reader as usize].into();
        read.iter_sources().all(|source| self.get_commit_position(source) >= start).then_some(NONE)
    }

    /// Queues the reads that the current order does not satisfy, and returns whether there are any.
    pub(super) fn queue_wrong_reads(&mut self) -> bool {
        self.order.add_work(self.sources.reads.len() / 2);
        let (mut sorted_key, mut commits) = (NONE, Vec::new());
        for index in self.stale_keys.take_read_ranges().into_iter().flatten() {
            let (read, must_be_latest) = self.sources.reads[index as usize];
            let is_wrong = if must_be_latest {
                if std::mem::replace(&mut sorted_key, read.key) != read.key {
                    let writers = self.sources.writers[&read.key].iter().chain([&NONE]);
                    commits.splice(.., writers.map(|&writer| (self.get_commit_position(writer), writer)));
                    commits.sort_unstable();
                }
                let start = i64::from(self.order.positions[read.reader as usize]);
                read.sources.binary_search(&commits[commits.partition_point(|commit| commit.0 < start) - 1].1).is_err()
            } else {
                self.find_wrong_source(index).is_some()
            };
            self.wrong_reads.extend((is_wrong && !self.contradictory_reads.contains(&index)).then_some(index));
        }
        let get_start = |index: u32| self.order.positions[self.sources.reads[index as usize].0.reader as usize];
        self.wrong_reads.sort_by_cached_key(|&index| std::cmp::Reverse(get_start(index)));
        !self.wrong_reads.is_empty()
    }

    /// Returns the source of the read at `index` that is not excluded, and that needs the least change of the order.
    fn choose_source(&mut self, index: u32) -> u32 {
        let (read, must_be_latest) = self.sources.reads[index as usize];
        let writers = if must_be_latest { &self.sources.writers[&read.key][..] } else { &[] };
        self.order.add_work((read.sources.len() + writers.len()) / 16);
        let start = i64::from(self.order.positions[read.reader as usize]);
        let candidates = read.iter_sources().filter(|&writer| !self.exclusions.contains_key(&[index, writer]));
        let candidates = candidates.map(|writer| (self.get_commit_position(writer), writer));
        let earlier = candidates.clone().filter(|&(position, _)| position < start).max().map(|(position, writer)| {
            // Each write between the two has to move past one of them.
            let between = writers
                .iter()
                .map(|&other| self.get_commit_position(other))
                .filter(|other| (position + 1..start).contains(other));
            (
                between
                    .map(|other| if writer == NONE { start - other } else { (other - position).min(start - other) })
                    .sum(),
                writer,
            )
        });
        let later = candidates
            .filter(|&(position, _)| position > start)
            .min()
            .map(|(position, writer)| (position - start, writer));
        earlier.into_iter().chain(later).min().expect("the last source is never excluded").1
    }

    /// Makes one assignment towards satisfying the read at `index`. Returns false if it needs none.
    pub(super) fn repair_read(&mut self, index: u32) -> bool {
        let Some(other) = self.find_wrong_source(index).filter(|_| !self.contradictory_reads.contains(&index)) else {
            return false;
        };
        let read = self.sources.reads[index as usize].0;
        let start = i64::from(self.order.positions[read.reader as usize]);
        let literal = match self.source_assignments[index as usize] {
            NONE => Literal::Source { read: index, writer: self.choose_source(index), holds: true },
            assignment => {
                let Literal::Source { writer, .. } = self.get_assignment(assignment).literal else { return false };
                let [writer_position, other_position] = [writer, other].map(|node| self.get_commit_position(node));
                let is_earlier = writer != NONE && other_position - writer_position < start - other_position;
                Literal::OtherWrite { read: index, writer, other, is_earlier }
            }
        };
        self.resolve_literal(literal);
        true
    }

    /// Returns why the read at `index` must have observed `writer`, if all its other sources are excluded.
    pub(super) fn find_exclusion_conflict(&self, index: u32, writer: u32) -> Option<Conflict> {
        let others = self.sources.reads[index as usize].0.iter_sources().filter(|&other| other != writer);
        let assignments: Option<Vec<_>> = others.map(|other| self.exclusions.get(&[index, other])).collect();
        let mut conflict = Conflict::default();
        assignments?.into_iter().for_each(|&assignment| conflict.merge_cause(&self.get_assignment(assignment).cause));
        Some(conflict)
    }
}
