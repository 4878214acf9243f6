//! Generates the successors of packed states.
//!
//! Most steps are a message exchange between two actors, most exchanges change nothing, and nearby states share most
//! of their pairs of actor states. So the distinct results of all exchanges within a pair are cached, and expanding a
//! state costs about one lookup per pair.

use super::handlers::{EventListId, HandlerRunner};
use super::interner::{ComponentId, EMPTY_ID};
use super::memo::{ActionRange, Effect, HandlerCache, SentMessages};
use super::pair_table::PairTable;
use super::system_state::{MAX_IN_FLIGHT, MAX_INTERLEAVINGS};
use crate::prefetch::prefetch;
use crate::property_set::{PropertyMask, STEP_OVERFLOW};
use fixedbitset::FixedBitSet;
use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use itertools::Itertools;
use std::ops::Range;

/// A state as component ids: one for each actor, then the observer, then the held messages, oldest first.
pub(super) type PackedState<const W: usize> = [ComponentId; W];

/// A chain of replies longer than this may be a loop, and is followed with a visited set.
const MAX_CHAIN_LENGTH: usize = 8;

/// The pair cache is cleared above this size, which bounds a thread's memory to some tens of megabytes.
const MAX_CACHED_PAIRS: usize = 1_000_000;

/// Under a memory limit, a thread caches one pair for this many bytes of its share of the limit. That is about eight
/// times the size of a pair's results.
const LIMIT_BYTES_PER_PAIR: u64 = 600;

/// An intermediate or final result of a message exchange between two actors.
#[derive(Clone, Copy, PartialEq)]
struct Exchange {
    /// The states of the initiating actor and of its peer.
    actor_states: [ComponentId; 2],
    events: EventListId,
    /// An index into `SuccessorGenerator::continuations`. [`END_INDEX`] needs no lookup.
    next: u32,
}

/// The index of [`Continuation::End`].
const END_INDEX: u32 = 0;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Continuation {
    /// The step ends.
    End,
    /// The step ends with the given message held, if a held-message slot is free.
    Hold(ComponentId),
    /// The message goes to a third actor. `index` is its index in `SuccessorGenerator::forwarded`.
    Forward { to: u32, message: ComponentId, index: u32 },
    /// The step continues with a broadcast, or with a reply chain that is too long to cache.
    Deliver(SentMessages),
    /// The step's next delivery depends on a lazy action that cannot be postponed, which ends the search.
    Abort,
}

/// The two actors whose exchanges are being computed.
struct ExchangeOrigin {
    actors: [usize; 2],
    /// Their states before the exchange.
    start: [ComponentId; 2],
    /// The index of their first result in `SuccessorGenerator::exchanges`.
    first: usize,
}

/// One thread's caches for generating successors.
pub(super) struct SuccessorGenerator<'a, const W: usize> {
    actor_count: usize,
    /// The number of held-message slots.
    delayed: usize,
    pub handlers: HandlerCache<dyn HandlerRunner + 'a, W>,
    /// For each pair of actor states, the `(start, end)` range of their results in `exchanges`.
    pairs: PairTable,
    max_pair_count: usize,
    exchanges: Vec<Exchange>,
    continuations: IndexSet<Continuation, RandomState>,
    /// The messages that an exchange has sent to a third actor.
    forwarded: IndexSet<ComponentId, RandomState>,
    /// For each actor state, the indices in `forwarded` of the messages that the state is known to ignore. Most
    /// forwarded messages are ignored.
    ignored: Vec<FixedBitSet>,
}

/// Returns `state` with `slot` set to `component`. A select keeps the state in registers, whereas a store at a
/// variable index would stall the copy that follows.
#[inline(always)]
fn replace_slot<const W: usize>(state: PackedState<W>, slot: usize, component: ComponentId) -> PackedState<W> {
    std::array::from_fn(|index| std::hint::select_unpredictable(index == slot, component, state[index]))
}

