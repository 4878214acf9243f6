//! One scanner for EDN and JSON, which differ only in a few tokens.
//!
//! The scanner can skip a value without building it, which is most of the work of parsing a history. It accepts all
//! valid input, and is lenient about separators and about what a symbol may contain.

use super::dialect::Dialect;
use super::literals;
use crate::value::truncate_text;
use crate::{Error, Value};
use itertools::Itertools;

/// The maximum nesting depth of a value.
pub const MAX_DEPTH: usize = 128;

/// A syntax error, with the byte offset at which it was found.
#[derive(Debug)]
pub(crate) struct SyntaxError {
    pub offset: usize,
    pub message: String,
    /// Whether the text ended too early, so that more text could have made it valid.
    pub is_truncation: bool,
}

pub(crate) type ScanResult<T> = Result<T, Box<SyntaxError>>;

#[cold]
pub(crate) fn build_syntax_error<T>(offset: usize, message: impl Into<String>) -> ScanResult<T> {
    Err(Box::new(SyntaxError { offset, message: message.into(), is_truncation: false }))
}

/// Returns the error for a text that ends within the value or entry at `offset`.
#[cold]
pub(crate) fn build_truncation_error<T>(offset: usize, message: impl Into<String>) -> ScanResult<T> {
    Err(Box::new(SyntaxError { offset, message: message.into(), is_truncation: true }))
}

const SPACE: u8 = 1;
const ENDS_ATOM: u8 = 2;

const fn build_byte_classes(spaces: &[u8]) -> [u8; 256] {
    let (mut table, delimiters, mut next) = ([0; 256], b"()[]{}\";", 0);
    while next < spaces.len() + delimiters.len() {
        match next < spaces.len() {
            true => table[spaces[next] as usize] = SPACE | ENDS_ATOM,
            false => table[delimiters[next - spaces.len()] as usize] = ENDS_ATOM,
        }
        next += 1;
    }
    table
}

static EDN_BYTE_CLASSES: [u8; 256] = build_byte_classes(b" \t\r\n\x0c,");
static JSON_BYTE_CLASSES: [u8; 256] = build_byte_classes(b" \t\r\n,:");

/// The maximum depth of a list on the fast path. `DEPTH_CHANGES` has each byte's effect on the depth; a byte that the
/// fast path cannot handle exceeds the maximum.
const MAX_FAST_PATH_DEPTH: usize = 8;
static DEPTH_CHANGES: [i8; 256] = {
    let (mut steps, mut byte) = ([i8::MAX; 256], 0);
    while byte < 128u8 {
        steps[byte as usize] = match byte {
            b'[' => 1,
            b']' => -1,
            b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b' ' | b',' | b':' | b'-' | b'"' => 0,
            _ => i8::MAX,
        };
        byte += 1;
    }
    steps
};

