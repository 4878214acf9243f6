//! Zones: key ranges that are assigned to certain shards.

use crate::chunks::parse_bounds;
use crate::documents;
use crate::error::{Error, ErrorKind, SourceLocation};
use crate::{Key, KeyPattern, Shard};
use bson::{RawBsonRef, RawDocument};
use itertools::Itertools;
use std::collections::BTreeMap;
use std::io::Read;

/// A named group of shards.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zone {
    /// The zone's name.
    pub name: String,
    /// The zone's shards, sorted.
    pub shards: Vec<Shard>,
}

/// A collection's zones, and their ranges.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Zones {
    /// The zones, sorted by name.
    pub zones: Vec<Zone>,
    /// `(min, max, zone index)` for each range, sorted and non-overlapping.
    ranges: Vec<(Key, Key, usize)>,
}

/// One parsed document: an optional `(zone, bounds)`, and a list of `(zone, shard)` assignments.
type Entry = (Option<(String, [Key; 2])>, Vec<(String, Shard)>);

fn read_entry(document: &RawDocument, pattern: &KeyPattern, shards: &[String]) -> Result<Entry, Error> {
    let shard = |name: &str| {
        let index = shards.iter().position(|shard| shard == name);
        index.map(Shard).ok_or_else(|| {
            Error::new(ErrorKind::UnknownShard, format!("the shard {name:?} is not one of {}", shards.join(", ")))
        })
    };
    let list = |field: &str| -> Result<Vec<&str>, Error> {
        let names = match document.get(field).ok().flatten() {
            None => Some(Vec::new()),
            Some(value) => value
                .as_array()
                .and_then(|names| names.into_iter().map(|name| name.ok().and_then(RawBsonRef::as_str)).collect()),
        };
        names.ok_or_else(|| Error::new(ErrorKind::Range, format!("{field:?} must be a list of names")))
    };
    match (document.get_str("zone").or(document.get_str("tag")), document.get_str("_id")) {
        (Ok(zone), _) => {
            let members = list("shards")?
                .into_iter()
                .map(|name| Ok((zone.into(), shard(name)?)))
                .collect::<Result<_, Error>>()?;
            Ok((Some((zone.into(), parse_bounds(document, pattern, true)?)), members))
        }
        (_, Ok(name)) => Ok((
            None,
            list("tags")?.into_iter().map(|zone| Ok((zone.into(), shard(name)?))).collect::<Result<_, Error>>()?,
        )),
        _ => Err(Error::new(
            ErrorKind::Range,
            "expected a zone's range, with zone, min, max and shards; or a shard, with _id and tags",
        )),
    }
}

impl Zones {
    /// Creates zones of one range each. The ranges must be sorted and must not overlap.
    pub fn from_ranges(zones: impl IntoIterator<Item = (Zone, [Key; 2])>) -> Zones {
        let (zones, ranges) =
            zones.into_iter().zip(0..).map(|((zone, [min, max]), index)| (zone, (min, max, index))).unzip();
        Zones { zones, ranges }
    }

    /// Reads ranges as `{zone, min, max, shards}`, or the documents of `config.tags` and `config.shards`. An export
    /// with the zones of several collections needs the namespace of one collection.
    pub fn from_reader(
        stream: impl Read + Send,
        pattern: &KeyPattern,
        shards: &[String],
        collection: Option<&str>,
    ) -> Result<Zones, Error> {
        let read = |document: &RawDocument| {
            Ok((document.get_str("ns").ok().map(String::from), read_entry(document, pattern, shards)))
        };
        let mut all = documents::read_all(stream, read)?;
        all.retain(|(_, (name, _))| name.as_deref().zip(collection).is_none_or(|(name, requested)| name == requested));
        if let Some((first, other)) = all.iter().filter_map(|(_, (name, _))| name.as_ref()).unique().next_tuple() {
            return Err(Error::new(
                ErrorKind::AmbiguousCollection,
                format!("there are zones of {first:?} and of {other:?}"),
            ));
        }
        let entry = |(location, (_, entry)): (SourceLocation, (_, Result<Entry, Error>))| {
            Ok((location, entry.map_err(|error| error.with_location(location))?))
        };
        let entries = all.into_iter().map(entry).collect::<Result<Vec<_>, Error>>()?;
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for (zone, shard) in entries.iter().flat_map(|(_, (_, members))| members) {
            members.entry(zone).or_default().push(*shard);
        }
        let zones = members
            .into_iter()
            .map(|(name, shards)| Zone { name: name.clone(), shards: shards.into_iter().sorted().dedup().collect() });
        let (zones, mut ranges, mut previous) = (zones.collect_vec(), Vec::new(), None::<(SourceLocation, &Key)>);
        let given = entries.iter().filter_map(|(location, (range, _))| Some((*location, range.as_ref()?)));
        for (location, (name, [min, max])) in given.sorted_by_key(|(_, (_, bounds))| bounds) {
            if let Some((other, _)) = previous.replace((location, max)).filter(|(_, end)| min < end) {
                return Err(
                    location.build_error(ErrorKind::Range, format!("this zone's range overlaps the one at {other}"))
                );
            }
            let zone = zones.binary_search_by_key(&name, |zone| &zone.name);
            let zone = zone.map_err(|_| {
                location
                    .build_error(ErrorKind::Range, format!("the zone {name:?} has no shard; list its \"shards\" here"))
            })?;
            ranges.push((min.clone(), max.clone(), zone));
        }
        if ranges.is_empty() {
            Err(Error::new(ErrorKind::NoData, "the file has no zone range"))
        } else {
            Ok(Zones { zones, ranges })
        }
    }

    /// Returns the index of the zone that contains `key`, if any.
    pub fn find_zone(&self, key: &Key) -> Option<usize> {
        let (_, max, zone) = self.ranges[..self.ranges.partition_point(|(min, ..)| min <= key)].last()?;
        (key < max).then_some(*zone)
    }

    /// Returns the keys at which a zone's range begins or ends, in order.
    pub fn iter_boundaries(&self) -> impl Iterator<Item = &Key> {
        self.ranges.iter().flat_map(|(min, max, _)| [min, max]).dedup()
    }
}
