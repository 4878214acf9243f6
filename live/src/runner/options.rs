//! Builds the driver's options from a connection string and a cluster's client settings.

use super::outcome::describe_error;
use anyhow::{Result, ensure};
use mongodb::error::ErrorKind;
use mongodb::options::{self, Acknowledgment, ClientOptions, ReadPreference, ReadPreferenceOptions};
use splitvote_model::config::connection_string::ConnectionString;
use splitvote_model::replica_set::WriteConcern;
use splitvote_model::simulation::Cluster;
use splitvote_model::simulation::driver::ReadPreferenceMode;
use std::time::Duration;

/// An error in the connection string of a deployment. It never contains the password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UriError {
    /// The connection string cannot be parsed or resolved.
    #[error("{0}")]
    Invalid(String),
    /// An option of the connection string contradicts the clients' settings.
    #[error("the option {option} conflicts with the clients' {setting} setting")]
    Conflict {
        /// The option's name in the connection string, such as `w`.
        option: &'static str,
        /// The setting's name, such as `write-concern`.
        setting: &'static str,
    },
}

/// Returns `base` with the concerns, read preference and retry settings of `cluster`.
pub(super) fn apply_client_settings(mut base: ClientOptions, cluster: &Cluster) -> ClientOptions {
    let (settings, preference) = (&cluster.settings, &cluster.read_preference);
    let mut concern = options::WriteConcern::from(match settings.write_concern {
        WriteConcern::Majority => Acknowledgment::Majority,
        WriteConcern::Members(count) => Acknowledgment::Nodes(count.into()),
        WriteConcern::TagMode => Acknowledgment::Custom(settings.format_write_concern()),
    });
    (concern.journal, concern.w_timeout) =
        (settings.journal.then_some(true), cluster.write_timeout.map(Duration::from_micros));
    let mut preference_options = ReadPreferenceOptions::default();
    let tag_sets = preference.tag_sets.iter().map(|tags| tags.clone().into_iter().collect());
    preference_options.tag_sets = (!preference.tag_sets.is_empty()).then(|| tag_sets.collect());
    preference_options.max_staleness = preference.max_staleness.map(Duration::from_micros);
    let options =
        Some(preference_options).filter(|preference_options| *preference_options != ReadPreferenceOptions::default());
    let preference = match preference.mode {
        ReadPreferenceMode::Primary => ReadPreference::Primary,
        ReadPreferenceMode::PrimaryPreferred => ReadPreference::PrimaryPreferred { options },
        ReadPreferenceMode::Secondary => ReadPreference::Secondary { options },
        ReadPreferenceMode::SecondaryPreferred => ReadPreference::SecondaryPreferred { options },
        ReadPreferenceMode::Nearest => ReadPreference::Nearest { options },
    };
    base.write_concern = Some(concern);
    base.read_concern = Some(options::ReadConcern::custom(settings.read_concern.to_string()));
    base.selection_criteria = Some(preference.into());
    (base.retry_reads, base.retry_writes) = (Some(cluster.retries), Some(cluster.retries));
    base
}

/// Parses `uri` into the driver's options. It may repeat the client settings of `cluster`, but not contradict them.
pub(super) async fn parse_client_options(uri: &str, cluster: &Cluster) -> Result<ClientOptions> {
    let uri = uri.parse::<ConnectionString>().map_err(|error| UriError::Invalid(error.to_string()))?;
    let given = ClientOptions::parse(uri.expose_secrets()).await.map_err(|error| {
        // The driver's error quotes the text that it cannot parse, which may be part of a password.
        match !uri.has_secrets() || matches!(*error.kind, ErrorKind::DnsResolve { .. }) {
            true => UriError::Invalid(describe_error(&error)),
            false => UriError::Invalid(
                "the driver cannot parse it; in a password, percent-encode each of : / ? # [ ] @".into(),
            ),
        }
    })?;
    fn is_conflicting<T: PartialEq>(given: &Option<T>, effective: &Option<T>) -> bool {
        given.is_some() && given != effective
    }
    let effective = apply_client_settings(given.clone(), cluster);
    let [given_concern, effective_concern] =
        [&given, &effective].map(|options| options.write_concern.clone().unwrap_or_default());
    for (is_contradicted, option, setting) in [
        (is_conflicting(&given_concern.w, &effective_concern.w), "w", "write-concern"),
        (given_concern.journal.is_some_and(|journal| journal != cluster.settings.journal), "journal", "journal"),
        (
            is_conflicting(&given_concern.w_timeout.filter(|time| !time.is_zero()), &effective_concern.w_timeout),
            "wtimeoutMS",
            "wtimeout",
        ),
        (is_conflicting(&given.read_concern, &effective.read_concern), "readConcernLevel", "read-concern"),
        (is_conflicting(&given.selection_criteria, &effective.selection_criteria), "readPreference", "read-preference"),
        (is_conflicting(&given.retry_writes, &effective.retry_writes), "retryWrites", "retries"),
        (is_conflicting(&given.retry_reads, &effective.retry_reads), "retryReads", "retries"),
    ] {
        ensure!(!is_contradicted, UriError::Conflict { option, setting });
    }
    Ok(given)
}