#[derive(Clone)]
pub(crate) struct Scanner<'a> {
    text: &'a str,
    pub offset: usize,
    dialect: Dialect,
    classes: &'static [u8; 256],
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str, offset: usize, dialect: Dialect) -> Self {
        Scanner {
            text,
            offset,
            dialect,
            classes: if dialect == Dialect::Edn { &EDN_BYTE_CLASSES } else { &JSON_BYTE_CLASSES },
        }
    }

    /// Returns the bytes from the current offset.
    #[inline(always)]
    pub fn get_rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.offset..).unwrap_or_default()
    }

    /// Moves to the next token, and returns its first byte.
    #[inline(always)]
    pub fn peek(&mut self) -> ScanResult<Option<u8>> {
        self.peek_at_depth(0)
    }

    #[inline(always)]
    fn peek_at_depth(&mut self, depth: usize) -> ScanResult<Option<u8>> {
        while let Some(&byte) = self.text.as_bytes().get(self.offset) {
            if self.classes[usize::from(byte)] & SPACE != 0 {
                self.offset += 1;
            } else if !(byte == b';' || byte == b'#') || !self.skip_comment(depth)? {
                return Ok(Some(byte));
            }
        }
        Ok(None)
    }

    #[cold]
    fn skip_comment(&mut self, depth: usize) -> ScanResult<bool> {
        let rest = &self.text[self.offset..];
        if rest.starts_with(';') {
            self.offset += rest.find(['\n', '\r']).unwrap_or(rest.len());
        } else if rest.starts_with("#_") {
            self.offset += 2;
            self.traverse_value::<false>(depth + 1)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Consumes and returns the bytes up to the next delimiter.
    #[inline(always)]
    pub fn scan_atom(&mut self) -> &'a str {
        let (start, bytes) = (self.offset, self.text.as_bytes());
        while bytes.get(self.offset).is_some_and(|&byte| self.classes[usize::from(byte)] & ENDS_ATOM == 0) {
            self.offset += 1;
        }
        &self.text[start..self.offset]
    }

    /// Consumes a string, and returns the text between its quotes without unescaping it.
    #[inline(always)]
    fn scan_quoted(&mut self) -> ScanResult<&'a str> {
        let (start, bytes) = (self.offset + 1, self.text.as_bytes());
        let mut end = start;
        loop {
            match bytes.get(end) {
                Some(b'"') => break,
                Some(b'\\') => end += 2,
                Some(b'\n') if self.dialect == Dialect::Json => {
                    return build_syntax_error(self.offset, "a string is cut off by the end of its line");
                }
                Some(_) => end += 1,
                None => return build_truncation_error(self.offset, "a string is cut off by the end of the file"),
            }
        }
        self.offset = end + 1;
        Ok(&self.text[start..end])
    }

    /// Consumes a keyword or a string and returns its text. Skips any other value and returns `None`.
    #[inline(always)]
    pub fn scan_name(&mut self) -> ScanResult<Option<std::borrow::Cow<'a, str>>> {
        let start = self.offset;
        match self.text.as_bytes().get(start) {
            Some(b':') => Ok(Some(self.scan_atom()[1..].into())),
            Some(b'"') => match self.scan_quoted()? {
                raw if raw.bytes().any(|byte| byte == b'\\') => Ok(Some(unescape_string(raw, start)?.into())),
                raw => Ok(Some(raw.into())),
            },
            _ => self.skip_value().map(|()| None),
        }
    }

    #[inline(always)]
    pub fn skip_value(&mut self) -> ScanResult<()> {
        if self.peek()?.is_some_and(|byte| byte.is_ascii_alphanumeric()) {
            self.scan_atom();
            return Ok(());
        }
        if self.try_skip_simple_list() { Ok(()) } else { self.traverse_value::<false>(0).map(drop) }
    }

    /// Skips a vector of numbers, names and shallow vectors, which is the most common kind of value. Returns false
    /// without advancing if the value is anything else.
    #[inline]
    fn try_skip_simple_list(&mut self) -> bool {
        let (bytes, mut depth, mut is_quoted) = (&self.text.as_bytes()[self.offset..], 0usize, false);
        if bytes.first() != Some(&b'[') {
            return false;
        }
        for (index, &byte) in bytes.iter().enumerate() {
            // The loop does not branch on the byte's class, because such a branch would be mispredicted.
            let step = DEPTH_CHANGES[usize::from(byte)];
            is_quoted ^= byte == b'"';
            depth = depth.wrapping_add_signed(step.into());
            if depth.wrapping_sub(1) >= MAX_FAST_PATH_DEPTH || is_quoted & (step != 0) {
                let has_ended = depth == 0 && !is_quoted;
                self.offset += if has_ended { index + 1 } else { 0 };
                return has_ended;
            }
        }
        false
    }

    #[inline]
    pub fn scan_value(&mut self) -> ScanResult<Value> {
        match self.peek()? {
            Some(b'0'..=b'9') if let Some(number) = self.scan_digits() => Ok(Value::Int(number)),
            Some(first) if first.is_ascii_alphanumeric() => {
                let start = self.offset;
                let atom = self.scan_atom();
                self.parse_atom(atom, start)
            }
            _ => self.traverse_value::<true>(0),
        }
    }

    /// Consumes the opening bracket of a list, and returns whether there was one.
    #[inline(always)]
    pub fn consume_list_start(&mut self) -> ScanResult<bool> {
        let is_there = matches!(self.peek()?, Some(b'[' | b'('));
        self.offset += usize::from(is_there);
        Ok(is_there)
    }

    /// Consumes the closing bracket of a list, and returns whether there was one.
    #[inline(always)]
    pub fn consume_list_end(&mut self) -> ScanResult<bool> {
        let is_there = matches!(self.peek()?, Some(b']' | b')'));
        self.offset += usize::from(is_there);
        Ok(is_there)
    }

    /// Consumes a decimal integer without a sign. Returns `None` without advancing if the next token is anything else.
    #[inline(always)]
    pub fn scan_digits(&mut self) -> Option<i64> {
        let (bytes, mut end, mut number) = (self.text.as_bytes(), self.offset, 0i64);
        while let Some(digit @ 0..10) = bytes.get(end).map(|byte| byte.wrapping_sub(b'0')) {
            (number, end) = (number.wrapping_mul(10).wrapping_add(digit.into()), end + 1);
        }
        // Up to 19 digits fit in an `i64` unless the sum overflowed, and a leading zero makes a number octal in EDN.
        let is_whole = (1..=19).contains(&(end - self.offset))
            && number >= 0
            && (bytes[self.offset] != b'0' || end - self.offset == 1)
            && self.classes[usize::from(*bytes.get(end)?)] & ENDS_ATOM != 0;
        self.offset = if is_whole { end } else { self.offset };
        is_whole.then_some(number)
    }

    /// Consumes a map, and calls `on_field` with each field's name, its whole text and the text of its value.
    pub fn scan_fields(
        &mut self,
        mut on_field: impl FnMut(&str, &'a str, &'a str) -> ScanResult<()>,
    ) -> ScanResult<()> {
        if self.peek()? == Some(b'#') {
            self.scan_atom();
        }
        let (first, start) = (self.peek()?, self.offset);
        if first != Some(b'{') {
            return build_syntax_error(start, "expected an operation, in braces");
        }
        self.offset += 1;
        while self.peek()? != Some(b'}') {
            let field_start = self.offset;
            let name = self.scan_name()?.unwrap_or_default();
            self.peek()?;
            let value_start = self.offset;
            self.skip_value()?;
            on_field(&name, &self.text[field_start..self.offset], &self.text[value_start..self.offset])?;
        }
        self.offset += 1;
        Ok(())
    }

    /// Parses the item at `item_index` of a two-item list, or returns `None` if the value is not such a list.
    #[inline]
    pub fn scan_pair_item(&mut self, item_index: usize) -> ScanResult<Option<Value>> {
        let is_close = |byte| matches!(byte, Some(b']' | b')'));
        if !self.consume_list_start()? {
            return Ok(None);
        }
        let mut item = None;
        for index in 0..2 {
            match is_close(self.peek()?) {
                true => return Ok(None),
                false if index == item_index => item = Some(self.scan_value()?),
                false => self.skip_value()?,
            }
        }
        Ok(if is_close(self.peek()?) { item } else { None })
    }

    /// Consumes one value at nesting level `depth`. It builds the value only if `BUILD` is true, and otherwise returns
    /// nil.
    fn traverse_value<const BUILD: bool>(&mut self, depth: usize) -> ScanResult<Value> {
        if depth > MAX_DEPTH {
            return build_syntax_error(self.offset, format!("values nest deeper than the limit of {MAX_DEPTH}"));
        }
        let Some(first) = self.peek_at_depth(depth)? else {
            return build_truncation_error(self.offset, "the file ends where a value should be");
        };
        let start = self.offset;
        match first {
            b'[' | b'(' => {
                Ok(Value::List(self.traverse_items::<BUILD>(if first == b'[' { b']' } else { b')' }, depth)?.0.into()))
            }
            b'{' => match self.traverse_items::<BUILD>(b'}', depth)? {
                (_, count) if count % 2 == 1 => build_syntax_error(start, "a map has a key without a value"),
                (items, _) => Ok(Value::Map(items.into_iter().tuples().sorted().collect())),
            },
            b']' | b')' | b'}' => {
                build_syntax_error(start, format!("found `{}` where a value should be", char::from(first)))
            }
            b'"' => {
                let raw = self.scan_quoted()?;
                Ok(if BUILD { Value::Text(unescape_string(raw, start)?.into()) } else { Value::Nil })
            }
            b'#' | b'\\' | b'^' if self.dialect == Dialect::Edn => self.traverse_dispatch_form::<BUILD>(first, depth),
            _ => {
                let atom = self.scan_atom();
                if BUILD { self.parse_atom(atom, start) } else { Ok(Value::Nil) }
            }
        }
    }

    #[inline]
    fn traverse_items<const BUILD: bool>(&mut self, close: u8, depth: usize) -> ScanResult<(Vec<Value>, usize)> {
        let start = self.offset;
        self.offset += 1;
        // Most lists are pairs, which then need no second allocation.
        let (mut items, mut count) = (Vec::with_capacity(if BUILD { 2 } else { 0 }), 0);
        loop {
            match self.peek_at_depth(depth)? {
                None => return build_truncation_error(start, "a collection is cut off by the end of the file"),
                Some(byte) if byte == close => break,
                Some(byte) if !BUILD && byte.is_ascii_alphanumeric() => drop(self.scan_atom()),
                Some(b'0'..=b'9') if BUILD && let Some(number) = self.scan_digits() => items.push(Value::Int(number)),
                Some(_) if BUILD => items.push(self.traverse_value::<BUILD>(depth + 1)?),
                Some(_) => drop(self.traverse_value::<BUILD>(depth + 1)?),
            }
            count += 1;
        }
        self.offset += 1;
        Ok((items, count))
    }

    /// Consumes an EDN set, tagged value or character, or one of the forms that Clojure's printer adds to EDN.
    fn traverse_dispatch_form<const BUILD: bool>(&mut self, first: u8, depth: usize) -> ScanResult<Value> {
        let start = self.offset;
        self.offset += 1;
        let next = self.text[self.offset..].chars().next();
        Ok(match (first, next) {
            (_, None) => return build_truncation_error(start, "the file ends in the middle of a value"),
            (b'\\', Some(character)) => {
                self.offset += character.len_utf8();
                self.scan_atom();
                if BUILD { literals::parse_character(&self.text[start + 1..self.offset]) } else { Value::Nil }
            }
            (b'^', _) => {
                self.traverse_value::<false>(depth + 1)?;
                self.traverse_value::<BUILD>(depth + 1)?
            }
            (_, Some('{')) => Value::Set(self.traverse_items::<BUILD>(b'}', depth)?.0.into_iter().sorted().collect()),
            (_, Some('"')) => Value::Atom(format!("#\"{}\"", self.scan_quoted()?).into()),
            (_, Some('#' | '\'')) => Value::Atom(format!("#{}", self.scan_atom()).into()),
            _ => literals::apply_tag(self.scan_atom(), self.traverse_value::<BUILD>(depth + 1)?),
        })
    }

    #[inline]
    fn parse_atom(&self, atom: &str, start: usize) -> ScanResult<Value> {
        // A leading zero makes a number octal in EDN.
        if let Ok(number) = atom.parse()
            && !matches!(atom.as_bytes(), [b'0', _, ..] | [b'-' | b'+', b'0', ..])
        {
            return Ok(Value::Int(number));
        }
        Ok(match (atom, self.dialect) {
            ("nil", Dialect::Edn) | ("null", Dialect::Json) => Value::Nil,
            ("true" | "false", _) => Value::Bool(atom == "true"),
            _ if let Some(number) = literals::parse_number(atom, self.dialect)
                .or_else(|error| build_syntax_error(start, error.to_string()))? =>
            {
                number
            }
            (_, Dialect::Json) => {
                return build_syntax_error(start, format!("{:?} is not a JSON value", truncate_text(atom.into(), 40)));
            }
            _ => atom.strip_prefix(':').map_or_else(|| Value::Atom(atom.into()), |name| Value::Keyword(name.into())),
        })
    }
}

