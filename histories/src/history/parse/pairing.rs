//! Joins each invocation to its completion, and separates the nemesis from the clients.

use super::dialect::Dialect;
use super::entry::{Entry, EntryType, Function, Process};
use super::order_check::OrderCheck;
use super::scanner::{ScanResult, Scanner, build_syntax_error};
use crate::history::Timing;
use crate::{Operation, Outcome, Value};
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};

/// The id of the process that entries without a `:process` belong to. A process number is its own
/// id, and named processes get the ids after this one.
const ANONYMOUS_PROCESS: u32 = 1 << 31;

const MISSING_INVOCATION_MESSAGE: &str = "this completion has no invocation: its process has no operation open";

pub(super) struct Pairing<'a> {
    text: &'a str,
    dialect: Dialect,
    /// The index in `operations` of each process's open operation.
    open_operations: HashMap<u32, usize>,
    process_names: IndexSet<Value, RandomState>,
    /// The name of each process that is named like a nemesis but invoked a client's function, by id.
    nemesis_named_clients: IndexMap<u32, Value, RandomState>,
    operations: Vec<Operation>,
    nemesis_offsets: Vec<usize>,
    abandoned_count: usize,
    order_check: OrderCheck,
    /// Whether the first entry of a client is a completion, so that no entry may be an invocation.
    has_only_completions: bool,
}

/// The entries of a whole file, paired.
pub(super) struct PairedEntries {
    /// The clients' operations, in the order of their invocations.
    pub operations: Vec<Operation>,
    pub nemesis_offsets: Vec<usize>,
    /// The offsets of two entries whose `:time` contradicts their order in the file.
    pub order_conflict: Option<[usize; 2]>,
    pub notes: Vec<String>,
    pub timing: Timing,
}

impl<'a> Pairing<'a> {
    pub fn new(text: &'a str, dialect: Dialect) -> Self {
        Pairing {
            text,
            dialect,
            open_operations: HashMap::default(),
            process_names: IndexSet::default(),
            nemesis_named_clients: IndexMap::default(),
            operations: Vec::new(),
            nemesis_offsets: Vec::new(),
            abandoned_count: 0,
            order_check: OrderCheck::new(),
            has_only_completions: false,
        }
    }

    pub fn add_entries(&mut self, entries: &[Entry]) -> ScanResult<()> {
        for entry in entries {
            let Some(process) = self.identify_client(entry)? else {
                self.nemesis_offsets.push(entry.offset);
                continue;
            };
            self.order_check.add_entry(entry);
            self.has_only_completions |= self.operations.is_empty() && entry.kind != EntryType::Invoke;
            let mut process = process;
            if self.has_only_completions {
                if entry.kind == EntryType::Invoke {
                    return build_syntax_error(self.operations[0].offsets[1], MISSING_INVOCATION_MESSAGE);
                }
                // Nothing orders the operations that have no process.
                process = if process == ANONYMOUS_PROCESS { u32::MAX - self.operations.len() as u32 } else { process };
                self.add_invocation(process, entry)?;
            }
            match entry.kind {
                EntryType::Invoke => self.add_invocation(process, entry)?,
                EntryType::Ok => self.add_completion(process, entry, Outcome::Ok)?,
                EntryType::Fail => self.add_completion(process, entry, Outcome::Fail)?,
                EntryType::Info => self.add_completion(process, entry, Outcome::Info)?,
            }
        }
        Ok(())
    }

    /// Returns the id of the client that `entry` belongs to, or `None` if it belongs to the nemesis.
    #[inline]
    fn identify_client(&mut self, entry: &Entry) -> ScanResult<Option<u32>> {
        match entry.process {
            Process::Number(number) => Ok(Some(number)),
            Process::Missing => {
                let is_fault = entry.is_anonymous_fault(self.open_operations.contains_key(&ANONYMOUS_PROCESS));
                Ok((!is_fault).then_some(ANONYMOUS_PROCESS))
            }
            Process::Named(offset) => Ok(Some(self.intern_process(self.parse_value(entry.offset, offset)?))),
            Process::Nemesis(_) if entry.function == Function::Other => Ok(None),
            Process::Nemesis(offset) => {
                let name = self.parse_value(entry.offset, offset)?;
                let process = self.intern_process(name.clone());
                if entry.kind == EntryType::Invoke {
                    self.nemesis_named_clients.insert(process, name);
                }
                Ok((entry.kind == EntryType::Invoke || self.open_operations.contains_key(&process)).then_some(process))
            }
        }
    }

