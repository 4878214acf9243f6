//! Runs the actors' handlers and the properties on interned components.
//!
//! The searches call these through trait objects. They are therefore compiled once, rather than for each type of actor.

use super::actor_state::{ActorState, Input};
use super::component::Component;
use super::interner::{ComponentId, ComponentInfo, EMPTY_ID, Interner};
use super::{Checkable, Observer};
use crate::StopReason;
use crate::property_set::PropertyMask;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use itertools::Itertools;
use stateright::actor::{Envelope, Id};
use std::borrow::Cow;
use std::sync::Arc;

/// The id of an interned sequence of observer events with their senders. 0 is the empty sequence.
pub(super) type EventListId = u32;

/// The event list of a handler call that leaves the boundary.
pub(super) const OUTSIDE_BOUNDARY: EventListId = EventListId::MAX;

/// The result of one handler call, as interned ids.
pub(super) struct InternedResult {
    /// The actor's next state, or [`EMPTY_ID`] if the call leaves the boundary or has no effect.
    pub actor_state: ComponentId,
    pub events: EventListId,
    pub sent: Vec<ComponentId>,
}

/// The components of one search, shared by its threads.
pub(super) trait ComponentStore: Sync {
    fn create_runner(&self) -> Box<dyn HandlerRunner + '_>;

    fn get_component_info(&self, id: ComponentId) -> ComponentInfo;

    /// Returns the limit that was reached during interning, if any. The panic that the search caught then came from the
    /// interner, not from the model.
    fn get_stop_reason(&self) -> Option<StopReason>;
}

/// One thread's access to the handlers. Every id that it is given must have been copied by `copy_new_components`.
pub(super) trait HandlerRunner: Send {
    /// Copies the components that were interned since the last call, and passes each to `on_component` in id order.
    fn copy_new_components(&mut self, on_component: &mut dyn FnMut(&ComponentInfo));

    /// Returns the ids of the actors' initial states, followed by the observer's.
    fn intern_initial_state(&mut self) -> Vec<ComponentId>;

    /// Runs each action of `actor_state`, in search order.
    fn run_actions(&mut self, actor_state: ComponentId) -> Vec<InternedResult>;

    /// Runs the lazy action, if its timer is set in `actor_state`.
    fn run_lazy_action(&mut self, actor_state: ComponentId) -> Option<InternedResult>;

    fn run_delivery(&mut self, actor_state: ComponentId, message: ComponentId) -> InternedResult;

    /// Returns `(next observer, witness mask)` after `observer` receives `events`.
    fn run_observer(&mut self, observer: ComponentId, events: EventListId) -> (ComponentId, PropertyMask);

    /// Returns the id of the event list `first` followed by `second`.
    fn concat_events(&mut self, first: EventListId, second: EventListId) -> EventListId;

    /// Returns the properties in `undiscovered` that `state`, the actors followed by the observer, violates or witnesses.
    fn check_properties(&self, state: &[ComponentId], undiscovered: PropertyMask) -> PropertyMask;
}

/// The [`HandlerRunner`] of actors of type `A`.
pub(super) struct TypedRunner<'a, A: Checkable, O> {
    interner: &'a Interner<'a, A, O>,
    /// This thread's copy of the interned components, which it reads without a lock.
    components: Vec<Arc<Component<A, O>>>,
    event_lists: IndexSet<Vec<(Id, A::Msg)>, RandomState>,
}

impl<A: Checkable, O: Observer<A::Msg>> ComponentStore for Interner<'_, A, O> {
    fn create_runner(&self) -> Box<dyn HandlerRunner + '_> {
        Box::new(TypedRunner::new(self))
    }

    fn get_component_info(&self, id: ComponentId) -> ComponentInfo {
        self.read_table()[id as usize].clone()
    }

    fn get_stop_reason(&self) -> Option<StopReason> {
        self.stop.get().copied()
    }
}

impl<'a, A: Checkable, O: Observer<A::Msg>> TypedRunner<'a, A, O> {
    pub fn new(interner: &'a Interner<'a, A, O>) -> Self {
        TypedRunner { interner, components: Vec::new(), event_lists: IndexSet::from_iter([Vec::new()]) }
    }

    #[inline]
    pub fn get_actor_state(&self, id: ComponentId) -> &ActorState<A> {
        let Component::Actor(local) = &*self.components[id as usize] else {
            unreachable!("component {id} is not an actor")
        };
        local
    }

