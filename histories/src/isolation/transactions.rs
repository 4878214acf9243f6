//! A history's transactions with keys and values encoded as integers. They are parsed in parallel and then indexed by
//! key.

use crate::coverage::{Access, Coverage};
use crate::history::parse::scanner::{ScanResult, Scanner, build_syntax_error};
use crate::history::records::{PackedStep, RecordTable, TransactionTable, WRITE_LENGTH};
use crate::integer_interner::IntegerInterner;
use crate::{Error, History, Operation, Outcome, Value};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use itertools::Itertools;
use rayon::prelude::*;
use std::borrow::Cow;
use std::sync::Mutex;

/// The number of transactions that one thread parses at a time.
const CHUNK_LENGTH: usize = 1 << 12;

/// Integers from this value up are their own codes. Lower codes identify interned values, if there is a text.
const MIN_INLINE_CODE: i64 = i64::MIN / 2;

pub(super) struct Transactions<'a> {
    pub history: &'a History,
    pub are_lists: bool,
    pub has_indeterminate_outcomes: bool,
    /// The code of the value that a register starts with.
    pub initial_value: i64,
    /// The steps by transaction, with the code of each key.
    table: Cow<'a, TransactionTable>,
    /// For each chunk of transactions, the elements of the lists that they read.
    elements: Vec<Vec<i64>>,
    interned_values: Mutex<IndexSet<Value, RandomState>>,
    /// Every step, sorted by key and then by transaction. Its `key` holds the transaction instead.
    accesses: Vec<PackedStep>,
    /// For each of `accesses`, its index in the table.
    step_numbers: Vec<u32>,
    key_starts: Vec<usize>,
    outcomes: Vec<Outcome>,
    /// For each acknowledged transaction, the first that was invoked after that. This fits in a CPU cache, as the operations do not.
    first_successors: Vec<u32>,
}

#[derive(Default)]
struct TransactionChunk {
    table: TransactionTable,
    elements: Vec<i64>,
    key_ids: IntegerInterner,
}

/// One step on a key. Only an acknowledged transaction has reads.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step<'a> {
    Write(i64),
    /// The list that was read. For a register, the list holds the one value, or empty for the initial value.
    Read(&'a [i64]),
}

impl Step<'_> {
    #[inline]
    pub fn get_written_value(self) -> Option<i64> {
        if let Step::Write(value) = self { Some(value) } else { None }
    }
}

/// Returns, for each acknowledged operation, the index of the first that was invoked after its acknowledgement.
fn find_first_successors(operations: &[Operation]) -> Vec<u32> {
    let successors = operations.iter().enumerate().map(|(index, operation)| {
        let is_earlier = |other: &Operation| Some(other.invoked()) <= operation.acknowledged();
        let bound =
            (0..).map(|power| index + (1 << power)).find(|&bound| !operations.get(bound).is_some_and(is_earlier));
        (index + operations[index..bound.unwrap_or(0).min(operations.len())].partition_point(is_earlier)) as u32
    });
    successors.collect()
}

impl<'a> Transactions<'a> {
    /// Parses the transactions of `history`. Their steps are numbered only if `needs_step_numbers`.
    pub fn parse(
        history: &'a History,
        are_lists: bool,
        initial: Value,
        needs_step_numbers: bool,
    ) -> Result<Self, Error> {
        let mut transactions = Transactions {
            history,
            are_lists,
            has_indeterminate_outcomes: history
                .operations()
                .iter()
                .any(|operation| matches!(operation.outcome, Outcome::Info | Outcome::Unfinished)),
            initial_value: 0,
            table: Cow::default(),
            elements: Vec::new(),
            interned_values: Mutex::default(),
            accesses: Vec::new(),
            step_numbers: Vec::new(),
            first_successors: find_first_successors(history.operations()),
            key_starts: Vec::new(),
            outcomes: history.operations().iter().map(|operation| operation.outcome).collect(),
        };
        match history.records.as_ref().map(|records| &records.table) {
            Some(RecordTable::Transactions(table)) if !are_lists => transactions.borrow_table(table, &initial),
            _ => transactions.parse_text(initial)?,
        }
        transactions.sort_by_key(needs_step_numbers);
        Ok(transactions)
    }

