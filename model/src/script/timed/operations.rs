//! Parses and formats a client's operation and its options in a timed script.

use super::literals;
use super::literals::{DurationLiteral, parse_key, parse_time};
use crate::config::topology::MemberKind;
use crate::operation::{Statement, Transaction};
use crate::script::SyntaxError;
use crate::script::syntax::values::{parse_flag, parse_in_range, parse_number, parse_variant};
use crate::simulation::{ClientCall, Cluster, Operation, Workload};
use itertools::Itertools;
use splitvote_checker::simulation::{MILLISECOND, Micros};
use std::sync::Arc;

const OPTION_USAGE: &str = "w N, w majority, journal BOOL, wtimeout TIME, read-concern LEVEL, from MODE, tags TAGS, \
                       max-staleness TIME, retries BOOL, on MEMBER, pick N, timeout TIME, interval TIME";

/// Parses statements that are separated by semicolons, such as `read 1; append 2 7`.
fn parse_transaction(text: &str) -> Result<Transaction, SyntaxError> {
    let usage = || {
        SyntaxError::Grammar(format!(
            "the list-append workload's operation is 1 to {} statements, separated by semicolons: read KEY, append KEY ELEMENT",
            Transaction::MAX_STATEMENTS
        ))
    };
    let statements = text.split(';').map(|statement| match statement.split_whitespace().collect_vec()[..] {
        ["read", key] => Ok(Statement { key: parse_key(key)?, element: None }),
        ["append", key, element] => {
            Ok(Statement { key: parse_key(key)?, element: Some(parse_in_range("the element", element, 1, u8::MAX)?) })
        }
        _ => Err(usage()),
    });
    Transaction::new(statements.collect::<Result<Vec<_>, _>>()?).ok_or_else(usage)
}

pub(super) fn parse_operation(text: &str, cluster: &Cluster) -> Result<Operation, SyntaxError> {
    // A comma within a set of tags has no space after it.
    let mut clauses = text.split(", ").map(|clause| clause.split_whitespace().collect_vec());
    let call = match (cluster.workload, &clauses.next().unwrap_or_default()[..]) {
        (Workload::Register | Workload::Causal, ["read", key_token]) => ClientCall::Read { key: parse_key(key_token)? },
        (Workload::Register | Workload::Causal, ["write", key_token, value]) => {
            ClientCall::Write { key: parse_key(key_token)?, value: parse_number("the value", value)? }
        }
        (Workload::Register, ["cas", key_token, old, new]) => ClientCall::Cas {
            key: parse_key(key_token)?,
            old: parse_number("the old value", old)?,
            new: parse_number("the new value", new)?,
        },
        (Workload::Register, ["delete", key_token]) => ClientCall::Delete { key: parse_key(key_token)? },
        (Workload::Register, _) => {
            return Err(SyntaxError::Grammar(
                "the register workload's operations are: read KEY, write KEY VALUE, cas KEY OLD NEW, delete KEY".into(),
            ));
        }
        (Workload::Causal, _) => {
            return Err(SyntaxError::Grammar("the causal workload's operations are: read KEY, write KEY VALUE".into()));
        }
        (Workload::ListAppend, tokens) => ClientCall::Transaction(parse_transaction(&tokens.join(" "))?),
        (Workload::Set, ["add", element]) => ClientCall::Add { element: parse_key(element)? },
        (Workload::Set, ["read"]) => ClientCall::ReadAll,
        (Workload::Set, _) => {
            return Err(SyntaxError::Grammar("the set workload's operations are: add ELEMENT, read".into()));
        }
    };
    let (mut operation, mut options) = (Operation::new(call), cluster.build_default_options());
    for clause in clauses {
        match clause[..] {
            ["w", token] => {
                options.concern.copies =
                    token.parse().map_err(|error| SyntaxError::Grammar(format!("w {error}, got {token:?}")))?
            }
            ["journal", token] => options.concern.journal = parse_flag(clause[0], token)?,
            ["wtimeout", token] => options.write_timeout = Some(parse_time(token)?).filter(|&time| time > 0),
            ["read-concern", token] => options.read_concern = parse_variant(clause[0], token)?,
            ["from", token] => {
                options.read_preference = crate::simulation::driver::ReadPreference {
                    mode: parse_variant(clause[0], token)?,
                    ..Default::default()
                }
            }
            ["tags", token] => options.read_preference.tag_sets.push(literals::parse_tags(token)?),
            ["max-staleness", token] => options.read_preference.max_staleness = Some(parse_time(token)?),
            ["retries", token] => options.retries = parse_flag(clause[0], token)?,
            ["on", _] if cluster.sharding.is_some() => {
                return Err(SyntaxError::Grammar(
                    "every request goes through a router; `pick 1` selects the second".into(),
                ));
            }
            ["on", name] => options.direct_member = Some(literals::parse_member(name, cluster)?),
            ["pick", token] => operation.server_choice = parse_number(clause[0], token)?,
            ["interval", token] if cluster.workload == Workload::ListAppend => {
                let millis =
                    parse_time(token)?.div_ceil(MILLISECOND).try_into().ok().filter(|&millis| millis <= 60_000);
                operation.statement_interval_millis =
                    millis.ok_or_else(|| SyntaxError::from_value("interval", "at most 60s", token))?
            }
            ["interval", _] => return Err(SyntaxError::Grammar("interval needs the workload list-append".into())),
            ["timeout", token] => operation.timeout_millis = parse_time(token)?.div_ceil(MILLISECOND) as u32,
            _ => {
                return Err(SyntaxError::Grammar(format!(
                    "{:?} is not an option; after each comma and a space comes one of: {OPTION_USAGE}",
                    clause.join(" ")
                )));
            }
        }
    }
    cluster.validate_options(&options, call.is_read())?;
    if cluster.sharding.is_some()
        && call == ClientCall::ReadAll
        && options.read_concern != cluster.settings.read_concern
    {
        return Err(SyntaxError::Grammar(
            "scatter reads are checked together, so each must use the script's own read-concern".into(),
        ));
    }
    if options.direct_member.is_some_and(|member| cluster.settings.topology.get_kind(member) == MemberKind::Arbiter) {
        return Err(SyntaxError::Grammar("an arbiter has no data to read or write".into()));
    }
    Ok(Operation { options: (options != cluster.build_default_options()).then(|| Arc::new(options)), ..operation })
}

