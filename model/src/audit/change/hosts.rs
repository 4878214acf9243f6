//! Pairs the members of two configs.

use crate::config::topology::MemberKind;
use crate::config::{Member, ReplicaSetConfig, parse_address};
use crate::replica_set::Settings;
use itertools::{EitherOrBoth, Itertools};

/// One server with one data directory, and its documents in the old and the new config.
pub(super) struct Host<'a>(pub EitherOrBoth<&'a Member>);

/// The members of the old config in their order, followed by those that only the new config has.
pub(super) struct HostTable<'a> {
    pub hosts: Vec<Host<'a>>,
}

pub(super) fn has_same_address(old: &Member, new: &Member) -> bool {
    parse_address(&old.host) == parse_address(&new.host)
}

fn get_kind(member: Option<&&Member>) -> MemberKind {
    member.map_or(MemberKind::Removed, |member| member.declared_kind)
}

impl Host<'_> {
    /// Returns the old document if there is one, and otherwise the new one.
    pub fn get_member(&self) -> &Member {
        self.0.reduce(|old, _| old)
    }

    pub fn get_old_kind(&self) -> MemberKind {
        get_kind(self.0.as_ref().left())
    }

    pub fn get_new_kind(&self) -> MemberKind {
        get_kind(self.0.as_ref().right())
    }

    /// Returns the host's document in a config in which it is of `kind`.
    pub fn build_member(&self, kind: MemberKind) -> Member {
        self.0.reduce(|old, new| if kind == new.declared_kind { new } else { old }).with_kind(kind)
    }

    /// Returns whether this host and a different one have the same `_id` or address, so that one of them must have left
    /// the config before the other joins it.
    pub fn conflicts_with(&self, other: &Host) -> bool {
        let (own, others) = (self.get_member(), other.get_member());
        own.id == others.id || has_same_address(own, others)
    }
}

impl<'a> HostTable<'a> {
    /// Pairs the members of `old` and `new` that agree in every field that a reconfig cannot change in place.
    pub fn new(old: &'a ReplicaSetConfig, new: &'a ReplicaSetConfig) -> Self {
        let get_identity =
            |member: &Member| (member.id, member.declared_kind == MemberKind::Arbiter, member.builds_indexes);
        HostTable::from_pairing(old, new, |old, new| {
            get_identity(old) == get_identity(new) && has_same_address(old, new)
        })
    }

    /// Pairs the members of `old` and `new` for which `is_same` holds.
    pub fn from_pairing(
        old: &'a ReplicaSetConfig,
        new: &'a ReplicaSetConfig,
        is_same: impl Fn(&Member, &Member) -> bool,
    ) -> Self {
        let mut unpaired = new.members.iter().collect_vec();
        let mut pair_member = |old| match unpaired.iter().position(|new| is_same(old, new)) {
            Some(index) => EitherOrBoth::Both(old, unpaired.remove(index)),
            None => EitherOrBoth::Left(old),
        };
        let paired = old.members.iter().map(&mut pair_member).collect_vec();
        HostTable { hosts: paired.into_iter().chain(unpaired.into_iter().map(EitherOrBoth::Right)).map(Host).collect() }
    }

    pub fn list_old_kinds(&self) -> Vec<MemberKind> {
        self.hosts.iter().map(Host::get_old_kind).collect()
    }

    pub fn list_new_kinds(&self) -> Vec<MemberKind> {
        self.hosts.iter().map(Host::get_new_kind).collect()
    }

    /// Returns `settings` with the members of its tag mode, which are indexes of the config `new`, as indexes of this table.
    pub fn renumber_tag_groups(&self, mut settings: Settings, new: &ReplicaSetConfig) -> Settings {
        let requirements = settings.tag_mode.iter_mut().flat_map(|mode| &mut mode.requirements);
        for group in requirements.flat_map(|requirement| &mut requirement.groups) {
            let is_in_group =
                |member: &Member| group.iter().any(|index| new.members[usize::from(index)].id == member.id);
            let indexes = self.hosts.iter().positions(|host| host.0.right().is_some_and(is_in_group));
            *group = indexes.map(Into::into).collect();
        }
        settings
    }

    /// Returns whether the new config gives an old member's `_id` to another host.
    pub fn has_reused_id(&self) -> bool {
        !self.hosts.iter().map(|host| host.get_member().id).all_unique()
    }
}
