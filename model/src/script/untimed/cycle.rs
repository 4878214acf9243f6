//! A script's `cycle` and `repeat` lines, which enclose the steps that repeat forever.

use crate::liveness::LivenessProperty;
use crate::script::{Line, ScriptError, Violation};
use splitvote_checker::liveness::{CycleError, Liveness, ObservedState};

pub(crate) const CYCLE: &str = "cycle";
pub(crate) const REPEAT: &str = "repeat";

/// Returns whether `lines` have a cycle. Fails unless that is one `cycle` and one later `repeat`, which no step follows.
pub(super) fn validate_cycle(lines: &[Line]) -> Result<bool, ScriptError> {
    let mut expected = [CYCLE, REPEAT].into_iter().peekable();
    for line in lines.iter().filter(|line| line.split_keyword().0 != "expect") {
        let is_marker = [CYCLE, REPEAT].contains(&line.split_keyword().0);
        match expected.peek() {
            None => return Err(line.build_error("only expectations may follow `repeat`")),
            Some(&marker) if line.text == marker => drop(expected.next()),
            Some(marker) if is_marker => {
                return Err(line.build_error(format!("expected a step, or the line `{marker}`")));
            }
            Some(_) => {}
        }
    }
    match (expected.next(), lines.iter().find(|line| line.text == CYCLE)) {
        (Some(_), Some(line)) => Err(line.build_error("`cycle` needs a later line `repeat`")),
        (_, line) => Ok(line.is_some()),
    }
}

/// Confirms that `behaviour` repeats fairly from the step with index `cycle_start`, and returns the violations of
/// `liveness`. `describe_violation` explains why the last state does not satisfy a property.
pub(super) fn find_violations<State: PartialEq>(
    liveness: &Liveness<State>,
    behaviour: &[ObservedState<State>],
    cycle_start: usize,
    describe_violation: impl Fn(LivenessProperty) -> Option<String>,
) -> Result<Vec<Violation>, CycleError> {
    let step = behaviour.len() - 1;
    let ending = match step - cycle_start {
        0 => "No fair action is enabled, so this state can last forever.".into(),
        1 => format!("Step {step} repeats forever, and that is fair."),
        _ => format!("Steps {} to {step} repeat forever, and that is fair.", cycle_start + 1),
    };
    let violations = liveness.check_lasso(behaviour, cycle_start)?.into_iter().map(|property| {
        let cause = property.parse().ok().and_then(&describe_violation);
        Violation {
            property,
            step,
            explanation: format!("{} {ending}", cause.unwrap_or_default()),
            cycle_start: Some(cycle_start),
        }
    });
    Ok(violations.collect())
}
