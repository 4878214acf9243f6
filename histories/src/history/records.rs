//! The operations of a format whose records are all integers. They are kept as integers, so such a history has no text.
//!
//! An entry's offset is then its rank among all entries. The value offsets of operation `i` are `2 i + 1` and `2 i + 2`.

use super::Operation;
use crate::Value;
use std::sync::OnceLock;

/// The `length` of a step that writes.
pub(crate) const WRITE_LENGTH: u32 = u32::MAX;

#[derive(Clone, Debug)]
pub(crate) struct Records {
    /// The line of each operation.
    lines: Vec<u32>,
    pub table: RecordTable,
    /// For each offset, the index of its operation.
    operation_indexes: OnceLock<Vec<u32>>,
}

#[derive(Clone, Debug)]
pub(crate) enum RecordTable {
    /// The index in `methods` and the element of each operation.
    Elements {
        methods: &'static [Method],
        method_indexes: Vec<u8>,
        elements: Vec<i64>,
    },
    Transactions(TransactionTable),
}

/// An operation on a collection of integers.
#[derive(Debug)]
pub(crate) struct Method {
    /// Its name in the file.
    pub name: &'static str,
    /// Its `:f`.
    pub function_name: &'static str,
    pub result: MethodResult,
}

#[derive(Debug)]
pub(crate) enum MethodResult {
    Nothing,
    Flag(bool),
    /// The element is the result, and -1 means that the collection was empty.
    Element,
}

/// Transactions on registers.
#[derive(Clone, Debug, Default)]
pub(crate) struct TransactionTable {
    /// The range in `steps` of each transaction.
    pub ranges: Vec<[u32; 2]>,
    pub steps: Vec<PackedStep>,
    pub keys: Vec<i64>,
    /// The session that each process id stands for.
    pub sessions: Vec<i64>,
}

/// One step of a transaction.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PackedStep {
    /// The index of the key.
    pub key: u32,
    /// The number of elements that a read returned, or `WRITE_LENGTH` for a write.
    pub length: u32,
    /// The value of a write, the only element of a read, or the index of the first of several.
    pub value: i64,
}

impl Records {
    pub fn new(lines: Vec<u32>, table: RecordTable) -> Self {
        Records { lines, table, operation_indexes: OnceLock::new() }
    }

    /// Returns the value offsets of the operation with `index`.
    #[inline]
    pub fn get_value_offsets(index: usize) -> [u32; 2] {
        [1, 2].map(|side| 2 * index as u32 + side)
    }

    /// Returns the value that `value_offset` stands for.
    #[inline]
    pub fn build_value(&self, value_offset: u32) -> Value {
        let (index, is_completion) = ((value_offset as usize - 1) / 2, value_offset.is_multiple_of(2));
        match &self.table {
            RecordTable::Elements { methods, method_indexes, elements } => {
                match (&methods[usize::from(method_indexes[index])].result, is_completion, elements[index]) {
                    (MethodResult::Element, false, _) | (MethodResult::Element, true, -1) => Value::Nil,
                    (MethodResult::Nothing, true, _) => Value::Nil,
                    (&MethodResult::Flag(result), true, _) => Value::Bool(result),
                    (.., element) => Value::Int(element),
                }
            }
            RecordTable::Transactions(table) => table.build_value(index),
        }
    }

    fn find_operation(&self, operations: &[Operation], offset: usize) -> usize {
        let indexes = self.operation_indexes.get_or_init(|| {
            let mut indexes = vec![0; 2 * operations.len()];
            for (operation, index) in operations.iter().zip(0..) {
                let offsets = operation.get_completion_offset().into_iter().chain([operation.offsets[0]]);
                offsets.for_each(|offset| indexes[offset] = index);
            }
            indexes
        });
        indexes[offset] as usize
    }

    /// Returns the line of the entry at `offset`.
    pub fn get_line_number(&self, operations: &[Operation], offset: usize) -> usize {
        self.lines[self.find_operation(operations, offset)] as usize
    }

    /// Builds the map that is equivalent to the entry at `offset`.
    pub fn build_entry(&self, operations: &[Operation], offset: usize) -> Value {
        let index = self.find_operation(operations, offset);
        let operation = &operations[index];
        let value_offset = operation.value_offsets[usize::from(offset != operation.offsets[0])];
        let (function_name, process) = match &self.table {
            RecordTable::Elements { methods, method_indexes, .. } => {
                (methods[usize::from(method_indexes[index])].function_name, Value::Nil)
            }
            RecordTable::Transactions(table) => ("txn", Value::Int(table.sessions[operation.process as usize])),
        };
        let value = if value_offset == 0 { Value::Nil } else { self.build_value(value_offset) };
        let fields = [("f", Value::Keyword(function_name.into())), ("process", process), ("value", value)];
        let fields = fields.into_iter().filter(|(_, value)| *value != Value::Nil);
        Value::Map(fields.map(|(name, value)| (Value::Keyword(name.into()), value)).collect())
    }
}

impl TransactionTable {
    fn build_value(&self, index: usize) -> Value {
        let [start, end] = self.ranges[index];
        let steps = self.steps[start as usize..end as usize].iter().map(|step| {
            let function = Value::Keyword(if step.length == WRITE_LENGTH { "w" } else { "r" }.into());
            let value = if step.length == 0 { Value::Nil } else { Value::Int(step.value) };
            Value::List([function, Value::Int(self.keys[step.key as usize]), value].into())
        });
        Value::List(steps.collect())
    }
}
