//! The history variables that the sharding properties need.
//!
//! A shard acknowledges a write as it applies it, and the acknowledgement may arrive at once. So any later read may be
//! one that started after the acknowledgement.

use super::{Msg, ObserverEvent};
use crate::operation::ClientCall;
use crate::sharded_cluster::{Buckets, Layout, PreviousOwners, ShardingEvent, ShardingWitness};
use itertools::Itertools;
use splitvote_checker::actors::Observer;
use stateright::actor::Id;
use std::collections::BTreeSet;

/// The observer's history variables.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObserverState {
    /// The value of each key after the acknowledged writes.
    pub(super) values: Vec<Option<i32>>,
    /// `(session, txn_number)` of each acknowledged write.
    pub(super) applied: BTreeSet<(u8, u32)>,
    /// During a scatter read, two sets of keys: those that have had a document throughout the read, and those that have
    /// had one at any time during it.
    pub(super) scan: Option<[Buckets; 2]>,
    pub(super) previous_owners: PreviousOwners,
    pub(super) anomaly: Option<Anomaly>,
}

/// A client-visible anomaly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Anomaly {
    AppliedTwice(u8, ClientCall),
    /// A read returned a stale value: `(key, actual_value, expected_value)`.
    StaleRead(u32, Option<i32>, Option<i32>),
    Duplicated(u32),
    Missed(u8),
    Resurrected(u8),
}

impl ObserverState {
    pub(super) fn new(layout: &Layout) -> Self {
        let (applied, scan, previous_owners, anomaly) = Default::default();
        ObserverState { values: vec![Some(0); layout.buckets.into()], applied, scan, previous_owners, anomaly }
    }

    /// Returns whether `message`, which has not been observed yet, reaches `witness`.
    pub(super) fn is_witness(&self, witness: ShardingWitness, message: &Msg) -> bool {
        let (Msg::Event(seen), mut donors) = (message, self.previous_owners) else { return false };
        match (witness, seen) {
            (ShardingWitness::MigrationAfterWrite, ObserverEvent::Protocol(ShardingEvent::Committed(_)))
            | (ShardingWitness::ServedRead, ObserverEvent::Served(..)) => !self.applied.is_empty(),
            (ShardingWitness::RetryDeduplicated, ObserverEvent::Deduplicated) => true,
            (ShardingWitness::ScatterReadAfterMigration, ObserverEvent::Scanned(_)) => {
                donors != PreviousOwners::default()
            }
            (_, ObserverEvent::Protocol(event)) => donors.handle_event(*event) == Some(witness),
            _ => false,
        }
    }

    fn get_present_keys(&self) -> Buckets {
        self.values.iter().positions(Option::is_some).map(|key| key as u8).collect()
    }

    fn check_event(&mut self, event: &ObserverEvent) -> Option<Anomaly> {
        match *event {
            ObserverEvent::Protocol(protocol_event) => drop(self.previous_owners.handle_event(protocol_event)),
            ObserverEvent::Applied(session, number, call) if !self.applied.insert((session, number)) => {
                return Some(Anomaly::AppliedTwice(session, call));
            }
            ObserverEvent::Applied(_, _, call) => {
                self.values[call.get_key()? as usize] = call.get_written_value();
                let present = self.get_present_keys();
                self.scan = self
                    .scan
                    .map(|[always, ever]| [always.difference(always.difference(present)), ever.union(present)]);
            }
            ObserverEvent::Served(key, value) => {
                return Some(self.values[key as usize])
                    .filter(|&expected| expected != value)
                    .map(|expected| Anomaly::StaleRead(key, value, expected));
            }
            ObserverEvent::Deduplicated => {}
            ObserverEvent::ScanStarted => self.scan = Some([self.get_present_keys(); 2]),
            ObserverEvent::Scanned(ref keys) => {
                let ([always, ever], found) = (self.scan.take()?, keys.iter().map(|&key| key as u8).collect());
                let (missed, resurrected) =
                    (always.difference(found).iter().next(), found.difference(ever).iter().next());
                let duplicate = keys.iter().duplicates().next().copied();
                return duplicate
                    .map(Anomaly::Duplicated)
                    .or(missed.map(Anomaly::Missed))
                    .or(resurrected.map(Anomaly::Resurrected));
            }
        }
        None
    }
}

impl Observer<Msg> for ObserverState {
    fn observe_event(&mut self, _: Id, message: &Msg) {
        if let Msg::Event(event) = message {
            self.anomaly = self.check_event(event).or(self.anomaly);
        }
    }
}
