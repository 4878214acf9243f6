//! Converts the decision of a search for a linearization into a key's result, with its order or its longest prefix.

use crate::key_history::{Calls, KeyHistory, KeyResult};
use crate::linearize::{self, Decision, Sequential, Violation};
use crate::{Anomaly, AnomalyKind, Prefix, RemainingOperation};
use itertools::Itertools;

/// The maximum number of lines in [`Prefix::last_lines`].
const MAX_PREFIX_LINES: usize = 100;

/// The maximum number of operations in [`Prefix::remaining`].
const MAX_REMAINING_OPERATIONS: usize = 24;

/// A search of the `calls` of a `key` under a `model`.
pub(crate) struct KeySearch<'a, M: Sequential> {
    pub key: &'a KeyHistory<'a>,
    pub model: &'a M,
    pub calls: &'a Calls<'a, M::Op>,
    /// Describes the part of a state that matters to an operation, as the object of "the order leaves".
    pub describe_state: &'a dyn Fn(&M::State, &M::Op) -> String,
}

impl<M: Sequential> KeySearch<'_, M> {
    /// Converts `decision` into a result. A violation has no specific kind.
    pub fn convert_decision(&self, decision: Decision) -> KeyResult {
        self.classify_decision(decision, |violation, state| self.explain_violation(violation, state))
    }

    /// Converts `decision` into a result. For a violation, it calls `explain` with the state after the prefix.
    pub fn classify_decision(
        &self,
        decision: Decision,
        explain: impl FnOnce(&Violation, &M::State) -> Anomaly,
    ) -> KeyResult {
        let (history, calls) = (self.key.history, self.calls);
        let get_index = |&index: &usize| {
            history.operations().element_offset(calls.operations[index]).expect("it is one of the history's")
        };
        let violation = match decision {
            Decision::Linearizable(order) => {
                let order = order.iter().map(|index| get_index(index) as u32);
                return KeyResult { order: Some(order.collect()), ..KeyResult::default() };
            }
            Decision::Unknown(stop) => return KeyResult { stop: Some(stop), ..KeyResult::default() },
            Decision::Violated(violation) => violation,
        };
        let (order, end) = (&violation.prefix, calls.operations[violation.prefix_end].offsets[1]);
        let (state, is_longest) =
            (linearize::replay_order(self.model, &calls.calls, order), violation.prefix_end == violation.culprit);
        let prefix = Prefix {
            before_line: history.get_line_number(end),
            is_longest,
            operations: calls.calls.iter().filter(|call| call.get_deadline() < end as u64).count(),
            last_lines: order[order.len().saturating_sub(MAX_PREFIX_LINES)..]
                .iter()
                .map(|&index| history.get_line_number(calls.operations[index].offsets[0]))
                .collect(),
            order: order.iter().map(get_index).collect(),
            remaining: if is_longest { self.explain_remaining(&violation, &state) } else { Vec::new() },
        };
        let anomaly = Anomaly { prefix: Some(prefix), ..explain(&violation, &state) };
        KeyResult { anomalies: vec![anomaly], ..KeyResult::default() }
    }

    /// Explains each call that the prefix omits and that was invoked before the culprit returned, starting with the culprit.
    fn explain_remaining(&self, violation: &Violation, state: &M::State) -> Vec<RemainingOperation> {
        let (history, Calls { calls, operations }) = (self.key.history, self.calls);
        let (culprit, mut is_ordered) = (operations[violation.culprit], vec![false; calls.len()]);
        violation.prefix.iter().for_each(|&index| is_ordered[index] = true);
        let deadline = calls[violation.culprit].get_deadline();
        let pending = (0..calls.len()).filter(|&index| !is_ordered[index] && calls[index].invoked < deadline);
        let explain_call = |index: usize| RemainingOperation {
            offset: operations[index].invoked(),
            line: history.get_line_number(operations[index].offsets[0]),
            explanation: match self.model.step(state, &calls[index].op) {
                None => format!(
                    "It cannot come next, as the prefix leaves {}.",
                    (self.describe_state)(state, &calls[index].op)
                ),
                Some(_) => format!(
                    "It can come next, but then no order gives the {} {} its result.",
                    culprit.function,
                    history.cite_entry(culprit.offsets[1])
                ),
            },
        };
        let get_rank = |&index: &usize| (calls[index].get_deadline(), std::cmp::Reverse(index));
        pending.k_smallest_by_key(MAX_REMAINING_OPERATIONS, get_rank).map(explain_call).collect()
    }

    fn explain_violation(&self, violation: &Violation, state: &M::State) -> Anomaly {
        let build_evidence = |&index: &usize| self.key.build_evidence(self.calls.operations[index]);
        let culprit = build_evidence(&violation.culprit);
        let prefix_remark = match violation.prefix_end == violation.culprit {
            true => format!(
                " One order of those before it leaves {}.",
                (self.describe_state)(state, &self.calls.calls[violation.culprit].op)
            ),
            false => String::new(),
        };
        let explanation = format!(
            "No order of the operations up to line {} gives the {} there its result, {}.{prefix_remark}",
            culprit.completion_line.unwrap_or(culprit.line),
            culprit.f,
            culprit.value,
        );
        Anomaly::new(AnomalyKind::NotLinearizable, explanation, violation.witness.iter().map(build_evidence).collect())
    }
}
