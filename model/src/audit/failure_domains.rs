//! Measures how the loss of all members with one tag value affects a replica set.

use super::{Auditor, loss_scenarios};
use crate::config::MemberSet;
use crate::replica_set::WriteConcernOptions;
use crate::simulation::{Cluster, failover};
use itertools::Itertools;
use rayon::prelude::*;
use splitvote_checker::StopReason;
use std::collections::{BTreeMap, HashMap};

/// The effects of losing every member that has one value of a tag.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailureDomain {
    /// The tag and its value, as in `dc:east`.
    pub name: String,
    /// Whether the other members elect no primary.
    pub blocks_elections: bool,
    /// Whether the other members acknowledge no majority write.
    pub blocks_majority_writes: bool,
    /// Whether the other members acknowledge no write with the clients' write concern.
    pub blocks_client_writes: bool,
    /// Whether a client's write can be acknowledged while no other member has it.
    pub loses_acknowledged_writes: bool,
}

impl Auditor {
    /// Fails each domain of `cluster` whose tag is in `tags`, or every domain if `tags` is empty.
    pub(super) fn check_failure_domains(
        &self,
        cluster: &Cluster,
        tags: &[String],
    ) -> Result<Vec<FailureDomain>, StopReason> {
        let mut domains = BTreeMap::<String, MemberSet>::new();
        for (index, options) in cluster.member_options.iter().enumerate() {
            for (tag, value) in options.tags.iter().filter(|(tag, _)| tags.is_empty() || tags.contains(tag)) {
                domains.entry(format!("{tag}:{value}")).or_default().set(index.into(), true);
            }
        }
        let member_sets = domains.values().copied().unique().collect_vec();
        let check_members = |members| Ok((members, self.check_failure_domain(cluster, members)?));
        let results: HashMap<_, _> = self
            .options
            .run_in_pool(|| member_sets.into_par_iter().map(check_members).collect::<Result<_, StopReason>>())?;
        Ok(domains.into_iter().map(|(name, members)| FailureDomain { name, ..results[&members].clone() }).collect())
    }

    fn check_failure_domain(&self, cluster: &Cluster, members: MemberSet) -> Result<FailureDomain, StopReason> {
        let measure_with = |concern| {
            failover::measure_availability_without(cluster, members, concern, self.seed, &|| self.check_limits())
        };
        let (majority, client_concern) =
            (measure_with(WriteConcernOptions::MAJORITY)?, cluster.settings.get_write_concern_options());
        let can_write = match client_concern {
            WriteConcernOptions::MAJORITY => majority.can_write,
            _ if client_concern.is_acknowledged() => measure_with(client_concern)?.can_write,
            _ => majority.can_elect,
        };
        Ok(FailureDomain {
            name: String::new(),
            blocks_elections: !majority.can_elect,
            blocks_majority_writes: !majority.can_write,
            blocks_client_writes: !can_write,
            loses_acknowledged_writes: loss_scenarios::can_acknowledge_within(&cluster.settings, members),
        })
    }
}
