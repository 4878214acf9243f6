//! Bit sets of pending calls. The common widths use fixed-size arrays, which need no heap allocation.

/// A bit set of slots, with one word for each 64 slots.
pub(super) trait SlotSet: Clone + AsRef<[u64]> + AsMut<[u64]> {
    fn empty(width: usize) -> Self;

    #[inline]
    fn contains_slot(&self, slot: u32) -> bool {
        self.as_ref()[slot as usize / 64] & 1 << (slot % 64) != 0
    }

    #[inline]
    fn set_slot(&mut self, slot: u32, member: bool) {
        let word = &mut self.as_mut()[slot as usize / 64];
        *word = *word & !(1 << (slot % 64)) | u64::from(member) << (slot % 64);
    }

    #[inline]
    fn remove_all(&mut self, others: &Self) {
        self.as_mut().iter_mut().zip(others.as_ref()).for_each(|(word, other)| *word &= !other);
    }

    #[inline]
    fn is_subset_of(&self, others: &Self) -> bool {
        self.as_ref().iter().zip(others.as_ref()).all(|(word, other)| word & !other == 0)
    }

    #[inline]
    fn count_intersection(&self, others: &Self) -> u32 {
        self.as_ref().iter().zip(others.as_ref()).map(|(word, other)| (word & other).count_ones()).sum()
    }
}

impl<const WORDS: usize> SlotSet for [u64; WORDS] {
    fn empty(_: usize) -> Self {
        [0; WORDS]
    }
}

impl SlotSet for Vec<u64> {
    fn empty(width: usize) -> Self {
        vec![0; width.div_ceil(64)]
    }
}
