//! Memoises handlers: each runs once per actor state and input, and later calls are table lookups.

use super::handlers::{EventListId, HandlerRunner, InternedResult, OUTSIDE_BOUNDARY};
use super::interner::{ComponentId, EMPTY_ID};
use super::symmetry::SymmetryKey;
use crate::property_set::PropertyMask;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use itertools::Itertools;
use std::ops::Range;

/// The next state in a stored delivery effect that does not change the state. Many states can then share that effect.
const UNCHANGED: ComponentId = ComponentId::MAX;

/// The effect of one handler call, as interned ids.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Effect {
    /// The actor's next state, or [`EMPTY_ID`] if the call leaves the boundary or has no effect.
    pub actor_state: ComponentId,
    pub events: EventListId,
    pub sent: SentMessages,
    /// For a delivery under a lazy action, a covered state in which the message must be delivered too, or [`EMPTY_ID`].
    pub alternative: ComponentId,
}

impl Effect {
    fn new(actor_state: ComponentId, events: EventListId, sent: SentMessages) -> Self {
        Effect { actor_state, events, sent, alternative: EMPTY_ID }
    }

    pub fn is_outside_boundary(self) -> bool {
        self.events == OUTSIDE_BOUNDARY
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum SentMessages {
    Nothing,
    One {
        to: u32,
        message: ComponentId,
    },
    /// An index into `HandlerCache::broadcasts`.
    Many(u32),
}

/// The range of one actor state's actions in `HandlerCache::actions`.
#[derive(Clone, Copy)]
pub(super) struct ActionRange {
    /// The index of the first action. Actions that send no message, or several, come first.
    first: u32,
    /// The index of the first action that sends exactly one message.
    first_unicast: u32,
    end: u32,
    /// A bit for each actor that is the recipient of a single-message action.
    pub recipients: u16,
}

impl ActionRange {
    #[inline]
    pub fn get_non_unicast_range(self) -> Range<usize> {
        self.first as usize..self.first_unicast as usize
    }

    pub fn get_unicast_range(self) -> Range<usize> {
        self.first_unicast as usize..self.end as usize
    }
}

/// One thread's cache of handler effects.
pub(super) struct HandlerCache<R: ?Sized, const W: usize> {
    pub runner: Box<R>,
    pub symmetry_keys: Vec<SymmetryKey<W>>,
    pub aliases: HashMap<ComponentId, Vec<SymmetryKey<W>>>,
    /// For each component that is a message, the index of its recipient.
    recipients: Vec<u8>,
    pub actions: Vec<Effect>,
    action_ranges: Vec<Option<ActionRange>>,
    /// For each actor state, the index in `delivery_effects` of each message's effect. An exchange delivers several
    /// messages to one state, so a table for each state has fewer cache misses than one large table.
    deliveries: Vec<HashMap<ComponentId, u32>>,
    delivery_effects: IndexSet<Effect, RandomState>,
    /// Observer transitions, keyed by observer state and event list.
    observations: HashMap<u64, (ComponentId, PropertyMask)>,
    broadcasts: Vec<Vec<ComponentId>>,
    /// Whether the search postpones the lazy action.
    pub is_lazy: bool,
    /// For each actor state, the state after the lazy action, once that has been run.
    pub lazy_successors: Vec<Option<ComponentId>>,
}

/// Packs `high` and `low` into one 64-bit key.
#[inline]
fn pack_key(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

impl<R: HandlerRunner + ?Sized, const W: usize> HandlerCache<R, W> {
    pub fn new(runner: Box<R>, is_lazy: bool) -> Self {
        HandlerCache {
            runner,
            symmetry_keys: Vec::new(),
            aliases: HashMap::default(),
            recipients: Vec::new(),
            actions: Vec::new(),
            action_ranges: Vec::new(),
            deliveries: Vec::new(),
            delivery_effects: IndexSet::default(),
            observations: HashMap::default(),
            broadcasts: Vec::new(),
            is_lazy,
            lazy_successors: Vec::new(),
        }
    }

    /// Returns the number of components in this thread's cache.
    pub fn count_components(&self) -> usize {
        self.recipients.len()
    }

    /// Copies the components with `ids` into this thread's cache, if they are new to it.
    #[inline]
    pub fn cache_components(&mut self, ids: &[ComponentId]) {
        if ids.iter().copied().fold(0, u32::max) as usize >= self.count_components() {
            self.copy_new_components();
        }
    }

    #[cold]
    fn copy_new_components(&mut self) {
        self.runner.copy_new_components(&mut |info| {
            if !info.aliases.is_empty() {
                let symmetry_keys = info.aliases.iter().map(|&colours| SymmetryKey::new(info.seed, colours));
                self.aliases.insert(self.recipients.len() as ComponentId, symmetry_keys.collect());
            }
            self.recipients.push(info.recipient);
            self.symmetry_keys.push(SymmetryKey::new(info.seed, info.colours));
        });
    }

    /// Returns the ids of the actors' initial states, followed by the observer's.
    pub fn intern_initial_state(&mut self) -> Vec<ComponentId> {
        let ids = self.runner.intern_initial_state();
        self.cache_components(&ids);
        ids
    }

    /// Returns the index of the actor to which `message` is addressed.
    #[inline]
    pub fn get_recipient(&self, message: ComponentId) -> usize {
        self.recipients[message as usize].into()
    }

    #[inline]
    pub fn get_actions(&mut self, actor_state: ComponentId) -> ActionRange {
        let cached = self.action_ranges.get(actor_state as usize).copied().flatten();
        cached.unwrap_or_else(|| self.run_actions(actor_state))
    }

    #[inline(always)]
    pub fn get_delivery_effect(&mut self, actor_state: ComponentId, message: ComponentId) -> Effect {
        let Some(&index) = self.deliveries.get(actor_state as usize).and_then(|effects| effects.get(&message)) else {
            return self.run_delivery(actor_state, message);
        };
        let effect = self.delivery_effects[index as usize];
        Effect { actor_state: if effect.actor_state == UNCHANGED { actor_state } else { effect.actor_state }, ..effect }
    }

    /// Returns `(next observer, witness mask)` after `observer` receives `events`.
    #[inline]
    pub fn get_observer_transition(
        &mut self,
        observer: ComponentId,
        events: EventListId,
    ) -> (ComponentId, PropertyMask) {
        let cached = self.observations.get(&pack_key(observer, events)).copied();
        cached.unwrap_or_else(|| self.run_observer(observer, events))
    }

    /// Returns the id of the event list `first` followed by `second`.
    #[inline]
    pub fn concat_events(&mut self, first: EventListId, second: EventListId) -> EventListId {
        if first == 0 || second == 0 {
            return first | second;
        }
        self.runner.concat_events(first, second)
    }

    pub fn iter_messages(&self, sent: SentMessages) -> impl Iterator<Item = ComponentId> {
        let (single, multiple) = match sent {
            SentMessages::Nothing => (None, &[][..]),
            SentMessages::One { message, .. } => (Some(message), &[][..]),
            SentMessages::Many(index) => (None, &self.broadcasts[index as usize][..]),
        };
        single.into_iter().chain(multiple.iter().copied())
    }

    #[cold]
    fn run_observer(&mut self, id: ComponentId, events: EventListId) -> (ComponentId, PropertyMask) {
        let (next, mask) = self.runner.run_observer(id, events);
        self.cache_components(&[next]);
        self.observations.insert(pack_key(id, events), (next, mask));
        (next, mask)
    }

    #[cold]
    fn run_delivery(&mut self, actor_state: ComponentId, message: ComponentId) -> Effect {
        let result = self.runner.run_delivery(actor_state, message);
        let mut effect = self.build_effect(result);
        self.cache_lazy_successors(effect.actor_state);
        effect.alternative = self.find_alternative(actor_state, message, effect);
        let stored_state = if effect.actor_state == actor_state { UNCHANGED } else { effect.actor_state };
        let (index, _) = self.delivery_effects.insert_full(Effect { actor_state: stored_state, ..effect });
        self.deliveries.resize_with(self.count_components(), HashMap::default);
        self.deliveries[actor_state as usize].insert(message, index as u32);
        effect
    }

    #[cold]
    fn run_actions(&mut self, actor_state: ComponentId) -> ActionRange {
        self.cache_lazy_successors(actor_state);
        let results = self.runner.run_actions(actor_state);
        let mut effects = results.into_iter().map(|result| self.build_effect(result)).collect_vec();
        let successor = self.get_lazy_successor(actor_state);
        if successor != EMPTY_ID {
            let range = self.get_actions(successor);
            effects.extend(&self.actions[range.first as usize..range.end as usize]);
        }
        let (mut non_unicast, mut unicast, mut recipients) = (Vec::new(), Vec::new(), 0);
        let no_effect = Effect::new(actor_state, 0, SentMessages::Nothing);
        for effect in effects.into_iter().filter(|effect| effect.actor_state != EMPTY_ID) {
            self.cache_lazy_successors(effect.actor_state);
            let mut kept = std::iter::once(&no_effect).chain(&non_unicast).chain(&unicast);
            if self.is_lazy && kept.any(|&kept| self.covers_effect(kept, effect)) {
                continue;
            }
            if let SentMessages::One { to, .. } = effect.sent {
                recipients |= 1 << to;
                unicast.push(effect);
            } else {
                non_unicast.push(effect);
            }
        }
        let first = self.actions.len() as u32;
        let first_unicast = first + non_unicast.len() as u32;
        self.actions.extend(non_unicast.into_iter().chain(unicast));
        let range = ActionRange { first, first_unicast, end: self.actions.len() as u32, recipients };
        self.action_ranges.resize(self.count_components(), None);
        self.action_ranges[actor_state as usize] = Some(range);
        range
    }

    /// Converts a handler's result to an effect, and caches the components that it names.
    pub fn build_effect(&mut self, InternedResult { actor_state, events, sent }: InternedResult) -> Effect {
        self.cache_components(&[actor_state]);
        self.cache_components(&sent);
        let sent = match sent[..] {
            [] => SentMessages::Nothing,
            [message] => SentMessages::One { to: self.get_recipient(message) as u32, message },
            _ => {
                self.broadcasts.push(sent);
                SentMessages::Many(self.broadcasts.len() as u32 - 1)
            }
        };
        Effect::new(actor_state, events, sent)
    }
}