impl<'a, const W: usize> SuccessorGenerator<'a, W> {
    pub fn new(
        handlers: HandlerCache<dyn HandlerRunner + 'a, W>,
        actor_count: usize,
        delayed: usize,
        memory_limit: Option<u64>,
    ) -> Self {
        let thread_bytes = memory_limit.unwrap_or(u64::MAX) / rayon::current_num_threads() as u64;
        SuccessorGenerator {
            max_pair_count: (thread_bytes / LIMIT_BYTES_PER_PAIR).min(MAX_CACHED_PAIRS as u64) as usize,
            actor_count,
            delayed,
            handlers,
            pairs: PairTable::new(),
            exchanges: Vec::new(),
            continuations: IndexSet::from_iter([Continuation::End]),
            forwarded: IndexSet::default(),
            ignored: Vec::new(),
        }
    }

    pub fn build_initial_state(&mut self) -> PackedState<W> {
        let mut state = [EMPTY_ID; W];
        state[..=self.actor_count].copy_from_slice(&self.handlers.intern_initial_state());
        state[..self.actor_count].iter().for_each(|&id| self.handlers.cache_lazy_successors(id));
        state
    }

    /// Calls `emit` with the final state of every step from `state` that begins with an action.
    #[inline]
    pub fn expand_actions(&mut self, state: &PackedState<W>, emit: &mut impl FnMut(PackedState<W>, PropertyMask)) {
        self.handlers.cache_components(state);
        if self.pairs.len() > self.max_pair_count {
            self.pairs.clear();
            self.exchanges.clear();
        }
        let free_slot = self.get_held_slots().find(|&slot| state[slot] == EMPTY_ID);
        let exchanges = self.find_exchanges(state);
        for (actor, partners) in exchanges.iter().enumerate().take(self.actor_count) {
            for action_index in self.handlers.get_actions(state[actor]).get_non_unicast_range() {
                let effect = self.handlers.actions[action_index];
                let (next, mask) = self.apply_events(replace_slot(*state, actor, effect.actor_state), effect.events);
                emit(next, mask);
                if effect.sent != SentMessages::Nothing {
                    self.deliver_messages(next, effect.sent, mask, free_slot, emit);
                }
            }
            for (partner, &(first, end)) in partners.iter().enumerate() {
                for exchange in first..end {
                    let Exchange { actor_states, events, next } = self.exchanges[exchange as usize];
                    let next = if next == END_INDEX { Continuation::End } else { self.continuations[next as usize] };
                    if let (Continuation::Forward { to, message, index }, None) = (next, free_slot)
                        && self.is_message_ignored(state[to as usize], message, index)
                    {
                        continue;
                    }
                    let (state, mask) = self.apply_events(
                        replace_slot(replace_slot(*state, partner, actor_states[1]), actor, actor_states[0]),
                        events,
                    );
                    match (next, free_slot) {
                        (Continuation::End, _) => emit(state, mask),
                        (Continuation::Forward { to, message, .. }, _) => {
                            self.forward_message(state, (to as usize, message), mask, free_slot, emit)
                        }
                        (Continuation::Deliver(sent), _) => self.deliver_messages(state, sent, mask, free_slot, emit),
                        (Continuation::Hold(message), Some(slot)) => emit(replace_slot(state, slot, message), mask),
                        (Continuation::Hold(_), None) => {}
                        (Continuation::Abort, _) => emit(state, STEP_OVERFLOW),
                    }
                }
            }
        }
    }

