//! A system of actors, with its fault model and its properties.

use super::component::Component;
use super::symmetry::{Renaming, SymmetryGroup};
use super::{Checkable, Observer};
use crate::property_set::{PropertyMask, PropertySet, is_discovery};
use crate::{NetworkKind, Options, StopReason};
use derive_where::derive_where;
use stateright::actor::{Actor, Id};
use stateright::{Expectation, Rewrite, RewritePlan};
use std::sync::{Arc, OnceLock};

/// The maximum number of actors and held messages combined.
pub const MAX_SLOTS: usize = 15;

type ActorsPredicate<State> = Arc<dyn Fn(&[&State]) -> bool + Send + Sync>;
type SystemPredicate<State, O> = Arc<dyn Fn(&[&State], &O) -> bool + Send + Sync>;
type EventPredicate<Msg, O> = Arc<dyn Fn(&O, &Msg) -> bool + Send + Sync>;
type Boundary<State> = Arc<dyn Fn(&State) -> bool + Send + Sync>;
pub(super) type RenameFn<A, O> = fn(&Component<A, O>, Renaming) -> Component<A, O>;

#[derive_where(Clone)]
pub(crate) enum Condition<A: Actor, O> {
    Actors(ActorsPredicate<A::State>),
    System(SystemPredicate<A::State, O>),
    Event(EventPredicate<A::Msg, O>),
}

#[derive_where(Clone)]
pub(crate) struct Property<A: Actor, O> {
    pub name: &'static str,
    pub expectation: Expectation,
    pub condition: Condition<A, O>,
}

/// Actors and the properties to check on them. The `lock_service` example shows one in use.
///
/// A system is also a [`stateright::Model`] whose actions are [`Step`](super::Step)s. That model is slow, but suits the Explorer.
#[derive_where(Clone; O)]
pub struct System<A: Checkable, O = ()> {
    pub(crate) actors: Arc<[A]>,
    pub(crate) observer: O,
    pub(crate) crashes: bool,
    pub(crate) delayed: usize,
    /// Whether the caller has set `delayed`.
    pub(super) has_delay_bound: bool,
    pub(crate) network: NetworkKind,
    pub(crate) boundary: Boundary<A::State>,
    pub(super) symmetry: Option<(SymmetryGroup, RenameFn<A, O>)>,
    pub(super) lazy_timer: Option<A::Timer>,
    /// The reason why a property could not be evaluated in some state, after which no search passes.
    pub(super) unchecked_reason: Arc<OnceLock<StopReason>>,
    pub(crate) properties: Vec<Property<A, O>>,
}

impl<A: Checkable> System<A> {
    /// Creates a system of `actors`, with ids from 0 and no observer.
    pub fn new(actors: impl IntoIterator<Item = A>) -> Self {
        System::with_observer(actors, ())
    }
}

impl<A: Checkable, O: Observer<A::Msg>> System<A, O> {
    /// Creates a system whose actors send their observer events to `observer`.
    pub fn with_observer(actors: impl IntoIterator<Item = A>, observer: O) -> Self {
        System {
            actors: actors.into_iter().collect(),
            observer,
            crashes: false,
            delayed: 0,
            has_delay_bound: false,
            network: NetworkKind::default(),
            boundary: Arc::new(|_| true),
            symmetry: None,
            lazy_timer: None,
            unchecked_reason: Arc::default(),
            properties: Vec::new(),
        }
    }

    /// Lets any actor crash at any time, and restart immediately from its storage.
    pub fn crashes(mut self) -> Self {
        self.crashes = true;
        self
    }

    /// Allows up to `messages` messages to be held for later steps. By default, [`check`](Self::check) tries 0 and
    /// then 1, and every other use of the system has 0.
    pub fn delayed(mut self, messages: usize) -> Self {
        (self.delayed, self.has_delay_bound) = (messages, true);
        self
    }

    /// Sets what the links may do to messages. A duplicate counts as a [delayed](Self::delayed) message.
    ///
    /// With another kind than the default, a search stores whole states and uses no reduction, so it is much slower.
    pub fn network(mut self, network: NetworkKind) -> Self {
        self.network = network;
        self
    }

    /// Excludes every handler call after which the actor's state does not satisfy `boundary`.
    pub fn within(mut self, boundary: impl Fn(&A::State) -> bool + Send + Sync + 'static) -> Self {
        self.boundary = Arc::new(boundary);
        self
    }

