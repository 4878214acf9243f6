//! The results of the `shard` tools.

pub mod balance;
pub mod key;
mod key_fields;
pub mod target;
pub mod target_summary;

use bytesize::ByteSize;
use itertools::Itertools;
use serde::{Serialize, Serializer};
use std::io::Write;
use tabwriter::TabWriter;

/// Serializes `(shard name, value)` pairs as an object that keeps their order.
fn serialize_by_shard<S: Serializer>(pairs: &[(&str, impl Serialize)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

/// Formats `bytes` in MongoDB's units, where a megabyte is 2^20 bytes.
fn format_size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string().replace('i', "")
}

/// Replaces the control characters in `text`, which is from the user's data, and truncates it to `max_length`.
fn truncate_text(text: &str, max_length: usize) -> String {
    let characters = text.chars().map(|character| if character.is_control() { ' ' } else { character });
    if text.chars().nth(max_length).is_some() {
        characters.take(max_length - 3).chain("...".chars()).collect()
    } else {
        characters.collect()
    }
}

/// Formats `rows` as indented, aligned columns.
fn format_table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut writer = TabWriter::new(Vec::new());
    rows.into_iter()
        .try_for_each(|row| writeln!(writer, "  {}", row.join("\t")))
        .expect("writing to a Vec cannot fail");
    String::from_utf8_lossy(&writer.into_inner().expect("writing to a Vec cannot fail"))
        .lines()
        .map(str::trim_end)
        .join("\n")
}
