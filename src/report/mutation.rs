//! The description of one mutation, as `mutations` lists it.

use serde::Serialize;
use splitvote_checker::cli::{Status, TextReport, View};
use splitvote_model::mutation::{Guarantee, Mutation};

/// One line of the JSON of `mutations`.
#[derive(Serialize)]
pub struct MutationResult {
    name: String,
    rule: &'static str,
    #[serde(rename = "harms")]
    broken_guarantee: Guarantee,
    /// The commands that accept the mutation.
    commands: &'static [&'static str],
}

impl From<Mutation> for MutationResult {
    fn from(mutation: Mutation) -> Self {
        MutationResult {
            name: mutation.to_string(),
            rule: mutation.describe_rule(),
            broken_guarantee: mutation.get_broken_guarantee(),
            commands: if mutation.needs_simulation() { &["fuzz"] } else { &["check", "fuzz"] },
        }
    }
}

impl View for MutationResult {
    fn get_status(&self) -> Option<Status> {
        None
    }

    fn render_text(&self) -> TextReport {
        TextReport {
            headline: format!("{} ({}; for {})", self.name, self.broken_guarantee, self.commands.join(" and ")),
            scope: vec![format!("    {}", self.rule)],
            details: Vec::new(),
        }
    }
}
