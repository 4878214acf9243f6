//! Enumerates the failovers that can lose a write around an operator's action.
//!
//! A write is lost if the members that lack it elect a primary. Each scenario therefore acknowledges one write on a subset
//! of the members, before or after the action, and lets the other members call an election with or without the new
//! config. The actors decide whether the write is acknowledged and whether the election succeeds. The number of scenarios
//! depends only on the voters, so they finish for replica sets that are too large for a search. A test compares them with
//! a search on small ones.

use super::execution::{Execution, Step};
use crate::config::{MemberSet, Membership};
use crate::replica_set::properties::Property;
use crate::replica_set::search::ReplicaSet;
use crate::replica_set::{Action, Config, Settings, WriteConcern};
use crate::script::{self, AnyScript, Counterexample};
use crate::simulation::failover::LimitCheck;
use itertools::{Itertools, iproduct};
use splitvote_checker::StopReason;
use stateright::actor::Id;

/// The result of the scenarios for some operator actions.
#[non_exhaustive]
pub enum LossVerdict {
    /// A write can be lost.
    Found(Box<Counterexample>),
    /// No scenario lost a write.
    NotFound {
        /// The number of scenarios in which the action took effect and the write was acknowledged.
        scenario_count: u64,
    },
}

impl LossVerdict {
    /// Returns the first loss among `verdicts`, or else the sum of their scenarios.
    pub(super) fn from_first_loss(
        verdicts: impl IntoIterator<Item = Result<LossVerdict, StopReason>>,
    ) -> Result<LossVerdict, StopReason> {
        let mut total = 0;
        for verdict in verdicts {
            match verdict? {
                LossVerdict::NotFound { scenario_count } => total += scenario_count,
                found => return Ok(found),
            }
        }
        Ok(LossVerdict::NotFound { scenario_count: total })
    }

    /// Returns whether a write can be lost, or `None` if no scenario could have lost one.
    pub fn to_bool(&self) -> Option<bool> {
        match self {
            LossVerdict::Found(_) => Some(true),
            LossVerdict::NotFound { scenario_count } => (*scenario_count > 0).then_some(false),
        }
    }

    /// Returns the counterexample, if a write can be lost.
    pub fn get_counterexample(&self) -> Option<&Counterexample> {
        if let LossVerdict::Found(counterexample) = self { Some(counterexample) } else { None }
    }
}

/// An operator's action on a replica set in which every member has caught up with `primary`.
pub(super) struct OperatorStep<'a> {
    pub settings: &'a Settings,
    pub primary: Id,
    /// A reconfig that precedes the action, and whose `newlyAdded` marks remain.
    pub earlier_reconfig: Option<Action<()>>,
    pub recipient: Id,
    pub action: Action<()>,
    /// The orders of the write and the action that are tried.
    pub write_orders: &'a [WriteOrder],
}

/// When a write is acknowledged, relative to an operator's action.
#[derive(Clone, Copy, PartialEq, Eq, strum::VariantArray)]
pub(super) enum WriteOrder {
    Before,
    After,
}

/// One way in which a write and a failover can overlap an action.
struct Scenario {
    /// The member that takes the write. It is first elected if it is not primary.
    writer: Id,
    /// The other members that get the write.
    secondaries: MemberSet,
    write_order: WriteOrder,
    /// Whether the members without the write get the recipient's config.
    is_config_spread: bool,
}

/// Returns the execution in which `primary` is elected and every member has caught up with it.
fn start_execution(system: &ReplicaSet, primary: Id) -> Execution<'_> {
    let mut execution = Execution::new(system);
    execution.elect_primary(primary, execution.get_member(primary).config.members.get_voters());
    execution.commit_everywhere(primary);
    execution
}

/// Returns whether a write with the write concern of `settings` can be acknowledged while only `members` have it.
pub(super) fn can_acknowledge_within(settings: &Settings, members: MemberSet) -> bool {
    let system = script::build_replica_set_system(settings);
    let primary = (members & settings.topology.get_membership().get_electable()).iter().next();
    primary.is_some_and(|primary| start_execution(&system, primary).write_entry(primary, members))
}

