//! The jobs that check, fuzz and replay a [`Protocol`].

use super::jobs::{FuzzJob, ReplayJob, SearchJob};
use super::output::status::Status;
use super::outputs::Outputs;
use super::protocol_report::{build_check_report, build_fuzz_report, build_replay_report};
use super::report::CommandReport;
use crate::fuzz::FaultKind;
use crate::protocol::{Counterexample, FuzzOutcome, FuzzRequest, Protocol};
use crate::trace::{NoCommand, Script};
use crate::{CheckpointError, Options, Outcome};
use anyhow::{Context, Result};
use std::time::Duration;

pub(super) struct ProtocolSearch<'a, P> {
    pub title: &'a str,
    pub protocol: P,
    /// The model's options, which a saved script records.
    pub arguments: &'a [String],
    /// The other settings that a checkpoint depends on.
    pub settings: String,
    pub outcome: Option<Outcome<Counterexample>>,
}

impl<P: Protocol> SearchJob for ProtocolSearch<'_, P> {
    /// A checkpoint's identity includes the program's checksum, so that no result of other code is resumed.
    fn prepare_options(&self, options: &mut Options) -> Result<()> {
        if let Some(checkpoint) = &mut options.checkpoint {
            let program = std::env::current_exe().and_then(std::fs::read);
            let checksum = crc32fast::hash(&program.context("--checkpoint: this program cannot be read")?);
            checkpoint.identity = format!("{:?} {} {:?} {checksum}", self.arguments, self.settings, options.max_depth);
        }
        Ok(())
    }

    fn describe_next_search(&self) -> Option<String> {
        self.outcome.is_none().then(|| self.title.into())
    }

    fn run_next_search(&mut self, options: &Options) -> Option<&CheckpointError> {
        self.outcome.insert(self.protocol.check(options)).checkpoint_error.as_ref()
    }

    fn build_report(&self, options: &Options) -> CommandReport<'_> {
        let outcome = self.outcome.as_ref().expect("the search has ended");
        build_check_report(self.title, (&self.protocol, self.arguments), outcome, options)
    }
}

pub(super) struct ProtocolCampaign<'a, P> {
    pub title: &'a str,
    pub protocol: P,
    pub arguments: &'a [String],
    /// The simulated time of each run.
    pub duration: Option<Duration>,
    pub fault_kinds: Option<Vec<FaultKind<NoCommand>>>,
    /// The length of a random walk.
    pub max_depth: Option<usize>,
}

impl<P: Protocol> FuzzJob for ProtocolCampaign<'_, P> {
    /// The outcome and the seed.
    type Outcome = (FuzzOutcome, u64);

    fn execute_runs(&mut self, request: FuzzRequest, options: &Options) -> Result<Self::Outcome> {
        let request = FuzzRequest { duration: self.duration, fault_kinds: self.fault_kinds.take(), ..request };
        Ok((self.protocol.fuzz(&request, &Options { max_depth: self.max_depth, ..options.clone() })?, request.seed))
    }

    fn emit_outcome(&self, (outcome, seed): Self::Outcome, _: &Options, outputs: &Outputs) -> Result<Status> {
        outputs.emit_report(&build_fuzz_report(self.title, (&self.protocol, self.arguments), &outcome, seed))
    }
}

/// The replay of one script.
pub(super) struct ProtocolReplay<'a, F> {
    /// Builds the protocol from the model's options. The replay consumes it.
    pub build_protocol: Option<F>,
    /// The options to use instead of those in a script.
    pub arguments: Option<&'a [String]>,
    pub options: Options,
}

impl<P: Protocol, F: FnOnce(&[String]) -> Result<P>> ReplayJob for ProtocolReplay<'_, F> {
    fn replay_script(&mut self, file: &str, text: &str, outputs: &Outputs) -> Result<Status> {
        let script = Script::parse(text)?;
        let build_protocol = self.build_protocol.take().expect("the command has one script");
        let protocol = build_protocol(self.arguments.unwrap_or(&script.arguments))?;
        outputs.emit_report(&build_replay_report(file, &protocol, &script, &protocol.replay(&script, &self.options)?))
    }
}
