//! Runs `replSetReconfig`, and reacts to a new config.
//!
//! A safe reconfig waits for config commitment and oplog commitment, checks that a majority of the new config's voters
//! respond, installs the config, and waits for its commitment. Commands run one at a time, in order of arrival.

use super::heartbeats::PeerView;
use super::{PeerMessage, Policy, PolicyIo, PolicyTimer, Replica, TimestampedPayload};
use crate::config::MemberSet;
use crate::config::topology::MemberKind;
use crate::replica_set::{Action, Config, MemberChange, ReconfigError, ReconfigRequest};
use crate::simulation::{Event, ReconfigCommand};
use splitvote_checker::simulation::Micros;
use stateright::actor::Id;
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;

/// The exclusive limit of the random number that a forced reconfig adds to the version.
const FORCED_VERSION_RANGE: i64 = 100_000;

/// The commands that have not returned yet.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(super) struct ReconfigQueue {
    /// `(command, deadline)` pairs. The first one is running.
    commands: VecDeque<(Arc<ReconfigCommand>, Micros)>,
    phase: Phase,
    last_result: Option<Result<(), ReconfigError>>,
}

/// What the running command waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
enum Phase {
    /// The commitment of the current config and of the oplog.
    #[default]
    Commitment,
    /// Responses from a majority of the new config's voters.
    QuorumCheck { serial: u32, responders: MemberSet, deadline: Micros },
    /// The commitment of the config that it has installed.
    Propagation,
}

impl ReconfigQueue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }
}

impl<P> Replica<P> {
    /// Returns the code of the last `replSetReconfig`, which is 0 for success, or `None` until it returns.
    pub fn get_reconfig_code(&self) -> Option<u32> {
        let result = self.reconfigs.last_result.filter(|_| self.reconfigs.is_empty())?;
        Some(result.err().map_or(0, |error| error.get_code().0))
    }
}

