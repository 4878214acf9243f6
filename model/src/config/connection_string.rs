//! Parses a connection string by the drivers' Connection String specification.
//!
//! This is the only parser: the audit reads its options from the result, and the redacted form is
//! built from it. A parse error quotes nothing, because any part of a malformed string may be part
//! of a password. Hosts are never resolved, so the TXT record of a `mongodb+srv` string is not read.

use itertools::Itertools;
use percent_encoding::percent_decode_str;
use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

const SCHEMES: [&str; 2] = ["mongodb", "mongodb+srv"];

/// The specification's placeholder for a sensitive value.
const REDACTED: &str = "<redacted>";

/// The options that may be printed. Any other option is sensitive, or unknown and so possibly sensitive.
const PRINTABLE_OPTIONS: &str = "appName authMechanism authSource compressors connectTimeoutMS directConnection \
    fsync heartbeatFrequencyMS j journal loadBalanced localThresholdMS maxConnecting maxIdleTimeMS maxPoolSize \
    maxStalenessSeconds minPoolSize readConcern readConcernLevel readPreference readPreferenceTags replicaSet \
    retryReads retryWrites safe serverMonitoringMode serverSelectionTimeoutMS slaveOk socketTimeoutMS srvMaxHosts \
    srvServiceName ssl timeoutMS tls tlsAllowInvalidCertificates tlsAllowInvalidHostnames tlsCAFile \
    tlsCertificateKeyFile tlsInsecure w waitQueueTimeoutMS writeConcern wtimeout wtimeoutMS zlibCompressionLevel";

/// The components of a connection string, still percent-encoded. It displays without its secrets.
#[derive(Clone)]
pub struct ConnectionString {
    scheme: &'static str,
    user_info: Option<String>,
    hosts: String,
    database: String,
    pub(crate) options: Vec<UriOption>,
}

/// One `key=value` pair, still percent-encoded. It displays as the placeholder if it may be secret.
#[derive(Clone)]
pub(crate) struct UriOption {
    key: String,
    pub encoded_value: String,
}

/// An error in the syntax of a connection string.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectionStringError {
    /// The scheme is missing or unknown.
    #[error("a connection string begins with mongodb:// or mongodb+srv://")]
    Scheme,
    /// The user name or password has an unescaped delimiter.
    #[error("the credentials are ambiguous; {ESCAPING_HINT}")]
    UserInfo,
    /// The host at this 1-based position is malformed.
    #[error("host {0} must be a name with an optional port from 1 to 65535; {ESCAPING_HINT}")]
    Host(usize),
    /// The database name has a forbidden character.
    #[error("the database name must not contain / \\ \" $ @ or a space; {ESCAPING_HINT}")]
    Database,
    /// The option at this 1-based position has no `=`.
    #[error("option {0} must be key=value; in a value, write & as %26 and ; as %3B")]
    Option(usize),
    /// The `?` may be part of a password that ends at a later `@`.
    #[error("an @ follows a ? that has no / before it; write /? before the options, and ? in a password as %3F")]
    AmbiguousQuery,
}

const ESCAPING_HINT: &str = "in a password, write : / ? @ % as %3A %2F %3F %40 %25";

impl FromStr for ConnectionString {
    type Err = ConnectionStringError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (scheme, rest) = text.trim().split_once("://").ok_or(Self::Err::Scheme)?;
        let scheme = SCHEMES.into_iter().find(|&known| known == scheme).ok_or(Self::Err::Scheme)?;
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        if !location.contains('/') && location.contains(':') && query.contains('@') {
            return Err(Self::Err::AmbiguousQuery);
        }
        let (authority, database) = location.split_once('/').unwrap_or((location, ""));
        let (user_info, hosts) =
            authority.rsplit_once('@').map_or((None, authority), |(user_info, hosts)| (Some(user_info), hosts));
        if !user_info.is_none_or(is_valid_user_info) {
            return Err(Self::Err::UserInfo);
        }
        if let Some(index) = hosts.split(',').position(|host| super::parse_address(host).is_none()) {
            return Err(Self::Err::Host(index + 1));
        }
        if database.contains('@') || percent_decode(database).contains(['/', '\\', ' ', '"', '$']) {
            return Err(Self::Err::Database);
        }
        let options = query.split(['&', ';']).filter(|pair| !pair.is_empty()).zip(1..).map(|(pair, position)| {
            let (key, value) = pair.split_once('=').ok_or(Self::Err::Option(position))?;
            Ok(UriOption { key: key.into(), encoded_value: value.into() })
        });
        let (user_info, hosts, database) = (user_info.map(String::from), hosts.into(), database.into());
        Ok(ConnectionString { scheme, user_info, hosts, database, options: options.try_collect()? })
    }
}

