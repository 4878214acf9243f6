//! Server selection for replica sets, following the drivers' Server Selection and Max Staleness specifications.

use crate::config::{SettingError, Tags};
use smallvec::SmallVec;
use splitvote_checker::simulation::{MILLISECOND, Micros, SECOND};
use std::sync::Arc;
use std::time::Duration;
use strum::{Display, EnumString, VariantNames};

/// The default `heartbeatFrequencyMS`.
pub const HEARTBEAT_FREQUENCY: Micros = 10 * SECOND;

/// The minimum interval between two checks of a server: `minHeartbeatFrequencyMS`.
pub const MIN_HEARTBEAT_FREQUENCY: Micros = 500 * MILLISECOND;

/// The default `localThresholdMS`.
pub const LOCAL_THRESHOLD: Micros = 15 * MILLISECOND;

/// The minimum allowed value of `maxStalenessSeconds`: `smallestMaxStalenessSeconds`.
const SMALLEST_MAX_STALENESS: Micros = 90 * SECOND;

/// The interval between an idle primary's no-op writes: `idleWritePeriodMS`.
const IDLE_WRITE_PERIOD: Micros = 10 * SECOND;

/// Indexes into a list of servers.
pub type ServerIndexes = SmallVec<usize, 8>;

/// The criteria for the servers that may serve a read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ReadPreference {
    /// The roles that are eligible.
    pub mode: ReadPreferenceMode,
    /// The tag sets in order of preference. The first that any candidate matches is used. An empty list matches every
    /// server.
    pub tag_sets: Vec<Tags>,
    /// The maximum replication lag of an eligible secondary: `maxStalenessSeconds`.
    pub max_staleness: Option<Micros>,
}

/// The roles that may serve a read. MongoDB's spelling, such as `secondaryPreferred`, is also accepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum ReadPreferenceMode {
    /// Only the primary is eligible.
    #[default]
    Primary,
    /// The primary is eligible, or a secondary if no primary is available.
    #[strum(to_string = "primary-preferred", serialize = "primaryPreferred")]
    PrimaryPreferred,
    /// Only secondaries are eligible.
    Secondary,
    /// Secondaries are eligible, or the primary if no secondary is suitable.
    #[strum(to_string = "secondary-preferred", serialize = "secondaryPreferred")]
    SecondaryPreferred,
    /// The primary and the secondaries are eligible, and are selected by latency.
    Nearest,
}

/// A server's type in the driver's topology description.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ServerType {
    /// A writable primary.
    Primary,
    /// A readable secondary.
    Secondary,
    /// A server that is unknown or not selectable.
    #[default]
    Other,
}

/// A driver's description of a server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ServerDescription {
    /// The server's type.
    pub server_type: ServerType,
    /// The weighted average of the server's round-trip times.
    pub round_trip_time: Option<Micros>,
    /// The time of the server's last reply, in milliseconds on the driver's clock.
    pub updated_millis: i64,
    /// The time of the server's last write as of that reply, in milliseconds on the primary's clock.
    pub last_write_millis: i64,
    /// The server's tags.
    pub tags: Arc<Tags>,
}

impl ServerDescription {
    /// Adds the round-trip `time` to the average, with a weight of 0.2.
    pub fn add_round_trip(&mut self, time: Micros) {
        self.round_trip_time = Some(self.round_trip_time.map_or(time, |average| (time + 4 * average) / 5));
    }
}

impl ReadPreference {
    /// Rejects a read preference that a driver with a heartbeat frequency of `heartbeat` would reject.
    pub fn validate_preference(&self, heartbeat: Micros) -> Result<(), SettingError> {
        let min_staleness = SMALLEST_MAX_STALENESS.max(heartbeat + IDLE_WRITE_PERIOD);
        let is_primary = self.mode == ReadPreferenceMode::Primary;
        let conflict = "must be unset with read-preference primary";
        if is_primary && self.tag_sets.iter().any(|tags| !tags.is_empty()) {
            Err(SettingError::new("tags", conflict))
        } else if is_primary && self.max_staleness.is_some() {
            Err(SettingError::new("max-staleness", conflict))
        } else if let Some(staleness) = self.max_staleness.filter(|&staleness| staleness < min_staleness) {
            let [min, actual] = [min_staleness, staleness].map(Duration::from_micros);
            Err(SettingError::new("max-staleness", format!("must be at least {min:?}, got {actual:?}")))
        } else {
            Ok(())
        }
    }