    /// Calls `emit` with the final state of every step from `state` that begins with the delivery of a held message. A
    /// delivery with no effect needs no step, since the message could have been lost instead.
    #[inline]
    pub fn expand_held_messages(
        &mut self,
        state: &PackedState<W>,
        emit: &mut impl FnMut(PackedState<W>, PropertyMask),
    ) {
        self.handlers.cache_components(state);
        let slots = self.get_held_slots();
        for slot in slots.clone().take_while(|&slot| state[slot] != EMPTY_ID) {
            let actor = self.handlers.get_recipient(state[slot]);
            let effect = self.handlers.get_delivery_effect(state[actor], state[slot]);
            if effect.actor_state != EMPTY_ID {
                let rest = std::array::from_fn(|index| {
                    if index < slot { state[index] } else { *state.get(index + 1).unwrap_or(&EMPTY_ID) }
                });
                let (next, mask) = self.apply_effect(rest, actor, effect, 0, emit);
                self.deliver_messages(
                    next,
                    effect.sent,
                    mask,
                    slots.clone().find(|&slot| rest[slot] == EMPTY_ID),
                    emit,
                );
            }
        }
    }

    /// Returns the `(start, end)` range in `exchanges` for each ordered pair of actors in `state`. Doing all lookups
    /// before using any lets the cache misses overlap.
    #[inline]
    fn find_exchanges(&mut self, state: &PackedState<W>) -> [[(u32, u32); W]; W] {
        let mut found = [[(0, 0); W]; W];
        let actors = self.actor_count.min(W);
        for actor in 0..actors {
            (0..actors)
                .filter(|&partner| partner != actor)
                .for_each(|partner| self.pairs.prefetch_slot([state[actor], state[partner]]));
        }
        for actor in 0..actors {
            let actions = self.handlers.get_actions(state[actor]);
            for partner in (0..actors).filter(|partner| actions.recipients & 1 << partner != 0) {
                let actor_states = [state[actor], state[partner]];
                found[actor][partner] = match self.pairs.get(actor_states) {
                    Some(range) => range,
                    None => self.compute_exchanges([actor, partner], actor_states, actions),
                };
            }
        }
        for &(first, _) in found[..actors].iter().flat_map(|partners| &partners[..actors]) {
            prefetch(self.exchanges.as_ptr().wrapping_add(first as usize));
        }
        found
    }

    #[inline]
    fn get_held_slots(&self) -> Range<usize> {
        let first = self.actor_count + 1;
        first..first + self.delayed
    }

    #[inline(always)]
    fn is_message_ignored(&mut self, actor_state: ComponentId, message: ComponentId, index: u32) -> bool {
        if self.ignored.get(actor_state as usize).is_some_and(|ignored| ignored.contains(index as usize)) {
            return true;
        }
        let effect = self.handlers.get_delivery_effect(actor_state, message);
        let is_ignored = effect.actor_state == EMPTY_ID && effect.alternative == EMPTY_ID;
        if is_ignored {
            self.ignored.resize(self.handlers.count_components(), FixedBitSet::new());
            self.ignored[actor_state as usize].grow_and_insert(index as usize);
        }
        is_ignored
    }

    #[inline(always)]
    fn apply_events(&mut self, state: PackedState<W>, events: EventListId) -> (PackedState<W>, PropertyMask) {
        if events == 0 {
            return (state, 0);
        }
        let slot = self.actor_count;
        let (observer, mask) = self.handlers.get_observer_transition(state[slot], events);
        (replace_slot(state, slot, observer), mask)
    }

    /// Applies a message's `effect` to `actor`, and emits the resulting state if it changed. Returns that state and
    /// the updated witness mask.
    #[inline(always)]
    fn apply_effect(
        &mut self,
        state: PackedState<W>,
        actor: usize,
        effect: Effect,
        mask: PropertyMask,
        emit: &mut impl FnMut(PackedState<W>, PropertyMask),
    ) -> (PackedState<W>, PropertyMask) {
        if state[actor] == effect.actor_state && effect.events == 0 {
            return (state, mask);
        }
        let (next, new_mask) = self.apply_events(replace_slot(state, actor, effect.actor_state), effect.events);
        emit(next, mask | new_mask);
        (next, mask | new_mask)
    }