    fn intern_process(&mut self, name: Value) -> u32 {
        ANONYMOUS_PROCESS + 1 + self.process_names.insert_full(name).0 as u32
    }

    fn parse_value(&self, entry_offset: usize, relative_offset: u32) -> ScanResult<Value> {
        Scanner::new(self.text, entry_offset + relative_offset as usize, self.dialect).scan_value()
    }

    #[inline]
    fn add_invocation(&mut self, process: u32, entry: &Entry) -> ScanResult<()> {
        if self.open_operations.insert(process, self.operations.len()).is_some() {
            if process == ANONYMOUS_PROCESS {
                return build_syntax_error(
                    entry.offset,
                    "operations overlap but have no `process`, so their completions cannot be matched to their invocations",
                );
            }
            self.abandoned_count += 1;
        }
        let (offsets, value_offsets, key_offset, function) =
            ([entry.offset, usize::MAX], [entry.value_offset, 0], entry.key_offset, entry.function);
        self.operations.push(Operation {
            offsets,
            value_offsets,
            key_offset,
            process,
            key_entry_index: 0,
            function,
            outcome: Outcome::Unfinished,
        });
        Ok(())
    }

    #[inline]
    fn add_completion(&mut self, process: u32, entry: &Entry, outcome: Outcome) -> ScanResult<()> {
        let Some(index) = self.open_operations.remove(&process) else {
            return build_syntax_error(entry.offset, MISSING_INVOCATION_MESSAGE);
        };
        let mut operation = self.operations[index];
        match (operation.function, entry.function) {
            (Function::Missing, function) => operation.function = function,
            (invoked, function) if function == invoked || function == Function::Missing => {}
            _ => {
                return build_syntax_error(
                    entry.offset,
                    "this completion has another `f` than the operation that its process has open",
                );
            }
        }
        if entry.key_offset != 0 {
            if operation.key_offset == 0 {
                (operation.key_offset, operation.key_entry_index) = (entry.key_offset, 1);
            } else if self.parse_value(entry.offset, entry.key_offset)?
                != self.parse_value(operation.offsets[0], operation.key_offset)?
            {
                return build_syntax_error(entry.offset, "this completion has another `key` than its invocation");
            }
        }
        (operation.offsets[1], operation.value_offsets[1], operation.outcome) =
            (entry.offset, entry.value_offset, outcome);
        self.operations[index] = operation;
        Ok(())
    }

    pub fn finish(mut self) -> PairedEntries {
        self.restore_nemesis_operations();
        let mut notes = Vec::from_iter(self.nemesis_named_clients.values().take(1).map(|name| {
            format!("Process {} is checked as a client, because it invokes a client's operations.", name.format_label())
        }));
        if self.abandoned_count > 0 {
            let count = self.abandoned_count;
            notes.push(format!("Operations taken as unfinished because their process invoked another: {count}."));
        }
        PairedEntries {
            operations: self.operations,
            nemesis_offsets: self.nemesis_offsets,
            order_conflict: self.order_check.get_conflict(),
            notes,
            timing: if self.has_only_completions { Timing::Missing } else { Timing::Positions },
        }
    }

    /// Reassigns to the nemesis the operations that were misclassified as a client's. Jepsen's own nemesis may invoke a
    /// function that clients also use, such as `add` for a node, but it always completes with `info`.
    fn restore_nemesis_operations(&mut self) {
        let is_jepsen_name = |name: &Value| name.format_label().trim_start_matches(':') == "nemesis";
        let candidates = self.nemesis_named_clients.iter().filter(|(_, name)| is_jepsen_name(name));
        let mut nemeses: HashSet<u32> = candidates.map(|(&process, _)| process).collect();
        if nemeses.is_empty() {
            return;
        }
        for operation in
            self.operations.iter().filter(|operation| matches!(operation.outcome, Outcome::Ok | Outcome::Fail))
        {
            nemeses.remove(&operation.process);
        }
        for operation in self.operations.extract_if(.., |operation| nemeses.contains(&operation.process)) {
            self.nemesis_offsets.extend([operation.offsets[0]].into_iter().chain(operation.get_completion_offset()));
        }
        self.nemesis_offsets.sort_unstable();
        self.nemesis_named_clients.retain(|process, _| !nemeses.contains(process));
    }
}
