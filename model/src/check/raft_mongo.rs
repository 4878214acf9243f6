//! Exhaustive checks of the RaftMongo abstraction.

use super::sequence::Search;
use super::{Check, CheckRequest, Engine, SearchBounds};
use crate::config::SettingError;
use crate::script::{self, Script, select_variants_or_all};
use crate::specs::raft_mongo::{Action, MAX_BOUND, Property, Question, RaftMongo, State, Witness};
use splitvote_checker::{Options, Outcome, stateright_engine};
use std::io;
use std::net::SocketAddr;

impl Question {
    /// Runs the search with `engine`. Both engines get the same model. A finding includes a script that reproduces it.
    pub fn check(&self, engine: Engine, options: &Options) -> Outcome<Script> {
        let outcome = match self.members {
            // Each width is compiled separately, so only the common member counts have their own.
            ..=3 => self.search_model::<3>(engine, options),
            4..=5 => self.search_model::<5>(engine, options),
            _ => self.search_model::<{ MAX_BOUND as usize }>(engine, options),
        };
        outcome
            .map_trace(|finding, actions| script::build_raft_mongo_script(self, &actions, finding))
            .with_coverage(self.properties.iter().map(|property| (property.into(), property.get_coverage_witnesses())))
    }

    fn build_model<const N: usize>(&self) -> RaftMongo<N> {
        RaftMongo::new(self.members, self.terms, self.entries, &self.properties).with_mutations(&self.mutations)
    }

    fn search_model<const N: usize>(&self, engine: Engine, options: &Options) -> Outcome<Vec<Action>> {
        let outcome =
            engine.check_model(self.build_model::<N>(), self.symmetry.then_some(State::build_canonical_state), options);
        outcome.map_trace(|_, trace| trace.actions.iter().map(|step| step.action).collect())
    }
}

impl Search for Question {
    fn run_search(&self, engine: Engine, options: &Options) -> Outcome<Script> {
        self.check(engine, options)
    }

    fn list_properties(&self) -> Vec<&'static str> {
        self.properties.iter().map(Into::into).collect()
    }

    fn get_bounds(&self) -> SearchBounds {
        SearchBounds {
            terms: Some(self.terms),
            entries: Some(self.entries),
            without: Some(Vec::new()),
            ..SearchBounds::default()
        }
    }

    fn uses_symmetry(&self, _: Engine) -> bool {
        self.symmetry
    }

    fn serve_explorer(&self, port: u16, on_ready: &dyn Fn(SocketAddr)) -> io::Result<()> {
        stateright_engine::serve_explorer(self.build_model::<{ MAX_BOUND as usize }>(), port, on_ready)
    }
}

impl Check {
    /// Creates a check of RaftMongo with the bounds and mutations of `question`, and the properties and symmetry of
    /// `request`.
    pub fn from_raft_mongo(
        question: &Question,
        request: &CheckRequest<Property, Witness>,
    ) -> Result<Self, SettingError> {
        question.validate_search()?;
        let properties = select_variants_or_all(&request.properties);
        Ok(Check::new(vec![Question { properties, symmetry: request.symmetry, ..question.clone() }], request))
    }
}
