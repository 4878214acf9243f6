//! Decides whether some of a counter's unsettled adds sum to a given number.
//!
//! The problem is NP-complete. A depth-first search takes the largest amounts first, and prunes a branch when the
//! smaller amounts are too small, or have a common divisor that does not divide the remaining sum. That is linear for
//! the usual workloads: few distinct amounts, or powers of two.

use crate::{Limits, StopReason};
use foldhash::HashSet;
use num_integer::Integer;

const STEPS_PER_LIMIT_CHECK: u32 = 1 << 12;

/// The size of a hash set entry, with allowance for the table to double.
const BYTES_PER_VISITED_NODE: usize = 3 * size_of::<(usize, u128)>();

/// Equal amounts, with the sum and the greatest common divisor of all smaller ones.
struct AmountGroup {
    amount: u64,
    count: u64,
    smaller_sum: u128,
    smaller_divisor: u64,
}

/// A solver whose buffers are reused between reads.
#[derive(Default)]
pub(crate) struct SubsetSum {
    groups: Vec<AmountGroup>,
    /// `(group_index, remaining_sum, next_count)` of each choice that has alternatives left.
    stack: Vec<(usize, u128, u64)>,
    visited: HashSet<(usize, u128)>,
    step_count: u32,
}

impl SubsetSum {
    /// Returns whether a subset of `amounts` sums to `target`. Each item is a positive amount and its
    /// multiplicity, in ascending order of amount.
    pub fn has_subset(
        &mut self,
        amounts: impl Iterator<Item = (u64, u64)>,
        target: u128,
        limits: &Limits,
    ) -> Result<bool, StopReason> {
        let (mut smaller_sum, mut smaller_divisor) = (0, 0);
        self.groups.clear();
        for (amount, count) in amounts {
            self.groups.push(AmountGroup { amount, count, smaller_sum, smaller_divisor });
            smaller_sum += u128::from(amount) * u128::from(count);
            smaller_divisor = if smaller_divisor == 1 { 1 } else { smaller_divisor.gcd(&amount) };
        }
        if target == 0 || target >= smaller_sum || !target.is_multiple_of(smaller_divisor.into()) {
            return Ok(target == 0 || target == smaller_sum);
        }
        self.visited = HashSet::default();
        self.stack.clear();
        self.push_choice(self.groups.len(), target);
        let mut has_backtracked = false;
        while let Some((index, remaining, count)) = self.stack.pop() {
            self.step_count = self.step_count.wrapping_add(1);
            if self.step_count.is_multiple_of(STEPS_PER_LIMIT_CHECK) {
                limits.check_limits(self.visited.capacity() * BYTES_PER_VISITED_NODE)?;
            }
            let group = &self.groups[index];
            let rest = remaining - u128::from(group.amount) * u128::from(count);
            if rest == 0 || rest == group.smaller_sum {
                return Ok(true);
            }
            if rest > group.smaller_sum {
                has_backtracked = true;
                continue;
            }
            self.stack.extend(count.checked_sub(1).map(|fewer| (index, remaining, fewer)));
            // Most searches succeed on their first descent, which needs no memo.
            if rest.is_multiple_of(group.smaller_divisor.into())
                && (!has_backtracked || self.visited.insert((index, rest)))
            {
                self.push_choice(index, rest);
            } else {
                has_backtracked = true;
            }
        }
        Ok(false)
    }

    /// Pushes a choice for the largest of the first `group_count` groups whose amount fits into `remaining`.
    fn push_choice(&mut self, group_count: usize, remaining: u128) {
        let fitting_count = self.groups[..group_count].partition_point(|group| u128::from(group.amount) <= remaining);
        if let Some(index) = fitting_count.checked_sub(1) {
            let AmountGroup { amount, count, .. } = self.groups[index];
            self.stack.push((index, remaining, (remaining / u128::from(amount)).min(count.into()) as u64));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng};
    use std::collections::BTreeMap;

    #[test]
    fn the_search_equals_enumerating_all_subsets() {
        let (mut rng, mut solver) = (rand_chacha::ChaCha8Rng::seed_from_u64(1), SubsetSum::default());
        let mut answer_counts = [0, 0];
        for _ in 0..400 {
            let (scale, max_amount) = (rng.random_range(1..4), rng.random_range(1..60));
            let (mut amounts, mut sums) = (BTreeMap::new(), HashSet::from_iter([0]));
            for _ in 0..rng.random_range(0..9) {
                let amount: u64 = scale * rng.random_range(1..=max_amount);
                *amounts.entry(amount).or_insert(0) += 1;
                sums = sums.iter().flat_map(|&sum| [sum, sum + u128::from(amount)]).collect();
            }
            for target in 0..sums.iter().max().unwrap() + 3 {
                let actual = solver.has_subset(amounts.clone().into_iter(), target, &Limits::default());
                assert_eq!(actual, Ok(sums.contains(&target)), "{target} from {amounts:?}");
                answer_counts[usize::from(sums.contains(&target))] += 1;
            }
        }
        assert!(answer_counts.iter().all(|&count| count > 5_000), "{answer_counts:?}");
    }
}
