//! Builds a history from sessions of transactions on registers, as Plume, dbcop and Cobra record them. They have no real time.

use super::entry::Function;
use crate::history::Timing;
use crate::history::records::{PackedStep, RecordTable, Records, TransactionTable, WRITE_LENGTH};
use crate::integer_interner::IntegerInterner;
use crate::{Error, History, Operation, Outcome};
use itertools::Itertools;

/// The value of a register before any write.
pub(super) const INITIAL_VALUE: i64 = 0;

/// One read or write.
#[derive(Clone, Copy)]
pub(super) struct Event {
    pub is_write: bool,
    pub key: i64,
    pub value: i64,
    /// The result of [`Sessions::add_transaction`].
    pub transaction: u32,
}

struct Transaction {
    /// The index of its session.
    process: u32,
    line: u32,
    outcome: Outcome,
}

#[derive(Default)]
pub(super) struct Sessions {
    transactions: Vec<Transaction>,
    /// The steps in the order in which they were added. It has no ranges until the history is built.
    table: TransactionTable,
    /// `[transaction, index of first step]` for each run of consecutive steps of one transaction.
    runs: Vec<[u32; 2]>,
    key_ids: IntegerInterner,
    session_ids: IntegerInterner,
}

impl Sessions {
    /// Adds a transaction to the end of `session`, and returns its index.
    pub fn add_transaction(&mut self, session: i64, line: usize, is_committed: bool) -> u32 {
        self.transactions.push(Transaction {
            process: self.session_ids.intern_into(session, &mut self.table.sessions),
            line: line as u32,
            outcome: if is_committed { Outcome::Ok } else { Outcome::Fail },
        });
        self.transactions.len() as u32 - 1
    }

    /// Adds a transaction of a format without lines. Its position in the input serves as its line number.
    pub fn add_numbered_transaction(&mut self, session: i64, is_committed: bool) -> u32 {
        self.add_transaction(session, self.transactions.len() + 1, is_committed)
    }

    #[inline]
    pub fn add_event(&mut self, Event { is_write, key, value, transaction }: Event) {
        // A write of the initial value is part of the setup, and a read cannot distinguish it from the initial state. An
        // aborted transaction's reads mean nothing.
        let is_aborted = self.transactions[transaction as usize].outcome != Outcome::Ok;
        if is_write & (value == INITIAL_VALUE) | !is_write & is_aborted {
            return;
        } else if self.runs.last().is_none_or(|run| run[0] != transaction) {
            self.runs.push([transaction, self.table.steps.len() as u32]);
        }
        let length = if is_write { WRITE_LENGTH } else { u32::from(value != INITIAL_VALUE) };
        self.table.steps.push(PackedStep { key: self.key_ids.intern_into(key, &mut self.table.keys), length, value });
    }

    /// Returns the indexes of the transactions in an order that interleaves the sessions evenly. A search starts from that
    /// order, which is closer to the real one than a file that lists one session after another.
    fn interleave_sessions(&self) -> Vec<u32> {
        let mut counts = vec![[0u64; 2]; self.table.sessions.len()];
        self.transactions.iter().for_each(|transaction| counts[transaction.process as usize][1] += 1);
        let ranked = self.transactions.iter().zip(0..).map(|(transaction, index)| {
            let [rank, length] = &mut counts[transaction.process as usize];
            *rank += 1;
            (((*rank - 1) << 32) / *length) << 32 | index
        });
        ranked.sorted().map(|rank| rank as u32).collect()
    }

    /// Makes the steps of each transaction consecutive, and returns the range of each transaction.
    fn group_steps(&mut self) -> Vec<[u32; 2]> {
        let ends = self.runs.iter().skip(1).map(|run| run[1]).chain([self.table.steps.len() as u32]);
        let runs = self.runs.iter().zip(ends).map(|(&[transaction, start], end)| (transaction as usize, [start, end]));
        let mut ranges = vec![[0; 2]; self.transactions.len()];
        if runs.clone().all(|(transaction, range)| std::mem::replace(&mut ranges[transaction], range) == [0; 2]) {
            return ranges;
        }
        let mut steps = Vec::with_capacity(self.table.steps.len());
        for runs in runs.sorted().collect_vec().chunk_by(|left, right| left.0 == right.0) {
            let first = steps.len() as u32;
            runs.iter().for_each(|&(_, [start, end])| steps.extend(&self.table.steps[start as usize..end as usize]));
            ranges[runs[0].0] = [first, steps.len() as u32];
        }
        self.table.steps = steps;
        ranges
    }

    pub fn build_history(mut self) -> Result<History, Error> {
        if self.transactions.is_empty() {
            return Err(Error::without_line("the file has no operations"));
        }
        let (ranges, order) = (self.group_steps(), self.interleave_sessions());
        self.table.ranges = order.iter().map(|&index| ranges[index as usize]).collect();
        let transactions = order.iter().map(|&index| &self.transactions[index as usize]);
        let operations = transactions.clone().enumerate().map(|(index, &Transaction { process, outcome, .. })| {
            let [input, output] = Records::get_value_offsets(index);
            let value_offsets = if outcome == Outcome::Ok { [0, output] } else { [input, 0] };
            let (offsets, function) = ([2 * index, 2 * index + 1], Function::Txn);
            Operation { offsets, value_offsets, key_offset: 0, process, key_entry_index: 0, function, outcome }
        });
        let lines = transactions.map(|transaction| transaction.line).collect();
        let records = Records::new(lines, RecordTable::Transactions(self.table));
        Ok(History::from_records(records, operations.collect(), Timing::Missing, "rw-register"))
    }
}
