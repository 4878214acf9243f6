//! The servers of a recording on loopback: one replica set, or shards with a config server and routers.

use super::mongod::{Mongod, MongodBinary};
use super::outcome::describe_error;
use super::session::{COLLECTION, SHARD_KEY};
use super::{LocalReplicaSet, POLL_INTERVAL, READY_TIMEOUT};
use crate::logs::Logs;
use anyhow::{Result, anyhow, ensure};
use futures_util::future::try_join_all;
use itertools::Itertools;
use mongodb::bson::{Document, doc};
use mongodb::{Client, Database};
use splitvote_checker::simulation::Action;
use splitvote_model::replica_set::Settings;
use splitvote_model::sharded_cluster::MAX_BUCKETS;
use splitvote_model::simulation::{ActorCommand, Cluster};
use stateright::actor::Id;
use std::path::{Path, PathBuf};
use tokio::time::{Instant, sleep, timeout};

/// The arguments of a shard's member. A range cannot return to a shard before its orphans there are deleted.
const SHARD_ARGUMENTS: [&str; 3] = ["--shardsvr", "--setParameter", "orphanCleanupDelaySecs=1"];

/// Running servers. Dropping this value kills them and deletes their data.
pub(super) struct LocalCluster {
    cluster: Cluster,
    /// The only replica set, or the shards.
    pub replica_sets: Vec<LocalReplicaSet>,
    config_server: Option<LocalReplicaSet>,
    routers: Vec<Mongod>,
}

/// The admin commands of a sharded cluster, for one collection.
pub(super) struct ShardedCollection {
    admin: Database,
    namespace: String,
}

fn format_shard_name(index: usize) -> String {
    format!("s{}", index + 1)
}

/// Returns the directory with the logs of each replica set of `cluster`.
fn list_log_directories(cluster: &Cluster, directory: &Path) -> Vec<PathBuf> {
    match &cluster.sharding {
        None => vec![directory.into()],
        Some(layout) => (0..layout.shards).map(|index| directory.join(format_shard_name(index))).collect(),
    }
}

/// Reads the logs of each replica set of a local `cluster` that was recorded in `directory`.
pub fn read_cluster_logs(cluster: &Cluster, directory: &Path) -> Result<Vec<Logs>> {
    list_log_directories(cluster, directory).iter().map(|directory| Ok(Logs::read(directory)?)).collect()
}

async fn run_setup_command(admin: &Database, command: Document) -> Result<Document> {
    let name = command.keys().next().cloned().unwrap_or_default();
    let reply = timeout(READY_TIMEOUT, admin.run_command(command)).await;
    let reply = reply.map_err(|_| anyhow!("mongos did not answer {name} in {} s", READY_TIMEOUT.as_secs()))?;
    reply.map_err(|error| anyhow!("mongos rejected {name}: {}", describe_error(&error)))
}

impl LocalCluster {
    /// Starts the servers of `cluster`, with their logs in `directory`, and waits until they serve requests.
    pub async fn start_servers(program: &MongodBinary, cluster: &Cluster, directory: &Path) -> Result<LocalCluster> {
        let mut servers = LocalCluster {
            cluster: cluster.clone(),
            replica_sets: Vec::new(),
            config_server: None,
            routers: Vec::new(),
        };
        if cluster.sharding.is_none() {
            servers.replica_sets.push(LocalReplicaSet::start_members(program, cluster, directory).await?);
            return Ok(servers);
        }
        let (mongos, config_cluster) = (program.find_mongos()?, Cluster::new(Settings::new("1".parse()?)));
        let shards =
            (0..cluster.count_replica_sets()).map(|index| (format_shard_name(index), cluster, &SHARD_ARGUMENTS[..]));
        let roles = shards.chain([("cfg".into(), &config_cluster, &["--configsvr"][..])]);
        let starts = roles.map(async |(name, cluster, arguments)| {
            let directory = directory.join(&name);
            std::fs::create_dir(&directory)?;
            LocalReplicaSet::start_with_role(program, cluster, &directory, name, arguments).await
        });
        servers.replica_sets = try_join_all(starts).await?;
        let config_hosts =
            servers.config_server.insert(servers.replica_sets.remove(cluster.count_replica_sets())).format_seed_list();
        for id in cluster.get_router_ids().map(Id::from) {
            let log = directory.join(format!("{}.log", cluster.format_actor_name(id)));
            let router = servers.routers.push_mut(Mongod::start_router(&mongos, &config_hosts, log)?);
            servers.replica_sets.iter().for_each(|shard| shard.register_server(router.address, id));
        }
        servers.wait_for_routers().await?;
        let admin = Client::with_uri_str(servers.get_uri()).await?.database("admin");
        // A shard with an arbiter can be added only once the default write concern is explicit.
        run_setup_command(&admin, doc! { "setDefaultRWConcern": 1, "defaultWriteConcern": { "w": "majority" } })
            .await?;
        run_setup_command(&admin, doc! { "balancerStop": 1 }).await?;
        for shard in &servers.replica_sets {
            run_setup_command(&admin, doc! { "addShard": shard.format_seed_list() }).await?;
        }
        Ok(servers)
    }

