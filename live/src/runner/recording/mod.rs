//! A whole run: setup, the workload and its faults, healing, the final reads, and cleanup.

mod clients;

use super::history_writer::HistoryWriter;
use super::local_cluster::{LocalCluster, ShardedCollection};
use super::operator_actions::{is_procedure, resolve_action};
use super::options::parse_client_options;
use super::session::Session;
use super::temp_database::TempDatabase;
use super::{MongodBinary, POLL_INTERVAL, WorkloadStats};
use anyhow::{Result, anyhow};
use clients::run_client_schedule;
use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use itertools::Itertools;
use mongodb::options::ClientOptions;
use splitvote_checker::fuzz::Plan;
use splitvote_checker::simulation::{Action, SECOND, to_seconds};
use splitvote_histories::{Anomaly, Notation, Recorder};
use splitvote_model::simulation::{ActorCommand, AdminCommand, Cluster};
use stateright::actor::Id;
use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use tokio::time::{sleep, sleep_until, timeout_at};

/// The servers on which a history is recorded.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Target<'a> {
    /// A new local replica set or sharded cluster, as `(mongod_binary, log_directory)`.
    Local(&'a MongodBinary, &'a Path),
    /// A temporary database on the deployment with this connection string. No faults are injected.
    Deployment(&'a str),
}

/// The configuration of one recording.
pub struct Recording<'a> {
    /// The servers and their clients.
    pub cluster: &'a Cluster,
    /// The operations and faults. No fault has a trigger, and faults that begin at different times do not overlap.
    pub plan: &'a Plan<ActorCommand>,
    /// The path of the history file, which is created once the replica set is ready.
    pub history: &'a Path,
    /// The format of the history file.
    pub notation: Notation,
    /// The flag that, when set, ends the run early.
    pub interrupt: &'a AtomicBool,
    /// The callback that receives a description of each phase as the phase starts.
    pub on_progress: &'a dyn Fn(&str),
}

/// The result of a recording.
#[non_exhaustive]
pub struct RecordingResult {
    /// The recorded history.
    pub recorder: Recorder,
    /// The server's version.
    pub version: String,
    /// The name of the temporary database.
    pub database: String,
    /// Acknowledged appends that are missing from the final reads.
    pub(super) losses: Vec<Anomaly>,
    /// The workload's statistics.
    pub stats: WorkloadStats,
    /// The reason why the final reads did not all complete, if they did not.
    pub incomplete_reason: Option<&'static str>,
    /// Warnings about the servers.
    pub warnings: Vec<String>,
}