fn percent_decode(encoded: &str) -> Cow<'_, str> {
    percent_decode_str(encoded).decode_utf8_lossy()
}

fn is_valid_user_info(user_info: &str) -> bool {
    let starts_with_hex = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    !user_info.contains('@') && user_info.matches(':').count() <= 1 && user_info.split('%').skip(1).all(starts_with_hex)
}

impl UriOption {
    /// Returns the decoded key in lower case, as keys are compared.
    pub fn normalize_key(&self) -> String {
        percent_decode(&self.key).to_ascii_lowercase()
    }

    pub fn decode_value(&self) -> Cow<'_, str> {
        percent_decode(&self.encoded_value)
    }

    fn is_printable(&self) -> bool {
        PRINTABLE_OPTIONS.split(' ').any(|key| key.eq_ignore_ascii_case(&self.key))
    }

    fn format_pair(&self) -> String {
        format!("{}={}", self.key, self.encoded_value)
    }
}

impl fmt::Display for UriOption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // An unknown key is redacted too: it may be the part of a secret that follows an unescaped `&`.
        if self.is_printable() { f.write_str(&self.format_pair()) } else { f.write_str(REDACTED) }
    }
}

impl ConnectionString {
    /// Returns whether the displayed form redacts any component.
    pub fn has_secrets(&self) -> bool {
        self.user_info.is_some() || !self.options.iter().all(UriOption::is_printable)
    }

    /// Returns the string with its secrets, for a driver. Options are separated by `&`, so that a driver that does not
    /// split at `;` parses the same options.
    pub fn expose_secrets(&self) -> String {
        self.join_components(self.user_info.as_deref(), self.options.iter().map(UriOption::format_pair).join("&"))
    }

    fn join_components(&self, user_info: Option<&str>, query: String) -> String {
        let ConnectionString { scheme, hosts, database, .. } = self;
        let user_info = user_info.map(|text| format!("{text}@")).unwrap_or_default();
        format!("{scheme}://{user_info}{hosts}/{database}{}{query}", if query.is_empty() { "" } else { "?" })
    }
}

impl fmt::Display for ConnectionString {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // In `user:12/pass?word=x@host`, the hosts and the database are parts of an unescaped password.
        let may_end_password = |option: &UriOption| !option.is_printable() && option.format_pair().contains('@');
        if self.user_info.is_none() && self.hosts.contains(':') && self.options.iter().any(may_end_password) {
            return write!(f, "{}://{REDACTED}", self.scheme);
        }
        f.write_str(&self.join_components(self.user_info.as_ref().map(|_| REDACTED), self.options.iter().join("&")))
    }
}

/// Returns `argument` without its secrets if it is a connection string, possibly after a prefix such as `--name=`. If
/// it does not parse, everything after the scheme is redacted. Returns `None` for any other argument, including a
/// document that contains a connection string as data.
pub fn redact_argument(argument: &str) -> Option<String> {
    let split_at_misspelt_separator =
        || argument.split_once(':').filter(|(head, tail)| SCHEMES.contains(head) && tail.contains(['@', '?']));
    let (head, tail) =
        argument.split_once("://").or_else(split_at_misspelt_separator).filter(|(head, _)| !head.contains('{'))?;
    // A string with a misspelt scheme has secrets too.
    let start = head.to_ascii_lowercase().rfind("mongo").or(tail.contains(['@', '?']).then_some(0))?;
    let (prefix, uri) = argument.split_at(start);
    Some(match uri.parse::<ConnectionString>() {
        Ok(parsed) => format!("{prefix}{parsed}"),
        Err(_) => format!("{head}://{REDACTED}"),
    })
}
