//! The sequence of search bounds that a replica set's check uses by default.
//!
//! The sequence depends only on the cluster's size and read concern, never on the mutations. Each sequence takes at
//! most about half a minute on two cores. Searches with a delayed message come last, since building their traces takes
//! a second, slower search.

use super::extension_bounds::{MAX_FINISHING_WEIGHT, build_extension_searches};
use super::question::{Bounds, Question};
use crate::config::topology::MemberKind;
use crate::replica_set::Feature::{self, Clients, Gossip, Journal};
use crate::replica_set::{ReadConcern, Settings};
use std::time::Duration;

/// The bounds of one search: `(terms, entries, delayed_messages, disabled_features)`.
type BoundsRow = (u32, u32, usize, &'static [Feature]);

const ALL_FEATURES: &[Feature] = &[Journal, Gossip, Clients];

/// The smallest bounds within which a failover can lose a write. Every sequence includes these or larger bounds.
const MIN_CLIENT_BOUNDS: BoundsRow = (2, 2, 0, &[Journal, Gossip]);

/// The smallest bounds that allow a write, a failover and a linearizable read, in addition to each term's no-op.
const READ_AFTER_FAILOVER: BoundsRow = (2, 4, 0, &[Journal, Gossip]);

/// The smallest bounds at which a majority read can miss a majority write. Every sequence for the majority read concern
/// reaches these bounds.
const STALE_MAJORITY_READ: BoundsRow = (2, 3, 0, &[Journal, Gossip]);

/// `(max_weight, bound_sequence)` pairs, in increasing order of weight.
const BOUND_SEQUENCES: [(usize, &[BoundsRow]); 5] = [
    (
        6,
        &[
            (2, 1, 0, &[]),
            (4, 1, 0, &[]),
            (3, 2, 0, &[]),
            (2, 3, 0, &[]),
            READ_AFTER_FAILOVER,
            (2, 2, 1, &[Clients]),
            (2, 3, 1, &[Journal, Gossip]),
            (3, 2, 1, &[Journal, Clients]),
        ],
    ),
    (
        8,
        &[
            (2, 1, 0, &[]),
            (4, 1, 0, &[]),
            (2, 2, 0, &[]),
            (2, 3, 0, &[Journal, Gossip]),
            READ_AFTER_FAILOVER,
            (2, 2, 1, &[Journal, Clients]),
            (2, 2, 1, &[Journal, Gossip]),
        ],
    ),
    (
        10,
        &[
            (2, 1, 0, &[]),
            (1, 2, 0, &[]),
            (4, 1, 0, ALL_FEATURES),
            (2, 2, 0, &[Journal]),
            (2, 3, 0, &[Journal, Gossip]),
            (2, 1, 1, ALL_FEATURES),
        ],
    ),
    (14, &[(1, 1, 0, &[]), (1, 2, 0, &[Journal, Gossip]), (2, 1, 0, ALL_FEATURES), MIN_CLIENT_BOUNDS]),
    (usize::MAX, &[(1, 1, 0, ALL_FEATURES), (1, 2, 0, &[Journal, Gossip]), MIN_CLIENT_BOUNDS]),
];

/// Builds the default searches for `settings`, in the order in which they are to run.
pub fn build_default_searches(settings: &Settings) -> Vec<Question> {
    if settings.has_dynamic_config() {
        return build_extension_searches(settings, estimate_weight(settings));
    }
    let (_, sequence) = BOUND_SEQUENCES
        .iter()
        .find(|(max_weight, _)| estimate_weight(settings) <= *max_weight)
        .expect("the last sequence has no maximum weight");
    let reads_snapshots = matches!(settings.read_concern, ReadConcern::Majority | ReadConcern::Snapshot);
    let is_covered = sequence.iter().any(|&(terms, entries, ..)| terms >= 2 && entries >= 3);
    let extra_bounds = (reads_snapshots && !is_covered).then_some(&STALE_MAJORITY_READ);
    let searches = sequence.iter().chain(extra_bounds).map(|&(terms, entries, delayed, without)| {
        let mut settings = settings.clone();
        settings.disabled_features.extend(without);
        Question::new(settings, Bounds { terms, entries, delayed })
    });
    searches.collect()
}

/// Returns whether `settings` get the bound sequence that is known to detect every mutation.
pub fn has_full_default_bounds(settings: &Settings) -> bool {
    estimate_weight(settings) <= BOUND_SEQUENCES[0].0
}

/// Returns the default time limit for `settings` if their last default search may be too large to finish.
pub fn get_default_time_limit(settings: &Settings) -> Option<Duration> {
    if settings.has_dynamic_config() {
        return (estimate_weight(settings) > MAX_FINISHING_WEIGHT || settings.extensions.len() > 1)
            .then_some(Duration::from_secs(90));
    }
    (estimate_weight(settings) > BOUND_SEQUENCES[2].0).then_some(Duration::from_secs(30))
}

/// Estimates the logarithm of the state count under `settings`. Applying entries as a separate step, or a host's
/// initial sync, costs about as much as one more member.
fn estimate_weight(settings: &Settings) -> usize {
    let data_bearing_count = settings.topology.count_members(|kind| kind != MemberKind::Arbiter);
    let spare_count = settings.topology.count_members(|kind| kind == MemberKind::Removed);
    settings.topology.kinds().len() + data_bearing_count + 2 * (usize::from(settings.has_apply_step()) + spare_count)
}
