//! Finds the fields that differ between the `Debug` texts of two states.

use super::debug_text::{Group, MAX_DEPTH};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::fmt;

/// A changed value of at most this many bytes is shown whole, not by its changed parts.
const MAX_WHOLE_LENGTH: usize = 24;

/// One difference between two states.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FieldChange {
    /// The path of the field, such as `log[2].term`. It is empty for the whole state.
    pub path: String,
    /// The old value, or `None` if an item was added.
    pub before: Option<String>,
    /// The new value, or `None` if an item was removed.
    pub after: Option<String>,
}

impl fmt::Display for FieldChange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = if self.path.is_empty() { "state" } else { &self.path };
        match (&self.before, &self.after) {
            (Some(before), Some(after)) => write!(formatter, "{path}: {before} -> {after}"),
            (Some(before), None) => write!(formatter, "{path}: removed {before}"),
            (None, after) => write!(formatter, "{path}: added {}", after.as_deref().unwrap_or_default()),
        }
    }
}

pub(crate) fn list_field_changes(before: &str, after: &str) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    compare_values(&mut changes, "", [Some(before), Some(after)], 0);
    changes
}

fn compare_values(changes: &mut Vec<FieldChange>, path: &str, [before, after]: [Option<&str>; 2], depth: usize) {
    if before == after {
        return;
    }
    let is_short =
        before.max(after).is_some() && [before, after].iter().flatten().all(|text| text.len() <= MAX_WHOLE_LENGTH);
    let groups = before.and_then(Group::parse).zip(after.and_then(Group::parse));
    let Some((old, new)) =
        groups.filter(|(old, new)| old.head == new.head && depth < MAX_DEPTH && (!is_short || old.is_struct()))
    else {
        let [before, after] = [before, after].map(|text| text.map(str::to_owned));
        return changes.push(FieldChange { path: path.trim_start_matches('.').into(), before, after });
    };
    let mut compare_item =
        |suffix: String, values| compare_values(changes, &format!("{path}{suffix}"), values, depth + 1);
    let (old_items, new_items) = (&old.items[..], &new.items[..]);
    if old_items.iter().chain(new_items).all(|(key, _)| key.is_some()) {
        let mut pairs = IndexMap::<_, [Option<&str>; 2]>::new();
        for (side, items) in [old_items, new_items].into_iter().enumerate() {
            items
                .iter()
                .for_each(|&(key, value)| pairs.entry(key.unwrap_or_default()).or_default()[side] = Some(value));
        }
        for (key, values) in pairs {
            compare_item(if old.is_struct() { format!(".{key}") } else { format!("[{key}]") }, values);
        }
    } else if old.is_unordered() {
        let [old_set, new_set] = [old_items, new_items].map(HashSet::<_>::from_iter);
        old_items
            .iter()
            .filter(|item| !new_set.contains(item))
            .for_each(|item| compare_item(String::new(), [Some(item.1), None]));
        new_items
            .iter()
            .filter(|item| !old_set.contains(item))
            .for_each(|item| compare_item(String::new(), [None, Some(item.1)]));
    } else if old_items.len() == new_items.len() {
        for (index, (old_item, new_item)) in old_items.iter().zip(new_items).enumerate() {
            let suffix = match (old_item.0, old.head.ends_with('['), old_items.len()) {
                (Some(field), ..) => format!(".{field}"),
                (None, true, _) => format!("[{index}]"),
                (None, false, 1) => String::new(),
                (None, false, _) => format!(".{index}"),
            };
            compare_item(suffix, [Some(old_item.1), Some(new_item.1)]);
        }
    } else {
        let prefix_length = old_items.iter().zip(new_items).take_while(|(a, b)| a == b).count();
        let (old_items, new_items) = (&old_items[prefix_length..], &new_items[prefix_length..]);
        let suffix_length = old_items.iter().rev().zip(new_items.iter().rev()).take_while(|(a, b)| a == b).count();
        old_items[..old_items.len() - suffix_length]
            .iter()
            .for_each(|item| compare_item(String::new(), [Some(item.1), None]));
        new_items[..new_items.len() - suffix_length]
            .iter()
            .for_each(|item| compare_item(String::new(), [None, Some(item.1)]));
    }
}

#[cfg(test)]
mod tests {
    use super::list_field_changes;
    use itertools::Itertools;

    #[test]
    fn a_change_names_the_innermost_field_that_differs() {
        for (before, after, expected) in [
            ("1", "2", "state: 1 -> 2"),
            ("S { a: 1, b: None }", "S { a: 1, b: Some(2) }", "b: None -> Some(2)"),
            (
                "Server(S { log: [E { term: 1 }, E { term: 1 }] })",
                "Server(S { log: [E { term: 1 }, E { term: 2 }] })",
                "log[1].term: 1 -> 2",
            ),
            ("S { log: [100000, 200000, 300000] }", "S { log: [100000, 200000, 300000, 4] }", "log: added 4"),
            (
                "S { ids: {Id(1), Id(2), Id(3), Id(4)} }",
                "S { ids: {Id(5), Id(3), Id(2), Id(1)} }",
                "ids: removed Id(4); ids: added Id(5)",
            ),
            (
                r#"{"a, b": 100000, "c": 200000}"#,
                r#"{"c": 3, "d": 400000}"#,
                r#"["a, b"]: removed 100000; ["c"]: 200000 -> 3; ["d"]: added 400000"#,
            ),
            ("Idle", "Busy { since: 1 }", "state: Idle -> Busy { since: 1 }"),
        ] {
            assert_eq!(list_field_changes(before, after).iter().join("; "), expected);
        }
    }
}
