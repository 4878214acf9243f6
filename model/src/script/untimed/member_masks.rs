//! The names of the members of a specification, whose actions have member indexes and bit masks of them.

use crate::config::topology::MemberName;

pub(super) fn get_member_name(member: u8) -> MemberName {
    MemberName::from_index(member.into())
}

pub(super) fn iter_member_names(mask: u8) -> impl Iterator<Item = MemberName> {
    (0..u8::BITS as u8).filter(move |member| mask & 1 << member != 0).map(get_member_name)
}