    async fn wait_for_routers(&mut self) -> Result<()> {
        let deadline = Instant::now() + READY_TIMEOUT;
        for index in 0..self.routers.len() {
            while tokio::net::TcpStream::connect(self.routers[index].address).await.is_err() {
                self.take_unexpected_exits().into_iter().try_for_each(|message| Err(anyhow!(message)))?;
                ensure!(Instant::now() < deadline, "mongos did not start in {} s", READY_TIMEOUT.as_secs());
                sleep(POLL_INTERVAL).await;
            }
        }
        Ok(())
    }

    /// Returns `(address, name)` of each server to which clients connect.
    pub fn list_named_hosts(&self) -> Vec<(String, String)> {
        let (hosts, first_id) = match self.cluster.sharding {
            None => (self.replica_sets[0].list_hosts(), 0),
            Some(_) => (
                self.routers.iter().map(|router| router.address.to_string()).collect(),
                self.cluster.get_router_ids().start,
            ),
        };
        hosts.into_iter().zip((first_id..).map(|id| self.cluster.format_actor_name(id.into()).to_string())).collect()
    }

    pub fn get_uri(&self) -> String {
        match self.cluster.sharding {
            None => self.replica_sets[0].get_uri(),
            Some(_) => format!(
                "mongodb://{}/?directConnection=false",
                self.routers.iter().map(|router| router.address).join(",")
            ),
        }
    }

    /// In a sharded cluster, shards the collection of `database` by bucket, and assigns the buckets round-robin.
    pub async fn shard_collection(&self, database: &str) -> Result<Option<ShardedCollection>> {
        let Some(layout) = &self.cluster.sharding else { return Ok(None) };
        let admin = Client::with_uri_str(self.get_uri()).await?.database("admin");
        let collection = ShardedCollection { admin, namespace: format!("{database}.{COLLECTION}") };
        let (admin, namespace) = (&collection.admin, &collection.namespace);
        run_setup_command(admin, doc! { "shardCollection": namespace, "key": { SHARD_KEY: 1 } }).await?;
        for (bucket, shard) in (0..MAX_BUCKETS).zip((0..layout.shards).cycle()) {
            run_setup_command(admin, collection.build_move_command(bucket, shard)).await?;
        }
        Ok(Some(collection))
    }

    /// Applies `action`, whose member ids are indexes in the replica set at `index`. Healing applies to all of them.
    pub fn apply_action(&mut self, index: usize, action: &Action<ActorCommand>) -> Result<()> {
        let affected =
            if *action == Action::Heal { &mut self.replica_sets[..] } else { &mut self.replica_sets[index..=index] };
        affected.iter_mut().try_for_each(|replica_set| replica_set.apply_action(action))
    }

    /// Waits until the members of every replica set have caught up, and returns whether they did before the timeout.
    pub async fn wait_for_catch_up(&mut self) -> bool {
        let mut have_caught_up = true;
        for replica_set in &mut self.replica_sets {
            have_caught_up &= replica_set.wait_for_catch_up().await;
        }
        have_caught_up
    }

    /// Returns a message for each server that has exited unexpectedly since the last call.
    pub fn take_unexpected_exits(&mut self) -> Vec<String> {
        let replica_sets = self.replica_sets.iter_mut().chain(&mut self.config_server);
        let routers = self.routers.iter_mut().filter_map(Mongod::describe_unexpected_exit);
        replica_sets.flat_map(LocalReplicaSet::take_unexpected_exits).chain(routers).collect()
    }
}

impl ShardedCollection {
    fn build_move_command(&self, bucket: u8, shard: usize) -> Document {
        let [min, max] = [bucket, bucket + 1].map(|bound| doc! { SHARD_KEY: i32::from(bound) });
        doc! { "moveRange": &self.namespace, "min": min, "max": max, "toShard": format_shard_name(shard) }
    }

    /// Moves `bucket` to the shard at index `shard`, and waits for the outcome. A fault may make that an abort.
    pub async fn move_bucket(&self, bucket: u8, shard: usize) {
        _ = self.admin.run_command(self.build_move_command(bucket, shard)).await;
    }

    /// Returns the number of the collection's migrations that have committed, according to the config server.
    pub async fn count_migrations(&self) -> Result<u64> {
        let changes = self.admin.client().database("config").collection::<Document>("changelog");
        let count = changes.count_documents(doc! { "what": "moveChunk.commit", "ns": &self.namespace }).await;
        count.map_err(|error| anyhow!("cannot count the migrations: {}", describe_error(&error)))
    }
}
