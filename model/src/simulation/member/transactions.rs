//! Runs the [transaction protocol](crate::transactions) on a primary. Its entries are oplog entries, and a reply that
//! waits for a write concern fails if the primary steps down first.

use super::ServerContext;
use crate::operation::Error;
use crate::replica_set::{Action, ClientRequest, RequestKind, Term, Waiter, WriteConcernOptions};
use crate::sharded_cluster::{Destination, MAX_BUCKETS, OplogOperation};
use crate::simulation::message::{TransactionReply, TransactionRequest};
use crate::simulation::node::{Timer, set_timer};
use crate::simulation::policy::PolicyIo;
use crate::simulation::{Event, Msg, Node, sharding};
use crate::transactions::{
    Command, Participant, ParticipantIo, Response, Timestamp, TransactionEntry, TransactionEvent, TransactionId,
    TransactionTable, VolatileState,
};
use smallvec::SmallVec;
use splitvote_checker::simulation::{MILLISECOND, Micros, SECOND};
use splitvote_shard_keys::Shard;
use stateright::actor::{Id, Out};
use std::collections::BTreeMap;

/// The interval at which a coordinator resends the commands that have had no reply for a whole interval.
const RESEND_INTERVAL: Micros = 250 * MILLISECOND;

/// Half of `transactionLifetimeLimitSeconds`. A transaction that is open at two consecutive checks is aborted.
const EXPIRY_CHECK_INTERVAL: Micros = 30 * SECOND;

/// A member's in-memory transaction state.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(super) struct TransactionServer {
    pub state: VolatileState,
    /// The term in which the member accepts writes.
    term: Option<Term>,
    /// `(sender, request)` of each command that waits for a prepared transaction or a coordinator.
    blocked: Vec<(Id, TransactionRequest)>,
    /// Whether an entry may have unblocked a command.
    has_ended_transaction: bool,
    waiting_replies: Vec<WaitingReply>,
    /// `(command, sent_at)` of each coordinator's last command.
    sent_commands: BTreeMap<TransactionId, (Command, Micros)>,
    is_resend_scheduled: bool,
    /// The member of each shard that last replied to a coordinator.
    known_primaries: [Option<Id>; MAX_BUCKETS as usize],
    /// The transactions that were open at the last check for expiry.
    expiring: Vec<TransactionId>,
}

/// A reply that waits for its write concern.
#[derive(Clone, Debug, PartialEq, Hash)]
struct WaitingReply {
    waiter: Waiter,
    recipient: Id,
    reply: TransactionReply,
    has_timeout: bool,
}

impl TransactionServer {
    /// Sends the waiting replies that match `predicate`, with `error` instead of their results if that is set.
    fn send_waiting_replies(
        &mut self,
        out: &mut Out<Node>,
        error: Option<Error>,
        predicate: impl Fn(&WaitingReply) -> bool,
    ) {
        for WaitingReply { recipient, reply, .. } in self.waiting_replies.extract_if(.., |waiting| predicate(waiting)) {
            let result = error.map_or(reply.result, Err);
            out.send(recipient, Msg::TransactionReply(TransactionReply { result, ..reply }));
        }
    }

    #[inline]
    pub fn on_waiter_satisfied(&mut self, waiter: Waiter, out: &mut Out<Node>) {
        if !self.waiting_replies.is_empty() {
            self.send_waiting_replies(out, None, |waiting| waiting.waiter == waiter);
        }
    }

    pub fn on_interrupted(&mut self, out: &mut Out<Node>) {
        self.send_waiting_replies(out, Some(Error::InterruptedDueToReplStateChange), |_| true);
    }

    pub fn on_write_timeout(&mut self, session: u8, out: &mut Out<Node>) {
        let has_expired = |waiting: &WaitingReply| waiting.has_timeout && waiting.reply.id.session == session;
        self.send_waiting_replies(out, Some(Error::WriteConcernFailed), has_expired);
    }
}

