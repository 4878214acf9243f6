//! The clients' settings: the options of a connection string, applied over the server's defaults.
//!
//! Only the string's options are used. Its hosts are never resolved.

use super::concerns::{Concerns, READ_CONCERN_LEVELS};
use super::error::{ClusterError, UriError, UriOptionError};
use crate::config::connection_string::{ConnectionString, UriOption};
use crate::config::topology::MemberKind;
use crate::config::{ReplicaSetConfig, WriteConcernName};
use crate::replica_set::{ReadConcern, Settings, WriteConcern};
use crate::script::timed::parse_tags;
use crate::simulation::driver::{HEARTBEAT_FREQUENCY, LOCAL_THRESHOLD, MIN_HEARTBEAT_FREQUENCY, ReadPreference};
use crate::simulation::{Cluster, MAX_DURATION};
use splitvote_checker::simulation::{MILLISECOND, Micros, SECOND};
use std::collections::HashMap;
use std::str::FromStr;

/// The client settings in a connection string.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClientSettings {
    concerns: Concerns,
    read_preference: ReadPreference,
    never_retries: bool,
    heartbeat_frequency: Option<Micros>,
    local_threshold: Option<Micros>,
}

/// The origin of a read or write concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum ConcernSource {
    /// The connection string.
    Uri,
    /// The reply of `getDefaultRWConcern`.
    ClusterDefault,
    /// The server's implicit default.
    ImplicitDefault,
}

impl FromStr for ClientSettings {
    type Err = UriError;

    /// Parses the options of `uri`. An error quotes at most one option, and never a sensitive one.
    fn from_str(uri: &str) -> Result<Self, UriError> {
        let uri = uri.parse::<ConnectionString>()?;
        let (mut settings, mut applied) = (ClientSettings::default(), HashMap::new());
        let has_wtimeout_ms = uri.options.iter().any(|option| option.normalize_key() == "wtimeoutms");
        for (option, position) in uri.options.iter().zip(1..) {
            let key = option.normalize_key();
            let is_list = key == "readpreferencetags";
            // The specification ignores an empty value, and a deprecated key if its replacement is also present.
            if option.encoded_value.is_empty() && !is_list || key == "wtimeout" && has_wtimeout_ms {
                continue;
            }
            let build_error = |reason| UriError::Option { position, option: option.to_string(), reason };
            if settings.apply_option(&key, option).map_err(build_error)?
                && !is_list
                && applied.insert(key, option.decode_value()).is_some_and(|earlier| earlier != option.decode_value())
            {
                return Err(build_error(UriOptionError::Repeated));
            }
        }
        settings
            .read_preference
            .validate_preference(settings.get_heartbeat_frequency())
            .map_err(UriError::ReadPreference)?;
        Ok(settings)
    }
}

impl ClientSettings {
    fn get_heartbeat_frequency(&self) -> Micros {
        self.heartbeat_frequency.unwrap_or(HEARTBEAT_FREQUENCY)
    }

