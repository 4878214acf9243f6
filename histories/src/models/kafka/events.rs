//! Parses the sends, polls and assignments of a Kafka history.

use crate::history::parse::entry::Function;
use crate::key_history::{KeyHistory, ValueInterner};
use crate::{Error, Operation, Outcome, Value};
use std::ops::Range;

/// A message as one operation reports it.
#[derive(Clone, Copy)]
pub(super) struct Message {
    pub topic: u32,
    /// The offset, which is unknown for a send without an acknowledgement.
    pub offset: Option<i64>,
    pub value: u32,
}

pub(super) enum Event {
    Send(Message),
    /// The messages that one poll returned for one topic, as a range of `Events::polled`.
    Poll(Range<u32>),
    /// The start of a successful poll.
    PollStart,
    /// An assignment that may have taken effect.
    Assign {
        topics: Box<[u32]>,
        is_from_beginning: bool,
        has_text_topics: bool,
    },
}

#[derive(Default)]
pub(super) struct Events<'a> {
    pub topics: ValueInterner,
    pub values: ValueInterner,
    /// Each event with its operation, in the order of the invocations.
    pub events: Vec<(&'a Operation, Event)>,
    pub polled: Vec<Message>,
    /// Whether consumers subscribe, so that a rebalance may move their positions.
    pub has_subscriptions: bool,
    /// Whether sends name their topics with strings.
    pub has_text_topics: bool,
}

impl<'a> Events<'a> {
    pub fn from_history(key: &KeyHistory<'a>) -> Result<Self, Error> {
        let mut events = Events::default();
        for operation in key.iter().filter(|operation| operation.function != Function::Other) {
            events.has_subscriptions |= operation.function == Function::Subscribe;
            let value =
                if operation.outcome == Outcome::Ok { key.get_output(operation)? } else { key.get_input(operation)? };
            let parsed = match (operation.function, value.as_items()) {
                (Function::Assign | Function::Subscribe, _) if key.has_failed(operation) => Some(()),
                (Function::Assign | Function::Subscribe, topics) => topics.map(|topics| {
                    let has_text_topics = topics.iter().all(|topic| topic.name().is_some());
                    let topics = topics.iter().map(|topic| events.intern_topic(topic)).collect();
                    let is_from_beginning =
                        key.history.get_field(operation, "seek-to-beginning?") == Some(Value::Bool(true));
                    events.events.push((operation, Event::Assign { topics, is_from_beginning, has_text_topics }));
                }),
                (_, steps) => {
                    steps.and_then(|steps| steps.iter().try_for_each(|step| events.add_step(operation, step)))
                }
            };
            let expected = "a list of topics, or of [send key [offset value]] and [poll {key [[offset value] ...]}]";
            parsed.ok_or_else(|| key.build_type_error(operation, expected, &value))?;
        }
        Ok(events)
    }

    /// Returns the id of a topic. The keys of a JSON object are strings, so `"1"` and `1` are the same topic.
    fn intern_topic(&mut self, topic: &Value) -> u32 {
        self.topics.intern(topic.name().and_then(|name| name.parse().ok()).map_or_else(|| topic.clone(), Value::Int))
    }

    /// Parses `[offset value]`.
    fn parse_message(&mut self, topic: u32, pair: &Value) -> Option<Message> {
        let (offset, value) = match pair.as_pair()? {
            [Value::Int(offset), value] => (Some(*offset), value),
            [Value::Nil, value] => (None, value),
            _ => return None,
        };
        Some(Message { topic, offset, value: self.values.intern(value.clone()) })
    }

    fn add_step(&mut self, operation: &'a Operation, step: &Value) -> Option<()> {
        let (name, arguments) = step.as_items()?.split_first()?;
        match (name.name()?, arguments, operation.outcome == Outcome::Ok) {
            ("send", [topic, value], is_ok) => {
                self.has_text_topics |= topic.name().is_some();
                let topic = self.intern_topic(topic);
                let message = is_ok.then(|| self.parse_message(topic, value)).flatten();
                let message = message.unwrap_or_else(|| Message {
                    topic,
                    offset: None,
                    value: self.values.intern(value.clone()),
                });
                self.events.push((operation, Event::Send(message)));
            }
            ("poll", _, false) => {}
            ("poll", [] | [Value::Nil], true) => self.events.push((operation, Event::PollStart)),
            ("poll", [Value::Map(topics)], true) => {
                self.events.push((operation, Event::PollStart));
                for (topic, pairs) in topics.iter().filter(|(_, pairs)| *pairs != Value::Nil) {
                    let (topic, start) = (self.intern_topic(topic), self.polled.len() as u32);
                    for pair in pairs.as_items()? {
                        let message = self.parse_message(topic, pair).filter(|message| message.offset.is_some())?;
                        self.polled.push(message);
                    }
                    let range = start..self.polled.len() as u32;
                    self.events.extend((!range.is_empty()).then_some((operation, Event::Poll(range))));
                }
            }
            _ => return None,
        }
        Some(())
    }

    pub fn get_polled(&self, range: &Range<u32>) -> &[Message] {
        &self.polled[range.start as usize..range.end as usize]
    }
}
