//! Counts a collection's documents by value under several candidate keys, in one pass.
//!
//! The documents with one key value are summarised in a [`KeyGroup`], so memory is proportional to the number of
//! distinct values. Two sums of their positions are enough to compute the correlation with the insertion order.

use crate::documents::{self, DocumentSink};
use crate::error::{Error, ErrorKind};
use crate::key::decode_values;
use crate::{Key, KeyField, KeyPattern, hash_value};
use bson::{Bson, RawBsonRef, RawDocument};
use hashbrown::HashTable;
use itertools::Itertools;
use rayon::prelude::*;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::hint::black_box;
use std::io::Read;

/// The number of most recent documents that are kept as samples.
const MAX_NEWEST_SAMPLES: usize = 300;

/// The number of values that `analyzeShardKey` reports as the most common.
const COMMON_VALUE_COUNT: usize = 5;

/// The server's `monotonicityCorrelationCoefficientThreshold`: the correlation at which a key counts as monotonic.
const MONOTONICITY_THRESHOLD: f64 = 0.7;

/// The statistics of a collection under each candidate key.
#[derive(Debug)]
#[non_exhaustive]
pub struct CollectionStatistics {
    /// The statistics of each candidate key.
    pub key_statistics: Vec<KeyStatistics>,
    /// The number of documents.
    pub documents: u64,
    /// The documents' total BSON size.
    pub bytes: u64,
    /// The distinct fields of all candidate keys.
    pub(super) fields: Vec<KeyField>,
    /// The newest documents, oldest first: up to 300, and at most half of all documents.
    pub(super) newest: Vec<SampledDocument>,
}

/// One document's values for the candidate keys' fields.
#[derive(Clone, Debug)]
pub(super) struct SampledDocument {
    /// For each of `CollectionStatistics::fields`, `[value, encoding in a key]`. The two differ for a hashed field.
    pub values: Vec<[Key; 2]>,
    pub bytes: u64,
}

/// The document counts of a collection under one shard key.
#[derive(Debug)]
#[non_exhaustive]
pub struct KeyStatistics {
    /// The shard key pattern.
    pub pattern: KeyPattern,
    /// One group per distinct key, sorted by key once counting is complete.
    pub(super) groups: Vec<KeyGroup>,
    /// The groups' encoded keys. A key with a hash is followed by a value that has that hash.
    keys: Vec<u8>,
    /// The index of each of the pattern's fields in `CollectionStatistics::fields`.
    columns: Vec<usize>,
    /// Each group's `(hash, index)`. It is used only while counting.
    index: HashTable<(u32, u32)>,
}

/// The documents that share a key.
#[derive(Clone, Copy, Debug)]
pub(super) struct KeyGroup {
    /// The offset of the group's key in `KeyStatistics::keys`.
    start: usize,
    length: u32,
    pub count: u32,
    pub bytes: u64,
    /// The sum of the documents' one-based positions in the file.
    position_sum: f64,
    /// The sum of each position multiplied by the document's one-based rank within the group.
    weighted_position_sum: f64,
}

/// The `keyCharacteristics` of `analyzeShardKey`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Characteristics {
    /// The number of distinct values. Missing and null are one value, and a hashed field counts its hashes.
    pub distinct_values: usize,
    /// Up to five most common values, each with its document count. Ties go to the lower key.
    pub most_common: Vec<(Bson, u64)>,
    /// The correlation between key order and insertion order.
    pub monotonicity: Monotonicity,
}

/// Pearson's correlation between documents' ranks by key and by insertion. It is `None` if a field other than the
/// first is hashed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Monotonicity(pub Option<f64>);

/// The key values extracted from one batch of documents.
struct KeyBatch<'a> {
    fields: &'a [KeyField],
    first_segments: &'a [&'a str],
    /// Each document's values, as in a [`SampledDocument`], concatenated.
    values: Key,
    /// The start offset of each value in `values`, followed by the end of the last.
    starts: Vec<u32>,
    sizes: Vec<u32>,
}

