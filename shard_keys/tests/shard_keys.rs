//! Tests key encoding, key statistics, targeting and the balancer against slow, simple oracles on seeded inputs.

use crate::bson_generators;
use bigdecimal::BigDecimal;
use bson::{Bson, Document, RawBson, RawDocumentBuf, doc};
use itertools::Itertools;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use splitvote_shard_keys::documents::parse_document;
use splitvote_shard_keys::key_comparison::KeyWarning;
use splitvote_shard_keys::target::{Reason, Router};
use splitvote_shard_keys::{
    CollectionStatistics, Error, ErrorKind, Key, KeyPattern, RoutingTable, RoutingTableError, Shard, Zones, balancer,
    key_comparison, read_chunks, sample_data,
};
use std::cmp::Ordering;

fn encode_key(value: &Bson) -> Key {
    Key::from_value(RawBson::try_from(value.clone()).unwrap().as_raw_bson_ref()).unwrap()
}

fn to_raw_document(document: &Document) -> RawDocumentBuf {
    document.try_into().unwrap()
}

fn collect_statistics(documents: &[Document], patterns: &[KeyPattern]) -> CollectionStatistics {
    CollectionStatistics::from_reader(
        &documents.iter().flat_map(|document| to_raw_document(document).into_bytes()).collect_vec()[..],
        patterns,
    )
    .unwrap()
}

fn get_type_rank(value: &Bson) -> usize {
    let types: [&[u8]; 13] =
        [&[255], &[10], &[1, 16, 18, 19], &[2], &[3], &[4], &[5], &[7], &[8], &[9], &[17], &[11], &[127]];
    types.iter().position(|types| types.contains(&(value.element_type() as u8))).unwrap()
}

/// Converts a number to an exact value that sorts as NaN, -Infinity, finite values, Infinity.
fn to_exact_number(value: &Bson) -> (u8, BigDecimal) {
    let text = match value {
        Bson::Double(value) if value.is_finite() => return (2, BigDecimal::try_from(*value).unwrap()),
        Bson::Decimal128(value) => value.to_string(),
        other => other.to_string(),
    };
    let special = |text: &str| {
        if text == "NaN" {
            0
        } else if text.starts_with('-') {
            1
        } else {
            3
        }
    };
    text.parse().map_or_else(|_| (special(&text), 0.into()), |finite| (2, finite))
}

fn compare_values(a: &Bson, b: &Bson) -> Ordering {
    let fields = |a: Vec<(&str, &Bson)>, b: Vec<(&str, &Bson)>| {
        let each = a.iter().zip(&b).map(|(a, b)| {
            (get_type_rank(a.1), a.0).cmp(&(get_type_rank(b.1), b.0)).then_with(|| compare_values(a.1, b.1))
        });
        each.fold(Ordering::Equal, Ordering::then).then(a.len().cmp(&b.len()))
    };
    match (a, b) {
        _ if get_type_rank(a) != get_type_rank(b) => get_type_rank(a).cmp(&get_type_rank(b)),
        _ if get_type_rank(a) == 2 => to_exact_number(a).cmp(&to_exact_number(b)),
        (Bson::String(a), Bson::String(b)) => a.cmp(b),
        (Bson::Document(a), Bson::Document(b)) => {
            fields(a.iter().map(|(n, v)| (&**n, v)).collect(), b.iter().map(|(n, v)| (&**n, v)).collect())
        }
        (Bson::Array(a), Bson::Array(b)) => {
            fields(a.iter().map(|v| ("", v)).collect(), b.iter().map(|v| ("", v)).collect())
        }
        (Bson::Binary(a), Bson::Binary(b)) => {
            (a.bytes.len(), u8::from(a.subtype), &a.bytes).cmp(&(b.bytes.len(), b.subtype.into(), &b.bytes))
        }
        (Bson::ObjectId(a), Bson::ObjectId(b)) => a.cmp(b),
        (Bson::Boolean(a), Bson::Boolean(b)) => a.cmp(b),
        (Bson::DateTime(a), Bson::DateTime(b)) => a.cmp(b),
        (Bson::Timestamp(a), Bson::Timestamp(b)) => a.cmp(b),
        (Bson::RegularExpression(a), Bson::RegularExpression(b)) => a.pattern.as_str().cmp(b.pattern.as_str()),
        _ => Ordering::Equal,
    }
}

