//! The conditions of a timed script's `expect` and `await` steps.

use super::literals;
use super::literals::{DurationLiteral, parse_key, parse_time};
use crate::replica_set::MemberRole;
use crate::replica_set::properties::Property;
use crate::script::SyntaxError;
use crate::script::syntax::values::{parse_number, parse_variant};
use crate::simulation::{
    Cluster, Error, HISTORY_PROPERTIES, MemberSnapshot, NO_DIRTY_READ, NodeState, OperationResult, RECOVERS,
    REPEATABLE_READS, System, Witness,
};
use itertools::Itertools;
use splitvote_checker::simulation::Micros;
use splitvote_histories::Outcome;
use splitvote_shard_keys::Shard;
use stateright::actor::Id;
use strum::VariantNames;

const USAGE: &str = "a condition must be `violation NAME`, `no violation`, `witness NAME`, `no witness NAME`, `elections N [or more]`, \
                     `remote-entries N`, \
                     `time FROM to TO`; or a member and its role, `writable`, `term N [or more]`, `entries N`, `syncs-from MEMBER`, \
                     `holds KEY VALUE`, `rollback-file KEYS`, `config LETTERS`, `config-version N` or `reconfig-code N`; \
                     or a client and `waiting`, `done`, `ok`, `fail`, `info`, \
                     `sees VALUES`, `error NAME` or `on MEMBER`; or `cfg gives BUCKET to SHARD`";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Condition {
    /// The named property is violated. With `None`, no property is violated.
    Violation(Option<&'static str>),
    Witness(Witness, bool),
    /// The number of elections equals the count, or is at least the count if the `bool` is true.
    Elections(u64, bool),
    /// This many oplog entries have crossed between data centres.
    RemoteEntries(u64),
    Time(Micros, Micros),
    Member(Id, MemberCondition),
    Client(Id, ClientCondition),
    /// The config server assigns the bucket to the shard.
    Owner(u8, Shard),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum MemberCondition {
    Role(MemberRole),
    Writable,
    Term(u32, bool),
    Entries(u32),
    SyncsFrom(Option<Id>),
    KeyValue(u32, Option<i32>),
    RollbackFile(Vec<u32>),
    /// The member's config has these letters.
    ConfigMembers(String),
    ConfigVersion(u32),
    /// The member's last reconfig has returned this code, which is 0 for success.
    ReconfigCode(Option<u32>),
}

/// A condition on a client's last operation.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum ClientCondition {
    NoOperation,
    Waiting,
    Done,
    Outcome(Outcome),
    /// The operation returned this register value, these set elements, or a last list with these elements.
    Returned(Vec<i64>),
    Error(Error),
    ServedBy(Id),
}

impl Condition {
    pub fn parse(tokens: &[&str], cluster: &Cluster) -> Result<Condition, SyntaxError> {
        let (tokens, or_more) = match *tokens {
            [ref tokens @ .., "or", "more"] if matches!(tokens, ["elections", _] | [_, "term", _]) => (tokens, true),
            _ => (tokens, false),
        };
        Ok(match *tokens {
            ["no", "violation"] => Condition::Violation(None),
            ["violation", name] => {
                let all = || {
                    Property::VARIANTS
                        .iter()
                        .copied()
                        .chain(HISTORY_PROPERTIES)
                        .chain([NO_DIRTY_READ, REPEATABLE_READS, cluster.isolation_level.into(), RECOVERS, "panic"])
                        .unique()
                };
                let known = all().find(|&known| known == name);
                Condition::Violation(Some(known.ok_or_else(|| {
                    SyntaxError::from_value("the property", format!("one of {}", all().join(", ")), name)
                })?))
            }
            ["no", "witness", name] => Condition::Witness(parse_variant("the witness", name)?, false),
            ["witness", name] => Condition::Witness(parse_variant("the witness", name)?, true),
            ["elections", count] => Condition::Elections(parse_number("elections", count)?, or_more),
            ["remote-entries", count] => Condition::RemoteEntries(parse_number("remote-entries", count)?),
            ["time", from, "to", to] => Condition::Time(parse_time(from)?, parse_time(to)?),
            ["cfg", "gives", bucket, "to", shard] if cluster.sharding.is_some() => {
                literals::parse_placement(bucket, shard, cluster)
                    .map(|(bucket, shard)| Condition::Owner(bucket, shard))?
            }
            [name, ref condition @ ..] if !condition.is_empty() && name.ends_with(char::is_numeric) => {
                match literals::parse_actor(name, cluster)? {
                    actor if usize::from(actor) < cluster.count_mongods() => {
                        Condition::Member(actor, MemberCondition::parse(condition, or_more, cluster)?)
                    }
                    actor if usize::from(actor) < cluster.get_first_client_id() => {
                        return Err(SyntaxError::Grammar(USAGE.into()));
                    }
                    actor => Condition::Client(actor, ClientCondition::parse(condition, cluster)?),
                }
            }
            _ => return Err(SyntaxError::Grammar(USAGE.into())),
        })
    }

    pub fn parse_await_condition(tokens: &[&str], cluster: &Cluster) -> Result<Condition, SyntaxError> {
        match Condition::parse(tokens, cluster)? {
            Condition::Violation(_) | Condition::Time(..) => Err(SyntaxError::Grammar(
                "a violation or a time cannot be awaited; use `wait` and then `expect`".into(),
            )),
            condition => Ok(condition),
        }
    }

    /// Returns the condition of the same kind that is true in `system`, which equals `self` if `self` holds.
    /// `violation` is the violated property, if any.
    pub fn get_actual_condition(
        &self,
        cluster: &Cluster,
        system: &System,
        violation: Option<&'static str>,
    ) -> Condition {
        let stats = system.monitor.get_stats();
        match *self {
            Condition::Violation(_) => Condition::Violation(violation),
            Condition::Witness(witness, _) => Condition::Witness(witness, stats.count_runs_with(witness) > 0),
            Condition::Elections(min_count, true) if stats.elections >= min_count => self.clone(),
            Condition::Elections(..) => Condition::Elections(stats.elections, false),
            Condition::RemoteEntries(_) => {
                Condition::RemoteEntries(NodeState::sum_remote_traffic(system.states()).entries)
            }
            Condition::Time(from, to) if (from..=to).contains(&system.now()) => self.clone(),
            Condition::Time(..) => Condition::Time(system.now(), system.now()),
            Condition::Owner(bucket, _) => Condition::Owner(
                bucket,
                cluster.get_layout().get_owner(system.states()[cluster.count_mongods()].get_routing_table(), bucket),
            ),
            Condition::Member(member, ref condition) => {
                Condition::Member(member, condition.get_actual_condition(cluster, system, member))
            }
            Condition::Client(client, ref condition) => {
                Condition::Client(client, condition.get_actual_condition(system, client))
            }
        }
    }

    pub fn format_condition(&self, cluster: &Cluster) -> String {
        let or_more = |or_more: bool| if or_more { " or more" } else { "" };
        let list = |items: String| if items.is_empty() { "nothing".into() } else { items };
        let (actor, text) = match *self {
            Condition::Violation(name) => {
                return name.map_or("no violation".into(), |name| format!("violation {name}"));
            }
            Condition::Witness(witness, is_seen) => {
                return format!("{}witness {witness}", if is_seen { "" } else { "no " });
            }
            Condition::Elections(count, is_minimum) => return format!("elections {count}{}", or_more(is_minimum)),
            Condition::RemoteEntries(count) => return format!("remote-entries {count}"),
            Condition::Owner(bucket, shard) => return format!("cfg gives {bucket} to {shard}"),
            Condition::Time(from, to) => return format!("time {} to {}", DurationLiteral(from), DurationLiteral(to)),
            Condition::Member(member, ref condition) => (
                member,
                match condition {
                    MemberCondition::Role(role) => role.to_string(),
                    MemberCondition::Writable => "writable".into(),
                    MemberCondition::ConfigMembers(letters) => format!("config {letters}"),
                    MemberCondition::ConfigVersion(version) => format!("config-version {version}"),
                    MemberCondition::ReconfigCode(code) => format!("reconfig-code {}", list(code.iter().join(""))),
                    MemberCondition::Entries(count) => format!("entries {count}"),
                    MemberCondition::Term(term, is_minimum) => format!("term {term}{}", or_more(*is_minimum)),
                    MemberCondition::SyncsFrom(source) => {
                        format!(
                            "syncs-from {}",
                            list(source.iter().map(|&member_id| cluster.format_actor_name(member_id)).join(""))
                        )
                    }
                    MemberCondition::KeyValue(key, value) => format!("holds {key} {}", list(value.iter().join(""))),
                    MemberCondition::RollbackFile(keys) => format!("rollback-file {}", list(keys.iter().join(" "))),
                },
            ),
            Condition::Client(client, ref condition) => (
                client,
                match condition {
                    ClientCondition::NoOperation => "with no operation yet".into(),
                    ClientCondition::Waiting => "waiting".into(),
                    ClientCondition::Done => "done".into(),
                    ClientCondition::Outcome(outcome) => outcome.to_string(),
                    ClientCondition::Returned(values) => format!("sees {}", list(values.iter().join(" "))),
                    ClientCondition::Error(error) => format!("error {error}"),
                    ClientCondition::ServedBy(member) => format!("on {}", cluster.format_actor_name(*member)),
                },
            ),
        };
        format!("{} {text}", cluster.format_actor_name(actor))
    }
}

/// Parses `tokens` with `parse` into a sorted list. The token `nothing` denotes the empty list.
fn parse_list<T: Ord>(tokens: &[&str], parse: impl Fn(&str) -> Result<T, SyntaxError>) -> Result<Vec<T>, SyntaxError> {
    let items: Vec<_> = tokens.iter().filter(|&&token| token != "nothing").map(|token| parse(token)).try_collect()?;
    Ok(items.into_iter().sorted().collect())
}

impl MemberCondition {
    fn parse(tokens: &[&str], or_more: bool, cluster: &Cluster) -> Result<Self, SyntaxError> {
        Ok(match *tokens {
            ["writable"] => MemberCondition::Writable,
            ["config", letters] => MemberCondition::ConfigMembers(letters.replace('P', "S")),
            ["config-version", version] => MemberCondition::ConfigVersion(parse_number("config-version", version)?),
            ["reconfig-code", _] => MemberCondition::ReconfigCode(
                parse_list(&tokens[1..], |token| parse_number("reconfig-code", token))?.pop(),
            ),
            ["entries", count] => MemberCondition::Entries(parse_number("entries", count)?),
            ["term", term] => MemberCondition::Term(parse_number("term", term)?, or_more),
            ["syncs-from", _] => {
                MemberCondition::SyncsFrom(parse_list(&tokens[1..], |name| literals::parse_actor(name, cluster))?.pop())
            }
            ["holds", key_token, _] => MemberCondition::KeyValue(
                parse_key(key_token)?,
                parse_list(&tokens[2..], |token| parse_number("the value", token))?.pop(),
            ),
            ["rollback-file", _, ..] => MemberCondition::RollbackFile(parse_list(&tokens[1..], parse_key)?),
            [role] => MemberCondition::Role(role.parse().map_err(|_| SyntaxError::Grammar(USAGE.into()))?),
            _ => return Err(SyntaxError::Grammar(USAGE.into())),
        })
    }

    fn get_actual_condition(&self, cluster: &Cluster, system: &System, id: Id) -> Self {
        let server = system.states()[usize::from(id)].as_server();
        match *self {
            MemberCondition::Writable if server.can_accept_writes() => MemberCondition::Writable,
            MemberCondition::Role(_) | MemberCondition::Writable => {
                MemberCondition::Role(get_member_role(cluster, system, id))
            }
            MemberCondition::Term(min_term, true) if server.get_member().term.0 >= min_term => self.clone(),
            MemberCondition::Term(..) => MemberCondition::Term(server.get_member().term.0, false),
            MemberCondition::ConfigMembers(_) => MemberCondition::ConfigMembers(
                server.get_member().config.members.format_letters(cluster.count_members()),
            ),
            MemberCondition::ConfigVersion(_) => MemberCondition::ConfigVersion(server.get_member().config.id.version),
            MemberCondition::ReconfigCode(_) => MemberCondition::ReconfigCode(server.get_reconfig_code()),
            MemberCondition::Entries(_) => MemberCondition::Entries(server.get_member().oplog.get_last_optime().index),
            MemberCondition::SyncsFrom(_) => {
                MemberCondition::SyncsFrom(server.get_sync_source().map(|index| cluster.get_peer_id(id, index)))
            }
            MemberCondition::KeyValue(key, _) => MemberCondition::KeyValue(key, server.get_value(key)),
            MemberCondition::RollbackFile(_) => MemberCondition::RollbackFile(server.rollback_file().into()),
        }
    }
}

impl ClientCondition {
    fn parse(tokens: &[&str], cluster: &Cluster) -> Result<Self, SyntaxError> {
        Ok(match *tokens {
            ["waiting"] => ClientCondition::Waiting,
            ["done"] => ClientCondition::Done,
            ["ok"] => ClientCondition::Outcome(Outcome::Ok),
            ["fail"] => ClientCondition::Outcome(Outcome::Fail),
            ["info"] => ClientCondition::Outcome(Outcome::Info),
            ["sees", _, ..] => {
                ClientCondition::Returned(parse_list(&tokens[1..], |token| parse_number("the value", token))?)
            }
            ["error", name] => ClientCondition::Error(parse_variant("error", name)?),
            ["on", name] => ClientCondition::ServedBy(literals::parse_actor(name, cluster)?),
            _ => return Err(SyntaxError::Grammar(USAGE.into())),
        })
    }

    pub fn get_actual_condition(&self, system: &System, id: Id) -> Self {
        if system.states()[usize::from(id)].is_busy() {
            return ClientCondition::Waiting;
        }
        let Some(last) = system.monitor.get_last_completion(id) else { return ClientCondition::NoOperation };
        match (self, &last.result, last.member) {
            (ClientCondition::Done, ..) => ClientCondition::Done,
            (ClientCondition::ServedBy(_), _, Some(member)) => ClientCondition::ServedBy(member),
            (ClientCondition::Returned(_), Ok(OperationResult::Value(value)), _) => {
                ClientCondition::Returned(value.iter().map(|&element| element.into()).collect())
            }
            (ClientCondition::Returned(_), Ok(OperationResult::Elements(elements)), _) => {
                ClientCondition::Returned(elements.iter().map(|&element| element.into()).collect())
            }
            (ClientCondition::Returned(_), Ok(OperationResult::Lists(lists)), _) => ClientCondition::Returned(
                lists.last().into_iter().flatten().map(|&element| element.into()).sorted().collect(),
            ),
            (
                ClientCondition::Returned(_) | ClientCondition::Error(_) | ClientCondition::ServedBy(_),
                Err(error),
                _,
            ) => ClientCondition::Error(*error),
            _ => ClientCondition::Outcome(last.outcome),
        }
    }
}

pub(super) fn get_member_role(cluster: &Cluster, system: &System, id: Id) -> MemberRole {
    MemberSnapshot::from_server(cluster, id, system.states()[usize::from(id)].as_server(), system.is_crashed(id)).role
}
