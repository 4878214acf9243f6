//! The searches that are particular to transactions on several registers: the local search, and the check of each register
//! on its own. A valid order of the transactions is also one of their accesses to any one register, so a register without
//! an order refutes the history.

use crate::Limits;
use crate::linearize::local_search::{self, LocalSearch, NO_VALUE, Transaction};
use crate::linearize::register::{self, Op};
use crate::linearize::{Call, Heuristics, OrderSearch, Refutation};
use itertools::Itertools;

/// One step of a transaction.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Access {
    pub is_write: bool,
    pub register: u32,
    pub value: u32,
}

pub(super) struct RegisterTransactions<'a> {
    pub calls: &'a [Call<Vec<Access>>],
    /// The initial value of each register.
    pub initial: Vec<u32>,
}

/// Returns, for each register of `steps`, the value that they find in it and the value that they leave.
fn merge_steps(steps: &[Access]) -> Transaction {
    let steps = steps.iter().sorted_by_key(|step| step.register).collect_vec();
    let accesses = steps.chunk_by(|left, right| left.register == right.register).map(|steps| local_search::Access {
        register: steps[0].register,
        read: if steps[0].is_write { NO_VALUE } else { steps[0].value },
        write: steps.iter().rfind(|step| step.is_write).map_or(NO_VALUE, |step| step.value),
    });
    accesses.collect()
}

impl Heuristics for RegisterTransactions<'_> {
    fn create_search(&self, until: u64) -> Option<Box<dyn OrderSearch + '_>> {
        let calls = self.calls.iter().map(|call| call.with_op(merge_steps(&call.op)));
        Some(Box::new(LocalSearch::new(calls.collect(), &self.initial, None, until)))
    }

    fn find_refutation(&self, limits: &Limits) -> Option<Refutation> {
        let mut projections = vec![(Vec::new(), Vec::new(), foldhash::HashMap::default()); self.initial.len()];
        for (call_index, call) in self.calls.iter().enumerate() {
            for local_search::Access { register, read, write } in merge_steps(&call.op) {
                let (calls, call_indexes, value_ids) = &mut projections[register as usize];
                let mut renumber = |value: u32| match value_ids.len() as u32 + 1 {
                    _ if value == self.initial[register as usize] => 0,
                    next_id => *value_ids.entry(value).or_insert(next_id),
                };
                calls.push(call.with_op(match (read, write) {
                    (NO_VALUE, _) => Op::Write(renumber(write)),
                    (_, NO_VALUE) => Op::Read(renumber(read)),
                    _ => Op::Cas(renumber(read), renumber(write)),
                }));
                call_indexes.push(call_index);
            }
        }
        let refutations = projections.iter().filter_map(|(calls, call_indexes, _)| {
            let Refutation { culprit, witness } = register::find_refutation(calls, limits)?;
            let witness = witness.into_iter().map(|index| call_indexes[index]).collect();
            Some(Refutation { culprit: call_indexes[culprit], witness })
        });
        refutations.min_by_key(|refutation| self.calls[refutation.culprit].returned)
    }
}