#[test]
fn keys_compare_as_their_values_do_and_decode_to_them() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let values = (0..700)
        .map(|_| bson_generators::generate_value(&mut rng, 2))
        .map(|value| (encode_key(&value), value))
        .collect_vec();
    for ((actual, a), (reference, b)) in values.iter().cartesian_product(&values) {
        assert_eq!(actual.cmp(reference), compare_values(a, b), "{a} and {b}");
        // A later field affects the order only if the earlier fields are equal.
        assert_eq!(
            actual.clone().concat(reference).cmp(&reference.clone().concat(actual)),
            compare_values(a, b),
            "{a} and {b}"
        );
    }
    for (key, value) in &values {
        assert_eq!(
            compare_values(&key.decode_values().exactly_one().ok().unwrap(), value),
            Ordering::Equal,
            "{value} came back as {key}"
        );
    }
}

fn generate_scalar(rng: &mut impl RngExt) -> Bson {
    std::iter::repeat_with(|| bson_generators::generate_value(rng, 1))
        .find(|value| !matches!(value, Bson::Array(_)))
        .unwrap()
}

#[test]
fn key_statistics_equal_those_from_sorting_every_document() {
    let mut rng = ChaCha8Rng::seed_from_u64(2);
    let mut document = |number: i32| doc! { "t": number / 3 + rng.random_range(0..20_000), "a": generate_scalar(&mut rng), "b": { "c": number % 7 } };
    let documents = (0..60_000).map(&mut document).collect_vec();
    let patterns =
        ["{t: 1}", "{a: 1, 'b.c': 1}", "{a: 'hashed'}", "{'b.c.d': 1}"].map(|text| text.parse::<KeyPattern>().unwrap());
    let collection = collect_statistics(&documents, &patterns);
    assert!(collection.bytes > 4 << 19);
    for (pattern, statistics) in patterns.iter().zip(&collection.key_statistics) {
        let sorted = documents
            .iter()
            .map(|document| pattern.extract_key(&to_raw_document(document)).unwrap())
            .zip(0..)
            .sorted()
            .collect_vec();
        let counts = sorted
            .iter()
            .map(|(key, _)| key)
            .dedup_with_count()
            .map(|(count, _)| count as u64)
            .sorted()
            .rev()
            .collect_vec();
        let found = statistics.compute_characteristics();
        assert_eq!(found.distinct_values, counts.len());
        assert_eq!(found.most_common.iter().map(|(_, count)| *count).collect_vec(), counts[..counts.len().min(5)]);
        let middle = (sorted.len() - 1) as f64 / 2.0;
        let sum = |other: fn(f64, f64) -> f64| {
            sorted
                .iter()
                .zip(0..)
                .map(|((_, position), index)| {
                    (f64::from(index) - middle) * (other(f64::from(*position), f64::from(index)) - middle)
                })
                .sum::<f64>()
        };
        let r = if counts.len() == 1 || pattern.fields()[0].is_hashed {
            0.0
        } else {
            sum(|position, _| position) / sum(|_, index| index)
        };
        assert!((found.monotonicity.0.unwrap() - r).abs() < 1e-9, "{pattern}");
    }
}

/// Returns whether a `value` without arrays satisfies `operators`. `None` is a missing field.
fn matches_operators(value: Option<&Bson>, operators: &Document) -> bool {
    let seen = value.unwrap_or(&Bson::Null);
    let is_nan = |value: &Bson| get_type_rank(value) == 2 && to_exact_number(value).0 == 0;
    let matches = |operand: &Bson| match (operand, seen) {
        (Bson::RegularExpression(regex), Bson::String(text)) => {
            regex::Regex::new(regex.pattern.as_str()).unwrap().is_match(text)
        }
        _ => compare_values(seen, operand).is_eq(),
    };
    operators.iter().all(|(name, operand)| {
        let is_comparable = matches!(operand, Bson::MinKey | Bson::MaxKey)
            || get_type_rank(seen) == get_type_rank(operand) && is_nan(seen) == is_nan(operand);
        let order = is_comparable.then(|| compare_values(seen, operand));
        match name.as_str() {
            "$eq" => compare_values(seen, operand).is_eq(),
            "$ne" => compare_values(seen, operand).is_ne(),
            "$lt" => order.is_some_and(Ordering::is_lt),
            "$gte" => order.is_some_and(Ordering::is_ge),
            "$in" => operand.as_array().unwrap().iter().any(matches),
            "$nin" => !operand.as_array().unwrap().iter().any(matches),
            "$exists" => value.is_some() == operand.as_bool().unwrap(),
            "$type" => value.is_some_and(|value| value.element_type() as i32 == operand.as_i32().unwrap()),
            "$not" => !matches_operators(value, operand.as_document().unwrap()),
            // Any other operator is one that the router does not support, and gets an arbitrary deterministic result.
            _ => get_type_rank(seen).is_multiple_of(2),
        }
    })
}