impl Monotonicity {
    /// Returns whether the correlation reaches the server's threshold, or `None` if it is unknown.
    pub fn is_monotonic(self) -> Option<bool> {
        self.0.map(|correlation| correlation.abs() >= MONOTONICITY_THRESHOLD)
    }

    /// Returns the server's name for this monotonicity.
    pub fn name(self) -> &'static str {
        self.is_monotonic().map_or("unknown", |is_monotonic| if is_monotonic { "monotonic" } else { "not monotonic" })
    }
}

impl KeyGroup {
    #[inline]
    fn get_key<'a>(&self, keys: &'a [u8]) -> &'a [u8] {
        &keys[self.start..][..self.length as usize]
    }
}

/// Returns the first 16 bytes of `key`, which decide most comparisons.
fn get_sort_prefix(key: &[u8]) -> [u64; 2] {
    [0, 8].map(|start| (start..start + 8).fold(0, |word, offset| word << 8 | u64::from(*key.get(offset).unwrap_or(&0))))
}

impl KeyBatch<'_> {
    /// Returns the encoded value of field `column` in `document`. If `is_for_key` is true and the field is hashed, it
    /// returns the hash.
    #[inline]
    fn get_value(&self, document: usize, column: usize, is_for_key: bool) -> &[u8] {
        let index =
            2 * (document * self.fields.len() + column) + usize::from(is_for_key && self.fields[column].is_hashed);
        &self.values.0[self.starts[index] as usize..self.starts[index + 1] as usize]
    }

    fn build_sample(&self, document: usize) -> SampledDocument {
        let value = |column| [false, true].map(|is_for_key| Key(self.get_value(document, column, is_for_key).into()));
        SampledDocument { values: (0..self.fields.len()).map(value).collect(), bytes: self.sizes[document].into() }
    }
}

impl DocumentSink for KeyBatch<'_> {
    #[inline]
    fn add_document(&mut self, document: &RawDocument, _: Option<usize>) -> Result<(), Error> {
        let mut tops: SmallVec<Option<RawBsonRef>, 8> = std::iter::repeat_n(None, self.fields.len()).collect();
        for element in document.iter_elements() {
            let element = element.map_err(Error::from_bson)?;
            for (top, name) in tops.iter_mut().zip(self.first_segments) {
                if element.key().as_str() == *name && top.is_none() {
                    *top = Some(element.value().map_err(Error::from_bson)?);
                }
            }
        }
        for (field, &top) in self.fields.iter().zip(&tops) {
            let value = field.resolve_value(top)?;
            self.values.push_value(value)?;
            self.starts.push(self.values.0.len() as u32);
            if field.is_hashed {
                self.values.push_value(RawBsonRef::Int64(hash_value(value)?))?;
            }
            self.starts.push(self.values.0.len() as u32);
        }
        self.sizes.push(document.as_bytes().len() as u32);
        Ok(())
    }
}

impl CollectionStatistics {
    /// Reads the documents from `stream`, which must be in insertion order, on the current rayon pool.
    pub fn from_reader(stream: impl Read + Send, patterns: &[KeyPattern]) -> Result<CollectionStatistics, Error> {
        let fields = patterns.iter().flat_map(KeyPattern::fields).unique().cloned().collect_vec();
        let first_segments = fields.iter().map(KeyField::get_first_segment).collect_vec();
        let find_column = |field| fields.iter().position(|known| known == field).expect("every field has a column");
        let columns =
            patterns.iter().map(|pattern| pattern.fields().iter().map(find_column).collect_vec()).collect_vec();
        let mut key_statistics =
            patterns.iter().zip(columns).map(|(pattern, columns)| KeyStatistics::new(pattern, columns)).collect_vec();
        let (mut documents, mut bytes, mut newest) = (0, 0, VecDeque::new());
        let start = || KeyBatch {
            fields: &fields,
            first_segments: &first_segments,
            values: Key::default(),
            starts: vec![0],
            sizes: Vec::new(),
        };
        documents::read_batches(stream, start, |batches| {
            key_statistics.par_iter_mut().for_each(|statistics| statistics.add_batches(&batches, documents));
            let last = batches
                .iter()
                .rev()
                .flat_map(|batch| (0..batch.sizes.len()).rev().map(|document| batch.build_sample(document)));
            newest.extend(last.take(MAX_NEWEST_SAMPLES).collect_vec().into_iter().rev());
            newest.drain(..newest.len().saturating_sub(MAX_NEWEST_SAMPLES));
            for KeyBatch { sizes, .. } in batches {
                documents += sizes.len() as u64;
                bytes += sizes.iter().map(|&size| u64::from(size)).sum::<u64>();
            }
        })?;
        if !(1..u32::MAX.into()).contains(&documents) {
            return Err(match documents {
                0 => Error::new(ErrorKind::NoData, "the file has no documents"),
                _ => Error::new(ErrorKind::LimitExceeded, "the file has more than the limit of 4 billion documents"),
            });
        }
        key_statistics.par_iter_mut().for_each(KeyStatistics::sort_groups);
        newest.drain(..newest.len().saturating_sub(documents as usize / 2));
        Ok(CollectionStatistics { key_statistics, documents, bytes, newest: newest.into(), fields: fields.clone() })
    }