    fn borrow_table(&mut self, table: &'a TransactionTable, initial: &Value) {
        self.table = Cow::Borrowed(table);
        if let &Value::Int(initial) = initial {
            self.initial_value = initial;
            let steps = self.table.to_mut().steps.iter_mut();
            steps.filter(|step| step.length == 1 && step.value == initial).for_each(|step| step.length = 0);
        }
    }

    fn parse_text(&mut self, initial: Value) -> Result<(), Error> {
        let codes = [initial, Value::Nil].map(|value| self.encode_value(value));
        let chunks = self.history.operations().par_chunks(CHUNK_LENGTH).map(|operations| {
            let mut chunk = TransactionChunk::default();
            for operation in operations {
                let start = chunk.table.steps.len() as u32;
                self.parse_transaction(operation, codes, &mut chunk)
                    .map_err(|error| self.history.build_error_at(error.offset, error.message))?;
                chunk.table.ranges.push([start, chunk.table.steps.len() as u32]);
            }
            chunk.elements.shrink_to_fit();
            Ok((chunk.table, chunk.elements))
        });
        let chunks: Vec<_> = chunks.collect::<Vec<Result<_, Error>>>().into_iter().try_collect()?;
        let (table, mut key_ids) = (self.table.to_mut(), IntegerInterner::default());
        table.steps.reserve_exact(chunks.iter().map(|(chunk, _)| chunk.steps.len()).sum());
        for (chunk, elements) in chunks {
            let keys = chunk.keys.iter().map(|&key| key_ids.intern_into(key, &mut table.keys)).collect_vec();
            table.ranges.extend(chunk.ranges.iter().map(|range| range.map(|index| index + table.steps.len() as u32)));
            table.steps.extend(chunk.steps.iter().map(|&step| PackedStep { key: keys[step.key as usize], ..step }));
            self.elements.push(elements);
        }
        self.initial_value = codes[0];
        Ok(())
    }

    #[inline]
    fn unpack_step<'s>(&'s self, transaction: u32, step: &'s PackedStep) -> Step<'s> {
        match step.length {
            WRITE_LENGTH => Step::Write(step.value),
            length @ (0 | 1) => Step::Read(&std::slice::from_ref(&step.value)[..length as usize]),
            length => Step::Read(
                &self.elements[transaction as usize / CHUNK_LENGTH][step.value as usize..][..length as usize],
            ),
        }
    }

    fn encode_value(&self, value: Value) -> i64 {
        match value {
            Value::Int(number @ MIN_INLINE_CODE..) => number,
            other => {
                i64::MIN
                    + self
                        .interned_values
                        .lock()
                        .expect("no thread panics while it holds the lock")
                        .insert_full(other)
                        .0 as i64
            }
        }
    }

    #[inline(always)]
    fn scan_code(&self, scanner: &mut Scanner, nil: i64) -> ScanResult<i64> {
        scanner.peek()?;
        scanner.scan_digits().map_or_else(
            || scanner.scan_value().map(|value| if value == Value::Nil { nil } else { self.encode_value(value) }),
            Ok,
        )
    }

