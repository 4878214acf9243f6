//! Tests what scripts and CI servers use of `analyze`: JUnit XML, errors as JSON, stores and elle-cli's options.

use crate::support::{ROOT, run_splitvote};
use serde_json::json;
use std::fs;
use tempfile::TempDir;

/// Returns a directory with each `(path, text)` of `files`.
fn create_files(files: &[(&str, &str)]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }
    directory
}

fn format_register_history(read_value: &str) -> String {
    format!("0 :invoke :write 1\n0 :ok :write 1\n0 :invoke :read nil\n0 :ok :read {read_value}\n")
}

#[test]
fn junit_has_a_case_for_each_file_and_escapes_its_text() {
    let directory = create_files(&[
        ("valid.txt", &format_register_history("1")),
        ("a&b.txt", &format_register_history("\"<x>\"")),
        ("unknown.txt", "0 :invoke :write 1\n0 :ok :write 1\n"),
        ("bad.edn", "{:type :ok}}\n"),
    ]);
    let run =
        run_splitvote(&directory, "analyze valid.txt a&b.txt unknown.txt bad.edn --model register --junit out.xml");
    let xml = fs::read_to_string(directory.path().join("out.xml")).unwrap();
    assert_eq!((run.code, xml.matches("<testcase ").count()), (2, 4));
    for expected in
        [r#"tests="4" failures="1" errors="2""#, r#"name="a&amp;b.txt""#, "&lt;x&gt;", r#"type="bad-input""#]
    {
        assert!(xml.contains(expected), "{expected} is not in {xml}");
    }
    assert_eq!(run_splitvote(&directory, "analyze valid.txt --model-file absent.lua --junit out.xml").code, 2);
    assert!(fs::read_to_string(directory.path().join("out.xml")).unwrap().contains(r#"name="absent.lua""#));
    assert_eq!(run_splitvote(&directory, "analyze valid.txt --junit valid.txt").code, 2);
    assert_eq!(fs::read_to_string(directory.path().join("valid.txt")).unwrap(), format_register_history("1"));
}

#[test]
fn an_input_error_is_a_json_object() {
    let directory = create_files(&[("bad.edn", "{:type :invoke, :process 0, :f :read}\n{:type :done, :process 0}\n")]);
    let run = run_splitvote(&directory, "analyze bad.edn --json");
    let error = run.parse_json();
    assert_eq!((run.code, &error["file"], &error["line"]), (2, &json!("bad.edn"), &json!(2)));
    assert!(error["error"].as_str().unwrap().contains("done"), "{error}");
    let error = run_splitvote(&directory, "analyze bad.edn --model unknown --json").parse_json();
    assert!(error["error"].as_str().unwrap().contains("--model"), "{error}");
}

#[test]
fn a_store_gives_the_level_unless_an_option_does() {
    let history = fs::read_to_string(format!("{ROOT}/examples/write-skew.edn")).unwrap();
    let log = "INFO jepsen.core: Command line:\nlein run test -w txn --consistency-models snapshot-isolation\n";
    let directory = create_files(&[("store/txn/latest/history.edn", &history), ("store/txn/latest/jepsen.log", log)]);
    let run = run_splitvote(&directory, "analyze store/txn/latest");
    assert!(
        run.code == 0 && run.stdout.contains("snapshot-isolation, is taken from the command line"),
        "{}",
        run.stdout
    );
    assert_eq!(run_splitvote(&directory, "analyze store/txn/latest --consistency serializable").code, 1);
}

#[test]
fn the_options_of_elle_cli_are_accepted() {
    let run_elle = |options| run_splitvote(ROOT, &format!("analyze examples/write-skew.edn {options}"));
    assert_eq!(
        run_elle("--consistency-models snapshot-isolation --plot-format svg --cycle-search-timeout 1000").code,
        0
    );
    assert_eq!(run_elle("-c snapshot-isolation,PL-3 --verbose").parse_json()["consistency"], "serializable");
}
