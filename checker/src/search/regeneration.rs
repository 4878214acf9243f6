//! Regenerates states from their parent links, so that a search that has resumed or spilled needs no stored states.
//!
//! States are requested in breadth-first order, in which neighbours share most of their ancestors. Caching the
//! successors of one ancestor at each depth therefore leaves about one expansion for each state.

use super::StateSpace;
use super::parent_links::{DecodedLink, ParentLinks};
use crate::checkpoint::LogReader;
use crate::{CheckpointError, panics};
use std::ops::Range;

/// The cached links and states of one depth.
struct Level<State> {
    /// The links of consecutive states.
    links: Vec<DecodedLink>,
    /// The index of the state, one level up, from which `successors` were generated. `Some(None)` is the root.
    parent: Option<Option<u64>>,
    successors: Vec<Option<State>>,
}

pub(super) struct Regenerator<State> {
    levels: Vec<Level<State>>,
    /// `(parent, ordinal)` of the requested state, and of each ancestor up to the first cached one.
    path: Vec<(Option<u64>, u32)>,
}

impl<State> Level<State> {
    #[inline]
    fn get_link(
        &mut self,
        state: u64,
        links: &ParentLinks,
        log: &mut LogReader,
    ) -> Result<DecodedLink, CheckpointError> {
        let find_cached = |cached: &[DecodedLink]| cached.get(state.checked_sub(cached.first()?.0)? as usize).copied();
        if find_cached(&self.links).is_none() {
            self.links = links.read_chunk(links.find_chunk(state), Some(log))?;
        }
        Ok(find_cached(&self.links).expect("the chunk has the state's link"))
    }
}

impl<State> Regenerator<State> {
    pub fn new() -> Self {
        Regenerator { levels: Vec::new(), path: Vec::new() }
    }

    /// Returns the states with `indexes`, or `None` if `space` panics or does not have the successors that the links
    /// name.
    pub fn regenerate_states<S: StateSpace<State = State>>(
        &mut self,
        indexes: Range<u64>,
        (space, worker): (&S, &mut S::Worker),
        (links, log): (&ParentLinks, &mut LogReader),
    ) -> Result<Option<Vec<State>>, CheckpointError> {
        let regenerated = panics::catch_panic(|| {
            let mut states = Vec::with_capacity((indexes.end - indexes.start) as usize);
            for index in indexes {
                let state = self.regenerate_state(index, (links, log), |parent, successors| {
                    space.generate_successors(worker, parent, |state, _| successors.push(Some(state)))
                })?;
                let Some(state) = state else { return Ok(None) };
                states.push(state);
            }
            Ok(Some(states))
        });
        regenerated.unwrap_or(Ok(None))
    }

    /// Returns the state with `index`, or `None` if the model does not have the successors that the links name.
    /// `generate` appends the successors of a state, or the initial states, to a list.
    #[inline]
    fn regenerate_state(
        &mut self,
        index: u64,
        (links, log): (&ParentLinks, &mut LogReader),
        mut generate: impl FnMut(Option<&State>, &mut Vec<Option<State>>),
    ) -> Result<Option<State>, CheckpointError> {
        let depth = links.get_depth(index);
        let create_level = || Level { links: Vec::new(), parent: None, successors: Vec::new() };
        self.levels.resize_with(self.levels.len().max(depth + 1), create_level);
        self.path.clear();
        let mut next = Some(index);
        while let Some(current) = next {
            let level = &mut self.levels[depth - self.path.len()];
            let (_, parent, ordinal) = level.get_link(current, links, log)?;
            self.path.push((parent, ordinal));
            // A state that was moved out of the cache is generated again.
            let is_cached =
                level.parent == Some(parent) && matches!(level.successors.get(ordinal as usize), Some(Some(_)));
            level.parent.take_if(|_| !is_cached);
            next = parent.filter(|_| !is_cached);
        }
        let mut state = None;
        for (level, &(parent, ordinal)) in
            self.levels[depth + 1 - self.path.len()..].iter_mut().zip(self.path.iter().rev())
        {
            if level.parent.replace(parent).is_none() {
                level.successors.clear();
                generate(state.as_ref(), &mut level.successors);
            }
            state = level.successors.get_mut(ordinal as usize).and_then(Option::take);
            if state.is_none() {
                break;
            }
        }
        Ok(state)
    }
}
