//! End-to-end tests of the `shard` commands.

use crate::support::{CommandOutput, ROOT, assert_readme_shows, run_splitvote};
use serde_json::{Value, json};
use std::fs;
use tempfile::tempdir;

fn parse_results(run: &CommandOutput) -> Vec<Value> {
    run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn the_readme_shows_what_its_comparison_prints() {
    let run = run_splitvote(ROOT, "shard key --key {createdAt:1} --key {country:1} --key {customerId:1}");
    assert_readme_shows("`splitvote shard key", &run);
}

#[test]
fn each_filter_of_a_file_gets_its_result_or_its_error() {
    let directory = tempdir().unwrap();
    let filters = "{customerId: 7}\n\n// several\n{customerId: {$gte: 900, $lt: 1000}}\n{customerId: {$in: 5}}\n\
                   {status: 'new'}\n{customerId: {$future: 1}}";
    fs::write(directory.path().join("f.txt"), filters).unwrap();
    let arguments =
        format!("shard target --key {{customerId:1}} --chunks {ROOT}/examples/chunks.jsonl --filters f.txt");
    let run = run_splitvote(&directory, &format!("{arguments} --json"));
    let actual: Vec<_> =
        parse_results(&run).iter().map(|result| json!([result["line"], result["shards"], result["stage"]])).collect();
    let all = json!(["s0", "s1", "s2"]);
    let expected = json!([
        [1, ["s0"], "SINGLE_SHARD"],
        [4, ["s1", "s2"], "SHARD_MERGE"],
        [5, null, null],
        [6, all, "SHARD_MERGE"],
        [7, all, "SHARD_MERGE"]
    ]);
    assert_eq!((run.code, json!(actual)), (2, expected));
    assert!(run.stderr.contains("f.txt: line 5"), "{}", run.stderr);
    assert!(
        run_splitvote(&directory, &arguments).stdout.contains("because the filter has no condition on \"customerId\"")
    );
}

#[test]
fn the_query_file_determines_the_ranking_of_evenly_distributed_keys() {
    let directory = tempdir().unwrap();
    for (query, best) in [("{customerId: 5}", 0), ("{orderNo: 1005}", 1)] {
        fs::write(directory.path().join("q.txt"), query).unwrap();
        let run =
            run_splitvote(&directory, "shard key --key {customerId:1} --key {orderNo:'hashed'} --queries q.txt --json");
        let keys = parse_results(&run);
        assert_eq!((&keys[best]["best"], &keys[1 - best]["flaws"]), (&json!(true), &json!(["scattered-queries"])));
    }
}

#[test]
fn the_balancer_respects_zones_and_keeps_every_document() {
    let arguments =
        "shard balance --key {country:1,customerId:1} --zones examples/zones.jsonl --range-size 50KB --json";
    let result = run_splitvote(ROOT, arguments).parse_json();
    let ranges = result["ranges"].as_array().unwrap();
    for range in ranges {
        let allowed = match range["zone"].as_str() {
            Some("EU") => "s1",
            Some("US") => "s2 s3",
            _ => "s0 s1 s2 s3",
        };
        assert!(allowed.contains(range["shard"].as_str().unwrap()), "{range}");
    }
    assert_eq!(ranges.iter().map(|range| range["documents"].as_u64().unwrap()).sum::<u64>(), 20_000);
    assert_eq!(result["moves"][0]["reason"], "zone");
}

#[test]
fn invalid_input_is_reported_with_its_cause_and_line_number() {
    let directory = tempdir().unwrap();
    let chunks = fs::read_to_string(format!("{ROOT}/examples/chunks.jsonl")).unwrap();
    let moved =
        |min: &str| chunks.replace(r#""min": {"customerId": 1000}"#, &format!(r#""min": {{"customerId": {min}}}"#));
    let target = "shard target --key {customerId:1} --filter {} --chunks in";
    for (arguments, content, message) in [
        ("shard key in --key {a.b:1}", "{}", "not a document such as"),
        (
            "shard key in --key {'a.b':1}",
            "{}\n{\"a\": [{\"b\": 1}]}",
            "in: line 2: the field \"a.b\" is inside an array",
        ),
        ("shard balance in --key {a:1}", "{}\n\n{\"a\": []}", "in: line 3: the field \"a\" holds an array"),
        ("shard key in --key {a:'hashed',b:'hashed'}", "{}", "two hashed fields"),
        ("shard key in --key {a:1}", "\n", "in: the file has no documents"),
        (target, &moved("1001"), "in: line 3: this range begins at {customerId: 1001}, which leaves a gap"),
        (target, &moved("999"), "in: line 3: this range begins at {customerId: 999}, which makes an overlap"),
        ("shard balance --key {a:1} --zones in", "{\"ns\": \"a.b\"} {\"ns\": \"a.c\"}", "give --collection"),
        ("shard balance --key {a:1} --zones in", r#"{"zone": "A", "min": {"a": 1}, "max": {"a": 2}}"#, "has no shard"),
        ("shard balance --key {a:1} --zones in", r#"{"_id": "x", "tags": ["A"]}"#, "give the names with --shards"),
    ] {
        fs::write(directory.path().join("in"), content).unwrap();
        let run = run_splitvote(&directory, arguments);
        assert!(run.code == 2 && run.stderr.contains(message), "{arguments}: {}", run.stderr);
    }
}

#[test]
fn a_key_with_a_field_that_no_document_has_is_never_recommended() {
    let keys = "--key {customerID:1,_id:'hashed'} --key {customerID:'hashed',_id:1} --key {customerId:1,typo:1}";
    for key in parse_results(&run_splitvote(ROOT, &format!("shard key {keys} --json"))) {
        assert_eq!((&key["best"], &key["flaws"][0]), (&json!(false), &json!("missing-field")));
        assert!(key["recommendation"].as_str().unwrap().starts_with("Take none of these; check the spelling"));
    }
    let alone = run_splitvote(ROOT, "shard key --key {customerID:1}").stdout;
    assert!(alone.contains("does not fit these documents; check the spelling of \"customerID\""), "{alone}");
    let with_poor_key = parse_results(&run_splitvote(ROOT, &format!("shard key {keys} --key {{country:1}} --json")));
    assert_eq!(with_poor_key[3]["best"], true);
}

#[test]
fn the_recommendation_for_broadcast_queries_depends_on_whether_they_constrain_the_first_field() {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("q.txt"), "{customerId: {$gt: 5}}").unwrap();
    for (key, expected) in [
        ("{customerId:1}", "give \"customerId\" but still reach several shards"),
        ("{customerId:'hashed'}", "targeted only by an equality"),
        ("{orderNo:'hashed'}", "start the key with a field"),
    ] {
        let text = run_splitvote(&directory, &format!("shard key --key {key} --queries q.txt")).stdout;
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn a_first_field_with_few_values_is_not_called_monotonic() {
    let directory = tempdir().unwrap();
    let documents = (0..3000).map(|index| format!("{{\"tenant\": {}, \"time\": {index}}}\n", index % 2));
    fs::write(directory.path().join("events.json"), documents.collect::<String>()).unwrap();
    let text = run_splitvote(&directory, "shard key events.json --key {tenant:1,time:1} --shards 8").stdout;
    assert!(text.contains("too few values of \"tenant\", so hash the second field"), "{text}");
}

#[test]
fn a_presplit_collection_needs_no_move_and_its_ranges_can_be_targeted() {
    let directory = tempfile::tempdir().unwrap();
    let run_balancer = |options: &str| {
        run_splitvote(
            &directory,
            &format!("shard balance --key {{customerId:'hashed'}} --range-size 100KB --json {options}"),
        )
    };
    assert!(!run_balancer("").parse_json()["moves"].as_array().unwrap().is_empty());
    let presplit = run_balancer("--presplit");
    let result = presplit.parse_json();
    assert_eq!((result["moves"].as_array().unwrap().len(), result["ranges"].as_array().unwrap().len()), (0, 4));

    std::fs::write(directory.path().join("ranges.json"), &presplit.stdout).unwrap();
    let target = |key: &str, filter: &str| {
        run_splitvote(&directory, &format!("shard target --key {key} --chunks ranges.json --filter {filter} --json"))
    };
    let shard_count = |filter| target("{customerId:'hashed'}", filter).parse_json()["shards"].as_array().unwrap().len();
    assert_eq!([shard_count("{customerId:7}"), shard_count("{customerId:{$gt:7}}")], [1, 4]);
    let other_key = target("{customerId:1}", "{}");
    assert!(other_key.code == 2 && other_key.stderr.contains("these ranges are of the key"), "{}", other_key.stderr);
    let ranged = run_splitvote(&directory, "shard balance --key {country:1} --presplit");
    assert!(ranged.code == 2 && ranged.stderr.contains("first field is hashed"), "{}", ranged.stderr);
}
