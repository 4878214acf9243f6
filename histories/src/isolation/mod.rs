//! Checks transactions on lists or registers against an isolation level, with Adya's dependencies and Elle's names.
//!
//! | Module | Job |
//! |---|---|
//! | `transactions` | Parses the steps into integers, grouped by key |
//! | `versions` | Finds the write that each read observed, and the anomalies that need no cycle |
//! | `dependencies` | Infers the certain edges, and the write orders that are open |
//! | `cycles` | Finds cycles among those edges |
//! | `repeated_values` | Finds the reads that several writes could explain |
//! | `search` | Resolves the open write orders, and those reads |
//! | `attempts` | Runs that search under several assumptions |
//! | `intermediate_levels` | Checks the levels between read committed and snapshot isolation |
//! | `visibility`, `parallel_snapshots` | Infer the write orders that those levels force |
//! | `source_enumeration` | Resolves ambiguous reads for those levels |
//! | `replay` | Verifies an order that was found |
//! | `explain` | Builds the explanations |
//!
//! Predicate reads are not supported, and the reads of unacknowledged transactions are ignored.

mod attempts;
mod cycles;
mod dependencies;
mod explain;
mod intermediate_levels;
mod level;
mod parallel_snapshots;
mod repeated_values;
mod replay;
mod search;
mod source_enumeration;
mod transactions;
mod versions;
mod visibility;

use crate::history::Timing;
use crate::{
    Anomaly, AnomalyKind, Consistency, CycleOrder, Error, History, Limits, Model, Report, Setting, Settings,
    StopReason, UndecidedKey, Verdict,
};
use attempts::Assumption;
use dependencies::{ChainRule, Dependencies};
use foldhash::HashMap;
use itertools::Itertools;
use level::{BaseLevel, Guarantees, LEVELS, Level};
use rayon::prelude::*;
use search::{Contradiction, SearchBudget, SearchResult};
use transactions::Transactions;
use versions::Versions;

/// The number of anomalies of each kind that are explained.
const MAX_EXAMPLES: usize = 3;

/// The number of batches in which the keys are analysed, if their versions need not be kept.
const KEY_BATCH_COUNT: usize = 16;

struct IsolationChecker<'a> {
    transactions: &'a Transactions<'a>,
    /// The versions of each key, if an intermediate level may be checked.
    keys: Vec<Versions>,
    dependencies: Dependencies,
    limits: &'a Limits,
    /// The orders whose edges have been added to the graph.
    orders: Vec<CycleOrder>,
    /// The weakest level that each anomaly violates.
    refuted: Vec<Level>,
    /// The levels for which a valid order was found.
    passed: Vec<Level>,
    /// The contradictions that the searches found, which are reported after all searches have run.
    contradictions: Vec<Contradiction>,
    /// The searches for an order that were proved to have none.
    failed_attempts: Vec<(Level, Assumption)>,
    report: &'a mut Report,
}

/// Returns whether `consistency` is an isolation level that respects real time.
pub(crate) fn needs_real_time(consistency: Consistency) -> bool {
    Level::from_consistency(consistency).is_some_and(|level| level.order == CycleOrder::Realtime)
}

/// Returns whether transactions on registers may be checked as a multi-register instead. That decides the same question,
/// and is faster if values repeat, so [`check_isolation`] then rejects them.
pub(crate) fn is_model_open(history: &History, settings: &Settings) -> bool {
    settings.model.is_none() && settings.consistency.is_none() && history.timing == Timing::Positions
}

