//! One entry of a history as the parsers emit it: its type, its process and the offsets of its values.

use super::scanner::{ScanResult, Scanner, build_syntax_error};
use super::timestamp::Timestamp;
use crate::Value;

/// The fields of an entry that pairing needs. The other fields are parsed on demand.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    /// The byte offset of the entry, which also serves as its logical time.
    pub offset: usize,
    pub process: Process,
    /// The offsets of the `:value` and the `:key` relative to `offset`, or 0 for a missing field.
    pub value_offset: u32,
    pub key_offset: u32,
    pub timestamp: Option<Timestamp>,
    /// The `:index` field, if it is a number that fits in 32 bits.
    pub index: Option<u32>,
    pub kind: EntryType,
    pub function: Function,
}

#[derive(Clone, Copy)]
pub(crate) enum Process {
    Missing,
    /// A process name that starts with `nemesis`, given by its offset within the entry.
    Nemesis(u32),
    /// A process number below 2^31.
    Number(u32),
    /// Any other process value, given by its offset within the entry.
    Named(u32),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EntryType {
    Invoke,
    Ok,
    Fail,
    Info,
}

/// The `:f` of an operation, for the functions that some model supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Function {
    Read,
    Write,
    Cas,
    Get,
    Put,
    Append,
    Add,
    Acquire,
    Release,
    Transfer,
    Txn,
    Delete,
    Inc,
    Remove,
    Contains,
    Broadcast,
    Echo,
    Generate,
    Enqueue,
    Dequeue,
    Drain,
    Push,
    Pop,
    Peek,
    Insert,
    Poll,
    Send,
    Assign,
    Subscribe,
    Other,
    Missing,
}

impl EntryType {
    pub fn scan(scanner: &mut Scanner) -> ScanResult<EntryType> {
        let mut before = scanner.clone();
        match scanner.scan_name()?.as_deref() {
            Some("invoke") => Ok(EntryType::Invoke),
            Some("ok") => Ok(EntryType::Ok),
            Some("fail") => Ok(EntryType::Fail),
            Some("info") => Ok(EntryType::Info),
            _ => build_syntax_error(
                before.offset,
                format!("the type {} is not invoke, ok, fail or info", before.scan_value()?.format_truncated()),
            ),
        }
    }
}

impl Function {
    pub fn scan(scanner: &mut Scanner) -> ScanResult<Function> {
        let mut before = scanner.clone();
        Ok(match scanner.scan_name()?.as_deref() {
            Some(name) => Function::from_name(name),
            None if before.scan_value()? == Value::Nil => Function::Missing,
            None => Function::Other,
        })
    }

    #[inline(always)]
    pub fn from_name(name: &str) -> Function {
        match name {
            "read" | "read-init" => Function::Read,
            "write" => Function::Write,
            "cas" => Function::Cas,
            "get" => Function::Get,
            "put" => Function::Put,
            "append" => Function::Append,
            "add" => Function::Add,
            "acquire" => Function::Acquire,
            "release" => Function::Release,
            "transfer" => Function::Transfer,
            "txn" => Function::Txn,
            _ => Function::from_rare_name(name),
        }
    }

    fn from_rare_name(name: &str) -> Function {
        match name {
            "delete" => Function::Delete,
            "inc" | "incr" | "increment" => Function::Inc,
            "remove" => Function::Remove,
            "contains" | "contains?" => Function::Contains,
            "broadcast" => Function::Broadcast,
            "echo" => Function::Echo,
            "generate" => Function::Generate,
            "enqueue" | "enq" => Function::Enqueue,
            "dequeue" | "deq" => Function::Dequeue,
            "drain" => Function::Drain,
            "push" => Function::Push,
            "pop" => Function::Pop,
            "peek" => Function::Peek,
            "insert" => Function::Insert,
            "poll" => Function::Poll,
            "send" => Function::Send,
            "assign" => Function::Assign,
            "subscribe" => Function::Subscribe,
            _ => Function::Other,
        }
    }

    /// Returns whether the function changes nothing, so that it matters only if it has a result.
    #[inline]
    pub fn is_read(self) -> bool {
        matches!(self, Function::Read | Function::Get | Function::Contains | Function::Peek)
    }

    /// Returns whether the function returns an element of a queue, a stack or a priority queue.
    #[inline]
    pub fn returns_element(self) -> bool {
        matches!(self, Function::Dequeue | Function::Pop | Function::Poll | Function::Peek)
    }

    /// Returns whether a nemesis could use the function's name for a fault.
    fn may_name_fault(self) -> bool {
        matches!(self, Function::Other | Function::Remove | Function::Delete | Function::Drain)
    }
}

impl Entry {
    /// Returns whether an entry without a process is the nemesis's. `is_operation_open` says whether it could be a completion.
    pub fn is_anonymous_fault(&self, is_operation_open: bool) -> bool {
        self.kind == EntryType::Info
            && self.function.may_name_fault()
            && (self.function == Function::Other || !is_operation_open)
    }
}

impl Process {
    #[inline(always)]
    pub fn scan(scanner: &mut Scanner, entry: usize) -> ScanResult<Process> {
        let start = scanner.offset;
        if let Some(number @ ..=0x7fff_ffff) = scanner.scan_digits() {
            return Ok(Process::Number(number as u32));
        }
        scanner.offset = start;
        Ok(match scanner.scan_value()? {
            Value::Nil => Process::Missing,
            Value::Int(number @ 0..=0x7fff_ffff) => Process::Number(number as u32),
            Value::Atom(name) | Value::Keyword(name) | Value::Text(name)
                if name.trim_start_matches(':').starts_with("nemesis") =>
            {
                Process::Nemesis(to_relative_offset(entry, start)?)
            }
            _ => Process::Named(to_relative_offset(entry, start)?),
        })
    }
}

/// Returns `offset` relative to `entry_offset`, or an error if the entry is too large for that.
#[inline(always)]
pub(crate) fn to_relative_offset(entry_offset: usize, offset: usize) -> ScanResult<u32> {
    u32::try_from(offset - entry_offset)
        .or_else(|_| build_syntax_error(entry_offset, "one entry is larger than the limit of 4 GiB"))
}
