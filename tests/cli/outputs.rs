//! Tests which existing files an output may replace.

use crate::support::{CommandOutput, ROOT, build_command, run_splitvote};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

const FUZZ: &str = "fuzz replica-set --runs 1 --duration 2s --history";

fn assert_rejected(run: CommandOutput, cause: &str) {
    assert!(run.code == 2 && run.stderr.contains(cause), "{cause}: {}", run.stderr);
}

#[test]
fn a_link_is_never_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let at = |name: &str| directory.path().join(name);
    fs::write(at("kept"), "").unwrap();
    // The program's standard output is a pipe here.
    for (link, target) in [("dangling", "nothing"), ("pipe", "/dev/fd/1"), ("plain", "kept")] {
        symlink(target, at(link)).unwrap();
        let run = run_splitvote(&directory, &format!("{FUZZ} {link}"));
        if link == "plain" {
            assert_eq!(run.code, 0)
        } else {
            assert_rejected(run, "not a regular file")
        }
        assert!(at(link).is_symlink(), "{link}");
    }
    assert!(fs::read_to_string(at("kept")).unwrap().contains("invoke"));
}

#[test]
fn redirected_streams_are_not_overwritten() {
    let directory = tempfile::tempdir().unwrap();
    let (original, file) = (Path::new(ROOT).join("tests/scenarios/timed/lease.txt"), directory.path().join("file"));
    fs::copy(&original, &file).unwrap();
    let run = build_command(&directory, "run - --history file").stdin(File::open(&file).unwrap()).output().unwrap();
    assert_rejected(run.into(), "overwrite an input");
    let appended = File::options().append(true).open(&file).unwrap();
    let run = build_command(&directory, &format!("{FUZZ} file")).stdout(appended).output().unwrap();
    assert_rejected(run.into(), "own output");
    assert_eq!(fs::read(file).unwrap(), fs::read(original).unwrap());
}

#[test]
fn a_dash_or_a_gz_extension_is_rejected_as_an_output_path() {
    let directory = tempfile::tempdir().unwrap();
    assert_rejected(run_splitvote(&directory, &format!("{FUZZ} -")), "give a file");
    assert_rejected(run_splitvote(&directory, &format!("{FUZZ} history.edn.gz")), "uncompressed");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[test]
fn a_report_may_be_written_to_the_directory_that_an_audit_creates() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("rs.json"), r#"{"_id": "rs", "members": [{"_id": 0, "host": "a:1"}]}"#).unwrap();
    let run = run_splitvote(&directory, "audit --config rs.json --runs 1 --save new --report new/audit.html");
    assert!(directory.path().join("new/audit.html").is_file(), "{}", run.stderr);
}

#[test]
fn overwriting_a_file_preserves_its_permissions() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("private");
    File::create(&file).unwrap().set_permissions(Permissions::from_mode(0o600)).unwrap();
    assert_eq!(run_splitvote(&directory, &format!("{FUZZ} private")).code, 0);
    let written = fs::metadata(file).unwrap();
    assert!(written.len() > 0);
    assert_eq!(written.permissions().mode() & 0o777, 0o600);
}
