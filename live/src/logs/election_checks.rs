//! Checks that each term had at most one primary, and that each member cast at most one vote in it.
//!
//! Terms are compared only within one replica set. A member logs a vote before it persists it, and replies after that.
//! So a vote that was followed by a crash may never have been cast, unless its candidate logged receiving it.

use super::parse::LogRecord;
use super::{LogLocation, Logs, MemberLog, Violation, format_name_list};
use itertools::Itertools;
use std::collections::BTreeMap;

/// A replica set's `(name, id)`, if known.
type ReplicaSetKey<'a> = Option<(&'a str, Option<&'a str>)>;

struct ElectionWin<'a> {
    member: &'a str,
    host: &'a str,
    location: &'a LogLocation,
}

struct Vote<'a> {
    /// The candidate's index in the config.
    candidate: i64,
    /// The process that cast the vote, as `(member, start count)`. `None` if the candidate's log shows that the vote
    /// took effect.
    process: Option<(&'a str, usize)>,
    location: &'a LogLocation,
}

#[derive(Default)]
struct ElectionIndex<'a> {
    wins: BTreeMap<(ReplicaSetKey<'a>, i64), Vec<ElectionWin<'a>>>,
    /// The votes, keyed by replica set, term and voter.
    votes: BTreeMap<(ReplicaSetKey<'a>, i64, &'a str), Vec<Vote<'a>>>,
}

fn get_replica_set(record: &LogRecord) -> ReplicaSetKey<'_> {
    if let LogRecord::Config { name, id, .. } = record { Some((name, id.as_deref())) } else { None }
}

/// Returns the first replica set that `member_log` names. A log without a config may have a name from a vote, which
/// resolves to the only replica set in `known` with that name.
fn find_first_replica_set<'a>(member_log: &'a MemberLog, known: &[(&'a str, Option<&'a str>)]) -> ReplicaSetKey<'a> {
    member_log.iter().find_map(|(_, record)| get_replica_set(record)).or_else(|| {
        let name = member_log.iter().find_map(|(_, record)| {
            if let LogRecord::Voted { replica_set, .. } = record { replica_set.as_deref() } else { None }
        })?;
        Some(known.iter().copied().filter(|replica_set| replica_set.0 == name).exactly_one().unwrap_or((name, None)))
    })
}

pub(super) fn check_elections(member_logs: &BTreeMap<String, MemberLog>, logs: &mut Logs) {
    let known = member_logs.values().flatten().filter_map(|(_, record)| get_replica_set(record)).unique().collect_vec();
    let first_replica_sets =
        member_logs.values().map(|member_log| find_first_replica_set(member_log, &known)).collect_vec();
    let replica_sets = known.iter().chain(first_replica_sets.iter().flatten()).copied().unique().collect_vec();
    let (mut index, mut nameless) = (ElectionIndex::default(), Vec::new());
    for ((member, member_log), own_replica_set) in member_logs.iter().zip(first_replica_sets) {
        nameless.extend(own_replica_set.is_none().then_some(member));
        if own_replica_set.is_some() || replica_sets.len() < 2 {
            index.add_member_log(member, member_log, own_replica_set.or(replica_sets.first().copied()));
        }
    }
    if replica_sets.len() > 1 {
        logs.notes
            .push(format!("The logs are of {} replica sets, whose terms were checked separately.", replica_sets.len()));
    }
    let handling =
        if replica_sets.len() < 2 { "were assumed to be of the same one as the others" } else { "were not checked" };
    logs.notes.extend(format_name_list(
        &format!("These logs do not name their replica set, and {handling}"),
        nameless.into_iter(),
    ));
    logs.votes = index.votes.len();
    logs.violations.extend(index.wins.iter().filter_map(|(&(_, term), wins)| find_duplicate_primary(term, wins)));
    logs.violations
        .extend(index.votes.iter().filter_map(|(&(_, term, voter), votes)| find_double_vote(term, voter, votes)));
}

impl<'a> ElectionIndex<'a> {
    fn add_member_log(&mut self, member: &'a str, member_log: &'a MemberLog, mut replica_set: ReplicaSetKey<'a>) {
        let mut host = member_log.iter().find_map(|(_, record)| record.get_host()).unwrap_or(member);
        let (mut starts, mut candidacy) = (0, None);
        for (location, record) in member_log {
            (replica_set, host) = (get_replica_set(record).or(replica_set), record.get_host().unwrap_or(host));
            let mut vote = |term, voter, candidate, process| {
                self.votes.entry((replica_set, term, voter)).or_default().push(Vote { candidate, process, location })
            };
            match *record {
                LogRecord::Started => starts += 1,
                LogRecord::Voted { term, candidate, .. } => vote(term, host, candidate, Some((member, starts))),
                LogRecord::StartedElection { term, candidate } => {
                    candidacy = Some((term, candidate));
                    vote(term, host, candidate, Some((member, starts)));
                }
                LogRecord::VoteResponse { term, ref voter, is_granted } => {
                    let Some((_, candidate)) = candidacy.filter(|&(candidacy_term, _)| candidacy_term == term) else {
                        continue;
                    };
                    // A candidate stores its own vote before it requests other members' votes.
                    vote(term, host, candidate, None);
                    if is_granted {
                        vote(term, voter, candidate, None);
                    }
                }
                LogRecord::WonElection(term) => {
                    self.wins.entry((replica_set, term)).or_default().push(ElectionWin { member, host, location })
                }
                _ => {}
            }
        }
    }
}

fn find_duplicate_primary(term: i64, wins: &[ElectionWin]) -> Option<Violation> {
    let first = wins.first()?;
    // A copy of a log shows the same election again.
    let second = wins.iter().find(|win| (win.host, win.location.at) != (first.host, first.location.at))?;
    Some(Violation {
        property: "one-primary-per-term",
        is_certain: true,
        explanation: format!("Term {term} was won twice: by {} and by {}.", first.member, second.member),
        locations: [first.location.clone(), second.location.clone()],
    })
}

fn find_double_vote(term: i64, voter: &str, votes: &[Vote]) -> Option<Violation> {
    let by_process = votes.iter().sorted_by_key(|vote| vote.process).collect_vec();
    let neighbours = by_process.iter().tuple_windows().filter(|(first, second)| first.candidate != second.candidate);
    let (first, second) = neighbours.min_by_key(|(first, second)| first.process != second.process)?;
    let is_certain = first.process == second.process;
    let caveat =
        " It may have crashed before it stored the first; the candidates' logs do not show that both votes arrived.";
    Some(Violation {
        property: "one-vote-per-term",
        is_certain,
        explanation: format!(
            "{voter} voted twice in term {term}: for the members at indexes {} and {} of the config.{}",
            first.candidate,
            second.candidate,
            if is_certain { "" } else { caveat }
        ),
        locations: [first.location.clone(), second.location.clone()],
    })
}
