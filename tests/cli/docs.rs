//! Runs every command that the README, the manual or a `--help` shows, in a temporary directory, and
//! asserts its exit status.

use crate::support::{CommandOutput, ROOT, run_splitvote};
use rayon::prelude::*;
use splitvote_shard_keys::sample_data;
use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

/// The page of published findings, whose commands have a test of their own.
const CATALOGUE: &str = "docs/findings.md";

/// Shell code that substitutes for the user's own files and tools.
const PREAMBLE: &str = r#"
ln -s "$ROOT/examples" examples
mkdir -p store/my-test/latest logs .local/share/bash-completion/completions .config/fish/completions
cp examples/rs-conf.json rs.json
cp examples/chunks.jsonl chunks.json
cp examples/stale-read.edn store/my-test/latest/history.edn
cp examples/stale-read.edn history.jsonl
cp examples/stale-read.edn upgrade.jsonl
printf '0 :invoke :add 1\n0 :ok :add 1\n0 :invoke :read nil\n0 :ok :read [1]\n' | gzip > history.jsonl.gz
printf '0 :invoke :write 1\n0 :ok :write 1\n0 :invoke :read nil\n0 :ok :read 1\n' > sessions.edn
echo '{customerId: 7}' > queries.txt
echo '{"t":{"$date":"2027-01-04T15:00:00Z"},"id":21450,"attr":{"term":1}}' > logs/n1.log
mongosh() { case $3 in *rs.conf*) cat examples/rs-conf.json;; *) echo '{defaultWriteConcern: {w: 1}}';; esac; }
mongoexport() { :; }
splitvote() { "$PROGRAM" "$@"; local status=$?; [[ $status == $expected ]] || echo "exit $status, not $expected: $*" >&2; }
"#;

/// Substrings that mark a command for which the docs show a violation. Every other command exits with status 0.
const VIOLATION_MARKERS: [&str; 18] = [
    "fuzz replica-set --workload list-append --consistency serializable",
    "--members PSAN",
    "--with force-reconfig",
    "--with resync",
    "all,force-reconfig",
    "--write-concern 1",
    "--read-concern majority",
    "--mutate",
    "check raft-mongo --members 5 --terms 3 --entries 2",
    "splitvote run ",
    "splitvote audit ",
    "analyze stale.edn",
    "analyze examples/oversold.edn",
    "analyze examples/stale-read.edn",
    "analyze examples/write-skew.edn",
    "analyze store/my-test/latest",
    "analyze history.jsonl",
    "analyze upgrade.jsonl",
];

fn strip_comment(line: &str) -> &str {
    line.split(" #").next().unwrap().trim_end()
}

/// Returns a shell line that sets the expected exit status and runs the command. Campaigns get a fixed seed,
/// and fewer runs where that keeps their verdict. A search without a violation gets small bounds. A command that needs an absent server is only parsed.
fn to_shell_line(line: &str, has_mongod: bool) -> String {
    let line = strip_comment(line).replace(" --time-limit 10m", "").replace("/var/log/mongodb", "logs");
    let is_violation = VIOLATION_MARKERS.iter().any(|marker| line.contains(marker));
    let status = if is_violation { "1" } else { "0" };
    let (options, expected) = match line.strip_prefix("splitvote ").and_then(|rest| rest.split(' ').next()) {
        // A recording with one member and a duration of one second cannot produce the documented verdict. The `record`
        // tests assert the verdicts.
        Some("record") if has_mongod && !line.contains("--uri") && !line.contains("--shards") => {
            (" --duration 1s --members 1", "[013]")
        }
        Some("record" | "conform") => (" --help", "0"),
        Some("check") if is_violation || line.contains("--max-depth") => ("", status),
        Some("check") if line.ends_with("replica-set --liveness") => (" --terms 2 --entries 1", status),
        Some("check") if line.ends_with("sharding --liveness") => (" --keys 1 --migrations 1", status),
        Some("check") if !line.contains("--liveness") && !line.contains("eventually") => (" --max-depth 6", status),
        Some("fuzz") if line.contains("--seed") => ("", status),
        Some("fuzz") => (if is_violation { " --seed 1" } else { " --seed 1 --runs 50" }, status),
        Some("audit") if !line.contains("--runs") => (" --runs 20", status),
        _ => ("", status),
    };
    format!("expected='{expected}'; {line}{options}")
}

