//! Any stateright model as a protocol: it is searched exhaustively, and fuzzed by random walks.

use super::model_view::ModelView;
use super::random_walk::RandomWalker;
use super::trace_builder::{Describe, TraceBuilder, name_actor_by_id};
use super::traits::{NOT_REPEATABLE, confirm_finding, confirm_outcome};
use super::{Counterexample, FuzzOutcome, FuzzRequest, Protocol, UnsupportedSetting};
use crate::fuzz::Campaign;
use crate::limits::LimitMonitor;
use crate::property_set::PropertySet;
use crate::search::hash_value;
use crate::trace::{Divergence, Script, ScriptError, StepName, TraceReport, Violation, find_step};
use crate::{
    ActorModelSearch, ModelActor, ModelSearch, Options, Outcome, Representative, StopReason, Trace, Verdict, panics,
};
use itertools::Itertools;
use stateright::actor::{ActorModel, Id};
use stateright::{Expectation, Model, Property};
use std::fmt::Debug;
use std::hash::Hash;

/// The number of steps of a random walk, unless the options have a maximum depth.
const DEFAULT_WALK_DEPTH: usize = 200;

type SearchFn<M> = fn(&M, Vec<Property<M>>, &Options) -> Outcome<Trace<<M as Model>::State, <M as Model>::Action>>;

/// A [`Model`] with the settings of its traces.
pub struct ModelProtocol<M: Model> {
    model: M,
    properties: Vec<Property<M>>,
    /// The search without symmetry reduction.
    search: SearchFn<M>,
    representative: Option<Representative<M>>,
    view: ModelView<M>,
    name_actor: Describe<Id>,
}

impl<M: Model<State: Debug + Hash + Send + Sync, Action: Debug + Send> + Sync> ModelProtocol<M> {
    /// Creates the protocol of `model`. Its traces have one lane, and word each action by [`Model::format_action`].
    pub fn new(model: M) -> Self {
        let search: SearchFn<M> =
            |model, properties, options| ModelSearch::new(model).properties(properties).check(options);
        Self::from_parts(model, search, ModelView::from_whole_states())
    }

    fn from_parts(model: M, search: SearchFn<M>, view: ModelView<M>) -> Self {
        ModelProtocol {
            properties: model.properties(),
            model,
            search,
            representative: None,
            view,
            name_actor: Box::new(name_actor_by_id),
        }
    }

    /// Makes a search treat states with the same `representative` as one state.
    pub fn symmetry(self, representative: Representative<M>) -> Self {
        ModelProtocol { representative: Some(representative), ..self }
    }

    /// Words the actions in traces.
    pub fn describe_actions(mut self, describe: impl Fn(&M::Action) -> String + Send + Sync + 'static) -> Self {
        self.view.describe_action = Some(Box::new(describe));
        self
    }

    fn find_violation(&self, state: &M::State) -> Option<Violation> {
        let mut invariants = self.properties.iter().filter(|property| property.expectation == Expectation::Always);
        invariants
            .find(|property| !(property.condition)(&self.model, state))
            .map(|property| Violation::from_property(property.name))
    }

    /// Takes the `saved` step, whose number is `number`, from `state`.
    fn replay_step(
        &self,
        state: &M::State,
        (saved, number): (&str, usize),
        builder: &mut TraceBuilder,
    ) -> Result<M::State, Divergence> {
        let mut actions = Vec::new();
        self.model.actions(state, &mut actions);
        let action = actions.swap_remove(find_step(saved, number, &actions.iter().map(name_step).collect_vec())?);
        let lane = (self.view.begin_step)(&self.model, state, &action, builder);
        if let Some((describe, step)) = self.view.describe_action.as_ref().zip(builder.trace.steps.last_mut()) {
            step.input = describe(&action);
        }
        let Some(next) = self.model.next_state(state, action).filter(|next| self.model.within_boundary(next)) else {
            builder.trace.steps.pop();
            return Err(Divergence {
                step: number,
                cause: format!("`{saved}` has no effect, or leaves the boundary."),
            });
        };
        lane.into_iter().for_each(|lane| builder.set_state((self.view.list_states)(&next).swap_remove(lane)));
        Ok(next)
    }
}

impl<A: ModelActor, C: Sync, H: Clone + Debug + Hash + PartialEq + Send + Sync> ModelProtocol<ActorModel<A, C, H>> {
    /// Creates the protocol of stateright's `model` of actors. Its traces have a lane for each actor, and its search is
    /// an [`ActorModelSearch`] unless it has [symmetry](Self::symmetry).
    pub fn from_actor_model(model: ActorModel<A, C, H>) -> Self {
        let search: SearchFn<_> =
            |model, properties, options| ActorModelSearch::new(model).properties(properties).check(options);
        Self::from_parts(model, search, ModelView::from_actors())
    }

    /// Names the actors in traces, instead of `a0`, `a1` and so on. The names must differ.
    pub fn name_actors(self, name: impl Fn(Id) -> String + Send + Sync + 'static) -> Self {
        ModelProtocol { name_actor: Box::new(move |&id| name(id)), ..self }
    }
}

fn name_step(action: &impl Debug) -> StepName {
    StepName::new(String::new(), Some(action))
}

