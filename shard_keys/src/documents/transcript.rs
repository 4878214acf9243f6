//! Finds the documents in text that was copied from a shell session.
//!
//! Only lines that the shell itself prints are skipped, so a malformed document is still an error.

use super::mongosh;
use super::mongosh::{REGEX_PATTERN, SKIPPED_PATTERN};
use crate::error::{Error, ErrorKind, SourceLocation};
use regex::Regex;
use std::borrow::Cow;
use std::sync::LazyLock;

/// Matches a prompt with its command, such as `rs0:PRIMARY> rs.conf()` or `rs0 [direct: primary] test>`; an operating
/// system's prompt that starts the shell; or a line that the shell prints around its results.
static SHELL_LINE: LazyLock<Regex> = LazyLock::new(|| {
    let prompt = r"(?:(?:[\w.-]+ )*\[[\w: -]+\] )?(?:[\w.-]+ )*[\w.-]*(?::\w+)?>";
    let launch = r#"(?:[^\s'"{]*[$#%] )mongo"#;
    let banner = r#"MongoDB (?:shell|server) version|[Cc]onnecting to:|Implicit session:|Current Mongosh Log ID:|Using Mongo(?:DB|sh):|For mongosh info see|Type "it" for more|bye$"#;
    Regex::new(&format!(r"(?mR)^(?:{prompt}|{launch}|{banner}).*")).expect("the pattern is valid")
});

/// Returns `text` with the shell's own lines emptied. Line numbers do not change.
pub fn blank_shell_output(text: &str) -> Cow<'_, str> {
    SHELL_LINE.replace_all(text, "")
}

/// Matches a brace, or a token within which braces are ignored.
static BRACE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("[{{}}]|{SKIPPED_PATTERN}|{REGEX_PATTERN}")).expect("the pattern is valid"));

/// Returns the length of the document at the start of `text`, or `None` if the document is unterminated.
fn measure_document(text: &str) -> Option<usize> {
    let mut depth = 0;
    let closing = BRACE.find_iter(text).find(|token| {
        depth += i64::from(token.as_str() == "{") - i64::from(token.as_str() == "}");
        depth == 0
    });
    closing.map(|token| token.end())
}

/// Calls `consume` with the BSON and the line number of each document in `text`, which starts at `line`. The documents
/// are in the shell's syntax, in a sequence or in arrays.
pub(super) fn read_documents(
    text: &str,
    mut line: usize,
    mut consume: impl FnMut(&[u8], Option<usize>) -> Result<(), Error>,
) -> Result<(), Error> {
    let text = blank_shell_output(text);
    let at_line = |line| SourceLocation { line: Some(line), document: None };
    let (mut rest, mut array_line) = (&*text, None);
    while let Some(first) = rest.bytes().next() {
        let mut length = 1;
        match first {
            b'{' => {
                length = measure_document(rest)
                    .ok_or_else(|| at_line(line).build_error(ErrorKind::Syntax, "this document is truncated"))?;
                let document =
                    mongosh::parse_document(&rest[..length]).map_err(|error| error.with_location(at_line(line)))?;
                consume(document.as_bytes(), Some(line))?;
            }
            b'[' if array_line.is_none() => array_line = Some(line),
            b']' if array_line.is_some() => array_line = None,
            _ if first == b',' || first.is_ascii_whitespace() => {}
            _ => {
                let found: String = rest.chars().take_while(|&character| character != '\n').take(40).collect();
                return Err(at_line(line).build_error(
                    ErrorKind::Syntax,
                    format!("expected a document as mongoexport or mongosh prints it, or BSON, found {found:?}"),
                ));
            }
        }
        line += rest[..length].matches('\n').count();
        rest = &rest[length..];
    }
    array_line.map_or(Ok(()), |line| Err(at_line(line).build_error(ErrorKind::Syntax, "the array is truncated")))
}
