//! One client's operations, through the driver.
//!
//! A register or a list is a document `{_id: key, value, version}`, and an element of the set is `{_id}`. In a
//! local sharded cluster, each document also has its bucket as its shard key.

use super::SETUP_STEP_TIMEOUT;
use super::options::apply_client_settings;
use super::outcome::{AttemptLog, ClassifiedOutcome, is_not_primary_rejection};
use futures_util::future::join_all;
use mongodb::bson::{Bson, Document, Timestamp, doc};
use mongodb::error::{Error, Result};
use mongodb::event::EventHandler;
use mongodb::event::command::CommandEvent;
use mongodb::options::ClientOptions;
use mongodb::{Client, ClientSession, ClusterTime, Collection};
use splitvote_model::operation::{List, Statement, Transaction};
use splitvote_model::replica_set::{ReadConcern, WriteMode};
use splitvote_model::sharded_cluster::Layout;
use splitvote_model::simulation::{ClientCall, Cluster, MAX_KEYS, Operation, OperationResult, Workload};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

pub(super) const COLLECTION: &str = "documents";
pub(super) const SHARD_KEY: &str = "bucket";

/// The margin by which a client's timeout exceeds the driver's server selection timeout, so that the client receives
/// the server selection error.
const GRACE_PERIOD: Duration = Duration::from_millis(100);

tokio::task_local! {
    /// The current operation's log. The driver emits a command's events on the task that sends it.
    static ATTEMPT_LOG: Arc<Mutex<AttemptLog>>;
}

fn with_attempt_log<T>(change: impl FnOnce(&mut AttemptLog) -> T) -> Option<T> {
    ATTEMPT_LOG.try_with(|attempt_log| change(&mut attempt_log.lock().expect("the mutex is not poisoned"))).ok()
}

/// The latest `(cluster time, operation time)` that a causally consistent session has received.
type SessionTimes = (Option<ClusterTime>, Option<Timestamp>);

/// One client, with its own driver instance.
pub(super) struct Session {
    executor: OperationExecutor,
    operation_timeout: Duration,
    is_causal: bool,
    times: SessionTimes,
    /// The operation in progress, and those that timed out. The driver's futures must not be dropped before they
    /// complete.
    pending_tasks: Vec<JoinHandle<(Result<OperationResult>, SessionTimes)>>,
}

#[derive(Clone)]
struct OperationExecutor {
    documents: Collection<Document>,
    writes: WriteMode,
    is_linearizable: bool,
    layout: Option<Layout>,
}

fn handle_command_event(event: CommandEvent) {
    let takes_effect = |command: &str| ["insert", "update", "commitTransaction"].contains(&command);
    with_attempt_log(|attempt_log| match event {
        CommandEvent::Started(event) => {
            attempt_log.host = Some(event.connection.address.to_string());
            attempt_log.attempts += u32::from(attempt_log.may_take_effect && takes_effect(&event.command_name));
        }
        CommandEvent::Failed(event) => {
            attempt_log.rejections += u32::from(
                event.command_name != "commitTransaction"
                    && attempt_log.may_take_effect
                    && is_not_primary_rejection(&event.failure),
            )
        }
        _ => {}
    });
}

impl Session {
    /// Creates a client of `database` that abandons an operation after `operation_timeout`.
    pub fn new(base: ClientOptions, cluster: &Cluster, database: &str, operation_timeout: Duration) -> Result<Session> {
        let mut options = apply_client_settings(base, cluster);
        options.server_selection_timeout = Some(operation_timeout);
        options.command_event_handler = Some(EventHandler::callback(handle_command_event));
        let documents = Client::with_options(options)?.database(database).collection(COLLECTION);
        let is_causal = matches!(cluster.workload, Workload::Causal | Workload::ListAppend)
            && !matches!(cluster.settings.read_concern, ReadConcern::Linearizable | ReadConcern::Available);
        let (writes, is_linearizable) =
            (cluster.settings.writes, cluster.settings.read_concern == ReadConcern::Linearizable);
        Ok(Session {
            executor: OperationExecutor { documents, writes, is_linearizable, layout: cluster.sharding.clone() },
            operation_timeout,
            is_causal,
            times: SessionTimes::default(),
            pending_tasks: Vec::new(),
        })
    }

    /// Opens a connection, so that the first operation does not include that latency.
    pub async fn open_connection(&self) {
        _ = self.executor.documents.client().database("admin").run_command(doc! { "ping": 1 }).await;
    }

    /// Executes `operation`, or abandons it at the timeout. Returns its result and the driver's attempts.
    pub async fn execute_operation(&mut self, operation: &Operation) -> (ClassifiedOutcome, AttemptLog) {
        let may_take_effect = !operation.call.is_read() && !matches!(operation.call, ClientCall::Transaction(_));
        let attempt_log = Arc::new(Mutex::new(AttemptLog { may_take_effect, ..AttemptLog::default() }));
        let (executor, is_causal, mut times) = (self.executor.clone(), self.is_causal, self.times.clone());
        let operation = operation.clone();
        let work = async move { (executor.execute_operation(&operation, is_causal, &mut times).await, times) };
        self.pending_tasks.retain(|pending_task| !pending_task.is_finished());
        let running = self.pending_tasks.push_mut(tokio::spawn(ATTEMPT_LOG.scope(attempt_log.clone(), work)));
        let operation_result = match timeout(self.operation_timeout + GRACE_PERIOD, running).await {
            Ok(joined) => {
                let (result, times) = joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
                self.times = times;
                result.map_or_else(ClassifiedOutcome::Failed, ClassifiedOutcome::Answered)
            }
            Err(_) => ClassifiedOutcome::TimedOut,
        };
        let mut attempt_log = attempt_log.lock().expect("the mutex is not poisoned");
        attempt_log.is_abandoned = true;
        (operation_result, attempt_log.clone())
    }