    pub fn get_message(&self, id: ComponentId) -> &Envelope<A::Msg> {
        let Component::Message(envelope) = &*self.components[id as usize] else {
            unreachable!("component {id} is not a message")
        };
        envelope
    }

    #[inline]
    pub fn get_observer(&self, id: ComponentId) -> &O {
        let Component::Observer(observer) = &*self.components[id as usize] else {
            unreachable!("component {id} is not the observer")
        };
        observer
    }

    pub fn run_handler(&mut self, id: ComponentId, input: &Input<A>) -> InternedResult {
        let (interner, before) = (self.interner, self.get_actor_state(id));
        let (actor, result) = (before.id, before.handle_input(&interner.system.actors, input));
        let is_same = matches!(result.actor_state, Cow::Borrowed(_)) || *result.actor_state == *before;
        let is_idle = is_same && result.sent.is_empty() && result.events.is_empty();
        if is_idle || !(interner.system.boundary)(&result.actor_state.state) {
            let events = if is_idle { 0 } else { OUTSIDE_BOUNDARY };
            return InternedResult { actor_state: EMPTY_ID, events, sent: Vec::new() };
        }
        let actor_state =
            if is_same { id } else { interner.intern_component(Component::Actor(result.actor_state.into_owned())) };
        let sent = result.sent.into_iter().map(|sent| interner.intern_component(Component::Message(sent))).collect();
        let events = result.events.into_iter().map(|event| (actor, event)).collect_vec();
        let events = if events.is_empty() { 0 } else { self.event_lists.insert_full(events).0 as EventListId };
        InternedResult { actor_state, events, sent }
    }
}

impl<A: Checkable, O: Observer<A::Msg>> HandlerRunner for TypedRunner<'_, A, O> {
    fn copy_new_components(&mut self, on_component: &mut dyn FnMut(&ComponentInfo)) {
        for (component, info) in &self.interner.read_table()[self.components.len()..] {
            self.components.push(component.clone());
            on_component(info);
        }
    }

    fn intern_initial_state(&mut self) -> Vec<ComponentId> {
        let state = self.interner.system.build_initial_state();
        let actors = state.actor_states.into_iter().map(Component::Actor);
        let components = actors.chain([Component::Observer(state.observer)]);
        components.map(|component| self.interner.intern_component(component)).collect()
    }

    fn run_actions(&mut self, actor_state: ComponentId) -> Vec<InternedResult> {
        let inputs = self.get_actor_state(actor_state).list_actions(self.interner.system.crashes);
        inputs.iter().map(|input| self.run_handler(actor_state, input)).collect()
    }

    fn run_lazy_action(&mut self, actor_state: ComponentId) -> Option<InternedResult> {
        let timer = self.interner.system.lazy_timer.as_ref()?;
        let is_set = self.get_actor_state(actor_state).has_timer(timer);
        is_set.then(|| self.run_handler(actor_state, &Input::Timeout(timer.clone())))
    }

    fn run_delivery(&mut self, actor_state: ComponentId, message: ComponentId) -> InternedResult {
        self.run_handler(actor_state, &Input::from_envelope(self.get_message(message)))
    }

    fn run_observer(&mut self, id: ComponentId, events: EventListId) -> (ComponentId, PropertyMask) {
        let (system, mut observer) = (self.interner.system, self.get_observer(id).clone());
        let list = self.event_lists[events as usize].iter();
        let mask = list.fold(0, |mask, (from, event)| mask | system.dispatch_event(&mut observer, *from, event));
        let is_same = observer == *self.get_observer(id);
        (if is_same { id } else { self.interner.intern_component(Component::Observer(observer)) }, mask)
    }

    fn concat_events(&mut self, first: EventListId, second: EventListId) -> EventListId {
        let both = [&self.event_lists[first as usize][..], &self.event_lists[second as usize]].concat();
        self.event_lists.insert_full(both).0 as EventListId
    }

    fn check_properties(&self, state: &[ComponentId], undiscovered: PropertyMask) -> PropertyMask {
        let (system, (&observer, actors)) = (self.interner.system, state.split_last().expect("there is an observer"));
        let states: smallvec::SmallVec<_, { super::MAX_SLOTS }> =
            actors.iter().map(|&id| &self.get_actor_state(id).state).collect();
        system.check_properties(&states, self.get_observer(observer), undiscovered)
    }
}
