//! Audits a change from one config to another: whether the server accepts it, whether it can lose a write, and which
//! safe reconfigs reach the same config.

mod acceptance;
mod hosts;
mod plan;

pub use acceptance::{ConfigChange, ConfigChangeError, Rejection};
pub use plan::{ChangePlan, PlanStep};

use super::loss_scenarios::{LossVerdict, OperatorStep, WriteOrder};
use super::report::{AuditVerdict, UndecidedReason};
use super::{AuditStage, Auditor};
use crate::config::topology::{MemberKind, Topology};
use crate::replica_set::{Action, Extension, ReconfigRequest, Settings};
use crate::script::Counterexample;
use crate::simulation::{AnomalyClass, Cluster};
use hosts::HostTable;
use itertools::Itertools;
use splitvote_checker::StopReason;
use splitvote_histories::Verdict;
use stateright::actor::Id;
use std::time::Duration;

/// The result of auditing a change.
#[non_exhaustive]
pub struct ChangeReport {
    /// The reason why the server rejects the change, or the losses that it allows if the server accepts it.
    pub outcome: Result<ChangeLosses, Rejection>,
    /// The fewest safe reconfigs that reach the new config, if any were found.
    pub plan: Result<Option<ChangePlan>, StopReason>,
    /// The hosts of both configs, in the order of the members of a counterexample for the change itself.
    pub hosts: Vec<String>,
    /// The hosts of the new config, in the order of the members of a counterexample for that config alone.
    pub new_hosts: Vec<String>,
    /// The wall-clock duration of the audit.
    pub elapsed: Duration,
}

/// Whether an accepted change can lose an acknowledged write.
#[non_exhaustive]
pub struct ChangeLosses {
    /// The verdict on a failover that overlaps the change.
    pub during: Result<LossVerdict, StopReason>,
    /// The verdict on the new config with a fixed membership.
    pub after: AuditVerdict,
}

impl ChangeLosses {
    /// Returns a run that loses a write. It prefers one that needs no change, since no other plan would prevent that.
    pub fn get_counterexample(&self) -> Option<&Counterexample> {
        match &self.after {
            AuditVerdict::Found(finding) => Some(&finding.counterexample),
            _ => self.during.as_ref().ok()?.get_counterexample(),
        }
    }

    /// Returns whether a write can be lost, or `None` if that is undecided.
    pub fn to_bool(&self) -> Option<bool> {
        match [self.during.as_ref().ok().and_then(LossVerdict::to_bool), self.after.to_bool()] {
            [Some(true), _] | [_, Some(true)] => Some(true),
            [during, after] => during.and(after),
        }
    }
}

impl ChangeReport {
    /// Returns `Invalid` if the change is rejected or can lose a write, and otherwise `Unknown` if that is undecided.
    pub fn get_verdict(&self) -> Verdict {
        match self.outcome.as_ref().map(ChangeLosses::to_bool) {
            Err(_) | Ok(Some(true)) => Verdict::Invalid,
            Ok(None) => Verdict::Unknown,
            Ok(Some(false)) => Verdict::Valid,
        }
    }
}

