//! Reduces a failing plan to the commands and faults that reproduce its failure.
//!
//! First, faults and commands are removed while faults still have triggers, since triggers adapt when timings shift.
//! Then each fault is fixed to its time and target, and the plan is simplified: fewer steps, fewer links, shorter
//! delays. A change is kept only if the same property still fails, with the same [anomaly](FuzzTarget::classify_failure).

use super::shrink_candidates::Shrinker;
use super::{Fault, FuzzTarget, Plan, ScheduledCommand, TriggerTime};
use crate::Options;
use crate::limits::LimitMonitor;
use crate::simulation::{Action, ActorSet, Failure, LinkState, Links, MILLISECOND, Micros, SECOND, SimulationConfig};
use itertools::Itertools;

/// Above this plan duration, each candidate is expensive enough that coarser changes are tried first.
const LONG_PLAN_DURATION: Micros = 100 * SECOND;
/// The largest of the round durations to which a delay is shortened.
const MAX_ROUND_DELAY: Micros = 10 * SECOND;

/// Returns a smaller plan with the same failing property and anomaly, and every fault at a fixed time. The result is
/// the same on any number of threads. A limit or interrupt in `options` ends shrinking early, with a larger plan.
pub fn shrink<S: FuzzTarget>(
    fuzz_target: &S,
    plan: Plan<S::Command>,
    failure: &Failure,
    options: &Options,
) -> Plan<S::Command> {
    let monitor = LimitMonitor::with_headroom(options);
    options.run_in_pool(|| {
        let mut shrinker = Shrinker::new(fuzz_target, plan, failure, &monitor);
        shrinker.repeat_until_fixed_point(|shrinker| {
            shrinker.remove_steps();
            shrinker.simplify_config();
            shrinker.simplify_items(|plan| &mut plan.faults, shrink_fault_timing);
            shrinker.shorten_delays();
        });
        shrinker.plan.faults = shrinker.injected_faults.clone();
        shrinker.repeat_until_fixed_point(|shrinker| {
            shrinker.remove_steps();
            shrinker.simplify_config();
            shrinker.simplify_items(|plan| &mut plan.faults, |fault| shrink_fault_action(fuzz_target, fault));
            shrinker.simplify_items(
                |plan| &mut plan.commands,
                |scheduled| {
                    fuzz_target
                        .shrink_command(&scheduled.command)
                        .into_iter()
                        .map(|simpler| ScheduledCommand { command: simpler, ..scheduled.clone() })
                        .collect()
                },
            );
            shrinker.shorten_delays();
        });
        shrinker.plan
    })
}

/// An accessor for one of a plan's lists, such as its commands or its faults.
type ListAccessor<O, T> = fn(&mut Plan<O>) -> &mut Vec<T>;

impl<S: FuzzTarget> Shrinker<'_, S> {
    fn repeat_until_fixed_point(&mut self, passes: impl Fn(&mut Self)) {
        let mut before = None;
        while before.replace(self.accepted_count) != Some(self.accepted_count) {
            passes(self);
        }
    }

    fn remove_steps(&mut self) {
        self.try_change(|plan| plan.heals = false);
        // Truncating the plan first makes every later candidate cheaper to run.
        let mut max_cut = self.plan.duration / 2;
        let get_min_cut = |plan: &Plan<_>| if plan.duration > LONG_PLAN_DURATION { plan.duration / 8 } else { SECOND };
        while let Some(cut) = self.try_changes(iter_halvings(max_cut, get_min_cut(&self.plan)), |plan, &cut| {
            plan.duration -= cut.min(plan.duration)
        }) {
            max_cut = cut;
        }
        // The chunk size shrinks for commands and faults together, because a removal from one list makes the other
        // list's candidates cheaper to run.
        let mut chunk_count = 1;
        while !self.is_budget_exhausted() {
            let [commands, faults] =
                [self.plan.commands.len(), self.plan.faults.len()].map(|count| count.div_ceil(chunk_count));
            self.remove_chunks(|plan| &mut plan.faults, faults);
            self.remove_chunks(|plan| &mut plan.commands, commands);
            self.shorten_idle_period();
            if commands.max(faults) <= 1 {
                break;
            }
            let finer = |count: usize, size: usize| if size > 1 { count.div_ceil(size / 2) } else { usize::MAX };
            chunk_count = finer(self.plan.commands.len(), commands).min(finer(self.plan.faults.len(), faults)).max(1);
        }
        let mut actors = self.plan.commands.iter().map(|command| command.to).unique().collect_vec().into_iter();
        while let Some(removed) =
            self.try_changes(actors.clone(), |plan, &actor| plan.commands.retain(|command| command.to != actor))
        {
            actors.find(|&actor| actor == removed);
        }
    }

    /// Shortens any delay that exceeds a third of a long plan, which would otherwise be simulated for every candidate.
    fn shorten_idle_period(&mut self) {
        let duration = self.plan.duration;
        let long =
            iter_delays(&mut self.plan, 0).filter(|&(_, delay)| delay > duration / 3 && duration > LONG_PLAN_DURATION);
        self.try_changes(long, |plan, &(time, delay)| shift_earlier(plan, time, delay - MAX_ROUND_DELAY));
    }

    fn remove_chunks<T>(&mut self, list: ListAccessor<S::Command, T>, size: usize) {
        let mut from = Some(0);
        while let Some(start) = from {
            let length = list(&mut self.plan).len();
            let starts = (start..length).step_by(size.max(1));
            from = self.try_changes(starts, |plan, &start| drop(list(plan).drain(start..length.min(start + size))));
        }
    }

    fn simplify_config(&mut self) {
        self.try_change(|plan| plan.config.latencies.clear());
        self.try_change(|plan| plan.config.random_values.clear());
        self.simplify_items(|plan| &mut plan.config.latencies, |_| vec![SimulationConfig::DEFAULT_LATENCY]);
        self.simplify_items(
            |plan| &mut plan.config.random_values,
            |values| [0, values.len() / 2].map(|kept| values[..kept].to_vec()).into_iter().dedup().collect(),
        );
    }

    /// Replaces each item of `list` with one of its `variants`, for as long as the plan still fails.
    fn simplify_items<T: Clone + Sync>(&mut self, list: ListAccessor<S::Command, T>, variants: impl Fn(&T) -> Vec<T>) {
        let mut from = Some(0);
        while let Some(start) = from {
            let items = list(&mut self.plan).clone().into_iter().enumerate().skip(start);
            let changes =
                items.flat_map(|(index, item)| variants(&item).into_iter().map(move |variant| (index, variant)));
            from = self
                .try_changes(changes, |plan, (index, variant)| list(plan)[*index] = variant.clone())
                .map(|kept| kept.0);
        }
    }

    /// Tries a shorter delay before each step, and shifts all later steps earlier.
    fn shorten_delays(&mut self) {
        let mut from = Some(0);
        while let Some(start) = from {
            let cuts = iter_delays(&mut self.plan, start).flat_map(|(time, delay)| {
                let round = [MILLISECOND, 10 * MILLISECOND, 100 * MILLISECOND, SECOND, MAX_ROUND_DELAY];
                let rounded =
                    round.into_iter().rev().map(move |unit| delay / unit * unit).filter(|&rounded| rounded > 0);
                let shorter = round.into_iter().chain(rounded).filter(move |&shorter| shorter < delay).unique();
                shorter.map(move |shorter| (time, delay - shorter))
            });
            from = self
                .try_changes(cuts, |plan, &(time, cut)| shift_earlier(plan, time, cut))
                .map(|(time, cut)| time - cut);
        }
    }
}

