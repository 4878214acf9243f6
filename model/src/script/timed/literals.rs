//! Parses and formats the durations, actor names and tags of a timed script.

use crate::config::{DataCentreLatency, MAX_SECONDARY_DELAY, Tags};
use crate::script::SyntaxError;
use crate::script::syntax::values::{parse_in_range, parse_shard};
use crate::simulation::{Cluster, MAX_DURATION, MAX_KEYS};
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use splitvote_checker::simulation::{ActorSet, MILLISECOND, Micros, SECOND, to_seconds};
use splitvote_shard_keys::Shard;
use stateright::actor::Id;
use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

/// The characters that are percent-encoded in a tag, so that it stays one token.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A duration that parses and displays in forms such as `250us`, `1.5s` and `10m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DurationLiteral(pub Micros);

impl FromStr for DurationLiteral {
    type Err = SyntaxError;

    fn from_str(token: &str) -> Result<DurationLiteral, SyntaxError> {
        let micros = parse_duration(token, 7 * MAX_DURATION);
        micros.map(DurationLiteral).ok_or_else(|| {
            SyntaxError::from_value(
                "a duration",
                "a whole number of microseconds up to 7 days, such as 250ms or 1.5s",
                token,
            )
        })
    }
}

fn parse_duration(token: &str, max: Micros) -> Option<Micros> {
    let duration = humantime::parse_duration(token).ok().filter(|duration| duration.subsec_nanos() % 1000 == 0)?;
    Micros::try_from(duration.as_micros()).ok().filter(|&micros| micros <= max)
}

/// Parses a member's `secondaryDelaySecs`, which may be longer than the maximum of other durations.
pub(super) fn parse_delay(token: &str) -> Result<Micros, SyntaxError> {
    parse_duration(token, MAX_SECONDARY_DELAY)
        .ok_or_else(|| SyntaxError::from_value("delay", "at most 366 days, such as 1h", token))
}

impl fmt::Display for DurationLiteral {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            micros @ 1..MILLISECOND => write!(f, "{micros}us"),
            micros @ MILLISECOND..SECOND => write!(f, "{}ms", micros as f64 / MILLISECOND as f64),
            micros => write!(f, "{}s", to_seconds(micros)),
        }
    }
}

pub(super) fn parse_time(token: &str) -> Result<Micros, SyntaxError> {
    token.parse().map(|DurationLiteral(micros)| micros)
}

pub(super) fn parse_key(token: &str) -> Result<u32, SyntaxError> {
    parse_in_range("a key or an element", token, 0, MAX_KEYS - 1)
}

/// Parses `token` as the name of any actor of `cluster`.
pub(super) fn parse_actor(token: &str, cluster: &Cluster) -> Result<Id, SyntaxError> {
    let found =
        (0..cluster.count_actors()).map(Id::from).find(|&actor| cluster.format_actor_name(actor).to_string() == token);
    found.ok_or_else(|| {
        let (last, clients) = (cluster.format_actor_name((cluster.count_mongods() - 1).into()), cluster.clients);
        let expected = match &cluster.sharding {
            None => format!("n1 to {last} or c1 to c{clients}"),
            Some(layout) => format!("s1n1 to {last}, cfg, r1 to r{} or c1 to c{clients}", layout.routers),
        };
        SyntaxError::from_value("the actor", expected, token)
    })
}

/// Formats the names of the actors in `group`, separated by spaces.
pub(super) fn format_group(group: ActorSet, cluster: &Cluster) -> String {
    group.iter().map(|actor| cluster.format_actor_name(actor)).join(" ")
}

/// Parses `token` as a member's name, and returns its index in its replica set.
pub(super) fn parse_member(token: &str, cluster: &Cluster) -> Result<Id, SyntaxError> {
    crate::config::topology::MemberName::parse_id(token, cluster.count_members()).map_err(SyntaxError::from)
}

/// Parses `bucket` and `shard` as a bucket and a shard of the sharded `cluster`.
pub(super) fn parse_placement(bucket: &str, shard: &str, cluster: &Cluster) -> Result<(u8, Shard), SyntaxError> {
    let layout = cluster.get_layout();
    let bucket = parse_in_range("the bucket", bucket, 0, layout.buckets - 1)?;
    Ok((bucket, parse_shard(shard, layout)?))
}

/// Parses tags such as `dc:east,rack:1`, as in a connection string, or `any` for no tags.
pub fn parse_tags(token: &str) -> Result<Tags, SyntaxError> {
    let decode = |text| percent_decode_str(text).decode_utf8().ok().map(String::from);
    let pair = |pair| str::split_once(pair, ':').and_then(|(name, value)| decode(name).zip(decode(value)));
    let tags = if ["any", ""].contains(&token) { Some(Tags::new()) } else { token.split(',').map(pair).collect() };
    tags.ok_or_else(|| SyntaxError::from_value("tags", "NAME:VALUE pairs, such as dc:east,rack:1, or any", token))
}

/// Formats `tags` in the syntax that [`parse_tags`] accepts.
pub fn format_tags(tags: &Tags) -> String {
    let pairs = tags.iter().map(|(name, value)| format!("{}:{}", encode_name(name), encode_name(value))).join(",");
    if tags.is_empty() { "any".into() } else { pairs }
}

/// Parses a latency such as `40ms` for every pair of data centres, or `east:west=40ms` for one pair.
pub fn parse_data_centre_latency(token: &str) -> Result<DataCentreLatency, SyntaxError> {
    let Some((pair, time)) = token.rsplit_once('=') else {
        return Ok(DataCentreLatency { names: None, latency: parse_time(token)? });
    };
    let names = pair.split(':').map(|name| decode_name(name).into()).collect_array();
    let error =
        || SyntaxError::from_value("data-centre-latency", "TIME or NAME:NAME=TIME, such as east:west=40ms", token);
    Ok(DataCentreLatency { names: Some(names.ok_or_else(error)?), latency: parse_time(time)? })
}

/// Formats `rule` in the syntax that [`parse_data_centre_latency`] accepts.
pub(super) fn format_data_centre_latency(rule: &DataCentreLatency) -> String {
    let pair = rule.names.as_ref().map(|[first, second]| format!("{}:{}=", encode_name(first), encode_name(second)));
    format!("{}{}", pair.unwrap_or_default(), DurationLiteral(rule.latency))
}

/// Percent-encodes the name or the value of a tag, so that it is one token.
pub(super) fn encode_name(name: &str) -> impl fmt::Display {
    utf8_percent_encode(name, ESCAPED)
}

pub(super) fn decode_name(token: &str) -> Cow<'_, str> {
    percent_decode_str(token).decode_utf8_lossy()
}