fn is_match(document: &Document, filter: &Document) -> bool {
    filter.iter().all(|(name, value)| {
        let mut clauses =
            value.as_array().into_iter().flatten().map(|clause| is_match(document, clause.as_document().unwrap()));
        match name.as_str() {
            "$and" => clauses.all(|holds| holds),
            "$or" => clauses.any(|holds| holds),
            "$nor" => !clauses.any(|holds| holds),
            _ => matches_operators(document.get(name), value.as_document().unwrap()),
        }
    })
}

fn generate_operators(rng: &mut impl RngExt) -> Document {
    let one = |rng: &mut _| {
        let name = *["$eq", "$eq", "$ne", "$lt", "$gte", "$in", "$in", "$nin", "$exists", "$type", "$not", "$odd"]
            .choose(rng)
            .unwrap();
        (
            name.to_owned(),
            match name {
                "$in" | "$nin" => Bson::Array(
                    (0..RngExt::random_range(rng, 0..4)).map(|_| bson_generators::generate_value(rng, 1)).collect(),
                ),
                "$exists" => Bson::Boolean(RngExt::random(rng)),
                "$type" => Bson::Int32(*[1, 2, 3, 9, 10, 16].choose(rng).unwrap()),
                "$not" => generate_operators(rng).into(),
                "$eq" => bson_generators::generate_value(rng, 1),
                _ => Some(bson_generators::generate_value(rng, 1))
                    .filter(|value| !matches!(value, Bson::RegularExpression(_)))
                    .into(),
            },
        )
    };
    (0..1 + u8::from(rng.random_bool(0.2))).map(|_| one(rng)).collect()
}

fn generate_filter(rng: &mut impl RngExt, depth: usize) -> Document {
    let mut filter = Document::new();
    for _ in 0..rng.random_range(1..=2) {
        match *["a", "a", "b", "z", "$and", "$or", "$nor"][..if depth == 0 { 4 } else { 7 }].choose(rng).unwrap() {
            name if name.starts_with('$') => {
                filter.insert(name, (0..rng.random_range(1..=3)).map(|_| generate_filter(rng, depth - 1)).collect_vec())
            }
            name => filter.insert(name, generate_operators(rng)),
        };
    }
    filter
}

#[test]
fn a_filter_reaches_every_shard_that_has_a_match() {
    let mut rng = ChaCha8Rng::seed_from_u64(3);
    for pattern in ["{a: 1}", "{a: 1, b: 1}", "{a: 'hashed', b: 1}", "{b: 1, a: 'hashed'}"]
        .map(|text| text.parse::<KeyPattern>().unwrap())
    {
        let mut document = |_| {
            ["a", "b", "z"]
                .iter()
                .filter_map(|&name| {
                    let is_present = rng.random_bool(0.9);
                    is_present.then(|| (name.into(), generate_scalar(&mut rng)))
                })
                .collect()
        };
        let documents: Vec<Document> = (0..150).map(&mut document).collect();
        let keys =
            documents.iter().map(|document| pattern.extract_key(&to_raw_document(document)).unwrap()).collect_vec();
        // Each key gets a shard of its own.
        let mut table = RoutingTable::new(&pattern, 1, false);
        for (key, shard) in keys
            .iter()
            .sorted()
            .dedup()
            .filter(|&key| pattern.get_min_key() < *key && *key < pattern.get_max_key())
            .zip(1..)
        {
            table.move_range(key, &pattern.get_max_key(), Shard(shard)).unwrap();
        }
        let (router, mut narrowed) = (Router::new(&pattern, &table), 0);
        for filter in (0..2500).map(|_| generate_filter(&mut rng, 2)) {
            let target = router.target_filter(&to_raw_document(&filter)).unwrap();
            narrowed += usize::from(!target.reason.is_broadcast());
            for (document, key) in
                documents.iter().zip(&keys).filter(|(_, key)| !target.shards.contains(&table.find_range(key).1.shard))
            {
                assert!(!is_match(document, &filter), "{pattern}: {filter} misses {document}, with the key {key}");
            }
        }
        assert!(narrowed > 150, "{pattern}: {narrowed}");
    }
}

