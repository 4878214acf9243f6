//! Runs a [simulated](crate::simulation) system under random faults, and shrinks failing runs.
//!
//! A seed generates a [`Plan`]: the clients' commands, and the faults with their start times. No random values are
//! generated while it runs. A [`Campaign`] runs many seeds in parallel, with the same result as running them
//! sequentially. [`shrink`] reduces a failing plan to what the failure needs.
//!
//! [`ActorProtocol`](crate::protocol::ActorProtocol) does all of that with defaults. Implement [`FuzzTarget`] only for
//! commands, triggers, clock readings or statistics of your own.

mod campaign;
mod execution;
mod nemesis;
mod plan;
mod shrink;
mod shrink_candidates;

pub use campaign::{Campaign, CampaignOutcome, CampaignResults};
pub use execution::{RunResult, StreamedRun};
pub use nemesis::{FaultKind, Nemesis, sample_log_uniform};
pub use plan::{Fault, Plan, ScheduledCommand, TargetSelector, Trigger, TriggerTime};
pub use shrink::shrink;

use crate::simulation::{InvariantMonitor, RunError, Simulator, Timed};
use stateright::actor::{Actor, Id};
use std::ops::AddAssign;

/// The random number generator for plans. It produces the same sequence on every platform.
pub type Random = rand_chacha::ChaCha8Rng;

/// The simulator of a fuzz target `S`.
pub type TargetSimulator<'a, S> = Simulator<'a, <S as FuzzTarget>::Actor, <S as FuzzTarget>::Monitor>;

/// Returns `(id + offset) % server_count` if `id` is a server. Any other actor's id is unchanged.
pub fn rotate_server_id(id: Id, offset: usize, server_count: usize) -> Id {
    if usize::from(id) < server_count { Id::from((usize::from(id) + offset) % server_count) } else { id }
}

/// A fuzz target: its actors, its workload and its checks.
#[allow(unused_variables, reason = "the defaults do nothing")]
pub trait FuzzTarget: Sync {
    /// The type of the fuzz target's servers and clients.
    type Actor: Timed;
    /// The type of the commands that a plan sends to actors.
    type Command: Clone + PartialEq + Send + Sync + Into<<Self::Actor as Actor>::Msg>;
    /// The invariant monitor that checks each step.
    type Monitor: InvariantMonitor<Self::Actor>;
    /// The statistics that are summed over all runs.
    type Stats: Default + AddAssign + Send;

    /// Returns the servers, followed by any clients.
    fn actors(&self) -> &[Self::Actor];

    /// Returns the number of actors that are servers.
    fn server_count(&self) -> usize {
        self.actors().len()
    }

    /// Maps the relative `id` in a fault to an actual actor, given that the fault targets the server with index
    /// `target`. By default, server ids are rotated by `target`.
    fn resolve_actor_id(&self, id: Id, target: usize) -> Id {
        rotate_server_id(id, target, self.server_count())
    }

    /// Creates the invariant monitor for a new run.
    fn create_monitor(&self) -> Self::Monitor;

    /// Generates the plan of one run. [`Nemesis`] can generate everything except its commands.
    fn generate_plan(&self, rng: &mut Random) -> Plan<Self::Command>;

    /// Estimates the peak bytes that [`generate_plan`](Self::generate_plan) allocates. A campaign stops instead of generating a plan
    /// that would exceed its memory limit.
    fn estimate_plan_bytes(&self) -> u64 {
        0
    }

    /// Returns `Some` if a campaign should first execute each run as [`stream_run`](Self::stream_run) generates it, with
    /// an estimate of the bytes that this method allocates.
    fn estimate_streamed_bytes(&self) -> Option<u64> {
        None
    }

    /// Generates the same run as [`generate_plan`](Self::generate_plan), in a form whose memory need not grow with its duration. Its
    /// monitor may fail whenever it cannot decide: a campaign repeats a streamed run that fails, from its whole plan.
    fn stream_run(&self, rng: &mut Random) -> StreamedRun<'_, Self> {
        let mut plan = self.generate_plan(rng);
        let commands = Box::new(std::mem::take(&mut plan.commands).into_iter());
        let faults = Box::new(std::mem::take(&mut plan.faults).into_iter());
        StreamedRun { plan, commands, faults, monitor: self.create_monitor() }
    }

    /// Returns the server that faults target as the leader, if any.
    fn find_leader(&self, system: &TargetSimulator<Self>) -> Option<Id> {
        None
    }

    /// Returns a count of the work that the actors have done so far. A campaign is unknown if it injected faults, and
    /// this count never rose during one. `None` disables that test.
    fn count_activity(&self, system: &TargetSimulator<Self>) -> Option<u64> {
        Some(system.event_count())
    }

    /// Runs the final checks after a plan has ended. If [`heals`](Plan::heals) is true, this method should heal the
    /// system and check that it recovers.
    fn finish_run(&self, system: &mut TargetSimulator<Self>, heals: bool) -> Result<(), RunError> {
        Ok(())
    }

    /// Names the anomaly of a run that has failed, if one property covers several anomalies. The shrinker keeps a
    /// change only if both the property and this name stay the same.
    fn classify_failure(&self, system: &TargetSimulator<Self>) -> Option<String> {
        None
    }

    /// Returns the statistics that a run, failed or not, adds to the campaign's totals.
    fn collect_stats(&self, system: TargetSimulator<Self>) -> Self::Stats {
        Self::Stats::default()
    }

    /// Returns simpler commands that the shrinker may try instead of `command`.
    fn shrink_command(&self, command: &Self::Command) -> Vec<Self::Command> {
        Vec::new()
    }
}
