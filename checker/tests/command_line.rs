//! Runs the command line of a small model. The test has no harness, so that it can start itself as that program.

use serde_json::Value;
use splitvote_checker::cli::{self, clap};
use splitvote_checker::protocol::ModelProtocol;
use stateright::{Model, Property};
use std::process::{Command, ExitCode};

/// The environment variable that makes this test act as the model's program.
const PROGRAM_VARIABLE: &str = "RUN_AS_MODEL_PROGRAM";

/// A sum of addends, which must never be `forbidden`.
#[derive(clap::Args)]
struct Sums {
    #[arg(long, value_delimiter = ',', default_value = "2,4")]
    addends: Vec<i32>,
    #[arg(long, allow_negative_numbers = true)]
    forbidden: i32,
}

impl Model for Sums {
    type State = i32;
    type Action = Option<(&'static str, i32)>;

    fn init_states(&self) -> Vec<i32> {
        vec![100, 0]
    }

    fn actions(&self, _: &i32, actions: &mut Vec<Self::Action>) {
        actions.extend(self.addends.iter().map(|&addend| Some(("<b>add", addend))).chain([None]));
    }

    fn next_state(&self, sum: &i32, action: Self::Action) -> Option<i32> {
        Some(sum + action?.1)
    }

    fn within_boundary(&self, sum: &i32) -> bool {
        sum.abs() < 20
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("allowed", |sums, &sum| sum != sums.forbidden),
            Property::sometimes("ten", |_, &sum| sum == 10),
        ]
    }
}

fn main() -> ExitCode {
    if std::env::var_os(PROGRAM_VARIABLE).is_some() {
        return cli::main(ModelProtocol::<Sums>::new);
    }
    let directory = tempfile::tempdir().unwrap();
    let assert_result = |arguments: &str, code: i32, pointer: &str, expected: &str| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(PROGRAM_VARIABLE, "1").current_dir(&directory).args(arguments.split(' ')).arg("--json");
        let output = command.output().unwrap();
        let result: Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{arguments}: {output:?}"));
        let actual = result.pointer(pointer).map(Value::to_string).unwrap_or_default();
        assert!(
            output.status.code() == Some(code) && actual.contains(expected),
            "{arguments}: {:?}, {result}",
            output.status
        );
    };
    assert_result("check --forbidden 13", 0, "/states", "10");
    assert_result("fuzz --forbidden 13 --seed 1", 0, "/runs", "1000");
    assert_result("check --forbidden 13 --addends 4", 3, "/reason", "never reached: ten");
    assert_result("check --forbidden 13 --addends 4 --property allowed", 0, "/verdict", "valid");
    assert_result("check --forbidden 13 --max-depth 3", 0, "/bounds/max_depth", "3");
    for command in ["check", "fuzz --seed 1"] {
        let arguments = format!("{command} --forbidden -13 --addends=-3,-5 --save s.json --report r.html");
        assert_result(&arguments, 1, "/violation/steps/2/changes/0/after", "-13");
        let report = std::fs::read_to_string(directory.path().join("r.html")).unwrap();
        assert!(report.contains("&lt;b&gt;add") && !report.contains("<b>add"));
        assert_result("run s.json", 1, "/steps_taken", "3");
        assert_result("run s.json --forbidden 1 --addends=-3,-5", 0, "/verdict", "valid");
        assert_result("run s.json --forbidden -13 --addends=-3,-5 --property ten", 3, "/reason", "not checked");
        assert_result("run s.json --forbidden -13 --addends=-4", 3, "/departure/step", "1");
    }
    assert_result("check --forbidden 13 --checkpoint d", 0, "/resumed_states", "0");
    assert_result("check --forbidden 13 --checkpoint d", 0, "/resumed_states", "10");
    assert_result("check --forbidden 12 --checkpoint d", 2, "/error", "another model");
    assert_result("check --forbidden 13 --delayed 1", 2, "/error", "--delayed");
    assert_result("check --forbidden 13 --property unknown", 2, "/error", "must be one of");
    assert_result("run r.html", 2, "/error", "r.html: not a script that --save wrote: expected value at line 1");
    ExitCode::SUCCESS
}