    /// Waits for the pending operations, and returns whether they all completed. Those that do not complete are
    /// aborted.
    pub async fn close_session(mut self) -> bool {
        let running = self.pending_tasks.iter_mut().filter(|pending_task| !pending_task.is_finished());
        let have_ended = timeout(SETUP_STEP_TIMEOUT, join_all(running)).await.is_ok();
        self.pending_tasks.iter().for_each(JoinHandle::abort);
        have_ended
    }
}

impl OperationExecutor {
    /// Executes `operation`. An abandoned operation keeps its driver session, so each operation gets a new one that
    /// starts from the client's `times`.
    async fn execute_operation(
        &self,
        operation: &Operation,
        is_causal: bool,
        times: &mut SessionTimes,
    ) -> Result<OperationResult> {
        let mut session = self.documents.client().start_session().causal_consistency(is_causal).await?;
        if is_causal {
            times.0.iter().for_each(|time| session.advance_cluster_time(time));
            times.1.iter().for_each(|&time| session.advance_operation_time(time));
        }
        let result = self.execute_call(operation, &mut session).await?;
        *times = (session.cluster_time().cloned(), session.operation_time());
        Ok(result)
    }

    /// Builds the fields that identify the document with `key`.
    fn build_filter(&self, key: u32) -> Document {
        let mut filter = doc! { "_id": key };
        filter.extend(
            self.layout.as_ref().map(|layout| (SHARD_KEY.to_owned(), Bson::from(i32::from(layout.get_bucket(key))))),
        );
        filter
    }

    async fn execute_call(&self, operation: &Operation, session: &mut ClientSession) -> Result<OperationResult> {
        let call = operation.call;
        let build_update = |value: Bson| match self.writes {
            WriteMode::Versioned => doc! { "$set": { "value": value }, "$inc": { "version": 1 } },
            WriteMode::Plain => doc! { "$set": { "value": value } },
        };
        match call {
            ClientCall::Read { key } => Ok(OperationResult::Value(self.read_value(key, session).await?.as_i32())),
            ClientCall::Write { key, .. } | ClientCall::Delete { key } => {
                self.upsert_document(key, build_update(call.get_written_value().into()), session).await
            }
            ClientCall::Cas { key, old, new } => {
                let mut filter = self.build_filter(key);
                filter.insert("value", old);
                let update = self.documents.update_one(filter, build_update(new.into()));
                Ok(if update.session(session).await?.matched_count == 0 {
                    OperationResult::Mismatch
                } else {
                    OperationResult::Done
                })
            }
            ClientCall::Add { element } => self
                .documents
                .insert_one(self.build_filter(element))
                .session(session)
                .await
                .map(|_| OperationResult::Done),
            // A transaction cannot be linearizable, so a final read of one list is made outside of one.
            ClientCall::Transaction(_) if self.is_linearizable => {
                let key = call.get_key().expect("a transaction has a statement");
                Ok(OperationResult::Lists([self.read_list(key, session).await?].into()))
            }
            ClientCall::Transaction(transaction) => {
                let interval = Duration::from_millis(operation.statement_interval_millis.into());
                self.run_transaction(transaction, interval, session).await
            }
            ClientCall::ReadAll => {
                let mut cursor = self.documents.find(doc! {}).batch_size(MAX_KEYS).session(&mut *session).await?;
                let mut elements = Vec::new();
                while cursor.advance(session).await? {
                    elements.push(cursor.current().get_i32("_id")? as u32);
                }
                Ok(OperationResult::Elements(elements.into()))
            }
        }
    }

    async fn read_value(&self, key: u32, session: &mut ClientSession) -> Result<Bson> {
        let found = self.documents.find_one(self.build_filter(key)).session(session).await?;
        Ok(found.and_then(|mut document| document.remove("value")).unwrap_or(Bson::Null))
    }

    async fn upsert_document(
        &self,
        key: u32,
        update: Document,
        session: &mut ClientSession,
    ) -> Result<OperationResult> {
        self.documents
            .update_one(self.build_filter(key), update)
            .upsert(true)
            .session(session)
            .await
            .map(|_| OperationResult::Done)
    }

    async fn read_list(&self, key: u32, session: &mut ClientSession) -> Result<List> {
        let value = self.read_value(key, session).await?;
        let elements = value.as_array().into_iter().flatten().map(|element| u8::try_from(element.as_i32()?).ok());
        elements.collect::<Option<_>>().ok_or_else(|| Error::custom("a list has an element that no client appends"))
    }

    /// Runs `transaction`, and waits for `interval` after each statement. The result has an empty list for an append.
    async fn run_transaction(
        &self,
        transaction: Transaction,
        interval: Duration,
        session: &mut ClientSession,
    ) -> Result<OperationResult> {
        session.start_transaction().await?;
        let mut lists = Vec::new();
        for Statement { key, element } in transaction.iter_statements() {
            lists.push(match element.map(i32::from) {
                Some(element) => self
                    .upsert_document(key, doc! { "$push": { "value": element } }, session)
                    .await
                    .map(|_| List::new())?,
                None => self.read_list(key, session).await?,
            });
            if !interval.is_zero() {
                sleep(interval).await;
            }
        }
        // The history records an abandoned transaction as failed, so it must not commit.
        if with_attempt_log(|attempt_log| {
            (attempt_log.may_take_effect = !attempt_log.is_abandoned, attempt_log.may_take_effect).1
        }) != Some(true)
        {
            return Err(Error::custom("abandoned"));
        }
        session.commit_transaction().await.map(|()| OperationResult::Lists(lists.into()))
    }
}
