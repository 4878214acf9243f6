//! Parses and formats the header lines of a tag mode.

use super::error::SyntaxError;
use super::values::parse_in_range;
use crate::config::topology::{MAX_MEMBERS, MemberName};
use crate::config::{MemberSet, TagMode, TagRequirement};
use itertools::Itertools;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use std::fmt;

/// Decodes the percent-encoded name of a mode or a tag.
pub(super) fn decode_name(token: &str) -> String {
    percent_decode_str(token).decode_utf8_lossy().into()
}

/// Parses the `value` of a `tag-requirement` line, such as `dc 2 n1,n2 n3`.
pub(super) fn parse_requirement(value: &str) -> Result<TagRequirement, SyntaxError> {
    let [tag, count, ref groups @ ..] = value.split(' ').collect_vec()[..] else {
        let usage = "a tag, a count and the members with each of its values, such as dc 2 n1,n2 n3";
        return Err(SyntaxError::from_value("tag-requirement", usage, value));
    };
    let parse_group = |group: &&str| {
        group.split(',').map(|name| MemberName::parse_id(name, MAX_MEMBERS)).collect::<Result<MemberSet, _>>()
    };
    Ok(TagRequirement {
        tag: decode_name(tag),
        value_count: parse_in_range("the count", count, 1, MAX_MEMBERS)?,
        groups: groups.iter().map(parse_group).try_collect()?,
    })
}

pub(super) fn write_tag_mode(f: &mut fmt::Formatter<'_>, mode: &TagMode) -> fmt::Result {
    writeln!(f, "write-concern {}", utf8_percent_encode(&mode.name, NON_ALPHANUMERIC))?;
    mode.requirements.iter().try_for_each(|TagRequirement { tag, value_count, groups }| {
        let groups = groups.iter().map(|group| group.iter().map(MemberName).join(",")).join(" ");
        writeln!(f, "tag-requirement {} {value_count} {groups}", utf8_percent_encode(tag, NON_ALPHANUMERIC))
    })
}
