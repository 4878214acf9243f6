//! Applies an `Action` to a running simulation.

use super::{Payload, ProcessState, QueuedMessage, Simulator};
use crate::observer_id::OBSERVER;
use crate::simulation::{Action, InvariantMonitor, LinkState, Links, NEVER, RunError, Timed};
use stateright::actor::Id;
use std::mem;

impl<A: Timed, W: InvariantMonitor<A>> Simulator<'_, A, W> {
    /// Applies `action` at the current time. An action that does not apply, such as restarting a running actor, does
    /// nothing.
    pub fn apply_action<O: Clone + Into<A::Msg>>(&mut self, action: &Action<O>) -> Result<(), RunError> {
        self.run_catching_failures(|simulator| {
            match *action {
                Action::SetLinkState(links, ref link_state) => simulator.set_link_state(links, link_state),
                Action::Crash(actor) => simulator.crash_actor(actor),
                Action::Restart(actor) => simulator.restart_actor(actor),
                Action::Pause(actor) if !simulator.is_crashed(actor) => {
                    simulator.get_host_mut(actor).process_state = ProcessState::Paused
                }
                Action::Pause(_) => {}
                Action::Resume(actor) => simulator.resume_actor(actor),
                Action::Clock { actor, percent, ahead } => simulator.set_clock(actor, percent, ahead),
                Action::Command(to, ref command) => simulator.deliver_message(QueuedMessage {
                    from: *OBSERVER,
                    to,
                    payload: Payload::Message(command.clone().into()),
                }),
                Action::Heal => simulator.heal_faults(),
            }
            Ok(())
        })
    }

    fn set_link_state(&mut self, links: Links, link_state: &LinkState) {
        for (from, to) in links.iter() {
            self.network.set_link_state(from, to, link_state.clone());
            if *link_state == LinkState::Closed {
                self.notify_closed(to, from);
            }
            for message_key in self.buffered.remove(&(from, to)).unwrap_or_default() {
                if let Payload::Message(message) = self.messages.remove(message_key).payload {
                    self.send_message(from, to, message);
                }
            }
        }
    }

    fn crash_actor(&mut self, id: Id) {
        let host = &mut self.hosts[usize::from(id)];
        if mem::replace(&mut host.process_state, ProcessState::Crashed) != ProcessState::Crashed {
            host.timers.iter_mut().for_each(|slot| slot.deadline = NEVER);
            host.pending_choices.clear();
            host.inbox.drain(..).for_each(|message_key| drop(self.messages.remove(message_key)));
            self.run_handler(id, |actor, state, _| actor.on_crash(state.to_mut()));
            (0..self.actors.len()).for_each(|peer| self.send_reset(id, peer.into()));
        }
    }

    fn restart_actor(&mut self, id: Id) {
        if self.get_host_mut(id).process_state == ProcessState::Crashed {
            self.get_host_mut(id).process_state = ProcessState::Running;
            let saved = self.get_host_mut(id).saved.clone();
            self.run_handler(id, |actor, state, out| actor.on_restart(id, state.to_mut(), &saved, out));
        }
    }

    /// Resumes actor `id` if it is paused. Its queued messages are handled before its expired timers, so it handles
    /// them before it can detect the pause.
    fn resume_actor(&mut self, id: Id) {
        if self.get_host_mut(id).process_state == ProcessState::Paused {
            self.get_host_mut(id).process_state = ProcessState::Running;
            for message_key in mem::take(&mut self.get_host_mut(id).inbox) {
                self.event_queue.push_event(self.now, self.now, message_key as u32);
            }
            self.schedule_all_timers(id);
        }
    }

    fn set_clock(&mut self, id: Id, percent: u32, ahead: i64) {
        self.hosts[usize::from(id)].clock.set_skew(self.now, percent, ahead);
        self.schedule_all_timers(id);
    }

    fn schedule_all_timers(&mut self, id: Id) {
        (0..self.get_host_mut(id).timers.len()).for_each(|index| self.schedule_timer(id, index));
    }

    fn heal_faults(&mut self) {
        let all = (0..self.actors.len()).collect();
        self.set_link_state(Links { from: all, to: all, is_bidirectional: false }, &LinkState::Healthy);
        for id in all.iter() {
            self.set_clock(id, 100, 0);
            self.resume_actor(id);
            self.restart_actor(id);
        }
    }
}
