//! Exhaustive checks of transactions on single-node shards.

use super::sequence::Search;
use super::{Check, CheckRequest, Engine, SearchBounds};
use crate::config::SettingError;
use crate::operation::Transaction;
use crate::script::{self, Script, select_variants_or_all};
use crate::transactions::TransactionWitness;
use crate::transactions::search::{Property, Question};
use splitvote_checker::{Options, Outcome, stateright_engine};
use std::io;
use std::net::SocketAddr;

impl Question {
    /// Runs the search with `engine`. A finding includes a script that reproduces it.
    pub fn check(&self, engine: Engine, options: &Options) -> Outcome<Script> {
        let coverage = self.properties.iter().map(|property| (property.into(), [property.get_coverage_witness()]));
        let outcome = engine.check_system(self.build_system(), options);
        outcome
            .map_trace(|finding, steps| script::build_transactions_script(self, &steps, finding))
            .with_coverage(coverage)
    }
}

impl Search for Question {
    fn run_search(&self, engine: Engine, options: &Options) -> Outcome<Script> {
        self.check(engine, options)
    }

    fn get_bounds(&self) -> SearchBounds {
        SearchBounds {
            shards: Some(self.layout.shards as u32),
            keys: Some(self.layout.keys.into()),
            transactions: Some(self.layout.transactions as u32),
            statements: Some(self.bounds.statements.into()),
            start_times: Some(self.bounds.max_start_time + 1),
            delayed: Some(self.bounds.delayed),
            ..SearchBounds::default()
        }
    }

    fn list_properties(&self) -> Vec<&'static str> {
        self.properties.iter().map(Into::into).collect()
    }

    fn uses_symmetry(&self, _: Engine) -> bool {
        false
    }

    fn serve_explorer(&self, port: u16, on_ready: &dyn Fn(SocketAddr)) -> io::Result<()> {
        stateright_engine::serve_explorer(self.build_system(), port, on_ready)
    }
}

impl Check {
    /// Creates a check with the layouts and bounds of `questions`, which must not be empty.
    pub fn from_transactions(
        mut questions: Vec<Question>,
        request: &CheckRequest<Property, TransactionWitness>,
    ) -> Result<Self, SettingError> {
        request.witness.iter().try_for_each(|witness| request.engine.validate_observer("witness", witness, true))?;
        for Question { layout, bounds, properties } in &mut questions {
            layout.validate_layout(bounds.delayed)?;
            let (max, count) = (Transaction::MAX_STATEMENTS, usize::from(bounds.statements));
            if !(1..=max).contains(&count) {
                return Err(SettingError::new("statements", format!("must be between 1 and {max}, got {count}")));
            }
            *properties = select_variants_or_all(&request.properties);
        }
        Ok(Check::new(questions, request))
    }
}