pub(super) fn format_call(call: ClientCall) -> String {
    match call {
        ClientCall::Read { key } => format!("read {key}"),
        ClientCall::Write { key, value } => format!("write {key} {value}"),
        ClientCall::Cas { key, old, new } => format!("cas {key} {old} {new}"),
        ClientCall::Delete { key } => format!("delete {key}"),
        ClientCall::Add { element } => format!("add {element}"),
        ClientCall::ReadAll => "read".into(),
        ClientCall::Transaction(transaction) => transaction.to_string(),
    }
}

/// Formats a clause for each option of `operation` that differs from the default of `cluster`.
pub(super) fn format_options(operation: &Operation, cluster: &Cluster) -> Vec<String> {
    let (defaults, mut clauses) = (cluster.build_default_options(), Vec::new());
    let options = operation.options.as_deref().unwrap_or(&defaults);
    let mut add = |differs: bool, clause: String| clauses.extend(differs.then_some(clause));
    add(options.concern.copies != defaults.concern.copies, format!("w {}", options.concern.copies));
    add(options.concern.journal != defaults.concern.journal, format!("journal {}", options.concern.journal));
    add(
        options.write_timeout != defaults.write_timeout,
        format!("wtimeout {}", DurationLiteral(options.write_timeout.unwrap_or(0))),
    );
    add(options.read_concern != defaults.read_concern, format!("read-concern {}", options.read_concern));
    let (preference, differs) = (&options.read_preference, options.read_preference != defaults.read_preference);
    add(differs, format!("from {}", preference.mode));
    preference.tag_sets.iter().for_each(|set| add(differs, format!("tags {}", literals::format_tags(set))));
    preference.max_staleness.iter().for_each(|&time| add(differs, format!("max-staleness {}", DurationLiteral(time))));
    add(options.retries != defaults.retries, format!("retries {}", options.retries));
    options.direct_member.iter().for_each(|&member| add(true, format!("on {}", cluster.format_actor_name(member))));
    add(operation.server_choice > 0, format!("pick {}", operation.server_choice));
    let interval = DurationLiteral(Micros::from(operation.statement_interval_millis) * MILLISECOND);
    add(interval.0 > 0, format!("interval {interval}"));
    let timeout = DurationLiteral(Micros::from(operation.timeout_millis) * MILLISECOND);
    add(operation.timeout_millis != Operation::DEFAULT_TIMEOUT_MILLIS, format!("timeout {timeout}"));
    clauses
}