    /// Returns the key of `sample` under the pattern of `statistics`.
    pub(super) fn get_sample_key(&self, statistics: &KeyStatistics, sample: &SampledDocument) -> Key {
        statistics.columns.iter().fold(Key::default(), |key, &column| key.concat(&sample.values[column][1]))
    }
}

impl KeyStatistics {
    fn new(pattern: &KeyPattern, columns: Vec<usize>) -> KeyStatistics {
        KeyStatistics {
            pattern: pattern.clone(),
            groups: Vec::new(),
            keys: Vec::new(),
            columns,
            index: HashTable::new(),
        }
    }

    /// Creates statistics that are valid only for balancing. `counts` has `(key, document count)` in ascending key
    /// order, and each document is one byte.
    pub fn from_counts(pattern: &KeyPattern, counts: impl Iterator<Item = (Key, u32)>) -> KeyStatistics {
        let mut statistics = KeyStatistics::new(pattern, Vec::new());
        for (Key(key), count) in counts.filter(|&(_, count)| count > 0) {
            let (start, length) = (statistics.keys.len(), key.len() as u32);
            statistics.groups.push(KeyGroup {
                start,
                length,
                count,
                bytes: count.into(),
                position_sum: 0.0,
                weighted_position_sum: 0.0,
            });
            statistics.keys.extend(key);
        }
        statistics
    }

    /// Counts the documents in `batches`, which follow the first `preceding_count` documents.
    fn add_batches(&mut self, batches: &[KeyBatch], preceding_count: u64) {
        let (KeyStatistics { groups, keys, columns, index, .. }, mut position) = (self, preceding_count as f64);
        let widen = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let hasher = foldhash::fast::FixedState::default();
        for batch in batches {
            let hashed = columns.iter().find(|&&column| batch.fields[column].is_hashed);
            let parts = |document| columns.iter().map(move |&column| batch.get_value(document, column, true));
            let hash_of = |document| parts(document).fold(0, |hash, part| hasher.hash_one((hash, part)) as u32);
            let hashes = (0..batch.sizes.len()).map(hash_of).collect_vec();
            // Prefetch the groups. These lookups are independent, so their cache misses overlap, unlike those of the
            // loop below.
            let found = hashes.iter().filter_map(|&hash| index.find(widen(hash), |&(other, _)| other == hash));
            let found =
                found.collect_vec().into_iter().map(|&(_, group_index)| groups[group_index as usize]).collect_vec();
            black_box(found.iter().fold(0, |all, group| all ^ keys[group.start]));
            for (document, (&size, hash)) in batch.sizes.iter().zip(hashes).enumerate() {
                let is_key = |key| parts(document).try_fold(key, <[u8]>::strip_prefix).is_some();
                let is_match = |&(other, group_index): &(u32, u32)| {
                    other == hash && is_key(groups[group_index as usize].get_key(keys))
                };
                let entry = index.entry(widen(hash), is_match, |&(hash, _)| widen(hash));
                let group_index = entry.or_insert((hash, groups.len() as u32)).get().1 as usize;
                if group_index == groups.len() {
                    let start = keys.len();
                    parts(document).for_each(|part| keys.extend_from_slice(part));
                    let length = (keys.len() - start) as u32;
                    hashed.inspect(|&&column| keys.extend_from_slice(batch.get_value(document, column, false)));
                    groups.push(KeyGroup {
                        start,
                        length,
                        count: 0,
                        bytes: 0,
                        position_sum: 0.0,
                        weighted_position_sum: 0.0,
                    });
                }
                let group = &mut groups[group_index];
                position += 1.0;
                group.count = group.count.saturating_add(1);
                group.bytes += u64::from(size);
                group.position_sum += position;
                group.weighted_position_sum += position * f64::from(group.count);
            }
        }
    }

