//! The components of a system's state, which a search interns separately.

use super::Checkable;
use super::actor_state::ActorState;
use derive_where::derive_where;
use stateright::actor::Envelope;

#[derive_where(PartialEq, Eq, Hash; O)]
pub(super) enum Component<A: Checkable, O> {
    Empty,
    Actor(ActorState<A>),
    Message(Envelope<A::Msg>),
    Observer(O),
}
