//! A system of actors as a protocol: it is searched without time, and fuzzed on a simulated clock.

use super::actor_steps::{Wording, name_step};
use super::simulated_system::SimulatedSystem;
use super::trace_builder::{describe_by_debug, name_actor_by_id};
use super::traits::{confirm_finding, confirm_outcome};
use super::{Counterexample, FuzzOutcome, FuzzRequest, Protocol, UnsupportedSetting, actor_replay, plan_replay};
use crate::actors::{Checkable, Observer, Step, System};
use crate::fuzz::{self, Campaign, CampaignOutcome, FaultKind, Nemesis};
use crate::limits::LimitMonitor;
use crate::property_set::MAX_PROPERTIES;
use crate::simulation::{Failure, MAX_ACTORS, MAX_TIME, Micros};
use crate::trace::{NoCommand, Script, ScriptError, StepName, TraceReport};
use crate::{Finding, NetworkKind, Options, Outcome, StopReason, Verdict};
use itertools::Itertools;
use stateright::Expectation;
use stateright::actor::Id;
use std::time::Duration;

/// The default duration of a run, as a multiple of the timeout.
const TIMEOUTS_PER_RUN: u32 = 30;

/// A [`System`] with the settings of its traces and of its fuzzing. Each has a default.
pub struct ActorProtocol<A: Checkable, O = ()> {
    system: System<A, O>,
    wording: Wording<A>,
    client_count: usize,
    timeout: Duration,
    fault_kinds: Option<Vec<FaultKind<NoCommand>>>,
}

impl<A: Checkable + 'static, O: Observer<A::Msg>> ActorProtocol<A, O> {
    /// Creates the protocol of `system`.
    pub fn new(system: System<A, O>) -> Self {
        let wording = Wording {
            name_actor: Box::new(name_actor_by_id),
            describe_message: Box::new(describe_by_debug),
            describe_state: Box::new(describe_by_debug),
        };
        ActorProtocol { system, wording, client_count: 0, timeout: Duration::from_secs(1), fault_kinds: None }
    }

    /// Names the actors in traces, instead of `a0`, `a1` and so on. The names must differ.
    pub fn name_actors(mut self, name: impl Fn(Id) -> String + Send + Sync + 'static) -> Self {
        self.wording.name_actor = Box::new(move |&id| name(id));
        self
    }

    /// Words the messages in traces, instead of their `Debug` text.
    pub fn describe_messages(mut self, describe: impl Fn(&A::Msg) -> String + Send + Sync + 'static) -> Self {
        self.wording.describe_message = Box::new(describe);
        self
    }

    /// Words the actors' states in traces, instead of their `Debug` text.
    pub fn describe_states(mut self, describe: impl Fn(&A::State) -> String + Send + Sync + 'static) -> Self {
        self.wording.describe_state = Box::new(describe);
        self
    }

    /// Makes the last `count` actors clients, which fuzzing neither crashes nor pauses.
    pub fn clients(mut self, count: usize) -> Self {
        assert!(count < self.system.actors.len(), "count must be below the number of actors, got {count}");
        self.client_count = count;
        self
    }

    /// Sets the approximate length of the actors' timeouts, to which the faults and the length of a run are scaled. The
    /// default is one second, which suits `model_timeout()`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        let range = Duration::from_millis(1)..=Duration::from_hours(24);
        assert!(range.contains(&timeout), "timeout must be between 1ms and 24h, got {timeout:?}");
        self.timeout = timeout;
        self
    }

    /// Sets the faults of fuzzing. The default is every kind that the system's network allows, with crashes only if the
    /// system [has them](System::crashes).
    pub fn fault_kinds(mut self, kinds: impl IntoIterator<Item = FaultKind<NoCommand>>) -> Self {
        self.fault_kinds = Some(kinds.into_iter().collect());
        self
    }

    fn build_nemesis(&self, request: &FuzzRequest) -> Nemesis<NoCommand> {
        let server_count = self.system.actors.len() - self.client_count;
        let nemesis = Nemesis::new(server_count).actor_counts(server_count, self.client_count);
        let default_kinds = nemesis.get_fault_kinds().iter().copied().filter(|kind| match kind {
            FaultKind::Crash => self.system.crashes,
            FaultKind::Loss | FaultKind::Delay => self.system.network != NetworkKind::Fifo,
            _ => true,
        });
        let kinds =
            request.fault_kinds.clone().or_else(|| self.fault_kinds.clone()).unwrap_or_else(|| default_kinds.collect());
        nemesis.fault_kinds(kinds).timeout(self.timeout.as_micros() as Micros).network(self.system.network)
    }

    fn validate_simulation(&self) -> Result<(), UnsupportedSetting> {
        let is_supported =
            (1..=MAX_ACTORS).contains(&self.system.actors.len()) && self.system.properties.len() <= MAX_PROPERTIES;
        is_supported
            .then_some(())
            .ok_or(UnsupportedSetting("a simulation needs 1 to 128 actors, and at most 32 properties"))
    }

    /// Returns the verdict of `plan`, whose faults have fixed times, and which ends in `failure`.
    fn confirm_failure(
        &self,
        failure: Failure,
        plan: fuzz::Plan<NoCommand>,
        options: &Options,
    ) -> Verdict<Counterexample> {
        let finding = if failure.property == "panic" {
            Finding::Panic(failure.explanation)
        } else {
            Finding::Violation(failure.property)
        };
        let names = plan_replay::replay_plan(
            &self.system,
            &self.wording,
            &plan,
            &LimitMonitor::with_headroom(&Options::default()),
        );
        let mut script =
            Script::from_steps(names.iter().flat_map(|(_, names)| names).map(StepName::to_string).collect());
        script.plan = Some(plan);
        confirm_finding(self, finding, script, options)
    }
}