/// Adds the levels, anomalies and coverage to `report`. The caller sets the verdict.
pub(crate) fn check_isolation(history: &History, settings: &Settings, report: &mut Report) -> Result<(), Error> {
    let are_lists = report.model == Model::ListAppend;
    if settings.independent == Some(true) {
        let cause = "transactions name their own keys, so they cannot have independent keys";
        return Err(Error::without_line(cause).with_setting(Setting::Independent));
    }
    if let Some(initial) = settings.initial.as_ref().filter(|_| are_lists) {
        return Err(Error::from_initial_value("a list", "left unset", initial));
    }
    let has_real_time = history.timing == Timing::Positions;
    let strongest =
        if has_real_time { Consistency::StrictSerializable } else { Consistency::StrongSessionSerializable };
    let requested = settings.consistency.unwrap_or(strongest);
    let level = Level::from_consistency(requested).or(Level::from_consistency(strongest)).expect("it is a level");
    if !has_real_time {
        report.notes.push(format!(
            "The history has no real-time order, so the strongest level that can be checked is {strongest}."
        ));
    }
    let rule = if level.has_any(Guarantees::NO_LOST_UPDATE | Guarantees::PREFIX) {
        ChainRule::Snapshot
    } else {
        ChainRule::None
    };
    let checks_intermediate_levels = level.is_intermediate() || requested == Consistency::All;
    let initial = settings.initial.clone().unwrap_or_default();
    let transactions = Transactions::parse(history, are_lists, initial, checks_intermediate_levels)?;
    (report.keys, report.consistency) = (transactions.key_count(), Some(requested));
    let (mut dependencies, mut keys) = (Dependencies::new(&transactions, rule), Vec::new());
    let needs_all_keys = checks_intermediate_levels || transactions.has_indeterminate_outcomes;
    let batch_length = transactions.key_count().div_ceil(if needs_all_keys { 1 } else { KEY_BATCH_COUNT }).max(1);
    for first_key in (0..transactions.key_count()).step_by(batch_length) {
        let batch = first_key as u32..transactions.key_count().min(first_key + batch_length) as u32;
        keys.clear();
        let results = batch.into_par_iter().map_init(Default::default, |sources, key| {
            (versions::analyze_versions(&transactions, key, sources), transactions.measure_coverage(key))
        });
        for (versions, coverage) in results.collect::<Vec<_>>() {
            keys.push(versions?);
            report.coverage += &coverage;
        }
        if is_model_open(history, settings) && keys.iter().any(|versions| versions.has_repeated_value) {
            return Err(Error::without_line("some value is written to a register twice"));
        }
        dependencies.add_keys(&transactions, first_key as u32, &keys);
    }
    keys.retain(|_| checks_intermediate_levels);
    let mut checker = IsolationChecker {
        transactions: &transactions,
        keys,
        dependencies,
        limits: &settings.limits,
        orders: Vec::new(),
        refuted: Vec::new(),
        passed: Vec::new(),
        contradictions: Vec::new(),
        failed_attempts: Vec::new(),
        report,
    };
    checker.add_non_cycle_anomalies(level);

    // A violation may also rule out weaker levels than its own cycles show, so the weaker levels are checked too.
    let weaker = LEVELS
        .iter()
        .map(|&(_, candidate)| candidate)
        .filter(|&candidate| level.implies(candidate) && candidate != level)
        .filter(|candidate| checks_intermediate_levels || !candidate.is_intermediate());
    let levels = [level].into_iter().chain(weaker.sorted_by_key(|candidate| candidate.base < BaseLevel::Snapshot));
    let levels = levels.collect_vec();
    let (required, optional) = levels.split_at(if requested == Consistency::All { levels.len() } else { 1 });
    if let Err(reason) = checker.decide_levels(required) {
        checker.report.undecided.push(UndecidedKey { key: None, reason });
    } else {
        for &candidate in optional {
            if checker.get_verdict(candidate).is_none() && checker.check_level(candidate, 0).is_err() {
                break;
            }
        }
    }
    checker.add_contradictions();
    let verdict = |candidate: Level| {
        checker
            .get_verdict(candidate)
            .or((requested == Consistency::All || candidate == level).then_some(Verdict::Unknown))
    };
    let listed = LEVELS.into_iter().chain((requested != Consistency::All).then_some((requested, level)));
    let listed = listed.filter(|(_, candidate)| has_real_time || candidate.order != CycleOrder::Realtime);
    report.levels = listed.filter_map(|(name, candidate)| Some((name, verdict(candidate)?))).collect();
    report.anomalies.sort_by_key(|anomaly| (std::cmp::Reverse(anomaly.rules_out.len()), anomaly.kind));
    Ok(())
}

