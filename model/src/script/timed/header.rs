//! A timed script's header: the cluster, its clients, and the latencies and random values of the run.

use super::literals::{DurationLiteral, parse_time};
use super::{MODELS, get_model_name, literals};
use crate::config::{DataCentres, MemberOptions};
use crate::replica_set::Settings;
use crate::script::syntax::header;
use crate::script::syntax::values::{parse_flag, parse_in_range, parse_number, parse_variant};
use crate::script::{Line, ScriptError, SyntaxError};
use crate::simulation::{Cluster, MAX_CLIENTS, Workload};
use itertools::Itertools;
use splitvote_checker::simulation::{Micros, RANDOM_VALUE_RANGE, SimulationConfig};
use std::fmt;

const KEYS: &str = "member, heartbeat-interval, heartbeat-timeout, heartbeat-retries, election-timeout, election-jitter, \
                    catch-up-timeout, catch-up-waits-for-all, catch-up-takeover-delay, prefer-catch-up-takeover, chaining, \
                    merge-reports, lease, oplog-size, data-centre-tag, data-centre-latency, \
                    hold-majority-reads, clients, workload, consistency, only, read-preference, tags, max-staleness, \
                    wtimeout, retries, heartbeat-frequency, local-threshold, latency and dice";

pub(super) struct Header {
    pub cluster: Cluster,
    pub simulation_config: SimulationConfig,
}

impl Header {
    /// Parses the header's `lines`, of which the first names the model, in the format `version`.
    pub fn parse(lines: &[Line], version: u32) -> Result<Header, ScriptError> {
        header::reject_duplicate_settings(
            lines,
            &["mutate", "with", "tag-requirement", "member", "tags", "latency", "dice", "data-centre-latency"],
        )?;
        let (mut settings, mut rest) = (Settings::new(Default::default()), Vec::new());
        for line in &lines[1..] {
            if !header::apply_shared_setting(&mut settings, line)? {
                rest.push(line);
            }
        }
        let mut header = Header { cluster: Cluster::new(settings), simulation_config: SimulationConfig::default() };
        if lines[0].split_keyword().1 == MODELS[1] {
            header.cluster = header.cluster.with_sharding(3, 2);
        }
        // Format 1 has other defaults for these four settings, and a run depends on every one of them.
        if version == 1 {
            let timing = &mut header.cluster.timing;
            (timing.heartbeat_retries, timing.catch_up_waits_for_all) = (0, false);
            (timing.prefers_catch_up_takeover, timing.merges_reports) = (false, false);
        }
        // The actor counts are applied first, since other lines name actors.
        rest.sort_by_key(|line| !["clients", "shards", "routers"].contains(&line.split_keyword().0));
        rest.iter().try_for_each(|line| header.apply_setting(line).map_err(|error| line.build_error(error)))?;
        header.cluster = header.cluster.clone().with_workload(header.cluster.workload);
        header
            .cluster
            .validate_cluster()
            .map_err(|error| header::locate_setting_error(&lines[0], &lines[1..], error))?;
        Ok(header)
    }

