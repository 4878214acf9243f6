//! The result of a campaign: its verdict, and what its runs covered.

use super::part::PART_FORMAT;
use super::{CampaignSetup, Part, PartId, RunSummary};
use crate::script::Trace;
use crate::script::timed::{ReplayOptions, TimedScript};
use crate::simulation::{CampaignCoverage, Cluster, ClusterFuzzTarget, Witness};
use splitvote_histories::{Notation, Verdict};
use std::ops::Range;
use strum::VariantArray;

/// The result of a campaign, or of one part of it.
pub struct CampaignResult {
    /// The settings of the campaign.
    pub setup: CampaignSetup,
    /// The totals of the campaign's runs, and its failure.
    pub summary: RunSummary,
    /// The trace of the failing run, if there is one and it could be replayed.
    pub trace: Option<Trace>,
    pub(super) target: ClusterFuzzTarget,
    pub(super) part_id: Option<PartId>,
}

impl CampaignResult {
    /// Returns the cluster that was simulated.
    pub fn get_cluster(&self) -> &Cluster {
        self.target.cluster()
    }

    /// Returns the verdict. It is valid only if every run passed, and some run could have failed.
    pub fn get_verdict(&self) -> Verdict {
        match (&self.summary.failure, self.explain_incomplete_result()) {
            (Some(_), _) => Verdict::Invalid,
            (None, Some(_)) => Verdict::Unknown,
            (None, None) => Verdict::Valid,
        }
    }

    /// Returns why the verdict is unknown, or why a failure has no trace.
    pub fn explain_incomplete_result(&self) -> Option<String> {
        match (&self.summary.failure, &self.summary.stop) {
            (Some(failed), _) => failed.untraced.as_ref().map(|untraced| untraced.reason.clone()),
            (None, Some((run_index, stop))) => {
                Some(format!("{stop} in run {}, with the seed {}", run_index + 1, self.setup.get_run_seed(*run_index)))
            }
            (None, None) => self.get_coverage().explain_missing_evidence().map(String::from),
        }
    }

    /// Returns the name of the property that the failing run violated.
    pub fn get_violated_property(&self) -> Option<&str> {
        let traced_property = self.trace.as_ref().and_then(|trace| Some(trace.violation.as_ref()?.property));
        self.summary.get_untraced_failure().map(|untraced| untraced.property.as_str()).or(traced_property)
    }

    /// Replays the failing run's script without its mutations, and returns whether it then passes. Returns `None` if
    /// there is no such script or no mutation, or if a limit stops the replay.
    pub fn needs_mutations(&self) -> Option<bool> {
        let text = self.summary.get_script().filter(|_| !self.get_cluster().settings.mutations.is_empty())?;
        let options = ReplayOptions { records_events: false, limits: self.target.limits.clone(), ..Default::default() };
        let trace = TimedScript::parse(text).ok()?.without_mutations().run_script(&options);
        trace.stop.is_none().then_some(trace.violation.is_none())
    }

    /// Returns the properties that the runs checked, but never had an opportunity to violate.
    pub fn list_unexercised_properties(&self) -> Vec<&'static str> {
        self.get_coverage().list_unexercised_properties()
    }

    /// Returns `(name, run_count)` for each witness that was reached, or that the settings allow.
    pub fn count_witness_runs(&self) -> Vec<(&'static str, u64)> {
        let counts = Witness::VARIANTS.iter().map(|&witness| (witness, self.summary.stats.count_runs_with(witness)));
        let counts =
            counts.filter(|&(witness, count)| count > 0 || witness.is_possible(self.get_cluster(), &self.setup.faults));
        counts.map(|(witness, count)| (witness.into(), count)).collect()
    }

    /// If this is the result of one part, returns its id and the indices of the runs that it was assigned.
    pub fn get_part_range(&self) -> Option<(PartId, Range<u64>)> {
        self.part_id.zip(self.setup.runs).map(|(id, runs)| (id, id.get_run_range(runs)))
    }

    /// If this is the result of one part, returns the value to serialize for [`Part::parse_all`].
    pub fn to_part(&self) -> Option<Part<&CampaignSetup, &RunSummary>> {
        self.part_id.map(|id| Part { format: PART_FORMAT, id, setup: &self.setup, summary: &self.summary })
    }

    /// Replays the last run of a campaign with no failure, and records its history in `notation`. Returns `None` if
    /// a run failed, if no run ended, or if a limit stops the replay.
    pub fn replay_last_run(&self, notation: Notation, records_events: bool) -> Option<Trace> {
        let offset = self.summary.runs.checked_sub(1).filter(|_| self.summary.failure.is_none())?;
        let run_index = self.get_part_range().map_or(0, |(_, range)| range.start) + offset;
        let plan = self.setup.to_campaign().plan(&self.target, run_index).resolve_faults(&self.target);
        let options = ReplayOptions { notation, records_events, limits: self.target.limits.clone() };
        Some(TimedScript::from_plan(self.get_cluster(), plan, None).run_script(&options))
            .filter(|trace| trace.stop.is_none())
    }

    fn get_coverage(&self) -> CampaignCoverage<'_> {
        CampaignCoverage {
            cluster: self.get_cluster(),
            stats: &self.summary.stats,
            run_count: self.summary.runs,
            has_faults: !self.setup.faults.is_empty(),
            violated_property: self.get_violated_property(),
        }
    }
}
