//! A summary of the model that a command ran, and of its settings.

use serde::Serialize;
use splitvote_checker::cli::{LabelledLine, TextReport, format_count, format_labelled_line};
use splitvote_model::config::topology::{MemberKind, MemberName};
use splitvote_model::mutation::Mutation;
use splitvote_model::replica_set::{LinearizableReadMode, Protocol, ReadConcern, Settings, WriteMode};
use splitvote_model::script::timed::{DurationLiteral, format_tags};
use splitvote_model::sharded_cluster::Layout;
use splitvote_model::simulation::Cluster;
use splitvote_model::simulation::driver::ReadPreferenceMode;
use splitvote_model::transactions;
use std::collections::BTreeSet;

/// A model's settings. It serializes as the fields that it adds to a result.
#[derive(Default, Serialize)]
pub struct ModelSummary {
    /// The settings as one phrase.
    #[serde(skip)]
    pub description: String,
    /// The lines that follow the description in the text.
    #[serde(skip)]
    pub notes: Vec<LabelledLine>,
    #[serde(flatten)]
    members: Option<MemberFields>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mutations: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shards: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    routers: Option<usize>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum MemberFields {
    Count { members: usize },
    Transactions { read_concern: String },
    ReplicaSet(Box<ReplicaSetFields>),
}

#[derive(Serialize)]
struct ReplicaSetFields {
    members: String,
    hosts: Vec<String>,
    voting_members: usize,
    writable_voting_members: usize,
    vote_majority: usize,
    write_majority: usize,
    majority_journal: bool,
    write_concern: String,
    journal: bool,
    read_concern: String,
    linearizable_reads: String,
    writes: String,
    apply: String,
    protocol: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    with: Vec<String>,
}

impl ModelSummary {
    /// Summarizes a replica set. `hosts` has each member's host name, or is empty.
    pub fn from_replica_set(settings: &Settings, hosts: &[String]) -> Self {
        let topology = &settings.topology;
        let mut phrases =
            vec![format!("members {topology}"), format!("w: {}", settings.format_write_concern().escape_debug())];
        phrases.extend(settings.journal.then(|| "j: true".into()));
        phrases.extend((!settings.majority_journal).then(|| "writeConcernMajorityJournalDefault: false".into()));
        phrases.push(match (settings.read_concern, settings.linearizable_reads) {
            (ReadConcern::Linearizable, mode) if mode != LinearizableReadMode::NoOp => {
                format!("linearizable reads by {mode}")
            }
            (concern, _) => format!("{concern} reads"),
        });
        phrases.extend((settings.writes == WriteMode::Plain).then(|| "plain writes".into()));
        phrases.extend((!settings.applies_speculatively()).then(|| "entries applied after their commit".into()));
        phrases.extend((settings.protocol == Protocol::Raft).then(|| "the Raft protocol".into()));
        phrases.extend((settings.protocol == Protocol::PrimaryBackup).then(|| "the primary-backup protocol".into()));
        phrases.extend((settings.protocol == Protocol::Pv0).then(|| "protocol version 0".into()));

        let extensions: Vec<_> = settings.extensions.iter().map(ToString::to_string).collect();
        phrases.extend((!extensions.is_empty()).then(|| format!("with {}", extensions.join(" and "))));

        let mut notes = Vec::new();
        if !hosts.is_empty() {
            let host_names = hosts
                .iter()
                .enumerate()
                .map(|(index, host)| format!("{} is {}", MemberName::from_index(index), host.escape_debug()));
            notes.push(("hosts", host_names.collect::<Vec<_>>().join(", ")));
        }
        let (votes, copies) = (topology.get_vote_majority(), topology.get_write_majority());
        let (voters, writable_voters) =
            (topology.count_members(MemberKind::is_voter), topology.count_members(MemberKind::is_writable_voter));
        if settings.protocol != Protocol::PrimaryBackup {
            notes.push((
                "majority",
                format!(
                    "{votes} of {voters} votes elect; {copies} of {writable_voters} copies commit{}",
                    if settings.can_reconfig() { ", in the first config" } else { "" }
                ),
            ));
        }
        let fields = ReplicaSetFields {
            members: topology.to_string(),
            hosts: hosts.into(),
            voting_members: voters,
            writable_voting_members: writable_voters,
            vote_majority: votes,
            write_majority: copies,
            majority_journal: settings.majority_journal,
            write_concern: settings.format_write_concern(),
            journal: settings.journal,
            read_concern: settings.read_concern.to_string(),
            linearizable_reads: settings.linearizable_reads.to_string(),
            writes: settings.writes.to_string(),
            apply: settings.apply_mode.to_string(),
            protocol: settings.protocol.to_string(),
            with: extensions,
        };
        let members = Some(MemberFields::ReplicaSet(Box::new(fields)));
        Self { description: phrases.join(", "), notes, members, ..Self::default() }.with_mutations(&settings.mutations)
    }

