//! Exhaustive checks of the MongoRaftReconfig abstraction.

use super::sequence::Search;
use super::{Check, CheckRequest, Engine, SearchBounds};
use crate::config::SettingError;
use crate::script::{self, Script, select_variants_or_all};
use crate::specs::raft_reconfig::{MAX_BOUND, Property, Question, RaftReconfig, State, Witness};
use splitvote_checker::{Options, Outcome, stateright_engine};
use std::io;
use std::net::SocketAddr;

const MAX_WIDTH: usize = MAX_BOUND as usize;

impl Question {
    /// Runs the search with `engine`. Both engines get the same model. A finding includes a script that reproduces it.
    ///
    /// # Panics
    ///
    /// If the question is not [valid](Self::validate_search).
    pub fn check(&self, engine: Engine, options: &Options) -> Outcome<Script> {
        self.validate_search().expect("the question must be valid");
        let outcome = match self.members {
            ..=4 => self.search_model::<4>(engine, options),
            _ => self.search_model::<MAX_WIDTH>(engine, options),
        };
        outcome
            .with_coverage(self.properties.iter().map(|property| (property.into(), property.get_coverage_witnesses())))
    }

    fn search_model<const N: usize>(&self, engine: Engine, options: &Options) -> Outcome<Script> {
        let (model, representative) =
            (RaftReconfig::<N>::new(self), self.symmetry.then_some(State::build_symmetry_key as _));
        engine.check_model(model, representative, options).map_trace(|finding, trace| {
            let actions: Vec<_> = trace.actions.iter().map(|step| step.action).collect();
            script::build_raft_reconfig_script(self, trace.states[0].nodes[0].config(), &actions, finding)
        })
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
            versions: Some(self.versions),
            without: Some(Vec::new()),
            ..SearchBounds::default()
        }
    }

    fn uses_symmetry(&self, _: Engine) -> bool {
        self.symmetry
    }

    fn serve_explorer(&self, port: u16, on_ready: &dyn Fn(SocketAddr)) -> io::Result<()> {
        stateright_engine::serve_explorer(RaftReconfig::<MAX_WIDTH>::new(self), port, on_ready)
    }
}

impl Check {
    /// Creates a check of MongoRaftReconfig with the bounds and mutations of `question`, and the properties and
    /// symmetry of `request`.
    pub fn from_raft_reconfig(
        question: Question,
        request: &CheckRequest<Property, Witness>,
    ) -> Result<Self, SettingError> {
        question.validate_search()?;
        let properties = select_variants_or_all(&request.properties);
        Ok(Check::new(vec![Question { properties, symmetry: request.symmetry, ..question }], request))
    }
}
