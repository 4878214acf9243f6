//! Exhaustive checks of a replica set: every interleaving of its members' actions, within bounds.
//!
//! Any member may crash at any time, any number of times, and any message may be lost.

pub(super) mod default_bounds;
mod extension_bounds;
pub(super) mod question;

use super::{Check, CheckRequest, Engine, Property, Witness};
use crate::config::SettingError;
use crate::replica_set::Settings;
use crate::script::select_variants_or_all;
use question::{Bounds, Question, defer_preconditions};

impl Check {
    /// Creates a check of a replica set within `bounds`, or within each of the default bounds if that is `None`.
    /// `config_versions` applies only with `bounds`. Each search checks those of the requested properties that it can violate.
    pub fn from_replica_set(
        settings: &Settings,
        bounds: Option<Bounds>,
        config_versions: Option<u32>,
        request: &CheckRequest<Property, Witness>,
    ) -> Result<Self, SettingError> {
        let engine = request.engine;
        if let Some(witness) = request.witness {
            engine.validate_observer("witness", witness, witness.needs_observer())?;
            if !witness.is_enabled(settings) {
                return Err(SettingError::new("witness", format!("{witness} needs an extension that is not enabled")));
            }
        }
        let mut requested = Question::new(settings.clone(), bounds.unwrap_or_default());
        if let Some(versions) = config_versions {
            if !settings.can_reconfig() {
                return Err(SettingError::new(
                    "versions",
                    "has no effect unless reconfig or force-reconfig is enabled",
                ));
            }
            requested.config_versions = versions;
        }
        requested.validate_search()?;
        request.properties.iter().try_for_each(|&property| requested.validate_property(property, engine))?;
        let mut questions =
            if bounds.is_some() { vec![requested] } else { default_bounds::build_default_searches(settings) };
        for question in &mut questions {
            let properties = if request.properties.is_empty() && engine == Engine::Splitvote {
                question.properties.clone()
            } else {
                question.checks_precondition = true;
                select_variants_or_all(&request.properties)
            };
            question.properties = properties
                .into_iter()
                .filter(|&property| question.validate_property(property, engine).is_ok())
                .collect();
            question.symmetry = request.symmetry;
        }
        questions.retain(|question| !question.properties.is_empty());
        let mut check = Check::new(defer_preconditions(questions), request);
        if bounds.is_none() {
            check.default_time_limit = default_bounds::get_default_time_limit(settings);
            check.has_reduced_bounds = !default_bounds::has_full_default_bounds(settings);
        }
        Ok(check)
    }
}