impl ParticipantIo for ServerContext<'_> {
    fn get_table(&self) -> &TransactionTable {
        &self.server.documents.lists.table
    }

    fn get_last_timestamp(&self) -> Timestamp {
        self.server.replica.get_entry_timestamp(self.server.get_member().oplog.get_last_optime().index)
    }

    fn get_arrival_time(&self, key: u32) -> Option<Timestamp> {
        let owns_key = |layout: &crate::sharded_cluster::Layout| {
            self.server.get_metadata().ownership.buckets.contains(layout.get_bucket(key))
        };
        self.cluster.sharding.as_ref().is_none_or(owns_key).then(|| self.server.documents.get_arrival_time())
    }

    fn write_transaction_entry(&mut self, entry: Option<TransactionEntry>) {
        let committed_writes = match &entry {
            Some(TransactionEntry::Commit(_, writes)) => Some(writes),
            Some(TransactionEntry::Decide(id, _)) => self.get_table().get_prepared_writes(*id),
            _ => None,
        };
        let is_migrating = self.server.get_metadata().active_migration.is_some();
        let migrated_writes = committed_writes.filter(|_| is_migrating).cloned();
        self.server.transactions.has_ended_transaction |=
            matches!(entry, Some(TransactionEntry::Decide(..) | TransactionEntry::Coordinate(_, None)));
        let starts_phase = matches!(entry, Some(TransactionEntry::Coordinate(_, Some(_))));
        self.append_entry(entry.map_or(OplogOperation::NoOp, Into::into), WriteConcernOptions::UNACKNOWLEDGED);
        if starts_phase {
            self.add_waiter(WriteConcernOptions::MAJORITY);
        }
        for &(key, _) in migrated_writes.as_deref().unwrap_or_default() {
            self.run_sharding_handler(|context| context.on_write(key));
        }
    }

    fn emit_transaction_event(&mut self, event: TransactionEvent) {
        self.io.emit_event(Event::Transaction(event));
    }
}

