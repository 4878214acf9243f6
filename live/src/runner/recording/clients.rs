//! The clients of a recording: their scheduled operations, and then the final reads.

use super::Recording;
use crate::runner::history_writer::HistoryWriter;
use crate::runner::session::Session;
use crate::runner::temp_database::TempDatabase;
use crate::runner::{POLL_INTERVAL, READY_TIMEOUT};
use anyhow::Result;
use futures_util::future::try_join_all;
use mongodb::options::ClientOptions;
use splitvote_checker::simulation::Micros;
use splitvote_histories::Outcome;
use splitvote_model::operation::Transaction;
use splitvote_model::replica_set::{ReadConcern, Settings};
use splitvote_model::simulation::{ActorCommand, ClientCall, Cluster, Operation, Workload};
use stateright::actor::Id;
use std::cell::RefCell;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

/// The timeout for one attempt at a final read.
const FINAL_READ_TIMEOUT: Duration = Duration::from_secs(10);

/// One client's scheduled operations and its operation timeout.
pub(super) struct ClientSchedule {
    pub timeout: Duration,
    operations: Vec<(Micros, Operation)>,
}

impl Recording<'_> {
    pub(super) fn build_client_schedule(&self, client: Id) -> ClientSchedule {
        let operations = self.plan.commands.iter().filter(|command| command.to == client).filter_map(|command| {
            match &command.command {
                ActorCommand::Operation(operation) => Some((command.at, operation.clone())),
                _ => None,
            }
        });
        let operations: Vec<_> = operations.collect();
        let timeout = Duration::from_millis(operations.first().map_or(1000, |(_, first)| first.timeout_millis.into()));
        ClientSchedule { timeout, operations }
    }

    /// Reads every key that may have been written, with linearizable read concern. Returns whether all reads
    /// succeeded.
    pub(super) async fn run_final_reads(
        &self,
        options: ClientOptions,
        database: &TempDatabase,
        writer: &RefCell<HistoryWriter>,
    ) -> Result<bool> {
        let settings = Settings { read_concern: ReadConcern::Linearizable, ..self.cluster.settings.clone() };
        let cluster = Cluster { settings, read_preference: Default::default(), ..self.cluster.clone() };
        let keys = writer.borrow().written_keys.clone().into_iter();
        let unread = match cluster.workload {
            Workload::Set => vec![ClientCall::ReadAll],
            Workload::Register | Workload::Causal => keys.map(|key| ClientCall::Read { key }).collect(),
            Workload::ListAppend => keys.map(|key| ClientCall::Transaction(Transaction::from_read(key))).collect(),
        };
        let readers =
            unread.chunks(unread.len().div_ceil(cluster.clients).max(1)).enumerate().map(async |(client, calls)| {
                let mut session = Session::new(options.clone(), &cluster, database.name(), FINAL_READ_TIMEOUT)?;
                for &call in calls {
                    let deadline = Instant::now() + READY_TIMEOUT;
                    while execute_and_record(client, &mut session, &Operation::new(call), writer).await? != Outcome::Ok
                    {
                        if Instant::now() > deadline {
                            return Ok(false);
                        }
                        sleep(10 * POLL_INTERVAL).await;
                    }
                }
                anyhow::Ok(true)
            });
        Ok(!try_join_all(readers).await?.contains(&false))
    }
}

/// Runs one client's `schedule`. As in the model, an operation is skipped if the previous one is still running at its start
/// time.
pub(super) async fn run_client_schedule(
    client: usize,
    session: &mut Session,
    schedule: &ClientSchedule,
    writer: &RefCell<HistoryWriter>,
) -> Result<()> {
    let mut free_since = 0;
    for (at, operation) in &schedule.operations {
        if *at >= free_since {
            let start_time = writer.borrow().to_instant(*at);
            sleep_until(start_time).await;
            execute_and_record(client, session, operation, writer).await?;
            free_since = writer.borrow().get_elapsed_micros();
        }
    }
    Ok(())
}

async fn execute_and_record(
    client: usize,
    session: &mut Session,
    operation: &Operation,
    writer: &RefCell<HistoryWriter>,
) -> Result<Outcome> {
    let invocation = writer.borrow_mut().record_invocation(client, operation.call)?;
    let (result, attempt_log) = session.execute_operation(operation).await;
    writer.borrow_mut().record_completion(client, invocation, operation.call, &result, &attempt_log)
}
