//! Checks a bank. Transfers move money between a fixed set of accounts, so every read of all
//! balances has the same total and the same accounts.

use crate::history::parse::entry::Function;
use crate::key_history::{KeyHistory, KeyResult};
use crate::{Anomaly, AnomalyKind, Error, Operation, Outcome, Value};
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use rayon::prelude::*;
use std::hash::Hash;
use std::sync::Arc;

/// A summary of a map of accounts to balances, or of a list of balances.
struct Balances {
    total: i128,
    lowest: i64,
    /// Whether a balance is nil, or there are no accounts.
    has_nil: bool,
    /// The normalized account names, sorted and including duplicates. For a list of balances, the names are the
    /// indexes.
    accounts: Arc<[Value]>,
    is_list: bool,
}

struct BalanceRead<'a> {
    operation: &'a Operation,
    balances: Balances,
}

/// Normalizes an account name. JSON object keys are strings, so `"1"` names account `1` and `"x"` names account `:x`.
fn normalize_account(name: &Value) -> Value {
    name.name().map_or_else(|| name.clone(), |text| text.parse().map_or_else(|_| Value::Text(text.into()), Value::Int))
}

impl Balances {
    /// Parses the balances in `value`, or returns `None` unless every balance is an integer or nil. Consecutive reads
    /// with the same accounts share one list through `previous_accounts`.
    fn parse_balances(value: &Value, previous_accounts: &mut Arc<[Value]>) -> Option<Balances> {
        let (mut accounts, balances): (Vec<_>, Vec<_>) = match value {
            Value::Map(entries) => entries.iter().map(|(name, balance)| (normalize_account(name), balance)).unzip(),
            Value::List(balances) => (0..).map(Value::Int).zip(balances).unzip(),
            _ => return None,
        };
        accounts.sort_unstable();
        if **previous_accounts != accounts {
            *previous_accounts = accounts.into();
        }
        let mut summary = Balances {
            total: 0,
            lowest: 0,
            has_nil: balances.is_empty(),
            accounts: previous_accounts.clone(),
            is_list: matches!(value, Value::List(_)),
        };
        for balance in balances {
            match *balance {
                Value::Int(amount) => {
                    summary.total += i128::from(amount);
                    summary.lowest = summary.lowest.min(amount);
                }
                Value::Nil => summary.has_nil = true,
                _ => return None,
            }
        }
        Some(summary)
    }
}

/// The value that every read must return, and a description of its source for messages.
struct ExpectedValue<T> {
    value: T,
    source: &'static str,
}

struct BankChecker<'a> {
    key: &'a KeyHistory<'a>,
    reads: Vec<BalanceRead<'a>>,
}

