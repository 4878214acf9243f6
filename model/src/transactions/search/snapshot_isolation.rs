//! Decides snapshot isolation for a few committed transactions, by trying every commit order and every snapshot.

use crate::operation::{List, Statement};
use smallvec::SmallVec;

/// A committed transaction: its statements, and the list after each.
pub(super) type CommittedTransaction<'a> = (&'a [Statement], &'a [List]);

/// Returns whether `transactions` have a commit order that leaves each key with its list in `final_lists`, and in
/// which each transaction sees a prefix that includes every earlier writer of a key that it writes.
pub(super) fn has_valid_order(transactions: &[CommittedTransaction], final_lists: &[List]) -> bool {
    extend_order(&mut transactions.into(), 0, final_lists)
}

/// Tries each of the transactions from index `ordered_count` as the next in `order`.
fn extend_order(order: &mut SmallVec<CommittedTransaction, 8>, ordered_count: usize, final_lists: &[List]) -> bool {
    if ordered_count == order.len() {
        return (0..).zip(final_lists).all(|(key, list)| iter_elements(order, key).eq(list.iter().copied()));
    }
    (ordered_count..order.len()).any(|index| {
        order.swap(ordered_count, index);
        let is_valid = has_valid_snapshot(order[ordered_count], &order[..ordered_count])
            && extend_order(order, ordered_count + 1, final_lists);
        order.swap(ordered_count, index);
        is_valid
    })
}

/// Returns whether some prefix of `earlier` explains the results of the transaction, and omits no conflicting write.
fn has_valid_snapshot((statements, lists): CommittedTransaction, earlier: &[CommittedTransaction]) -> bool {
    (0..=earlier.len()).rev().any(|visible_count| {
        let (visible, concurrent) = earlier.split_at(visible_count);
        statements.iter().zip(lists).enumerate().all(|(index, (&Statement { key, element }, list))| {
            let own = [(&statements[..=index], lists)];
            iter_elements(visible, key).chain(iter_elements(&own, key)).eq(list.iter().copied())
                && (element.is_none() || iter_elements(concurrent, key).next().is_none())
        })
    })
}

/// Iterates over the elements that `transactions` append to `key`, in order.
fn iter_elements(transactions: &[CommittedTransaction], key: u32) -> impl Iterator<Item = u8> {
    let statements = transactions.iter().flat_map(|(statements, _)| statements.iter());
    statements.filter(move |statement| statement.key == key).filter_map(|statement| statement.element)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operation::{ClientCall, OperationResult, Transaction};
    use rand::{RngExt, SeedableRng};
    use splitvote_checker::fuzz::Random;
    use splitvote_histories::{Consistency, Model, Notation, Outcome, Recorder, Settings, Verdict, analyze};

    /// A transaction's statements, and the list that each one saw.
    type Execution = (Vec<Statement>, Vec<List>);

    /// Runs three transactions of two statements in order. Each reads each of two keys from a random earlier state, and
    /// appends to the newest list. Returns `(transactions, final_lists)`.
    fn generate_execution(rng: &mut Random) -> (Vec<Execution>, [List; 2]) {
        let (mut states, mut transactions) = (vec![[List::new(), List::new()]], Vec::new());
        for session in 1..=3 {
            let mut view = [0, 1].map(|key| states[rng.random_range(0..states.len())][key].clone());
            let (mut next, mut statements, mut lists) = (states[states.len() - 1].clone(), Vec::new(), Vec::new());
            for index in 1..=2 {
                let (key, element) = (rng.random_range(0..2), rng.random_bool(0.5).then_some(session * 10 + index));
                view[key].extend(element);
                next[key].extend(element);
                statements.push(Statement { key: key as u32, element });
                lists.push(view[key].clone());
            }
            states.push(next);
            transactions.push((statements, lists));
        }
        (transactions, states.pop().unwrap())
    }

    /// Returns the analyser's verdict. An append is followed by a read, since only that shows its list in a history.
    fn analyze_execution(transactions: &[CommittedTransaction], final_lists: &[List]) -> Verdict {
        let (mut recorder, final_reads) =
            (Recorder::new(Notation::Json), [0, 1].map(|key| Statement { key, element: None }));
        for (process, &(statements, lists)) in (0..).zip(transactions.iter().chain([&(&final_reads[..], final_lists)]))
        {
            let steps = statements.iter().zip(lists).flat_map(|(&statement, list)| {
                let read = (Statement { element: None, ..statement }, list.clone());
                statement.element.map(|_| (statement, list.clone())).into_iter().chain([read])
            });
            let (statements, lists): (Vec<_>, Vec<_>) = steps.unzip();
            let call = ClientCall::Transaction(Transaction::new(statements).unwrap());
            let invocation = call.with_value(None, |value| recorder.invoke(0, process, "txn", value));
            let result = OperationResult::Lists(lists.into());
            call.with_value(Some(&result), |value| recorder.complete(0, invocation, Outcome::Ok, value, &[]));
        }
        let (model, consistency) = (Some(Model::ListAppend), Some(Consistency::SnapshotIsolation));
        analyze(recorder.history(), &Settings { model, consistency, ..Settings::default() }).unwrap().verdict
    }

    #[test]
    fn the_search_of_orders_agrees_with_the_history_analyser() {
        let (mut rng, mut valid_count) = (Random::seed_from_u64(1), 0);
        for _ in 0..1000 {
            let (owned, final_lists) = generate_execution(&mut rng);
            let transactions: Vec<_> = owned.iter().map(|(statements, lists)| (&statements[..], &lists[..])).collect();
            let is_valid = has_valid_order(&transactions, &final_lists);
            assert_eq!(is_valid, analyze_execution(&transactions, &final_lists) != Verdict::Invalid, "{owned:?}");
            valid_count += u32::from(is_valid);
        }
        assert!((200..800).contains(&valid_count), "{valid_count}");
    }
}
