//! Selects the packed width and the algorithm of a system's search.

use super::handlers::{HandlerRunner, TypedRunner};
use super::interner::{ComponentId, EMPTY_ID, Interner};
use super::links::LinkStates;
use super::packed::{PackedSpace, PackedSystem};
use super::{Checkable, MAX_SLOTS, Observer, Step, System, SystemState, single_delay_search, unpacked};
use crate::limits::LimitMonitor;
use crate::property_set::PropertySet;
use crate::search::StatePath;
use crate::{Finding, NetworkKind, Options, Outcome, StopReason, Trace, Verdict, search};
use itertools::Itertools;
use std::time::Duration;

impl<A: Checkable, O: Observer<A::Msg>> System<A, O> {
    /// Runs the search. Without a [delay bound](Self::delayed), it runs with no delayed message and, if that passes,
    /// with one. The outcome has the bound of the last search.
    ///
    /// With one delayed message, a passing search counts tuples of actor states, regardless of which message is held,
    /// unless `options` have a checkpoint or a maximum depth.
    pub fn check(&self, options: &Options) -> Outcome<Trace<SystemState<A, O>, Step<A>>> {
        if self.has_delay_bound {
            let mut outcome = Outcome { delayed: Some(self.delayed), ..self.check_within_delay_bound(options) };
            if let (Verdict::Valid, Some(&stop)) = (&outcome.verdict, self.unchecked_reason.get()) {
                outcome.verdict = Verdict::Unknown(stop);
            }
            return outcome;
        }
        let check = |delayed: usize, elapsed| {
            let name = format!("delayed-{delayed}");
            let checkpoint = options.checkpoint.as_ref().map(|checkpoint| checkpoint.with_subdirectory(&name, ""));
            let time_limit = options.time_limit.map(|limit| limit.saturating_sub(elapsed));
            let outcome = self.clone().delayed(delayed).check(&Options { checkpoint, time_limit, ..options.clone() });
            Outcome { elapsed: elapsed + outcome.elapsed, ..outcome }
        };
        let first = check(0, Duration::ZERO);
        if matches!(first.verdict, Verdict::Valid) { check(1, first.elapsed) } else { first }
    }

    fn check_within_delay_bound(&self, options: &Options) -> Outcome<Trace<SystemState<A, O>, Step<A>>> {
        if self.network != NetworkKind::Unordered {
            return unpacked::check_system(self, options);
        }
        let monitor = LimitMonitor::new(options);
        let properties = match self.build_property_set(options) {
            Ok(properties) => properties,
            Err(stop) => return Outcome::from_stop_reason(stop),
        };
        let interner = Interner::new(self, &monitor);
        let system = PackedSystem {
            components: &interner,
            actor_count: self.actors.len(),
            delayed: self.delayed,
            symmetry: self.symmetry.as_ref().map(|(group, _)| group),
            has_lazy_action: self.lazy_timer.is_some(),
            memory_limit: options.memory_limit,
        };
        // Replaying the path on plain values validates each step.
        search_packed_system(system, properties, &monitor).map_trace(|finding, path| {
            let mut runner = TypedRunner::new(&interner);
            runner.copy_new_components(&mut |_| {});
            let states = path.states.iter().map(|state| {
                let (actors, observer) = (&state[..system.actor_count], state[system.actor_count]);
                let held = state[system.actor_count + 1..].iter().filter(|&&id| id != EMPTY_ID);
                SystemState {
                    actor_states: actors.iter().map(|&id| runner.get_actor_state(id).clone()).collect(),
                    observer: runner.get_observer(observer).clone(),
                    links: LinkStates::from_held(held.map(|&id| runner.get_message(id).clone()).sorted().collect()),
                }
            });
            self.build_trace(finding, states.collect(), path.ordinals.len())
        })
    }
}

/// The outcome of a packed search. Each state of its path is a list of component ids.
type PackedOutcome = Outcome<StatePath<Vec<ComponentId>>>;

fn search_packed_system(system: PackedSystem, properties: PropertySet, monitor: &LimitMonitor) -> PackedOutcome {
    // The packed state has one additional slot, for the observer.
    match system.actor_count.saturating_add(system.delayed) {
        0..=3 => search_with_width::<4>(system, properties, monitor),
        4..=5 => search_with_width::<6>(system, properties, monitor),
        6..=7 => search_with_width::<8>(system, properties, monitor),
        8..=MAX_SLOTS => search_with_width::<16>(system, properties, monitor),
        _ => Outcome::from_stop_reason(StopReason::Unsupported("more than 15 actors and held messages")),
    }
}

fn search_with_width<const W: usize>(
    system: PackedSystem,
    properties: PropertySet,
    monitor: &LimitMonitor,
) -> PackedOutcome {
    let (options, space) = (monitor.options, PackedSpace::<W> { system, is_lazy: false });
    let outcome = options.run_in_pool(|| {
        // The reduced searches are faster but have no shortest trace, so the general search also runs after a finding.
        let is_lazy =
            system.delayed == 0 && system.has_lazy_action && options.goal.is_none() && options.max_depth.is_none();
        let mut resumed_states = 0;
        let reduced_result = match system.delayed {
            _ if is_lazy => {
                let space = PackedSpace::<W> { system, is_lazy };
                let outcome = search::run_search(&space, properties.clone(), monitor);
                resumed_states = outcome.resumed_states;
                match outcome {
                    Outcome { verdict: Verdict::Found(finding, _), .. } => Some(Err(finding)),
                    Outcome { verdict: Verdict::Unknown(StopReason::Unsupported(_)), .. } => None,
                    outcome => Some(Ok(outcome)),
                }
            }
            1 if !options.needs_general_search() => {
                Some(single_delay_search::run_search(&space, properties.clone(), monitor))
            }
            _ => None,
        };
        let known_finding = match reduced_result {
            Some(Ok(outcome)) => return outcome,
            other => other.and_then(Result::err),
        };
        let known_finding = known_finding
            .filter(|finding| !matches!(finding, Finding::Panic(_)) || system.components.get_stop_reason().is_none());
        let checkpoint = options
            .checkpoint
            .as_ref()
            .map(|checkpoint| if is_lazy { checkpoint.with_subdirectory("unreduced", "") } else { checkpoint.clone() });
        let mut outcome = search::run_search_with_checkpoint(&space, properties, monitor, checkpoint.as_ref());
        outcome.resumed_states = outcome.resumed_states.max(resumed_states);
        if let (Some(finding), Verdict::Unknown(stop)) = (known_finding, &outcome.verdict) {
            outcome.verdict = Verdict::Untraced(finding, *stop);
        }
        outcome
    });
    outcome.map_trace(|_, path| StatePath {
        states: path.states.into_iter().map(Vec::from).collect(),
        ordinals: path.ordinals,
    })
}