    /// Summarizes a simulated replica set, or a sharded cluster of such replica sets.
    pub fn from_cluster(cluster: &Cluster, hosts: &[String]) -> Self {
        let mut summary = Self::from_replica_set(&cluster.settings, hosts);
        summary.description += if cluster.holds_majority_reads { ", held on a new primary" } else { "" };
        let Some(Layout { shards, routers, .. }) = cluster.sharding else { return summary };
        let router_count = format_count(routers as u64, "router", "routers");
        let description = format!("{router_count} and {shards} shards of {}", summary.description);
        Self { description, shards: Some(shards), routers: Some(routers), ..summary }
    }

    /// Summarizes the sharded cluster that `check` searches.
    pub fn from_single_node_shards(mutations: &BTreeSet<Mutation>) -> Self {
        Self { description: "single-node shards".into(), ..Self::default() }.with_mutations(mutations)
    }

    /// Summarizes the transactions that `check` searches.
    pub fn from_transactions(layout: &transactions::search::Layout) -> Self {
        let description = format!("single-node shards, w: majority, {} reads", layout.read_concern);
        let read_concern = layout.read_concern.to_string();
        Self { description, members: Some(MemberFields::Transactions { read_concern }), ..Self::default() }
            .with_mutations(&layout.mutations)
    }

    /// Summarizes a specification whose only setting is its number of `members`.
    pub fn from_member_count(members: usize) -> Self {
        let description = format_count(members as u64, "member", "members");
        Self { description, members: Some(MemberFields::Count { members }), ..Self::default() }
    }

    /// Adds `mutations` to the summary.
    pub fn with_mutations(mut self, mutations: &BTreeSet<Mutation>) -> Self {
        let describe = |mutation: &Mutation| ("mutated", format!("{mutation} removes: {}", mutation.describe_rule()));
        self.notes.extend(mutations.iter().map(describe));
        Self { mutations: Some(mutations.iter().map(ToString::to_string).collect()), ..self }
    }

    /// Returns the lines that state the settings.
    pub fn describe_settings(&self) -> impl Iterator<Item = LabelledLine> {
        [("cluster", self.description.clone())].into_iter().chain(self.notes.clone())
    }

    /// Builds a text whose headline is `title` and `verdict`, and whose scope is the settings and `lines`.
    pub fn build_text(&self, title: &str, verdict: &str, lines: &[LabelledLine]) -> TextReport {
        let scope = self.describe_settings().chain(lines.iter().cloned()).map(|line| format_labelled_line(&line));
        TextReport { headline: format!("{title}: {verdict}"), scope: scope.collect(), details: Vec::new() }
    }
}

/// Describes the clients of `cluster`, which run its workload at up to `rate` operations a second.
pub fn describe_clients(cluster: &Cluster, rate: u32) -> String {
    let mut clients = vec![format!("{} on the {} workload", cluster.clients, cluster.workload)];
    clients.push(format!("up to {rate} operations a second"));
    let mode = cluster.read_preference.mode;
    clients.extend((mode != ReadPreferenceMode::Primary).then(|| format!("read preference {mode}")));
    clients.extend(cluster.read_preference.tag_sets.iter().map(|tags| format!("tags {}", format_tags(tags))));
    clients.extend(cluster.write_timeout.map(|time| format!("wtimeout {}", DurationLiteral(time))));
    clients.extend((!cluster.retries).then(|| "no retries".into()));
    clients.join(", ")
}
