//! The protocol logic of MongoDB's replication: every rule that safety depends on, and no timing.
//!
//! Elections are Raft's. Replication is not: a member *pulls* entries from any other, without checking whether the
//! source's term is current, and reports its position in a separate message. An entry can therefore reach a majority
//! after a newer primary was elected. This is safe because the report has a term, which makes the stale primary step
//! down before it counts the copy.
//!
//! `settings` configures a replica set, `properties` has its safety properties and coverage witnesses, and `search`
//! builds the actor system that the model checker explores. The rules are in `protocol`:
//!
//! | Module | Rules |
//! |---|---|
//! | `election` | Terms, votes, stepping down |
//! | `pull` | Fetching entries, rollback, catch-up |
//! | `commit` | Position reports, the commit point and its gossip |
//! | `clients` | Write concerns and read concerns |
//! | `storage` | The journal, applying, crashes, the oplog window |
//! | `config`, `reconfig` | The order of configs, safe and forced reconfigs, config gossip |
//! | `initial_sync` | Initial sync and resync |
//! | `reduction` | Clearing dead variables, to keep searches small |
//!
//! A member has no clock and no view of its peers. It performs [`Action`]s, and a search explores them in every order.
//! That covers any behaviour of heartbeat views, dry runs, priorities and sync source selection, since they only
//! select among those orders. The [timing policy](crate::simulation) selects one order.

mod config_snapshot;
pub(crate) mod liveness;
mod member_role;
pub(crate) mod properties;
mod protocol;
pub(crate) mod search;
mod settings;

pub use crate::config::concerns::{ReadConcern, WriteConcern, WriteConcernError, WriteConcernOptions};
pub use config_snapshot::ConfigSnapshot;
pub use member_role::MemberRole;
pub use protocol::config::{Config, ConfigId};
pub use protocol::initial_sync_state::{InitialSyncAttempt, InitialSyncState};
pub use protocol::member::{DurableState, Member, Role};
pub use protocol::message::{
    Action, ClientRequest, InitialSyncReply, Message, ObserverEvent, PositionReport, PullReply, PullResult,
    RequestKind, VoteRejection, Waiter,
};
pub use protocol::oplog::{Branch, Entry, Index, OpTime, Oplog, Payload, Term};
pub use protocol::position::Position;
pub use protocol::reconfig_request::{MemberChange, ReconfigError, ReconfigRequest};
pub use settings::{ApplyMode, Extension, Feature, LinearizableReadMode, Protocol, Settings, WriteMode};

pub(crate) use protocol::handler::{EffectSink, HandlerContext, HandlerInput};

use stateright::actor::{Actor, Id, Out, model_timeout};
use std::borrow::Cow;
use std::sync::Arc;

/// One member of a replica set, as an actor.
#[derive(Clone, Debug)]
pub struct MemberActor<P> {
    /// The replica set's settings.
    pub settings: Arc<Settings>,
    /// The actions that are always set as timers. The caller may fire any other action directly.
    pub enabled_actions: Vec<Action<P>>,
    /// Whether the member clears state that cannot affect its behaviour.
    pub clears_dead_variables: bool,
    /// The search's bound on config versions. A primary that has reached it needs no state for another reconfig.
    pub max_config_versions: u32,
}

impl<P: Payload> Actor for MemberActor<P> {
    type Msg = Message<P>;
    type Timer = Action<P>;
    type State = Member<P>;
    type Storage = DurableState<P>;
    type Random = ();

    fn on_start(&self, id: Id, disk: &Option<DurableState<P>>, out: &mut Out<Self>) -> Member<P> {
        for action in &self.enabled_actions {
            out.set_timer(action.clone(), model_timeout());
        }
        let initial_state = || DurableState::from_initial_config(&self.settings, id);
        let mut member = Member::from_durable_state(disk.clone().unwrap_or_else(initial_state), &self.settings);
        let mut context = HandlerContext { settings: &self.settings, id, member: &mut member, out };
        context.save_durable_state();
        if disk.is_some() {
            context.interrupt_clients();
        }
        member
    }

    fn on_timeout(&self, id: Id, state: &mut Cow<Member<P>>, action: &Action<P>, out: &mut Out<Self>) {
        if self.enabled_actions.contains(action) {
            out.set_timer(action.clone(), model_timeout());
        }
        self.run_handler(id, state, out, HandlerInput::Action(action.clone()));
    }

    fn on_msg(&self, id: Id, state: &mut Cow<Member<P>>, from: Id, message: Message<P>, out: &mut Out<Self>) {
        self.run_handler(id, state, out, HandlerInput::Message(from, message));
    }
}

impl<P: Payload> MemberActor<P> {
    /// Runs the handler of `input`. A borrowed `state` stays borrowed unless it changed, which is how stateright
    /// detects a no-op.
    fn run_handler(&self, id: Id, state: &mut Cow<Member<P>>, out: &mut Out<Self>, input: HandlerInput<P>) {
        let before = if let Cow::Borrowed(before) = *state { Some(before) } else { None };
        let mut context = HandlerContext { settings: &self.settings, id, member: state.to_mut(), out };
        context.handle_input(input);
        if self.clears_dead_variables {
            context.clear_dead_variables(self.max_config_versions);
        }
        if let Some(before) = before.filter(|&before| *before == **state) {
            *state = Cow::Borrowed(before);
        }
    }
}
