//! Runs the built program.

use serde_json::Value;
use std::path::Path;
use std::process::{Command, Output};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct CommandOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> CommandOutput {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        CommandOutput { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl CommandOutput {
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("not one JSON object: {}{}", self.stdout, self.stderr))
    }
}

pub fn build_command(directory: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_splitvote"));
    command.current_dir(directory).args(arguments.split_whitespace());
    command
}

pub fn run_splitvote(directory: impl AsRef<Path>, arguments: &str) -> CommandOutput {
    build_command(directory, arguments).output().unwrap().into()
}

/// Asserts that the program prints what the README's text block after `marker` shows.
pub fn assert_readme_shows(marker: &str, run: &CommandOutput) {
    let readme = std::fs::read_to_string(Path::new(ROOT).join("README.md")).unwrap();
    let shown = readme.split_once(marker).unwrap().1.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(shown.lines().count() > 5);
    // A line may end in a time, which varies.
    for line in shown.lines().filter(|line| line.trim() != "...").map(|line| line.trim_end_matches("0.00 s)")) {
        assert!(run.stdout.lines().any(|printed| printed.starts_with(line)), "{line}\nis not in\n{}", run.stdout);
    }
}
