//! Renders a trace. An untimed trace has a lane for each actor, and arrows for the messages between them.

use super::{members, timed};
use crate::report::trace::describe_step;
use itertools::Itertools;
use maud::{Html, html};
use splitvote_checker::cli::html::lanes::Lane;
use splitvote_checker::cli::html::sequence::{self, SequenceStep};
use splitvote_model::config::topology::MemberName;
use splitvote_model::replica_set::MemberRole;
use splitvote_model::script::timed::Milestone;
use splitvote_model::script::{Snapshot, Trace};
use splitvote_model::simulation::MemberSnapshot;

/// Renders the figures of `trace`, or nothing if it has no steps.
pub fn render_trace(trace: &Trace) -> Html {
    match &trace.simulation {
        Some(record) if !record.events.is_empty() => timed::render_simulation(record, trace.violation.as_ref()),
        None if !trace.steps.is_empty() => render_untimed_trace(trace),
        _ => html! {},
    }
}

fn render_untimed_trace(trace: &Trace) -> Html {
    let last = trace.violation.as_ref().map_or(trace.steps.len(), |violation| violation.step);
    let shown = sequence::select_steps(trace.steps.len(), last, trace.initial_members.len());
    let before = shown.start.checked_sub(1).map_or(&trace.initial_members, |index| &trace.steps[index].members);
    let build_lane = |member: usize| {
        let later = shown.clone().map(|index| (index as f64 + 1.0, &trace.steps[index].members[member]));
        let states = [(-1.0, &before[member])].into_iter().chain(later);
        let name = MemberName::from_index(member).to_string();
        let mut lane = members::build_member_lane(name, states.map(|(at, member)| (at, member.role, member.term)));
        lane.1.extend(shown.clone().filter_map(|index| {
            members::build_milestone_bar(find_milestone(trace, index, member)?, index as f64, &trace.steps[index].text)
        }));
        lane
    };
    let names = trace.steps[shown.clone()]
        .iter()
        .flat_map(|step| &step.messages)
        .flat_map(|message| [&message.from, &message.to]);
    let lanes: Vec<Lane> = match before.len() {
        0 => names.sorted().dedup().map(|name| (name.clone(), Vec::new())).collect(),
        members => (0..members).map(build_lane).collect(),
    };
    let build_step = |index: usize| SequenceStep {
        label: (index + 1).to_string(),
        text: describe_step(trace, index + 1),
        messages: trace.steps[index].messages.clone(),
        states: html! {
            (members::render_oplogs(&trace.steps[index].members.iter().enumerate().map(to_member_snapshot).collect_vec()))
            ul.actor-states {
                @for line in &trace.steps[index].other_actors {
                    li.changed[index > 0 && !trace.steps[index - 1].other_actors.contains(line)] { (line) }
                }
            }
        },
    };
    let legend = members::build_legend(trace.steps.iter().flat_map(|step| &step.members).map(|member| &member.config));
    html! {
        @if let Some(violation) = &trace.violation { p.explanation { (violation.explanation) } }
        (sequence::render_sequence(&lanes, (shown.clone(), trace.steps.len(), last), trace.violation.is_some(), build_step, legend))
    }
}

/// Returns the commit or the rollback of `member` in the step at `index`.
fn find_milestone(trace: &Trace, index: usize, member: usize) -> Option<Milestone> {
    let (step, after) = (&trace.steps[index], &trace.steps[index].members[member]);
    let before =
        &index.checked_sub(1).map_or(&trace.initial_members, |previous| &trace.steps[previous].members)[member];
    if step.has_rollback && !after.oplog.starts_with(&before.oplog) {
        return Some(Milestone::Rollback);
    }
    (after.role == MemberRole::Primary && after.committed > before.committed).then_some(Milestone::Commit)
}

fn to_member_snapshot((index, member): (usize, &Snapshot)) -> MemberSnapshot {
    let entries = member.oplog.iter().copied().zip(1..);
    MemberSnapshot {
        name: MemberName::from_index(index).to_string(),
        role: member.role,
        term: member.term,
        oplog: entries.coalesce(|entry, next| if entry.0 == next.0 { Ok(next) } else { Err((entry, next)) }).collect(),
        journaled: member.journaled,
        committed: member.committed,
        first_entry: member.first_entry,
        config: member.config.clone(),
    }
}
