//! Tests the shard key tools against results recorded from MongoDB 8.0.23. The recordings are not in this repository,
//! and each test reports that it was skipped if they are absent.

use bson::{Bson, Document, RawBsonRef, RawDocument, RawDocumentBuf, doc};
use itertools::Itertools;
use splitvote_shard_keys::documents::format_value;
use splitvote_shard_keys::target::Router;
use splitvote_shard_keys::{
    CollectionStatistics, Key, KeyPattern, Range, RoutingTable, Shard, Version, Zones, balancer, documents, hash_value,
    read_chunks,
};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

fn find_recordings() -> Option<PathBuf> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/cases/sharding");
    directory.exists().then_some(directory).or_else(|| {
        println!("skipped: the recordings are absent");
        None
    })
}

fn read_documents(path: PathBuf) -> Vec<RawDocumentBuf> {
    documents::read_all(File::open(path).unwrap(), |document| Ok(document.to_owned()))
        .unwrap()
        .into_iter()
        .map(|(_, one)| one)
        .collect()
}

fn iter_array_items<'a>(document: &'a RawDocument, name: &str) -> impl Iterator<Item = RawBsonRef<'a>> + use<'a> {
    document.get_array(name).unwrap().into_iter().map(Result::unwrap)
}

fn parse_pattern(key: &RawDocument) -> KeyPattern {
    format_value(&Document::try_from(key).unwrap().into()).parse().unwrap()
}

fn parse_shard_index(name: &str) -> Shard {
    Shard(name[1..].parse().unwrap())
}

fn parse_bounds(pattern: &KeyPattern, range: &RawDocument) -> [Key; 2] {
    ["min", "max"].map(|name| pattern.parse_bound(range.get_document(name).unwrap(), false).unwrap())
}

/// Parses the ranges in the field `name` of `case`.
fn parse_ranges(pattern: &KeyPattern, case: &RawDocument, name: &str) -> Vec<(Key, Range)> {
    let range = |range: &RawDocument| {
        let ([min, max], (major, minor)) = (
            parse_bounds(pattern, range),
            iter_array_items(range, "version").map(|part| part.as_i32().unwrap() as u32).collect_tuple().unwrap(),
        );
        let (shard, is_jumbo) =
            (parse_shard_index(range.get_str("shard").unwrap()), range.get_bool("jumbo").unwrap_or(false));
        (min, Range { max, shard, version: Version { major, minor }, is_jumbo })
    };
    iter_array_items(case, name).map(|one| range(one.as_document().unwrap())).collect()
}

fn list_table_ranges(table: &RoutingTable) -> Vec<(Key, Range)> {
    table.ranges().map(|(min, range)| (min.clone(), range.clone())).collect()
}

/// Removes the owner of each range, because the server chooses among equally good shards at random.
fn remove_owners(ranges: Vec<(Key, Range)>) -> Vec<(Key, Range)> {
    ranges.into_iter().map(|(min, range)| (min, Range { shard: Shard(0), ..range })).collect()
}

#[test]
fn hashes_match_the_servers() {
    let Some(directory) = find_recordings() else { return };
    let cases = read_documents(directory.join("hash.jsonl"));
    assert_eq!(cases.len(), 320);
    for case in cases {
        assert_eq!(hash_value(case.get("value").unwrap().unwrap()), Ok(case.get_i64("hash").unwrap()), "{case:?}");
    }
}

#[test]
fn key_order_matches_the_servers() {
    let Some(directory) = find_recordings() else { return };
    let order = &read_documents(directory.join("order.json"))[0];
    let key = |group: RawBsonRef| {
        group
            .as_array()
            .unwrap()
            .into_iter()
            .map(|value| Key::from_value(value.unwrap()).unwrap())
            .all_equal_value()
            .unwrap()
    };
    let keys = iter_array_items(order, "groups").map(key).collect_vec();
    assert_eq!(keys.len(), 277);
    keys.iter().tuple_windows().for_each(|(a, b)| assert!(a < b, "{a} and {b}"));
}