#[test]
fn a_broadcast_has_its_reason() {
    let reason = |key: &str, filter| {
        let pattern = key.parse().unwrap();
        Router::new(&pattern, &RoutingTable::new(&pattern, 4, true))
            .target_filter(&parse_document(filter).unwrap())
            .map(|target| target.reason)
    };
    let a = || String::from("a");
    assert_eq!(reason("{a: 1, b: 1}", "{b: 1}"), Ok(Reason::NoCondition(a())));
    assert_eq!(reason("{a: 1}", "{$or: [{a: 1}, {b: 1}]}"), Ok(Reason::UnboundedClause(a())));
    assert_eq!(reason("{a: 1}", "{a: {$mod: [2, 0]}}"), Ok(Reason::UnknownOperator(a(), "$mod".into())));
    assert_eq!(reason("{a: 1}", "{$expr: {$eq: ['$a', '$b']}}"), Ok(Reason::UnknownOperator(a(), "$expr".into())));
    assert_eq!(reason("{a: 'hashed'}", "{a: {$gt: 1}}"), Ok(Reason::HashedNeedsEquality(a())));
    assert_eq!(reason("{a: 1}", "{a: {$not: /x/}}"), Ok(Reason::Unbounded(a())));
    assert_eq!(reason("{a: 1}", "{a: 1, b: {$in: []}}"), Ok(Reason::TriviallyFalse));
    assert_eq!(reason("{a: 1}", "{a: {$gt: 5, $lt: 3}}"), Ok(Reason::NoKeyMatches));
    assert_eq!(reason("{a: 1}", "{a: {$in: 5}}"), Err(Error::new(ErrorKind::Filter, "$in takes a list")));
}

