//! Checks of liveness properties. They use this project's engine, one thread and no symmetry reduction.

use super::sequence::Search;
use super::{Bounds, Check, Engine, Question, SearchBounds};
use crate::config::SettingError;
use crate::liveness::LivenessProperty;
use crate::replica_set::{self, Settings};
use crate::script::{self, Script};
use crate::sharded_cluster::search as sharding;
use crate::specs::raft_mongo::{self, BoundedRaftMongo, MAX_BOUND, RaftMongo};
use splitvote_checker::liveness::{Fairness, Liveness};
use splitvote_checker::{Options, Outcome};
use std::net::SocketAddr;
use std::{fmt, io};

type SearchFunction<State> = Box<dyn Fn(&Liveness<State>, &Options) -> Outcome<Script>>;

struct LivenessSearch<State> {
    bounds: SearchBounds,
    liveness: Liveness<State>,
    search: SearchFunction<State>,
}

impl<State> fmt::Debug for LivenessSearch<State> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LivenessSearch").field("bounds", &self.bounds).finish_non_exhaustive()
    }
}

impl<State> Search for LivenessSearch<State> {
    fn run_search(&self, _: Engine, options: &Options) -> Outcome<Script> {
        (self.search)(&self.liveness, options)
    }

    fn get_bounds(&self) -> SearchBounds {
        self.bounds.clone()
    }

    fn list_properties(&self) -> Vec<&'static str> {
        self.liveness.list_properties()
    }

    fn uses_symmetry(&self, _: Engine) -> bool {
        false
    }

    fn get_fairness(&self) -> &[(&'static str, Fairness)] {
        self.liveness.get_groups()
    }

    fn serve_explorer(&self, _: u16, _: &dyn Fn(SocketAddr)) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "the Explorer cannot show liveness properties"))
    }
}

fn reject_delayed_messages(delayed: usize) -> Result<(), SettingError> {
    match delayed {
        0 => Ok(()),
        _ => Err(SettingError::new("delayed", format!("must be 0 for a liveness property, got {delayed}"))),
    }
}

fn build_raft_mongo_check<const N: usize>(question: raft_mongo::Question) -> Check {
    let model = RaftMongo::<N>::new(question.members, question.terms, question.entries + 1, &[]);
    let (bounds, liveness) = (question.get_bounds(), model.build_liveness());
    let model = BoundedRaftMongo { model: model.with_mutations(&question.mutations), entries: question.entries };
    let search: SearchFunction<_> = Box::new(move |liveness, options| {
        liveness.check_model(&model, RaftMongo::get_group, options).map_trace(|finding, lasso| {
            let actions: Vec<_> = lasso.trace.actions.iter().map(|step| step.action).collect();
            script::build_raft_mongo_script(&question, &actions, finding).with_cycle(lasso.cycle_start)
        })
    });
    Check::from_searches(vec![LivenessSearch { bounds, liveness, search }])
}

impl Check {
    /// Creates a check of RaftMongo's liveness property, with the bounds and mutations of `question`.
    pub fn from_raft_mongo_liveness(question: &raft_mongo::Question) -> Result<Self, SettingError> {
        question.validate_search()?;
        if question.entries == MAX_BOUND {
            let reason = format!("must be less than {MAX_BOUND} for a liveness property, got {}", question.entries);
            return Err(SettingError::new("entries", reason));
        }
        let question = raft_mongo::Question { properties: Vec::new(), ..question.clone() };
        Ok(match question.members {
            ..=3 => build_raft_mongo_check::<3>(question),
            _ => build_raft_mongo_check::<{ MAX_BOUND as usize }>(question),
        })
    }

    /// Creates a check of a replica set's liveness within `bounds`. If `properties` is empty, it checks every property
    /// that applies to `settings`.
    pub fn from_replica_set_liveness(
        settings: &Settings,
        bounds: Bounds,
        properties: &[LivenessProperty],
    ) -> Result<Self, SettingError> {
        let question = Question { properties: Vec::new(), symmetry: false, ..Question::new(settings.clone(), bounds) };
        question.validate_search()?;
        reject_delayed_messages(bounds.delayed)?;
        let (required, properties) = match properties {
            [] => (&[LivenessProperty::OplogsConverge][..], LivenessProperty::REPLICA_SET),
            _ => (properties, properties),
        };
        required.iter().try_for_each(|&property| replica_set::liveness::validate_property(property, settings))?;
        let (bounds, liveness) = (question.get_bounds(), replica_set::liveness::build_liveness(settings, properties));
        let search: SearchFunction<_> = Box::new(move |liveness, options| {
            let get_group = |members: &[&_], _, action: &_| replica_set::liveness::get_group(members, action);
            let outcome = question.build_system().check_liveness(liveness, get_group, options);
            outcome.map_trace(|finding, lasso| script::build_replica_set_lasso(&question.settings, &lasso, finding))
        });
        Ok(Check::from_searches(vec![LivenessSearch { bounds, liveness, search }]))
    }

    /// Creates a check of a sharded cluster's liveness, with the layouts and bounds of `questions`, which must not be
    /// empty. If `properties` is empty, it checks every property.
    pub fn from_sharding_liveness(
        questions: Vec<sharding::Question>,
        properties: &[LivenessProperty],
    ) -> Result<Self, SettingError> {
        if let Some(property) = properties.iter().find(|property| !LivenessProperty::SHARDING.contains(property)) {
            return Err(SettingError::new("property", format!("{property} is not a property of a sharded cluster")));
        }
        let properties = if properties.is_empty() { LivenessProperty::SHARDING } else { properties };
        let searches = questions.into_iter().map(|question| {
            question.layout.validate_untimed(0)?;
            reject_delayed_messages(question.bounds.delayed)?;
            let question = sharding::Question { properties: Vec::new(), symmetry: false, ..question };
            let (bounds, liveness) =
                (question.get_bounds(), sharding::liveness::build_liveness(&question.layout, properties));
            let search: SearchFunction<_> = Box::new(move |liveness, options| {
                let get_group = |_: &[&_], _, action: &_| sharding::liveness::get_group(action);
                let outcome = question.build_system().check_liveness(liveness, get_group, options);
                outcome.map_trace(|finding, lasso| script::build_sharding_lasso(&question.layout, &lasso, finding))
            });
            Ok(LivenessSearch { bounds, liveness, search })
        });
        Ok(Check::from_searches(searches.collect::<Result<_, SettingError>>()?))
    }
}
