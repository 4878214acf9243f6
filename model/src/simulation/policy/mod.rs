//! The timing policy: *when* a member performs the actions of the replication protocol.
//!
//! The policy changes the member only by running the protocol's handlers. It may ignore a message, as a network may
//! lose it, but it never validates one on the protocol's behalf: the protocol logic itself accepts or drops a late
//! reply from a former sync source.
//!
//! | Module | Decides when to |
//! |---|---|
//! | `heartbeats` | Send heartbeats, and mark a member as down |
//! | `elections` | Start an election: the timeout, the dry run, takeovers, the arbiter's veto |
//! | `primary` | End catch-up, write no-ops, and step down |
//! | `leases` | Read without a no-op, and wait for another primary's lease |
//! | `sync` | Select a sync source, and pull from it |
//! | `reports` | Send and forward position reports |
//! | `oplog_server` | Respond to oplog fetch requests |
//! | `disk` | Journal, apply, and remove old oplog entries |
//! | `reconfig` | Perform a reconfig, return its result, and remove a `newlyAdded` mark |

mod disk;
mod effect_buffer;
mod elections;
mod heartbeats;
mod leases;
mod oplog_server;
mod primary;
mod reconfig;
mod reports;
mod sync;
#[cfg(test)]
mod tests;

use crate::config::topology::MemberKind;
use crate::config::{MemberSet, Membership};
use crate::replica_set::{
    Action, Config, ConfigId, DurableState, HandlerContext, HandlerInput, Index, Member, Message, ObserverEvent,
    OpTime, Oplog, Payload, PullReply, PullResult, Term,
};
use crate::simulation::{AdminCommand, Cluster, ElectionReason, Event};
use crate::transactions::Timestamp;
use effect_buffer::{EffectBuffer, send_unwrapped};
use splitvote_checker::simulation::{Clock, MILLISECOND, Micros, NEVER};
use stateright::actor::Id;

/// A payload that records the wall time and the cluster time at which it was written.
pub trait TimestampedPayload: Payload {
    fn create_no_op(wall_millis: i32, timestamp: Timestamp) -> Self;
    fn get_timestamp(&self) -> Timestamp;
    fn get_wall_time_millis(&self) -> i32;
}

/// A message between members. Most variants wrap one of the protocol's messages.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PeerMessage<P> {
    Core(Message<P>),
    Heartbeat(u32, heartbeats::HeartbeatData, Option<Box<Config>>),
    HeartbeatReply(u32, Box<heartbeats::MemberStatus>, Option<Box<Config>>),
    QuorumCheck(u32),
    QuorumCheckReply(u32),
    DryRun {
        round: u32,
        term: Term,
        last: OpTime,
        config: ConfigId,
    },
    DryRunGranted(u32),
    Handoff,
    Fetch(oplog_server::FetchRequest),
    Batch {
        serial: u32,
        rollback_id: u32,
        knows_primary: bool,
        reply: PullReply<P>,
    },
    /// The source cannot serve the fetch with this serial number.
    CursorNotFound(u32),
    /// Position reports, with the serial number to acknowledge if there is one.
    Reports(Option<u32>, reports::ReportList),
    ReportsAcknowledged(u32),
}

impl<P> PeerMessage<P> {
    /// Returns the number of oplog entries in the message.
    pub fn count_entries(&self) -> usize {
        match self {
            PeerMessage::Batch { reply: PullReply { result: PullResult::Entries { entries, .. }, .. }, .. } => {
                entries.len()
            }
            _ => 0,
        }
    }
}

/// A member's timers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PolicyTimer {
    Disk,
    Heartbeat(Id),
    Election,
    Takeover,
    Primary,
    Fetch,
    AwaitData,
    Reconfig,
}

/// Receives the policy's side effects.
pub(crate) trait PolicyIo<P> {
    fn send_message(&mut self, to: Id, message: PeerMessage<P>);
    /// Sets `timer` to fire after `after` plus a random delay of up to `jitter`.
    fn set_timer(&mut self, timer: PolicyTimer, after: Micros, jitter: Micros);
    fn emit_event(&mut self, event: Event);
}