    /// Computes and caches every exchange that `actors[0]` can begin with `actors[1]`, which may be the same actor.
    /// Returns their `(start, end)` range in `exchanges`.
    #[inline(never)]
    fn compute_exchanges(&mut self, actors: [usize; 2], start: [ComponentId; 2], actions: ActionRange) -> (u32, u32) {
        let first = self.exchanges.len();
        for action_index in actions.get_unicast_range() {
            let effect = self.handlers.actions[action_index];
            if matches!(effect.sent, SentMessages::One { to, .. } if to as usize == actors[1]) {
                let exchange = Exchange { actor_states: start, events: 0, next: END_INDEX };
                self.continue_exchange(&ExchangeOrigin { actors, start, first }, exchange, (0, effect), 0);
            }
        }
        let range = (first as u32, self.exchanges.len() as u32);
        self.pairs.insert(start, range);
        range
    }

    /// Applies `effect` to the actor at index `side` of `exchange`, which has had `hop_count` deliveries. Adds the
    /// result, and those of the replies.
    fn continue_exchange(
        &mut self,
        origin: &ExchangeOrigin,
        mut exchange: Exchange,
        (side, effect): (usize, Effect),
        hop_count: usize,
    ) {
        exchange.actor_states[side] = effect.actor_state;
        exchange.events = self.handlers.concat_events(exchange.events, effect.events);
        if exchange.events != 0 || !self.covers_pair(origin.start, exchange.actor_states) {
            self.add_exchange(origin, exchange, Continuation::End);
        }
        let side_of = |actor: u32| origin.actors.iter().position(|&member| member == actor as usize);
        let (side, message) = match effect.sent {
            SentMessages::Nothing => return,
            SentMessages::One { to, message }
                if hop_count < MAX_CHAIN_LENGTH
                    && let Some(side) = side_of(to) =>
            {
                (side, message)
            }
            SentMessages::One { to, message } if side_of(to).is_none() => {
                let index = self.forwarded.insert_full(message).0 as u32;
                return self.add_exchange(origin, exchange, Continuation::Forward { to, message, index });
            }
            sent => return self.add_exchange(origin, exchange, Continuation::Deliver(sent)),
        };
        if self.delayed > 0 {
            self.add_exchange(origin, exchange, Continuation::Hold(message));
        }
        let mut recipient = exchange.actor_states[side];
        while recipient != EMPTY_ID {
            let effect = self.handlers.get_delivery_effect(recipient, message);
            if effect.actor_state != EMPTY_ID {
                self.continue_exchange(origin, exchange, (side, effect), hop_count + 1);
            }
            recipient = effect.alternative;
            if recipient != EMPTY_ID && (hop_count > 0 || side == 0) {
                return self.add_exchange(origin, exchange, Continuation::Abort);
            }
        }
    }

    #[inline]
    fn covers_pair(&self, pair: [ComponentId; 2], other: [ComponentId; 2]) -> bool {
        self.handlers.covers_state(pair[0], other[0]) && self.handlers.covers_state(pair[1], other[1])
    }

    /// Adds `exchange` with the continuation `next`, unless an earlier exchange of `origin` covers it.
    #[inline(always)]
    fn add_exchange(&mut self, origin: &ExchangeOrigin, exchange: Exchange, next: Continuation) {
        let next = if next == Continuation::End { END_INDEX } else { self.continuations.insert_full(next).0 as u32 };
        let is_covered = self.exchanges[origin.first..].iter().any(|kept| {
            (kept.events, kept.next) == (exchange.events, next)
                && self.covers_pair(kept.actor_states, exchange.actor_states)
        });
        if !is_covered {
            self.exchanges.push(Exchange { next, ..exchange });
        }
    }

