//! Fairness assumptions and temporal properties, and their evaluation on a state graph or on one lasso.

use super::fairness::{CycleSummary, Fairness, FairnessMasks, GroupMask};
use super::graph::{Conditions, Graph, GraphSource};
use super::lasso::{Lasso, find_lasso};
use crate::limits::LimitMonitor;
use crate::{Finding, Outcome, StopReason, Trace, Verdict, panics};
use indexmap::{IndexMap, IndexSet};

/// The maximum number of groups, and of clauses.
const MAX_ITEMS: usize = u32::BITS as usize;

/// A predicate on a state, and on whether that state begins the behaviour.
type Trigger<State> = Box<dyn Fn(&State, bool) -> bool>;

/// The requirement that `goal` holds in or after each state in which `trigger` does.
struct Clause<State> {
    property: &'static str,
    trigger: Trigger<State>,
    goal: Box<dyn Fn(&State) -> bool>,
}

/// Fairness assumptions, and the temporal properties to check under them.
///
/// There can be at most 32 groups and 32 clauses. Clauses with the same name form one property.
pub struct Liveness<State> {
    groups: Vec<(&'static str, Fairness)>,
    clauses: Vec<Clause<State>>,
}

/// One state of a behaviour that the caller has run.
#[derive(Clone, Debug)]
pub struct ObservedState<State> {
    /// The state.
    pub state: State,
    /// The groups of the step that led to the state.
    pub taken_groups: Vec<&'static str>,
    /// The groups that have an action that would change the state.
    pub enabled_groups: Vec<&'static str>,
}

/// The reason why a sequence of steps is not a fair cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CycleError {
    /// The last state differs from the first.
    #[error("the cycle does not end in the state in which it began")]
    NotClosed,
    /// The named group is fair and enabled, but not taken.
    #[error("the cycle is not fair: the group `{0}` is enabled, but is never taken")]
    StarvedGroup(&'static str),
    /// The named group is finite, but taken.
    #[error("the cycle is not fair: it takes the group `{0}`, which may be taken only finitely often")]
    RepeatedGroup(&'static str),
}

impl<State> Default for Liveness<State> {
    fn default() -> Self {
        Liveness { groups: Vec::new(), clauses: Vec::new() }
    }
}

impl<State> Liveness<State> {
    /// Creates a specification with no assumptions and no properties.
    pub fn new() -> Self {
        Self::default()
    }

    /// Assumes `fairness` for the actions in the group `name`. Nothing is assumed about an undeclared group.
    pub fn group(mut self, name: &'static str, fairness: Fairness) -> Self {
        assert!(self.groups.len() < MAX_ITEMS, "a specification has at most {MAX_ITEMS} groups");
        assert!(self.groups.iter().all(|group| group.0 != name), "two groups are named {name}");
        self.groups.push((name, fairness));
        self
    }

    /// Requires that `goal` holds in some state of every fair behaviour.
    pub fn eventually(self, name: &'static str, goal: impl Fn(&State) -> bool + 'static) -> Self {
        self.add_clause(Clause { property: name, trigger: Box::new(|_, is_initial| is_initial), goal: Box::new(goal) })
    }

    /// Requires that `goal` holds in infinitely many states of every fair behaviour.
    pub fn always_eventually(self, name: &'static str, goal: impl Fn(&State) -> bool + 'static) -> Self {
        self.leads_to(name, |_| true, goal)
    }

    /// Requires that in every fair behaviour, `goal` holds in or after each state in which `trigger` holds.
    pub fn leads_to(
        self,
        name: &'static str,
        trigger: impl Fn(&State) -> bool + 'static,
        goal: impl Fn(&State) -> bool + 'static,
    ) -> Self {
        let trigger = Box::new(move |state: &State, _| trigger(state));
        self.add_clause(Clause { property: name, trigger, goal: Box::new(goal) })
    }

    fn add_clause(mut self, clause: Clause<State>) -> Self {
        assert!(self.clauses.len() < MAX_ITEMS, "a specification has at most {MAX_ITEMS} clauses");
        self.clauses.push(clause);
        self
    }

    /// Returns each group's name and assumption. A passing verdict depends on them, so it should be quoted with them.
    pub fn get_groups(&self) -> &[(&'static str, Fairness)] {
        &self.groups
    }

    /// Returns the names of the properties.
    pub fn list_properties(&self) -> Vec<&'static str> {
        self.list_property_names(u32::MAX)
    }

    /// Confirms that `behaviour` repeats fairly from the state with index `cycle_start`, and returns the properties
    /// that it violates. `behaviour` begins with an initial state.
    pub fn check_lasso(
        &self,
        behaviour: &[ObservedState<State>],
        cycle_start: usize,
    ) -> Result<Vec<&'static str>, CycleError>
    where
        State: PartialEq,
    {
        let cycle = &behaviour[cycle_start..];
        if cycle[0].state != cycle[cycle.len() - 1].state {
            return Err(CycleError::NotClosed);
        }
        let summary = CycleSummary::from_states(cycle.iter().enumerate().map(|(index, observed)| {
            let has_changed = index > 0 && cycle[index - 1].state != observed.state;
            let taken = observed.taken_groups.iter().copied().filter(|_| has_changed);
            (self.get_group_mask(observed.enabled_groups.iter().copied()), self.get_group_mask(taken))
        }));
        let get_name = |mask: GroupMask| self.groups.get(mask.trailing_zeros() as usize).map(|group| group.0);
        let masks = self.get_fairness_masks();
        let repeated = get_name(summary.find_repeated_groups(masks)).map(CycleError::RepeatedGroup);
        if let Some(error) = repeated.or(get_name(summary.find_starved_groups(masks)).map(CycleError::StarvedGroup)) {
            return Err(error);
        }
        let evaluate =
            |(index, observed): (usize, &ObservedState<State>)| self.evaluate_clauses(&observed.state, index == 0);
        let conditions: Vec<_> = behaviour.iter().enumerate().map(evaluate).collect();
        let pending = conditions.iter().fold(0, |pending, conditions| conditions.update_pending(pending));
        let repeated_goals = conditions[cycle_start..].iter().fold(0, |goals, conditions| goals | conditions.goals);
        Ok(self.list_property_names(pending & !repeated_goals))
    }

    fn list_property_names(&self, clauses: u32) -> Vec<&'static str> {
        let selected = self.clauses.iter().enumerate().filter(|(index, _)| clauses & 1 << index != 0);
        selected.map(|(_, clause)| clause.property).collect::<IndexSet<_>>().into_iter().collect()
    }

    #[inline]
    pub(crate) fn get_group_mask(&self, names: impl IntoIterator<Item = &'static str>) -> GroupMask {
        let indexes = names.into_iter().filter_map(|name| self.groups.iter().position(|group| group.0 == name));
        indexes.fold(0, |mask, index| mask | 1 << index)
    }

    fn get_fairness_masks(&self) -> FairnessMasks {
        let [weak, strong, finite] = [Fairness::Weak, Fairness::Strong, Fairness::Finite].map(|fairness| {
            self.get_group_mask(self.groups.iter().filter(|group| group.1 == fairness).map(|group| group.0))
        });
        FairnessMasks { weak, strong, finite }
    }

    fn evaluate_clauses(&self, state: &State, is_initial: bool) -> Conditions {
        self.clauses.iter().enumerate().fold(Conditions::default(), |conditions, (index, clause)| Conditions {
            triggers: conditions.triggers | u32::from((clause.trigger)(state, is_initial)) << index,
            goals: conditions.goals | u32::from((clause.goal)(state)) << index,
        })
    }

    /// Searches `source`. Each action of the resulting lasso is the mask of its groups.
    pub(crate) fn search_source<S: GraphSource<State>>(
        &self,
        source: &mut S,
        monitor: &LimitMonitor,
    ) -> Outcome<Lasso<S::State, GroupMask>> {
        if monitor.options.needs_general_search() {
            return Outcome::from_stop_reason(StopReason::Unsupported("a checkpoint or a maximum depth"));
        }
        let (mut states, mut coverage) = (IndexSet::default(), IndexMap::<_, bool>::new());
        coverage.extend(self.clauses.iter().map(|clause| (clause.property, false)));
        let mut search = || {
            let evaluate = |state: &State, is_initial| self.evaluate_clauses(state, is_initial);
            let graph = panics::catch_panic(|| Graph::build(source, &mut states, evaluate, monitor))
                .unwrap_or(Err(StopReason::Unsupported("a model that panics, which a safety check would trace")))?;
            // A clause is exercised if its goal is ever outstanding.
            let exercised = graph.nodes.iter().fold(0, |mask, node| mask | node.conditions.update_pending(0));
            coverage.extend(self.list_property_names(exercised).into_iter().map(|name| (name, true)));
            let lassos = self.clauses.iter().enumerate().map(|(index, clause)| {
                Ok(find_lasso(&graph, index, self.get_fairness_masks(), monitor)?.map(|lasso| (clause.property, lasso)))
            });
            let lassos = lassos.collect::<Result<Vec<_>, StopReason>>()?;
            Ok(lassos.into_iter().flatten().min_by_key(|(_, lasso)| lasso.edges.len()))
        };
        let verdict = match search() {
            Err(stop) => Verdict::Unknown(stop),
            Ok(None) => Verdict::Valid,
            Ok(Some((property, lasso))) => {
                let states = lasso.edges.iter().map(|edge| states[edge.target as usize].clone()).collect();
                let trace = Trace { states, actions: lasso.edges[1..].iter().map(|edge| edge.groups).collect() };
                Verdict::Found(Finding::Violation(property), Lasso { trace, cycle_start: lasso.cycle_start })
            }
        };
        Outcome {
            states: states.len() as u64,
            coverage: coverage.into_iter().collect(),
            elapsed: monitor.elapsed(),
            ..Outcome::from_verdict(verdict)
        }
    }
}