    fn apply_setting(&mut self, line: &Line) -> Result<(), SyntaxError> {
        let Header { cluster, simulation_config } = self;
        let parse_limit = |token| if token == "none" { Ok(None) } else { parse_time(token).map(Some) };
        let (key, actors) = (line.split_keyword().0, cluster.count_actors());
        match line.text.split(' ').collect_vec()[..] {
            ["member", name, ref rest @ ..] => {
                let index = usize::from(literals::parse_member(name, cluster)?);
                apply_member_options(&mut cluster.member_options[index], rest)?
            }
            ["heartbeat-interval", token] => cluster.timing.heartbeat_interval = parse_time(token)?,
            ["heartbeat-timeout", token] => cluster.timing.heartbeat_timeout = parse_time(token)?,
            ["election-timeout", token] => cluster.timing.election_timeout = parse_time(token)?,
            ["election-jitter", token] => {
                cluster.timing.election_jitter_percent = parse_number(key, token.trim_end_matches('%'))?
            }
            ["catch-up-timeout", token] => cluster.timing.catch_up_timeout = parse_limit(token)?,
            ["catch-up-takeover-delay", token] => cluster.timing.catch_up_takeover_delay = parse_limit(token)?,
            ["heartbeat-retries", token] => cluster.timing.heartbeat_retries = parse_number(key, token)?,
            ["catch-up-waits-for-all", token] => cluster.timing.catch_up_waits_for_all = parse_flag(key, token)?,
            ["prefer-catch-up-takeover", token] => cluster.timing.prefers_catch_up_takeover = parse_flag(key, token)?,
            ["merge-reports", token] => cluster.timing.merges_reports = parse_flag(key, token)?,
            ["data-centre-tag", token] => cluster.data_centres.tag = literals::decode_name(token).into(),
            ["data-centre-latency", token] => {
                cluster.data_centres.latencies.push(literals::parse_data_centre_latency(token)?)
            }
            ["chaining", token] => cluster.timing.chaining = parse_flag(key, token)?,
            ["lease", token] => cluster.timing.lease = parse_time(token)?,
            ["oplog-size", token] => cluster.oplog_size = Some(parse_number(key, token)?),
            ["clients", token] => cluster.clients = parse_in_range(key, token, 1, MAX_CLIENTS)?,
            ["shards", token] if let Some(layout) = &mut cluster.sharding => {
                layout.shards = parse_in_range(key, token, 1, u8::MAX)?.into()
            }
            ["routers", token] if let Some(layout) = &mut cluster.sharding => {
                layout.routers = parse_number::<u8>(key, token)?.into()
            }
            ["workload", token] => cluster.workload = parse_variant(key, token)?,
            ["consistency", token] => cluster.isolation_level = parse_variant(key, token)?,
            ["hold-majority-reads", token] => cluster.holds_majority_reads = parse_flag(key, token)?,
            ["only", token] => cluster.only_anomaly = Some(parse_variant(key, token)?),
            ["read-preference", token] => cluster.read_preference.mode = parse_variant(key, token)?,
            ["tags", token] => cluster.read_preference.tag_sets.push(literals::parse_tags(token)?),
            ["max-staleness", token] => cluster.read_preference.max_staleness = parse_limit(token)?,
            ["wtimeout", token] => cluster.write_timeout = parse_limit(token)?.filter(|&time| time > 0),
            ["retries", token] => cluster.retries = parse_flag(key, token)?,
            ["heartbeat-frequency", token] => cluster.heartbeat_frequency = parse_time(token)?,
            ["local-threshold", token] => cluster.local_threshold = parse_time(token)?,
            ["latency", name, token] => {
                simulation_config.latencies.resize(actors, SimulationConfig::DEFAULT_LATENCY);
                simulation_config.latencies[usize::from(literals::parse_actor(name, cluster)?)] = parse_time(token)?;
            }
            ["dice", name, ref random_values @ ..] => {
                let parse_value = |token: &&str| parse_in_range(key, token, 0, RANDOM_VALUE_RANGE - 1);
                let random_values: Vec<_> = random_values.iter().map(parse_value).try_collect()?;
                simulation_config.random_values.resize(actors, Vec::new());
                simulation_config.random_values[usize::from(literals::parse_actor(name, cluster)?)]
                    .extend(random_values);
            }
            _ if KEYS.split([',', ' ']).contains(&key) => {
                return Err(SyntaxError::Grammar(format!("{key} has too few or too many values")));
            }
            _ => {
                return Err(SyntaxError::Grammar(format!(
                    "{:?} is not a step or a setting; the settings are {}, {KEYS}",
                    line.split_keyword().0,
                    header::SHARED_KEYS
                )));
            }
        }
        Ok(())
    }
}

fn apply_member_options(options: &mut MemberOptions, mut rest: &[&str]) -> Result<(), SyntaxError> {
    while !rest.is_empty() {
        match *rest {
            ["hidden", ..] => options.hidden = true,
            ["priority", token, ..] => options.priority = parse_number("priority", token)?,
            ["delay", token, ..] => options.delay = literals::parse_delay(token)?,
            ["tags", token, ..] => options.tags = literals::parse_tags(token)?,
            _ => {
                return Err(SyntaxError::Grammar(
                    "a member's options are `priority N`, `hidden`, `delay TIME` and `tags NAME:VALUE,...`".into(),
                ));
            }
        }
        rest = &rest[if rest[0] == "hidden" { 1 } else { 2 }..];
    }
    Ok(())
}