impl<M: Model<State: Debug + Hash + Send + Sync, Action: Debug + Send> + Sync> Protocol for ModelProtocol<M> {
    fn list_properties(&self) -> Vec<(&'static str, Expectation)> {
        self.properties.iter().map(|property| (property.name, property.expectation.clone())).collect()
    }

    fn retain_properties(&mut self, is_kept: &dyn Fn(&str) -> bool) {
        self.properties.retain(|property| is_kept(property.name));
    }

    fn set_delay_bound(&mut self, _: usize) -> Result<(), UnsupportedSetting> {
        Err(UnsupportedSetting("this protocol is a model, whose own actions delay its messages"))
    }

    fn describe_faults(&self) -> String {
        "the model's own actions and boundary".into()
    }

    fn check(&self, options: &Options) -> Outcome<Counterexample> {
        let outcome = match self.representative {
            Some(representative) => ModelSearch::new(&self.model)
                .properties(self.properties.clone())
                .symmetry(representative)
                .check(options),
            None => (self.search)(&self.model, self.properties.clone(), options),
        };
        let outcome = outcome.map_trace(|_, trace| {
            let mut script =
                Script::from_steps(trace.actions.iter().map(|action| name_step(action).to_string()).collect());
            let first = trace.states.first().map(hash_value);
            script.initial_state =
                self.model.init_states().iter().position(|state| Some(hash_value(state)) == first).unwrap_or(0);
            script
        });
        confirm_outcome(self, outcome, options)
    }

    fn fuzz(&self, request: &FuzzRequest, options: &Options) -> Result<FuzzOutcome, UnsupportedSetting> {
        if request.duration.is_some() || request.fault_kinds.is_some() {
            return Err(UnsupportedSetting(
                "this protocol is a model with no clock, so its runs have no duration and no injected faults",
            ));
        }
        let property_set = PropertySet::from_properties(&self.properties, None)
            .map_err(|_| UnsupportedSetting("a model has at most 32 properties"))?;
        let (monitor, max_depth) =
            (&LimitMonitor::with_headroom(options), options.max_depth.unwrap_or(DEFAULT_WALK_DEPTH));
        let mut walker =
            RandomWalker { model: &self.model, properties: &self.properties, property_set, max_depth, monitor };
        let (runs, result) =
            options.run_in_pool(|| walker.run_walks(Campaign { seed: request.seed, runs: request.runs }));
        let elapsed = monitor.elapsed();
        let failing_seed = result.iter().flatten().map(|&(seed, _)| seed).next();
        let verdict = match result {
            Ok(None) => walker.property_set.require_all_checked().map_or_else(Verdict::Unknown, |()| Verdict::Valid),
            Err(stop) => Verdict::Unknown(stop),
            Ok(Some((seed, finding))) => 'found: {
                let walk = walker.walk_from_seed(seed, true);
                if walk.finding.is_none() {
                    break 'found Verdict::Untraced(finding, NOT_REPEATABLE);
                }
                let walk = if request.shrinks { walker.shrink_walk(walk) } else { walk };
                let mut script = Script::from_steps(
                    walk.actions.iter().map(|action| name_step(&format_args!("{action}")).to_string()).collect(),
                );
                script.initial_state = walk.initial_state;
                confirm_finding(self, finding, script, options)
            }
        };
        let run_description = format!("a random walk of up to {max_depth} of the model's own actions");
        Ok(FuzzOutcome {
            verdict,
            runs,
            failing_seed,
            run_description,
            witnesses: walker.property_set.list_witnesses(),
            elapsed,
        })
    }

    fn replay(&self, script: &Script, options: &Options) -> Result<Result<TraceReport, StopReason>, ScriptError> {
        if script.plan.is_some() {
            return Err(ScriptError::Plan("this protocol is a model with no clock".into()));
        }
        let Some(mut state) = self.model.init_states().into_iter().nth(script.initial_state) else {
            let cause = format!("the model has no initial state with index {}.", script.initial_state);
            return Ok(Ok(TraceReport { divergence: Some(Divergence { step: 1, cause }), ..TraceReport::default() }));
        };
        let states = (self.view.list_states)(&state);
        let name_lane =
            |index: usize| if self.view.has_actors { (self.name_actor)(&index.into()) } else { "model".into() };
        let (mut builder, monitor) = (
            TraceBuilder::new((0..states.len()).map(name_lane).collect(), states),
            LimitMonitor::with_headroom(options),
        );
        let result = panics::catch_panic(|| {
            for step in script.steps.iter().map(String::as_str).zip(1..) {
                monitor.poll_limits()?;
                if self.find_violation(&state).is_some() {
                    break;
                }
                match self.replay_step(&state, step, &mut builder) {
                    Ok(next) => state = next,
                    Err(divergence) => {
                        builder.trace.divergence = Some(divergence);
                        break;
                    }
                }
            }
            let violation = self.find_violation(&state);
            if violation.is_none() {
                // A search also finds a panic in the listing of a state's actions.
                self.model.actions(&state, &mut Vec::new());
            }
            Ok(violation)
        });
        Ok(result
            .unwrap_or_else(|error| Ok(Some(Violation::from_panic(&error))))
            .map(|violation| TraceReport { violation, ..builder.finish_trace() }))
    }
}
