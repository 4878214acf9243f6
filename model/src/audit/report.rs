//! The result of an audit, and its verdict.

use super::availability::Availability;
use super::coverage::Coverage;
use super::loss_scenarios::LossVerdict;
use super::mitigation::Mitigation;
use super::operator_actions::OperatorAction;
use crate::script::Counterexample;
use crate::simulation::AnomalyClass;
use splitvote_checker::StopReason;
use splitvote_histories::Verdict;
use std::time::Duration;

/// The result of an audit.
#[non_exhaustive]
pub struct AuditReport {
    /// The verdict on each class of anomaly.
    pub verdicts: Vec<(AnomalyClass, AuditVerdict)>,
    /// The results of failing members, or the limit that stopped those trials.
    pub availability: Result<Availability, StopReason>,
    /// Whether each operator action can lose a majority write. It does not affect the verdict.
    pub operator_actions: Vec<(OperatorAction, Result<LossVerdict, StopReason>)>,
    /// The seed of all runs.
    pub seed: u64,
    /// The wall-clock duration of the audit.
    pub elapsed: Duration,
}

/// Whether a cluster allows an anomaly.
pub enum AuditVerdict {
    /// The anomaly is possible.
    Found(Box<Finding>),
    /// The anomaly was not found. The field describes the runs and searches that were made.
    NotFound(Box<Coverage>),
    /// The anomaly was not found, but the result is inconclusive.
    Undecided(UndecidedReason),
}

/// An anomaly that a cluster allows.
#[non_exhaustive]
pub struct Finding {
    /// A run that has the anomaly.
    pub counterexample: Counterexample,
    /// The smallest change of settings with which the anomaly was not found, if there is one.
    pub mitigation: Option<Mitigation>,
    /// The limit that had been reached when the search for a mitigation ended.
    pub stop: Option<StopReason>,
}

/// The reason why the absence of an anomaly is inconclusive. It displays as a clause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UndecidedReason {
    /// A limit ended the audit.
    #[error("{0}")]
    Stopped(StopReason),
    /// A run violated another property, with this explanation.
    #[error("{0}")]
    OtherViolation(String),
    /// No run served a read.
    #[error("no read was served, so perhaps no member matches the read preference and its tags")]
    NoReadServed,
    /// No run's history could have shown the anomaly.
    #[error("none of {runs} runs has an observation that could have failed")]
    NoEvidence {
        /// The number of runs.
        runs: u64,
    },
    /// No run had an election after an acknowledged write.
    #[error("in {runs} runs, no acknowledged write was followed by an election")]
    NoFailover {
        /// The number of runs.
        runs: u64,
    },
    /// The model checker found the anomaly, but has no counterexample.
    #[error("a search found the anomaly, but reached a limit before it built the counterexample")]
    Untraced,
    /// The audit of a change was given no cluster for the new config.
    #[error("the clients' settings under the new config were not given")]
    NoNewCluster,
}

/// The part of an audit that is running. It displays as a progress message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[non_exhaustive]
pub enum AuditStage {
    /// The search for an anomaly.
    #[strum(to_string = "searching for a {0}")]
    Detection(AnomalyClass),
    /// The search for settings that prevent the anomaly that was just found.
    #[strum(to_string = "checking stricter settings")]
    Mitigation,
    /// The trials that fail one member at a time.
    #[strum(to_string = "measuring availability")]
    Availability,
    /// The scenarios of a change, and the search for safe steps.
    #[strum(to_string = "checking the change")]
    Change,
}

impl AuditVerdict {
    /// Returns whether the anomaly was found, or `None` if the result is inconclusive.
    pub fn to_bool(&self) -> Option<bool> {
        match self {
            AuditVerdict::Found(_) => Some(true),
            AuditVerdict::NotFound(_) => Some(false),
            AuditVerdict::Undecided(_) => None,
        }
    }
}

impl AuditReport {
    /// Returns `Invalid` if any anomaly was found, else `Unknown` if any result is inconclusive, else `Valid`.
    pub fn get_verdict(&self) -> Verdict {
        if self.iter_findings().next().is_some() {
            Verdict::Invalid
        } else if self.availability.is_err() || self.verdicts.iter().any(|(_, verdict)| verdict.to_bool().is_none()) {
            Verdict::Unknown
        } else {
            Verdict::Valid
        }
    }

    /// Iterates over all counterexamples, each with the name of its anomaly or operator action.
    pub fn iter_counterexamples(&self) -> impl Iterator<Item = (String, &Counterexample)> {
        let actions = self.operator_actions.iter();
        let actions = actions
            .filter_map(|(kind, verdict)| Some((kind.to_string(), verdict.as_ref().ok()?.get_counterexample()?)));
        self.iter_findings().map(|(class, finding)| (class.to_string(), &finding.counterexample)).chain(actions)
    }

    /// Iterates over the anomalies that were found.
    pub fn iter_findings(&self) -> impl Iterator<Item = (AnomalyClass, &Finding)> {
        self.verdicts.iter().filter_map(|(class, verdict)| match verdict {
            AuditVerdict::Found(finding) => Some((*class, &**finding)),
            AuditVerdict::NotFound(_) | AuditVerdict::Undecided(_) => None,
        })
    }
}
