//! Tests `analyze --model-file`.

use crate::support::{CommandOutput, ROOT, run_splitvote};
use std::fs;

const WRITE_THEN_READ: &str = "0 :invoke :write 1\n0 :ok :write 1\n0 :invoke :read nil\n0 :ok :read 1\n";

fn run_script(script: &str, history: &str, options: &str) -> CommandOutput {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("model.lua"), script).unwrap();
    fs::write(directory.path().join("history.txt"), history).unwrap();
    run_splitvote(&directory, &format!("analyze history.txt --model-file model.lua {options}"))
}

#[test]
fn the_example_is_violated_unless_the_initial_stock_suffices() {
    let command = "analyze examples/oversold.edn --model-file examples/inventory.lua --json";
    let result = run_splitvote(ROOT, command).parse_json();
    assert_eq!(result["verdict"], "invalid");
    assert!(result["anomalies"][0]["lines"].as_array().unwrap().contains(&6.into()), "{result}");
    assert_eq!(run_splitvote(ROOT, &format!("{command} --initial 1")).code, 0);
}

#[test]
fn a_step_may_return_several_states_and_keys_are_checked_separately() {
    // A write may be dropped.
    let script = "initial = {value = 0}
        function step(state, op)
          if op.f == 'write' then return state, {value = op.input} end
          return equal(state, {value = op.output}) and state
        end";
    let build_history = |reads: [(u8, u8); 2]| {
        let format_read = |(key, value)| format!("0 :invoke :read [{key} nil]\n0 :ok :read [{key} {value}]\n");
        format!("0 :invoke :write [7 1]\n0 :ok :write [7 1]\n{}", reads.map(format_read).concat())
    };
    for (reads, code) in [([(7, 0), (7, 0)], 0), ([(7, 1), (8, 0)], 0), ([(7, 1), (7, 0)], 1), ([(7, 1), (8, 1)], 1)] {
        let run = run_script(script, &build_history(reads), "--independent");
        assert_eq!(run.code, code, "{reads:?}: {}{}", run.stdout, run.stderr);
    }
}

#[test]
fn a_faulty_script_is_bad_input_and_never_a_verdict() {
    let build_script = |body: &str| format!("initial = 0\nfunction step(state, op)\n{body}\nend");
    let cases = [
        (build_script("return state +"), "model.lua:4:"),
        (build_script("return state + op.missing"), "model.lua:3:"),
        (build_script("while true do end"), "instructions"),
        (build_script("return io.open('history.txt')"), "'io'"),
        (build_script("return os.time()"), "'os'"),
        (build_script("return require('socket')"), "'require'"),
        (build_script("return load('return 1')()"), "'load'"),
        (build_script("return string.rep('x', 1 << 30)"), "memory"),
        (build_script("local cycle = {} cycle[1] = cycle return cycle"), "nested"),
        (build_script("return step"), "function"),
        (build_script("return op.f == 'write' and 1 or error('no reads')"), "model.lua:3: no reads"),
        (build_script("return nil, 'message'"), "only states"),
        (build_script("count = (count or 0) + 1 return count <= 2 and count"), "two results"),
        ("initial = 0".into(), "step(state, op)"),
        ("function step(state) return state end".into(), "`initial`"),
    ];
    for (script, expected) in cases {
        let run = run_script(&script, WRITE_THEN_READ, "");
        assert!(run.code == 2 && run.stderr.contains(expected), "{script}\n{}{}", run.stdout, run.stderr);
    }
}
