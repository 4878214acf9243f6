//! The operations and admin commands that the fuzzer or a script sends to actors.

use super::server_selection::ReadPreference;
use crate::operation::ClientCall;
use crate::replica_set::{ReadConcern, ReconfigRequest, WriteConcernOptions};
use splitvote_checker::simulation::{Micros, SECOND};
use splitvote_shard_keys::Shard;
use stateright::actor::Id;
use std::sync::Arc;

/// An external input to an actor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ActorCommand {
    /// An operation for a client. A busy client ignores it.
    Operation(Operation),
    /// An admin command for a member or the config server.
    Admin(AdminCommand),
    /// `replSetReconfig`, for a member.
    Reconfig(Arc<ReconfigCommand>),
}

/// A `replSetReconfig` command.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ReconfigCommand {
    /// The edits of the recipient's config.
    pub request: ReconfigRequest,
    /// The command's `maxTimeMS`, which limits all of its waits together.
    pub timeout: Micros,
}

impl ReconfigCommand {
    /// The default timeout of a reconfig.
    pub const DEFAULT_TIMEOUT: Micros = 30 * SECOND;
}

/// One operation of a client.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operation {
    /// The read or write to perform.
    pub call: ClientCall,
    /// The timeout, including server selection and the retry, in milliseconds.
    pub timeout_millis: u32,
    /// The index of the server to select among equally suitable servers, modulo their count.
    pub server_choice: u8,
    /// The time that a transaction waits after each statement, in milliseconds.
    pub statement_interval_millis: u16,
    /// The operation's options, or `None` for the cluster's defaults.
    pub options: Option<Arc<OperationOptions>>,
}

/// An operation's concerns and preferences.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OperationOptions {
    /// A write's `w` and `j`.
    pub concern: WriteConcernOptions,
    /// A write's `wtimeout`.
    pub write_timeout: Option<Micros>,
    /// A read's read concern.
    pub read_concern: ReadConcern,
    /// A read's read preference.
    pub read_preference: ReadPreference,
    /// Whether the operation is retried once, or a transaction until its timeout.
    pub retries: bool,
    /// The member to use without server selection, as with `directConnection`.
    pub direct_member: Option<Id>,
}

/// An operator's command or a disk fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AdminCommand {
    /// `replSetStepUp`: start a dry run now, and start an election if it succeeds.
    StepUp,
    /// `replSetStepDown`: hand off to a secondary that has caught up, and start no election for this long.
    StepDown(Micros),
    /// `replSetFreeze`: start no election for this long.
    Freeze(Micros),
    /// `replSetSyncFrom`: sync from the member at this index of the replica set.
    SyncFrom(Id),
    /// Restart with an empty data directory.
    Resync,
    /// `moveRange`, for the config server: move the bucket to the shard.
    MoveRange(u8, Shard),
    /// Sets the member's disk latencies.
    SetDiskLatency {
        /// The time to journal the written entries.
        flush: Micros,
        /// The time to apply a batch.
        apply: Micros,
    },
}

impl Operation {
    /// The default timeout of an operation.
    pub const DEFAULT_TIMEOUT_MILLIS: u32 = 30_000;

    /// Creates an operation for `call` with the cluster's options.
    pub fn new(call: ClientCall) -> Self {
        Operation {
            call,
            timeout_millis: Self::DEFAULT_TIMEOUT_MILLIS,
            server_choice: 0,
            statement_interval_millis: 0,
            options: None,
        }
    }
}

impl AdminCommand {
    /// The default time for which `replSetStepDown` prevents an election, as mongosh sends it.
    pub const DEFAULT_FREEZE_DURATION: Micros = 60 * SECOND;

    /// The time that a healthy disk takes to journal or to apply.
    pub const DEFAULT_DISK_LATENCY: Micros = 1000;

    /// The command that restores the default disk latencies.
    pub const RESET_DISK_LATENCY: AdminCommand =
        AdminCommand::SetDiskLatency { flush: Self::DEFAULT_DISK_LATENCY, apply: Self::DEFAULT_DISK_LATENCY };
}
