//! The data centres of a cluster's members, the latencies between them, and the traffic that crosses them.
//!
//! A member's data centre is the value of one of its tags. A member without that tag, a client, a router and the config
//! server are in the data centre of the first member that has it.

use super::Cluster;
use crate::config::{DataCentreLatency, MemberSet, SettingError};
use serde::{Deserialize, Serialize};
use splitvote_checker::simulation::Micros;
use stateright::actor::Id;
use std::ops::AddAssign;

/// The traffic that members received from members in other data centres.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Traffic {
    /// The number of messages.
    pub messages: u64,
    /// The number of oplog entries in those messages.
    pub entries: u64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Traffic) {
        *self = Traffic { messages: self.messages + other.messages, entries: self.entries + other.entries };
    }
}

impl Cluster {
    fn iter_data_centre_tags(&self) -> impl Iterator<Item = &String> {
        self.member_options.iter().filter_map(|options| options.tags.get(&self.data_centres.tag))
    }

    fn get_data_centre(&self, actor: Id) -> Option<&String> {
        let options =
            (usize::from(actor) < self.count_mongods()).then(|| self.get_member_options(self.get_member_index(actor)));
        options
            .and_then(|options| options.tags.get(&self.data_centres.tag))
            .or_else(|| self.iter_data_centre_tags().next())
    }

    /// Returns whether the members are in more than one data centre.
    pub fn spans_data_centres(&self) -> bool {
        !self.list_remote_members(0.into()).is_empty()
    }

    /// Returns the indexes of the members that are not in the data centre of `actor`.
    pub(super) fn list_remote_members(&self, actor: Id) -> MemberSet {
        let own_name = self.get_data_centre(actor);
        (0..self.count_members()).map(Id::from).filter(|&member| self.get_data_centre(member) != own_name).collect()
    }

    /// Returns the latency between the data centres of the actors `from` and `to`.
    pub(super) fn get_data_centre_latency(&self, from: Id, to: Id) -> Micros {
        let rules = &self.data_centres.latencies;
        if rules.is_empty() || self.get_data_centre(from) == self.get_data_centre(to) {
            return 0;
        }
        let ends = [from, to].map(|actor| self.get_data_centre(actor));
        let applies = |rule: &&DataCentreLatency| rule.names.iter().flatten().all(|name| ends.contains(&Some(name)));
        rules.iter().filter(applies).max_by_key(|rule| rule.names.is_some()).map_or(0, |rule| rule.latency)
    }

    /// Rejects a latency that applies to no pair of members.
    pub(super) fn validate_data_centres(&self) -> Result<(), SettingError> {
        let tag = &self.data_centres.tag;
        let is_unknown = |name: &&String| self.iter_data_centre_tags().all(|known| known != *name);
        for rule in &self.data_centres.latencies {
            let reason = match &rule.names {
                _ if !self.spans_data_centres() => format!("needs members with different values of the tag {tag:?}"),
                Some(names) if let Some(name) = names.iter().find(is_unknown) => {
                    format!("must name values of the members' tag {tag:?}, got {name:?}")
                }
                Some([first, second]) if first == second => format!("must name two data centres, got {first:?} twice"),
                _ => continue,
            };
            return Err(SettingError::new("data-centre-latency", reason));
        }
        Ok(())
    }
}