/// Unescapes the contents of a string that starts at `offset`. EDN has JSON's escapes, but also allows raw control
/// characters.
fn unescape_string(raw: &str, offset: usize) -> ScanResult<String> {
    if !raw.contains('\\') {
        return Ok(raw.into());
    }
    let mut json = String::from('"');
    for character in raw.chars() {
        if character < ' ' { json += &format!("\\u{:04x}", u32::from(character)) } else { json.push(character) }
    }
    serde_json::from_str(&(json + "\""))
        .or_else(|_| build_syntax_error(offset, "a string has a backslash escape that is not valid"))
}

impl std::str::FromStr for Value {
    type Err = Error;

    /// Parses `text` as JSON, or as EDN if it is not valid JSON.
    fn from_str(text: &str) -> Result<Value, Error> {
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        let mut scanner = Scanner::new(text, 0, if is_json { Dialect::Json } else { Dialect::Edn });
        match scanner.scan_value().and_then(|value| Ok((value, scanner.peek()?))) {
            Ok((value, None)) => Ok(value),
            Ok(_) => Err(Error::without_line("there is more than one value")),
            Err(error) => Err(Error::without_line(error.message)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::SeedableRng;
    use rand::seq::IndexedRandom;

    #[test]
    fn the_fast_path_skips_a_list_to_the_same_offset_as_a_full_traversal() {
        let (mut rng, mut skipped) = (rand_chacha::ChaCha8Rng::seed_from_u64(1), 0);
        let tokens =
            ["[", "[", "]", "]", "]", "\"", "\"a\"", "1", " ", ",", ":r", "-", "{", ")", "\\", ";", "#_", "\n", "é"];
        for dialect in [Dialect::Edn, Dialect::Json].repeat(100_000) {
            let text: String = ["["].into_iter().chain((0..10).map(|_| *tokens.choose(&mut rng).unwrap())).collect();
            let [mut fast, mut slow] = [(); 2].map(|()| Scanner::new(&text, 0, dialect));
            if fast.try_skip_simple_list() {
                skipped += 1;
                assert!(slow.traverse_value::<false>(0).is_ok(), "{text}");
            }
            assert_eq!(fast.offset, slow.offset, "{text}");
        }
        assert!(skipped > 20_000);
    }
}
