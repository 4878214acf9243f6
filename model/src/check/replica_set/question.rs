//! One search of a replica set.

use crate::check::sequence::Search;
use crate::check::{Engine, Property, SearchBounds, Witness};
use crate::config::SettingError;
use crate::config::topology::MemberKind;
use crate::mutation::Mutation;
use crate::replica_set::properties::ObserverState;
use crate::replica_set::search::actions::list_actions;
use crate::replica_set::search::{ReplicaSet, build_observed_system};
use crate::replica_set::{Action, Extension, Index, LinearizableReadMode, MemberActor, Settings, Term};
use crate::script::{self, Script};
use splitvote_checker::actors::MAX_SLOTS;
use splitvote_checker::{Options, Outcome, Verdict, stateright_engine};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use strum::VariantArray;

/// The maximum bound on terms, entries or config versions. No search with a larger bound would finish.
pub const MAX_TERMS_OR_ENTRIES: u32 = 32;

/// The number of times that a member's rollback id may change after a member in initial sync has recorded it.
const MAX_ROLLBACK_ID: u32 = 1;

/// The default bound on config versions, which allows one reconfig.
pub const DEFAULT_CONFIG_VERSIONS: u32 = 2;

/// The bounds of a search's state space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// The highest term.
    pub terms: u32,
    /// The maximum oplog length, including each term's no-op.
    pub entries: Index,
    /// The maximum number of messages that are delayed at once.
    pub delayed: usize,
}

impl Default for Bounds {
    /// Returns the smallest bounds within which a failover can lose a write.
    fn default() -> Self {
        Bounds { terms: 2, entries: 2, delayed: 0 }
    }
}

/// One search of a replica set.
#[derive(Clone, Debug)]
pub struct Question {
    /// The settings of the replica set and its clients.
    pub settings: Settings,
    /// The bounds of the state space.
    pub bounds: Bounds,
    /// The highest config version, if reconfigs are enabled. A forced reconfig counts as one version.
    pub config_versions: u32,
    /// Whether only the first data-bearing member receives forced reconfigs.
    pub forces_only_first_member: bool,
    /// The properties to check.
    pub properties: Vec<Property>,
    /// Whether symmetry reduction treats members of the same kind as interchangeable.
    pub symmetry: bool,
    /// Whether members clear votes and positions that cannot affect behaviour. Only tests disable this reduction.
    pub clears_dead_variables: bool,
    /// Whether [`check`](Self::check) postpones journal flushes until a step depends on them. Only tests disable this reduction.
    pub postpones_flushes: bool,
    /// Whether [`check`](Self::check) verifies the precondition of its properties before it passes.
    /// A [`Check`](crate::check::Check) disables this, and adds a later search for it.
    pub checks_precondition: bool,
}

impl Question {
    /// Creates a search of all properties, with all reductions enabled.
    pub fn new(settings: Settings, bounds: Bounds) -> Self {
        Question {
            settings,
            bounds,
            config_versions: DEFAULT_CONFIG_VERSIONS,
            forces_only_first_member: false,
            properties: Property::VARIANTS.to_vec(),
            symmetry: true,
            clears_dead_variables: true,
            postpones_flushes: true,
            checks_precondition: true,
        }
    }

    /// Returns an error with the reason if `engine` cannot check `property`, or if the property holds vacuously with
    /// these client settings.
    pub fn validate_property(&self, property: Property, engine: Engine) -> Result<(), SettingError> {
        engine.validate_observer("property", property, property.needs_observer())?;
        script::validate_property(property, &self.settings)
    }

    /// Rejects settings that MongoDB or the search does not support.
    pub fn validate_search(&self) -> Result<(), SettingError> {
        let (members, delayed) = (self.settings.topology.kinds().len(), self.bounds.delayed);
        if members.saturating_add(delayed) > MAX_SLOTS {
            let reason = format!("plus delayed messages must be at most {MAX_SLOTS}, got {members} and {delayed}");
            return Err(SettingError::new("members", reason));
        }
        self.settings.reject_timed_settings().and_then(|()| self.settings.validate_settings())
    }

