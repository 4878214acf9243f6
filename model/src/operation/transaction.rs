//! A client's transaction on lists.

use itertools::Itertools;
use smallvec::SmallVec;
use splitvote_histories::Datum;
use std::fmt;

/// The elements of one list, in the order of their appends. A document that does not exist is an empty list.
pub type List = SmallVec<u8, 16>;

/// One statement of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Statement {
    /// The list's key.
    pub key: u32,
    /// The element to append, which is at least 1, or `None` for a read of the list.
    pub element: Option<u8>,
}

/// The statements of one transaction. Each is packed into a word, so that an operation needs no allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Transaction([u32; Transaction::MAX_STATEMENTS]);

/// The word of an unused slot. No statement has it, as its key would be `KEY_LIMIT`.
const UNUSED: u32 = u32::MAX;

/// The exclusive upper limit on the key of a packed statement.
const KEY_LIMIT: u32 = UNUSED >> u8::BITS;

impl Transaction {
    /// The maximum number of statements, which is the default of Jepsen's list-append workload.
    pub const MAX_STATEMENTS: usize = 4;

    /// Creates a transaction of `statements`. Returns `None` if there is none or too many, if an element is 0, or if a
    /// key does not fit in 24 bits.
    pub fn new(statements: impl IntoIterator<Item = Statement>) -> Option<Self> {
        let mut words = [UNUSED; Self::MAX_STATEMENTS];
        for (index, Statement { key, element }) in statements.into_iter().enumerate() {
            let word = words.get_mut(index).filter(|_| key < KEY_LIMIT && element != Some(0))?;
            *word = key << u8::BITS | u32::from(element.unwrap_or(0));
        }
        (words[0] != UNUSED).then_some(Transaction(words))
    }

    /// Creates a transaction that only reads the list with `key`.
    ///
    /// # Panics
    ///
    /// If `key` does not fit in 24 bits.
    pub fn from_read(key: u32) -> Self {
        Transaction::new([Statement { key, element: None }]).expect("the key must fit in 24 bits")
    }

    /// Iterates over the statements in order.
    #[inline]
    pub fn iter_statements(self) -> impl Iterator<Item = Statement> + Clone {
        let words = self.0.into_iter().take_while(|&word| word != UNUSED);
        words.map(|word| Statement { key: word >> u8::BITS, element: Some(word as u8).filter(|&element| element > 0) })
    }

    /// Iterates over `(key, element)` of each append.
    pub fn iter_appends(self) -> impl Iterator<Item = (u32, u8)> {
        self.iter_statements().filter_map(|Statement { key, element }| Some((key, element?)))
    }

    /// Calls `write` with the transaction's Jepsen `:value`. `lists` has each statement's list after it, or is empty.
    pub(super) fn with_value<T>(self, lists: &[List], write: impl FnOnce(Datum) -> T) -> T {
        let to_data = |(statement, list): (Statement, &List)| {
            let elements = list.iter().filter(|_| statement.element.is_none());
            elements.map(|&element| Datum::Int(element.into())).collect()
        };
        let results: SmallVec<Vec<_>, 4> = self.iter_statements().zip(lists).map(to_data).collect();
        let steps = self.iter_statements().enumerate().map(|(index, Statement { key, element })| match element {
            Some(element) => [Datum::Name("append"), Datum::Int(key.into()), Datum::Int(element.into())],
            None => {
                let result = results.get(index).map_or(Datum::Nil, |list| Datum::List(list));
                [Datum::Name("r"), Datum::Int(key.into()), result]
            }
        });
        let steps: SmallVec<_, 4> = steps.collect();
        write(Datum::List(&steps.iter().map(|step| Datum::List(step)).collect::<SmallVec<_, 4>>()))
    }
}

/// Explains the first read among `statements` that does not return what the transaction's previous statement on that
/// key left. `lists` has each statement's list after it.
pub(crate) fn explain_unrepeatable_read(
    statements: impl Iterator<Item = Statement> + Clone,
    lists: &[List],
) -> Option<String> {
    let results = statements.zip(lists);
    results.clone().enumerate().find_map(|(index, (Statement { key, element }, actual))| {
        let (_, previous) = results.clone().take(index).filter(|(earlier, _)| earlier.key == key).last()?;
        (element.is_none() && actual != previous).then(|| {
            format!("read {actual:?} from key {key}, which held {previous:?} after its previous statement on that key")
        })
    })
}

/// Formats the statement as a timed script writes it.
impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.element {
            Some(element) => write!(f, "append {} {element}", self.key),
            None => write!(f, "read {}", self.key),
        }
    }
}

impl fmt::Display for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.iter_statements().format("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const READ: Statement = Statement { key: 7, element: None };
    const APPEND: Statement = Statement { key: KEY_LIMIT - 1, element: Some(u8::MAX) };

    #[test]
    fn packing_keeps_every_statement_or_rejects_the_transaction() {
        let statements = [APPEND, READ, READ, APPEND];
        assert_eq!(Transaction::new(statements).unwrap().iter_statements().collect_vec(), statements);
        let (large_key, zero) = (Statement { key: KEY_LIMIT, ..APPEND }, Statement { element: Some(0), ..READ });
        for invalid in [&[][..], &[READ; 5], &[large_key], &[READ, zero]] {
            assert_eq!(Transaction::new(invalid.iter().copied()), None, "{invalid:?}");
        }
    }

    #[test]
    fn a_read_must_return_what_the_previous_statement_on_its_key_left() {
        let statements = [READ, Statement { element: Some(2), ..READ }, APPEND, READ];
        let explain = |last: &[u8]| {
            explain_unrepeatable_read(statements.into_iter(), &[&[1][..], &[1, 2], &[255], last].map(List::from))
        };
        assert_eq!(explain(&[1, 2]), None);
        assert!(explain(&[1]).unwrap().starts_with("read [1] from key 7, which held [1, 2]"));
    }
}
