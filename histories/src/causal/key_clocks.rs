//! Infers write orders with a clock entry for each key, which is far cheaper than one for each session if sessions are many.
//!
//! Take any order of the writes that the known edges allow. Of the writes of its key that precede a read, the last in that
//! order must be the one that it observed. If it is another, that is a forced write order, and the writes are sorted again.
//! When no read forces anything new, the order shows that the history is valid.

use super::{Access, CLOCK_WIDTH};
use crate::graph::{self, Edge, EdgeKind, EdgeList, Graph, NONE};
use crate::{Limits, StopReason};
use std::ops::Range;

/// The work of sorting the accesses, relative to that of one pass over them.
const SORTING_WORK: usize = 4;

/// The number of times that a history with concurrent writes typically has to be sorted.
const MIN_ROUNDS: usize = 8;

/// Returns forced write orders that have a cycle, or that precede an initial value, if the history's have. Returns `None`
/// if that takes more than `max_work` visits of accesses.
pub(super) fn infer_write_orders(
    accesses: &[Access],
    precedence: &Graph,
    mut max_work: usize,
    limits: &Limits,
) -> Result<Option<Vec<Edge>>, StopReason> {
    if max_work < MIN_ROUNDS * SORTING_WORK * accesses.len() {
        return Ok(None);
    }
    let mut edge_list = EdgeList::clone(precedence.edge_list);
    let certain_count = edge_list.edges.len();
    let pass_count = accesses.iter().map(|access| access.key as usize / CLOCK_WIDTH + 1).max().unwrap_or(0);
    let mut clocks = vec![[0u32; CLOCK_WIDTH]; accesses.len()];
    while let Some(order) = Graph::new(&edge_list, false, |_| true).sort_topologically(|access| access) {
        // The keys of a pass matter only from their first access to their last.
        let mut spans = vec![Range { start: usize::MAX, end: 0 }; pass_count];
        for (position, &index) in order.iter().enumerate() {
            let span = &mut spans[accesses[index as usize].key as usize / CLOCK_WIDTH];
            *span = span.start.min(position)..position + 1;
        }
        let work = SORTING_WORK * order.len() + spans.iter().map(Range::len).sum::<usize>();
        let Some(remaining_work) = max_work.checked_sub(work) else { return Ok(None) };
        max_work = remaining_work;
        let (edge_count, positions) = (edge_list.edges.len(), graph::invert_permutation(&order));
        for (pass, span) in spans.into_iter().enumerate().filter(|(_, span)| !span.is_empty()) {
            limits.check_limits(size_of_val(&edge_list.edges[..]))?;
            clocks[span.clone()].fill([0; CLOCK_WIDTH]);
            for position in span {
                let (index, mut clock) = (order[position], clocks[position]);
                let access = &accesses[index as usize];
                if access.key as usize / CLOCK_WIDTH == pass {
                    let last = &mut clock[access.key as usize % CLOCK_WIDTH];
                    if access.is_write {
                        *last = position as u32 + 1;
                    } else if let Some(write) = last.checked_sub(1).map(|last| order[last as usize])
                        && write != access.source
                    {
                        edge_list.add_edge(write, access.source, EdgeKind::WwForced, index);
                    }
                }
                for arc in precedence.get_arcs(index) {
                    let later = &mut clocks[positions[arc.to as usize] as usize];
                    later.iter_mut().zip(clock).for_each(|(entry, known)| *entry = known.max(*entry));
                }
            }
        }
        let new_edges = &edge_list.edges[edge_count..];
        if new_edges.is_empty() || new_edges.iter().any(|edge| edge.to == NONE) {
            break;
        }
    }
    Ok(Some(edge_list.edges.split_off(certain_count)))
}