pub(crate) fn check_bank(key: &KeyHistory) -> Result<KeyResult, Error> {
    let checker = BankChecker::new(key)?;
    let (initial_total, initial_accounts) = match &key.settings.initial {
        None => (None, None),
        Some(Value::Int(total)) => (Some(i128::from(*total)), None),
        Some(value) => {
            let balances = Balances::parse_balances(value, &mut Arc::default())
                .ok_or_else(|| Error::from_initial_value("a bank", "its total or its balances", value))?;
            // A list has no account names to compare with the keys of a map.
            let is_comparable = checker.reads.iter().all(|read| read.balances.is_list == balances.is_list);
            (Some(balances.total), is_comparable.then_some(balances.accounts))
        }
    };
    let are_accounts_given = initial_accounts.is_some();
    let total = checker.infer_expected(initial_total, |balances| balances.total);
    let accounts = checker.infer_expected(initial_accounts, |balances| balances.accounts.clone());
    // A database may create an account with the first transfer to it, unless the user listed the accounts.
    let created_accounts =
        if are_accounts_given { HashMap::default() } else { checker.find_created_accounts(&accounts.value) };
    let creations = created_accounts.iter().map(|(account, &offset)| (offset, account)).sorted().collect_vec();

    let is_expected = |account: &Value| accounts.value.binary_search(account).is_ok();
    let anomalies = [
        checker.find_anomaly(AnomalyKind::MissingBalance, None, |BalanceRead { operation, balances }| {
            if balances.has_nil {
                return Some("has a nil balance, or no accounts".into());
            }
            let is_missing = |account: &Value| balances.accounts.binary_search(account).is_err();
            if let Some(missing) = accounts.value.iter().find(|account| is_missing(account)) {
                return Some(format!("lacks account {}, which {}", missing.format_label(), accounts.source));
            }
            let mut earlier_creations = creations.iter().take_while(|&&(offset, _)| offset < operation.offsets[0]);
            let &(offset, missing) = earlier_creations.find(|(_, account)| is_missing(account))?;
            let line = key.history.get_line_number(offset);
            Some(format!("lacks account {}, which the operation on line {line} shows to exist", missing.format_label()))
        }),
        checker.find_anomaly(AnomalyKind::UnexpectedAccount, None, |BalanceRead { balances, .. }| {
            let foreign = balances
                .accounts
                .iter()
                .find(|account| !is_expected(account) && !created_accounts.contains_key(account))?;
            Some(format!("has account {}, which is not among those that {}", foreign.format_label(), accounts.source))
        }),
        checker.find_anomaly(AnomalyKind::DuplicateAccount, None, |BalanceRead { balances, .. }| {
            let [repeated, _] = balances.accounts.array_windows().find(|[left, right]| left == right)?;
            Some(format!("has account {} more than once", repeated.format_label()))
        }),
        checker.find_anomaly(
            AnomalyKind::WrongTotal,
            checker.reads.iter().find(|read| read.balances.total == total.value),
            |BalanceRead { balances, .. }| {
                (balances.total != total.value)
                    .then(|| format!("adds up to {}, but {} {}", balances.total, total.source, total.value))
            },
        ),
        checker.find_anomaly(AnomalyKind::NegativeBalance, None, |BalanceRead { balances, .. }| {
            (balances.lowest < 0 && !key.settings.allow_negative)
                .then(|| format!("has a balance of {}, which only --allow-negative permits", balances.lowest))
        }),
    ];
    let mut coverage = key.measure_coverage();
    // Without an initial total, a single read defines the expected total, so it cannot reveal a violation.
    if initial_total.is_none() && checker.reads.len() < 2 {
        (coverage.observed_keys, coverage.observed_writes) = (0, 0);
    }
    let note = (initial_total.is_some() || checker.reads.len() > 1)
        .then(|| format!("The total should be {}, as {}.", total.value, total.source));
    Ok(KeyResult {
        anomalies: anomalies.into_iter().flatten().collect(),
        note,
        coverage: Some(coverage),
        ..KeyResult::default()
    })
}

impl<'a> BankChecker<'a> {
    fn new(key: &'a KeyHistory<'a>) -> Result<Self, Error> {
        let operations =
            key.iter().filter(|operation| operation.function == Function::Read && operation.outcome == Outcome::Ok);
        let reads = operations.collect_vec().into_par_iter().map_init(Arc::default, |previous_accounts, operation| {
            let value = key.get_output(operation)?;
            let balances = Balances::parse_balances(&value, previous_accounts)
                .ok_or_else(|| key.build_type_error(operation, "a map of accounts to integers", &value))?;
            Ok(BalanceRead { operation, balances })
        });
        Ok(BankChecker { key, reads: reads.collect::<Vec<Result<_, Error>>>().into_iter().try_collect()? })
    }

