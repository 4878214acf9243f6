//! Gibbons and Korach's zone test in O(n log n), with each chain of compare-and-sets as one cluster.
//!
//! A value that is written once is held for one contiguous interval, which contains its write and all its reads, and
//! ends with the compare-and-set that replaces it, if there is one. Those calls form a *cluster* that no other call
//! can interrupt. One cluster must precede another if one of its calls returned before one of the other's was invoked.
//! The history is linearizable exactly when no two clusters must each precede the other.
//!
//! A call on a value that is written several times is a cluster of its own. That is a relaxation, so a refutation
//! remains sound, but an order may not be valid.

use super::{Call, Op, Refutation};
use itertools::Itertools;

const NONE: u32 = u32::MAX;

/// The writers and observers of one value.
#[derive(Clone, Copy)]
struct ValueInfo {
    writer_count: u32,
    /// The writer that was invoked first.
    writer: u32,
    /// The first call that observes the value. `next_observer` links it to the others.
    first_observer: u32,
}

/// A group of calls that are contiguous in every valid linearization.
struct Cluster {
    /// The range of the cluster's calls in `members`.
    start: u32,
    end: u32,
    first_return: u64,
    last_invocation: u64,
}

struct ZoneChecker<'a> {
    calls: &'a [Call<Op>],
    values: Vec<ValueInfo>,
    next_observer: Vec<u32>,
    /// For each call, whether it is acknowledged or is the only possible writer of an observed value.
    is_needed: Vec<bool>,
    /// The refutation whose last call returns earliest, with that time.
    refutation: Option<(u64, Refutation)>,
}

/// Returns a valid order, or `None` if the zone test is inconclusive, or a refutation as the error.
pub(super) fn check_zones(calls: &[Call<Op>]) -> Result<Option<Vec<usize>>, Refutation> {
    let mut zones = ZoneChecker::new(calls);
    let is_exact = zones.mark_needed_calls();
    let (members, mut clusters) = zones.build_clusters();
    // If cluster A must precede B but B need not precede A, then A has the lower sum of first return and last
    // invocation time. The initial value's cluster stays first.
    clusters[1..].sort_unstable_by_key(|cluster| {
        (u128::from(cluster.first_return) + u128::from(cluster.last_invocation), cluster.start)
    });
    zones.find_cluster_conflict(&members, &clusters);
    let order = || {
        clusters
            .iter()
            .flat_map(|cluster| &members[cluster.start as usize..cluster.end as usize])
            .map(|&call_index| call_index as usize)
            .collect()
    };
    zones.refutation.map_or_else(|| Ok(is_exact.then(order)), |(_, refutation)| Err(refutation))
}

impl<'a> ZoneChecker<'a> {
    fn new(calls: &'a [Call<Op>]) -> Self {
        let values = calls
            .iter()
            .map(|call| call.op.get_resulting_value().max(call.op.get_required_value().unwrap_or(0)))
            .max()
            .unwrap_or(0) as usize
            + 1;
        let mut facts = vec![ValueInfo { writer_count: 0, writer: NONE, first_observer: NONE }; values];
        facts[0].writer_count = 1;
        for (call, call_index) in calls.iter().zip(0..) {
            if let Some(value) = call.op.get_written_value() {
                let facts = &mut facts[value as usize];
                facts.writer_count += 1;
                if facts.writer == NONE || call.invoked < calls[facts.writer as usize].invoked {
                    facts.writer = call_index;
                }
            }
        }
        let is_needed = calls.iter().map(|call| call.returned.is_some()).collect();
        ZoneChecker { calls, values: facts, next_observer: vec![NONE; calls.len()], is_needed, refutation: None }
    }