impl<P: TimestampedPayload, T: PolicyIo<P>> Policy<'_, P, T> {
    pub fn on_reconfig_command(&mut self, command: Arc<ReconfigCommand>) {
        let deadline = self.get_monotonic_time() + command.timeout;
        self.replica.reconfigs.commands.push_back((command, deadline));
        self.set_reconfig_timer();
    }

    pub(super) fn on_quorum_check_reply(&mut self, voter: Id, reply_serial: u32) {
        if let Phase::QuorumCheck { serial, responders, .. } = &mut self.replica.reconfigs.phase
            && *serial == reply_serial
        {
            responders.set(voter, true);
        }
    }

    fn set_reconfig_timer(&mut self) {
        let Some(&(_, mut next)) = self.replica.reconfigs.commands.front() else { return };
        if let Phase::QuorumCheck { deadline, .. } = self.replica.reconfigs.phase {
            next = deadline;
        }
        self.io.set_timer(PolicyTimer::Reconfig, next.saturating_sub(self.get_monotonic_time()), 0);
    }

    /// Runs the queued commands until one has to wait.
    #[inline(never)]
    pub(super) fn advance_reconfigs(&mut self) {
        while let Some((command, deadline)) = self.replica.reconfigs.commands.front().cloned()
            && let Poll::Ready(result) = self.poll_reconfig(&command.request, deadline)
        {
            let queue = &mut self.replica.reconfigs;
            queue.commands.pop_front();
            (queue.phase, queue.last_result) = (Phase::Commitment, Some(result));
            self.io.emit_event(Event::ReconfigEnded(result));
            self.set_reconfig_timer();
        }
    }

    fn poll_reconfig(&mut self, request: &ReconfigRequest, deadline: Micros) -> Poll<Result<(), ReconfigError>> {
        let (now, settings) = (self.get_monotonic_time(), &self.cluster.settings);
        let wait_until = |deadline, error| if now < deadline { Poll::Pending } else { Poll::Ready(Err(error)) };
        if self.replica.reconfigs.phase != Phase::Propagation {
            let voters = match self.build_next_config(request) {
                Err(error @ (ReconfigError::ConfigNotCommitted | ReconfigError::OplogNotCommitted)) => {
                    if std::mem::take(&mut self.replica.reconfigs.phase) != Phase::Commitment {
                        self.set_reconfig_timer();
                    }
                    return wait_until(deadline, error);
                }
                result => result?.members,
            };
            if request.is_forced {
                self.perform_forced_reconfig(request);
                return Poll::Ready(Ok(()));
            }
            let (responders, check_deadline) = self.start_quorum_check(voters.get_voters(), deadline);
            if !voters.is_vote_majority(responders) {
                return wait_until(check_deadline, ReconfigError::QuorumCheckFailed);
            }
            self.replica.reconfigs.phase = Phase::Propagation;
            self.set_reconfig_timer();
            self.perform_reconfig(Action::Reconfig(request.clone()));
        }
        match &self.replica.member {
            member if !member.is_primary() => Poll::Ready(Err(ReconfigError::PropagationInterrupted)),
            member if member.is_config_committed(settings, self.id) => Poll::Ready(Ok(())),
            _ => wait_until(deadline, ReconfigError::PropagationTimedOut),
        }
    }

    /// Returns the protocol's next config for `request`, unless it conflicts with a member's timing options.
    fn build_next_config(&self, request: &ReconfigRequest) -> Result<Config, ReconfigError> {
        let config = self.replica.member.build_next_config(&self.cluster.settings, self.id, request)?;
        let promotes_hidden_member = request.changes.iter().any(|&(member, change)| {
            let options = self.cluster.get_member_options(member);
            change == MemberChange::Kind(MemberKind::Electable) && (options.hidden || options.delay > 0)
        });
        if promotes_hidden_member { Err(ReconfigError::PriorityWhileHidden) } else { Ok(config) }
    }

    /// Sends the quorum check to `voters` unless it is in progress, and returns its `(responders, deadline)`.
    fn start_quorum_check(&mut self, voters: MemberSet, command_deadline: Micros) -> (MemberSet, Micros) {
        if let Phase::QuorumCheck { responders, deadline, .. } = self.replica.reconfigs.phase {
            return (responders, deadline);
        }
        let (serial, responders) = (self.allocate_serial(), MemberSet::from(self.id));
        let deadline = command_deadline.min(self.get_monotonic_time() + self.cluster.timing.heartbeat_timeout);
        self.replica.reconfigs.phase = Phase::QuorumCheck { serial, responders, deadline };
        (voters - responders).iter().for_each(|voter| self.io.send_message(voter, PeerMessage::QuorumCheck(serial)));
        self.io.emit_event(Event::QuorumCheckStarted);
        self.set_reconfig_timer();
        (responders, deadline)
    }

    /// Performs `request` with a random addition to its version. The clock's microseconds serve as the random number.
    fn perform_forced_reconfig(&mut self, request: &ReconfigRequest) {
        let version = self.replica.member.config.id.version.max(request.version.unwrap_or(0));
        let version = version.saturating_add(self.replica.clock.wall.rem_euclid(FORCED_VERSION_RANGE) as u32);
        self.perform_reconfig(Action::Reconfig(ReconfigRequest { version: Some(version), ..request.clone() }));
    }

    /// Performs `action`. If that installs a config on a writable primary, the primary writes a no-op.
    fn perform_reconfig(&mut self, action: Action<P>) {
        self.perform_action(action);
        if self.handle_config_change() {
            self.write_no_op();
        }
    }

    /// Removes any `newlyAdded` mark of `peer`, whose heartbeat reply shows that its initial sync is complete.
    pub(super) fn try_remove_newly_added(&mut self, peer: Id) {
        if self.get_membership().get_newly_added().contains(peer) && self.replica.reconfigs.is_empty() {
            self.perform_reconfig(Action::RemoveNewlyAdded(peer));
        }
    }

    /// Restarts the heartbeats if the member's config has changed since the last call, and returns whether it has.
    #[inline]
    pub(super) fn handle_config_change(&mut self) -> bool {
        let is_changed = self.replica.known_config.id != self.replica.member.config.id;
        if is_changed {
            self.adopt_config();
        }
        is_changed
    }

    #[cold]
    fn adopt_config(&mut self) {
        let (config, peers) = (self.replica.member.config, self.get_peers());
        let old = std::mem::replace(&mut self.replica.known_config, config).members;
        self.io.emit_event(Event::ConfigInstalled(Box::new(config)));
        self.cancel_dry_run();
        self.postpone_election();
        for former_peer in (old.get_listed() - peers).iter() {
            *self.get_view_mut(former_peer) = PeerView::default();
        }
        if self.replica.get_sync_source().is_some_and(|source| !peers.contains(source)) {
            self.replica.source = None;
        }
        (peers - old.get_listed()).iter().for_each(|new_peer| self.record_liveness(new_peer));
        peers.iter().for_each(|peer| self.send_heartbeat(peer));
        self.handle_role_change();
        self.set_primary_timer();
    }
}
