//! Checks whether an operator's routine actions can lose a majority write on a topology.

use super::Auditor;
use super::loss_scenarios::{LossVerdict, OperatorStep, WriteOrder};
use crate::config::topology::{MemberKind, Topology};
use crate::replica_set::{Action, Extension, ReconfigRequest, Settings};
use itertools::{Itertools, iproduct};
use splitvote_checker::StopReason;
use stateright::actor::Id;
use strum::{Display, VariantArray};

/// A kind of action that an operator performs on a replica set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum OperatorAction {
    /// Deleting a secondary's data, and restarting it.
    Resync,
    /// Forcing a config in which the recipient is the only member.
    ForcedReconfig,
    /// Changing one secondary's vote or whether it is electable, by a safe reconfig.
    VoteChange,
}

/// Returns the settings of a replica set with `topology` and majority writes, on which `extension` is enabled.
pub(super) fn build_majority_settings(topology: Topology, extension: Extension) -> Settings {
    Settings { extensions: [extension].into(), has_default_write_concern: true, ..Settings::new(topology) }
}

impl OperatorAction {
    /// Returns `(recipient, action)` for each instance of this action, up to symmetry.
    fn list_instances(self, topology: &Topology, primary: Id) -> Vec<(Id, Action<()>)> {
        let secondaries = topology.filter_members(MemberKind::is_data_bearing).filter(|&member| member != primary);
        let secondaries = secondaries.unique_by(|&member| topology.get_kind(member));
        match self {
            OperatorAction::Resync => secondaries.map(|member| (member, Action::Resync)).collect(),
            OperatorAction::ForcedReconfig => {
                let build_request = |recipient| {
                    let get_kind = |host| if host == recipient { MemberKind::Electable } else { MemberKind::Removed };
                    let kinds = topology.filter_members(|_| true).map(|host| (host, get_kind(host)));
                    (recipient, Action::Reconfig(ReconfigRequest::from_kinds(kinds, true)))
                };
                [primary].into_iter().chain(secondaries).map(build_request).collect()
            }
            OperatorAction::VoteChange => {
                let kinds = [MemberKind::NonVoting, MemberKind::PriorityZero, MemberKind::Electable];
                let changes = iproduct!(secondaries, kinds).filter(|&(member, kind)| topology.get_kind(member) != kind);
                changes
                    .map(|change| (primary, Action::Reconfig(ReconfigRequest::from_kinds([change], false))))
                    .collect()
            }
        }
    }

    fn get_extension(self) -> Extension {
        match self {
            OperatorAction::Resync => Extension::Resync,
            OperatorAction::ForcedReconfig => Extension::ForceReconfig,
            OperatorAction::VoteChange => Extension::Reconfig,
        }
    }
}

impl Auditor {
    /// Checks whether one `kind` of action can lose a majority write on `topology`.
    pub fn check_operator_action(&self, topology: &Topology, kind: OperatorAction) -> Result<LossVerdict, StopReason> {
        let settings = &build_majority_settings(topology.clone(), kind.get_extension());
        let primary =
            topology.get_membership().get_electable().iter().next().expect("a topology has an electable member");
        LossVerdict::from_first_loss(kind.list_instances(topology, primary).into_iter().map(|(recipient, action)| {
            OperatorStep {
                settings,
                primary,
                earlier_reconfig: None,
                recipient,
                action,
                write_orders: WriteOrder::VARIANTS,
            }
            .find_loss(&|| self.check_limits())
        }))
    }
}
