//! The replica set as an actor system that the model checker can search.

pub(crate) mod actions;

use super::properties::{ObserverState, Property, Witness};
use super::{MemberActor, Message, ObserverEvent, ReadConcern, RequestKind, Settings};
use crate::config::topology::MemberKind;
use crate::mutation::Mutation;
use splitvote_checker::actors::System;
use strum::VariantArray;

/// The members and their observer.
pub type ReplicaSet = System<MemberActor<()>, ObserverState>;

/// Builds an unbounded system of `actors` with an observer, `properties` and every enabled witness.
pub(crate) fn build_observed_system(
    actors: impl Iterator<Item = MemberActor<()>>,
    observer: ObserverState,
    settings: &Settings,
    properties: &[Property],
) -> ReplicaSet {
    let mut system = System::with_observer(actors, observer);
    for &property in properties {
        system = if property.needs_observer() {
            system.always_observed(property.into(), move |members, observer| {
                property.find_violation(members, observer).is_none()
            })
        } else {
            let empty_state = ObserverState::default();
            system.always(property.into(), move |members| property.find_violation(members, &empty_state).is_none())
        };
    }
    let witnesses = Witness::VARIANTS.iter().filter(|witness| witness.is_enabled(settings));
    witnesses.fold(system, |system, &witness| add_witness(system, witness, settings))
}

/// Adds `witness` to the conditions that a search of `system` reports.
fn add_witness(system: ReplicaSet, witness: Witness, settings: &Settings) -> ReplicaSet {
    if let Some(condition) = witness.get_state_condition() {
        return system.sometimes(witness.into(), condition);
    }
    let has_multiple_electable =
        settings.topology.count_members(|kind| kind == MemberKind::Electable) > 1 || settings.can_reconfig();
    let read_waits_for_commit =
        settings.read_concern == ReadConcern::Linearizable && !settings.has_mutation(Mutation::LocalLinearizableRead);
    system.sometimes_event(witness.into(), move |observer, message| {
        let Message::Event(event) = message else { return false };
        match (witness, event) {
            (Witness::AcknowledgedWrite, ObserverEvent::Responded(waiter)) => waiter.request == RequestKind::Write,
            (Witness::Failover | Witness::ReadAfterFailover, _) if !has_multiple_electable => false,
            (Witness::Failover | Witness::ElectionAfterCommit, ObserverEvent::Elected(term)) => {
                observer.commits.iter().any(|commit| commit.term < *term)
            }
            (Witness::ElectionAfterWrite, ObserverEvent::Elected(term)) => {
                observer.acknowledged.iter().any(|write| write.term < *term)
            }
            (Witness::ServedRead | Witness::ReadAfterFailover, &ObserverEvent::Responded(waiter))
                if waiter.request == RequestKind::Read =>
            {
                let write = observer.find_write_before(waiter, read_waits_for_commit);
                write.is_some_and(|write| witness == Witness::ServedRead || write.term < waiter.optime.term)
            }
            (Witness::CommittedCopyRolledBack, ObserverEvent::RolledBack(entry)) => observer.is_committed(*entry),
            (Witness::Reconfig, ObserverEvent::Reconfigured { is_forced: false })
            | (Witness::ForcedReconfig, ObserverEvent::Reconfigured { is_forced: true })
            | (Witness::InitialSync, ObserverEvent::InitialSyncCompleted(_))
            | (Witness::TooStale, ObserverEvent::TooStale)
            | (Witness::Rollback, ObserverEvent::RolledBack(_))
            | (Witness::ChainedPull, ObserverEvent::ChainedPull)
            | (Witness::CatchUp, ObserverEvent::CaughtUp) => true,
            _ => false,
        }
    })
}
