//! Reads an export of `config.chunks`, the `chunks` of one collection in `sh.status()`, or a balancer's result.

use crate::documents::{self, format_value};
use crate::error::{Error, ErrorKind, SourceLocation};
use crate::{Key, KeyPattern, MAX_SHARDS, Range, RoutingTable, Shard, Version};
use bson::{RawBsonRef, RawDocument};
use itertools::Itertools;
use std::io::Read;

/// The maximum number of collections that an error message lists.
const MAX_LISTED_COLLECTIONS: usize = 10;

struct Chunk {
    /// The collection's `uuid` in hex, or its `ns` if the chunk has no `uuid`.
    collection: String,
    /// The chunk's `[min, max]`, or the reason why they do not match the shard key pattern. A mismatch is an error only
    /// in the selected collection.
    bounds: Result<[Key; 2], Error>,
    shard: String,
    version: Version,
    is_jumbo: bool,
}

/// Parses the `[min, max]` of the chunk or zone in `document`.
pub(super) fn parse_bounds(
    document: &RawDocument,
    pattern: &KeyPattern,
    may_be_prefix: bool,
) -> Result<[Key; 2], Error> {
    let [min, max] = ["min", "max"].map(|name| {
        let bound = document
            .get_document(name)
            .map_err(|_| Error::new(ErrorKind::Range, format!("this range has no document under {name:?}")))?;
        pattern.parse_bound(bound, may_be_prefix)
    });
    Some([min?, max?])
        .filter(|[min, max]| min < max)
        .ok_or_else(|| Error::new(ErrorKind::Range, "this range's max is not above its min"))
}

impl Chunk {
    /// Parses `document` as one chunk, or as a balancer's result, which lists its `ranges` beside their `key`.
    fn parse_all(document: &RawDocument, pattern: &KeyPattern) -> Result<Vec<Chunk>, Error> {
        let (Ok(key), Ok(ranges)) = (document.get_document("key"), document.get_array("ranges")) else {
            return Ok(vec![Chunk::from_document(document, pattern)?]);
        };
        let actual: KeyPattern =
            format_value(&bson::Document::try_from(key).map_err(Error::from_bson)?.into()).parse()?;
        if actual != *pattern {
            return Err(Error::new(ErrorKind::Range, format!("these ranges are of the key {actual}, not {pattern}")));
        }
        let parse_range = |range: Result<RawBsonRef, _>| match range.map_err(Error::from_bson)? {
            RawBsonRef::Document(range) => Chunk::from_document(range, pattern),
            _ => Err(Error::new(ErrorKind::Range, "each item of \"ranges\" must be a document")),
        };
        ranges.into_iter().map(parse_range).collect()
    }

    fn from_document(document: &RawDocument, pattern: &KeyPattern) -> Result<Chunk, Error> {
        let get = |name| document.get(name).map_err(Error::from_bson);
        let collection = match get("uuid")? {
            Some(RawBsonRef::Binary(uuid)) if let Ok(bytes) = uuid.bytes.try_into() => {
                bson::Uuid::from_bytes(bytes).to_string()
            }
            _ => get("ns")?.and_then(RawBsonRef::as_str).unwrap_or_default().into(),
        };
        let shard = get("shard")?.or(get("on shard")?).and_then(RawBsonRef::as_str).ok_or_else(|| {
            Error::new(ErrorKind::Range, "this document has no \"shard\", so it is not from config.chunks")
        })?;
        let lastmod = get("lastmod")?.or(get("last modified")?).and_then(RawBsonRef::as_timestamp);
        Ok(Chunk {
            collection,
            bounds: parse_bounds(document, pattern, false),
            shard: shard.into(),
            version: lastmod.map(|time| Version { major: time.time, minor: time.increment }).unwrap_or_default(),
            is_jumbo: matches!(get("jumbo")?, Some(RawBsonRef::Boolean(true) | RawBsonRef::String("yes"))),
        })
    }
}