    /// Returns `initial` if it is given, else the `property` of a read that completed before any
    /// transfer began, else its most common value.
    fn infer_expected<T: Default + Eq + Hash>(
        &self,
        initial: Option<T>,
        property: impl Fn(&Balances) -> T,
    ) -> ExpectedValue<T> {
        if let Some(value) = initial {
            return ExpectedValue { value, source: "--initial gives" };
        }
        let first_transfer = self.key.iter().find(|operation| operation.function == Function::Transfer);
        let first_transfer_offset = first_transfer.map_or(0, |transfer| transfer.offsets[0]);
        if let Some(read) = self.reads.iter().find(|read| read.operation.offsets[1] < first_transfer_offset) {
            return ExpectedValue { value: property(&read.balances), source: "a read before any transfer has" };
        }
        let runs = self.reads.iter().map(|read| property(&read.balances)).dedup_with_count().collect_vec();
        let counts = runs.iter().map(|(count, value)| (value, *count)).into_grouping_map().sum();
        let most_common = runs.iter().rev().position_max_by_key(|(_, value)| counts[value]);
        let value = most_common.and_then(|index| runs.into_iter().nth_back(index)).map(|(_, value)| value);
        ExpectedValue { value: value.unwrap_or_default(), source: "the most reads have" }
    }

    /// Returns each account that a transfer and a read name but `initial_accounts` lacks, with the offset of the
    /// first acknowledgement that shows it to exist, or `usize::MAX` if there is none.
    fn find_created_accounts(&self, initial_accounts: &[Value]) -> HashMap<Value, usize> {
        let transfers = self
            .key
            .iter()
            .filter(|operation| operation.function == Function::Transfer && !self.key.has_failed(operation));
        // A list of balances has no names, so the names in transfers need not be its indexes.
        let has_names = self.reads.iter().all(|read| !read.balances.is_list);
        let named_accounts = transfers.collect_vec().into_par_iter().flat_map_iter(|transfer| {
            let value = self.key.get_input(transfer).unwrap_or_default();
            let offset = if has_names && transfer.outcome == Outcome::Ok { transfer.offsets[1] } else { usize::MAX };
            let accounts = ["from", "to"].map(|field| value.get_field(field).map(normalize_account));
            let accounts = accounts.into_iter().flatten().filter(|account| *account != Value::Nil);
            accounts
                .filter(|account| initial_accounts.binary_search(account).is_err())
                .map(move |account| (account, offset))
        });
        let mut created_accounts = HashMap::default();
        for (account, offset) in named_accounts.collect::<Vec<_>>() {
            let first_offset = created_accounts.entry(account).or_insert(offset);
            *first_offset = offset.min(*first_offset);
        }
        let mut read_accounts = HashSet::default();
        for read in self.reads.iter().filter(|read| *read.balances.accounts != *initial_accounts) {
            for account in read.balances.accounts.iter() {
                if let Some(first_offset) = created_accounts.get_mut(account) {
                    *first_offset = read.operation.offsets[1].min(*first_offset);
                    read_accounts.insert(account);
                }
            }
        }
        // Transfers and reads may use different names for the same account.
        created_accounts.retain(|account, _| read_accounts.contains(account));
        created_accounts
    }

    /// Builds one anomaly for all reads in which `describe` reports a violation. The anomaly shows the first such read
    /// together with `correct_read`.
    fn find_anomaly(
        &self,
        kind: AnomalyKind,
        correct_read: Option<&BalanceRead>,
        describe: impl Fn(&BalanceRead) -> Option<String>,
    ) -> Option<Anomaly> {
        let mut faulty_reads = self.reads.iter().filter_map(|read| Some((read, describe(read)?)));
        let (first, description) = faulty_reads.next()?;
        let (line, count) = (self.key.history.get_line_number(first.operation.offsets[1]), 1 + faulty_reads.count());
        let explanation =
            format!("The read on line {line} {description}. Of {} reads, {count} have such a fault.", self.reads.len());
        let operations =
            correct_read.into_iter().chain([first]).map(|read| self.key.build_evidence(read.operation)).collect();
        Some(Anomaly { count, ..Anomaly::new(kind, explanation, operations) })
    }
}