impl Recording<'_> {
    /// Runs the recording on the current thread. On success or failure, it stops the servers that it started and drops
    /// the database that it created.
    pub fn run(&self, target: Target) -> Result<RecordingResult> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            match target {
                Target::Local(program, directory) => {
                    (self.on_progress)("starting the members");
                    let mut servers =
                        self.run_setup_step(LocalCluster::start_servers(program, self.cluster, directory)).await?;
                    let options = parse_client_options(&servers.get_uri(), self.cluster).await?;
                    let temp_database = TempDatabase::new(options.clone())?;
                    self.record_workload(options, &temp_database, Some(&mut servers), program.version.clone()).await
                }
                Target::Deployment(uri) => {
                    (self.on_progress)("connecting");
                    let options = self.run_setup_step(parse_client_options(uri, self.cluster)).await?;
                    let temp_database = TempDatabase::new(options.clone())?;
                    let version = self.run_setup_step(temp_database.check_deployment()).await?;
                    let result = AssertUnwindSafe(self.record_workload(options, &temp_database, None, version))
                        .catch_unwind()
                        .await;
                    let cleanup_error = temp_database.drop_database().await.err().map(|error| format!("{error}"));
                    match (result.unwrap_or_else(|panic| resume_unwind(panic)), cleanup_error) {
                        (Err(error), Some(cleanup_message)) => Err(anyhow!("{error:#}; and {cleanup_message}")),
                        (result, cleanup_message) => result.map(|mut recorded| {
                            recorded.warnings.extend(cleanup_message);
                            recorded
                        }),
                    }
                }
            }
        })
    }

    async fn run_until_interrupted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let interrupted = async {
            while !self.interrupt.load(Ordering::Relaxed) {
                sleep(POLL_INTERVAL).await;
            }
        };
        tokio::select! {
            result = work => Some(result),
            () = interrupted => None,
        }
    }

    /// Runs a setup step, and returns an error if it is interrupted.
    async fn run_setup_step<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.run_until_interrupted(work).await.unwrap_or_else(|| Err(anyhow!("interrupted before the workload began")))
    }

    async fn record_workload(
        &self,
        options: ClientOptions,
        temp_database: &TempDatabase,
        mut servers: Option<&mut LocalCluster>,
        version: String,
    ) -> Result<RecordingResult> {
        // An interrupt must not cancel `create_collection`, or the database could be created after it was dropped.
        temp_database.create_collection().await?;
        let sharded_collection = match &servers {
            Some(servers) => self.run_setup_step(servers.shard_collection(temp_database.name())).await?,
            None => None,
        };
        let clients = (self.cluster.get_first_client_id()..self.cluster.count_actors()).map(Id::from);
        let schedules = clients.clone().map(|client| self.build_client_schedule(client)).collect_vec();
        let sessions = clients.zip(&schedules).map(|(client, schedule)| {
            let mut options = options.clone();
            options.app_name = Some(if servers.is_some() {
                self.cluster.format_actor_name(client).to_string()
            } else {
                "splitvote".into()
            });
            Session::new(options, self.cluster, temp_database.name(), schedule.timeout)
        });
        let mut sessions: Vec<_> = sessions.try_collect()?;
        self.run_setup_step(join_all(sessions.iter().map(Session::open_connection)).map(Ok)).await?;

        let mut writer =
            HistoryWriter::create_file(self.history, self.notation, self.cluster.clients, temp_database.name())?;
        writer.names = servers.iter().flat_map(|servers| servers.list_named_hosts()).collect();
        let (writer, mut warnings) = (RefCell::new(writer), Vec::new());
        let run = async {
            (self.on_progress)(&format!("recording in the database {}", temp_database.name()));
            let work = sessions.iter_mut().zip(&schedules).enumerate();
            let work = try_join_all(
                work.map(|(client, (session, schedule))| run_client_schedule(client, session, schedule, &writer)),
            );
            let migrations = self.run_migrations(sharded_collection.as_ref(), &writer);
            tokio::try_join!(work, migrations, self.inject_faults(servers.as_deref_mut(), &writer))?;
            (self.on_progress)("making the final reads");
            writer.borrow_mut().is_workload_running = false;
            if let Some(servers) = &mut servers
                && !servers.wait_for_catch_up().await
            {
                warnings.push("the members did not catch up with a primary after healing".into());
            }
            self.run_final_reads(options, temp_database, &writer).await
        };
        let result = self.run_until_interrupted(run).await;
        let seconds = to_seconds(writer.borrow().get_elapsed_micros().min(self.plan.duration));
        // A write that is still pending on a server would recreate the database.
        if servers.is_none() && join_all(sessions.into_iter().map(Session::close_session)).await.contains(&false) {
            warnings.push(format!("a write is still pending, and may recreate the database {}", temp_database.name()));
        }
        let incomplete_reason = match result.transpose()? {
            None => Some("the recording was interrupted"),
            Some(has_read) => (!has_read).then_some("the final reads were not served"),
        };
        warnings.extend(servers.iter_mut().flat_map(|servers| servers.take_unexpected_exits()));
        let HistoryWriter { recorder, stats, appends, .. } = writer.into_inner();
        let (database, stats) = (temp_database.name().into(), WorkloadStats { seconds, ..stats });
        Ok(RecordingResult { recorder, version, database, losses: appends.losses, stats, incomplete_reason, warnings })
    }

    /// Runs the plan's migrations of `collection` one at a time, and counts those that commit. A migration is skipped if
    /// the previous one is still running at its start time.
    async fn run_migrations(
        &self,
        collection: Option<&ShardedCollection>,
        writer: &RefCell<HistoryWriter>,
    ) -> Result<()> {
        let Some(collection) = collection else { return Ok(()) };
        let (earlier_count, mut free_since) = (collection.count_migrations().await?, 0);
        for command in &self.plan.commands {
            if let ActorCommand::Admin(AdminCommand::MoveRange(bucket, shard)) = command.command
                && command.at >= free_since
            {
                let [start, end] = [command.at, self.plan.duration].map(|time| writer.borrow().to_instant(time));
                sleep_until(start).await;
                writer
                    .borrow_mut()
                    .record_fault(&Action::Command(command.to, command.command.clone()), self.cluster)?;
                _ = timeout_at(end, collection.move_bucket(bucket, shard.0)).await;
                free_since = writer.borrow().get_elapsed_micros();
            }
        }
        let count = collection.count_migrations().await?.saturating_sub(earlier_count);
        writer.borrow_mut().stats.migrations = Some(count);
        Ok(())
    }

    /// Injects the plan's faults, and heals the servers at the plan's end. Each group of faults first waits for a
    /// primary, since the group's member ids are relative to the primary. As in the model, the second in which a group
    /// begins selects its shard.
    async fn inject_faults(&self, servers: Option<&mut LocalCluster>, writer: &RefCell<HistoryWriter>) -> Result<()> {
        let Some(servers) = servers.filter(|_| !self.plan.faults.is_empty()) else { return Ok(()) };
        let (instant, topology) = (|time| writer.borrow().to_instant(time), &self.cluster.settings.topology);
        let apply = |servers: &mut LocalCluster, shard: usize, action: Action<ActorCommand>| {
            let recorded =
                action.map_ids(|id| self.cluster.rotate_member_id(id, self.cluster.get_member_ids(shard).start));
            writer
                .borrow_mut()
                .record_fault(&recorded, self.cluster)
                .and_then(|()| servers.apply_action(shard, &action))
        };
        let end = self.plan.duration;
        'groups: for group in self.plan.faults.chunk_by(|left, right| left.at == right.at) {
            sleep_until(instant(group[0].at.min(end))).await;
            let shard = (group[0].at / SECOND) as usize % servers.replica_sets.len();
            let Ok(primary) = timeout_at(instant(end), servers.replica_sets[shard].wait_for_primary()).await else {
                break;
            };
            let (start, is_procedure) = (writer.borrow().get_elapsed_micros(), is_procedure(group));
            let steps = group.iter().flat_map(|fault| {
                let recovery = fault.recovery.iter().map(|(time, recovery)| (fault.start.delay + time.delay, recovery));
                [(fault.start.delay, &fault.action)].into_iter().chain(recovery)
            });
            for (delay, action) in steps.sorted_by_key(|&(delay, _)| delay) {
                // Healing would not restore the config, so a procedure that has begun is completed.
                if start + if is_procedure { 0 } else { delay } >= end {
                    break 'groups;
                }
                sleep_until(instant(start + delay)).await;
                apply(servers, shard, resolve_action(action, topology, primary, is_procedure))?;
            }
        }
        sleep_until(instant(end)).await;
        apply(servers, 0, Action::Heal)
    }
}
