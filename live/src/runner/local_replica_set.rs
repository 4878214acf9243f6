//! A replica set of real processes on loopback, with fault injection.

use super::mongod::{Mongod, MongodBinary};
use super::outcome::describe_error;
use super::proxy::Network;
use super::{POLL_INTERVAL, READY_TIMEOUT};
use anyhow::{Result, anyhow, bail};
use futures_util::future::join_all;
use itertools::Itertools;
use mongodb::bson::{Bson, Document, doc};
use mongodb::{Client, Database};
use rustix::process::Signal;
use splitvote_checker::simulation::{Action, MILLISECOND, Micros, SECOND};
use splitvote_model::config::topology::{MemberKind, MemberName};
use splitvote_model::replica_set::MemberChange;
use splitvote_model::simulation::{ActorCommand, AdminCommand, Cluster, ReconfigCommand};
use stateright::actor::Id;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;
use tempfile::TempDir;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

/// The timeout for a member's `hello` reply. A paused member never replies.
const HELLO_TIMEOUT: Duration = Duration::from_millis(500);

/// The timeout for members to catch up after the faults are healed.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(30);

/// A running replica set. Dropping this value kills its members and deletes their data. It must be dropped on the
/// thread that started it.
pub struct LocalReplicaSet {
    name: String,
    cluster: Cluster,
    members: Vec<Member>,
    network: Network,
    commands: JoinSet<()>,
    /// A message for each member that exited unexpectedly.
    unexpected_exits: Vec<String>,
    /// The data directory, declared last so that it is dropped after the processes.
    _data: TempDir,
}

struct Member {
    mongod: Mongod,
    proxy: SocketAddr,
    /// The admin database over a direct connection, which partitions do not affect.
    admin: Database,
}

impl LocalReplicaSet {
    /// Starts the members, with their logs in `directory`, and waits for a primary.
    pub async fn start_members(program: &MongodBinary, cluster: &Cluster, directory: &Path) -> Result<LocalReplicaSet> {
        LocalReplicaSet::start_with_role(program, cluster, directory, "splitvote".into(), &[]).await
    }

    /// Starts the members of the replica set `name`, with `arguments` for their role in a sharded cluster.
    pub(super) async fn start_with_role(
        program: &MongodBinary,
        cluster: &Cluster,
        directory: &Path,
        name: String,
        arguments: &[&str],
    ) -> Result<LocalReplicaSet> {
        let (data, mut network, mut members) =
            (TempDir::with_prefix_in("data-", directory)?, Network::default(), Vec::new());
        for index in 0..cluster.count_members() {
            let member = MemberName::from_index(index).to_string();
            let (data_directory, log) = (data.path().join(&member), directory.join(member + ".log"));
            let mongod = Mongod::start_member(program, (&name, arguments), data_directory, log)?;
            let proxy = network.start_proxy(index.into(), mongod.address).await?;
            let uri = format!("mongodb://{}/?directConnection=true&heartbeatFrequencyMS=500", mongod.address);
            members.push(Member { mongod, proxy, admin: Client::with_uri_str(uri).await?.database("admin") });
        }
        for client in (cluster.get_first_client_id()..cluster.count_actors()).map(Id::from) {
            network.register_actor(cluster.format_actor_name(client).to_string(), client);
        }
        let (cluster, commands) = (cluster.clone(), JoinSet::new());
        let mut replica_set =
            LocalReplicaSet { name, cluster, members, network, commands, unexpected_exits: Vec::new(), _data: data };
        replica_set.require_condition("start", |hellos| hellos.iter().all(Option::is_some)).await?;
        let first = replica_set
            .cluster
            .settings
            .topology
            .filter_members(|kind| kind == MemberKind::Electable)
            .next()
            .map_or(0, usize::from);
        let initiated =
            replica_set.members[first].admin.run_command(doc! { "replSetInitiate": replica_set.build_config() }).await;
        initiated.map_err(|error| anyhow!("mongod rejected the config: {}", describe_error(&error)))?;
        let is_up = |hello: &Option<_>| {
            ["isWritablePrimary", "secondary", "arbiterOnly"].iter().any(|flag| has_flag(hello, flag))
        };
        replica_set
            .require_condition("elect a primary", |hellos| hellos.iter().all(is_up) && find_primary(hellos).is_some())
            .await?;
        if replica_set.cluster.settings.has_default_write_concern {
            replica_set.set_default_write_concern().await?;
        }
        Ok(replica_set)
    }