/// Returns the lines of the `sh` blocks of `page`, and the commands with options in its prose.
fn extract_commands(page: &str) -> Vec<String> {
    let blocks = page.split("```sh\n").skip(1).flat_map(|rest| rest.split("```").next().unwrap().lines());
    let sentences =
        page.split('`').filter(|code| code.starts_with("splitvote ") && code.contains(" --") && !code.contains("FILE"));
    let all =
        blocks.chain(sentences).map(|line| line.replace("cargo run --release --no-default-features --", "splitvote"));
    all.filter(|line| line.contains("splitvote ") || line.starts_with("mongosh ")).collect()
}

/// Returns the `--help` commands of this command and its subcommands, with their examples.
fn list_help_commands(arguments: &str) -> Vec<(String, Vec<String>)> {
    let help = run_splitvote(ROOT, &format!("{arguments} --help")).stdout;
    let (_, examples) = help.split_once("\nExample").unwrap_or_else(|| panic!("`{arguments} --help` has no example"));
    let listed = help.split("\nCommands:\n").skip(1).flat_map(|rest| rest.lines().take_while(|line| !line.is_empty()));
    let below = listed.filter_map(|line| line.split_whitespace().next()).filter(|&name| name != "help");
    let own = (format!("{arguments} --help"), examples.lines().skip(1).map(|line| line.trim().into()).collect());
    below.flat_map(|name| list_help_commands(&format!("{arguments} {name}"))).chain([own]).collect()
}

#[test]
fn every_command_that_is_shown_gives_its_documented_verdict() {
    let has_mongod = Command::new("mongod").arg("--version").output().is_ok();
    if !has_mongod {
        _ = writeln!(std::io::stderr(), "skipped, as there is no mongod on PATH: running the manual's recordings");
    }
    let pages = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages
        .chain([Path::new(ROOT).join("README.md")])
        .filter(|path| path.extension().unwrap() == "md" && !path.ends_with(CATALOGUE));
    let mut sources = list_help_commands("");
    sources
        .extend(pages.map(|path| (path.display().to_string(), extract_commands(&fs::read_to_string(path).unwrap()))));
    assert!(sources.iter().map(|(_, commands)| commands.len()).sum::<usize>() > 70);

    // A search that writes no file has the same result on every page, so it runs only once.
    let mut searches = HashSet::new();
    for (_, commands) in &mut sources {
        commands.retain(|line| {
            !line.starts_with("splitvote check ")
                || line.contains("--save")
                || searches.insert(strip_comment(line).to_owned())
        });
    }

    sources.par_iter().with_max_len(1).for_each(|(source, commands)| {
        let (directory, lines) =
            (tempfile::tempdir().unwrap(), commands.iter().map(|line| to_shell_line(line, has_mongod)));
        fs::write(
            directory.path().join("orders.bson"),
            Vec::from_iter(sample_data::generate_orders(500).flat_map(|one| one.into_bytes())),
        )
        .unwrap();
        let mut shell = Command::new("bash");
        shell.args(["-c", &format!("{PREAMBLE}{}", Vec::from_iter(lines).join("\n"))]).current_dir(&directory);
        shell
            .env("ROOT", ROOT)
            .env("PROGRAM", env!("CARGO_BIN_EXE_splitvote"))
            .env("HOME", directory.path())
            .env("TMPDIR", directory.path());
        let run = CommandOutput::from(shell.output().unwrap());
        assert_eq!(run.stderr, "", "{source}");
    });
}

#[test]
fn every_command_of_the_catalogue_violates_its_listed_property() {
    let page = fs::read_to_string(Path::new(ROOT).join(CATALOGUE)).unwrap();
    let rows = Vec::from_iter(page.lines().filter_map(|line| line.split_once("| `splitvote ")?.1.split_once("` | `")));
    assert!(rows.len() >= 24 && rows.len() == page.matches("`splitvote ").count());
    rows.par_iter().with_max_len(1).for_each(|(arguments, rest)| {
        let (result, expected) =
            (run_splitvote(ROOT, &format!("{arguments} --json")).parse_json(), rest.split('`').next());
        assert_eq!(result["violation"]["property"].as_str(), expected, "{arguments}");
        assert_ne!(result["violation"]["needs_mutations"], false, "{arguments}");
    });
}
