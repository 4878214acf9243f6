//! Checks a model of your own: `cargo run -p splitvote-histories --example queue [FILE]`.
//!
//! The model is a queue that drops its oldest item when it is full. With no file, it checks a history in which the wrong item
//! is dropped.

use splitvote_histories::linearize::Sequential;
use splitvote_histories::{
    CustomModel, Error, History, HistoryModel, OperationValues, Report, Settings, Value, analyze_with_model,
};
use std::collections::VecDeque;

const CAPACITY: usize = 2;

const WRONG_DROP_HISTORY: &str = "
0 :invoke :enqueue :a
0 :ok     :enqueue :a
0 :invoke :enqueue :b
0 :ok     :enqueue :b
0 :invoke :enqueue :c
0 :ok     :enqueue :c
1 :invoke :dequeue nil
1 :ok     :dequeue :a
";

#[derive(PartialEq, Eq, Hash)]
enum Op {
    Enqueue(Value),
    /// A dequeue, with its result if it was acknowledged.
    Dequeue(Option<Value>),
}

struct BoundedQueue;

impl Sequential for BoundedQueue {
    type State = VecDeque<Value>;
    type Op = Op;

    fn initial(&self) -> VecDeque<Value> {
        VecDeque::new()
    }

    fn step(&self, items: &VecDeque<Value>, op: &Op) -> Option<VecDeque<Value>> {
        let mut items = items.clone();
        match op {
            Op::Enqueue(item) => {
                items.drain(..(items.len() + 1).saturating_sub(CAPACITY));
                items.push_back(item.clone());
                Some(items)
            }
            Op::Dequeue(result) => {
                let first = items.pop_front().unwrap_or(Value::Nil);
                result.as_ref().is_none_or(|result| *result == first).then_some(items)
            }
        }
    }
}

impl HistoryModel for BoundedQueue {
    fn decode_operation(&self, operation: OperationValues) -> Result<Op, String> {
        match &*operation.function {
            "enqueue" => Ok(Op::Enqueue(operation.input)),
            "dequeue" => Ok(Op::Dequeue(operation.output)),
            other => Err(format!("f must be enqueue or dequeue, got {other:?}")),
        }
    }

    fn describe_state(&self, items: &VecDeque<Value>) -> String {
        Value::List(items.iter().cloned().collect()).to_string()
    }
}

fn check_history(history: &History) -> Result<Report, Error> {
    analyze_with_model(history, &Settings::default(), &CustomModel::new(|_| Ok(BoundedQueue)))
}

fn main() -> Result<(), Error> {
    let report =
        check_history(&std::env::args().nth(1).map_or_else(|| History::parse(WRONG_DROP_HISTORY), History::open)?)?;
    println!("{}", report.verdict);
    report.anomalies.iter().for_each(|anomaly| println!("{}", anomaly.explanation));
    Ok(())
}

#[test]
fn only_the_wrong_drop_is_a_violation() {
    let check = |text: String| check_history(&History::parse(text).unwrap()).unwrap();
    assert!(check(WRONG_DROP_HISTORY.into()).anomalies[0].explanation.ends_with("leaves [:b :c]."));
    assert_eq!(check(WRONG_DROP_HISTORY.replace(":dequeue :a", ":dequeue :b")).verdict.to_string(), "valid");
}
