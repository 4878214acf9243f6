//! The monitor for queues.
//!
//! One value precedes another if its add ends before the other's begins, or if it is certainly at the front before the other
//! can leave. The monitor repeatedly removes a value that no remaining value precedes.

use super::lifetimes::Lifetimes;

/// One of the two relations. A value precedes each other value whose start is after its end.
struct Precedence {
    /// `(start, value)` for each value that some remaining value may still precede, latest first.
    starts: Vec<(u32, u32)>,
    /// `(end, value)`, latest first. A removed value stays until it is one of the last two.
    ends: Vec<(u32, u32)>,
}

impl Precedence {
    fn new(spans: impl DoubleEndedIterator<Item = (u32, [u32; 2])>) -> Self {
        let (mut starts, mut ends): (Vec<_>, Vec<_>) =
            spans.rev().map(|(value, [start, end])| ((start, value), (end, value))).unzip();
        [&mut starts, &mut ends]
            .into_iter()
            .for_each(|list| list.sort_by_key(|&(instant, _)| std::cmp::Reverse(instant)));
        Precedence { starts, ends }
    }

    /// Calls `release` with values that no remaining value precedes, including every one for which that is new.
    fn release_values(
        &mut self,
        is_removed: impl Fn(u32) -> bool,
        get_start: impl Fn(u32) -> u32,
        mut release: impl FnMut(u32),
    ) {
        let pop_remaining =
            |ends: &mut Vec<(u32, u32)>| std::iter::from_fn(|| ends.pop()).find(|&(_, value)| !is_removed(value));
        let Some(first @ (first_end, first_value)) = pop_remaining(&mut self.ends) else { return };
        let second = pop_remaining(&mut self.ends);
        self.ends.extend(second.into_iter().chain([first]));
        while let Some((_, value)) = self.starts.pop_if(|&mut (start, _)| start <= first_end) {
            release(value);
        }
        // A value does not precede itself.
        if second.is_none_or(|(second_end, _)| get_start(first_value) <= second_end) {
            release(first_value);
        }
    }
}

/// Returns a call whose result is out of order, if there is one.
pub(super) fn find_blocked_call(lifetimes: &Lifetimes) -> Option<usize> {
    const IS_REMOVED: u8 = 0b11;
    let mut front_ends: Vec<_> = lifetimes.values.iter().map(|lifetime| lifetime.removal.last).collect();
    for (value, read) in lifetimes.reads.iter().filter_map(|read| Some((read.value? as usize, read))) {
        front_ends[value] = front_ends[value].min(read.span.last);
    }
    let get_span = |relation: usize, value: u32| {
        let lifetime = &lifetimes.values[value as usize];
        [[lifetime.added_from, lifetime.present_from], [lifetime.removal.first, front_ends[value as usize]]][relation]
    };
    let mut relations = [0, 1]
        .map(|relation| Precedence::new(lifetimes.iter_added().map(|(value, _)| (value, get_span(relation, value)))));
    // Each value has a bit for each relation in which nothing precedes it.
    let marks = vec![std::cell::Cell::new(0u8); lifetimes.values.len()];
    let (is_removed, mut has_progress) = (|value: u32| marks[value as usize].get() == IS_REMOVED, true);
    while std::mem::take(&mut has_progress) {
        for (relation, precedence) in relations.iter_mut().enumerate() {
            precedence.release_values(
                is_removed,
                |value| get_span(relation, value)[0],
                |value| {
                    let mark = &marks[value as usize];
                    has_progress |= mark.replace(mark.get() | 1 << relation) & 1 << relation == 0;
                },
            );
        }
    }
    lifetimes.find_first_observation(|value| !is_removed(value))
}
