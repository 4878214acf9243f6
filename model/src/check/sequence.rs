//! A sequence of searches with one verdict. It ends at the first search that does not pass.

use super::{Engine, SearchBounds};
use crate::script::{AnyScript, Counterexample, Script};
use itertools::Itertools;
use splitvote_checker::liveness::Fairness;
use splitvote_checker::{Finding, Options, Outcome, StopReason, Verdict as SearchVerdict, list_unexercised_properties};
use splitvote_histories::Verdict;
use std::cmp::Reverse;
use std::fmt::Debug;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// One search of any model.
///
/// Its `Debug` text identifies its checkpoint, so that must include everything that affects the result.
pub(super) trait Search: Debug {
    fn run_search(&self, engine: Engine, options: &Options) -> Outcome<Script>;
    fn get_bounds(&self) -> SearchBounds;
    fn list_properties(&self) -> Vec<&'static str>;
    /// Returns whether `engine` applies symmetry reduction to this search.
    fn uses_symmetry(&self, engine: Engine) -> bool;
    /// Returns the assumption about each group of actions, if this is a search for liveness.
    fn get_fairness(&self) -> &[(&'static str, Fairness)] {
        &[]
    }
    fn serve_explorer(&self, port: u16, on_ready: &dyn Fn(SocketAddr)) -> io::Result<()>;
}

/// The options of a check of a model whose properties have the type `P`, and whose witnesses have the type `W`.
#[derive(Clone, Debug)]
pub struct CheckRequest<P, W> {
    /// The properties to check. If it is empty, every property that the engine can check is checked.
    pub properties: Vec<P>,
    /// A witness at which the check stops, with a trace and no verdict.
    pub witness: Option<W>,
    /// The model checker that runs the searches.
    pub engine: Engine,
    /// Whether to use symmetry reduction.
    pub symmetry: bool,
}

/// The bounds and the outcome of one search.
#[derive(Debug)]
#[non_exhaustive]
pub struct SearchResult {
    /// The bounds of the search.
    pub bounds: SearchBounds,
    /// The names of the properties that the search checked.
    pub properties: Vec<&'static str>,
    /// The search's verdict, statistics and counterexample.
    pub outcome: Outcome<Counterexample>,
}

impl SearchResult {
    /// Returns the verdict, or `None` if the search stopped at the requested witness.
    pub fn get_verdict(&self) -> Option<Verdict> {
        match &self.outcome.verdict {
            SearchVerdict::Valid => Some(Verdict::Valid),
            SearchVerdict::Unknown(_) => Some(Verdict::Unknown),
            SearchVerdict::Found(finding, _) | SearchVerdict::Untraced(finding, _) => {
                (!matches!(finding, Finding::Goal(_))).then_some(Verdict::Invalid)
            }
        }
    }
}

/// A sequence of searches, and the results of those that have run.
pub struct Check {
    searches: Vec<Box<dyn Search>>,
    /// The results of the searches that have run. Every result but the last has a valid verdict.
    results: Vec<SearchResult>,
    engine: Engine,
    witness: Option<&'static str>,
    started: Option<Instant>,
    /// The time limit of the whole sequence if the options have none, and no checkpoint.
    pub(super) default_time_limit: Option<Duration>,
    pub(super) has_reduced_bounds: bool,
}

impl Check {
    pub(super) fn new<P, W: Copy + Into<&'static str>>(
        searches: Vec<impl Search + 'static>,
        request: &CheckRequest<P, W>,
    ) -> Self {
        Check { engine: request.engine, witness: request.witness.map(Into::into), ..Check::from_searches(searches) }
    }

    pub(super) fn from_searches(searches: Vec<impl Search + 'static>) -> Self {
        assert!(!searches.is_empty(), "a check needs at least one search");
        Check {
            searches: searches.into_iter().map(|search| Box::new(search) as _).collect(),
            results: Vec::new(),
            engine: Engine::Splitvote,
            witness: None,
            started: None,
            default_time_limit: None,
            has_reduced_bounds: false,
        }
    }

    /// Adds the searches of `other`, a check of the same model, to the end of the sequence.
    pub fn chain(mut self, other: Check) -> Self {
        self.searches.extend(other.searches);
        self
    }

    /// Returns the assumption about each group of actions, if the check has liveness properties.
    pub fn get_fairness(&self) -> &[(&'static str, Fairness)] {
        self.searches.iter().map(|search| search.get_fairness()).find(|groups| !groups.is_empty()).unwrap_or_default()
    }

    /// Returns whether some search checks safety properties, and so stores states as fingerprints.
    pub fn checks_safety(&self) -> bool {
        self.searches.iter().any(|search| search.get_fairness().is_empty())
    }

    /// Returns the number of searches in the sequence, including those that have not run.
    pub fn count_searches(&self) -> usize {
        self.searches.len()
    }

    /// Returns the model checker that runs the searches.
    pub fn get_engine(&self) -> Engine {
        self.engine
    }

    /// Returns the name of the witness at which the check stops.
    pub fn get_requested_witness(&self) -> Option<&'static str> {
        self.witness
    }

    /// Returns whether the searches use symmetry reduction.
    pub fn uses_symmetry(&self) -> bool {
        self.searches[0].uses_symmetry(self.engine)
    }

    /// Returns whether the cluster is too large for the default bounds that detect every mutation.
    pub fn has_reduced_bounds(&self) -> bool {
        self.has_reduced_bounds
    }