#[test]
fn targeting_matches_the_servers() {
    let Some(directory) = find_recordings() else { return };
    let mut filters = 0;
    for layout in fs::read_dir(directory.join("targeting"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir())
    {
        let pattern = parse_pattern(&read_documents(layout.join("key.json"))[0]);
        let (table, names) = read_chunks(File::open(layout.join("chunks.jsonl")).unwrap(), &pattern, None).unwrap();
        for (case, line) in read_documents(layout.join("cases.jsonl")).iter().zip(1..) {
            let target = Router::new(&pattern, &table).target_filter(case.get_document("filter").unwrap()).unwrap();
            let found =
                (target.shards.iter().map(|shard| names[shard.0].as_str()).collect_vec(), target.get_stage_name());
            let recorded = (
                iter_array_items(case, "shards").map(|name| name.as_str().unwrap()).collect(),
                case.get_str("stage").unwrap(),
            );
            assert_eq!(found, recorded, "{}, line {line}", layout.display());
            filters += 1;
        }
    }
    assert_eq!(filters, 2700);
}

#[test]
fn key_statistics_match_the_servers() {
    let Some(directory) = find_recordings() else { return };
    for dataset in fs::read_dir(directory.join("analyze")).unwrap().map(|entry| entry.unwrap().path()) {
        let data = read_documents(dataset.join("data.jsonl"));
        for case in read_documents(dataset.join("cases.jsonl")) {
            let pattern = parse_pattern(case.get_document("key").unwrap());
            let collection = CollectionStatistics::from_reader(
                File::open(dataset.join("data.jsonl")).unwrap(),
                std::slice::from_ref(&pattern),
            );
            let Ok(recorded) = case.get_document("keyCharacteristics") else {
                assert!(collection.unwrap_err().message().contains("array"));
                continue;
            };
            let (found, monotonicity) = (
                collection.unwrap().key_statistics[0].compute_characteristics(),
                recorded.get_document("monotonicity").unwrap(),
            );
            let number = |value: Option<RawBsonRef>| Key::from_value(value.unwrap()).unwrap();
            assert_eq!(
                Key::from_integer(found.distinct_values as i64),
                number(recorded.get("numDistinctValues").unwrap())
            );
            let r = monotonicity.get_f64("recordIdCorrelationCoefficient").ok();
            assert_eq!(
                (found.monotonicity.0, found.monotonicity.name()),
                (r, monotonicity.get_str("type").unwrap()),
                "{pattern}"
            );
            for ((value, count), common) in
                found.most_common.iter().zip_eq(iter_array_items(recorded, "mostCommonValues"))
            {
                assert_eq!(
                    Key::from_integer(*count as i64),
                    number(common.as_document().unwrap().get("frequency").unwrap())
                );
                let value = RawDocumentBuf::try_from(value.as_document().unwrap()).unwrap();
                let parts = pattern
                    .fields()
                    .iter()
                    .zip(&value)
                    .map(|(field, part)| field.encode_value(part.unwrap().1).unwrap());
                let key = parts.fold(Key::default(), |key, part| key.concat(&part));
                assert_eq!(
                    data.iter().filter(|document| pattern.extract_key(document).unwrap() == key).count() as u64,
                    *count
                );
            }
        }
    }
}

#[test]
fn initial_ranges_match_the_servers() {
    let Some(directory) = find_recordings() else { return };
    for case in read_documents(directory.join("balancer/presplit.jsonl")) {
        let pattern = parse_pattern(case.get_document("key").unwrap());
        let (table, recorded) = (
            RoutingTable::new(&pattern, 4, case.get_i32("docs").unwrap() == 0),
            parse_ranges(&pattern, &case, "chunks"),
        );
        assert!(table.ranges().map(|(_, range)| range.shard).all_unique());
        assert_eq!(remove_owners(list_table_ranges(&table)), remove_owners(recorded));
    }
}

#[test]
fn versions_after_splits_merges_and_moves_match_the_servers() {
    let Some(directory) = find_recordings() else { return };
    let pattern = "{k: 1}".parse().unwrap();
    let mut table = RoutingTable::new(&pattern, 4, true);
    for case in read_documents(directory.join("balancer/versions.jsonl")) {
        let (name, change) = case.get_document("op").unwrap().iter().next().unwrap().unwrap();
        let (change, bound) = (change.as_document().unwrap(), |value: RawBsonRef| {
            pattern.parse_bound(value.as_document().unwrap(), false).unwrap()
        });
        match name.as_str() {
            "split" => table.split_range(&[bound(change.get("middle").unwrap().unwrap())]).unwrap(),
            "mergeChunks" => iter_array_items(change, "bounds")
                .map(bound)
                .tuples()
                .for_each(|(min, max)| table.merge_ranges(&min, &max).unwrap()),
            "moveRange" => {
                let [min, max] = parse_bounds(&pattern, change);
                table.move_range(&min, &max, parse_shard_index(change.get_str("toShard").unwrap())).unwrap();
            }
            other => assert_eq!(other, "shardCollection"),
        }
        assert_eq!(list_table_ranges(&table), parse_ranges(&pattern, &case, "chunks"), "{change:?}");
    }
}

#[test]
fn balancing_matches_the_servers() {
    let Some(directory) = find_recordings() else { return };
    let (pattern, names) = ("{k: 1}".parse::<KeyPattern>().unwrap(), ["s0", "s1", "s2", "s3"].map(String::from));
    for case in read_documents(directory.join("balancer/scenarios.jsonl")) {
        let runs = iter_array_items(&case, "keys").map(|run| {
            run.as_array().unwrap().into_iter().map(|part| part.unwrap().as_i32().unwrap()).collect_tuple().unwrap()
        });
        let keys = runs.flat_map(|(first, step, count)| (0..count).map(move |index| first + index * step));
        let data = keys.flat_map(|key| bson::rawdoc! { "k": key, "p": "x".repeat(1004) }.into_bytes()).collect_vec();
        let collection = CollectionStatistics::from_reader(&data[..], std::slice::from_ref(&pattern)).unwrap();
        assert_eq!(collection.bytes, collection.documents * 1024);
        let members = [
            doc! { "_id": "s1", "tags": ["US"] },
            doc! { "_id": "s2", "tags": ["EU"] },
            doc! { "_id": "s3", "tags": ["EU"] },
        ];
        let zones = iter_array_items(&case, "zones")
            .map(|zone| Document::try_from(zone.as_document().unwrap()).unwrap())
            .collect_vec();
        let text = zones.iter().chain(&members).map(|one| Bson::from(one).into_canonical_extjson()).join("\n");
        let zones = if zones.is_empty() {
            Zones::default()
        } else {
            Zones::from_reader(text.as_bytes(), &pattern, &names, None).unwrap()
        };
        let mut table = RoutingTable::new(&pattern, 4, false);
        table.bump_minor_version(&pattern.get_min_key());
        assert_eq!(list_table_ranges(&table), parse_ranges(&pattern, &case, "before"));

        let (rest, name) = (
            balancer::simulate_balancer(&collection.key_statistics[0], table, 4, &zones, 1 << 20),
            case.get_str("name").unwrap(),
        );
        assert_eq!(
            remove_owners(list_table_ranges(&rest.table)),
            remove_owners(parse_ranges(&pattern, &case, "after")),
            "{name}"
        );
        let recorded =
            case.get_document("docsPerShard").unwrap().iter().map(|field| field.unwrap().1.as_i32().unwrap() as u64);
        let counts = rest.loads.iter().map(|load| load.documents).filter(|&count| count > 0);
        assert_eq!(counts.sorted().collect_vec(), recorded.sorted().collect_vec(), "{name}");
        let moves = iter_array_items(&case, "events")
            .map(|event| event.as_document().unwrap())
            .filter(|event| event.get_str("what").unwrap() == "move");
        let actual = rest.events.iter().filter(|event| event.to.is_some()).map(|event| event.bounds.clone());
        assert_eq!(actual.collect_vec(), moves.map(|event| parse_bounds(&pattern, event)).collect_vec(), "{name}");
    }
}
