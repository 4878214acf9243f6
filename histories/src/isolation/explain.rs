//! Explains anomalies and cycles with the history's own line numbers and values.

use super::dependencies::Chain;
use super::level::{LEVELS, Level};
use super::search::Contradiction;
use super::transactions::{Step, Transactions};
use super::versions::NonCycleAnomaly;
use super::visibility::ForcedOrder;
use crate::graph::{Edge, EdgeKind, NONE};
use crate::{Anomaly, AnomalyKind, Dependency};
use foldhash::HashSet;
use itertools::Itertools;

/// The number of trailing elements of a list that an explanation shows.
const MAX_SHOWN_ELEMENTS: usize = 6;

/// The end of the explanation of a cycle that depends on an ambiguous read.
pub(super) const SOURCE_REMARK: &str =
    "\nThat assumes which write of a repeated value some reads observed. Every other choice has such a cycle too.";

impl Transactions<'_> {
    fn build_anomaly(
        &self,
        kind: AnomalyKind,
        level: Level,
        explanation: String,
        transactions: impl Iterator<Item = u32>,
    ) -> Anomaly {
        let evidence = |item| self.history.build_evidence(self.get_operation(item));
        let rules_out = LEVELS.iter().filter(|(_, item)| item.implies(level)).map(|&(name, _)| name).collect();
        Anomaly {
            rules_out,
            ..Anomaly::new(
                kind,
                explanation,
                transactions.filter(|&item| item != NONE).unique().map(evidence).collect(),
            )
        }
    }

    fn iter_steps_on_key(&self, transaction: u32, key: u32) -> impl DoubleEndedIterator<Item = Step<'_>> {
        self.iter_steps(transaction).filter(move |step| step.0 == key).map(|(_, step)| step)
    }

    fn iter_reads(&self, transaction: u32, key: u32) -> impl Iterator<Item = &[i64]> {
        self.iter_steps_on_key(transaction, key)
            .filter_map(|step| if let Step::Read(list) = step { Some(list) } else { None })
    }

    /// Formats the first and the last value that `transaction` wrote to `key`.
    fn format_writes(&self, transaction: u32, key: u32) -> [String; 2] {
        let writes = || self.iter_steps_on_key(transaction, key).filter_map(Step::get_written_value);
        [writes().next(), writes().next_back()]
            .map(|value| value.map(|value| self.decode_value(value).format_truncated()).unwrap_or_default())
    }

    /// Returns the index and the text of the last element of `list` that `writer` appended to `key`.
    fn find_last_element(&self, list: &[i64], writer: u32, key: u32) -> Option<(usize, String)> {
        let written: HashSet<_> = self.iter_steps_on_key(writer, key).filter_map(Step::get_written_value).collect();
        let index = list.iter().rposition(|value| written.contains(value))?;
        Some((index, self.decode_value(list[index]).format_truncated()))
    }

    /// Returns a value written by `from` and a later one written by `to`, as the longest list of `key` orders them.
    fn find_ordered_values(&self, [from, to]: [u32; 2], key: u32) -> Option<[String; 2]> {
        let readers = self.iter_accesses(key).map(|(reader, _)| reader).filter(|_| self.are_lists);
        let list = readers.flat_map(|reader| self.iter_reads(reader, key)).max_by_key(|list| list.len())?;
        let Some((index, later)) = self
            .find_last_element(list, to, key)
            .filter(|(index, _)| self.find_last_element(&list[..*index], from, key).is_some())
        else {
            let [_, unseen] = self.format_writes(to, key);
            return self.find_last_element(list, from, key).map(|(_, earlier)| [earlier, unseen]);
        };
        Some([self.find_last_element(&list[..index], from, key)?.1, later])
    }

    fn format_read(&self, list: &[i64]) -> String {
        let last = list[list.len().saturating_sub(MAX_SHOWN_ELEMENTS)..]
            .iter()
            .map(|&value| self.decode_value(value).format_truncated())
            .join(" ");
        match list.len() {
            length if self.are_lists => format!("[{}{last}]", if length > MAX_SHOWN_ELEMENTS { "... " } else { "" }),
            0 => "the initial value".into(),
            _ => last,
        }
    }

    fn get_write_verb(&self) -> &'static str {
        if self.are_lists { "appended" } else { "wrote" }
    }

    /// Cites the invocation of `transaction`, as in "on line 7" or "at 1.2500 s".
    fn cite_transaction(&self, transaction: u32) -> String {
        self.history.cite_entry(self.get_operation(transaction).offsets[0])
    }

    pub fn explain_non_cycle_anomaly(&self, anomaly: &NonCycleAnomaly) -> Anomaly {
        let (&NonCycleAnomaly { kind, reader, other, .. }, key, wrote) =
            (anomaly, self.format_key(anomaly.key), self.get_write_verb());
        let (citation, value) = (
            self.cite_transaction(reader),
            anomaly.value.map(|value| self.decode_value(value).format_truncated()).unwrap_or_default(),
        );
        let other_citation = if other == NONE { String::new() } else { self.cite_transaction(other) };
        let read =
            format!("The transaction {citation} read {value} {} key {key}", if self.are_lists { "in" } else { "from" });
        let explanation = match kind {
            AnomalyKind::GarbageRead => format!("{read}, which no transaction {wrote}."),
            AnomalyKind::G1a => format!("{read}, which only the failed transaction {other_citation} {wrote}."),
            AnomalyKind::G1b => format!(
                "{read}, but not the {} that the one {other_citation} {wrote} after that.",
                self.format_writes(other, anomaly.key)[1]
            ),
            AnomalyKind::LostWrite => format!(
                "The transaction {other_citation} appended {} to key {key}, and was acknowledged before the last read of that key began, {citation}. That read lacks it.",
                self.format_writes(other, anomaly.key)[0]
            ),
            AnomalyKind::FutureRead => format!("{read} before it {wrote} that itself."),
            AnomalyKind::DuplicateElements => {
                format!("{read} twice, although only the one {other_citation} appended it, once.")
            }
            AnomalyKind::ReorderedAppends => {
                format!("{read}, but not after all that the one {other_citation} had appended to that key first.")
            }
            AnomalyKind::IncompatibleOrder => {
                let ours = self
                    .iter_reads(reader, anomaly.key)
                    .find_map(|list| list.iter().position(|&item| Some(item) == anomaly.value))
                    .unwrap_or(0);
                let theirs =
                    self.iter_reads(other, anomaly.key).max_by_key(|list| list.len()).and_then(|list| list.get(ours));
                let theirs = theirs.map(|&value| self.decode_value(value).format_truncated()).unwrap_or_default();
                format!(
                    "{read} as element {}, where the one {other_citation} read {theirs}. A list only grows at its end.",
                    ours + 1
                )
            }
            AnomalyKind::LostUpdate => {
                let seen = self.format_read(self.iter_reads(other, anomaly.key).next().unwrap_or_default());
                let [ours, theirs] = [reader, other].map(|item| self.format_writes(item, anomaly.key)[1].clone());
                format!(
                    "The transactions {other_citation} and {citation} both saw one state of key {key} (the first read {seen}), \
                     and {wrote} {theirs} and {ours}. Both committed, and neither saw the other."
                )
            }
            _ => {
                let describe_step = |step| match step {
                    Step::Write(value) => format!("{wrote} {}", self.decode_value(value).format_truncated()),
                    Step::Read(list) => format!("read {}", self.format_read(list)),
                };
                let steps = self.iter_steps_on_key(reader, anomaly.key).take(20).map(describe_step).join(", then ");
                format!(
                    "On key {key}, the transaction {citation} {steps}. No one snapshot with its own writes gives those reads."
                )
            }
        };
        Anomaly {
            key: Some(key),
            ..self.build_anomaly(kind, anomaly.get_weakest_level(), explanation, [reader, other].into_iter())
        }
    }

    fn describe_edge(&self, &Edge { from, to, cause, kind }: &Edge, [a, b]: [String; 2]) -> Dependency {
        let (wrote, key) = (self.get_write_verb(), (cause != NONE).then(|| self.format_key(cause)));
        let (name, [_, earlier], [later, last]) =
            (key.clone().unwrap_or_default(), self.format_writes(from, cause), self.format_writes(to, cause));
        let (kind, explanation) = match kind {
            EdgeKind::Ww if !self.are_lists => {
                let seen = self.iter_reads(to, cause).find_map(|value| self.find_last_element(value, from, cause));
                (
                    "ww",
                    format!(
                        "{a} wrote {} to key {name}, and {b} read that before it wrote {last}.",
                        seen.map_or(earlier, |item| item.1)
                    ),
                )
            }
            EdgeKind::Ww | EdgeKind::WwIfClean | EdgeKind::WwForced => {
                let [earlier, later] = self.find_ordered_values([from, to], cause).unwrap_or([earlier, later]);
                ("ww", format!("{a} {wrote} {earlier} to key {name} before {b} {wrote} {later}."))
            }
            EdgeKind::Wr => {
                let seen = self
                    .iter_reads(to, cause)
                    .find_map(|list| self.find_last_element(list, from, cause))
                    .map_or(earlier, |item| item.1);
                ("wr", format!("{a} {wrote} {seen} to key {name}, and {b} saw that."))
            }
            EdgeKind::Rw => {
                let reads =
                    self.iter_reads(from, cause).min_by_key(|list| self.find_last_element(list, to, cause).is_some());
                let seen = self.format_read(reads.unwrap_or_default());
                ("rw", format!("{a} read {seen} from key {name}, and so missed the {last} that {b} {wrote}."))
            }
            EdgeKind::Process => ("process", format!("{a} came before {b} in one process.")),
            EdgeKind::Realtime => (
                "realtime",
                format!(
                    "{a} was acknowledged {}, before {b} began.",
                    self.history.cite_entry(self.get_operation(from).offsets[1])
                ),
            ),
        };
        Dependency { from: self.get_line_number(from), to: self.get_line_number(to), kind, key, explanation }
    }

    /// Builds the anomaly for `cycle`. Its explanation has a sentence for each edge, followed by `remarks`.
    fn build_cycle_anomaly(&self, cycle: &[Edge], level: Level, remarks: impl Iterator<Item = String>) -> Anomaly {
        let first = cycle.iter().position_min_by_key(|link| link.from).unwrap_or(0);
        let links = cycle[first..].iter().chain(&cycle[..first]).enumerate();
        let name = |index: usize, item| {
            format!("T{} ({})", index % cycle.len() + 1, self.cite_transaction(item).trim_start_matches("on "))
        };
        let edges = links
            .map(|(index, link)| self.describe_edge(link, [name(index, link.from), name(index + 1, link.to)]))
            .collect_vec();
        let sentences =
            edges.iter().map(|edge| edge.explanation.clone()).chain(["So T1 would have to come before itself.".into()]);
        let anomaly = self.build_anomaly(
            level.classify_cycle(cycle),
            level,
            sentences.chain(remarks).join("\n"),
            cycle.iter().map(|link| link.from),
        );
        Anomaly { cycle: edges, ..anomaly }
    }

    pub fn explain_cycle(&self, cycle: &[Edge], level: Level) -> Anomaly {
        let forced = cycle.iter().filter(|edge| edge.kind == EdgeKind::WwForced).map(|edge| {
            let ([_, value], key) = (self.format_writes(edge.from, edge.cause), self.format_key(edge.cause));
            format!("Key {key} had {value} first, since each write up to that one read the one before, from the start.")
        });
        self.build_cycle_anomaly(cycle, level, forced)
    }

    /// Explains `cycle`. Each of `causes` is a write order in it, and the path by which its reader observed the earlier write.
    pub fn explain_observations(
        &self,
        (kind, level): (AnomalyKind, Level),
        cycle: &[Edge],
        causes: &[(ForcedOrder, Vec<Edge>)],
    ) -> Anomaly {
        let remarks = causes.iter().map(|&(ForcedOrder { key, earlier, later, reader }, ref path)| {
            let [[_, earlier_value], [_, later_value]] = [earlier, later].map(|writer| self.format_writes(writer, key));
            let name = |transaction| format!("the transaction {}", self.cite_transaction(transaction));
            let mut steps = path.iter().map(|edge| self.describe_edge(edge, [edge.from, edge.to].map(name)).explanation);
            format!(
                "Key {} had {earlier_value} before {later_value}, since {} read {later_value} although it had observed {}: {}",
                self.format_key(key), name(reader), name(earlier), steps.join(" ")
            )
        });
        let Anomaly { explanation, cycle: edges, .. } = self.build_cycle_anomaly(cycle, level, remarks);
        let observers = causes.iter().flat_map(|(_, path)| path).map(|edge| edge.to);
        Anomaly {
            cycle: edges,
            ..self.build_anomaly(kind, level, explanation, cycle.iter().map(|edge| edge.from).chain(observers))
        }
    }

    pub fn explain_contradiction(
        &self,
        Contradiction { level, cycle, forced, is_ambiguous }: &Contradiction,
    ) -> Anomaly {
        let remarks = forced.iter().map(|([Chain { key, tail, .. }, Chain { head, .. }], other)| {
            let ([_, earlier], [later, _]) = (self.format_writes(*tail, *key), self.format_writes(*head, *key));
            let cause = match &other[..] {
                [] => "every choice that goes with the other order ends in a cycle".into(),
                links => format!(
                    "the other order makes a cycle of the transactions {}",
                    links.iter().map(|edge| self.cite_transaction(edge.from)).join(", ")
                ),
            };
            format!("Key {} had {earlier} before {later}, since {cause}.", self.format_key(*key))
        });
        let mut anomaly = self.build_cycle_anomaly(cycle, *level, remarks);
        anomaly.explanation += if *is_ambiguous { SOURCE_REMARK } else { "" };
        anomaly
    }
}
