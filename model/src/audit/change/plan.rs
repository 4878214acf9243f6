//! Searches for the fewest accepted, safe reconfigs that lead from one config to another.
//!
//! The search is A* over the hosts' kinds, and never removes a member that both configs list. Acceptance is cheap, so it is checked for every step. The loss
//! scenarios run only for the steps of a shortest path, and the search is repeated without any step that loses a write.

use super::acceptance::{ConfigChange, can_remove_marks, validate_request};
use super::hosts::{HostTable, has_same_address};
use crate::audit::Auditor;
use crate::audit::loss_scenarios::{LossVerdict, OperatorStep, WriteOrder};
use crate::audit::operator_actions::build_majority_settings;
use crate::config::Membership;
use crate::config::topology::MemberKind::{self, Arbiter, Electable, NonVoting, PriorityZero, Removed};
use crate::config::topology::{MAX_VOTERS, Topology};
use crate::replica_set::{Action, Extension, ReconfigRequest, Settings};
use itertools::{Itertools, iproduct};
use serde_json::Value;
use splitvote_checker::StopReason;
use stateright::actor::Id;
use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BinaryHeap, HashMap};
use strum::VariantArray;

/// A sequence of reconfigs, none of which lost a majority write in any scenario.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChangePlan {
    /// The default `w` that must be set first, if a step would otherwise change the implicit one.
    pub default_write_concern: Option<Value>,
    /// Whether the first step must wait until the current config's `newlyAdded` marks are removed.
    pub first_waits_for_marks: bool,
    /// The current config, in the form of the steps' configs.
    pub first_config: Value,
    /// The reconfigs, in order.
    pub steps: Vec<PlanStep>,
    /// The number of scenarios that ran for these steps.
    pub scenario_count: u64,
}

/// One reconfig of a plan.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlanStep {
    /// The host that must be primary.
    pub primary: String,
    /// The hosts that an earlier step removed and that this one adds in another form, so their data must be deleted first.
    pub hosts_to_wipe: Vec<String>,
    /// The new config's document.
    pub config: Value,
    /// `(host, old_kind, new_kind)` for each member whose kind changes.
    pub changes: Vec<(String, MemberKind, MemberKind)>,
}

/// The kind of each host.
type Kinds = Vec<MemberKind>;

struct Planner<'a> {
    auditor: &'a Auditor,
    change: &'a ConfigChange,
    table: &'a HostTable<'a>,
    /// The settings under which steps are accepted.
    settings: Settings,
    /// For each step whose scenarios have run, their number, or `None` if it is not safe.
    scenario_counts: HashMap<[Kinds; 2], Option<u64>>,
}

/// Returns a lower bound on the number of steps from `kinds` to `last`. A step changes at most one voter, not counting the
/// new data-bearing members, which it marks.
fn estimate_step_count(kinds: &Kinds, last: &Kinds) -> usize {
    let needs_step = |(&kind, &last): (&MemberKind, &MemberKind)| {
        kind.is_voter() != last.is_voter() && !(kind == Removed && last.is_data_bearing())
    };
    kinds.iter().zip(last).filter(|&pair| needs_step(pair)).count().max(usize::from(kinds != last))
}

impl Auditor {
    pub(super) fn find_plan(&self, change: &ConfigChange, table: &HostTable) -> Result<Option<ChangePlan>, StopReason> {
        let settings = change.build_settings(change.has_default_write_concern);
        let mut planner = Planner { auditor: self, change, table, settings, scenario_counts: HashMap::new() };
        let mut default_write_concern = None;
        let mut path = planner.find_safe_path()?;
        if path.is_none() && !std::mem::replace(&mut planner.settings.has_default_write_concern, true) {
            let is_majority = change.old.topology.get_membership().has_majority_by_default();
            default_write_concern = Some(if is_majority { "majority".into() } else { 1.into() });
            path = planner.find_safe_path()?;
        }
        Ok(path.and_then(|path| planner.build_plan(&path, default_write_concern)))
    }
}

