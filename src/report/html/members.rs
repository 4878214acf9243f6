//! Renders the members of a replica set: their roles as lanes, and their oplogs.

use crate::report::timed_trace::get_config_legend;
use itertools::Itertools;
use maud::{Html, html};
use splitvote_checker::cli::html::lanes::{Bar, Lane};
use splitvote_checker::cli::html::steps::Legend;
use splitvote_model::replica_set::{ConfigSnapshot, MemberRole};
use splitvote_model::script::timed::Milestone;
use splitvote_model::simulation::MemberSnapshot;
use std::fmt::Display;

/// The maximum number of entries that are rendered, from the end of the longest oplog.
const MAX_RENDERED_ENTRIES: u32 = 12;

/// Returns the CSS class of one of eight colours for `term`. The term's number is always shown too.
fn get_term_class(term: u32) -> String {
    format!("t{}", term % 8)
}

/// Builds a member's lane from its `(time, role, term)` at each change.
pub fn build_member_lane(
    name: String,
    states: impl Iterator<Item = (f64, impl Display + PartialEq + Copy, u32)>,
) -> Lane {
    let changes = states.dedup_by(|a, b| (a.1, a.2) == (b.1, b.2)).collect_vec();
    let ends = changes.iter().skip(1).map(|next| next.0).chain([f64::INFINITY]);
    let bars = changes.iter().zip(ends).map(|(&(from, role, term), to)| {
        let description = format!("{role}, term {term}");
        let label = match &*role.to_string() {
            role @ ("secondary" | "candidate" | "arbiter" | "down") => format!("{:.1}{term}", role.to_uppercase()),
            _ => description.clone(),
        };
        let class = format!("role {role} {}", get_term_class(term));
        Bar { span: [from, to], class, details: format!("{name}: {description}"), label, key: None }
    });
    (name.clone(), bars.collect())
}

/// Builds the mark of a commit or a rollback at `time`. An election needs none, because it starts a bar.
pub fn build_milestone_bar(milestone: Milestone, time: f64, description: &str) -> Option<Bar> {
    let label = match milestone {
        Milestone::Election => return None,
        Milestone::Commit => "✓",
        Milestone::Rollback => "↺",
    };
    let class = format!("milestone {milestone}");
    Some(Bar { span: [time; 2], class, label: label.into(), details: description.into(), key: None })
}

/// Builds the legend of a figure in which members have `configs`. It is empty if there are no members.
pub fn build_legend<'a>(configs: impl Iterator<Item = &'a Option<ConfigSnapshot>> + Clone) -> Legend {
    if configs.clone().next().is_none() {
        return Legend::default();
    }
    let config_legend = get_config_legend(configs);
    let states = html! {
        p.hint { "Each cell is an oplog entry, with its term. A dashed entry is not journaled. The thick bar is the commit point." }
        @if !config_legend.is_empty() { p.hint { (config_legend) "A faded entry is no longer stored." } }
    };
    Legend {
        lanes: " S2 is a secondary in term 2; C is a candidate, A an arbiter, and D is down. ✓ is a commit, and ↺ a rollback.",
        states,
    }
}

pub fn render_oplogs(members: &[MemberSnapshot]) -> Html {
    let get_length = |member: &MemberSnapshot| member.oplog.last().map_or(0, |&(_, index)| index);
    let longest = members.iter().map(get_length).max().unwrap_or(0);
    let first = longest.saturating_sub(MAX_RENDERED_ENTRIES) + 1;
    html! {
        table {
            @if !members.is_empty() { tr { th colspan="2" { "entry" } td { @for index in first..=longest { i { (index) } } } } }
            @for member in members {
                tr {
                    th { (member.name) }
                    td class=(member.role) { (member.role) ", term " (member.term) }
                    td {
                        @for index in first..=get_length(member) {
                            @let term = member.oplog.iter().find(|&&(_, end)| index <= end).map_or(0, |&(term, _)| term);
                            b.(get_term_class(term)).unjournaled[index > member.journaled].omitted[index < member.first_entry.unwrap_or(0)].commit[index == member.committed.min(get_length(member))] { (term) }
                        }
                        @if first > 1 && get_length(member) < first && member.role != MemberRole::Arbiter { "ends at entry " (get_length(member)) }
                    }
                    @if let Some(config) = &member.config { td.config { (config) } }
                }
            }
        }
    }
}