/// Returns `time`, half of it, and so on down to `min_time`.
fn iter_halvings(time: Micros, min_time: Micros) -> impl Iterator<Item = Micros> {
    std::iter::successors(Some(time), |time| Some(time / 2)).take_while(move |&time| time >= min_time)
}

/// Returns the times of the plan's commands and faults, and its duration.
fn iter_times_mut<O>(plan: &mut Plan<O>) -> impl Iterator<Item = &mut Micros> {
    let commands = plan.commands.iter_mut().map(|command| &mut command.at);
    commands.chain(plan.faults.iter_mut().map(|fault| &mut fault.at)).chain([&mut plan.duration])
}

/// Returns `(time, delay before it)` for each time after `start` at which the plan has a step or ends.
fn iter_delays<O>(plan: &mut Plan<O>, start: Micros) -> impl Iterator<Item = (Micros, Micros)> + use<O> {
    let times = iter_times_mut(plan).map(|at| *at).filter(|&at| at > start).chain([start]);
    times.sorted().dedup().tuple_windows().map(|(before, time)| (time, time - before))
}

/// Moves every time from `from` onward earlier by `offset`.
fn shift_earlier<O>(plan: &mut Plan<O>, from: Micros, offset: Micros) {
    iter_times_mut(plan).filter(|at| **at >= from).for_each(|at| *at -= offset);
}

/// Returns `fault` without its recovery, and `fault` without its trigger and delay.
fn shrink_fault_timing<O: Clone>(fault: &Fault<O>) -> Vec<Fault<O>> {
    vec![Fault { recovery: None, ..fault.clone() }, Fault { start: TriggerTime::default(), ..fault.clone() }]
}

/// Returns variants of the fixed-time `fault` with a simpler link state, fewer actors or a simpler command.
fn shrink_fault_action<S: FuzzTarget>(fuzz_target: &S, fault: &Fault<S::Command>) -> Vec<Fault<S::Command>> {
    let actions = match fault.action {
        Action::SetLinkState(links, ref link_state) => {
            let fewer = links.from.iter().chain(links.to.iter()).map(|actor| {
                let actor = ActorSet::from_iter([actor]);
                Links { from: links.from.difference(actor), to: links.to.difference(actor), ..links }
            });
            let fewer = fewer.filter(|links| !links.from.is_empty() && !links.to.is_empty());
            let link_states = match link_state {
                LinkState::Healthy | LinkState::Dropping => vec![],
                LinkState::Buffering | LinkState::Closed | LinkState::Lossy(_) => vec![LinkState::Dropping],
                LinkState::Delayed(delays) => [LinkState::Dropping]
                    .into_iter()
                    .chain(delays.iter().map(|&delay| LinkState::Delayed([delay].into())))
                    .collect(),
                LinkState::Duplicating(delays) => {
                    delays.iter().map(|&delay| LinkState::Duplicating([delay].into())).collect()
                }
            };
            let link_states = link_states.into_iter().map(|link_state| Action::SetLinkState(links, link_state));
            link_states.chain(fewer.map(|links| Action::SetLinkState(links, link_state.clone()))).collect()
        }
        Action::Command(actor, ref command) => {
            fuzz_target.shrink_command(command).into_iter().map(|command| Action::Command(actor, command)).collect()
        }
        _ => Vec::new(),
    };
    actions.into_iter().map(|action| Fault::at_fixed_time(fault.at, action)).collect()
}