    /// Builds the document of `member` in a config that gives it `kind`.
    fn build_member_document(&self, member: Id, kind: MemberKind) -> Document {
        let options = self.cluster.get_member_options(member);
        doc! {
            "_id": usize::from(member) as i32,
            "host": self.members[usize::from(member)].proxy.to_string(),
            "arbiterOnly": kind == MemberKind::Arbiter,
            "votes": i32::from(kind.is_voter()),
            "priority": if kind == MemberKind::Electable { options.priority } else { 0.0 },
            "hidden": options.hidden,
            "secondaryDelaySecs": (options.delay / SECOND) as i64,
            "tags": options.tags.iter().map(|(name, value)| (name.clone(), value.into())).collect::<Document>(),
        }
    }

    fn build_config(&self) -> Document {
        let Cluster { settings, timing, .. } = &self.cluster;
        let kinds = settings.topology.kinds().iter().enumerate();
        let members = kinds.map(|(index, &kind)| self.build_member_document(index.into(), kind));
        let tag_modes = settings.tag_mode.iter().map(|mode| {
            let counts =
                mode.requirements.iter().map(|needed| (needed.tag.clone(), (needed.value_count as i32).into()));
            (mode.name.clone(), counts.collect::<Document>().into())
        });
        let millis = |time: Micros| (time / MILLISECOND) as i64;
        doc! {
            "_id": &self.name,
            "members": members.collect_vec(),
            "writeConcernMajorityJournalDefault": settings.majority_journal,
            "settings": {
                "getLastErrorModes": tag_modes.collect::<Document>(),
                "chainingAllowed": timing.chaining,
                "heartbeatIntervalMillis": millis(timing.heartbeat_interval),
                "heartbeatTimeoutSecs": timing.heartbeat_timeout.div_ceil(SECOND) as i64,
                "electionTimeoutMillis": millis(timing.election_timeout),
                "catchUpTimeoutMillis": timing.catch_up_timeout.map_or(-1, millis),
                "catchUpTakeoverDelayMillis": timing.catch_up_takeover_delay.map_or(-1, millis),
            },
        }
    }

    /// Returns the members' addresses in the replica set's config, which are those of their proxies.
    pub fn list_hosts(&self) -> Vec<String> {
        self.members.iter().map(|member| member.proxy.to_string()).collect()
    }

    /// Returns a connection string for the replica set.
    pub fn get_uri(&self) -> String {
        format!("mongodb://{}/?replicaSet={}", self.list_hosts().join(","), self.name)
    }

    /// Returns the replica set's name and hosts, as `addShard` and `--configdb` take them.
    pub(super) fn format_seed_list(&self) -> String {
        let data_members = self.cluster.settings.topology.filter_members(|kind| kind == MemberKind::Electable);
        format!("{}/{}", self.name, data_members.map(|member| self.members[usize::from(member)].proxy).join(","))
    }

    /// Lets partitions affect the connections from the server `actor`, which listens on `address`.
    pub(super) fn register_server(&self, address: SocketAddr, actor: Id) {
        self.network.register_actor(address.port().to_string(), actor);
    }

    /// Polls every member with `hello` until the replies satisfy `predicate`. Returns false if `duration` elapses or a
    /// member exits first.
    async fn wait_until(&mut self, duration: Duration, predicate: impl Fn(&[Option<Document>]) -> bool) -> bool {
        let (deadline, exit_count) = (Instant::now() + duration, self.unexpected_exits.len());
        while !predicate(&self.fetch_hello_replies().await) {
            self.detect_exits();
            if Instant::now() > deadline || self.unexpected_exits.len() > exit_count {
                return false;
            }
            sleep(POLL_INTERVAL).await;
        }
        true
    }

