//! Compares the audit's acceptance of reconfigs with a real server's.
//!
//! The configs are a random walk: each proposal is a few edits of the server's current config, and an accepted proposal
//! becomes the next current config.

use crate::runner::{ELECTION_TIMEOUT, LocalReplicaSet, MongodBinary, READY_TIMEOUT, scale_timing};
use anyhow::{Context, Result, ensure};
use mongodb::bson::{Bson, Document, doc};
use mongodb::error::ErrorKind;
use rand::{RngExt, SeedableRng};
use splitvote_checker::fuzz::Random;
use splitvote_model::audit::{Concerns, ConfigChange};
use splitvote_model::config::{ReplicaSetConfig, Timing};
use splitvote_model::replica_set::Settings;
use splitvote_model::simulation::Cluster;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

/// The first config. Its arbiter is last, and is the only host that is ever added as one.
const TOPOLOGY: &str = "PSSNA";

const FORCED_PROBABILITY: f64 = 0.15;

/// The server's and the audit's answers to one reconfig.
#[non_exhaustive]
pub struct ReconfigComparison {
    /// The current and the proposed config, as JSON.
    pub configs: [String; 2],
    /// Whether the command had `force: true`.
    pub is_forced: bool,
    /// The server's `(code, message)`. The code is 0 if it accepted the reconfig.
    pub observed: (u32, String),
    /// The code that the audit predicted.
    pub predicted_code: u32,
}

impl ReconfigComparison {
    /// Returns whether the audit predicted another code than the server's.
    pub fn is_mismatch(&self) -> bool {
        self.observed.0 != self.predicted_code
    }
}

/// Applies one random edit to `members`, for the host at index `id` of `hosts`. Some edits are invalid.
fn edit_members(members: &mut Vec<Document>, hosts: &[String], id: usize, rng: &mut Random) {
    let (position, is_arbiter) =
        (members.iter().position(|member| member.get_str("host").ok() == Some(&hosts[id])), id == hosts.len() - 1);
    let fields = match rng.random_range(0..24) {
        _ if is_arbiter && position.is_none() => doc! { "arbiterOnly": true },
        kind if kind < 5 && position.is_some() || is_arbiter => {
            return position.into_iter().for_each(|index| _ = members.remove(index));
        }
        0..=11 => doc! { "votes": 1, "priority": 1 },
        12..=14 => doc! { "votes": 1, "priority": 0 },
        15..=18 => doc! { "votes": 0, "priority": 0 },
        19 => doc! { "votes": 0, "priority": 1 },
        20 => doc! { "hidden": true, "priority": 1 },
        _ if position.is_none() => doc! {},
        21 => doc! { "_id": 100 + id as i32 },
        22 => doc! { "arbiterOnly": true, "votes": 1, "priority": 0 },
        _ => doc! { "buildIndexes": false, "hidden": true, "priority": 0 },
    };
    match position {
        Some(index) => members[index].extend(fields),
        None => members.push_mut(doc! { "_id": id as i32, "host": &hosts[id] }).extend(fields),
    }
}

/// Sends one random reconfig to the primary of `replica_set`, and predicts its result. Returns `None` instead if the
/// reconfig would leave a member marked `newlyAdded`, since the next one waits for the marks to be removed.
async fn compare_reconfig(replica_set: &LocalReplicaSet, rng: &mut Random) -> Result<Option<ReconfigComparison>> {
    let (primary, current) = tokio::time::timeout(READY_TIMEOUT, replica_set.wait_for_committed_config())
        .await
        .context("the replica set did not commit its config")?;
    let (hosts, is_forced) = (replica_set.list_hosts(), rng.random_bool(FORCED_PROBABILITY));
    let mut members: Vec<_> = current.get_array("members")?.iter().filter_map(Bson::as_document).cloned().collect();
    // Two edits of one host could add a former secondary as an arbiter, which crashes it unless its data is deleted.
    let edit_count = rng.random_range(1..=3);
    rand::seq::index::sample(rng, hosts.len(), edit_count)
        .iter()
        .for_each(|id| edit_members(&mut members, &hosts, id, rng));
    let mut proposed = current.clone();
    proposed.extend(doc! { "members": members, "version": current.get_i32("version")? + 1 });

    let defaults = replica_set.run_admin_command(primary, doc! { "getDefaultRWConcern": 1 }).await?;
    let defaults = Concerns::parse_defaults(&serde_json::to_string(&defaults)?)?;
    let configs = [serde_json::to_string(&current)?, serde_json::to_string(&proposed)?];
    let mut change = ConfigChange::new(ReplicaSetConfig::parse(&configs[0])?, &configs[1], is_forced, &defaults)?;
    change.set_recipient(&hosts[primary])?;
    if change.leaves_member_marked() {
        return Ok(None);
    }
    let predicted_code = change.check_acceptance().err().map_or(0, |rejection| rejection.code);

    let command =
        doc! { "replSetReconfig": proposed, "force": is_forced, "maxTimeMS": READY_TIMEOUT.as_millis() as i64 };
    let observed = match replica_set.run_admin_command(primary, command).await {
        Ok(_) => (0, String::new()),
        Err(error) => match &*error.kind {
            ErrorKind::Command(error) => (error.code as u32, error.message.clone()),
            _ => return Err(error.into()),
        },
    };
    Ok(Some(ReconfigComparison { configs, is_forced, observed, predicted_code }))
}

/// Compares `count` reconfigs from `seed` on a new replica set, whose logs are in `directory`. The second half of them have a
/// default write concern.
pub(super) fn compare_reconfigs(
    program: &MongodBinary,
    count: usize,
    seed: u64,
    directory: &Path,
    interrupt: &AtomicBool,
) -> Result<Vec<ReconfigComparison>> {
    let timing = scale_timing(Timing::default(), ELECTION_TIMEOUT);
    let cluster = Cluster { timing, ..Cluster::new(Settings::new(TOPOLOGY.parse()?)) };
    std::fs::create_dir_all(directory)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let replica_set = LocalReplicaSet::start_members(program, &cluster, directory).await?;
        let (mut rng, mut comparisons) = (Random::seed_from_u64(seed), Vec::new());
        while comparisons.len() < count {
            ensure!(!interrupt.load(Ordering::Relaxed), "interrupted");
            if comparisons.len() == count / 2 {
                replica_set.set_default_write_concern().await?;
            }
            comparisons.extend(compare_reconfig(&replica_set, &mut rng).await?);
        }
        Ok(comparisons)
    })
}
