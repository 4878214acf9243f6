//! The context of one handler call, and the sink for its side effects.
//!
//! The actor of a search and the timing policy both run the rules through [`HandlerContext::handle_input`].

use crate::config::topology::MemberKind;
use crate::replica_set::{
    Action, Branch, DurableState, Index, Member, MemberActor, Message, ObserverEvent, Oplog, Payload, Settings,
};
use splitvote_checker::actors::OBSERVER;
use stateright::actor::{Id, Out};

/// The input of a handler: an action or a message.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HandlerInput<P> {
    /// The member's own action.
    Action(Action<P>),
    /// A message, and its sender.
    Message(Id, Message<P>),
}

/// Receives a handler's side effects.
pub(crate) trait EffectSink<P> {
    /// The representation of an oplog prefix in observer events.
    type Prefix;

    fn get_prefix(oplog: &Oplog<P>, index: Index) -> Self::Prefix;
    /// Creates the payload of a no-op that follows the entries of `oplog`.
    fn create_no_op(&self, oplog: &Oplog<P>) -> P;
    fn send_message(&mut self, to: Id, message: Message<P>);
    fn emit_event(&mut self, event: ObserverEvent<Self::Prefix>);
    fn save_durable_state(&mut self, disk: impl FnOnce() -> DurableState<P>);
}

impl<P: Payload> EffectSink<P> for Out<MemberActor<P>> {
    type Prefix = Branch;

    fn get_prefix(oplog: &Oplog<P>, index: Index) -> Branch {
        oplog.get_branch(index)
    }

    fn create_no_op(&self, _: &Oplog<P>) -> P {
        P::default()
    }

    fn send_message(&mut self, to: Id, message: Message<P>) {
        Out::send(self, to, message);
    }

    fn emit_event(&mut self, event: ObserverEvent) {
        Out::send(self, *OBSERVER, Message::Event(event));
    }

    fn save_durable_state(&mut self, disk: impl FnOnce() -> DurableState<P>) {
        Out::save(self, disk());
    }
}

pub(crate) struct HandlerContext<'a, P, O> {
    pub settings: &'a Settings,
    pub id: Id,
    pub member: &'a mut Member<P>,
    pub out: &'a mut O,
}

impl<P: Payload, O: EffectSink<P>> HandlerContext<'_, P, O> {
    /// Runs the handler of `input`, then advances the commit point and responds to satisfied waiters.
    #[inline(always)]
    pub fn handle_input(&mut self, input: HandlerInput<P>) {
        match input {
            HandlerInput::Action(action) => match action {
                Action::StartElection => self.start_election(),
                Action::RequestVote(voter) => self.request_vote(voter),
                Action::EndCatchUp => self.end_catch_up(),
                Action::Write(payload) => self.handle_write(payload),
                Action::WriteUnchanged => self.handle_unchanged_write(),
                Action::Read => self.handle_read(),
                Action::Pull { source, batch_size } => self.send_pull_request(source, batch_size),
                Action::Flush => self.flush_journal(),
                Action::FlushNextEntry => self.flush_next_entry(),
                Action::FollowWallClock(seconds) => self.follow_wall_clock(seconds),
                Action::Apply => self.apply_next_entry(),
                Action::ReportPosition { to, forward_to } => self.send_position_report(to, forward_to),
                Action::Heartbeat(peer) => self.send_heartbeat(peer),
                Action::StepDown => self.step_down(),
                Action::Reconfig(request) => self.handle_reconfig(&request),
                Action::RemoveNewlyAdded(member) => self.remove_newly_added(member),
                Action::Resync => self.wipe_data(),
                Action::BeginInitialSync(source) => self.request_begin_point(source),
                Action::FinishInitialSync => self.request_stop_point(),
                Action::RemoveOldEntries(index) => self.remove_old_entries(index),
                Action::Serve(request) => self.serve_request(request),
                Action::CancelWaiter(waiter) => drop(self.member.waiters.remove(&waiter)),
            },
            HandlerInput::Message(from, message) => match message {
                Message::RequestVote { term, last, config } => self.on_request_vote(from, term, last, config),
                Message::Vote { term, rejection } => self.on_vote(from, term, rejection),
                // Serving a pull request changes no state, so neither the commit point nor any waiter is affected.
                Message::PullEntries { after, batch_size } => return self.on_pull_entries(from, after, batch_size),
                Message::PullReply(reply) => self.on_pull_reply(from, reply),
                Message::UpdatePosition(report) => self.on_update_position(report),
                Message::Heartbeat { term, commit_point, config } => {
                    self.on_heartbeat(term, commit_point);
                    if let Some(config) = config {
                        self.on_heartbeat_config(from, *config);
                    }
                }
                Message::InitialSyncRequest { begin } => self.on_initial_sync_request(from, begin),
                Message::InitialSyncReply(term, reply) => {
                    self.observe_term(term);
                    self.on_initial_sync_reply(from, *reply)
                }
                Message::Event(_) => {}
            },
        }
        if self.member.is_primary() && self.member.commit_point < self.member.oplog.get_last_optime() {
            self.advance_commit_point();
        }
        if !self.settings.applies_speculatively() && (self.member.is_primary() || !self.settings.has_apply_step()) {
            self.apply_all_entries();
        }
        if !self.member.waiters.is_empty() {
            self.respond_to_waiters();
        }
    }

    /// Returns the member's kind in its own config.
    #[inline]
    pub(crate) fn get_member_kind(&self) -> MemberKind {
        self.member.config.members.get_kind(self.id)
    }

    pub(crate) fn emit_event(&mut self, event: ObserverEvent<O::Prefix>) {
        self.out.emit_event(event);
    }

    /// Returns the member's first `index` entries, as observer events represent them.
    pub(crate) fn get_prefix(&self, index: Index) -> O::Prefix {
        O::get_prefix(&self.member.oplog, index)
    }
}