impl IsolationChecker<'_> {
    fn get_verdict(&self, level: Level) -> Option<Verdict> {
        let mut refuted = self.refuted.iter().chain(self.contradictions.iter().map(|item| &item.level));
        let is_valid = self.passed.iter().any(|known| known.implies(level));
        is_valid
            .then_some(Verdict::Valid)
            .or(refuted.any(|&weakest| level.implies(weakest)).then_some(Verdict::Invalid))
    }

    /// Reports the anomalies without a cycle that `level` forbids. A lost append that it allows is a warning.
    fn add_non_cycle_anomalies(&mut self, level: Level) {
        let transactions = self.transactions;
        for anomaly in self.dependencies.anomalies.iter().copied().sorted_by_key(|anomaly| anomaly.reader) {
            let (weakest, explain) = (anomaly.get_weakest_level(), || transactions.explain_non_cycle_anomaly(&anomaly));
            if level.implies(weakest) {
                self.add_anomaly(anomaly.kind, weakest, explain);
            } else if anomaly.kind == AnomalyKind::LostWrite {
                self.report.warnings.push(explain());
            }
        }
    }

    /// Reports the contradictions. Searches at several levels find the same cycle, and only the weakest level is
    /// reported.
    fn add_contradictions(&mut self) {
        let found = std::mem::take(&mut self.contradictions).into_iter();
        let (transactions, mut levels) = (self.transactions, HashMap::<_, Vec<Level>>::default());
        for item in
            found.sorted_by_key(|item| (item.level.base, item.level.order, item.cycle.len() + item.forced.len()))
        {
            let known = levels.entry(item.cycle.iter().map(|edge| edge.from).sorted().collect_vec()).or_default();
            if !known.iter().any(|&weakest| item.level.implies(weakest)) {
                known.push(item.level);
                self.add_anomaly(item.level.classify_cycle(&item.cycle), item.level, || {
                    transactions.explain_contradiction(&item)
                });
            }
        }
    }

    /// Counts an anomaly. It calls `explain` for the first few of each kind, and for one that violates a weaker level
    /// than any before it.
    fn add_anomaly(&mut self, kind: AnomalyKind, level: Level, explain: impl FnOnce() -> Anomaly) {
        let is_weaker = !self.refuted.iter().any(|&weakest| level.implies(weakest));
        self.refuted.extend(is_weaker.then_some(level));
        let count = self.report.counts.entry(kind).or_default();
        *count += 1;
        if *count <= MAX_EXAMPLES || is_weaker {
            self.report.anomalies.push(explain());
        }
    }

    fn add_order(&mut self, order: CycleOrder) {
        if order != CycleOrder::None && !self.orders.contains(&order) {
            self.orders.push(order);
            self.dependencies.add_order_edges(self.transactions, order);
        }
    }

    fn has_real_time(&self) -> bool {
        self.transactions.history.timing == Timing::Positions
    }

    /// Decides each of `levels`. They take turns with growing effort, so that a hard one does not starve the others.
    fn decide_levels(&mut self, levels: &[Level]) -> Result<(), StopReason> {
        let (mut effort, mut result) = (0, Ok(()));
        while effort == 0 || result.is_ok() && levels.iter().any(|&level| self.get_verdict(level).is_none()) {
            for &level in levels {
                // A level with an anomaly is checked once all the same, for its cycles.
                if self.get_verdict(level).is_none() || effort == 0 && level == levels[0] {
                    result = result.and(self.check_level(level, effort));
                }
            }
            effort += 1;
        }
        result
    }

    /// Searches with `effort` for a valid order or for anomalies at `level`.
    fn check_level(&mut self, level: Level, effort: u32) -> Result<(), StopReason> {
        if level.is_intermediate() {
            return self.check_intermediate_level(level, effort);
        } else if level.base == BaseLevel::Uncommitted {
            self.dependencies.edge_list.edges.append(&mut self.dependencies.register_orders);
        }
        let (transactions, is_open) = (self.transactions, self.get_verdict(level).is_none());
        self.add_order(level.order);
        let has_choices = !self.dependencies.chains.is_empty() || !self.dependencies.ambiguous_reads.is_empty();
        if is_open && level.base >= BaseLevel::Snapshot && has_choices && self.try_stronger_problems(level, effort)? {
            return Ok(());
        }
        let budget = SearchBudget { effort, stops_at_contradiction: false };
        match if is_open { self.search_order(level, Assumption::Nothing, budget)? } else { None } {
            Some(SearchResult::Order(_)) => self.passed.push(level),
            Some(SearchResult::Contradictions(found)) => self.contradictions.extend(found),
            None => {
                self.add_order(level.order.min(CycleOrder::Process));
                for cycle in cycles::find_forbidden_cycles(&self.dependencies.edge_list, level)
                    .iter()
                    .sorted_by_key(|cycle| cycle.len())
                {
                    self.add_anomaly(Level::from_cycle(cycle).classify_cycle(cycle), Level::from_cycle(cycle), || {
                        transactions.explain_cycle(cycle, Level::from_cycle(cycle))
                    });
                }
                assert!(self.get_verdict(level).is_some(), "a level that has no order has an anomaly");
            }
        }
        Ok(())
    }
}
