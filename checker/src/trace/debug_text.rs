//! Splits `Debug` text into its fields and items. Text that no derived implementation would write is not split.

use itertools::Itertools;

/// Values are split down to this depth.
pub(super) const MAX_DEPTH: usize = 32;

/// A struct, tuple, list, set or map.
pub(super) struct Group<'a> {
    /// The text up to and including the opening bracket, such as `Some(` or `Vote {`.
    pub head: &'a str,
    /// `(field name or map key, value)` for each item.
    pub items: Vec<(Option<&'a str>, &'a str)>,
}

/// Returns `(offset, character, depth of brackets around it)` for each character of `text` outside a literal, or `None`
/// if its brackets are unbalanced.
fn scan_brackets(text: &str) -> Option<Vec<(usize, char, usize)>> {
    let (mut characters, mut scanned, mut depth) = (text.char_indices(), Vec::new(), 0usize);
    while let Some((offset, character)) = characters.next() {
        let rest = characters.as_str();
        if character == '"' || character == '\'' && (rest.starts_with('\\') || rest.chars().nth(1) == Some('\'')) {
            while let (_, quoted) = characters.next()?
                && quoted != character
            {
                if quoted == '\\' {
                    characters.next();
                }
            }
            continue;
        }
        depth = depth.checked_sub(usize::from(")]}".contains(character)))?;
        scanned.push((offset, character, depth));
        depth += usize::from("([{".contains(character));
    }
    (depth == 0).then_some(scanned)
}

impl<'a> Group<'a> {
    /// Parses `text`, if it is one pair of brackets with an optional name before it.
    pub fn parse(text: &'a str) -> Option<Self> {
        let scanned = scan_brackets(text)?;
        let outer_brackets =
            scanned.iter().filter(|&&(_, character, depth)| depth == 0 && "()[]{}".contains(character));
        let [open, close] = outer_brackets.map(|&(offset, ..)| offset).collect_array()?;
        if close + 1 < text.len() {
            return None;
        }
        let (mut items, mut key, mut start) = (Vec::new(), None, open + 1);
        for &(offset, character, depth) in &scanned {
            if depth == 1 && key.is_none() && text[offset..].starts_with(": ") {
                (key, start) = (Some(text[start..offset].trim()), offset + 1);
            } else if depth == 1 && character == ',' || offset == close {
                items.push((key.take(), text[start..offset].trim()));
                start = offset + 1;
            }
        }
        items.retain(|(key, value)| key.is_some() || !value.is_empty());
        Some(Group { head: &text[..=open], items })
    }

    /// Returns whether this is a set or a map, whose order may depend on hashing.
    pub fn is_unordered(&self) -> bool {
        self.head == "{"
    }

    pub fn is_struct(&self) -> bool {
        self.head.ends_with(" {")
    }
}

/// Returns `text` with its sets and maps sorted, and without the struct fields whose names `has_field` rejects.
pub(super) fn normalize_text(text: &str, has_field: &impl Fn(&str) -> bool, depth: usize) -> String {
    let Some(group) = Group::parse(text).filter(|_| depth < MAX_DEPTH) else { return text.into() };
    let kept = group.items.iter().filter(|(key, _)| !group.is_struct() || key.is_none_or(has_field));
    let mut items = kept
        .map(|&(key, value)| {
            key.into_iter().chain([value]).map(|part| normalize_text(part, has_field, depth + 1)).join(": ")
        })
        .collect_vec();
    if group.is_unordered() {
        items.sort();
    }
    match (group.is_struct(), items.is_empty()) {
        (true, true) => group.head.trim_end_matches(" {").into(),
        (true, false) => format!("{} {} }}", group.head, items.join(", ")),
        (false, _) => format!("{}{}{}", group.head, items.join(", "), &text[text.len() - 1..]),
    }
}

#[cfg(test)]
mod tests {
    use super::normalize_text;

    #[test]
    fn sets_are_sorted_and_literals_are_not_split() {
        for (text, expected) in [
            (
                r#"A { set: {3, 1}, text: "{2, 1\" [", map: {'}': 1, '\'': 2} }"#,
                r#"A { set: {1, 3}, text: "{2, 1\" [", map: {'\'': 2, '}': 1} }"#,
            ),
            ("[2, 1, (B { added: 0 }, [])]", "[2, 1, (B, [])]"),
            ("it's {2, 1", "it's {2, 1"),
            ("f(2) → {2, 1}", "f(2) → {2, 1}"),
        ] {
            assert_eq!(normalize_text(text, &|name| name != "added", 0), expected);
        }
    }
}