/// A member with the state of its policy. Only the protocol's durable state survives a crash.
#[derive(Clone, Debug, PartialEq, Hash)]
pub(crate) struct Replica<P> {
    pub member: Member<P>,
    pub clock: Clock,
    /// The highest cluster time that a client, a router or another shard has sent to this process.
    gossiped_time: Timestamp,
    /// The protocol's events that the server has not yet processed.
    pub pending_events: Vec<ObserverEvent<OpTime>>,
    /// Whether no member that is ahead of this one still has its last entry.
    pub is_too_stale: bool,
    /// The config to which `views` and the timers apply.
    known_config: Config,
    reconfigs: reconfig::ReconfigQueue,
    views: Vec<heartbeats::PeerView>,
    /// The newest optime and the latest wall time that any peer has reported. Caching them usually avoids a scan of
    /// `views`.
    max_peer_progress: (OpTime, i32),
    election: elections::ElectionState,
    primary_state: Option<primary::PrimaryState>,
    source: Option<sync::SyncSource>,
    reporter: reports::Reporter,
    /// With a vote lease, the time until which the member neither votes nor starts an election.
    refuses_votes_until: Micros,
    oplog_server: oplog_server::OplogServer,
    disk: disk::DiskState,
    /// The last serial number of a heartbeat, dry run or fetch, by which late replies are detected.
    serial: u32,
    /// The inputs that the protocol logic has handled, with `None` for a crash.
    #[cfg(test)]
    trace: Vec<Option<HandlerInput<P>>>,
}

/// The context of one policy handler call.
pub(crate) struct Policy<'a, P, T> {
    pub cluster: &'a Cluster,
    pub id: Id,
    pub replica: &'a mut Replica<P>,
    pub io: &'a mut T,
}