    /// Parses the next step into `(is_write, key, value)`, and appends a list that was read to `elements`. The value
    /// is `None` for a read that omits it.
    #[inline(always)]
    fn parse_step(
        &self,
        scanner: &mut Scanner,
        [initial, nil]: [i64; 2],
        elements: &mut Vec<i64>,
    ) -> ScanResult<(bool, i64, Option<i64>)> {
        let offset = scanner.offset;
        if !scanner.consume_list_start()? || scanner.peek()?.is_none() {
            return self.build_step_error(offset);
        }
        let is_write = match (scanner.scan_name()?.as_deref(), self.are_lists) {
            (Some("r" | "read"), _) => false,
            (Some("append"), true) | (Some("w" | "write"), false) => true,
            _ => return self.build_step_error(offset),
        };
        let key = self.scan_code(scanner, nil)?;
        if !is_write && scanner.consume_list_end()? {
            return Ok((is_write, key, None));
        }
        let is_list = self.are_lists && !is_write && scanner.consume_list_start()?;
        while is_list && !scanner.consume_list_end()? {
            elements.push(self.scan_code(scanner, nil)?);
        }
        let value = if is_list { initial } else { self.scan_code(scanner, nil)? };
        if scanner.consume_list_end()? { Ok((is_write, key, Some(value))) } else { self.build_step_error(offset) }
    }

    #[cold]
    fn build_step_error<T>(&self, offset: usize) -> ScanResult<T> {
        let write = if self.are_lists { "append" } else { "w" };
        build_syntax_error(offset, format!("a transaction's value is a list of [r key value] and [{write} key value]"))
    }

    /// Appends the steps of `operation` to `chunk`: those of its acknowledgement with their results, or else those of
    /// its invocation.
    fn parse_transaction(
        &self,
        operation: &Operation,
        codes @ [initial, _]: [i64; 2],
        chunk: &mut TransactionChunk,
    ) -> ScanResult<()> {
        let (is_ok, mut invoked) = (operation.outcome == Outcome::Ok, self.history.open_list(operation, 0)?);
        let completed = if is_ok { self.history.open_list(operation, 1)? } else { None };
        let has_results = completed.is_some();
        let Some(mut scanner) = completed.or_else(|| invoked.take()) else {
            return self.build_step_error(operation.offsets[0]);
        };
        let differs =
            || build_syntax_error(operation.offsets[1], "this completion has other steps than its invocation");
        while !scanner.consume_list_end()? {
            let (offset, start) = (scanner.offset, chunk.elements.len());
            let (is_write, key, value) = self.parse_step(&mut scanner, codes, &mut chunk.elements)?;
            if let Some(invoked) = &mut invoked {
                let is_same =
                    |(writes, offset, what)| (writes, offset) == (is_write, key) && (!writes || what == value);
                if invoked.consume_list_end()? || !is_same(self.parse_step(invoked, codes, &mut Vec::new())?) {
                    return differs();
                }
            }
            let lacks_result = is_ok && (!has_results || value.is_none());
            let value = value.unwrap_or(initial);
            match (is_write, value == initial) {
                (false, false) if self.are_lists => {
                    return build_syntax_error(offset, "a read of a list gives a list, or nil");
                }
                (false, _) if lacks_result => {
                    return build_syntax_error(operation.offsets[1], "this completion lacks the results of its reads");
                }
                (false, false) => chunk.elements.push(value),
                _ => {}
            }
            if is_write || is_ok {
                let (length, value) = match chunk.elements.len() - start {
                    _ if is_write => (WRITE_LENGTH, value),
                    1 => (1, chunk.elements.swap_remove(start)),
                    length => (length as u32, start as i64),
                };
                let key = chunk.key_ids.intern_into(key, &mut chunk.table.keys);
                chunk.table.steps.push(PackedStep { key, length, value });
            }
        }
        if invoked.map_or(Ok(true), |mut invoked| invoked.consume_list_end())? { Ok(()) } else { differs() }
    }

    fn sort_by_key(&mut self, needs_step_numbers: bool) {
        let (table, mut starts) = (&*self.table, vec![0; self.key_count() + 2]);
        table.steps.iter().for_each(|step| starts[step.key as usize + 2] += 1);
        (1..starts.len()).for_each(|key| starts[key] += starts[key - 1]);
        starts.pop();
        let (mut accesses, mut step_numbers) = (
            vec![PackedStep::default(); table.steps.len()],
            vec![0; if needs_step_numbers { table.steps.len() } else { 0 }],
        );
        for (&[start, end], transaction) in table.ranges.iter().zip(0..) {
            for (&step, number) in table.steps[start as usize..end as usize].iter().zip(start..) {
                let next = &mut starts[step.key as usize + 1];
                accesses[*next] = PackedStep { key: transaction, ..step };
                step_numbers.get_mut(*next).into_iter().for_each(|slot| *slot = number);
                *next += 1;
            }
        }
        (self.accesses, self.step_numbers, self.key_starts) = (accesses, step_numbers, starts);
    }

