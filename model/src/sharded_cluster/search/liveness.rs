//! A sharded cluster's fairness assumptions and liveness properties.
//!
//! Each action of the shards is weakly fair. That includes `abort`, which stands for the donor's timeouts.

use super::{NodeAction, SingleNodeShard, State};
use crate::liveness::LivenessProperty;
use crate::sharded_cluster::{Layout, ShardAction};
use splitvote_checker::actors::FAULTS;
use splitvote_checker::liveness::{Fairness, Liveness};
use splitvote_shard_keys::Shard;
use strum::VariantNames;

/// Returns the weakly fair group of `action`, which is named as the step is in a script.
pub(crate) fn get_group(action: &NodeAction) -> Option<&'static str> {
    if let NodeAction::Shard(action) = action { Some(action.into()) } else { None }
}

/// Builds the specification of `properties` for `layout`.
pub(crate) fn build_liveness(layout: &Layout, properties: &[LivenessProperty]) -> Liveness<Vec<State>> {
    let groups = ShardAction::VARIANTS.iter();
    let liveness = groups.fold(Liveness::new(), |liveness, name| liveness.group(name, Fairness::Weak));
    properties.iter().fold(liveness.group(FAULTS, Fairness::Finite), |liveness, &property| {
        let layout = layout.clone();
        liveness.always_eventually(property.into(), move |states: &Vec<State>| {
            find_unfinished_shard(property, &layout, states).is_none()
        })
    })
}

/// Returns the first shard that has yet to satisfy `property`. Migrations are bounded, so all shards must eventually
/// satisfy it at once.
fn find_unfinished_shard(property: LivenessProperty, layout: &Layout, states: &[State]) -> Option<Shard> {
    let is_unfinished = |SingleNodeShard { metadata, documents, progress, .. }: &SingleNodeShard| match property {
        LivenessProperty::MigrationsEnd => metadata.active_migration.is_some(),
        LivenessProperty::CriticalSectionsEnd => progress.is_blocked(layout, metadata, true),
        _ => documents.keys().any(|&key| !metadata.ownership.buckets.contains(layout.get_bucket(key))),
    };
    states.iter().position(|state| matches!(state, State::Shard(shard) if is_unfinished(shard))).map(Shard)
}

/// Describes why `states` do not satisfy `property`, or returns `None` if they do.
pub(crate) fn describe_violation(property: LivenessProperty, layout: &Layout, states: &[State]) -> Option<String> {
    let shard = find_unfinished_shard(property, layout, states)?;
    Some(match property {
        LivenessProperty::MigrationsEnd => format!("{shard} stays in its migration."),
        LivenessProperty::CriticalSectionsEnd => format!("{shard} stays in its critical section, and blocks writes."),
        _ => format!("{shard} keeps a document that it does not own."),
    })
}
