//! A priority queue for a search that usually continues from its latest node.
//!
//! Nearly every item that is popped was pushed just before, with the highest priority. Such items stay on a stack, so
//! they never sift through a heap as large as the history.

use std::collections::BinaryHeap;

#[derive(Default)]
pub(super) struct PriorityQueue<T> {
    /// The recently pushed items, in ascending order.
    stack: Vec<T>,
    heap: BinaryHeap<T>,
}

impl<T: Ord> PriorityQueue<T> {
    #[inline]
    pub fn push(&mut self, item: T) {
        if self.stack.last() <= Some(&item) { self.stack.push(item) } else { self.heap.push(item) }
    }

    /// Removes and returns the greatest item.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        if self.stack.last() >= self.heap.peek() { self.stack.pop() } else { self.heap.pop() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng};

    #[test]
    fn pop_order_matches_a_binary_heap() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let (mut queue, mut heap) = (PriorityQueue::default(), BinaryHeap::new());
        for iteration in 0..10_000 {
            if rng.random_bool(if iteration % 200 < 100 { 0.7 } else { 0.3 }) {
                let item = iteration + rng.random_range(0..8);
                queue.push(item);
                heap.push(item);
            } else {
                assert_eq!(queue.pop(), heap.pop());
            }
        }
    }
}
