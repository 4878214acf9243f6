//! Generates valid histories of each workload. Operation `i` takes effect at time `10 i`, and overlaps about ten others.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};
use std::io::{Result, Write};

pub const MODELS: &str = "broadcast g-set pn-counter unique-ids echo kafka queue fifo-queue stack max-priority-queue mutable-set \
                      kv inc-register owner-aware-mutex reentrant-mutex comments sequential long-fork";

const MODEL_FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/inventory.lua");

const CLIENT_COUNT: u64 = 20;

/// The maximum time between an operation's effect and its invocation or completion.
const MAX_LATENCY: u64 = 99;

/// The number of times that a grow-only collection is read whole.
const FULL_READ_COUNT: u64 = 5;

/// `(f, input, output)`, with the values as EDN.
type Operation = (&'static str, String, String);

/// The state of whichever object a workload uses.
#[derive(Default)]
struct Object {
    list: VecDeque<u64>,
    set: BTreeSet<u64>,
    number: u64,
    text: String,
}

fn format_element(element: Option<u64>) -> String {
    element.map_or("nil".into(), |element| element.to_string())
}

impl Object {
    /// Applies operation `index` of `count` of the workload `model`.
    fn apply_operation(&mut self, model: &str, [index, count]: [u64; 2], rng: &mut ChaCha8Rng) -> Operation {
        let echo = |function, value: String| (function, value.clone(), value);
        let query = |function, output: String| (function, "nil".to_owned(), output);
        let (is_write, is_full_read) = (rng.random_bool(0.5), (index + 1).is_multiple_of(count / FULL_READ_COUNT));
        match model {
            "broadcast" | "g-set" | "comments" if is_full_read => query("read", format!("{:?}", self.list)),
            "broadcast" | "g-set" | "comments" => {
                self.list.push_back(index);
                echo(
                    match model {
                        "g-set" => "add",
                        "comments" => "write",
                        _ => "broadcast",
                    },
                    index.to_string(),
                )
            }
            "pn-counter" if index + 1 == count => query("read", format!("{} :final? true", self.number)),
            "pn-counter" | "inc-register" if !is_write => query("read", self.number.to_string()),
            "pn-counter" | "inc-register" => {
                self.number += 1;
                query("inc", self.number.to_string())
            }
            "unique-ids" => query("generate", format!("\"n{}-{index}\"", index % 5)),
            "echo" => ("echo", format!("\"text {index}\""), format!("{{:echo \"text {index}\"}}")),
            "queue" | "fifo-queue" | "stack" if is_write => {
                self.list.push_back(index);
                echo(if model == "stack" { "push" } else { "enq" }, index.to_string())
            }
            "queue" | "fifo-queue" => query("deq", format_element(self.list.pop_front())),
            "stack" => query("pop", format_element(self.list.pop_back())),
            "max-priority-queue" if is_write => {
                let element = rng.random_range(0..100) * count + index;
                self.set.insert(element);
                echo("insert", element.to_string())
            }
            "max-priority-queue" => query("poll", format_element(self.set.pop_last())),
            "mutable-set" => match (rng.random_range(0..3), self.list.len()) {
                (0, _) | (_, 0) => {
                    self.list.push_back(index);
                    ("insert", index.to_string(), "true".into())
                }
                (1, size) => {
                    ("remove", format_element(self.list.swap_remove_back(rng.random_range(0..size))), "true".into())
                }
                (_, size) => ("contains", self.list[rng.random_range(0..size)].to_string(), "true".into()),
            },
            "kv" => match rng.random_range(0..4) {
                0 => query("get", format!("{:?}", self.text)),
                1 => {
                    self.text.clear();
                    query("delete", "nil".into())
                }
                2 => echo("cas", format!("[{:?} \"{index}\"]", std::mem::replace(&mut self.text, index.to_string()))),
                _ => {
                    self.text = index.to_string();
                    echo("put", format!("{:?}", self.text))
                }
            },
            "model-file" => {
                let is_restock = is_write || self.number == 0;
                self.number = if is_restock { self.number + 1 } else { self.number - 1 };
                if is_restock { echo("restock", "1".into()) } else { ("reserve", "1".into(), "true".into()) }
            }
            "owner-aware-mutex" | "reentrant-mutex" => {
                let is_acquire = self.list.is_empty() || is_write && model == "reentrant-mutex" && self.list.len() < 3;
                self.number = if self.list.is_empty() { rng.random_range(0..5) } else { self.number };
                self.list.resize(if is_acquire { self.list.len() + 1 } else { self.list.len() - 1 }, 0);
                echo(if is_acquire { "acquire" } else { "release" }, self.number.to_string())
            }
            "sequential" if is_write => echo("write", index.to_string()),
            "sequential" => ("read", index.to_string(), format!("[{index} [nil \"{index}_1\" \"{index}_0\"]]")),
            "long-fork" if is_write => {
                self.number += 1;
                echo("write", format!("[[:w {} 1]]", self.number - 1))
            }
            "long-fork" => {
                let (first, result) = (self.number / 2 * 2, if self.number % 2 == 1 { "1" } else { "nil" });
                let format_steps = |result| format!("[[:r {first} {result}] [:r {} nil]]", first + 1);
                ("read", format_steps("nil"), format_steps(result))
            }
            "kafka" if index % CLIENT_COUNT > 0 => {
                self.list.push_back(index);
                let topic = index / 1000;
                ("send", format!("[[:send {topic} {index}]]"), format!("[[:send {topic} [{index} {index}]]]"))
            }
            "kafka" => {
                let topic = self.list.front().map_or(0, |first| first / 1000);
                let messages: String = self.list.drain(..).map(|offset| format!("[{offset} {offset}]")).collect();
                ("poll", "[[:poll]]".into(), format!("[[:poll {{{topic} [{messages}]}}]]"))
            }
            _ => panic!("no generator for the model {model}"),
        }
    }
}

/// Returns `(process, [start, end], operation)` for each of `count` operations of `model`.
fn generate_operations(model: &str, count: u64) -> impl Iterator<Item = (u64, [u64; 2], Operation)> {
    let (mut rng, mut object) = (ChaCha8Rng::seed_from_u64(count), Object::default());
    (0..count).map(move |index| {
        let [before, after] = [(); 2].map(|()| rng.random_range(1..=MAX_LATENCY));
        let instant = MAX_LATENCY + 10 * index;
        (
            index % CLIENT_COUNT,
            [instant - before, instant + after],
            object.apply_operation(model, [index, count], &mut rng),
        )
    })
}

/// Returns the option of `analyze` that selects `model`, which is one of [`MODELS`] or `model-file`.
pub fn format_model_option(model: &str) -> String {
    if model == "model-file" { format!("--model-file {MODEL_FILE}") } else { format!("--model {model}") }
}

/// Writes a Jepsen history in EDN.
pub fn write_history(file: &mut impl Write, model: &str, count: u64) -> Result<()> {
    let mut entries = BinaryHeap::new();
    for (index, (process, times, (function, input, output))) in generate_operations(model, count).enumerate() {
        for (time, (kind, value)) in times.into_iter().zip([("invoke", input), ("ok", output)]) {
            entries.push(Reverse((
                time,
                format!("{{:type :{kind}, :process {process}, :f :{function}, :value {value}}}\n"),
            )));
        }
        while entries.len() > if index as u64 + 1 == count { 0 } else { 100 } {
            file.write_all(entries.pop().expect("the heap is not empty").0.1.as_bytes())?;
        }
    }
    Ok(())
}

/// Writes a history of a container in fastlin's format, with the type `header`.
pub fn write_fastlin_history(file: &mut impl Write, (model, header): (&str, &str), count: u64) -> Result<()> {
    writeln!(file, "# {header}")?;
    generate_operations(model, count).try_for_each(|(_, [start, end], (function, input, output))| {
        let (function, value) =
            (function.replace("contains", "contains_true"), if input == "nil" { output } else { input });
        writeln!(file, "{function} {} {start} {end}", value.replace("nil", "-1"))
    })
}

/// Writes `count` causally consistent transactions of `session_count` sessions as Plume's text, one session after another.
pub fn write_plume_history(file: &mut impl Write, count: u64, session_count: u64) -> Result<()> {
    let (mut rng, mut sessions) = (ChaCha8Rng::seed_from_u64(count), BTreeMap::<u64, Vec<u8>>::new());
    let (mut registers, mut write_count) = (vec![0; 10_000], 0);
    for transaction in 0..count {
        let session = rng.random_range(0..session_count);
        for key in rand::seq::index::sample(&mut rng, registers.len(), 8) {
            let is_write = rng.random_bool(0.5);
            write_count += u64::from(is_write);
            registers[key] = if is_write { write_count } else { registers[key] };
            let kind = if is_write { 'w' } else { 'r' };
            writeln!(sessions.entry(session).or_default(), "{kind}({key},{},{session},{transaction})", registers[key])?;
        }
    }
    sessions.values().try_for_each(|events| file.write_all(events))
}