    async fn require_condition(
        &mut self,
        description: &str,
        predicate: impl Fn(&[Option<Document>]) -> bool,
    ) -> Result<()> {
        match (self.wait_until(READY_TIMEOUT, predicate).await, self.unexpected_exits.first()) {
            (true, _) => Ok(()),
            (false, Some(exit_message)) => bail!("{exit_message}"),
            (false, None) => bail!("the members did not {description} in {} s", READY_TIMEOUT.as_secs()),
        }
    }

    async fn fetch_hello_replies(&self) -> Vec<Option<Document>> {
        let hello = async |member: &Member| {
            timeout(HELLO_TIMEOUT, member.admin.run_command(doc! { "hello": 1 })).await.ok()?.ok()
        };
        join_all(self.members.iter().map(hello)).await
    }

    fn detect_exits(&mut self) {
        self.unexpected_exits
            .extend(self.members.iter_mut().filter_map(|member| member.mongod.describe_unexpected_exit()));
    }

    /// Returns a message for each member that has exited unexpectedly since the last call.
    pub(super) fn take_unexpected_exits(&mut self) -> Vec<String> {
        self.detect_exits();
        std::mem::take(&mut self.unexpected_exits)
    }

    /// Waits for a writable primary, and returns its index.
    pub async fn wait_for_primary(&self) -> usize {
        loop {
            match find_primary(&self.fetch_hello_replies().await) {
                Some(index) => return index,
                None => sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Runs `command` on the admin database of the member at `index`.
    pub(crate) async fn run_admin_command(&self, index: usize, command: Document) -> mongodb::error::Result<Document> {
        self.members[index].admin.run_command(command).await
    }

    /// Makes `majority` the default write concern, which lets a reconfig change the implicit default.
    pub(crate) async fn set_default_write_concern(&self) -> Result<()> {
        let command = doc! { "setDefaultRWConcern": 1, "defaultWriteConcern": { "w": "majority" } };
        Ok(self.run_admin_command(self.wait_for_primary().await, command).await.map(drop)?)
    }

    /// Waits for a primary whose config is committed and marks no member `newlyAdded`. Returns its index and that config.
    pub(crate) async fn wait_for_committed_config(&self) -> (usize, Document) {
        let command = doc! { "replSetGetConfig": 1, "commitmentStatus": true, "$_internalIncludeNewlyAdded": true };
        loop {
            let primary = self.wait_for_primary().await;
            if let Ok(reply) = self.run_admin_command(primary, command.clone()).await
                && reply.get_bool("commitmentStatus").unwrap_or(false)
                && let Ok(config) = reply.get_document("config")
                && !config
                    .get_array("members")
                    .into_iter()
                    .flatten()
                    .any(|member| has_flag(&member.as_document().cloned(), "newlyAdded"))
            {
                return (primary, config.clone());
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Applies `action` without waiting for its effects. The server may reject an admin command, as it may reject an
    /// operator's command.
    pub fn apply_action(&mut self, action: &Action<ActorCommand>) -> Result<()> {
        self.detect_exits();
        match *action {
            Action::SetLinkState(links, ref link_state) => self.network.set_link_state(links, link_state),
            Action::Crash(member) => self.members[usize::from(member)].mongod.inject_crash()?,
            Action::Restart(member) => self.members[usize::from(member)].mongod.ensure_running()?,
            Action::Pause(member) => self.members[usize::from(member)].mongod.send_signal(Signal::STOP),
            Action::Resume(member) => self.members[usize::from(member)].mongod.send_signal(Signal::CONT),
            Action::Command(member, ActorCommand::Admin(AdminCommand::StepUp)) => {
                self.send_command(member, doc! { "replSetStepUp": 1 })
            }
            Action::Command(member, ActorCommand::Admin(AdminCommand::StepDown(freeze))) => {
                let seconds = freeze.div_ceil(SECOND) as i64;
                self.send_command(
                    member,
                    doc! { "replSetStepDown": seconds, "secondaryCatchUpPeriodSecs": seconds.min(10) },
                );
            }
            Action::Command(member, ActorCommand::Admin(AdminCommand::Resync)) => {
                self.members[usize::from(member)].mongod.restart_without_data()?
            }
            Action::Command(member, ActorCommand::Reconfig(ref command)) => self.send_reconfig(member, command)?,
            Action::Heal => {
                self.network.heal_links();
                for index in 0..self.members.len() {
                    self.members[index].mongod.ensure_running()?;
                    self.members[index].mongod.send_signal(Signal::CONT);
                    self.send_command(index.into(), doc! { "replSetFreeze": 0 });
                }
            }
            Action::Command(..) | Action::Clock { .. } => bail!("{action:?} cannot be applied to a real member"),
        }
        Ok(())
    }

    fn send_command(&mut self, member: Id, command: Document) {
        let admin = self.members[usize::from(member)].admin.clone();
        self.commands.spawn(async move { _ = admin.run_command(command).await });
    }

    /// Applies the changes of `command` to the current config of `recipient`, as `rs.reconfig()` does.
    fn send_reconfig(&mut self, recipient: Id, ReconfigCommand { request, timeout }: &ReconfigCommand) -> Result<()> {
        let (mut changed_ids, mut new_members) = (Vec::new(), Vec::new());
        for &(member, change) in &request.changes {
            let MemberChange::Kind(kind) = change else { bail!("{change:?} cannot be applied to a real member") };
            changed_ids.push(Bson::from(usize::from(member) as i32));
            new_members.extend((kind != MemberKind::Removed).then(|| self.build_member_document(member, kind).into()));
        }
        let options = doc! { "force": request.is_forced, "maxTimeMS": (timeout / MILLISECOND) as i64 };
        let admin = self.members[usize::from(recipient)].admin.clone();
        let reconfig = async move {
            let mut config = admin.run_command(doc! { "replSetGetConfig": 1 }).await?.get_document("config")?.clone();
            let members = config.get_array_mut("members")?;
            members.retain(|member| {
                member.as_document().and_then(|member| member.get("_id")).is_none_or(|id| !changed_ids.contains(id))
            });
            members.extend::<Vec<Bson>>(new_members);
            config.insert("version", config.get_i32("version")? + 1);
            config.remove("term");
            anyhow::Ok(
                admin.run_command(doc! { "replSetReconfig": config }.into_iter().chain(options).collect()).await?,
            )
        };
        self.commands.spawn(async move { _ = reconfig.await });
        Ok(())
    }

    /// Waits until every data-bearing member without a delay has the primary's last entry, so that every rollback is
    /// in the logs. Returns whether that happened before the timeout.
    pub async fn wait_for_catch_up(&mut self) -> bool {
        let data_members = self.cluster.settings.topology.filter_members(MemberKind::is_data_bearing);
        let undelayed = data_members
            .filter(|&member| self.cluster.get_member_options(member).delay == 0)
            .map(usize::from)
            .collect_vec();
        let has_caught_up = |hellos: &[Option<Document>]| {
            let get_last_optime = |&index: &usize| {
                let hello = hellos[index]
                    .as_ref()
                    .filter(|_| has_flag(&hellos[index], "secondary") || Some(index) == find_primary(hellos));
                hello?.get_document("lastWrite").ok()?.get("opTime")
            };
            find_primary(hellos).is_some() && undelayed.iter().map(get_last_optime).all_equal()
        };
        self.wait_until(
            CATCH_UP_TIMEOUT + 3 * Duration::from_micros(self.cluster.timing.election_timeout),
            has_caught_up,
        )
        .await
    }
}

fn has_flag(hello: &Option<Document>, flag: &str) -> bool {
    hello.as_ref().is_some_and(|hello| hello.get_bool(flag).unwrap_or(false))
}

/// Returns the index of the writable primary. If there are two, the newer has the higher election id.
fn find_primary(hellos: &[Option<Document>]) -> Option<usize> {
    let primaries = hellos.iter().positions(|hello| has_flag(hello, "isWritablePrimary"));
    primaries.max_by_key(|&index| hellos[index].as_ref().and_then(|hello| hello.get_object_id("electionId").ok()))
}
