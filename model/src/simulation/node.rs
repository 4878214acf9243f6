//! The one actor type of a simulation, with its timers and its network interface.

use super::document_store::OplogPayload;
use super::policy::{PeerMessage, PolicyIo, PolicyTimer};
use super::{Cluster, Event, Msg, OperationOptions};
use splitvote_checker::actors::OBSERVER;
use splitvote_checker::simulation::Micros;
use stateright::actor::{Id, Out};
use std::sync::Arc;
use std::time::Duration;

/// Any of a cluster's actors, depending on its id. It runs only in the simulator, which provides its clock and its
/// disk.
#[derive(Clone, Debug)]
pub struct Node {
    pub(super) cluster: Arc<Cluster>,
    pub(super) defaults: OperationOptions,
}

/// A node's timers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Timer {
    Policy(PolicyTimer),
    /// The `wtimeout` of this session's write.
    WriteTimeout(u8),
    /// A driver's next check of this server, or the timeout of the check in progress.
    Check(Id),
    /// An operation's timeout.
    Deadline,
    /// A primary's next attempt in its migration.
    Migration,
    RangeDeleter,
    /// The next request of a member that has no data.
    InitialSync,
    /// A primary's next resend of its coordinators' commands.
    Coordinator,
    /// A primary's next check for transactions that have been open too long.
    TransactionExpiry,
    /// The end of a router's or a client's backoff.
    Resume,
    Balancer,
}

/// A member's network and timer interface. The policy indexes the members of its own replica set from 0.
pub(super) struct MemberIo<'a> {
    pub out: &'a mut Out<Node>,
    /// The actor id of the replica set's first member.
    pub first_member_id: usize,
}

#[inline(always)]
pub(super) fn set_timer(out: &mut Out<Node>, timer: Timer, after: Micros) {
    let after = Duration::from_micros(after);
    out.set_timer(timer, after..after);
}

impl Node {
    /// Creates all nodes of `cluster`, in the order of their ids.
    pub fn create_all(cluster: &Arc<Cluster>) -> Vec<Node> {
        vec![Node { cluster: cluster.clone(), defaults: cluster.build_default_options() }; cluster.count_actors()]
    }
}

impl PolicyIo<OplogPayload> for MemberIo<'_> {
    #[inline(always)]
    fn send_message(&mut self, to: Id, message: PeerMessage<OplogPayload>) {
        self.out.send((self.first_member_id + usize::from(to)).into(), Msg::Peer(message));
    }

    #[inline(always)]
    fn set_timer(&mut self, policy_timer: PolicyTimer, after: Micros, jitter: Micros) {
        self.out.set_timer(
            Timer::Policy(policy_timer),
            Duration::from_micros(after)..Duration::from_micros(after + jitter),
        );
    }

    fn emit_event(&mut self, event: Event) {
        self.out.send(*OBSERVER, Msg::Event(event));
    }
}
