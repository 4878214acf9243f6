//! The settings that determine a campaign's runs.

use crate::config::SettingError;
use crate::script::timed::TimedScript;
use crate::simulation::{Cluster, ClusterFuzzTarget, FaultKind};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use splitvote_checker::fuzz::Campaign;
use splitvote_checker::simulation::Micros;

/// The maximum number of operations per second.
const MAX_RATE: u32 = 10_000;

/// The settings that determine a campaign's runs. Their serialization is included in the file format of a part.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CampaignSetup {
    /// The splitvote version, since another version may generate different runs from the same seed.
    version: String,
    /// The cluster, as the header of a timed script.
    pub(super) cluster: String,
    /// The members' host names, or an empty list if they are unknown.
    pub hosts: Vec<String>,
    /// The kinds of fault to inject.
    pub faults: Vec<FaultKind>,
    /// The simulated duration of each run, before its faults are healed.
    pub duration_micros: Micros,
    /// The total number of operations that the clients attempt per second.
    pub rate: u32,
    /// The seed from which each run's seed is derived.
    pub seed: u64,
    /// The number of runs. If it is `None`, the campaign lasts until its time limit.
    pub runs: Option<u64>,
    /// Whether a failing run is shrunk.
    pub shrinks: bool,
}

impl CampaignSetup {
    pub(super) fn new(cluster: &Cluster, faults: &[FaultKind], seed: u64) -> Self {
        CampaignSetup {
            version: env!("CARGO_PKG_VERSION").into(),
            cluster: TimedScript::format_header(cluster, &Default::default()),
            hosts: Vec::new(),
            faults: faults.into(),
            duration_micros: ClusterFuzzTarget::DEFAULT_DURATION,
            rate: ClusterFuzzTarget::DEFAULT_RATE,
            seed,
            runs: None,
            shrinks: true,
        }
    }

    /// Returns the seed of the run with the zero-based `run_index`. A campaign with that seed executes that run first.
    pub fn get_run_seed(&self, run_index: u64) -> u64 {
        self.to_campaign().get_run_seed(run_index)
    }

    pub(super) fn to_campaign(&self) -> Campaign {
        Campaign { seed: self.seed, runs: self.runs }
    }

    /// Validates the rate and the duration, and builds the fuzz target for `cluster`.
    pub(super) fn build_target(&self, cluster: Cluster) -> Result<ClusterFuzzTarget, SettingError> {
        if !(1..=MAX_RATE).contains(&self.rate) {
            return Err(SettingError::new("rate", format!("must be between 1 and {MAX_RATE}, got {}", self.rate)));
        }
        cluster.validate_run(self.duration_micros, self.rate)?;
        let mut target = ClusterFuzzTarget::new(cluster, &self.faults);
        (target.duration, target.rate) = (self.duration_micros, self.rate);
        Ok(target)
    }

    /// If `other` differs, returns the first setting that only `self` has, and the first that only `other` has.
    pub(super) fn find_difference(&self, other: &CampaignSetup) -> Option<(String, String)> {
        let [own_lines, other_lines] = [self, other].map(|setup| {
            let fields = serde_json::json!(CampaignSetup { cluster: String::new(), ..setup.clone() });
            let fields = fields.as_object().into_iter().flatten().map(|(name, value)| format!("{name} {value}"));
            fields.chain(setup.cluster.lines().map(String::from)).collect_vec()
        });
        let find_unique = |lines: &[String], excluded: &[String]| {
            lines.iter().find(|line| !excluded.contains(line)).map_or("no such setting".into(), Clone::clone)
        };
        (self != other).then(|| (find_unique(&own_lines, &other_lines), find_unique(&other_lines, &own_lines)))
    }
}
