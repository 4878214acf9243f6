//! The nested objects in the JSON of `audit`.

use crate::report::trace::ViolationReport;
use serde::{Serialize, Serializer};
use splitvote_checker::StopReason;
use splitvote_checker::simulation::to_seconds;
use splitvote_model::audit::{AuditVerdict, Coverage, FailoverTimes, LossVerdict, Mitigation};

/// A JSON object whose keys keep their insertion order.
pub struct OrderedMap<V>(Vec<(String, V)>);

impl<K: ToString, V> FromIterator<(K, V)> for OrderedMap<V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        OrderedMap(entries.into_iter().map(|(key, value)| (key.to_string(), value)).collect())
    }
}

impl<V: Serialize> Serialize for OrderedMap<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

#[derive(Default, Serialize)]
pub struct AnomalyFields<'a> {
    answer: Option<bool>,
    reason: Option<String>,
    coverage: Option<CoverageFields>,
    violation: Option<ViolationReport<'a>>,
    #[serde(rename = "remedy")]
    mitigation: Option<MitigationFields>,
}

#[derive(Serialize)]
struct MitigationFields {
    changes: Vec<String>,
    costs: Vec<String>,
    coverage: CoverageFields,
}

#[derive(Serialize)]
struct CoverageFields {
    runs: u64,
    duration_seconds: f64,
    failovers: u64,
    search: Option<SearchFields>,
    scope: Vec<String>,
}

#[derive(Serialize)]
struct SearchFields {
    terms: u32,
    entries: u32,
    #[serde(rename = "without")]
    disabled_features: Vec<String>,
    states: u64,
}

#[derive(Serialize)]
pub struct FailoverFields {
    trials: u64,
    #[serde(rename = "refused")]
    refusal_count: usize,
    seconds: Vec<f64>,
}

fn list_names(items: impl IntoIterator<Item: ToString>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

impl<'a> From<&'a AuditVerdict> for AnomalyFields<'a> {
    fn from(verdict: &'a AuditVerdict) -> Self {
        let base = AnomalyFields { answer: verdict.to_bool(), ..Self::default() };
        match verdict {
            AuditVerdict::Undecided(reason) => AnomalyFields { reason: Some(reason.to_string()), ..base },
            AuditVerdict::NotFound(coverage) => AnomalyFields { coverage: Some(coverage.as_ref().into()), ..base },
            AuditVerdict::Found(finding) => AnomalyFields {
                violation: ViolationReport::from_trace(&finding.counterexample.trace),
                mitigation: finding.mitigation.as_ref().map(Into::into),
                ..base
            },
        }
    }
}

impl From<&Mitigation> for MitigationFields {
    fn from(Mitigation { changes, costs, coverage, .. }: &Mitigation) -> Self {
        MitigationFields { changes: list_names(changes), costs: list_names(costs), coverage: coverage.into() }
    }
}

impl From<&Coverage> for CoverageFields {
    fn from(coverage: &Coverage) -> Self {
        CoverageFields {
            runs: coverage.runs,
            duration_seconds: to_seconds(coverage.duration),
            failovers: coverage.failovers,
            search: coverage.largest_search.as_ref().map(|(question, states)| SearchFields {
                terms: question.bounds.terms,
                entries: question.bounds.entries,
                disabled_features: list_names(&question.settings.disabled_features),
                states: *states,
            }),
            scope: list_names(&coverage.scope),
        }
    }
}

impl From<&FailoverTimes> for FailoverFields {
    fn from(failover: &FailoverTimes) -> Self {
        let seconds = failover.times.iter().copied().map(to_seconds).collect();
        FailoverFields { trials: failover.trials, refusal_count: failover.refusal_count, seconds }
    }
}

/// The verdict on an operator's action.
#[derive(Serialize)]
pub struct LossFields<'a> {
    answer: Option<bool>,
    reason: Option<String>,
    scenarios: Option<u64>,
    violation: Option<ViolationReport<'a>>,
}

impl<'a> From<&'a Result<LossVerdict, StopReason>> for LossFields<'a> {
    fn from(result: &'a Result<LossVerdict, StopReason>) -> Self {
        let verdict = result.as_ref().ok();
        LossFields {
            answer: verdict.and_then(LossVerdict::to_bool),
            reason: result.as_ref().err().map(ToString::to_string),
            scenarios: if let Ok(LossVerdict::NotFound { scenario_count }) = result {
                Some(*scenario_count)
            } else {
                None
            },
            violation: verdict.and_then(|verdict| ViolationReport::from_trace(&verdict.get_counterexample()?.trace)),
        }
    }
}