    /// Serves stateright's Explorer for the first search on the loopback `port`, until the process ends.
    pub fn serve_explorer(&self, port: u16, on_ready: &dyn Fn(SocketAddr)) -> io::Result<()> {
        self.searches[0].serve_explorer(port, on_ready)
    }

    fn get_next_search(&self) -> Option<&dyn Search> {
        let has_passed = self.results.last().is_none_or(|result| result.get_verdict() == Some(Verdict::Valid));
        self.searches.get(self.results.len()).filter(|_| has_passed).map(Box::as_ref)
    }

    /// Returns the bounds of the next search, or `None` if the check has ended.
    pub fn get_next_bounds(&self) -> Option<SearchBounds> {
        self.get_next_search().map(Search::get_bounds)
    }

    /// Runs the next search, or returns `None` if the check has ended. The time limit of `options` applies to the
    /// whole sequence, from the start of its first search.
    pub fn run_next_search(&mut self, options: &Options) -> Option<&SearchResult> {
        let elapsed = self.started.get_or_insert_with(Instant::now).elapsed();
        let time_limit = options
            .time_limit
            .or(self.default_time_limit.filter(|_| options.checkpoint.is_none()))
            .map(|limit| limit.saturating_sub(elapsed));
        let search = self.get_next_search()?;
        let checkpoint = options.checkpoint.as_ref().map(|checkpoint| {
            let identity = format!("{:?}", (search, self.witness, options.max_depth));
            checkpoint.with_subdirectory(&format!("search-{}", self.results.len() + 1), &identity)
        });
        let outcome =
            search.run_search(self.engine, &Options { time_limit, checkpoint, goal: self.witness, ..options.clone() });
        let outcome = outcome.map_trace(|_, script| AnyScript::Untimed(script).replay_counterexample());
        let bounds = SearchBounds { max_depth: options.max_depth, ..search.get_bounds() };
        self.results.push(SearchResult { bounds, properties: search.list_properties(), outcome });
        self.results.last()
    }

    /// Returns the results of the searches that have run, in order.
    pub fn get_results(&self) -> &[SearchResult] {
        &self.results
    }

    /// Returns the verdict, which is unknown until the check has ended, or `None` if it stopped at its witness.
    pub fn get_verdict(&self) -> Option<Verdict> {
        match (self.get_next_search(), self.results.last()) {
            (None, Some(last)) => last.get_verdict(),
            _ => Some(Verdict::Unknown),
        }
    }

    /// Returns the trace and the script that lead to the violation or to the requested witness.
    pub fn get_counterexample(&self) -> Option<&Counterexample> {
        let SearchVerdict::Found(_, counterexample) = &self.results.last()?.outcome.verdict else { return None };
        Some(counterexample)
    }

    /// Returns the limit that ended the last search before its verdict or its trace.
    pub fn get_stop_reason(&self) -> Option<StopReason> {
        match self.results.last()?.outcome.verdict {
            SearchVerdict::Unknown(stop) | SearchVerdict::Untraced(_, stop) => Some(stop),
            SearchVerdict::Valid | SearchVerdict::Found(..) => None,
        }
    }

    /// Returns the properties that some search checks, starting with those of the search that checks the most.
    pub fn list_properties(&self) -> Vec<&'static str> {
        let lists = || self.searches.iter().map(|search| search.list_properties());
        let longest = lists().min_by_key(|properties| Reverse(properties.len()));
        longest.into_iter().chain(lists()).flatten().unique().collect()
    }

    /// Returns the properties that were checked, but that no search could have violated.
    pub fn list_unexercised_properties(&self) -> Vec<&'static str> {
        list_unexercised_properties(self.iter_outcomes())
    }

    /// Returns `(name, is_reached)` for each witness. A witness is reached if any search reached it.
    pub fn list_witnesses(&self) -> Vec<(&'static str, bool)> {
        let is_reached = |name| self.iter_outcomes().any(|outcome| outcome.witnesses.contains(&(name, true)));
        let witnesses = self.iter_outcomes().take(1).flat_map(|outcome| &outcome.witnesses);
        witnesses.map(|&(name, _)| (name, is_reached(name))).collect()
    }

    /// Returns the total number of states of all searches.
    pub fn count_states(&self) -> u64 {
        self.iter_outcomes().map(|outcome| outcome.states).sum()
    }

    /// Returns the number of states that the searches' checkpoints already had.
    pub fn count_resumed_states(&self) -> u64 {
        self.iter_outcomes().map(|outcome| outcome.resumed_states).sum()
    }

    /// Returns the total duration of all searches.
    pub fn get_elapsed(&self) -> Duration {
        self.iter_outcomes().map(|outcome| outcome.elapsed).sum()
    }

    /// Returns an upper bound on the probability that a search skipped a state because of a fingerprint collision.
    pub fn estimate_collision_probability(&self) -> f64 {
        let outcomes = self.iter_outcomes().zip(&self.searches).filter(|(_, search)| search.get_fairness().is_empty());
        outcomes.fold(0.0, |sum, (outcome, _)| sum + outcome.estimate_collision_probability())
    }

    fn iter_outcomes(&self) -> impl Iterator<Item = &Outcome<Counterexample>> {
        self.results.iter().map(|result| &result.outcome)
    }
}
