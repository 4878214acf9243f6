//! Collects the side effects of one protocol handler for the timing policy.

use super::{PeerMessage, PolicyIo, TimestampedPayload, get_cluster_time, get_wall_time_millis};
use crate::replica_set::{DurableState, EffectSink, Index, Message, ObserverEvent, OpTime, Oplog};
use crate::transactions::Timestamp;
use splitvote_checker::simulation::Clock;
use stateright::actor::Id;

/// Buffers a handler's events and its last message, which the policy may wrap with timing data.
/// Each earlier message is sent unwrapped, in order, so none is dropped and no allocation is needed.
pub(super) struct EffectBuffer<'a, P, T> {
    /// The last message so far, with its recipient.
    pub last_message: Option<(Id, Message<P>)>,
    pub io: &'a mut T,
    pub events: &'a mut Vec<ObserverEvent<OpTime>>,
    pub clock: &'a Clock,
    pub gossiped_time: &'a Timestamp,
}

/// Sends `message` to `recipient` with no timing data.
#[cold]
pub(super) fn send_unwrapped<P>(io: &mut impl PolicyIo<P>, (recipient, message): (Id, Message<P>)) {
    io.send_message(recipient, PeerMessage::Core(message));
}

impl<P: TimestampedPayload, T: PolicyIo<P>> EffectSink<P> for EffectBuffer<'_, P, T> {
    type Prefix = OpTime;

    fn get_prefix(oplog: &Oplog<P>, index: Index) -> OpTime {
        oplog.get_optime(index).expect("a prefix is in the oplog")
    }

    fn create_no_op(&self, oplog: &Oplog<P>) -> P {
        P::create_no_op(get_wall_time_millis(self.clock), get_cluster_time(oplog, *self.gossiped_time) + 1)
    }

    #[inline(always)]
    fn send_message(&mut self, recipient: Id, message: Message<P>) {
        if let Some(earlier) = self.last_message.replace((recipient, message)) {
            send_unwrapped(self.io, earlier);
        }
    }

    fn emit_event(&mut self, event: ObserverEvent<OpTime>) {
        self.events.push(event);
    }

    /// Does nothing, because [`Replica::discard_volatile_state`](super::Replica::discard_volatile_state) computes the same durable state without a copy
    /// at each flush.
    fn save_durable_state(&mut self, _: impl FnOnce() -> DurableState<P>) {}
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replica_set::Term;
    use crate::simulation::Event;
    use crate::simulation::document_store::OplogPayload;
    use crate::simulation::policy::PolicyTimer;
    use splitvote_checker::simulation::Micros;

    impl<P> PolicyIo<P> for Vec<(Id, PeerMessage<P>)> {
        fn send_message(&mut self, to: Id, message: PeerMessage<P>) {
            self.push((to, message));
        }

        fn set_timer(&mut self, timer: PolicyTimer, _: Micros, _: Micros) {
            panic!("the buffer set the timer {timer:?}")
        }

        fn emit_event(&mut self, event: Event) {
            panic!("the buffer emitted {event:?}")
        }
    }

    #[test]
    fn every_message_of_a_handler_is_sent_in_order_or_returned() {
        let messages = [1, 2, 3].map(|number| {
            (Id::from(number as usize), Message::<OplogPayload>::Vote { term: Term(number), rejection: None })
        });
        for count in 1..=messages.len() {
            let (mut sent, mut events, clock) = (Vec::new(), Vec::new(), Clock::default());
            let mut buffer = EffectBuffer {
                last_message: None,
                io: &mut sent,
                events: &mut events,
                clock: &clock,
                gossiped_time: &0,
            };
            messages[..count].iter().for_each(|(to, message)| buffer.send_message(*to, message.clone()));
            assert_eq!(buffer.last_message.as_ref(), Some(&messages[count - 1]));
            let earlier = messages[..count - 1].iter().map(|(to, message)| (*to, PeerMessage::Core(message.clone())));
            assert_eq!(sent, earlier.collect::<Vec<_>>());
        }
    }
}