    fn get_call(&self, call_index: u32) -> &'a Call<Op> {
        &self.calls[call_index as usize]
    }

    fn is_unique(&self, value: u32) -> bool {
        self.values[value as usize].writer_count == 1
    }

    /// Links each needed call to the value that it observes. Returns whether each of those values is written only
    /// once.
    fn mark_needed_calls(&mut self) -> bool {
        let mut is_exact = true;
        for first in
            (0..self.calls.len() as u32).rev().filter(|&call_index| self.calls[call_index as usize].returned.is_some())
        {
            let mut call_index = first;
            while let Some(value) = self.get_call(call_index).op.get_required_value() {
                let ValueInfo { writer, first_observer: observer, .. } = self.values[value as usize];
                (self.next_observer[call_index as usize], self.values[value as usize].first_observer) =
                    (observer, call_index);
                is_exact &= self.is_unique(value);
                if value != 0 && (writer == NONE || self.get_call(first).get_deadline() < self.get_call(writer).invoked)
                {
                    self.record_refutation(&[first, call_index]);
                }
                if value == 0 || !self.is_unique(value) || std::mem::replace(&mut self.is_needed[writer as usize], true)
                {
                    break;
                }
                call_index = writer;
            }
        }
        is_exact
    }

    fn iter_observers(&self, value: u32) -> impl Iterator<Item = u32> {
        let known = |call_index| Some(call_index).filter(|&call_index| call_index != NONE);
        std::iter::successors(known(self.values[value as usize].first_observer), move |&call_index| {
            known(self.next_observer[call_index as usize])
        })
    }

    /// Returns the calls grouped by cluster, each in a valid order, and the clusters. The first cluster holds the
    /// initial value.
    fn build_clusters(&mut self) -> (Vec<u32>, Vec<Cluster>) {
        let mut members = Vec::with_capacity(self.calls.len());
        let mut clusters = vec![self.append_chain(None, &mut members)];
        for call_index in 0..self.calls.len() as u32 {
            if self.is_needed[call_index as usize]
                && self.get_call(call_index).op.get_required_value().is_none_or(|value| !self.is_unique(value))
            {
                clusters.push(self.append_chain(Some(call_index), &mut members));
            }
        }
        let mut is_left = self.is_needed.clone();
        members.iter().for_each(|&call_index| is_left[call_index as usize] = false);
        // A call that no chain reaches depends on a cycle of compare-and-sets, or on a second branch of a chain.
        let left = (0..self.calls.len() as u32).filter(|&call_index| is_left[call_index as usize]);
        if self.refutation.is_none()
            && let Some(first) = left.min_by_key(|&call_index| self.get_call(call_index).get_deadline())
        {
            let sources = std::iter::successors(Some(first), |&call_index| {
                Some(self.values[self.get_call(call_index).op.get_required_value()? as usize].writer)
            });
            self.record_refutation(&sources.take(6).unique().collect_vec());
        }
        (members, clusters)
    }

    /// Appends the chain that starts with `head`, or with the initial value, to `members`, and checks its internal
    /// order.
    fn append_chain(&mut self, head: Option<u32>, members: &mut Vec<u32>) -> Cluster {
        let start = members.len();
        let mut link = head;
        loop {
            members.extend(link);
            let written = link.map_or(Some(0), |call_index| self.get_call(call_index).op.get_written_value());
            let Some(value) = written.filter(|&value| self.is_unique(value)) else { break };
            let (reads, mut replacers) = (members.len(), smallvec::SmallVec::<u32, 2>::new());
            for call_index in self.iter_observers(value) {
                if self.get_call(call_index).op.get_written_value().is_some() {
                    replacers.push(call_index)
                } else {
                    members.push(call_index)
                }
            }
            members[reads..].sort_unstable_by_key(|&call_index| self.get_call(call_index).invoked);
            if replacers.len() > 1 {
                replacers
                    .sort_by_cached_key(|&call_index| self.get_call(self.find_proving_call(call_index)).get_deadline());
                self.record_refutation(&link.into_iter().chain(replacers[..2].iter().copied()).collect_vec());
            }
            link = replacers.first().copied();
            if link.is_none() {
                break;
            }
        }
        let (mut first_return, mut latest) = (u64::MAX, None::<u32>);
        for &call_index in &members[start..] {
            let call = self.get_call(call_index);
            first_return = first_return.min(call.get_deadline());
            match latest {
                Some(latest) if call.get_deadline() < self.get_call(latest).invoked => {
                    self.record_refutation(&[latest, call_index])
                }
                Some(latest) if call.invoked <= self.get_call(latest).invoked => {}
                _ => latest = Some(call_index),
            }
        }
        let last_invocation = latest.map_or(0, |call_index| self.get_call(call_index).invoked);
        Cluster { start: start as u32, end: members.len() as u32, first_return, last_invocation }
    }

    /// Searches for two clusters that must each precede the other.
    fn find_cluster_conflict(&mut self, members: &[u32], clusters: &[Cluster]) {
        let calls_of = |cluster: &Cluster| members[cluster.start as usize..cluster.end as usize].iter().copied();
        let (mut latest, mut worst) = (0, None::<(usize, usize)>);
        for (index, cluster) in clusters.iter().enumerate().skip(1) {
            if cluster.first_return < clusters[latest].last_invocation
                && worst.is_none_or(|(_, known)| cluster.first_return < clusters[known].first_return)
            {
                worst = Some((latest, index));
            }
            if cluster.last_invocation > clusters[latest].last_invocation {
                latest = index;
            }
        }
        let Some((before, after)) = worst else { return };
        let first_to_return =
            |cluster| calls_of(cluster).min_by_key(|&call_index| self.get_call(call_index).get_deadline());
        let first_begun_after = |cluster, time| {
            calls_of(cluster)
                .filter(|&call_index| self.get_call(call_index).invoked > time)
                .min_by_key(|&call_index| self.get_call(call_index).get_deadline())
        };
        let (is_initial, before, after) = (before == 0, &clusters[before], &clusters[after]);
        let mut witness = vec![first_to_return(after), first_begun_after(before, after.first_return)];
        if !is_initial {
            witness.extend([first_to_return(before), first_begun_after(after, before.first_return)]);
        }
        self.record_refutation(&witness.into_iter().flatten().collect_vec());
    }

    /// Returns the first acknowledged call that proves that the call at `call_index` took effect.
    fn find_proving_call(&self, call_index: u32) -> u32 {
        let (mut proof, mut pending) = (None::<u32>, vec![call_index]);
        while let Some(next) = pending.pop() {
            if self.get_call(next).returned.is_some() {
                proof =
                    proof.into_iter().chain([next]).min_by_key(|&call_index| self.get_call(call_index).get_deadline());
            } else if let Some(value) = self.get_call(next).op.get_written_value() {
                pending.extend(self.iter_observers(value).filter(|&observer| observer != call_index));
            }
        }
        proof.expect("a needed call is acknowledged, or was found by a needed one")
    }

    /// Stores `calls` as the refutation if their last return precedes that of the current refutation.
    fn record_refutation(&mut self, calls: &[u32]) {
        let witness = calls.iter().flat_map(|&call_index| [call_index, self.find_proving_call(call_index)]);
        let witness = witness.map(|call_index| call_index as usize).unique().collect_vec();
        let (time, culprit) = witness
            .iter()
            .filter_map(|&call_index| Some((self.calls[call_index].returned?, call_index)))
            .max()
            .expect("a proof is acknowledged");
        if self.refutation.as_ref().is_none_or(|(known, _)| time < *known) {
            self.refutation = Some((time, Refutation { culprit, witness }));
        }
    }
}