    /// Runs the search with `engine`. A finding includes a script that reproduces it.
    ///
    /// If a pass would depend on an unchecked precondition, a second search checks the precondition. If the second
    /// search does not pass, its outcome is returned instead.
    pub fn check(&self, engine: Engine, options: &Options) -> Outcome<Script> {
        // A piggybacked read is answered together with a later write, which replaces earlier writes in the observer.
        let piggybacks = self.settings.linearizable_reads == LinearizableReadMode::Piggyback;
        let goal = options.goal.and_then(|name| name.parse::<Witness>().ok());
        let observer = if piggybacks || goal.is_some_and(Witness::needs_read_tracking) {
            ObserverState::with_read_tracking()
        } else {
            ObserverState::default()
        };
        // No built-in property depends on the journal. One that a caller adds to `build_system` might.
        let system = self.build_observed_system(observer);
        let system = if self.postpones_flushes { system.lazy_timer(Action::FlushNextEntry) } else { system };
        let outcome = engine
            .check_system(system, options)
            .map_trace(|finding, steps| {
                script::build_replica_set_script(&self.settings, &self.properties, &steps, finding)
            })
            .with_coverage(self.properties.iter().map(|property| (property.into(), [property.get_coverage_witness()])));
        let is_pass = matches!(outcome.verdict, Verdict::Valid);
        let Some(precondition) = self.get_precondition().filter(|_| is_pass) else { return outcome };
        let time_limit = options.time_limit.map(|limit| limit.saturating_sub(outcome.elapsed));
        let checkpoint = options.checkpoint.as_ref().map(|checkpoint| checkpoint.with_subdirectory("precondition", ""));
        let second = precondition.check(engine, &Options { time_limit, checkpoint, ..options.clone() });
        let elapsed = outcome.elapsed + second.elapsed;
        let mut combined = if matches!(second.verdict, Verdict::Valid) { outcome } else { second };
        combined.elapsed = elapsed;
        combined
    }

    /// Returns the search that must pass for a pass of this search to be sound. Properties identify entries by optime,
    /// which is sound only if no term has two primaries, and `vote-not-durable` and membership changes can allow two.
    fn get_precondition(&self) -> Option<Question> {
        let property = Property::OnePrimaryPerTerm;
        let is_needed = self.checks_precondition
            && (self.settings.has_mutation(Mutation::VoteNotDurable) || self.settings.has_dynamic_config())
            && !self.properties.contains(&property);
        is_needed.then(|| Question { properties: vec![property], ..self.clone() })
    }

    /// Builds the actor system, with the bounds and properties.
    pub fn build_system(&self) -> ReplicaSet {
        self.build_observed_system(ObserverState::default())
    }

    fn build_observed_system(&self, observer: ObserverState) -> ReplicaSet {
        let settings = Arc::new(self.settings.clone());
        let config_versions = self.config_versions;
        let first_member = settings.topology.filter_members(MemberKind::is_data_bearing).next();
        let is_forced = |id| {
            settings.has_extension(Extension::ForceReconfig)
                && (!self.forces_only_first_member || Some(id) == first_member)
        };
        let members = settings.topology.filter_members(|_| true).map(|id| MemberActor {
            settings: settings.clone(),
            enabled_actions: list_actions(&settings, id, self.bounds.entries, is_forced(id)),
            max_config_versions: config_versions,
            clears_dead_variables: self.clears_dead_variables,
        });
        let Bounds { terms, entries, delayed } = self.bounds;
        let system = build_observed_system(members, observer, &self.settings, &self.properties)
            .crashes()
            .delayed(delayed)
            .within(move |member| {
                member.term <= Term(terms)
                    && member.oplog.get_last_optime().index <= entries
                    && member.config.id.count_versions() <= config_versions
                    && member.rollback_id.value <= MAX_ROLLBACK_ID
            });
        let list_tag_groups = |id| {
            let groups = settings.tag_mode.iter().flat_map(|mode| mode.iter_groups());
            groups.map(|group| group.contains(id)).collect::<Vec<_>>()
        };
        let hosts = settings.topology.filter_members(|_| true);
        let classes = hosts.map(|id| (settings.topology.get_kind(id), is_forced(id), list_tag_groups(id)));
        if self.symmetry { system.symmetry(&classes.collect::<Vec<_>>()) } else { system }
    }
}

/// Returns `questions`, followed by the searches for their preconditions. A caller that runs them in order then finds a
/// violation of a chosen property at any bounds before a violation of a precondition.
pub fn defer_preconditions(questions: Vec<Question>) -> Vec<Question> {
    let preconditions: Vec<_> = questions.iter().filter_map(Question::get_precondition).collect();
    questions
        .into_iter()
        .map(|question| Question { checks_precondition: false, ..question })
        .chain(preconditions)
        .collect()
}

impl Search for Question {
    fn run_search(&self, engine: Engine, options: &Options) -> Outcome<Script> {
        self.check(engine, options)
    }

    fn get_bounds(&self) -> SearchBounds {
        SearchBounds::from(self)
    }

    fn list_properties(&self) -> Vec<&'static str> {
        self.properties.iter().map(Into::into).collect()
    }

    fn uses_symmetry(&self, engine: Engine) -> bool {
        self.symmetry && engine == Engine::Splitvote
    }

    fn serve_explorer(&self, port: u16, on_ready: &dyn Fn(SocketAddr)) -> io::Result<()> {
        stateright_engine::serve_explorer(self.build_system(), port, on_ready)
    }
}

impl From<&Question> for SearchBounds {
    fn from(question: &Question) -> Self {
        let Bounds { terms, entries, delayed } = question.bounds;
        SearchBounds {
            terms: Some(terms),
            entries: Some(entries),
            versions: question.settings.can_reconfig().then_some(question.config_versions),
            delayed: Some(delayed),
            without: Some(question.settings.disabled_features.iter().map(ToString::to_string).collect()),
            ..SearchBounds::default()
        }
    }
}
