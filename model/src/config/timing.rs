//! The timeouts in a replica set config's `settings`, and the server's fixed timing rules.

use splitvote_checker::simulation::{Micros, SECOND};

/// The replica set's timeouts. The defaults are MongoDB's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timing {
    /// The interval between heartbeats: `heartbeatIntervalMillis`.
    pub heartbeat_interval: Micros,
    /// The timeout for a heartbeat's reply: `heartbeatTimeoutSecs`.
    pub heartbeat_timeout: Micros,
    /// The number of times that a failed heartbeat is retried at once, within its timeout.
    pub heartbeat_retries: u8,
    /// The election timeout: `electionTimeoutMillis`.
    pub election_timeout: Micros,
    /// The maximum random offset of an election timeout, as a percentage of it: `replElectionTimeoutOffsetLimitFraction`.
    pub election_jitter_percent: u32,
    /// The time limit of a new primary's catch-up: `catchUpTimeoutMillis`. `None` means no limit.
    pub catch_up_timeout: Option<Micros>,
    /// The delay before a catch-up takeover: `catchUpTakeoverDelayMillis`. `None` disables such takeovers.
    pub catch_up_takeover_delay: Option<Micros>,
    /// Whether catch-up waits for a heartbeat of every member to succeed or fail, and not only of those that are up.
    pub catch_up_waits_for_all: bool,
    /// Whether a member without the top priority prefers a catch-up takeover to a priority takeover.
    pub prefers_catch_up_takeover: bool,
    /// Whether a member has at most one message of position reports in flight, and merges the reports that wait.
    pub merges_reports: bool,
    /// Whether a secondary may sync from another secondary: `chainingAllowed`.
    pub chaining: bool,
    /// The lease duration: with lease reads, the time for which a commit or a round of heartbeats lets a primary read
    /// locally.
    pub lease: Micros,
}

impl Default for Timing {
    fn default() -> Self {
        Timing {
            heartbeat_interval: 2 * SECOND,
            heartbeat_timeout: 10 * SECOND,
            heartbeat_retries: 2,
            election_timeout: 10 * SECOND,
            election_jitter_percent: 15,
            catch_up_timeout: None,
            catch_up_takeover_delay: Some(30 * SECOND),
            catch_up_waits_for_all: true,
            prefers_catch_up_takeover: true,
            merges_reports: true,
            chaining: true,
            lease: 2 * SECOND,
        }
    }
}