impl<A: Checkable + 'static, O: Observer<A::Msg>> Protocol for ActorProtocol<A, O> {
    fn list_properties(&self) -> Vec<(&'static str, Expectation)> {
        self.system.properties.iter().map(|property| (property.name, property.expectation.clone())).collect()
    }

    fn retain_properties(&mut self, is_kept: &dyn Fn(&str) -> bool) {
        self.system.properties.retain(|property| is_kept(property.name));
    }

    fn set_delay_bound(&mut self, messages: usize) -> Result<(), UnsupportedSetting> {
        self.system = self.system.clone().delayed(messages);
        Ok(())
    }

    fn describe_faults(&self) -> String {
        format!("{}; {} crashes", self.system.network, if self.system.crashes { "any number of" } else { "no" })
    }

    fn check(&self, options: &Options) -> Outcome<Counterexample> {
        let outcome = self.system.check(options).map_trace(|_, trace| {
            let inputs = trace.actions.iter().flat_map(Step::iter_inputs);
            Script::from_steps(inputs.map(|(actor, input)| name_step(actor, &input).to_string()).collect())
        });
        confirm_outcome(self, outcome, options)
    }

    fn fuzz(&self, request: &FuzzRequest, options: &Options) -> Result<FuzzOutcome, UnsupportedSetting> {
        self.validate_simulation()?;
        if options.max_depth.is_some() {
            return Err(UnsupportedSetting("a simulated run of actors has a duration, not a maximum depth"));
        }
        let (nemesis, duration) =
            (self.build_nemesis(request), request.duration.unwrap_or(self.timeout * TIMEOUTS_PER_RUN));
        if duration < self.timeout || duration.as_micros() > MAX_TIME.into() {
            return Err(UnsupportedSetting("the duration must be between the protocol's timeout and one year"));
        }
        let faults = nemesis.get_fault_kinds().iter().map(<&str>::from).unique().join(", ");
        let target = SimulatedSystem::new(&self.system, nemesis, duration.as_micros() as Micros, None);
        let campaign = Campaign { seed: request.seed, runs: request.runs };
        let results = campaign.run(&target, options);
        let (verdict, failing_seed) = match results.outcome {
            CampaignOutcome::Passed => (Verdict::Valid, None),
            CampaignOutcome::Stopped(_, stop) => (Verdict::Unknown(stop), None),
            CampaignOutcome::Failed(run, failure) => {
                let plan = campaign.plan(&target, run);
                let plan = if request.shrinks { fuzz::shrink(&target, plan, &failure, options) } else { plan };
                (self.confirm_failure(failure, plan.resolve_faults(&target), options), Some(campaign.get_run_seed(run)))
            }
        };
        let witnesses = self
            .system
            .properties
            .iter()
            .enumerate()
            .filter(|(_, property)| property.expectation == Expectation::Sometimes);
        Ok(FuzzOutcome {
            verdict,
            runs: results.runs,
            failing_seed,
            run_description: format!(
                "{duration:?} of simulated time, on {}; faults: {}",
                self.system.network,
                if faults.is_empty() { "none" } else { &faults }
            ),
            witnesses: witnesses
                .map(|(index, property)| (property.name, results.stats.witnesses & 1 << index != 0))
                .collect(),
            elapsed: results.elapsed,
        })
    }

    fn replay(&self, script: &Script, options: &Options) -> Result<Result<TraceReport, StopReason>, ScriptError> {
        let monitor = LimitMonitor::with_headroom(options);
        let Some(plan) = &script.plan else {
            return Ok(actor_replay::replay_steps(&self.system, &self.wording, &script.steps, &monitor));
        };
        self.validate_simulation().map_err(|error| ScriptError::Plan(error.to_string()))?;
        plan.validate_plan(self.system.actors.len()).map_err(ScriptError::Plan)?;
        Ok(plan_replay::replay_plan(&self.system, &self.wording, plan, &monitor).map(|(mut trace, names)| {
            trace.divergence =
                plan_replay::find_divergence(&script.steps, &names).filter(|_| trace.violation.is_none());
            trace
        }))
    }
}
