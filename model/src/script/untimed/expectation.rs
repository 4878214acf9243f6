//! A script's `expect` lines.

use crate::config::topology::MemberName;
use crate::replica_set::MemberRole;
use crate::script::syntax::values::parse_number;
use crate::script::{Snapshot, SyntaxError, Violation};
use itertools::Itertools;
use std::fmt;

pub(crate) enum Expectation {
    Member(MemberName, MemberCondition),
    Violation(String),
    NoViolation,
    Witness(String),
    NoWitness(String),
}

#[derive(PartialEq)]
pub(crate) enum MemberCondition {
    Role(MemberRole),
    Term(u32),
    Oplog(Vec<u32>),
    Journaled(u32),
    Committed(u32),
    ConfigVersion(u32),
}

impl Expectation {
    /// Parses the `text` after `expect`. `members` is the model's member count, and `properties` and `witnesses` are
    /// the names that the model defines.
    pub fn parse(text: &str, members: usize, properties: &[&str], witnesses: &[&str]) -> Result<Self, SyntaxError> {
        let parse_name = |name: &str, names: &[&str], noun: &str| match names.contains(&name) {
            true => Ok(name.to_owned()),
            false => Err(SyntaxError::from_value(
                "the name",
                format!("one of this script's {noun} ({})", names.join(", ")),
                name,
            )),
        };
        let usage = "expect must be followed by `violation NAME`, `no violation`, `witness NAME`, `no witness NAME`, or a member and \
                     its role, `term N`, `oplog TERMS`, `oplog empty`, `journaled N`, `committed N` or `config-version N`";
        Ok(match text.split(' ').collect_vec()[..] {
            ["no", "violation"] => Expectation::NoViolation,
            ["violation", "panic"] => Expectation::Violation("panic".into()),
            ["violation", name] => Expectation::Violation(parse_name(name, properties, "properties")?),
            ["no", "witness", name] => Expectation::NoWitness(parse_name(name, witnesses, "witnesses")?),
            ["witness", name] => Expectation::Witness(parse_name(name, witnesses, "witnesses")?),
            _ if members == 0 => {
                return Err(SyntaxError::Grammar(
                    "expect must be followed by `[no] violation [NAME]` or `[no] witness NAME`".into(),
                ));
            }
            [member, ref condition @ ..] if !condition.is_empty() => Expectation::Member(
                MemberName(MemberName::parse_id(member, members)?),
                match *condition {
                    ["term", term] => MemberCondition::Term(parse_number("term", term)?),
                    ["oplog", "empty"] => MemberCondition::Oplog(Vec::new()),
                    ["oplog", _, ..] => MemberCondition::Oplog(
                        condition[1..].iter().map(|term| parse_number("term", term)).try_collect()?,
                    ),
                    ["journaled", index] => MemberCondition::Journaled(parse_number(condition[0], index)?),
                    ["committed", index] => MemberCondition::Committed(parse_number(condition[0], index)?),
                    ["config-version", version] => MemberCondition::ConfigVersion(parse_number(condition[0], version)?),
                    [role] => MemberCondition::Role(role.parse().map_err(|_| SyntaxError::Grammar(usage.into()))?),
                    _ => return Err(SyntaxError::Grammar(usage.into())),
                },
            ),
            _ => return Err(SyntaxError::Grammar(usage.into())),
        })
    }

    /// Returns a message with the expected and actual values if the expectation is not met.
    pub fn describe_mismatch(
        &self,
        members: &[Snapshot],
        violations: &[Violation],
        witnesses: &[&str],
    ) -> Option<String> {
        let mismatch = match self {
            Expectation::Member(name, condition) => {
                let actual = condition.get_actual_condition(&members[usize::from(name.0)]);
                (actual != *condition).then(|| format!("found {actual}"))
            }
            Expectation::Violation(name) => {
                violations.iter().all(|violation| violation.property != name).then(|| "it holds".into())
            }
            Expectation::NoViolation => violations.first().map(|first| format!("{} is violated", first.property)),
            Expectation::NoWitness(name) => witnesses.contains(&name.as_str()).then(|| "it was reached".into()),
            Expectation::Witness(name) => (!witnesses.contains(&name.as_str())).then(|| "it was not reached".into()),
        };
        Some(format!("expected {self}, but {}", mismatch?))
    }
}

fn get_config_version(member: &Snapshot) -> u32 {
    member.config.as_ref().map_or(1, |config| config.version)
}

impl MemberCondition {
    /// Returns the condition of the same kind that is true of `member`.
    fn get_actual_condition(&self, member: &Snapshot) -> MemberCondition {
        match self {
            MemberCondition::Role(_) => MemberCondition::Role(member.role),
            MemberCondition::Term(_) => MemberCondition::Term(member.term),
            MemberCondition::Oplog(_) => MemberCondition::Oplog(member.oplog.clone()),
            MemberCondition::Journaled(_) => MemberCondition::Journaled(member.journaled),
            MemberCondition::Committed(_) => MemberCondition::Committed(member.committed),
            MemberCondition::ConfigVersion(_) => MemberCondition::ConfigVersion(get_config_version(member)),
        }
    }
}

/// Returns an expectation for each significant change from `before` to `after`: an election won, an oplog changed, a
/// commit point advanced, or a config installed.
pub(crate) fn collect_expectations(before: &[Snapshot], after: &[Snapshot]) -> impl Iterator<Item = Expectation> {
    before.iter().zip(after).enumerate().flat_map(|(index, (before, after))| {
        let elected = (after.role == MemberRole::Primary).then_some(MemberCondition::Role(after.role));
        let conditions = elected.into_iter().chain([
            MemberCondition::Oplog(after.oplog.clone()),
            MemberCondition::Committed(after.committed),
            MemberCondition::ConfigVersion(get_config_version(after)),
        ]);
        conditions
            .filter(|condition| condition.get_actual_condition(before) != *condition)
            .map(move |condition| Expectation::Member(MemberName::from_index(index), condition))
    })
}

impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Expectation::Member(name, condition) => write!(f, "{name} {condition}"),
            Expectation::Violation(name) => write!(f, "violation {name}"),
            Expectation::NoViolation => f.write_str("no violation"),
            Expectation::NoWitness(name) => write!(f, "no witness {name}"),
            Expectation::Witness(name) => write!(f, "witness {name}"),
        }
    }
}

impl fmt::Display for MemberCondition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            MemberCondition::Role(role) => write!(f, "{role}"),
            MemberCondition::Term(term) => write!(f, "term {term}"),
            MemberCondition::Oplog(terms) if terms.is_empty() => f.write_str("oplog empty"),
            MemberCondition::Oplog(terms) => write!(f, "oplog {}", terms.iter().join(" ")),
            MemberCondition::Journaled(index) => write!(f, "journaled {index}"),
            MemberCondition::Committed(index) => write!(f, "committed {index}"),
            MemberCondition::ConfigVersion(version) => write!(f, "config-version {version}"),
        }
    }
}