    /// Applies `option`, whose normalized key is `name`. Returns false if the audit does not use it.
    fn apply_option(&mut self, name: &str, option: &UriOption) -> Result<bool, UriOptionError> {
        use UriOptionError::InvalidValue;
        let (encoded, value) = (&option.encoded_value, option.decode_value());
        let parse_flag = || value.parse::<bool>().map_err(|_| InvalidValue("true or false"));
        let parse_duration = |unit: Micros| {
            value
                .parse::<u32>()
                .map(|count| unit * Micros::from(count))
                .map_err(|_| InvalidValue("an integer from 0 to 4294967295"))
        };
        match name {
            "w" => self.concerns.write_concern = Some(value.parse()?),
            "journal" => self.concerns.journal = Some(parse_flag()?),
            "wtimeoutms" | "wtimeout" => self.concerns.write_timeout = Some(parse_duration(MILLISECOND)?),
            "readconcernlevel" => {
                self.concerns.read_concern = Some(value.parse().map_err(|_| InvalidValue(READ_CONCERN_LEVELS))?)
            }
            "readpreference" => {
                self.read_preference.mode = value
                    .parse()
                    .map_err(|_| InvalidValue("primary, primaryPreferred, secondary, secondaryPreferred or nearest"))?
            }
            "readpreferencetags" => {
                let tags = parse_tags(encoded).or_else(|_| parse_tags(&value));
                self.read_preference
                    .tag_sets
                    .push(tags.map_err(|_| InvalidValue("name:value pairs, separated by commas"))?)
            }
            "maxstalenessseconds" => {
                self.read_preference.max_staleness = (value != "-1").then(|| parse_duration(SECOND)).transpose()?
            }
            "retrywrites" => self.never_retries = !parse_flag()?,
            "heartbeatfrequencyms" => match parse_duration(MILLISECOND)? {
                frequency @ MIN_HEARTBEAT_FREQUENCY.. => self.heartbeat_frequency = Some(frequency.min(MAX_DURATION)),
                _ => return Err(InvalidValue("at least 500")),
            },
            "localthresholdms" => self.local_threshold = Some(parse_duration(MILLISECOND)?.min(MAX_DURATION)),
            "directconnection" | "loadbalanced" if parse_flag()? => {
                return Err(UriOptionError::NoDiscovery);
            }
            _ if ["j", "fsync", "safe", "slaveok"].contains(&name)
                || name.starts_with("read")
                || name.starts_with("write") =>
            {
                return Err(UriOptionError::Nonstandard);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Builds the cluster of `config` with these clients and the server's `defaults`. Also returns the sources of its
    /// write concern and its read concern.
    pub fn build_cluster(
        &self,
        config: &ReplicaSetConfig,
        defaults: &Concerns,
    ) -> Result<(Cluster, [ConcernSource; 2]), ClusterError> {
        if config.has_last_error_defaults {
            return Err(ClusterError::LastErrorDefaults);
        }
        let (client_concerns, topology) = (&self.concerns, &config.topology);
        let lacks_spare_voter = topology.kinds().contains(&MemberKind::Arbiter)
            && topology.count_members(MemberKind::is_writable_voter) <= topology.get_vote_majority();
        let is_implicit_w1 = lacks_spare_voter || config.predates_majority_default;
        let implicit = if is_implicit_w1 { WriteConcern::Members(1) } else { WriteConcern::Majority };
        // The implicit default depends on the replica set, so a reply from another replica set cannot strengthen the
        // default.
        let default_w = defaults.write_concern.clone().map(|name| match name {
            WriteConcernName::BuiltIn(w) if defaults.is_write_implicit => WriteConcernName::BuiltIn(w.min(implicit)),
            name => name,
        });
        // A client that omits `w` inherits the default's `w`, and its `j` unless the client sets that.
        // It inherits `wtimeout` only if it sends no write concern at all.
        let journal = client_concerns.journal.or(defaults.journal.filter(|_| client_concerns.write_concern.is_none()));
        let is_given = client_concerns.write_concern.is_some()
            || client_concerns.journal.is_some()
            || client_concerns.write_timeout.is_some();
        let writes = if is_given { client_concerns } else { defaults };
        let mut settings = Settings {
            majority_journal: config.majority_journal,
            journal: journal.unwrap_or(false),
            read_concern: client_concerns.read_concern.or(defaults.read_concern).unwrap_or(ReadConcern::Local),
            ..Settings::new(topology.clone())
        };
        let write_concern = client_concerns.write_concern.clone().or(default_w);
        settings.set_write_concern(&write_concern.unwrap_or(WriteConcernName::BuiltIn(implicit)), config)?;
        let cluster = Cluster {
            member_options: config.member_options.clone(),
            timing: config.timing.clone(),
            read_preference: self.read_preference.clone(),
            write_timeout: writes.write_timeout.filter(|&time| time > 0).map(|time| time.min(MAX_DURATION)),
            retries: !self.never_retries,
            heartbeat_frequency: self.get_heartbeat_frequency(),
            local_threshold: self.local_threshold.unwrap_or(LOCAL_THRESHOLD),
            ..Cluster::new(settings)
        };
        cluster.validate_cluster()?;
        let source = |is_own, is_default| match (is_own, is_default) {
            (true, _) => ConcernSource::Uri,
            (_, true) => ConcernSource::ClusterDefault,
            _ => ConcernSource::ImplicitDefault,
        };
        let sources = [
            source(
                client_concerns.write_concern.is_some(),
                defaults.write_concern.is_some() && !defaults.is_write_implicit,
            ),
            source(
                client_concerns.read_concern.is_some(),
                defaults.read_concern.is_some() && !defaults.is_read_implicit,
            ),
        ];
        Ok((cluster, sources))
    }
}
