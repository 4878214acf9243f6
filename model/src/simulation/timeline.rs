//! Snapshots of the members over time, for rendering a run in a report.

use super::{Cluster, Server};
use crate::replica_set::{ConfigSnapshot, MemberRole};
use serde::Serialize;
use splitvote_checker::simulation::Micros;
use stateright::actor::Id;

/// The number of state changes per member that are recorded in full. Beyond that number, only changes of role or term
/// are recorded.
const MAX_EXACT_ENTRIES: usize = 20_000;

/// The displayed state of a member at one time, such as the end of a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct MemberSnapshot {
    /// The member's name.
    pub name: String,
    /// The member's role.
    pub role: MemberRole,
    /// The member's term.
    pub term: u32,
    /// `(term, index)` of the last entry of each term in the oplog.
    pub oplog: Vec<(u32, u32)>,
    /// The number of journaled entries.
    pub journaled: u32,
    /// The index of the member's commit point.
    pub committed: u32,
    /// The index of the oldest stored entry, if that is not entry 1 and an extension is enabled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_entry: Option<u32>,
    /// The member's config, if configs can change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<ConfigSnapshot>,
}

impl MemberSnapshot {
    pub(crate) fn from_server(cluster: &Cluster, id: Id, server: &Server, is_down: bool) -> Self {
        let member = server.get_member();
        let role = match MemberRole::from_member(cluster.get_member_index(id), member) {
            _ if is_down => MemberRole::Down,
            MemberRole::Secondary if server.is_too_stale() => MemberRole::Recovering,
            role => role,
        };
        MemberSnapshot {
            name: cluster.format_actor_name(id).to_string(),
            role,
            term: member.term.0,
            oplog: member.oplog.get_term_ends().iter().map(|end| (end.term.0, end.index)).collect(),
            journaled: member.journaled,
            committed: member.commit_point.index,
            first_entry: Some(member.oplog.get_base_optime().index)
                .filter(|&index| index > 0 && cluster.settings.has_dynamic_config()),
            config: ConfigSnapshot::from_dynamic_config(member.config, &cluster.settings),
        }
    }
}

/// A timestamped snapshot of a member, which is valid until the next one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TimelineEntry {
    /// The time of the snapshot.
    pub at: Micros,
    /// The member's state at that time.
    pub member: MemberSnapshot,
    /// Whether the member's oplog stayed unchanged until the next entry.
    pub is_exact: bool,
}

/// The timeline of every member.
pub struct Timelines(Vec<Vec<TimelineEntry>>);

impl Timelines {
    /// Creates an empty timeline for each member of `cluster`.
    pub fn new(cluster: &Cluster) -> Self {
        Timelines(vec![Vec::new(); cluster.count_mongods()])
    }

    /// Records the state of member `id` at time `at`, if it has changed.
    #[cold]
    pub fn record_snapshot(&mut self, cluster: &Cluster, at: Micros, id: Id, server: &Server, is_down: bool) {
        let (timeline, member) =
            (&mut self.0[usize::from(id)], MemberSnapshot::from_server(cluster, id, server, is_down));
        let is_full = timeline.len() >= MAX_EXACT_ENTRIES;
        match timeline.last_mut() {
            Some(last) if last.member == member => {}
            Some(last) if is_full && (last.member.role, last.member.term) == (member.role, member.term) => {
                last.is_exact = false
            }
            _ => timeline.push(TimelineEntry { at, member, is_exact: true }),
        }
    }

    /// Returns each member's entries, in order of time.
    pub fn into_entries(self) -> Vec<Vec<TimelineEntry>> {
        self.0
    }
}
