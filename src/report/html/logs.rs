//! Renders each member's state over time, from the members' logs.

use super::members;
use super::time_scale::build_fault_bars;
use crate::report::log_time::format_time;
use itertools::Itertools;
use maud::{Html, html};
use splitvote_checker::cli::html::lanes::{self, TimeAxis};
use splitvote_histories::History;
use splitvote_live::logs::{Logs, Timestamp};

/// The maximum number of states per member, of faults, of violations and of events that are rendered.
const MAX_RENDERED_ITEMS: usize = 300;

/// The minimum width in pixels between two ticks of the time axis.
const MIN_COLUMN_PIXELS: usize = 30;

/// Renders `logs`, with the faults of `history` if the two have a common clock.
pub fn render_logs(logs: &Logs, history: Option<&History>) -> Html {
    let seconds = |at: Timestamp| logs.to_history_seconds(at).unwrap_or(at.as_duration().as_secs_f64());
    let members = logs.members.iter().map(|member| {
        let states =
            member.states.iter().take(MAX_RENDERED_ITEMS).map(|(at, state, term)| (seconds(*at), state, *term as u32));
        members::build_member_lane(member.name.clone(), states)
    });
    let (members, aligned_history) = (members.collect_vec(), history.filter(|_| logs.began.is_some()));
    let bands =
        aligned_history.iter().flat_map(|history| build_fault_bars(history)).take(MAX_RENDERED_ITEMS).collect_vec();
    let time_axis = TimeAxis::new(
        members.iter().flat_map(|(_, bars)| bars).chain(&bands).flat_map(|bar| bar.span),
        MIN_COLUMN_PIXELS,
    );
    let tick = |at: f64| match logs.began {
        Some(_) => Some(format!("{at:.3} s")),
        None => Some(Timestamp::from_millisecond((at * 1e3).round() as i64).ok()?.strftime("%F\n%T%.3f").to_string()),
    };
    html! {
        h2 { "The members, from their logs" }
        @for violation in logs.violations.iter().take(MAX_RENDERED_ITEMS) {
            p.explanation { (violation.explanation) " See " (violation.locations.iter().join(" and ")) "." }
        }
        @for election in logs.superseded_elections.iter().take(MAX_RENDERED_ITEMS) {
            p.explanation { (election.explanation) " See " (election.locations.iter().join(" and ")) "." }
        }
        .figure {
            p.hint { "The time axis shows order, not duration. Hover for details." }
            (lanes::render_lanes(&time_axis, &members, &bands, tick, html! {}))
        }
        details {
            summary { "Their elections, step-downs, rollbacks, reconfigs and initial syncs" }
            table.evidence {
                @for event in logs.events.iter().take(MAX_RENDERED_ITEMS) {
                    tr { td { (format_time(logs, event.location.at)) } td { (event.text) } td { (event.location) } }
                }
            }
        }
    }
}