    pub fn len(&self) -> usize {
        self.history.operations().len()
    }

    pub fn key_count(&self) -> usize {
        self.table.keys.len()
    }

    #[inline]
    pub fn get_operation(&self, transaction: u32) -> &'a Operation {
        &self.history.operations()[transaction as usize]
    }

    #[inline]
    pub fn get_outcome(&self, transaction: u32) -> Outcome {
        self.outcomes[transaction as usize]
    }

    /// Returns the steps of `transaction`, each with its key.
    #[inline]
    pub fn iter_steps(&self, transaction: u32) -> impl DoubleEndedIterator<Item = (u32, Step<'_>)> + Clone {
        let [start, end] = self.table.ranges[transaction as usize];
        self.table.steps[start as usize..end as usize]
            .iter()
            .map(move |step| (step.key, self.unpack_step(transaction, step)))
    }

    /// Returns each transaction that accesses `key`, with its steps on that key.
    #[inline]
    pub fn iter_accesses(
        &self,
        key: u32,
    ) -> impl Iterator<Item = (u32, impl DoubleEndedIterator<Item = Step<'_>> + Clone)> + Clone {
        let accesses = &self.accesses[self.key_starts[key as usize]..self.key_starts[key as usize + 1]];
        let groups = accesses.chunk_by(|left, right| left.key == right.key);
        groups.map(|own| (own[0].key, own.iter().map(|step| self.unpack_step(step.key, step))))
    }

    /// Returns the numbers of reads and of writes of `key`.
    pub fn count_steps(&self, key: u32) -> [usize; 2] {
        let accesses = &self.accesses[self.key_starts[key as usize]..self.key_starts[key as usize + 1]];
        let write_count = accesses.iter().filter(|step| step.length == WRITE_LENGTH).count();
        [accesses.len() - write_count, write_count]
    }

    /// Returns a number for each step on `key`, in the order of [`iter_accesses`](Self::iter_accesses). The numbers ascend
    /// through the steps of a transaction, or else are all 0.
    pub fn iter_step_numbers(&self, key: u32) -> impl Iterator<Item = u32> {
        (self.key_starts[key as usize]..).map(|index| self.step_numbers.get(index).copied().unwrap_or(0))
    }

    /// Measures which writes of `key` the successful reads could have observed.
    pub fn measure_coverage(&self, key: u32) -> Coverage {
        let accesses = &self.accesses[self.key_starts[key as usize]..self.key_starts[key as usize + 1]];
        let get_kind = |step: &PackedStep| if step.length == WRITE_LENGTH { Access::Write } else { Access::Read };
        let get_times = |transaction: u32| {
            [2 * u64::from(transaction) + 1, 2 * u64::from(self.first_successors[transaction as usize])]
        };
        Coverage::measure_accesses(
            accesses.iter().map(|step| (self.get_outcome(step.key), get_times(step.key), get_kind(step))),
        )
    }

    pub fn decode_value(&self, code: i64) -> Value {
        let other = || {
            self.interned_values.lock().expect("no thread panics while it holds the lock")[(code - i64::MIN) as usize]
                .clone()
        };
        if code >= MIN_INLINE_CODE || self.history.records.is_some() { Value::Int(code) } else { other() }
    }

    pub fn format_key(&self, key: u32) -> String {
        self.decode_value(self.table.keys[key as usize]).format_truncated()
    }

    pub fn get_line_number(&self, transaction: u32) -> usize {
        self.history.get_line_number(self.get_operation(transaction).offsets[0])
    }
}