impl Auditor {
    /// Audits `change`. `old_cluster` and `new_cluster` have the clients' settings under its two configs; the second is
    /// needed only if the server accepts the change. `on_stage` is called as each stage starts.
    pub fn audit_change(
        &self,
        change: &ConfigChange,
        old_cluster: &Cluster,
        new_cluster: Option<&Cluster>,
        on_stage: &dyn Fn(AuditStage),
    ) -> ChangeReport {
        on_stage(AuditStage::Change);
        let mut plan = change.get_new_config().map(|new| self.find_plan(change, &HostTable::new(&change.old, new)));
        let table = HostTable::new(&change.old, change.get_new_config().unwrap_or(&change.old));
        // The new config can change the meaning of the clients' write concern, through its tag modes or its journal setting.
        let new_settings = match (new_cluster, change.get_new_config()) {
            (Some(cluster), Some(new)) => table.renumber_tag_groups(cluster.settings.clone(), new),
            _ => old_cluster.settings.clone(),
        };
        let outcome = change.check_acceptance().map(|()| ChangeLosses {
            during: LossVerdict::from_first_loss(
                [(WriteOrder::Before, &old_cluster.settings), (WriteOrder::After, &new_settings)]
                    .into_iter()
                    .map(|(order, settings)| self.find_loss_during(change, &table, settings, order)),
            ),
            after: new_cluster.map_or(AuditVerdict::Undecided(UndecidedReason::NoNewCluster), |cluster| {
                self.check_anomaly(cluster, AnomalyClass::LostWrite, on_stage)
            }),
        });
        // The scenarios of the change itself start from the marked config, so they show that one step need not wait.
        let is_safe =
            |losses: &ChangeLosses| losses.during.as_ref().is_ok_and(|verdict| verdict.to_bool() == Some(false));
        if let Some(Ok(Some(plan))) = &mut plan
            && plan.steps.len() == 1
            && !change.is_forced
            && outcome.as_ref().is_ok_and(is_safe)
        {
            plan.first_waits_for_marks = false;
        }
        let hosts = table.hosts.iter().map(|host| host.get_member().host.clone()).collect();
        let new_hosts = change.get_new_config().map(|new| new.hosts.clone()).unwrap_or_default();
        ChangeReport { outcome, plan: plan.unwrap_or(Ok(None)), hosts, new_hosts, elapsed: self.started.elapsed() }
    }

    /// Runs the loss scenarios for `change`, in which a write with the concern of `client_settings` has `write_order`.
    fn find_loss_during(
        &self,
        change: &ConfigChange,
        table: &HostTable,
        client_settings: &Settings,
        write_order: WriteOrder,
    ) -> Result<LossVerdict, StopReason> {
        let (old_kinds, marked) = (table.list_old_kinds(), change.old.get_newly_added());
        // A first config has no marks, so an earlier reconfig adds the marked members.
        let first_kinds = (0..).map(Id::from).zip(&old_kinds);
        let first_kinds = first_kinds.map(|(id, &kind)| if marked.contains(id) { MemberKind::Removed } else { kind });
        let Ok(topology) = Topology::new(first_kinds.collect()) else {
            return Ok(LossVerdict::NotFound { scenario_count: 0 });
        };
        let earlier_reconfig =
            (!marked.is_empty()).then(|| ReconfigRequest::from_difference(topology.kinds(), &old_kinds, false));
        // A host that takes over another's `_id` is not marked and counts as no change of voters, as in a forced reconfig.
        let is_forced = change.is_forced || table.has_reused_id();
        let request = ReconfigRequest::from_difference(&old_kinds, &table.list_new_kinds(), is_forced);
        let extensions =
            [(Extension::Reconfig, !is_forced || !marked.is_empty()), (Extension::ForceReconfig, is_forced)];
        let extensions = extensions.into_iter().filter_map(|(extension, is_needed)| is_needed.then_some(extension));
        // Any electable member may have been primary before a forced reconfig.
        let electable = topology.get_membership().get_electable();
        let primaries = electable.iter().filter(|&member| change.is_forced || member == change.recipient).collect_vec();
        let settings = &Settings {
            topology,
            extensions: extensions.collect(),
            has_default_write_concern: true,
            has_apply_lag: false,
            ..client_settings.clone()
        };
        LossVerdict::from_first_loss(primaries.into_iter().map(|primary| {
            let (earlier_reconfig, action) =
                (earlier_reconfig.clone().map(Action::Reconfig), Action::Reconfig(request.clone()));
            OperatorStep {
                settings,
                primary,
                earlier_reconfig,
                recipient: change.recipient,
                action,
                write_orders: &[write_order],
            }
            .find_loss(&|| self.check_limits())
        }))
    }
}
