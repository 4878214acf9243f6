//! The abstractions that MongoDB's engineers check in TLA+.

pub mod raft_mongo;
pub mod raft_reconfig;

/// Returns every subset of the bit mask `members` that has more than half of its elements, the smallest first.
fn list_majorities(members: u8) -> Vec<u8> {
    let subsets_of_size =
        |size| (0..=members).filter(move |subset| subset & !members == 0 && subset.count_ones() == size);
    (members.count_ones() / 2 + 1..=members.count_ones()).flat_map(subsets_of_size).collect()
}

/// Sorts `words` with an odd-even sorting network, which has no branches to mispredict.
#[inline]
fn sort_words<const N: usize>(mut words: [u32; N]) -> [u32; N] {
    for round in 0..N {
        for right in (1 + round % 2..N).step_by(2) {
            (words[right - 1], words[right]) = (words[right - 1].min(words[right]), words[right - 1].max(words[right]));
        }
    }
    words
}
