//! A sequential model as a cached function on integers. The searches that use it are compiled once for all models.

use crate::linearize::{Call, Sequential};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use itertools::Itertools;

/// The result of an operation that does not apply to a state.
pub(super) const REJECTED: u32 = u32::MAX - 1;

/// The result of an operation that applies neither to a state nor to any later one.
pub(super) const DEAD_END: u32 = u32::MAX;

/// The id of the initial state.
pub(super) const INITIAL_STATE: u32 = 0;

const CACHE_BITS: u32 = 16;

/// The number of states on which each operation is tried to estimate how often it applies.
const SAMPLE_SIZE: usize = 128;

/// The maximum number of calls that are applied to collect that sample.
const MAX_SAMPLED_CALLS: usize = 2048;

/// A model and its calls, with states identified by their order of discovery.
trait StateSpace {
    fn compute_transition(&mut self, state: u32, call_index: u32) -> u32;
    fn has_dead_end(&self, state: u32, call_indexes: &[u32], until: u64) -> bool;
    fn estimate_success_rate(&self, call_index: u32) -> f32;
    fn get_bytes(&self) -> usize;
}

struct ModelStates<'a, M: Sequential> {
    model: &'a M,
    calls: &'a [Call<M::Op>],
    states: IndexSet<M::State, RandomState>,
    sample: Vec<M::State>,
    bytes: usize,
}

impl<M: Sequential> StateSpace for ModelStates<'_, M> {
    fn compute_transition(&mut self, state: u32, call_index: u32) -> u32 {
        let (state, op) = (&self.states[state as usize], &self.calls[call_index as usize].op);
        let Some(next) = self.model.step(state, op) else {
            return if self.model.is_dead_end(state, op) { DEAD_END } else { REJECTED };
        };
        let bytes = 2 * (size_of_val(&next) + 16) + self.model.estimate_heap_bytes(&next);
        let (id, is_new) = self.states.insert_full(next);
        self.bytes += if is_new { bytes } else { 0 };
        id as u32
    }

    fn has_dead_end(&self, state: u32, call_indexes: &[u32], until: u64) -> bool {
        let mut calls = call_indexes.iter().filter_map(|&index| self.calls.get(index as usize));
        calls.any(|call| self.model.is_dead_end(&self.states[state as usize], &call.op) && call.get_deadline() < until)
    }

    fn estimate_success_rate(&self, call_index: u32) -> f32 {
        let op = &self.calls[call_index as usize].op;
        let success_count = self.sample.iter().filter(|state| self.model.step(state, op).is_some()).count();
        (success_count as f32 + 0.25) / (self.sample.len() as f32 + 0.25)
    }

    fn get_bytes(&self) -> usize {
        self.bytes
    }
}

pub(super) struct Transitions<'a> {
    space: Box<dyn StateSpace + 'a>,
    /// For each call, its operation's id, which is the index of the first call with an equal operation.
    pub operation_ids: Vec<u32>,
    /// The id of the state that stands for any state, if the model has one.
    pub unknown_state: Option<u32>,
    /// A direct-mapped cache of `[state, operation id, result]`.
    cache: Vec<[u32; 3]>,
    /// The approximate cost of all lookups so far.
    pub work: u64,
}

impl<'a> Transitions<'a> {
    pub fn new<M: Sequential>(model: &'a M, calls: &'a [Call<M::Op>]) -> Self {
        let mut first_calls = HashMap::default();
        let operation_ids = calls.iter().zip(0..).map(|(call, index)| *first_calls.entry(&call.op).or_insert(index));
        let mut states = IndexSet::from_iter([model.initial()]);
        let unknown_state = model.build_unknown_state().map(|state| states.insert_full(state).0 as u32);
        let walk = calls.iter().take(MAX_SAMPLED_CALLS).scan(model.initial(), |state, call| {
            let next = model.step(state, &call.op).filter(|next| next != state);
            Some(next.inspect(|next| *state = next.clone()))
        });
        let walk = walk.flatten().collect_vec();
        let stride = walk.len().div_ceil(SAMPLE_SIZE).max(1);
        let sample = walk.into_iter().step_by(stride).collect();
        Transitions {
            space: Box::new(ModelStates { model, calls, states, sample, bytes: 0 }),
            operation_ids: operation_ids.collect(),
            unknown_state,
            cache: vec![[DEAD_END; 3]; 1 << CACHE_BITS],
            work: 0,
        }
    }

    /// Returns the state after `operation` in `state`, or [`REJECTED`] or [`DEAD_END`].
    #[inline]
    pub fn apply_operation(&mut self, state: u32, operation: u32) -> u32 {
        let index = (state.wrapping_mul(0x9e37_79b1) >> (32 - CACHE_BITS)).wrapping_add(operation) % (1 << CACHE_BITS);
        let entry = &mut self.cache[index as usize];
        if entry[..2] != [state, operation] {
            *entry = [state, operation, self.space.compute_transition(state, operation)];
            self.work += 4;
        }
        self.work += 1;
        entry[2]
    }

    /// Returns whether one of the calls at `call_indexes` returns before `until`, and can never follow `state`.
    pub fn has_dead_end(&self, state: u32, call_indexes: &[u32], until: u64) -> bool {
        self.space.has_dead_end(state, call_indexes, until)
    }

    /// Estimates the proportion of states to which `operation` applies. The result is above 0.
    pub fn estimate_success_rate(&mut self, operation: u32) -> f32 {
        self.work += 2 * SAMPLE_SIZE as u64;
        self.space.estimate_success_rate(operation)
    }

    /// Returns the approximate memory that the states take.
    pub fn get_bytes(&self) -> usize {
        self.space.get_bytes()
    }
}