/// Returns one collection's routing table, and the sorted names of the shards that own its ranges. An export of
/// several collections needs the uuid or namespace in `collection`, unless only one matches the fields of `pattern`.
pub fn read_chunks(
    stream: impl Read + Send,
    pattern: &KeyPattern,
    collection: Option<&str>,
) -> Result<(RoutingTable, Vec<String>), Error> {
    let lists = documents::read_all(stream, |document| Chunk::parse_all(document, pattern))?.into_iter();
    let mut chunks =
        lists.flat_map(|(location, list)| list.into_iter().map(move |chunk| (location, chunk))).collect_vec();
    let chosen = select_collection(&chunks, collection)?;
    chunks.retain(|(_, chunk)| chunk.collection == chosen);
    let names = chunks.iter().map(|(_, chunk)| &chunk.shard).unique().sorted().cloned().collect_vec();
    if names.len() > MAX_SHARDS {
        return Err(Error::new(
            ErrorKind::LimitExceeded,
            format!("there are {} shards, more than the limit of {MAX_SHARDS}", names.len()),
        ));
    }
    let build_range = |(location, Chunk { bounds, shard, version, is_jumbo, .. }): (SourceLocation, Chunk)| {
        let [min, max] = bounds.map_err(|error| error.with_location(location))?;
        let shard = Shard(names.binary_search(&shard).expect("every shard is named"));
        Ok((min, location, Range { max, shard, version, is_jumbo }))
    };
    let mut ranges = chunks.into_iter().map(build_range).collect::<Result<Vec<_>, Error>>()?;
    ranges.sort_by(|a, b| a.0.cmp(&b.0));
    let (format_key, mut end, mut previous) =
        (|key: &Key| format_value(&pattern.key_to_document(key)), &pattern.get_min_key(), None);
    for (min, location, range) in &ranges {
        if min != end {
            let (problem, [min, end]) =
                (if min > end { "leaves a gap" } else { "makes an overlap" }, [min, end].map(format_key));
            let other = previous.map_or("the keys begin".into(), |previous: SourceLocation| {
                format!("the one before it, at {previous}, ends")
            });
            return Err(location.build_error(
                ErrorKind::Range,
                format!("this range begins at {min}, which {problem}: {other} at {end}"),
            ));
        }
        (end, previous) = (&range.max, Some(*location));
    }
    if *end != pattern.get_max_key() {
        let message = format!(
            "the last range ends at {}, which leaves a gap up to {}",
            format_key(end),
            format_key(&pattern.get_max_key())
        );
        return Err(previous.unwrap_or_default().build_error(ErrorKind::Range, message));
    }
    Ok((RoutingTable::from_ranges(ranges.into_iter().map(|(min, _, range)| (min, range))), names))
}

fn select_collection(chunks: &[(SourceLocation, Chunk)], requested: Option<&str>) -> Result<String, Error> {
    let all = || chunks.iter().map(|(_, chunk)| chunk);
    let names = |chunks: &mut dyn Iterator<Item = &Chunk>| {
        chunks.map(|chunk| &chunk.collection).dedup().unique().cloned().collect_vec()
    };
    let (present, matching) = (names(&mut all()), names(&mut all().filter(|chunk| chunk.bounds.is_ok())));
    let format_names =
        |names: &[String]| names.iter().take(MAX_LISTED_COLLECTIONS).map(|name| format!("{name:?}")).join(", ");
    match (requested, &matching[..]) {
        _ if present.is_empty() => Err(Error::new(ErrorKind::NoData, "the file has no ranges")),
        (Some(requested), _) if present.iter().any(|name| name == requested) => Ok(requested.into()),
        (Some(requested), _) => Err(Error::new(
            ErrorKind::NoData,
            format!("the collection must be one of {}, got {requested:?}", format_names(&present)),
        )),
        (None, []) => Ok(present[0].clone()),
        (None, [only]) => Ok(only.clone()),
        (None, _) => Err(Error::new(
            ErrorKind::AmbiguousCollection,
            format!("several collections have this key: {}", format_names(&matching)),
        )),
    }
}
