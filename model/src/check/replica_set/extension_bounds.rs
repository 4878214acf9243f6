//! The sequence of search bounds that a replica set's check uses by default if an extension is enabled.
//!
//! The sequence depends only on the cluster's size, never on the mutations.

use super::question::{Bounds, Question};
use crate::check::Property;
use crate::replica_set::Feature::{self, Clients, Gossip, Journal, Removal};
use crate::replica_set::Settings;
use itertools::Itertools;

/// The bounds of one search: `(terms, entries, config_versions, delayed_messages, disabled_features)`.
type BoundsRow = (u32, u32, u32, usize, &'static [Feature]);

/// The smallest bounds within which a failover can lose a write.
const MIN_CLIENT_BOUNDS: BoundsRow = (2, 2, 2, 0, &[Journal, Gossip]);

/// The highest weight at which a search within `MIN_CLIENT_BOUNDS` takes less than a minute.
const MAX_LOST_WRITE_WEIGHT: usize = 8;

/// The highest weight at which the whole sequence takes less than a minute, with one extension.
pub(super) const MAX_FINISHING_WEIGHT: usize = 10;

const REPLICATION_ONLY: &[Feature] = &[Journal, Gossip, Clients];
const VOTE_CHANGES_ONLY: &[Feature] = &[Journal, Gossip, Clients, Removal];

/// `(max_weight, bound_sequence)` pairs, in increasing order of weight.
const BOUND_SEQUENCES: [(usize, &[BoundsRow]); 4] = [
    (
        6,
        &[
            (2, 1, 3, 0, &[]),
            (2, 1, 5, 0, REPLICATION_ONLY),
            (3, 2, 3, 0, REPLICATION_ONLY),
            (2, 4, 2, 0, &[Journal, Gossip, Removal]),
            (2, 2, 3, 0, &[Journal]),
            (2, 2, 2, 0, &[]),
            (2, 2, 5, 0, &[Journal, Gossip]),
            (2, 2, 3, 1, VOTE_CHANGES_ONLY),
        ],
    ),
    (
        MAX_LOST_WRITE_WEIGHT,
        &[
            (2, 1, 2, 0, &[]),
            (2, 1, 3, 0, REPLICATION_ONLY),
            (2, 1, 4, 0, VOTE_CHANGES_ONLY),
            (2, 2, 3, 0, &[Journal, Gossip, Removal]),
            (3, 2, 2, 0, VOTE_CHANGES_ONLY),
        ],
    ),
    (
        MAX_FINISHING_WEIGHT,
        &[(1, 1, 3, 0, REPLICATION_ONLY), (2, 1, 2, 0, REPLICATION_ONLY), (2, 2, 1, 0, &[Journal, Gossip])],
    ),
    (usize::MAX, &[(1, 1, 2, 0, VOTE_CHANGES_ONLY), (2, 1, 2, 0, VOTE_CHANGES_ONLY)]),
];

/// Builds the default searches for `settings`, whose state count has about the logarithm `weight`.
pub(super) fn build_extension_searches(settings: &Settings, weight: usize) -> Vec<Question> {
    let (_, sequence) = BOUND_SEQUENCES
        .iter()
        .find(|(max_weight, _)| weight <= *max_weight)
        .expect("the last sequence has no maximum weight");
    let build_search = |&(terms, entries, config_versions, delayed, without): &BoundsRow| {
        let mut settings = settings.clone();
        let can_reconfig = settings.can_reconfig();
        settings.disabled_features.extend(without.iter().filter(|&&feature| feature != Removal || can_reconfig));
        Question { config_versions, ..Question::new(settings, Bounds { terms, entries, delayed }) }
    };
    // An operator action that loses a write also breaks an internal invariant, in fewer steps. The first search looks
    // only for the lost write, and forces one reconfig at most, so that its trace shows what one action does to a client.
    // The later ones check all properties.
    let lost_write = Question {
        properties: vec![Property::AcknowledgedWriteSurvives],
        checks_precondition: false,
        forces_only_first_member: true,
        ..build_search(&MIN_CLIENT_BOUNDS)
    };
    // Without reconfigs, rows that differ only in their config versions are the same search.
    let rows = sequence.iter().unique_by(|&&(terms, entries, versions, delayed, without)| {
        (terms, entries, settings.can_reconfig().then_some(versions), delayed, without)
    });
    (weight <= MAX_LOST_WRITE_WEIGHT).then_some(lost_write).into_iter().chain(rows.map(build_search)).collect()
}
