//! Tests coloured output, closed pipes and shell completions.

use crate::support::{CommandOutput, ROOT, build_command, run_splitvote};
use std::process::Stdio;

#[test]
fn colour_needs_a_terminal_and_no_color_forbids_it() {
    let has_colour = |arguments, variables: &[&str]| {
        let mut command = build_command(ROOT, arguments);
        command.env_clear().envs(variables.iter().map(|name| (name, "1")));
        let run = CommandOutput::from(command.output().unwrap());
        (run.stdout + &run.stderr).contains('\x1b')
    };
    // CLICOLOR_FORCE simulates a terminal.
    for arguments in ["analyze examples/stale-read.edn", "analyze absent", "--help"] {
        let cases: [&[_]; 3] = [&[], &["CLICOLOR_FORCE"], &["CLICOLOR_FORCE", "NO_COLOR"]];
        assert_eq!(cases.map(|variables| has_colour(arguments, variables)), [false, true, false], "{arguments}");
    }
    assert!(!has_colour("analyze examples/stale-read.edn --json", &["CLICOLOR_FORCE"]));
}

#[test]
fn a_closed_pipe_changes_no_exit_status() {
    for (arguments, code) in [
        ("completions bash", 0),
        ("mutations", 0),
        ("--help", 0),
        ("shard key", 0),
        ("fuzz replica-set --runs 1 --seed 1 --json", 0),
        ("run tests/scenarios/figure-2-without-term.txt", 1),
        ("analyze absent", 2),
    ] {
        let closed = || Stdio::from(std::io::pipe().unwrap().1);
        assert_eq!(
            build_command(ROOT, arguments).stdout(closed()).stderr(closed()).status().unwrap().code(),
            Some(code),
            "{arguments}"
        );
    }
}

#[test]
fn bash_completes_a_command_and_a_value() {
    let script = run_splitvote(ROOT, "completions bash").stdout;
    let directory = tempfile::tempdir().unwrap();
    let complete = r#"
        complete_words() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _splitvote "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"; }
        complete_words splitvote ana
        complete_words splitvote fuzz replica-set --read-concern sn"#;
    std::fs::write(directory.path().join("try"), script + complete).unwrap();
    let run =
        CommandOutput::from(std::process::Command::new("bash").arg(directory.path().join("try")).output().unwrap());
    assert_eq!(run.stdout, "analyze\nsnapshot\n", "{}", run.stderr);
}
