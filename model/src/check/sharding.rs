//! Exhaustive checks of a sharded cluster with single-node shards.

use super::sequence::Search;
use super::{Check, CheckRequest, Engine, SearchBounds};
use crate::config::SettingError;
use crate::script::{self, Script, select_variants_or_all};
use crate::sharded_cluster::ShardingWitness;
use crate::sharded_cluster::search::{Property, Question};
use splitvote_checker::{Options, Outcome, stateright_engine};
use std::io;
use std::net::SocketAddr;

impl Question {
    /// Runs the search with `engine`. A finding includes a script that reproduces it.
    pub fn check(&self, engine: Engine, options: &Options) -> Outcome<Script> {
        engine
            .check_system(self.build_system(), options)
            .map_trace(|finding, steps| script::build_sharding_script(self, &steps, finding))
            .with_coverage(self.properties.iter().map(|property| (property.into(), [property.get_coverage_witness()])))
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
            shards: Some(self.layout.shards as u32),
            keys: Some(self.layout.buckets.into()),
            routers: Some(self.layout.routers as u32),
            migrations: Some(self.bounds.migrations),
            writes: Some(self.bounds.writes),
            delayed: Some(self.bounds.delayed),
            start: Some(self.layout.start.to_string()),
            ..SearchBounds::default()
        }
    }

    fn uses_symmetry(&self, engine: Engine) -> bool {
        self.symmetry && engine == Engine::Splitvote
    }

    fn serve_explorer(&self, port: u16, on_ready: &dyn Fn(SocketAddr)) -> io::Result<()> {
        stateright_engine::serve_explorer(self.build_system(), port, on_ready)
    }
}

impl Check {
    /// Creates a check with the layouts and bounds of `questions`, which must not be empty.
    pub fn from_sharding(
        mut questions: Vec<Question>,
        request: &CheckRequest<Property, ShardingWitness>,
    ) -> Result<Self, SettingError> {
        let validate_property =
            |property: &Property| request.engine.validate_observer("property", property, property.needs_observer());
        request.properties.iter().try_for_each(validate_property)?;
        request.witness.iter().try_for_each(|witness| request.engine.validate_observer("witness", witness, true))?;
        for question in &mut questions {
            question.layout.validate_untimed(question.bounds.delayed)?;
            question.properties = select_variants_or_all(&request.properties);
            question.properties.retain(|property| validate_property(property).is_ok());
            question.symmetry = request.symmetry;
        }
        Ok(Check::new(questions, request))
    }
}
