//! Replays an untimed script of actors, one handler call at a time. Any number of messages may be delayed.

use super::actor_steps::{Wording, name_step};
use crate::actors::{Checkable, HISTORY_IS_VALID, Input, OBSERVER, Observer, System, SystemState};
use crate::limits::LimitMonitor;
use crate::trace::{TraceReport, Violation, find_step};
use crate::{NetworkKind, StopReason, panics};
use itertools::Itertools;
use stateright::actor::{Envelope, Id};
use std::collections::HashSet;

/// The messages that have been sent and can still arrive, oldest first.
struct InFlight<Msg> {
    network: NetworkKind,
    /// Each message, and whether a later one on its FIFO link may skip it, because its sender has crashed since.
    messages: Vec<(Envelope<Msg>, bool)>,
}

impl<Msg> InFlight<Msg> {
    fn list_deliverable(&self) -> Vec<usize> {
        let mut blocked_links = HashSet::new();
        let is_deliverable = |(envelope, is_skippable): &(Envelope<Msg>, bool)| {
            let link = (envelope.src, envelope.dst);
            self.network != NetworkKind::Fifo
                || if *is_skippable { !blocked_links.contains(&link) } else { blocked_links.insert(link) }
        };
        self.messages.iter().positions(is_deliverable).collect()
    }

    fn deliver_message(&mut self, index: usize) {
        if self.network != NetworkKind::Duplicating {
            let (Envelope { src, dst, .. }, _) = self.messages.remove(index);
            if self.network == NetworkKind::Fifo {
                self.messages
                    .extract_if(..index, |(earlier, _)| (earlier.src, earlier.dst) == (src, dst))
                    .for_each(drop);
            }
        }
    }

    fn crash_actor(&mut self, actor: Id) {
        if self.network == NetworkKind::Fifo {
            self.messages.retain(|(envelope, _)| envelope.dst != actor);
            self.messages.iter_mut().for_each(|(envelope, is_skippable)| *is_skippable |= envelope.src == actor);
        }
    }
}

fn find_violation<A: Checkable, O: Observer<A::Msg>>(
    system: &System<A, O>,
    state: &SystemState<A, O>,
) -> Option<Violation> {
    let violation = panics::catch_panic(|| {
        let mut violation = Violation::from_property(system.find_violations(state).first()?);
        if violation.property == HISTORY_IS_VALID {
            violation.explanation =
                state.observer().check_history().and_then(|check| check.anomaly).unwrap_or(violation.explanation);
        }
        Some(violation)
    });
    violation.unwrap_or_else(|error| Some(Violation::from_panic(&error)))
}

pub(super) fn replay_steps<A: Checkable, O: Observer<A::Msg>>(
    system: &System<A, O>,
    wording: &Wording<A>,
    steps: &[String],
    monitor: &LimitMonitor,
) -> Result<TraceReport, StopReason> {
    let mut state = system.build_initial_state();
    let mut builder = wording.start_trace(state.states().into_iter());
    let mut in_flight = InFlight { network: system.network, messages: Vec::new() };
    builder.trace.violation = find_violation(system, &state);
    for (saved, number) in steps.iter().zip(1..) {
        monitor.poll_limits()?;
        if builder.trace.violation.is_some() {
            break;
        }
        let deliverable = in_flight.list_deliverable();
        let envelopes = deliverable.iter().map(|&index| &in_flight.messages[index].0);
        let mut inputs = envelopes.map(|envelope| (envelope.dst, Input::from_envelope(envelope))).collect_vec();
        inputs.extend(system.list_actions(&state));
        let names = inputs.iter().map(|(actor, input)| name_step(*actor, input)).collect_vec();
        let Ok(index) =
            find_step(saved, number, &names).map_err(|divergence| builder.trace.divergence = Some(divergence))
        else {
            break;
        };
        let (actor, input) = inputs.swap_remove(index);
        match deliverable.get(index) {
            Some(&message_index) => in_flight.deliver_message(message_index),
            None if input == Input::Crash => in_flight.crash_actor(actor),
            None => {}
        }
        wording.begin_step(&mut builder, None, actor, &input);
        builder.trace.violation = match system.handle_input(&mut state, actor, &input) {
            Err(error) => Some(Violation::from_panic(&error)),
            Ok(output) => {
                builder.set_state((wording.describe_state)(state.states()[usize::from(actor)]));
                let messages = output.sent.iter().map(|sent| (sent.dst, &sent.msg));
                for (to, message) in messages.chain(output.events.iter().map(|event| (*OBSERVER, event))) {
                    builder.add_message([actor, to], (wording.describe_message)(message));
                }
                in_flight.messages.extend(output.sent.into_iter().map(|sent| (sent, false)));
                find_violation(system, &state)
            }
        };
    }
    builder.trace.history =
        panics::catch_panic(|| state.observer().check_history()).ok().flatten().map(|check| check.text);
    Ok(builder.finish_trace())
}