    /// Returns the indexes of the suitable `servers`. Those in `deprioritized`, as after an error, are suitable only
    /// if no other server is.
    pub fn find_suitable_servers(
        &self,
        servers: &[ServerDescription],
        deprioritized: &[usize],
        heartbeat: Micros,
    ) -> ServerIndexes {
        match self.find_suitable_among(servers, |index| !deprioritized.contains(&index), heartbeat) {
            indexes if indexes.is_empty() && !deprioritized.is_empty() => {
                self.find_suitable_among(servers, |_| true, heartbeat)
            }
            indexes => indexes,
        }
    }

    fn find_suitable_among(
        &self,
        servers: &[ServerDescription],
        is_candidate: impl Fn(usize) -> bool,
        heartbeat: Micros,
    ) -> ServerIndexes {
        let filter_by_type = |server_types: &[ServerType]| -> ServerIndexes {
            let mut indexes = ServerIndexes::new();
            for (index, server) in servers.iter().enumerate() {
                if server_types.contains(&server.server_type) && is_candidate(index) {
                    indexes.push(index);
                }
            }
            indexes
        };
        let primary = || filter_by_type(&[ServerType::Primary]);
        let eligible = |server_types| {
            self.filter_by_tags(servers, self.filter_by_staleness(servers, filter_by_type(server_types), heartbeat))
        };
        let or =
            |first: ServerIndexes, second: &dyn Fn() -> ServerIndexes| if first.is_empty() { second() } else { first };
        match self.mode {
            ReadPreferenceMode::Primary => primary(),
            ReadPreferenceMode::PrimaryPreferred => or(primary(), &|| eligible(&[ServerType::Secondary])),
            ReadPreferenceMode::Secondary => eligible(&[ServerType::Secondary]),
            ReadPreferenceMode::SecondaryPreferred => or(eligible(&[ServerType::Secondary]), &primary),
            ReadPreferenceMode::Nearest => eligible(&[ServerType::Primary, ServerType::Secondary]),
        }
    }

    /// Keeps the `indexes` of the `servers` that are within the maximum staleness. Staleness is measured against the
    /// primary, or else the freshest secondary. A secondary may have fallen behind since it was checked, so one
    /// `heartbeat` is added.
    fn filter_by_staleness(
        &self,
        servers: &[ServerDescription],
        mut indexes: ServerIndexes,
        heartbeat: Micros,
    ) -> ServerIndexes {
        let Some(max_staleness) = self.max_staleness else { return indexes };
        let filter_by_type = |server_type| servers.iter().filter(move |server| server.server_type == server_type);
        let age = |server: &ServerDescription| server.updated_millis - server.last_write_millis;
        let newest = filter_by_type(ServerType::Secondary).map(|server| server.last_write_millis).max().unwrap_or(0);
        let lag = |server: &ServerDescription| match filter_by_type(ServerType::Primary).next() {
            Some(primary) => age(server) - age(primary),
            None => newest - server.last_write_millis,
        };
        let allowed = (max_staleness as i64 - heartbeat as i64) / MILLISECOND as i64;
        indexes.retain(|&index| servers[index].server_type == ServerType::Primary || lag(&servers[index]) <= allowed);
        indexes
    }

    fn filter_by_tags(&self, servers: &[ServerDescription], indexes: ServerIndexes) -> ServerIndexes {
        let matching = |set: &Tags| -> ServerIndexes {
            let matches = |&index: &usize| set.iter().all(|(name, value)| servers[index].tags.get(name) == Some(value));
            indexes.iter().copied().filter(matches).collect()
        };
        match self.tag_sets.iter().map(matching).find(|indexes| !indexes.is_empty()) {
            None if self.tag_sets.is_empty() => indexes,
            found => found.unwrap_or_default(),
        }
    }
}

/// Keeps the `indexes` of the `servers` whose round-trip time is within `local_threshold` of the shortest.
pub fn filter_by_latency_window(
    servers: &[ServerDescription],
    mut indexes: ServerIndexes,
    local_threshold: Micros,
) -> ServerIndexes {
    let round_trip = |index: usize| servers[index].round_trip_time.unwrap_or(0);
    let nearest = indexes.iter().map(|&index| round_trip(index)).min().unwrap_or(0);
    indexes.retain(|&index| round_trip(index) <= nearest + local_threshold);
    indexes
}
