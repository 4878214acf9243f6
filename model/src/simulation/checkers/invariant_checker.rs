//! Checks the protocol's five invariants after each step, in time that does not depend on the run's length.
//!
//! [`Property::find_violation`] checks a whole state, and is this module's
//! oracle in the tests. This module is stricter in one case: any second election in a term is a violation, even after
//! the first primary has stepped down.

use crate::replica_set::properties::{Property, Violation};
use crate::replica_set::{Branch, Member, OpTime, Term};
use crate::simulation::NodeState;
use crate::simulation::document_store::OplogPayload;
use stateright::actor::Id;
use std::borrow::Cow;
use std::collections::BTreeMap;

type CheckResult = Result<(), (Property, Violation)>;

#[derive(Default)]
pub(crate) struct InvariantChecker {
    /// The committed entries.
    chain: Branch,
    /// For each term with a commit, the last entry that was committed in that term or earlier.
    commits: BTreeMap<Term, OpTime>,
    primaries: BTreeMap<Term, usize>,
    /// For each term, `(optime, member)`: the entry before the term's first, and the first member seen with that pair
    /// of entries.
    term_predecessors: BTreeMap<Term, (OpTime, usize)>,
    /// For each member, the last term of its oplog that has been compared with `term_predecessors`.
    compared_terms: Vec<Term>,
}

impl InvariantChecker {
    pub fn new(members: usize) -> Self {
        InvariantChecker { compared_terms: vec![Term(0); members], ..InvariantChecker::default() }
    }

    #[inline]
    pub fn is_committed(&self, optime: OpTime) -> bool {
        self.chain.contains(optime)
    }

    pub fn get_last_commit(&self) -> OpTime {
        self.chain.get_last_optime()
    }

    /// Returns whether the committed chain has moved past `entry` on another branch.
    pub fn is_lost(&self, entry: OpTime) -> bool {
        !self.is_committed(entry) && entry < self.get_last_commit()
    }

    pub fn on_elected(&mut self, id: Id, member: &Member<OplogPayload>, term: Term) -> CheckResult {
        let primary = usize::from(id);
        if let Some(first) = self.primaries.insert(term, primary) {
            return Err((Property::OnePrimaryPerTerm, Violation::TwoPrimaries { members: [first, primary], term }));
        }
        match self.commits.range(..=term).next_back() {
            Some((&committed_in, &entry)) => check_leader_completeness(primary, member, entry, committed_in),
            None => Ok(()),
        }
    }

    /// Records that member `id` committed `entry` in `term`. A newer commit on another branch replaces the committed
    /// chain, which only matters without terms.
    pub fn on_committed(&mut self, servers: &[Cow<NodeState>], id: Id, term: Term, entry: OpTime) -> CheckResult {
        let oplog = &servers[usize::from(id)].as_server().get_member().oplog;
        let differs = |&index: &u32| self.chain.get_optime(index) != oplog.get_optime(index);
        let fork = (1..=entry.index.min(self.get_last_commit().index)).rev().take_while(differs).last();
        let overwritten = fork.and_then(|fork| self.chain.get_optime(fork).zip(oplog.get_optime(fork)));
        if let Some(fork) = fork.filter(|_| entry > self.get_last_commit()) {
            self.chain.truncate(fork - 1);
        }
        if entry > self.get_last_commit() {
            let new = (self.get_last_commit().index + 1..=entry.index).filter_map(|index| oplog.get_optime(index));
            new.for_each(|optime| self.chain.push(optime));
        }
        if let Some((lost, replacement)) = overwritten {
            return Err((Property::CommittedEntrySurvives, Violation::CommitOverwritten { lost, replacement }));
        }
        match self.commits.last_entry() {
            Some(mut last) if *last.key() == term => *last.get_mut() = entry.max(*last.get()),
            _ => {
                let earlier = self.commits.range(..term).next_back().map_or(entry, |(_, &earlier)| earlier);
                self.commits.entry(term).or_insert(earlier);
                self.commits.range_mut(term..).for_each(|(_, known)| *known = entry.max(*known));
            }
        }
        let members = servers.iter().map(|state| state.as_server().get_member()).enumerate();
        let mut later = members.filter(|(_, member)| member.is_primary() && member.term >= term);
        later.try_for_each(|(primary, member)| check_leader_completeness(primary, member, entry, term))
    }

    #[inline]
    pub fn on_step(&mut self, id: Id, member: &Member<OplogPayload>) -> CheckResult {
        let member_index = usize::from(id);
        if self.compared_terms[member_index] != member.oplog.get_last_optime().term {
            self.check_log_matching(member_index, member)?;
        }
        let snapshot =
            member.oplog.get_optime(member.get_majority_snapshot_index()).expect("applied entries are in the oplog");
        if self.is_committed(snapshot) {
            return Ok(());
        }
        let violation =
            Violation::UncommittedRead { member: member_index, snapshot, commit_point: member.commit_point };
        Err((Property::MajorityReadIsCommitted, violation))
    }

    /// Checks log matching for `member`. Two oplogs agree up to a shared optime if each term begins after the same
    /// entry in both.
    #[cold]
    fn check_log_matching(&mut self, member_index: usize, member: &Member<OplogPayload>) -> CheckResult {
        let (ends, compared) = (member.oplog.get_term_ends(), self.compared_terms[member_index]);
        self.compared_terms[member_index] = member.oplog.get_last_optime().term;
        for (term_index, end) in ends.iter().enumerate().rev().take_while(|(_, end)| end.term > compared) {
            let predecessor = term_index.checked_sub(1).map_or(OpTime::default(), |before| ends[before]);
            let (known, other) = *self.term_predecessors.entry(end.term).or_insert((predecessor, member_index));
            if known != predecessor {
                let shared = OpTime { term: end.term, index: predecessor.index.max(known.index) + 1 };
                let violation =
                    Violation::OplogsDiffer { members: [other, member_index], shared, differing: [known, predecessor] };
                return Err((Property::LogMatching, violation));
            }
        }
        Ok(())
    }
}

fn check_leader_completeness(
    primary: usize,
    member: &Member<OplogPayload>,
    entry: OpTime,
    committed_in: Term,
) -> CheckResult {
    if member.oplog.contains(entry) {
        return Ok(());
    }
    Err((
        Property::LeaderCompleteness,
        Violation::PrimaryLacksCommit { primary, term: member.term, entry, committed_in },
    ))
}
