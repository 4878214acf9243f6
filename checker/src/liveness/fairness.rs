//! Fairness assumptions, and the test of a cycle against them.

/// A bit for each group of actions, in declaration order.
pub(crate) type GroupMask = u32;

/// The assumption about one group of actions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fairness {
    /// If the group stays enabled forever, it is taken infinitely often.
    Weak,
    /// If the group is enabled infinitely often, it is taken infinitely often.
    Strong,
    /// The group is taken only finitely often, as with faults that eventually stop.
    Finite,
}

/// The groups with each kind of assumption.
#[derive(Clone, Copy, Default)]
pub(super) struct FairnessMasks {
    pub weak: GroupMask,
    pub strong: GroupMask,
    pub finite: GroupMask,
}

/// The groups that are enabled and taken in a set of states and edges that a behaviour visits infinitely often.
#[derive(Clone, Copy)]
pub(super) struct CycleSummary {
    always_enabled: GroupMask,
    sometimes_enabled: GroupMask,
    taken: GroupMask,
}

impl CycleSummary {
    /// Summarises `(enabled, taken)` for each state: the groups that it enables, and those of the edges that leave it.
    pub fn from_states(states: impl Iterator<Item = (GroupMask, GroupMask)>) -> Self {
        let empty = CycleSummary { always_enabled: GroupMask::MAX, sometimes_enabled: 0, taken: 0 };
        states.fold(empty, |summary, (enabled, taken)| CycleSummary {
            always_enabled: summary.always_enabled & enabled,
            sometimes_enabled: summary.sometimes_enabled | enabled,
            taken: summary.taken | taken,
        })
    }

    /// Returns the fair groups that must be taken, but are not.
    pub fn find_starved_groups(self, masks: FairnessMasks) -> GroupMask {
        (self.always_enabled & masks.weak | self.sometimes_enabled & masks.strong) & !self.taken
    }

    /// Returns the finite groups that are taken.
    pub fn find_repeated_groups(self, masks: FairnessMasks) -> GroupMask {
        self.taken & masks.finite
    }
}