    fn sort_groups(&mut self) {
        self.index = HashTable::new();
        if !self.groups.is_sorted_by_key(|group| group.get_key(&self.keys)) {
            let mut order: Vec<_> =
                self.groups.iter().map(|group| get_sort_prefix(group.get_key(&self.keys))).zip(0u32..).collect();
            let key = |index: u32| self.get_group_key(&self.groups[index as usize]);
            order.par_sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| key(a.1).cmp(key(b.1))));
            self.groups = order.par_iter().map(|&(_, index)| self.groups[index as usize]).collect();
        }
    }

    #[inline]
    pub(super) fn get_group_key(&self, group: &KeyGroup) -> &[u8] {
        group.get_key(&self.keys)
    }

    /// Returns the paths of the key's fields that are missing or null in every document.
    pub(super) fn find_missing_fields(&self) -> Vec<String> {
        let is_missing = |&(index, field): &(usize, &KeyField)| {
            let null = field.encode_value(RawBsonRef::Null).ok().and_then(|key| key.decode_values().next());
            self.groups.iter().all(|group| decode_values(self.get_group_key(group)).nth(index) == null)
        };
        self.pattern.fields().iter().enumerate().filter(is_missing).map(|(_, field)| field.path.clone()).collect()
    }

    /// Computes the key characteristics that `analyzeShardKey` reports.
    pub fn compute_characteristics(&self) -> Characteristics {
        let common = self
            .groups
            .iter()
            .enumerate()
            .k_largest_by_key(COMMON_VALUE_COUNT, |&(index, group)| (group.count, std::cmp::Reverse(index)));
        let most_common = common.map(|(_, group)| (self.build_example_key(group), group.count.into())).collect();
        Characteristics { distinct_values: self.groups.len(), most_common, monotonicity: self.compute_monotonicity() }
    }

    /// Returns the key of `group` as a document, with an original value instead of any hash.
    fn build_example_key(&self, group: &KeyGroup) -> Bson {
        let (fields, mut stored) = (self.pattern.fields(), decode_values(&self.keys[group.start..]));
        let mut values = stored.by_ref().take(fields.len()).collect_vec();
        if let Some(hashed) = fields.iter().position(|field| field.is_hashed) {
            values.extend(stored.next());
            values.swap_remove(hashed);
        }
        Bson::Document(self.pattern.fields().iter().map(|field| field.path.clone()).zip(values).collect())
    }

    fn compute_monotonicity(&self) -> Monotonicity {
        match self.pattern.fields().iter().position(|field| field.is_hashed) {
            Some(1..) => return Monotonicity(None),
            None if self.groups.len() > 1 => {}
            _ => return Monotonicity(Some(0.0)),
        }
        // The key ranks and the positions are both permutations of 1 to n, so the correlation depends only on the sum
        // of their products.
        let (mut n, mut products) = (0, 0);
        for group in &self.groups {
            products += n * i128::from(group.position_sum as u64) + group.weighted_position_sum as i128;
            n += i128::from(group.count);
        }
        let r = (12 * products - 3 * n * (n + 1) * (n + 1)) as f64 / (n * (n * n - 1)) as f64;
        // The server rounds up to ten decimal places. Adding 0 turns -0 into 0.
        Monotonicity(Some((r * 1e10).ceil() / 1e10 + 0.0))
    }
}