#[test]
fn ranges_that_have_a_gap_or_overlap_are_rejected_at_their_line() {
    let read = |ranges: &[(&str, &str)]| {
        let bound = |word: &str| if word.ends_with("Key") { format!("{{\"${word}\": 1}}") } else { word.into() };
        let lines = ranges.iter().map(|(min, max)| {
            format!(r#"{{"min": {{"k": {}}}, "max": {{"k": {}}}, "shard": "s"}}"#, bound(min), bound(max))
        });
        read_chunks(lines.collect_vec().join("\n").as_bytes(), &"{k: 1}".parse().unwrap(), None)
            .map(drop)
            .map_err(|error| error.to_string())
    };
    assert_eq!(read(&[("5.0", "maxKey"), ("minKey", "5")]), Ok(()));
    for (ranges, message) in [
        (
            &[("6", "maxKey"), ("minKey", "5")][..],
            "line 1: this range begins at {k: 6}, which leaves a gap: the one before it, at line 2, ends at {k: 5}",
        ),
        (&[("minKey", "5"), ("4", "maxKey")], "line 2: this range begins at {k: 4}, which makes an overlap"),
        (&[("1", "maxKey")], "line 1: this range begins at {k: 1}, which leaves a gap"),
        (&[("minKey", "5")], "line 1: the last range ends at {k: 5}, which leaves a gap"),
        (&[("minKey", "[1]")], "line 1: a bound has an array"),
        (&[("5", "5")], "line 1: this range's max is not above its min"),
    ] {
        assert!(read(ranges).unwrap_err().starts_with(message), "{:?}", read(ranges));
    }
}

#[test]
fn the_table_rejects_what_the_server_would() {
    let (pattern, at) = ("{k: 1}".parse::<KeyPattern>().unwrap(), Key::from_integer);
    let mut table = RoutingTable::new(&pattern, 2, true);
    table.split_range(&[at(10), at(20), at(30)]).unwrap();
    table.move_range(&at(20), &at(30), Shard(1)).unwrap();
    let before = table.clone();
    assert_eq!(table.split_range(&[at(10)]), Err(RoutingTableError::NotInside));
    assert_eq!(table.split_range(&[at(5), at(15)]), Err(RoutingTableError::NotInside));
    assert_eq!(table.move_range(&at(5), &at(15), Shard(1)), Err(RoutingTableError::NotWithin));
    assert_eq!(table.move_range(&at(20), &at(25), Shard(1)), Err(RoutingTableError::SameShard));
    for [min, max] in [[at(10), at(30)], [pattern.get_min_key(), at(15)], [at(10), at(20)], [at(20), at(10)]] {
        assert_eq!(table.merge_ranges(&min, &max), Err(RoutingTableError::NotMergeable));
    }
    assert_eq!(table, before);
    assert_eq!(
        [0, 1, 2].map(|shard| table.get_shard_version(Shard(shard)).map(|version| version.to_string())),
        [Some("2|1".into()), Some("2|0".into()), None]
    );
}

#[test]
fn the_balancer_converges_and_preserves_every_document_and_zone() {
    let (pattern, names) = ("{k: 1}".parse::<KeyPattern>().unwrap(), ["a", "b", "c", "d", "e"].map(String::from));
    let zones = r#"{"zone": "Z", "min": {"k": 100}, "max": {"k": 400}, "shards": ["d"]} {"_id": "e", "tags": ["Z"]}"#;
    let zones = Zones::from_reader(zones.as_bytes(), &pattern, &names, None).unwrap();
    let (mut moves, mut jumbos) = (0, 0);
    for seed in 0..150 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let (hot, range_bytes, is_uneven) = (rng.random_range(0..1000), rng.random_range(1..4000), seed % 2 == 0);
        let mut document = |_| {
            let key = if rng.random_bool(0.1) { hot } else { rng.random_range(0..1000) };
            doc! { "k": key, "p": "x".repeat(if is_uneven && key % 97 == 0 { 3000 } else { 0 }) }
        };
        let documents = (0..1500).map(&mut document).collect_vec();
        let rest = balancer::simulate_balancer(
            &collect_statistics(&documents, std::slice::from_ref(&pattern)).key_statistics[0],
            RoutingTable::new(&pattern, 5, false),
            5,
            &zones,
            range_bytes,
        );
        let owners = documents
            .iter()
            .counts_by(|document| rest.table.find_range(&encode_key(document.get("k").unwrap())).1.shard);
        assert!(
            (0..5)
                .all(|shard| rest.loads[shard].documents == owners.get(&Shard(shard)).map_or(0, |&count| count as u64))
        );
        assert!(rest.table.ranges().tuple_windows().all(|((_, range), (next, _))| range.max == *next));
        let least = rest.loads.iter().map(|load| load.bytes).min().unwrap();
        for (min, range) in rest.table.ranges().filter(|(_, range)| !range.is_jumbo) {
            match zones.find_zone(min) {
                Some(_) => assert!(range.shard >= Shard(3), "seed {seed}"),
                None => assert!(
                    is_uneven || rest.loads[range.shard.0].bytes < least + 3 * range_bytes.max(30),
                    "seed {seed}"
                ),
            }
        }
        moves += rest.events.len();
        jumbos += rest.table.ranges().filter(|(_, range)| range.is_jumbo).count();
    }
    assert!(moves > 1000 && jumbos > 50);
}

#[test]
fn each_common_mistake_is_reported_and_the_good_key_is_recommended() {
    let bytes = sample_data::generate_orders(20_000).flat_map(RawDocumentBuf::into_bytes).collect_vec();
    let collection =
        CollectionStatistics::from_reader(&bytes[..], &sample_data::SAMPLE_KEYS.map(|key| key.parse().unwrap()))
            .unwrap();
    let comparison = key_comparison::compare_keys(&collection, 4, None, None).unwrap();
    let warnings = comparison.keys.iter().map(|key| &key.warnings[..]).collect_vec();
    assert_eq!(
        warnings,
        [
            &[KeyWarning::ConcentratedInserts][..],
            &[KeyWarning::FewValues, KeyWarning::HotValue, KeyWarning::JumboRanges],
            &[],
            &[],
            &[]
        ]
    );
    assert_eq!((comparison.best, comparison.keys[0].inserts.iter().max()), (3, Some(&300)));
    assert!(comparison.keys.iter().all(|key| key.loads.iter().map(|load| load.bytes).sum::<u64>() == collection.bytes));
    for shards in [32, 100, 1000] {
        let many = key_comparison::compare_keys(&collection, shards, None, None).unwrap();
        assert!(!many.keys[2].warnings.contains(&KeyWarning::ConcentratedInserts) && many.best != 0, "{shards} shards");
    }
    assert!(
        comparison.is_conclusive
            && !key_comparison::compare_keys(&collection, 4, Some(1 << 27), None).unwrap().is_conclusive
    );
    let by_id =
        key_comparison::compare_keys(&collection, 4, None, Some(vec![parse_document("{_id: 7}").unwrap()])).unwrap();
    assert_eq!((by_id.best, &by_id.keys[3].warnings[..]), (2, &[KeyWarning::ScatteredQueries][..]));
}