/// Writes every setting, so that a script keeps its meaning if a default changes.
impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cluster, timing, preference) = (&self.cluster, &self.cluster.timing, &self.cluster.read_preference);
        let limit = |time: Option<Micros>| {
            time.map_or("none".into(), |time| {
                DurationLiteral(time.min(7 * crate::simulation::MAX_DURATION)).to_string()
            })
        };
        writeln!(f, "model {}", get_model_name(cluster))?;
        cluster
            .sharding
            .iter()
            .try_for_each(|layout| writeln!(f, "shards {}\nrouters {}", layout.shards, layout.routers))?;
        header::write_settings(f, &cluster.settings)?;
        for (index, (options, &kind)) in
            cluster.member_options.iter().zip(cluster.settings.topology.kinds()).enumerate()
        {
            if *options != MemberOptions::from_kind(kind) {
                write!(
                    f,
                    "member {} priority {}",
                    crate::config::topology::MemberName::from_index(index),
                    options.priority
                )?;
                write!(f, "{}", if options.hidden { " hidden" } else { "" })?;
                writeln!(f, " delay {} tags {}", DurationLiteral(options.delay), literals::format_tags(&options.tags))?;
            }
        }
        writeln!(f, "heartbeat-interval {}", DurationLiteral(timing.heartbeat_interval))?;
        writeln!(f, "heartbeat-timeout {}", DurationLiteral(timing.heartbeat_timeout))?;
        writeln!(f, "heartbeat-retries {}", timing.heartbeat_retries)?;
        writeln!(f, "election-timeout {}", DurationLiteral(timing.election_timeout))?;
        writeln!(f, "election-jitter {}%", timing.election_jitter_percent)?;
        writeln!(f, "catch-up-timeout {}", limit(timing.catch_up_timeout))?;
        writeln!(f, "catch-up-takeover-delay {}", limit(timing.catch_up_takeover_delay))?;
        writeln!(f, "catch-up-waits-for-all {}", timing.catch_up_waits_for_all)?;
        writeln!(f, "prefer-catch-up-takeover {}", timing.prefers_catch_up_takeover)?;
        writeln!(f, "merge-reports {}", timing.merges_reports)?;
        writeln!(f, "chaining {}\nlease {}", timing.chaining, DurationLiteral(timing.lease))?;
        if cluster.data_centres != DataCentres::default() {
            writeln!(f, "data-centre-tag {}", literals::encode_name(&cluster.data_centres.tag))?;
        }
        for rule in &cluster.data_centres.latencies {
            writeln!(f, "data-centre-latency {}", literals::format_data_centre_latency(rule))?;
        }
        if cluster.holds_majority_reads {
            writeln!(f, "hold-majority-reads true")?;
        }
        cluster.oplog_size.iter().try_for_each(|size| writeln!(f, "oplog-size {size}"))?;
        writeln!(f, "clients {}\nworkload {}\nread-preference {}", cluster.clients, cluster.workload, preference.mode)?;
        if cluster.workload == Workload::ListAppend {
            writeln!(f, "consistency {}", cluster.isolation_level)?;
        }
        cluster.only_anomaly.iter().try_for_each(|class| writeln!(f, "only {class}"))?;
        preference.tag_sets.iter().try_for_each(|set| writeln!(f, "tags {}", literals::format_tags(set)))?;
        writeln!(f, "max-staleness {}", limit(preference.max_staleness))?;
        writeln!(f, "wtimeout {}\nretries {}", limit(cluster.write_timeout), cluster.retries)?;
        writeln!(f, "heartbeat-frequency {}", DurationLiteral(cluster.heartbeat_frequency))?;
        writeln!(f, "local-threshold {}", DurationLiteral(cluster.local_threshold))?;
        for (index, &latency) in self
            .simulation_config
            .latencies
            .iter()
            .enumerate()
            .filter(|(_, latency_micros)| **latency_micros != SimulationConfig::DEFAULT_LATENCY)
        {
            writeln!(f, "latency {} {}", cluster.format_actor_name(index.into()), DurationLiteral(latency))?;
        }
        for (index, random_values) in self
            .simulation_config
            .random_values
            .iter()
            .enumerate()
            .filter(|(_, random_values)| !random_values.is_empty())
        {
            writeln!(f, "dice {} {}", cluster.format_actor_name(index.into()), random_values.iter().join(" "))?;
        }
        Ok(())
    }
}