    /// Delivers `message` to `actor`, which has not yet taken part in the step, and continues as `deliver_messages` does.
    #[inline(always)]
    fn forward_message(
        &mut self,
        state: PackedState<W>,
        (actor, message): (usize, ComponentId),
        mask: PropertyMask,
        free_slot: Option<usize>,
        emit: &mut impl FnMut(PackedState<W>, PropertyMask),
    ) {
        if let Some(slot) = free_slot {
            emit(replace_slot(state, slot, message), mask);
        }
        let mut recipient = state[actor];
        while recipient != EMPTY_ID {
            let effect = self.handlers.get_delivery_effect(recipient, message);
            if effect.actor_state != EMPTY_ID {
                let (next, mask) = self.apply_effect(state, actor, effect, mask, emit);
                self.deliver_messages(next, effect.sent, mask, free_slot, emit);
            }
            recipient = effect.alternative;
        }
    }

    /// Delivers the messages in `sent` and their replies, starting from the `state` after the sending handler, and
    /// emits each possible final state.
    #[inline(always)]
    fn deliver_messages(
        &mut self,
        mut state: PackedState<W>,
        mut sent: SentMessages,
        mut mask: PropertyMask,
        free_slot: Option<usize>,
        emit: &mut impl FnMut(PackedState<W>, PropertyMask),
    ) {
        for _ in 0..MAX_CHAIN_LENGTH {
            let SentMessages::One { to, message } = sent else { break };
            if let Some(slot) = free_slot {
                emit(replace_slot(state, slot, message), mask);
            }
            let effect = self.handlers.get_delivery_effect(state[to as usize], message);
            if effect.alternative != EMPTY_ID {
                return emit(state, STEP_OVERFLOW);
            }
            if effect.actor_state == EMPTY_ID {
                return;
            }
            (state, mask) = self.apply_effect(state, to as usize, effect, mask, emit);
            sent = effect.sent;
        }
        if sent != SentMessages::Nothing {
            self.enumerate_interleavings(state, sent, mask, free_slot)
                .into_iter()
                .for_each(|(state, mask)| emit(state, mask));
        }
    }

    /// Returns `(final state, witness mask)` for every delivery order of a step that has several messages in flight.
    #[inline(never)]
    fn enumerate_interleavings(
        &mut self,
        state: PackedState<W>,
        sent: SentMessages,
        mask: PropertyMask,
        free_slot: Option<usize>,
    ) -> Vec<(PackedState<W>, PropertyMask)> {
        let free_slots = free_slot.map_or(0..0, |first| first..self.get_held_slots().end);
        let mut ends = IndexSet::<_, RandomState>::default();
        let mut seen = HashSet::default();
        let mut pending = vec![(state, self.handlers.iter_messages(sent).collect_vec(), mask)];
        while let Some((state, in_flight, mask)) = pending.pop() {
            if in_flight.len() > MAX_IN_FLIGHT || seen.len() > MAX_INTERLEAVINGS {
                return vec![(state, STEP_OVERFLOW)];
            }
            if !seen.insert((state, in_flight.iter().copied().sorted().collect_vec(), mask)) {
                continue;
            }
            for held in in_flight.iter().powerset().take_while(|held| held.len() <= free_slots.len()) {
                let holding = free_slots
                    .clone()
                    .zip(held)
                    .fold(state, |state, (slot, &message)| replace_slot(state, slot, message));
                ends.insert((holding, mask));
            }
            for (index, &message) in in_flight.iter().enumerate().rev() {
                let actor = self.handlers.get_recipient(message);
                let effect = self.handlers.get_delivery_effect(state[actor], message);
                if effect.alternative != EMPTY_ID {
                    return vec![(state, STEP_OVERFLOW)];
                }
                if effect.actor_state != EMPTY_ID {
                    let (next, new_mask) =
                        self.apply_events(replace_slot(state, actor, effect.actor_state), effect.events);
                    let mut in_flight = in_flight.clone();
                    in_flight.remove(index);
                    in_flight.extend(self.handlers.iter_messages(effect.sent));
                    pending.push((next, in_flight, mask | new_mask));
                }
            }
        }
        ends.into_iter().collect()
    }
}