    /// Treats states as equal if they differ only by a permutation of actors of the same class.
    ///
    /// `classes` has one value for each actor. Actors of a class must behave identically, properties must not
    /// distinguish them, and `rewrite` must rename every id.
    pub fn symmetry(mut self, classes: &[impl PartialEq]) -> Self
    where
        A: Actor<State: Rewrite<Id>, Storage: Rewrite<Id>, Timer: Rewrite<Id>, Random: Rewrite<Id>, Msg: Rewrite<Id>>,
        O: Rewrite<Id>,
    {
        assert_eq!(classes.len(), self.actors.len(), "each actor needs one class");
        self.symmetry = Some((SymmetryGroup::new(classes), |part, renaming| {
            let plan = RewritePlan::new(renaming, |id: &Id, renaming| renaming.apply_to_id(*id));
            match part {
                Component::Actor(local) => Component::Actor(local.rewrite(&plan)),
                Component::Message(envelope) => Component::Message(envelope.rewrite(&plan)),
                Component::Observer(observer) => Component::Observer(observer.rewrite(&plan)),
                Component::Empty => Component::Empty,
            }
        }));
        self
    }

    /// Enables partial-order reduction of `timer`: where its handler sends nothing, a search postpones it until another
    /// handler depends on it. The count of states is unchanged, but the depth omits the postponed steps.
    ///
    /// No property may depend on what the handler changes. The reduction is not used with delayed messages, a
    /// maximum depth or a goal.
    pub fn lazy_timer(mut self, timer: A::Timer) -> Self {
        self.lazy_timer = Some(timer);
        self
    }

    /// Adds an invariant: `holds` must be true of the actors' states in every reachable state.
    pub fn always(self, name: &'static str, holds: impl Fn(&[&A::State]) -> bool + Send + Sync + 'static) -> Self {
        self.add_property(name, Expectation::Always, Condition::Actors(Arc::new(holds)))
    }

    /// Adds an invariant: `holds` must be true of the actors' states and the observer in every reachable state.
    pub fn always_observed(
        self,
        name: &'static str,
        holds: impl Fn(&[&A::State], &O) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.add_property(name, Expectation::Always, Condition::System(Arc::new(holds)))
    }

    /// Adds a witness: `holds` should be true of the actors' states in some reachable state.
    pub fn sometimes(self, name: &'static str, holds: impl Fn(&[&A::State]) -> bool + Send + Sync + 'static) -> Self {
        self.add_property(name, Expectation::Sometimes, Condition::Actors(Arc::new(holds)))
    }

    /// Adds a witness: `holds` should be true of the actors' states and the observer in some reachable state.
    pub fn sometimes_observed(
        self,
        name: &'static str,
        holds: impl Fn(&[&A::State], &O) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.add_property(name, Expectation::Sometimes, Condition::System(Arc::new(holds)))
    }

    /// Adds a witness: `holds` should be true of some observer event and the observer's state just before it. Unlike a
    /// flag in the observer, this adds no states.
    pub fn sometimes_event(
        self,
        name: &'static str,
        holds: impl Fn(&O, &A::Msg) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.add_property(name, Expectation::Sometimes, Condition::Event(Arc::new(holds)))
    }

    fn add_property(mut self, name: &'static str, expectation: Expectation, condition: Condition<A, O>) -> Self {
        assert!(self.properties.iter().all(|property| property.name != name), "two properties are named {name}");
        self.properties.push(Property { name, expectation, condition });
        self
    }

    pub(super) fn build_property_set(&self, options: &Options) -> Result<PropertySet, StopReason> {
        PropertySet::new(
            self.properties.iter().map(|property| (property.name, property.expectation.clone())),
            options.goal,
        )
    }

    /// Returns the properties in `undiscovered` that `states` and `observer` violate or witness.
    #[inline]
    pub(crate) fn check_properties(
        &self,
        states: &[&A::State],
        observer: &O,
        undiscovered: PropertyMask,
    ) -> PropertyMask {
        let mut mask = 0;
        for (index, property) in self.properties.iter().enumerate().filter(|(index, _)| undiscovered & 1 << index != 0)
        {
            let holds = match &property.condition {
                Condition::Actors(holds) => holds(states),
                Condition::System(holds) => holds(states, observer),
                Condition::Event(_) => false,
            };
            mask |= PropertyMask::from(is_discovery(&property.expectation, holds)) << index;
        }
        mask
    }

    /// Passes `event` to `observer`, and returns the mask of the witnesses that it satisfies.
    pub(crate) fn dispatch_event(&self, observer: &mut O, from: Id, event: &A::Msg) -> PropertyMask {
        let mut mask = 0;
        for (index, property) in self.properties.iter().enumerate() {
            mask |=
                PropertyMask::from(matches!(&property.condition, Condition::Event(holds) if holds(observer, event)))
                    << index;
        }
        observer.observe_event(from, event);
        mask
    }
}
