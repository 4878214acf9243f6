//! Fuzzes a model that has no clock by random walks, and shrinks a walk that fails.

use crate::fuzz::{Campaign, Random};
use crate::limits::LimitMonitor;
use crate::property_set::{PropertyMask, PropertySet, check_model_properties};
use crate::{Finding, StopReason, panics};
use itertools::Itertools;
use rand::SeedableRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rayon::prelude::*;
use stateright::{Model, Property};
use std::fmt::Debug;

/// The number of walks between two reports of progress.
const WALKS_PER_BATCH: u64 = 256;

pub(super) struct RandomWalker<'a, M: Model> {
    pub model: &'a M,
    pub properties: &'a [Property<M>],
    pub property_set: PropertySet,
    pub max_depth: usize,
    pub monitor: &'a LimitMonitor<'a>,
}

/// One behaviour.
#[derive(Default)]
pub(super) struct Walk {
    pub initial_state: usize,
    /// The `Debug` text of each action, if the walk was recorded.
    pub actions: Vec<String>,
    discovered: PropertyMask,
    pub finding: Option<Finding>,
}

impl<M: Model<State: Send, Action: Debug> + Sync> RandomWalker<'_, M> {
    /// Walks from the initial state with index `initial_state` until a finding. `order_actions` leaves the actions to
    /// try at each step, last first, and returns whether the walk continues if none of them is enabled.
    fn walk_model(
        &self,
        initial_state: usize,
        is_recorded: bool,
        mut order_actions: impl FnMut(&mut Vec<M::Action>) -> bool,
    ) -> Walk {
        let mut walk = Walk { initial_state, ..Walk::default() };
        let result = panics::catch_panic(|| {
            let mut state = self
                .model
                .init_states()
                .into_iter()
                .nth(initial_state)
                .filter(|state| self.model.within_boundary(state))?;
            let mut actions = Vec::new();
            for depth in 0..=self.max_depth {
                walk.discovered |= check_model_properties(
                    self.model,
                    self.properties,
                    &state,
                    self.property_set.undiscovered & !walk.discovered,
                );
                if walk.discovered & self.property_set.terminal != 0 || depth == self.max_depth {
                    break;
                }
                self.model.actions(&state, &mut actions);
                let continues = order_actions(&mut actions);
                let next = actions.drain(..).rev().find_map(|action| {
                    walk.actions.extend(is_recorded.then(|| format!("{action:?}")));
                    let next = self.model.next_state(&state, action).filter(|next| self.model.within_boundary(next));
                    walk.actions.pop_if(|_| next.is_none());
                    next
                });
                match next {
                    Some(next) => state = next,
                    None if continues => {}
                    None => break,
                }
            }
            self.property_set.clone().record_discoveries(walk.discovered).ok()?
        });
        Walk { finding: result.unwrap_or_else(|error| Some(Finding::Panic(error.0))), ..walk }
    }

    pub fn walk_from_seed(&self, seed: u64, is_recorded: bool) -> Walk {
        let mut rng = Random::seed_from_u64(seed);
        let indexes =
            self.model.init_states().iter().positions(|state| self.model.within_boundary(state)).collect_vec();
        let initial_state = indexes.choose(&mut rng).copied().unwrap_or(0);
        self.walk_model(initial_state, is_recorded, |actions| {
            actions.shuffle(&mut rng);
            false
        })
    }

    /// Runs the walks of `campaign`. Returns how many were checked, and the seed and finding of the last if it failed.
    pub fn run_walks(&mut self, campaign: Campaign) -> (u64, Result<Option<(u64, Finding)>, StopReason>) {
        if !self.model.init_states().iter().any(|state| self.model.within_boundary(state)) {
            return (0, Err(StopReason::NoInitialState));
        }
        let (mut count, mut discovered) = (0, 0);
        let result = 'walks: loop {
            let batch = count..campaign.runs.unwrap_or(u64::MAX).min(count + WALKS_PER_BATCH);
            if batch.is_empty() {
                break Ok(None);
            }
            let walk =
                |run| self.monitor.poll_limits().map(|()| self.walk_from_seed(campaign.get_run_seed(run), false));
            for walk in batch.into_par_iter().map(walk).collect::<Vec<_>>() {
                let walk = match walk {
                    Ok(walk) => walk,
                    Err(StopReason::TimeLimit) if campaign.runs.is_none() && count > 0 => break 'walks Ok(None),
                    Err(stop) => break 'walks Err(stop),
                };
                (count, discovered) = (count + 1, discovered | walk.discovered);
                if let Some(finding) = walk.finding {
                    break 'walks Ok(Some((campaign.get_run_seed(count - 1), finding)));
                }
            }
            self.monitor.report_progress(count, None);
        };
        self.property_set.undiscovered &= !discovered | self.property_set.terminal;
        (count, result)
    }

    /// Removes ever smaller ranges of the actions of `walk`, as long as the remaining ones give the same finding.
    pub fn shrink_walk(&self, mut walk: Walk) -> Walk {
        let mut size = walk.actions.len();
        while size > 0 {
            let (mut start, length) = (0, walk.actions.len());
            while start < walk.actions.len() && self.monitor.poll_limits().is_ok() {
                let mut kept = walk.actions[..start].iter().chain(walk.actions.iter().skip(start + size));
                let candidate = self.walk_model(walk.initial_state, true, |actions| {
                    let expected = kept.next();
                    actions.retain(|action| expected.is_some_and(|expected| *expected == format!("{action:?}")));
                    expected.is_some()
                });
                if candidate.finding == walk.finding { walk = candidate } else { start += size }
            }
            size = if size == 1 && walk.actions.len() < length { 1 } else { size / 2 };
        }
        walk
    }
}
