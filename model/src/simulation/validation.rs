//! Rejects a cluster, an operation or a run that MongoDB, a driver or the simulator does not support.

use super::cluster::{Cluster, MAX_CLIENTS, MAX_DURATION};
use super::command::OperationOptions;
use super::document_store::MAX_KEYS;
use super::server_selection::{MIN_HEARTBEAT_FREQUENCY, ReadPreferenceMode};
use super::workload_kind::Workload;
use crate::config::topology::MemberKind;
use crate::config::{MAX_SECONDARY_DELAY, MemberOptions, SettingError, Timing};
use crate::mutation::Mutation;
use crate::replica_set::{Extension, Protocol, ReadConcern};
use crate::sharded_cluster::{Layout, MAX_BUCKETS};
use humantime::format_duration;
use splitvote_checker::simulation::{MAX_ACTORS, MILLISECOND, Micros, SECOND};
use std::ops::RangeInclusive;
use std::time::Duration;

/// The minimum heartbeat interval.
const MIN_HEARTBEAT_INTERVAL: Micros = 10 * MILLISECOND;

/// The maximum random offset of an election timeout, as a percentage of it.
const MAX_JITTER_PERCENT: usize = 200;

/// The minimum timeout or lease.
const MIN_TIMEOUT: Micros = 100 * MILLISECOND;

/// The maximum delay of a member that a majority needs, since a run lasts until its writes are committed.
const MAX_COMMIT_DELAY: Micros = 7 * MAX_DURATION;

/// The maximum number of routers.
const MAX_ROUTERS: usize = 16;

fn format_micros(micros: Micros) -> String {
    format_duration(Duration::from_micros(micros)).to_string()
}

/// Rejects a `duration` of `setting` that is below `min` or above [`MAX_DURATION`].
fn validate_duration(setting: &'static str, duration: Micros, min: Micros) -> Result<(), SettingError> {
    if (min..=MAX_DURATION).contains(&duration) {
        return Ok(());
    }
    let [min, actual] = [min, duration].map(format_micros);
    Err(SettingError::new(setting, format!("must be between {min} and 24h, got {actual}")))
}

fn validate_count(setting: &'static str, count: usize, range: RangeInclusive<usize>) -> Result<(), SettingError> {
    if range.contains(&count) {
        return Ok(());
    }
    Err(SettingError::new(setting, format!("must be between {} and {}, got {count}", range.start(), range.end())))
}

/// Returns the reason why a member of `kind` cannot have `options`, if there is one.
fn describe_invalid_member(options: &MemberOptions, kind: MemberKind) -> Option<String> {
    let (is_electable, priority) = (kind == MemberKind::Electable, options.priority);
    Some(if !(0.0..=1000.0).contains(&priority) {
        format!("priority must be between 0 and 1000, got {priority}")
    } else if is_electable && priority == 0.0 {
        "priority must be above 0 for an electable member (P or S), got 0; use the kind Z in members".into()
    } else if !is_electable && priority > 0.0 {
        format!("priority must be 0 unless the member is electable (P or S), got {priority}")
    } else if is_electable && (options.hidden || options.delay > 0) {
        "a hidden or delayed member must have the kind Z or N in members, got an electable one".into()
    } else if options.delay > MAX_SECONDARY_DELAY {
        format!("delay must be at most 366 days, got {}", format_micros(options.delay))
    } else {
        return None;
    })
}

impl Cluster {
    /// Rejects a configuration that MongoDB, a driver or the simulator does not support.
    pub fn validate_cluster(&self) -> Result<(), SettingError> {
        self.validate_members()?;
        self.validate_timing()?;
        self.validate_extensions()?;
        self.validate_data_centres()?;
        validate_count("clients", self.clients, 1..=MAX_CLIENTS)?;
        if let Some(class) =
            self.only_anomaly.filter(|class| class.get_workload() != self.workload || self.sharding.is_some())
        {
            let reason = format!("{class} needs a single replica set and the {} workload", class.get_workload());
            return Err(SettingError::new("only", reason));
        }
        match &self.sharding {
            None => self.settings.reject_sharding_mutations()?,
            Some(layout) => self.validate_layout(layout)?,
        }
        self.validate_workload()?;
        self.validate_options(&self.build_default_options(), true)
    }

    fn validate_workload(&self) -> Result<(), SettingError> {
        let (settings, workload, level) = (&self.settings, self.workload, self.isolation_level);
        let has_transactions = workload == Workload::ListAppend;
        let (setting, reason) = match settings.find_transaction_mutation() {
            Some(mutation) if !has_transactions => {
                ("mutate", format!("{mutation} needs the workload list-append, got {workload}"))
            }
            _ if settings.has_mutation(Mutation::NoPlacementConflict) && settings.read_concern == ReadConcern::Snapshot => {
                ("mutate", "no-placement-conflict needs the read concern majority or local, and the consistency read-committed".into())
            }
            _ if !level.is_isolation_level() => ("consistency", format!("must be one isolation level, got {level}")),
            _ if settings.protocol == Protocol::Pv0 && (has_transactions || self.sharding.is_some()) => {
                ("protocol", "pv0 is modelled only for a single replica set without transactions".into())
            }
            _ if has_transactions && !settings.applies_speculatively() => {
                ("apply", format!("must be speculative with transactions, got {}", settings.apply_mode))
            }
            _ => return Ok(()),
        };
        Err(SettingError::new(setting, reason))
    }