impl Planner<'_> {
    /// Returns the configs of a shortest safe path, including the first and the last.
    fn find_safe_path(&mut self) -> Result<Option<Vec<Kinds>>, StopReason> {
        // The search starts from the config in which the current marks have been removed.
        let first =
            Membership::from_kinds(&self.table.list_old_kinds()).with_newly_added(self.change.old.get_newly_added());
        if !can_remove_marks(first, &self.settings) {
            return Ok(None);
        }
        while let Some(path) = self.find_shortest_path()? {
            let mut is_safe = true;
            for [old, new] in path.array_windows() {
                is_safe &= self.check_step(old, new)?;
            }
            if is_safe {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// Returns a shortest path of one or more accepted steps, none of which is known to lose a write.
    fn find_shortest_path(&self) -> Result<Option<Vec<Kinds>>, StopReason> {
        let (first, last) = (self.table.list_old_kinds(), self.table.list_new_kinds());
        // Each entry is `(estimated_length, remaining_count, kinds, parent)`.
        let (mut parents, mut queue) = (HashMap::new(), BinaryHeap::from([Reverse((0, 0, first, None))]));
        while let Some(Reverse((estimated_length, remaining_count, old, parent))) = queue.pop() {
            self.auditor.check_limits()?;
            if old == last && parent.is_some() {
                let ancestors =
                    std::iter::successors(parent, |kinds: &Kinds| Option::clone(&parents[kinds])).collect_vec();
                return Ok(Some(ancestors.into_iter().rev().chain([old]).collect()));
            }
            let Entry::Vacant(entry) = parents.entry(old.clone()) else { continue };
            entry.insert(parent);
            let length = estimated_length - remaining_count + 1;
            for new in self.list_successors(&old).into_iter().filter(|new| self.is_step_allowed(&old, new)) {
                let remaining_count = estimate_step_count(&new, &last);
                queue.push(Reverse((length + remaining_count, remaining_count, new, Some(old.clone()))));
            }
        }
        Ok(None)
    }

    /// Returns the configs to try after `old`. Each changes any one host, and applies to all others alike the changes that
    /// add or remove no voter.
    fn list_successors(&self, old: &Kinds) -> Vec<Kinds> {
        let (last, primary) =
            (self.table.list_new_kinds(), usize::from(self.select_primary(old, old).unwrap_or_default()));
        let changed = (0..old.len()).filter(|&index| old[index] != last[index] || index != primary);
        // Hosts of one class are interchangeable, unless one of them waits for a conflicting host.
        let classes = changed.unique_by(|&index| {
            (old[index], last[index], index == primary, self.iter_conflicts(index).next().map(|_| index))
        });
        let single_changes = classes.flat_map(|index| {
            let is_arbiter = self.table.hosts[index].get_member().declared_kind == Arbiter;
            let first = self.table.hosts[index].get_old_kind();
            let kinds = if is_arbiter { vec![last[index]] } else { vec![last[index], PriorityZero, NonVoting, first] };
            kinds.into_iter().unique().map(move |kind| Some((index, kind)))
        });
        let promotions = [Some(Electable), Some(PriorityZero), None];
        let successors = iproduct!([None].into_iter().chain(single_changes), promotions, [false, true]);
        let successors = successors.map(|(single_change, promotion, demotes_early)| {
            let get_kind = |index: usize| match (old[index], last[index]) {
                _ if let Some((_, kind)) = single_change.filter(|&(changed, _)| changed == index) => kind,
                (Removed, _) if self.iter_conflicts(index).any(|other| old[other] != Removed) => Removed,
                (Removed | PriorityZero, Electable) => promotion.unwrap_or(old[index]),
                (Removed, kind @ PriorityZero) if promotion.is_some() => kind,
                (Electable, NonVoting | Removed) if demotes_early && index != primary => PriorityZero,
                (Electable, kind @ PriorityZero) if index != primary || promotion == Some(Electable) => kind,
                (Removed, kind @ NonVoting) | (NonVoting, kind @ Removed) => kind,
                (kind, _) => kind,
            };
            let mut new: Kinds = (0..old.len()).map(get_kind).collect();
            // The server accepts an eighth voter while it is marked, but then never removes the mark.
            let excess_count = new.iter().filter(|kind| kind.is_voter()).count().saturating_sub(MAX_VOTERS);
            let added = (0..old.len()).rev().filter(|&index| old[index] == Removed && new[index].is_writable_voter());
            added.take(excess_count).collect_vec().into_iter().for_each(|index| new[index] = Removed);
            new
        });
        [last.clone()].into_iter().chain(successors).unique().collect()
    }

    fn iter_conflicts(&self, index: usize) -> impl Iterator<Item = usize> {
        let hosts = &self.table.hosts;
        let is_replaced = move |index: usize| !hosts[index].0.is_both();
        (0..hosts.len()).filter(move |&other| {
            other != index && is_replaced(index) && is_replaced(other) && hosts[index].conflicts_with(&hosts[other])
        })
    }

    /// Returns the primary for the step from `old` to `new`: the change's recipient if it stays electable, and otherwise a
    /// member that is electable in the last config, if there is one.
    fn select_primary(&self, old: &Kinds, new: &Kinds) -> Option<Id> {
        let electable = (0..old.len()).filter(|&index| old[index] == Electable && new[index] == Electable);
        let get_rank = |&index: &usize| {
            (Id::from(index) != self.change.recipient, self.table.hosts[index].get_new_kind() != Electable)
        };
        electable.min_by_key(get_rank).map(Id::from)
    }

    /// Returns whether the server accepts and completes the step from `old` to `new`, and it is not known to lose a write.
    fn is_step_allowed(&self, old: &Kinds, new: &Kinds) -> bool {
        let is_added = |&index: &usize| old[index] == Removed && new[index] != Removed;
        let is_listed = |index: usize| old[index] != Removed || new[index] != Removed;
        let request = ReconfigRequest::from_difference(old, new, false);
        let is_accepted_by =
            |primary| validate_request(Membership::from_kinds(old), &request, primary, &self.settings) == Ok(true);
        self.select_primary(old, new).is_some_and(is_accepted_by)
            && !(0..old.len()).filter(is_added).any(|index| self.iter_conflicts(index).any(is_listed))
            && self.scenario_counts.get(&[old.clone(), new.clone()]) != Some(&None)
    }

    /// Returns whether the step from `old` to `new` has a valid document and loses no write, and caches the result.
    fn check_step(&mut self, old: &Kinds, new: &Kinds) -> Result<bool, StopReason> {
        let key = [old.clone(), new.clone()];
        if !self.scenario_counts.contains_key(&key) {
            let mut safe_count = None;
            if let (Ok(topology), Some(primary), Some(_)) =
                (Topology::new(old.clone()), self.select_primary(old, new), self.build_document(new, 1))
            {
                let settings = &build_majority_settings(topology, Extension::Reconfig);
                let action = Action::Reconfig(ReconfigRequest::from_difference(old, new, false));
                let step = OperatorStep {
                    settings,
                    primary,
                    earlier_reconfig: None,
                    recipient: primary,
                    action,
                    write_orders: WriteOrder::VARIANTS,
                };
                if let LossVerdict::NotFound { scenario_count } = step.find_loss(&|| self.auditor.check_limits())? {
                    safe_count = Some(scenario_count).filter(|&count| count > 0);
                }
            }
            self.scenario_counts.insert(key.clone(), safe_count);
        }
        Ok(self.scenario_counts[&key].is_some())
    }

    /// Builds the document of the config with `kinds`. It has the new settings as soon as its members allow them.
    fn build_document(&self, kinds: &Kinds, version: u32) -> Option<Value> {
        let listed = self.table.hosts.iter().zip(kinds).filter(|&(_, &kind)| kind != Removed);
        let members = listed.map(|(host, &kind)| host.build_member(kind)).collect_vec();
        let mut configs = self.change.get_new_config().into_iter().chain([&self.change.old]);
        let mut document = configs.find_map(|config| config.build_document(&members, version))?;
        document["_id"] = self.change.old.name.clone().into();
        if self.change.old.is_config_server {
            document["configsvr"] = true.into();
        }
        Some(document)
    }

    fn build_plan(&self, path: &[Kinds], default_write_concern: Option<Value>) -> Option<ChangePlan> {
        let (old_config, hosts) = (&self.change.old, &self.table.hosts);
        let (mut version, mut steps, mut scenario_count) = (old_config.version, Vec::new(), 0);
        let get_host = |index: usize| hosts[index].get_member().host.clone();
        let mut marked_count = old_config.get_newly_added().len();
        for [old, new] in path.array_windows() {
            // The removal of each mark takes a version too.
            version = version.saturating_add(1 + marked_count as u32);
            marked_count = old.iter().zip(new).filter(|&(&old, new)| old == Removed && new.is_writable_voter()).count();
            let changed = (0..old.len()).filter(|&index| old[index] != new[index]);
            let is_readded = |&index: &usize| {
                let is_same_server =
                    |other: usize| has_same_address(hosts[index].get_member(), hosts[other].get_member());
                old[index] == Removed && self.iter_conflicts(index).any(is_same_server)
            };
            steps.push(PlanStep {
                hosts_to_wipe: changed.clone().filter(is_readded).map(get_host).collect(),
                primary: get_host(self.select_primary(old, new)?.into()),
                config: self.build_document(new, version)?,
                changes: changed.map(|index| (get_host(index), old[index], new[index])).collect(),
            });
            scenario_count += self.scenario_counts[&[old.clone(), new.clone()]]?;
        }
        let first_config = old_config.build_document(&old_config.members, old_config.version)?;
        let first_waits_for_marks = !old_config.get_newly_added().is_empty();
        Some(ChangePlan { default_write_concern, first_waits_for_marks, first_config, steps, scenario_count })
    }
}
