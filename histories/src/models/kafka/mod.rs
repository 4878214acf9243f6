//! Checks the `kafka` workload of Maelstrom and Jepsen: logs whose messages have offsets, with consumers that poll them.
//!
//! Offsets may have gaps. Cycles between transactions are not checked.

mod events;

use crate::coverage::{Access, Coverage};
use crate::key_history::{KeyHistory, KeyResult};
use crate::{Anomaly, AnomalyKind, Error, Operation, Outcome};
use events::{Event, Events, Message};
use foldhash::HashMap;
use itertools::Itertools;
use std::collections::BTreeMap;

/// All that is known about one value of one topic.
#[derive(Clone, Copy, Default)]
struct Record<'a> {
    /// The send, or one that did not fail if there are several.
    send: Option<&'a Operation>,
    send_count: u32,
    /// The first poll to complete with the value.
    first_poll: Option<&'a Operation>,
    /// The first offset that was reported, with the operation that reported it.
    position: Option<(i64, &'a Operation)>,
}

#[derive(Default)]
struct Topic<'a> {
    records: HashMap<u32, Record<'a>>,
    /// The value at each offset, with the first operation that reported it.
    log: HashMap<i64, (u32, &'a Operation)>,
    /// The keys of `log`, sorted.
    offsets: Vec<i64>,
    highest_poll: Option<(i64, &'a Operation)>,
    /// The latest assignment from the beginning after which a poll found nothing more, and that poll.
    complete_read: Option<[&'a Operation; 2]>,
}

struct KafkaChecker<'a> {
    key: &'a KeyHistory<'a>,
    events: &'a Events<'a>,
    topics: Vec<Topic<'a>>,
    /// The first anomaly of each kind, with the count of all.
    anomalies: BTreeMap<AnomalyKind, Anomaly>,
}

pub(super) fn check_kafka(key: &KeyHistory) -> Result<KeyResult, Error> {
    let events = Events::from_history(key)?;
    let topics = std::iter::repeat_with(Topic::default).take(events.topics.values.len()).collect();
    let mut checker = KafkaChecker { key, events: &events, topics, anomalies: BTreeMap::new() };
    checker.build_logs()?;
    checker.check_process_orders();
    let unread_count = checker.check_deliveries();
    let accesses = events.events.iter().filter_map(|(operation, event)| match event {
        Event::Send(message) => Some((message.topic, (*operation, Access::Write))),
        Event::Poll(range) => Some((events.get_polled(range)[0].topic, (*operation, Access::Read))),
        _ => None,
    });
    let coverage =
        accesses.into_group_map().values().map(|accesses| Coverage::measure_key(accesses.iter().copied())).sum();
    let note = (unread_count > 0).then(|| {
        format!("Not tested: acknowledged messages at the end of a log that no poll reached: {unread_count}.")
    });
    Ok(KeyResult { note, ..KeyResult::from_anomalies(checker.anomalies.into_values(), coverage) })
}

impl<'a> KafkaChecker<'a> {
    /// Counts an anomaly of `topic`. For the first of its kind, `explain` gets the lines of `operations`.
    fn add_anomaly<const N: usize>(
        &mut self,
        (kind, topic): (AnomalyKind, u32),
        operations: [&Operation; N],
        explain: impl FnOnce([usize; N]) -> String,
    ) {
        self.anomalies.entry(kind).and_modify(|anomaly| anomaly.count += 1).or_insert_with(|| {
            let explanation = explain(operations.map(|operation| self.key.get_completion_line(operation)));
            let key = Some(self.events.topics.get_value(topic).format_truncated());
            Anomaly { key, ..self.key.build_anomaly(kind, explanation, operations) }
        });
    }

    /// Records the offset of `message`, and checks that offsets and values correspond.
    fn add_position(&mut self, operation: &'a Operation, Message { topic, offset, value }: Message) {
        let (Some(offset), events) = (offset, self.events) else { return };
        let format_value = |value| events.values.get_value(value).format_truncated();
        let state = &mut self.topics[topic as usize];
        let (other_value, other_operation) = *state.log.entry(offset).or_insert((value, operation));
        let is_new_position = std::ptr::eq(other_operation, operation);
        let (other_offset, first_operation) =
            *state.records.entry(value).or_default().position.get_or_insert((offset, operation));
        if other_value != value {
            self.add_anomaly(
                (AnomalyKind::InconsistentOffsets, topic),
                [other_operation, operation],
                |[first, second]| {
                    format!(
                        "Offset {offset} has {} on line {first}, but {} on line {second}.",
                        format_value(other_value),
                        format_value(value)
                    )
                },
            );
        } else if other_offset != offset && is_new_position {
            self.add_anomaly((AnomalyKind::Duplicate, topic), [first_operation, operation], |[first, second]| {
                let value = format_value(value);
                format!("{value} was sent once, but has offset {other_offset} on line {first} and offset {offset} on line {second}.")
            });
        }
    }

    fn build_logs(&mut self) -> Result<(), Error> {
        for &(operation, ref event) in &self.events.events {
            match event {
                &Event::Send(message) => {
                    let record = self.topics[message.topic as usize].records.entry(message.value).or_default();
                    record.send_count += u32::from(!self.key.has_failed(operation));
                    if let (2, Some(earlier)) = (record.send_count, record.send) {
                        let line = self.key.history.get_line_number(earlier.offsets[0]);
                        let cause = format!(
                            "this sends the same value to the same key as line {line}, but each must be unique"
                        );
                        return Err(self.key.history.build_error_at(operation.offsets[0], cause));
                    }
                    record.send = record.send.filter(|_| self.key.has_failed(operation)).or(Some(operation));
                    self.add_position(operation, message);
                }
                Event::Poll(range) => {
                    for &message in self.events.get_polled(range) {
                        let topic = &mut self.topics[message.topic as usize];
                        let first_poll = &mut topic.records.entry(message.value).or_default().first_poll;
                        *first_poll =
                            first_poll.filter(|first| first.offsets[1] < operation.offsets[1]).or(Some(operation));
                        if message.offset > topic.highest_poll.map(|(offset, _)| offset) {
                            topic.highest_poll = message.offset.zip(Some(operation));
                        }
                        self.add_position(operation, message);
                    }
                }
                Event::PollStart | Event::Assign { .. } => {}
            }
        }
        self.topics.iter_mut().for_each(|topic| topic.offsets = topic.log.keys().copied().sorted_unstable().collect());
        Ok(())
    }

    /// Checks that a consumer gets the message at `offset` directly after that at `previous_offset`.
    fn check_adjacent_polls(
        &mut self,
        topic: u32,
        (previous_offset, previous): (i64, &Operation),
        (offset, poll): (i64, &Operation),
    ) {
        if offset <= previous_offset {
            return self.add_anomaly((AnomalyKind::NonmonotonicPoll, topic), [previous, poll], |[first, second]| {
                format!("One consumer got offset {previous_offset} on line {first}, and then offset {offset} on line {second}.")
            });
        }
        let Topic { offsets, log, .. } = &self.topics[topic as usize];
        let next = if offset - 1 == previous_offset {
            offset
        } else {
            offsets[offsets.partition_point(|&other| other <= previous_offset)]
        };
        if next < offset {
            self.add_anomaly((AnomalyKind::PollSkip, topic), [previous, poll, log[&next].1], |[first, second, third]| {
                format!("One consumer got offset {previous_offset} on line {first} and offset {offset} on line {second}, but not offset {next}, which line {third} shows.")
            });
        }
    }

    /// Checks that each process sends and polls in the order of the offsets, and finds the topics that were read to their end.
    fn check_process_orders(&mut self) {
        #[derive(Default)]
        struct Client<'a> {
            sends: HashMap<u32, (i64, &'a Operation)>,
            polls: HashMap<u32, (i64, &'a Operation)>,
            /// The last assignment and its topics, if that was from the beginning.
            restart: Option<(&'a Operation, &'a [u32])>,
        }
        let (mut clients, events) = (HashMap::<u32, Client>::default(), self.events);
        for (index, &(operation, ref event)) in events.events.iter().enumerate() {
            let client = clients.entry(operation.process).or_default();
            match event {
                &Event::Send(Message { topic, offset: Some(offset), .. }) => {
                    if let Some((previous_offset, previous)) = client.sends.insert(topic, (offset, operation))
                        && offset < previous_offset
                    {
                        self.add_anomaly((AnomalyKind::NonmonotonicSend, topic), [previous, operation], |[first, second]| {
                            format!("One producer's message got offset {previous_offset} on line {first}, and its next got offset {offset} on line {second}.")
                        });
                    }
                }
                Event::Send(_) => {}
                Event::Assign { topics, is_from_beginning, has_text_topics } => {
                    // Maelstrom 0.2 assigns the number 1 for the topic "1" before its final polls, which then find nothing.
                    let names_sent_topics = *has_text_topics == events.has_text_topics;
                    client.polls.retain(|topic, _| !is_from_beginning && topics.contains(topic));
                    client.restart = (*is_from_beginning && names_sent_topics && operation.outcome == Outcome::Ok)
                        .then_some((operation, topics));
                }
                Event::PollStart => {
                    let is_empty = !matches!(events.events.get(index + 1), Some((_, Event::Poll(_))));
                    for &topic in client.restart.filter(|_| is_empty).map_or(&[][..], |(_, topics)| topics) {
                        self.topics[topic as usize].complete_read =
                            client.restart.map(|(assign, _)| [assign, operation]);
                    }
                }
                Event::Poll(range) => {
                    let messages = events.get_polled(range);
                    let (topic, mut offsets) =
                        (messages[0].topic, messages.iter().filter_map(|message| message.offset.zip(Some(operation))));
                    let previous =
                        client.polls.insert(topic, offsets.clone().next_back().expect("a poll event has a message"));
                    let previous = previous
                        .filter(|&(_, previous)| !events.has_subscriptions || std::ptr::eq(previous, operation));
                    previous
                        .into_iter()
                        .chain(&mut offsets)
                        .tuple_windows()
                        .for_each(|(first, second)| self.check_adjacent_polls(topic, first, second));
                }
            }
        }
    }

    /// Checks that what was polled was sent, and the reverse. Returns the number of messages that no poll had to return.
    fn check_deliveries(&mut self) -> usize {
        let (mut unread_count, events) = (0, self.events);
        for (state, topic) in std::mem::take(&mut self.topics).into_iter().zip(0..) {
            let is_early = |record: &Record| {
                record.send.zip(record.first_poll).is_some_and(|(send, poll)| poll.offsets[1] < send.offsets[0])
            };
            let is_suspect =
                |record: &Record| record.first_poll.is_none() || record.send_count == 0 || is_early(record);
            for (value, record) in
                state.records.into_iter().filter(|(_, record)| is_suspect(record)).sorted_by_key(|&(value, _)| value)
            {
                let value = events.values.get_value(value).format_truncated();
                let offset = record.position.map(|(offset, _)| offset);
                match (
                    record.send.filter(|_| !is_early(&record)),
                    record.first_poll,
                    state.highest_poll,
                    state.complete_read,
                ) {
                    (None, Some(poll), ..) => {
                        self.add_anomaly((AnomalyKind::NeverWrittenRead, topic), [poll], |[line]| {
                            format!("The poll on line {line} returned {value}, which had not been sent to this key.")
                        })
                    }
                    (Some(send), Some(poll), ..) => {
                        self.add_anomaly((AnomalyKind::FailedWriteRead, topic), [send, poll], |[first, second]| {
                            format!(
                                "The poll on line {second} returned {value}, although its send failed on line {first}."
                            )
                        })
                    }
                    (Some(send), None, ..) if send.outcome != Outcome::Ok => {}
                    (Some(send), None, Some((highest, poll)), _) if offset.is_some_and(|offset| offset <= highest) => {
                        self.add_anomaly((AnomalyKind::LostWrite, topic), [send, poll], |[first, second]| {
                            format!("{value} was acknowledged on line {first} and never polled, although the poll on line {second} reached offset {highest}.")
                        });
                    }
                    (Some(send), None, _, Some([assign, poll])) if send.offsets[1] < assign.offsets[0] => {
                        self.add_anomaly((AnomalyKind::LostWrite, topic), [send, assign, poll], |[first, second, third]| {
                            format!("{value} was acknowledged on line {first} and never polled, although a consumer started from the beginning on line {second} and found nothing more on line {third}.")
                        });
                    }
                    _ => unread_count += 1,
                }
            }
        }
        unread_count
    }
}