    fn validate_members(&self) -> Result<(), SettingError> {
        let (topology, option_count) = (&self.settings.topology, self.member_options.len());
        let kinds = topology.kinds();
        if option_count != kinds.len() {
            let reason = format!("{topology} must have options for {} members, got {option_count}", kinds.len());
            return Err(SettingError::new("members", reason));
        }
        for (index, (options, &kind)) in self.member_options.iter().zip(kinds).enumerate() {
            if let Some(reason) = describe_invalid_member(options, kind) {
                return Err(SettingError::for_member(index.into(), reason));
            }
        }
        let delay = self.get_commit_delay();
        if delay > MAX_COMMIT_DELAY {
            let actual = format_micros(delay);
            let reason = format!("delay must be at most a week if a majority needs that member, got {actual}");
            return Err(SettingError::new("member", reason));
        }
        Ok(())
    }

    fn validate_extensions(&self) -> Result<(), SettingError> {
        if let Some(extension) = self.settings.extensions.first().filter(|_| self.sharding.is_some()) {
            let setting = if self.oplog_size.is_some() { "oplog-size" } else { "with" };
            return Err(SettingError::new(setting, format!("{extension} is modelled only for a single replica set")));
        }
        if let Some(size) = self.oplog_size {
            validate_count("oplog-size", size as usize, 1..=MAX_KEYS as usize)?;
            if !self.settings.has_extension(Extension::OplogWindow) {
                return Err(SettingError::new("oplog-size", "needs the setting `with oplog-window`"));
            }
        }
        if let Some(mutation) = self.settings.mutations.iter().find(|mutation| mutation.needs_oplog_window())
            && self.oplog_size.is_none()
        {
            return Err(SettingError::new("mutate", format!("{mutation} has no effect without an oplog size")));
        }
        self.settings.validate_settings()
    }

    fn validate_timing(&self) -> Result<(), SettingError> {
        let Timing { heartbeat_interval, heartbeat_timeout, election_timeout, lease, .. } = self.timing;
        validate_duration("heartbeat-interval", heartbeat_interval, MIN_HEARTBEAT_INTERVAL)?;
        validate_count("election-jitter", self.timing.election_jitter_percent as usize, 0..=MAX_JITTER_PERCENT)?;
        validate_duration("heartbeat-timeout", heartbeat_timeout, MIN_TIMEOUT)?;
        validate_duration("election-timeout", election_timeout, MIN_TIMEOUT)?;
        validate_duration("lease", lease, MIN_TIMEOUT)?;
        if self.heartbeat_frequency < MIN_HEARTBEAT_FREQUENCY {
            let [min, actual] = [MIN_HEARTBEAT_FREQUENCY, self.heartbeat_frequency].map(format_micros);
            return Err(SettingError::new("heartbeat-frequency", format!("must be at least {min}, got {actual}")));
        }
        Ok(())
    }

    fn validate_layout(&self, layout: &Layout) -> Result<(), SettingError> {
        validate_count("shards", layout.shards, 2..=MAX_BUCKETS.into())?;
        validate_count("routers", layout.routers, 1..=MAX_ROUTERS)?;
        if !self.settings.applies_speculatively() {
            let reason = format!("must be speculative in a sharded cluster, got {}", self.settings.apply_mode);
            return Err(SettingError::new("apply", reason));
        }
        if self.count_actors() > MAX_ACTORS {
            // The limit in the message excludes the config server, which is the only actor that no setting counts.
            let (max, actual) = (MAX_ACTORS - 1, self.count_actors() - 1);
            let reason = format!("times members, plus routers and clients, must be at most {max}, got {actual}");
            return Err(SettingError::new("shards", reason));
        }
        Ok(())
    }

    /// Rejects `options` that a driver or a server would reject. The read concern is checked only if `is_read`.
    pub fn validate_options(&self, options: &OperationOptions, is_read: bool) -> Result<(), SettingError> {
        options.concern.validate_for_topology(&self.settings.topology)?;
        options.read_preference.validate_preference(self.heartbeat_frequency)?;
        let (mode, level, is_sharded) = (options.read_preference.mode, options.read_concern, self.sharding.is_some());
        let has_transactions = self.workload == Workload::ListAppend;
        let (setting, reason) = if is_sharded && mode != ReadPreferenceMode::Primary {
            ("read-preference", format!("must be primary in a sharded cluster, got {mode}"))
        } else if is_sharded && !options.concern.is_acknowledged() {
            (
                "write-concern",
                "must be at least 1 in a sharded cluster, got 0; a router must receive StaleConfig errors".into(),
            )
        } else if has_transactions && mode != ReadPreferenceMode::Primary {
            ("read-preference", format!("must be primary for a transaction, got {mode}"))
        } else if has_transactions && !options.concern.is_acknowledged() {
            ("write-concern", "must be at least 1 for a transaction, got 0".into())
        } else if has_transactions {
            return level.validate_for_transactions();
        } else if is_read && level == ReadConcern::Linearizable && mode != ReadPreferenceMode::Primary {
            (
                "read-preference",
                format!(
                    "must be primary with read-concern linearizable, got {mode}; only a primary serves a linearizable read"
                ),
            )
        } else {
            return Ok(());
        };
        Err(SettingError::new(setting, reason))
    }

    /// Rejects a run whose `duration` is out of range, or whose `rate` would exhaust the keys.
    pub fn validate_run(&self, duration: Micros, rate: u32) -> Result<(), SettingError> {
        validate_duration("duration", duration, SECOND)?;
        let (operation_count, max) = (duration / SECOND * u64::from(rate), u64::from(MAX_KEYS) / 2);
        if operation_count > max {
            let reason = format!("times duration must be at most {max} operations, got {operation_count}");
            return Err(SettingError::new("rate", reason));
        }
        Ok(())
    }
}