impl OperatorStep<'_> {
    /// Runs the scenarios for the action, and then for each removal of a `newlyAdded` mark that follows it.
    pub fn find_loss(&self, check_limits: LimitCheck) -> Result<LossVerdict, StopReason> {
        let (system, primary) = (script::build_replica_set_system(self.settings), self.primary);
        let (mut start, mut scenario_count) = (start_execution(&system, primary), 0);
        if let Some(reconfig) = &self.earlier_reconfig {
            if !start.perform_action(primary, reconfig.clone()) {
                return Ok(LossVerdict::NotFound { scenario_count });
            }
            start.commit_everywhere(primary);
        }
        let mut next_step = Some((self.recipient, Some(self.action.clone())));
        while let Some(step) = next_step {
            let mut end = start.clone();
            if !end.run_step(step.clone()) {
                break;
            }
            let [old, new] = [start.get_member(primary), end.get_member(step.0)].map(|member| member.config.members);
            let hosts = old.get_listed() | new.get_listed();
            for scenario in self.list_scenarios(old, new) {
                check_limits()?;
                let Some(execution) = scenario.acknowledge_write(start.clone(), &step) else { continue };
                scenario_count += 1;
                if let Some((steps, property)) = scenario.fail_over(execution, &step, hosts) {
                    return Ok(LossVerdict::Found(self.build_counterexample(&system, steps, property).into()));
                }
            }
            end.commit_everywhere(primary);
            next_step =
                new.get_newly_added().iter().next().map(|marked| (primary, Some(Action::RemoveNewlyAdded(marked))));
            start = end;
        }
        Ok(LossVerdict::NotFound { scenario_count })
    }

    /// Returns the scenarios for an action that changes the members from `old` to `new`.
    fn list_scenarios(&self, old: Membership, new: Membership) -> impl Iterator<Item = Scenario> {
        let voters = old.get_writable_voters() | new.get_writable_voters();
        // A non-voter's copy can only help a write to be acknowledged, and a majority does not count it.
        let non_voters = match self.settings.write_concern {
            WriteConcern::Majority => MemberSet::default(),
            _ => (old.get_data_bearing() | new.get_data_bearing()) - voters,
        };
        // A forced config can elect a primary before the members of the old one have stopped using theirs.
        let is_forced = matches!(&self.action, Action::Reconfig(request) if request.is_forced);
        let new_primaries = (new.get_electable() - self.primary.into()).iter().filter(move |_| is_forced);
        let writes = self.write_orders.iter().map(|&order| (self.primary, order));
        let writes = writes.chain(new_primaries.map(|writer| (writer, WriteOrder::After)));
        writes.filter(|(_, order)| self.write_orders.contains(order)).flat_map(move |(writer, write_order)| {
            iproduct!((voters - writer.into()).iter().powerset(), [false, true]).map(
                move |(subset, is_config_spread)| Scenario {
                    writer,
                    secondaries: MemberSet::from_iter(subset) | non_voters,
                    write_order,
                    is_config_spread,
                },
            )
        })
    }

    /// Removes each of `steps` that the violation of `property` does not need, and replays the rest as a script.
    fn build_counterexample(&self, system: &ReplicaSet, mut steps: Vec<Step>, property: Property) -> Counterexample {
        for index in (0..steps.len()).rev() {
            let mut execution = Execution::new(system);
            let others = steps.iter().enumerate().filter(|&(other, _)| other != index);
            others.for_each(|(_, step)| _ = execution.run_step(step.clone()));
            if execution.is_violated(property) {
                steps = execution.steps;
            }
        }
        AnyScript::Untimed(script::build_violation_script(self.settings, &steps, property)).replay_counterexample()
    }
}

impl Scenario {
    /// Runs the write and the operator's `step` in this scenario's order. Returns `None` unless both succeed.
    fn acknowledge_write<'a>(&self, mut execution: Execution<'a>, step: &Step) -> Option<Execution<'a>> {
        let (writer, recipient) = (self.writer, step.0);
        let has_succeeded = match self.write_order {
            WriteOrder::Before => execution.write_entry(writer, self.secondaries) && execution.run_step(step.clone()),
            WriteOrder::After => {
                execution.run_step(step.clone());
                if writer != recipient {
                    execution.sync_member(writer, recipient);
                }
                let (is_primary, members) =
                    (execution.get_member(writer).is_primary(), execution.get_member(writer).config.members);
                // A new host can vote only once it has the config.
                for voter in members.get_voters().iter().filter(|_| !is_primary) {
                    if execution.get_member(voter).config == Config::default() {
                        execution.perform_action(writer, Action::Heartbeat(voter));
                    }
                }
                (is_primary || execution.elect_primary(writer, members.get_voters()))
                    && execution.write_entry(writer, self.secondaries)
            }
        };
        has_succeeded.then_some(execution)
    }

    /// Lets the `hosts` that lack the write elect a primary. If that loses the write, returns the steps and the property
    /// that they violate.
    fn fail_over(
        &self,
        mut execution: Execution,
        &(recipient, _): &Step,
        hosts: MemberSet,
    ) -> Option<(Vec<Step>, Property)> {
        let write = execution.get_member(self.writer).oplog.get_last_optime();
        let others: MemberSet =
            hosts.iter().filter(|&host| !execution.get_member(host).oplog.contains(write)).collect();
        for other in (others - recipient.into()).iter().filter(|_| self.is_config_spread) {
            execution.perform_action(recipient, Action::Heartbeat(other));
        }
        let (sources, empty): (Vec<_>, Vec<_>) = others.iter().partition(|&host| execution.get_member(host).has_data());
        for &member in &empty {
            execution.sync_member(member, *sources.first()?);
        }
        // A restart makes an arbiter forget the commit point, and a member with the write able to roll it back.
        hosts.iter().for_each(|host| _ = execution.run_step((host, None)));
        let is_electable = |&host: &Id| execution.get_member(host).config.members.get_electable().contains(host);
        others.iter().filter(is_electable).find_map(|candidate| {
            let mut execution = execution.clone();
            // The first attempt may only tell the candidate of a term in which the voters have already voted.
            if !(0..2).any(|_| execution.elect_primary(candidate, others)) {
                return None;
            }
            let election_step_count = execution.steps.len();
            let lacks_committed_entry = execution.is_violated(Property::LeaderCompleteness);
            execution.replicate_entries(candidate, hosts);
            if execution.is_violated(Property::AcknowledgedWriteSurvives) {
                return Some((execution.steps, Property::AcknowledgedWriteSurvives));
            }
            // The new primary cannot commit if its write majority needs a member that its own config has removed.
            execution.steps.truncate(election_step_count);
            lacks_committed_entry.then_some((execution.steps, Property::LeaderCompleteness))
        })
    }
}