/// The expected shards are those that `explain` gave on mongos 8.0.23.
#[test]
fn text_regex_all_elem_match_and_expr_are_targeted_as_by_mongos() {
    let list_shards = |path: &str, filter: &str| {
        let bounds = ["MinKey()", "100", "200", "'m'", "'p'", "MaxKey()"].into_iter().tuple_windows();
        let chunks = bounds.zip([0, 1, 2, 1, 0]).map(|((min, max), shard)| {
            format!("{{ min: {{ '{path}': {min} }}, max: {{ '{path}': {max} }}, 'on shard': 's{shard}' }}")
        });
        let pattern: KeyPattern = format!("{{'{path}': 1}}").parse().unwrap();
        let (table, _) = read_chunks(format!("[\n{}\n]", chunks.format(",\n")).as_bytes(), &pattern, None).unwrap();
        let target = Router::new(&pattern, &table).target_filter(&parse_document(filter).unwrap());
        target.map_or("rejected".into(), |target| target.shards.iter().map(|shard| shard.0).join(""))
    };
    for (filter, expected) in [
        ("{a: 150, $text: {$search: 'x'}}", "1"),
        ("{a: {$all: [150]}, $text: {$search: 'x'}}", "1"),
        ("{a: {$in: [150, 151]}, $text: {$search: 'x'}}", "012"),
        ("{$expr: {$eq: ['$a', 150]}, $text: {$search: 'x'}}", "012"),
        ("{a: /^n/u}", "012"),
        ("{a: /^n/s}", "01"),
        ("{a: /^ n#x/x}", "01"),
        (r"{a: /^\Qn\E/}", "01"),
        (r"{a: /^n\|/}", "01"),
        ("{a: /^n[|]/}", "012"),
        ("{a: /^n{1}/}", "01"),
        ("{a: {$all: [150, 151]}}", "0"),
        ("{a: {$all: []}}", "012"),
        ("{a: {$all: [[150]]}}", "01"),
        ("{a: {$all: [{$elemMatch: {$eq: 150}}]}}", "1"),
        ("{a: {$all: [{$gt: 1}]}}", "rejected"),
        ("{a: {$elemMatch: {$in: [150, 250]}}}", "12"),
        ("{a: {$elemMatch: {b: 150}}}", "012"),
        ("{a: {$elemMatch: {$eq: 150, $size: 1}}}", "012"),
        ("{a: {$not: {$elemMatch: {$ne: 150}}}}", "012"),
        ("{$expr: {$eq: [150, '$$ROOT.a']}}", "1"),
        ("{$expr: {$eq: ['$a', {$literal: 150}]}}", "1"),
        ("{$expr: {$eq: ['$a', [150]]}}", "012"),
        ("{$expr: {$gt: ['$a', 250]}}", "012"),
        ("{$expr: {$gt: [50, '$a']}}", "0"),
        ("{$expr: {$and: [{$gt: ['$a', 150]}, {$lt: ['$a', 160]}]}}", "1"),
        ("{$expr: {$or: [{$eq: ['$a', 150]}, {$eq: ['$a', 250]}]}}", "12"),
        ("{$expr: {$or: [{$eq: ['$a', 150]}, {$eq: ['$b', 1]}]}}", "012"),
        ("{$nor: [{$expr: {$gt: ['$a', 50]}}]}", "012"),
        ("{$expr: {$eq: ['$a']}}", "rejected"),
    ] {
        assert_eq!(list_shards("a", filter), expected, "{filter}");
    }
    assert_eq!(list_shards("a.b", "{a: {$elemMatch: {$or: [{b: 150}, {b: 151}]}}}"), "1");
    assert_eq!(list_shards("a.b", "{$expr: {$eq: ['$a', {b: 150}]}}"), "012");
}
