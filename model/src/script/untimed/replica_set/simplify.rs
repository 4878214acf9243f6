//! Simplifies and reorders a shortest counterexample, without making it longer.
//!
//! The search orders steps by member, and routes a report through a third member if that adds no step. A trace is
//! easier to read if the steps of each election and commit are contiguous and reports are direct. Every modified trace
//! is replayed, and kept only if the trace still reaches its finding.

use crate::replica_set::{Action, MemberRole};
use crate::script::untimed::actor_steps;
use crate::script::untimed::actor_steps::{MAX_SIMPLIFIED_STEPS, StepStart};
use crate::script::{Snapshot, Trace};
use stateright::actor::Id;

type Command = actor_steps::Command<Action<()>>;

/// Simplifies `commands`. `run` returns the trace of a candidate if it still reaches the finding.
pub(crate) fn simplify_commands(mut commands: Vec<Command>, run: impl Fn(&[Command]) -> Option<Trace>) -> Vec<Command> {
    if commands.len() > MAX_SIMPLIFIED_STEPS {
        return commands;
    }
    for step in 0..commands.len() {
        if let StepStart::Actor(id, Some(Action::ReportPosition { forward_to: Some(primary), .. })) =
            commands[step].start
        {
            let mut direct = commands.clone();
            direct[step].start = StepStart::Actor(id, Some(Action::ReportPosition { to: primary, forward_to: None }));
            if run(&direct).is_some() {
                commands = direct;
            }
        }
    }
    for step in 0..commands.len() {
        remove_unneeded_changes(&mut commands, step, &run);
    }
    let reordered = run(&commands).map(|trace| reorder_by_dependency(&commands, &trace));
    reordered.filter(|reordered| run(reordered).is_some()).unwrap_or(commands)
}

/// If the command at index `step` is a reconfig, removes each of its changes without which `run` still has a trace.
fn remove_unneeded_changes(commands: &mut [Command], step: usize, run: impl Fn(&[Command]) -> Option<Trace>) {
    let StepStart::Actor(id, Some(Action::Reconfig(mut request))) = commands[step].start.clone() else { return };
    for index in (0..request.changes.len()).rev() {
        let mut simpler = request.clone();
        simpler.changes.remove(index);
        commands[step].start = StepStart::Actor(id, Some(Action::Reconfig(simpler.clone())));
        if run(commands).is_some() {
            request = simpler;
        }
    }
    commands[step].start = StepStart::Actor(id, Some(Action::Reconfig(request)));
}

/// Reorders `commands` so that each election or commit in `trace` is preceded only by the steps that it depends on.
fn reorder_by_dependency(commands: &[Command], trace: &Trace) -> Vec<Command> {
    let members_before =
        |step: usize| step.checked_sub(1).map_or(&trace.initial_members, |earlier| &trace.steps[earlier].members);
    let is_key_step =
        |step: usize| members_before(step).iter().zip(&trace.steps[step].members).any(is_election_or_commit);
    // `needed_by` has, for each step, the index of the first election or commit that depends on that step.
    let mut needed_by: Vec<_> =
        (0..commands.len()).map(|step| if is_key_step(step) { step } else { usize::MAX }).collect();
    for later in (0..commands.len()).rev() {
        for earlier in (0..later).filter(|&earlier| has_common_member(&commands[earlier], &commands[later])) {
            needed_by[earlier] = needed_by[earlier].min(needed_by[later]);
        }
    }
    let mut order: Vec<_> = (0..commands.len()).collect();
    order.sort_by_key(|&step| needed_by[step]);
    order.into_iter().map(|step| commands[step].clone()).collect()
}

fn is_election_or_commit((before, after): (&Snapshot, &Snapshot)) -> bool {
    after.role == MemberRole::Primary && (before.role != after.role || before.committed != after.committed)
}

/// Returns whether commands `a` and `b` involve a common member. A delivery is assumed to involve every member.
fn has_common_member(a: &Command, b: &Command) -> bool {
    get_participants(a)
        .zip(get_participants(b))
        .is_none_or(|(ours, theirs)| ours.iter().any(|member| theirs.contains(member)))
}

fn get_participants(command: &Command) -> Option<[Id; 3]> {
    let StepStart::Actor(id, ref action) = command.start else { return None };
    Some(match *action {
        Some(Action::FinishInitialSync) => return None,
        Some(
            Action::RequestVote(peer)
            | Action::BeginInitialSync(peer)
            | Action::Heartbeat(peer)
            | Action::Pull { source: peer, .. },
        ) => [id, peer, peer],
        Some(Action::ReportPosition { to, forward_to: onward }) => [id, to, onward.unwrap_or(to)],
        _ => [id; 3],
    })
}
