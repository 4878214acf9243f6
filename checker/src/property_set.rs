//! The properties of one search, indexed so that a set of them is a 64-bit mask.

use crate::{Finding, StopReason};
use stateright::{Expectation, Model, Property};

/// A bit mask of properties, such as those that a state violates or witnesses.
pub(crate) type PropertyMask = u64;

pub(crate) const MAX_PROPERTIES: usize = 32;

/// A reserved bit that is not a property. It means that a step caused more messages than the search can enumerate.
pub(crate) const STEP_OVERFLOW: PropertyMask = 1 << MAX_PROPERTIES;

/// A reserved bit that is not a property. It means that a state is outside the model's boundary, and is not visited.
pub(crate) const OUTSIDE_BOUNDARY: PropertyMask = STEP_OVERFLOW << 1;

#[derive(Clone)]
pub(crate) struct PropertySet {
    properties: Vec<(&'static str, Expectation)>,
    /// The properties whose discovery ends the search.
    pub terminal: PropertyMask,
    /// The properties that have not been violated or witnessed yet.
    pub undiscovered: PropertyMask,
}

impl PropertySet {
    pub fn new(
        properties: impl IntoIterator<Item = (&'static str, Expectation)>,
        goal: Option<&str>,
    ) -> Result<Self, StopReason> {
        let list: Vec<_> = properties.into_iter().collect();
        if list.len() > MAX_PROPERTIES {
            return Err(StopReason::Unsupported("more than 32 properties"));
        }
        let (mut fatal, mut unchecked) = (STEP_OVERFLOW, 0);
        for (index, (name, expectation)) in list.iter().enumerate() {
            match expectation {
                Expectation::Eventually => unchecked |= 1 << index,
                Expectation::Sometimes if goal != Some(name) => {}
                _ => fatal |= 1 << index,
            }
        }
        if goal.is_some_and(|goal| list.iter().all(|(name, _)| *name != goal)) {
            return Err(StopReason::Unsupported("a goal that is not one of the properties"));
        }
        Ok(PropertySet {
            undiscovered: STEP_OVERFLOW | ((1 << list.len()) - 1) & !unchecked,
            properties: list,
            terminal: fatal,
        })
    }

    pub fn from_properties<M: Model>(properties: &[Property<M>], goal: Option<&str>) -> Result<Self, StopReason> {
        Self::new(properties.iter().map(|property| (property.name, property.expectation.clone())), goal)
    }

    /// Fails if there is an `eventually` property. No search checks one, so a search without a finding is then no pass.
    pub fn require_all_checked(&self) -> Result<(), StopReason> {
        let has_unchecked = self.properties.iter().any(|(_, expectation)| *expectation == Expectation::Eventually);
        if has_unchecked { Err(StopReason::Unsupported("`eventually` properties")) } else { Ok(()) }
    }

    /// Returns the mask of the properties whose names satisfy `predicate`.
    pub fn select_by_name(&self, predicate: impl Fn(&str) -> bool) -> PropertyMask {
        let selected = self.properties.iter().enumerate().filter(|(_, (name, _))| predicate(name));
        selected.fold(0, |mask, (index, _)| mask | 1 << index)
    }

    /// Records the properties in `mask` as discovered, and returns the finding if one of them ends the search.
    pub fn record_discoveries(&mut self, mask: PropertyMask) -> Result<Option<Finding>, StopReason> {
        self.undiscovered &= !mask;
        (mask & self.terminal != 0).then(|| self.build_finding(mask)).transpose()
    }

    /// Returns the finding for the first terminal property in `mask`.
    fn build_finding(&self, mask: PropertyMask) -> Result<Finding, StopReason> {
        match self.properties.get((mask & self.terminal).trailing_zeros() as usize) {
            Some((name, Expectation::Always)) => Ok(Finding::Violation(name)),
            Some((name, _)) => Ok(Finding::Goal(name)),
            None => Err(StopReason::Unsupported("a step that keeps sending messages without end")),
        }
    }

    pub fn list_witnesses(&self) -> Vec<(&'static str, bool)> {
        let numbered = self.properties.iter().enumerate();
        numbered
            .filter(|(_, (_, expectation))| *expectation == Expectation::Sometimes)
            .map(|(index, (name, _))| (*name, self.undiscovered & 1 << index == 0))
            .collect()
    }
}

/// Returns whether a condition's value is a discovery: an `always` property that fails, or a `sometimes` property that
/// holds.
pub(crate) fn is_discovery(expectation: &Expectation, holds: bool) -> bool {
    holds != (*expectation == Expectation::Always)
}

/// Returns those of `properties` in `undiscovered` that `state` violates or witnesses.
#[inline]
pub(crate) fn check_model_properties<M: Model>(
    model: &M,
    properties: &[Property<M>],
    state: &M::State,
    undiscovered: PropertyMask,
) -> PropertyMask {
    let mut mask = 0;
    for (index, property) in properties.iter().enumerate() {
        if undiscovered & 1 << index != 0 && is_discovery(&property.expectation, (property.condition)(model, state)) {
            mask |= 1 << index;
        }
    }
    mask
}

/// A model whose property conditions are selected by index. Stateright requires each condition to be a function
/// pointer, which cannot capture an index.
pub(crate) trait IndexedProperties: Model {
    fn evaluate_condition(&self, index: usize, state: &Self::State) -> bool;

    fn build_property(index: usize, name: &'static str, expectation: Expectation) -> Property<Self> {
        let conditions: [fn(&Self, &Self::State) -> bool; MAX_PROPERTIES] =
            seq_macro::seq!(N in 0..32 { [#(|model, state| model.evaluate_condition(N, state),)*] });
        Property { expectation, name, condition: conditions[index] }
    }
}