impl ServerContext<'_> {
    fn run_transaction_handler<T>(&mut self, handler: impl FnOnce(&mut Participant<Self>) -> T) -> T {
        let mut state = std::mem::take(&mut self.server.transactions.state);
        let result =
            handler(&mut Participant { mutations: &self.cluster.settings.mutations, state: &mut state, io: self });
        self.server.transactions.state = state;
        result
    }

    /// Makes the replication protocol wait until the last entry satisfies `concern`, which also starts a journal flush.
    fn add_waiter(&mut self, concern: WriteConcernOptions) -> Waiter {
        self.create_policy_context().perform_action(Action::Serve(ClientRequest::Unchanged(concern)));
        Waiter {
            optime: self.server.get_member().oplog.get_last_optime(),
            request: RequestKind::UnchangedWrite,
            concern,
        }
    }

    #[inline(never)]
    pub(super) fn on_transaction_request(&mut self, sender: Id, request: TransactionRequest) {
        self.server.replica.advance_cluster_time(request.cluster_time);
        let is_from_coordinator = matches!(request.command, Command::Prepare | Command::Decide(_));
        if !self.server.can_accept_writes() {
            if !is_from_coordinator {
                self.respond_to_command(
                    sender,
                    request,
                    Response { result: Err(Error::NotWritablePrimary), waits_for: None },
                );
            }
            return;
        }
        if !is_from_coordinator {
            // A client sends a command only after it has stopped waiting for its earlier ones.
            let TransactionId { session, number } = request.id;
            let blocked = &mut self.server.transactions.blocked;
            blocked.retain(|(_, earlier)| earlier.id.session != session || earlier.id.number > number);
        }
        self.serve_command(sender, request);
    }

    fn serve_command(&mut self, sender: Id, request: TransactionRequest) {
        let response = match request.command {
            Command::Execute(statement, _) if !self.can_serve(request.shard_version, statement.element.is_some()) => {
                Some(Response { result: Err(Error::StaleConfig), waits_for: None })
            }
            command => self.run_transaction_handler(|participant| participant.handle_command(request.id, command)),
        };
        match response {
            Some(response) => self.respond_to_command(sender, request, response),
            None => self.server.transactions.blocked.push((sender, request)),
        }
    }

    fn respond_to_command(&mut self, recipient: Id, request: TransactionRequest, response: Response) {
        let TransactionRequest { attempt, id, concern, write_timeout, .. } = request;
        let (result, cluster_time) = (response.result, self.server.replica.get_cluster_time());
        let reply = TransactionReply { attempt, id, result, recovery_shard: None, cluster_time };
        match response.waits_for {
            _ if request.command == Command::Abort => {}
            Some(timestamp)
                if concern != WriteConcernOptions::MAJORITY || timestamp > self.server.get_majority_timestamp() =>
            {
                let (waiter, has_timeout) = (self.add_waiter(concern), write_timeout.is_some());
                self.server.transactions.waiting_replies.push(WaitingReply { waiter, recipient, reply, has_timeout });
                write_timeout
                    .into_iter()
                    .for_each(|timeout| set_timer(self.io.out, Timer::WriteTimeout(id.session), timeout));
            }
            _ => self.io.out.send(recipient, Msg::TransactionReply(reply)),
        }
    }

    /// Handles the `reply` of a participant's `member` to one of this shard's coordinators.
    #[inline(never)]
    pub(super) fn on_transaction_reply(&mut self, member: Id, reply: &TransactionReply) {
        self.server.replica.advance_cluster_time(reply.cluster_time);
        if self.server.can_accept_writes() {
            let shard = Shard(self.cluster.get_replica_set_index(member));
            self.server.transactions.known_primaries[shard.0] = Some(member);
            self.run_transaction_handler(|coordinator| {
                coordinator.on_participant_reply(reply.id, shard, &reply.result)
            });
        }
    }

    /// Ends a handler: follows a change of role, serves the commands that are no longer blocked, and sends the
    /// coordinators' commands. Returns whether that may have written an entry or added a waiter.
    #[inline(never)]
    pub(super) fn finish_transaction_step(&mut self) -> bool {
        let term = self.server.can_accept_writes().then_some(self.server.get_member().term);
        if self.server.transactions.term != term {
            self.reset_transactions(term);
        }
        let has_ended_transaction = std::mem::take(&mut self.server.transactions.has_ended_transaction);
        let blocked =
            if has_ended_transaction { std::mem::take(&mut self.server.transactions.blocked) } else { Vec::new() };
        let has_served = !blocked.is_empty();
        blocked.into_iter().for_each(|(sender, request)| self.serve_command(sender, request));
        if term.is_some() && !self.get_table().coordinators.is_empty() {
            self.send_coordinator_commands(false);
        }
        has_served
    }

    /// Aborts the open transactions, as the member now accepts writes in `term`, or in none.
    #[cold]
    fn reset_transactions(&mut self, term: Option<Term>) {
        let old = std::mem::take(&mut self.server.transactions);
        *self.server.transactions =
            TransactionServer { term, waiting_replies: old.waiting_replies, ..Default::default() };
        for (sender, request) in old.blocked {
            let result = Err(Error::InterruptedDueToReplStateChange);
            self.respond_to_command(sender, request, Response { result, waits_for: None });
        }
        if term.is_some() {
            set_timer(self.io.out, Timer::TransactionExpiry, EXPIRY_CHECK_INTERVAL);
            for id in self.server.documents.lists.table.coordinators.keys() {
                self.io.emit_event(Event::Transaction(TransactionEvent::CoordinatorResumed(id.session)));
            }
        }
    }

    /// Sends each coordinator's command once its record is majority-committed. If `is_timeout`, it also resends the
    /// overdue commands, to every electable member of their recipients.
    fn send_coordinator_commands(&mut self, is_timeout: bool) {
        let (server, now) = (&*self.server, self.server.replica.clock.steady);
        let requests =
            server.transactions.state.iter_coordinator_requests(self.get_table(), &self.cluster.settings.mutations);
        let due_requests = requests.filter_map(|request| {
            let sent = server.transactions.sent_commands.get(&request.id).filter(|sent| sent.0 == request.command);
            let is_due = match sent {
                Some(&(_, sent_at)) => is_timeout && now >= sent_at + RESEND_INTERVAL,
                None => request.waits_for.is_none_or(|timestamp| timestamp <= server.get_majority_timestamp()),
            };
            is_due.then_some((request, sent.is_some()))
        });
        for (request, is_resend) in due_requests.collect::<SmallVec<_, 2>>() {
            let message = TransactionRequest::new(request.id, request.command, self.server.replica.get_cluster_time());
            let transactions = &mut self.server.transactions;
            transactions.sent_commands.insert(request.id, (request.command, now));
            for shard in request.recipients.iter() {
                let message = Msg::TransactionRequest(message);
                match transactions.known_primaries[shard.0].filter(|_| !is_resend) {
                    Some(primary) => self.io.out.send(primary, message),
                    None => sharding::send_message(self.cluster, self.io.out, Destination::Shard(shard), message),
                }
            }
        }
        if !std::mem::replace(&mut self.server.transactions.is_resend_scheduled, true) {
            set_timer(self.io.out, Timer::Coordinator, RESEND_INTERVAL);
        }
    }

    pub(in crate::simulation) fn on_coordinator_timer(&mut self) {
        let (transactions, coordinators) =
            (&mut self.server.transactions, &self.server.documents.lists.table.coordinators);
        transactions.is_resend_scheduled = false;
        transactions.sent_commands.retain(|id, _| coordinators.contains_key(id));
        if transactions.term.is_some() && !coordinators.is_empty() {
            self.send_coordinator_commands(true);
        }
    }

    pub(in crate::simulation) fn on_expiry_timer(&mut self) {
        let transactions = &mut self.server.transactions;
        for id in std::mem::take(&mut transactions.expiring) {
            if transactions.state.abort_transaction(id) {
                self.io.emit_event(Event::Transaction(TransactionEvent::Expired(id.session)));
            }
        }
        transactions.expiring.extend(transactions.state.iter_open_ids());
        if transactions.term.is_some() {
            set_timer(self.io.out, Timer::TransactionExpiry, EXPIRY_CHECK_INTERVAL);
        }
    }
}