pub(crate) fn get_wall_time_millis(clock: &Clock) -> i32 {
    clock.wall.div_euclid(MILLISECOND as i64).clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

/// Returns the cluster time of a member that has `oplog`, and has been sent `gossiped_time`.
#[inline]
fn get_cluster_time<P: TimestampedPayload>(oplog: &Oplog<P>, gossiped_time: Timestamp) -> Timestamp {
    oplog.entries().last().map_or(0, |entry| entry.payload.get_timestamp()).max(gossiped_time)
}

impl<P: TimestampedPayload> Replica<P> {
    /// Creates the host with index `id` of a replica set that has just been initiated.
    pub fn new(cluster: &Cluster, id: Id) -> Self {
        Replica::from_member(
            cluster,
            Member::from_durable_state(DurableState::from_initial_config(&cluster.settings, id), &cluster.settings),
        )
    }

    fn from_member(cluster: &Cluster, member: Member<P>) -> Self {
        Replica {
            known_config: member.config,
            member,
            is_too_stale: false,
            reconfigs: reconfig::ReconfigQueue::default(),
            clock: Clock::default(),
            gossiped_time: 0,
            pending_events: Vec::new(),
            views: vec![heartbeats::PeerView::default(); cluster.count_members()],
            max_peer_progress: Default::default(),
            election: elections::ElectionState::default(),
            primary_state: None,
            source: None,
            reporter: reports::Reporter::default(),
            refuses_votes_until: 0,
            oplog_server: oplog_server::OplogServer::default(),
            disk: disk::DiskState::default(),
            serial: 0,
            #[cfg(test)]
            trace: Vec::new(),
        }
    }

    pub fn discard_volatile_state(&mut self, cluster: &Cluster) {
        self.member.discard_volatile_state(&cluster.settings);
        #[cfg(test)]
        self.trace.push(None);
        self.reset_policy_state(cluster);
    }

    /// Gives the member the policy state of a new process.
    fn reset_policy_state(&mut self, cluster: &Cluster) {
        let member =
            std::mem::replace(&mut self.member, Member::from_durable_state(DurableState::default(), &cluster.settings));
        let old = std::mem::replace(self, Replica::from_member(cluster, member));
        // A new process has new connections, and a new rollback id after an unclean shutdown.
        (self.serial, self.oplog_server.rollback_id) = (old.serial, old.oplog_server.rollback_id + 1);
        (self.disk, self.clock, self.pending_events) = (old.disk.to_idle(), old.clock, old.pending_events);
        #[cfg(test)]
        self.trace.extend(old.trace);
    }

    /// Returns whether the member, whose id is `id`, is a primary or a secondary.
    pub fn is_readable(&self, id: Id) -> bool {
        self.member.config.members.get_data_bearing().contains(id) && self.member.has_data() && !self.is_too_stale
    }

    pub fn get_sync_source(&self) -> Option<Id> {
        self.source.as_ref().map(|source| source.member)
    }

    #[inline]
    pub fn get_cluster_time(&self) -> Timestamp {
        get_cluster_time(&self.member.oplog, self.gossiped_time)
    }

    #[inline]
    pub fn advance_cluster_time(&mut self, time: Timestamp) {
        self.gossiped_time = self.gossiped_time.max(time);
    }

    /// Returns the timestamp of the entry at `index`, or 0 if it is not stored.
    #[inline]
    pub fn get_entry_timestamp(&self, index: Index) -> Timestamp {
        self.member.oplog.get_entry(index).map_or(0, |entry| entry.payload.get_timestamp())
    }

    /// Returns the wall time of the entry at `index`, in milliseconds, or 0 if it is not stored.
    pub fn get_entry_wall_time(&self, index: Index) -> i32 {
        self.member.oplog.get_entry(index).map_or(0, |entry| entry.payload.get_wall_time_millis())
    }
}

impl<P: TimestampedPayload, T: PolicyIo<P>> Policy<'_, P, T> {
    pub fn start_timers(&mut self, is_new_replica_set: bool) {
        if !is_new_replica_set {
            // The previous process may have granted a lease.
            self.grant_vote_lease();
        }
        self.iter_peers().for_each(|peer| self.send_heartbeat(peer));
        self.start_election_timer(is_new_replica_set);
    }

    #[inline]
    pub fn on_timer(&mut self, timer: PolicyTimer) {
        match timer {
            PolicyTimer::Disk => self.on_disk_timer(),
            PolicyTimer::Heartbeat(peer) => self.on_heartbeat_timer(peer),
            PolicyTimer::Election => self.on_election_timer(),
            PolicyTimer::Takeover => self.on_takeover_timer(),
            PolicyTimer::Primary => self.on_primary_timer(),
            PolicyTimer::Fetch => self.on_fetch_timer(),
            PolicyTimer::AwaitData => self.on_await_data_timer(),
            // `finish_step` checks the deadlines.
            PolicyTimer::Reconfig => {}
        }
    }

    #[inline]
    pub fn on_peer_message(&mut self, from: Id, message: PeerMessage<P>) {
        match message {
            PeerMessage::Core(message) => self.on_election_message(from, message),
            PeerMessage::Heartbeat(serial, heartbeat, config) => self.on_heartbeat(from, serial, heartbeat, config),
            PeerMessage::HeartbeatReply(serial, status, config) => {
                self.on_heartbeat_reply(from, serial, *status, config)
            }
            PeerMessage::QuorumCheck(serial) => self.io.send_message(from, PeerMessage::QuorumCheckReply(serial)),
            PeerMessage::QuorumCheckReply(serial) => self.on_quorum_check_reply(from, serial),
            PeerMessage::DryRun { round, term, last, config } => self.on_dry_run(from, round, term, last, config),
            PeerMessage::DryRunGranted(round) => self.on_dry_run_granted(from, round),
            PeerMessage::Handoff => self.try_start_election(ElectionReason::Handoff),
            PeerMessage::Fetch(fetch) => self.on_fetch(from, fetch),
            PeerMessage::Batch { serial, rollback_id, knows_primary, reply } => {
                self.on_batch(from, serial, rollback_id, knows_primary, reply)
            }
            PeerMessage::CursorNotFound(serial) => self.on_cursor_not_found(from, serial),
            PeerMessage::Reports(serial, reports) => self.on_reports(from, serial, &reports),
            PeerMessage::ReportsAcknowledged(serial) => self.on_reports_acknowledged(from, serial),
        }
    }

    pub fn on_closed(&mut self, peer: Id) {
        self.on_heartbeat_failed(peer);
        if self.replica.get_sync_source() == Some(peer) {
            self.drop_source();
        }
        self.abandon_reports_to(peer, NEVER);
    }

    pub fn on_command(&mut self, command: AdminCommand) {
        match command {
            AdminCommand::StepUp => self.try_start_election(ElectionReason::StepUp),
            AdminCommand::StepDown(freeze) => self.begin_step_down(freeze),
            AdminCommand::Freeze(time) => self.freeze_elections(time),
            AdminCommand::SyncFrom(source) => self.request_sync_source(source),
            AdminCommand::MoveRange(..) | AdminCommand::Resync => {}
            AdminCommand::SetDiskLatency { flush, apply } => self.set_disk_latencies(flush, apply),
        }
    }

    /// Deletes the member's data, and restarts it. A timer of the old process finds nothing to do when it fires.
    pub fn restart_without_data(&mut self) {
        self.close_cursors();
        self.perform_action(Action::Resync);
        self.replica.reset_policy_state(self.cluster);
        self.start_timers(false);
    }

    /// Updates the policy's state and timers from the protocol's new state. Every handler ends with this call.
    #[inline]
    pub fn finish_step(&mut self) {
        self.handle_term_change();
        self.handle_role_change();
        if !self.replica.reconfigs.is_empty() {
            self.advance_reconfigs();
        }
        self.schedule_disk_io();
        self.wake_fetches();
    }

    /// Runs the protocol's handler of `input`, and returns its last message with the recipient. It sends any earlier
    /// ones.
    #[inline(always)]
    #[must_use]
    fn run_core_handler(&mut self, input: HandlerInput<P>) -> Option<(Id, Message<P>)> {
        #[cfg(test)]
        self.replica.trace.push(Some(input.clone()));
        let Replica { member, pending_events: events, clock, gossiped_time, .. } = &mut *self.replica;
        let mut effects = EffectBuffer { last_message: None, io: &mut *self.io, events, clock, gossiped_time };
        HandlerContext { settings: &self.cluster.settings, id: self.id, member, out: &mut effects }.handle_input(input);
        effects.last_message
    }

    /// Runs the protocol's handler of `input`, and sends all of its messages.
    #[inline(always)]
    fn run_and_send(&mut self, input: HandlerInput<P>) {
        if let Some(last) = self.run_core_handler(input) {
            send_unwrapped(self.io, last);
        }
    }

    #[inline(always)]
    pub fn perform_action(&mut self, action: Action<P>) {
        self.run_and_send(HandlerInput::Action(action));
    }

    #[inline(always)]
    pub fn deliver_to_core(&mut self, from: Id, message: Message<P>) {
        self.run_and_send(HandlerInput::Message(from, message));
    }

    /// Performs `action`, and returns its last message for the caller to wrap and send.
    #[inline(always)]
    #[must_use]
    pub fn capture_action_message(&mut self, action: Action<P>) -> Option<Message<P>> {
        self.run_core_handler(HandlerInput::Action(action)).map(|(_, message)| message)
    }

    /// Delivers `message` to the protocol logic, and returns the last response for the caller to wrap and send.
    #[inline(always)]
    #[must_use]
    pub fn capture_response(&mut self, from: Id, message: Message<P>) -> Option<Message<P>> {
        self.run_core_handler(HandlerInput::Message(from, message)).map(|(_, response)| response)
    }

    #[inline]
    fn get_monotonic_time(&self) -> Micros {
        self.replica.clock.steady
    }

    #[inline]
    fn get_last_optime(&self) -> OpTime {
        self.replica.member.oplog.get_last_optime()
    }

    /// Returns the member list of this member's config.
    #[inline]
    fn get_membership(&self) -> &Membership {
        &self.replica.member.config.members
    }

    fn get_member_kind(&self, member: Id) -> MemberKind {
        self.get_membership().get_kind(member)
    }

    /// Returns the other members of this member's config, or none if that config does not list this member.
    #[inline]
    fn get_peers(&self) -> MemberSet {
        let listed = self.get_membership().get_listed();
        if listed.contains(self.id) { listed - self.id.into() } else { MemberSet::default() }
    }

    #[inline]
    fn iter_peers(&self) -> impl Iterator<Item = Id> + use<P, T> {
        self.get_peers().iter()
    }

    #[inline]
    pub fn allocate_serial(&mut self) -> u32 {
        self.replica.serial = self.replica.serial.wrapping_add(1);
        self.replica.serial
    }
}
