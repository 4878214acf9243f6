//! A Bloom filter of fingerprints that tests one word, so that a scan of a log costs one cache access for each.

/// The bits of the filter for each fingerprint. With four bits set by each, one test in 200 is a false positive.
const BITS_PER_FINGERPRINT: usize = 16;

pub(super) struct FingerprintFilter {
    words: Vec<u64>,
    /// Pseudo-random words with up to four set bits. A lookup is cheaper than four shifts.
    masks: Box<[u64; 1 << 11]>,
}

impl FingerprintFilter {
    pub fn new<'a>(lists: impl Iterator<Item = &'a [u64]> + Clone) -> Self {
        let word_count = lists.clone().map(<[u64]>::len).sum::<usize>() * BITS_PER_FINGERPRINT / 64 + 1;
        let build_mask = |index| (0..4).fold(0, |mask, bit| mask | 1 << (super::hash_value(&(index, bit)) % 64));
        let mut filter =
            FingerprintFilter { words: vec![0; word_count], masks: Box::new(std::array::from_fn(build_mask)) };
        for &fingerprint in lists.flatten() {
            let (index, mask) = filter.locate_bits(fingerprint);
            filter.words[index] |= mask;
        }
        filter
    }

    /// Returns `(word index, mask)` of the bits of `fingerprint`.
    #[inline]
    fn locate_bits(&self, fingerprint: u64) -> (usize, u64) {
        let index = (u128::from(fingerprint) * self.words.len() as u128) >> 64;
        (index as usize, self.masks[fingerprint as usize % self.masks.len()])
    }

    /// Returns those of `fingerprints` that may be in the filter.
    pub fn select_fingerprints(&self, fingerprints: impl Iterator<Item = u64>) -> Vec<u64> {
        let mut selected = Vec::new();
        for fingerprint in fingerprints {
            let (index, mask) = self.locate_bits(fingerprint);
            if self.words[index] & mask == mask {
                selected.push(fingerprint);
            }
        }
        selected
    }
}
