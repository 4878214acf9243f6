//! The choice between this project's model checker and stateright's.

use crate::config::SettingError;
use splitvote_checker::actors::{Checkable, Observer, Step, System};
use splitvote_checker::{ModelSearch, Options, Outcome, Representative, Trace, stateright_engine};
use stateright::Model;
use std::fmt::Display;
use std::hash::Hash;

/// The model checker that runs a search.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Engine {
    /// This project's breadth-first search.
    #[default]
    Splitvote,
    /// Stateright's own depth-first search.
    Stateright,
}

impl Engine {
    /// Rejects the property or witness `name` if it `needs_observer`, and this engine runs no observer.
    pub(super) fn validate_observer(
        self,
        setting: &'static str,
        name: impl Display,
        needs_observer: bool,
    ) -> Result<(), SettingError> {
        if needs_observer && self == Engine::Stateright {
            return Err(SettingError::new(
                setting,
                format!("{name} cannot be checked: the stateright engine has no observer"),
            ));
        }
        Ok(())
    }

    /// Searches the states of `model` with this engine. States with the same `representative` count as one.
    pub(super) fn check_model<M>(
        self,
        model: M,
        representative: Option<Representative<M>>,
        options: &Options,
    ) -> Outcome<Trace<M::State, M::Action>>
    where
        M: Model<State: Clone + Hash + PartialEq + Send + Sync, Action: Clone + PartialEq + Send>
            + Send
            + Sync
            + 'static,
    {
        match (self, representative) {
            (Engine::Splitvote, Some(representative)) => {
                ModelSearch::new(&model).symmetry(representative).check(options)
            }
            (Engine::Splitvote, None) => ModelSearch::new(&model).check(options),
            (Engine::Stateright, _) => stateright_engine::check_model(model, representative, options),
        }
    }

    /// Searches the states of `system` with this engine. A finding includes the steps that reach it.
    pub(super) fn check_system<A, O>(self, system: System<A, O>, options: &Options) -> Outcome<Vec<Step<A>>>
    where
        A: Checkable + 'static,
        O: Observer<A::Msg> + 'static,
    {
        match self {
            Engine::Splitvote => system.check(options).map_trace(|_, trace| trace.actions),
            Engine::Stateright => std::sync::Arc::new(system).check_with_stateright(options),
        }
    }
}
