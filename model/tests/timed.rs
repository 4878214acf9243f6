//! Tests the simulated replica set: its driver, its failover times, its scripts, and what fuzzing finds.

use itertools::Itertools;
use rand::SeedableRng;
use serde_json::Value;
use splitvote_checker::Options;
use splitvote_checker::fuzz::{Campaign, CampaignOutcome, FuzzTarget, Plan, Random, shrink};
use splitvote_checker::simulation::{Failure, MILLISECOND, RunError, SECOND, to_seconds};
use splitvote_histories::{Anomaly, AnomalyKind, History, Limits, Notation, Settings, analyze};
use splitvote_model::campaign::ClusterCampaign;
use splitvote_model::config::Tags;
use splitvote_model::mutation::{Mutation, MutationModel};
use splitvote_model::script::AnyScript;
use splitvote_model::script::timed::{DurationLiteral, ReplayOptions, TimedScript};
use splitvote_model::simulation::driver::{
    ReadPreference, ServerDescription, ServerIndexes, ServerType, filter_by_latency_window,
};
use splitvote_model::simulation::failover::FailureMode;
use splitvote_model::simulation::{ActorCommand, Cluster, ClusterFuzzTarget, FaultKind, Witness, failover};
use std::path::{Path, PathBuf};
use strum::VariantArray;

fn parse_script(text: &str) -> TimedScript {
    let AnyScript::Timed(script) = AnyScript::parse(text).unwrap_or_else(|error| panic!("{error} in\n{text}")) else {
        panic!()
    };
    script
}

/// Builds a script's text from the `lines` that follow its model line, separated by semicolons.
fn build_script_text(lines: &str) -> String {
    let model = if lines.starts_with("shards") { "timed-sharding" } else { "timed-replica-set" };
    format!("splitvote script 2\nmodel {model}\n{}", lines.replace(';', "\n"))
}

fn parse_cluster(header: &str) -> Cluster {
    (*parse_script(&build_script_text(header)).cluster).clone()
}

fn build_fuzz_target(header: &str) -> ClusterFuzzTarget {
    ClusterFuzzTarget::new(parse_cluster(header), FaultKind::ALL)
}

/// Returns the property that a campaign finds violated, and asserts that its shrunk script is small and replays.
fn find_violated_property(target: &ClusterFuzzTarget) -> &'static str {
    let (campaign, options) = (Campaign { seed: 1, runs: Some(20_000) }, Options::default());
    let CampaignOutcome::Failed(run, failure) = campaign.run(target, &options).outcome else {
        panic!("{:?} passes", target.cluster())
    };
    let plan = shrink(target, campaign.plan(target, run), &failure, &options);
    let found = TimedScript::from_plan(target.cluster(), plan, Some(failure.property));
    let saved = found.format_with_trace(&found.run_script(&ReplayOptions::default()));
    let trace = parse_script(&saved).run_script(&ReplayOptions::default());
    assert!(
        trace.departure.is_none() && trace.violation.is_some_and(|violation| violation.property == failure.property),
        "{saved}"
    );
    assert!(found.count_operations_and_faults().0 <= 12 && found.count_operations_and_faults().1 <= 16, "{saved}");
    failure.property
}

#[test]
fn a_shrunk_plan_is_the_same_on_any_number_of_threads_and_still_fails_after_a_timeout() {
    let target = build_fuzz_target("read-concern local");
    for campaign in (1..4).map(|seed| Campaign { seed, runs: None }) {
        let CampaignOutcome::Failed(run, failure) = campaign.run(&target, &Options::default()).outcome else {
            panic!("the campaign found no failure")
        };
        let shrunk = |threads: usize, time_limit| {
            let options = Options { threads: threads.try_into().ok(), time_limit, ..Options::default() };
            shrink(&target, campaign.plan(&target, run), &failure, &options)
        };
        let (single_threaded, timed_out) = (shrunk(1, None), shrunk(2, Some(std::time::Duration::ZERO)));
        assert!(single_threaded == shrunk(2, None) && single_threaded == shrunk(7, None));
        assert!(timed_out.commands.len() > 10 * single_threaded.commands.len());
        assert_eq!(timed_out.run_simulation(&target, &|| Ok(())).error, Some(RunError::Failed(failure)));
    }
}

#[test]
fn every_mutation_of_a_safety_rule_is_caught_shrunk_and_replayed() {
    for mutation in Mutation::VARIANTS
        .iter()
        .filter(|mutation| mutation.breaks_safety() && mutation.get_model() == MutationModel::ReplicaSet)
        .filter(|mutation| !mutation.needs_membership_change())
    {
        let expected: &[&str] = match mutation {
            Mutation::VoteNotDurable => &["one-primary-per-term"],
            Mutation::CommitPointFromAnyHeartbeat | Mutation::CommitPointNotClamped => &["majority-read-is-committed"],
            Mutation::AckAcrossTerms
            | Mutation::LocalLinearizableRead
            | Mutation::RetryNotDeduplicated
            | Mutation::ErrorReportedAsSuccess => &["acknowledged-write-survives", "no-stale-read", "linearizable"],
            Mutation::RollbackKeepsData => &["no-stale-read", "linearizable", "recovers"],
            _ => &["leader-completeness", "committed-entry-survives"],
        };
        let property = find_violated_property(&build_fuzz_target(&format!("mutate {mutation}")));
        assert!(expected.contains(&property), "{mutation} breaks {property}");
    }
}

/// The properties that two disjoint majorities can violate first.
const SPLIT_MAJORITY_PROPERTIES: [&str; 3] =
    ["one-primary-per-term", "leader-completeness", "committed-entry-survives"];

/// Builds a fuzz target with all faults and the operator action `action`.
fn build_operator_target(header: &str, action: FaultKind) -> ClusterFuzzTarget {
    ClusterFuzzTarget::new(parse_cluster(header), &[FaultKind::ALL, &[action]].concat())
}

#[test]
fn every_mutation_of_membership_change_is_caught_shrunk_and_replayed() {
    for mutation in Mutation::VARIANTS.iter().filter(|mutation| mutation.needs_membership_change()) {
        let (members, expected) = match mutation {
            Mutation::InitialSyncIgnoresRollback => ("PSS", ["no-stale-read", "linearizable", "recovers"]),
            Mutation::NoConfigTermBump => ("PSSS", SPLIT_MAJORITY_PROPERTIES),
            // Two configs with one version and different members are never reconciled.
            Mutation::NoConfigTerm => ("PSS", ["one-primary-per-term", "leader-completeness", "recovers"]),
            // An arbiter allows losses without this mutation, so it has a test of its own.
            Mutation::NoPsaGuard => continue,
            _ => ("PSS", SPLIT_MAJORITY_PROPERTIES),
        };
        let header = format!("members {members}; with reconfig; mutate {mutation}");
        let property = find_violated_property(&build_operator_target(&header, FaultKind::Reconfig));
        assert!(expected.contains(&property), "{mutation} breaks {property}");
    }
}

#[test]
fn a_failure_says_whether_it_needs_its_mutation() {
    let needs_mutations = |header: &str, action| {
        let (faults, options) = ([FaultKind::ALL, &[action]].concat(), Options::default());
        let results = (1..=6).map(|seed| {
            let campaign = ClusterCampaign::new(parse_cluster(header), &faults, seed).unwrap();
            let runs = campaign.execute_runs(Limits::default(), &options).unwrap();
            runs.into_result(Notation::Json, &options).needs_mutations().unwrap()
        });
        results.filter(|&is_needed| is_needed).count()
    };
    assert!(needs_mutations("members PNA; with reconfig; mutate no-psa-guard", FaultKind::Reconfig) >= 2);
    // Without an arbiter, the guard never applies.
    assert_eq!(needs_mutations("with reconfig; mutate no-psa-guard", FaultKind::ForceReconfig), 0);
}

/// The oracle is the same run with its whole plan and history.
#[test]
fn a_streamed_run_passes_only_if_its_whole_history_does_and_has_the_same_statistics() {
    let (mut passed_count, mut failed_count, mut lost_write_count) = (0, 0, 0);
    for (header, faults) in [
        ("", FaultKind::ALL),
        ("shards 2", &[FaultKind::Crash]),
        ("write-concern 1", &[FaultKind::Crash]),
        ("write-concern 1", &[FaultKind::StepDown]),
        ("read-concern majority", &[FaultKind::StepDown]),
        ("writes plain", FaultKind::ALL),
        ("mutate rollback-keeps-data", &[FaultKind::Partition]),
    ] {
        let mut target = ClusterFuzzTarget::new(parse_cluster(header), faults);
        target.duration = 900 * SECOND;
        assert!(target.estimate_streamed_bytes().is_some());
        for seed in 0..3 {
            let whole = target.generate_run_plan(seed, 0).run_simulation(&target, &|| Ok(()));
            let streamed = target.stream_run(&mut Random::seed_from_u64(seed)).run_simulation(&target, &|| Ok(()));
            assert_eq!(streamed.error.is_some(), whole.error.is_some(), "{header}, seed {seed}");
            if whole.error.is_none() {
                let [streamed, whole] = [&streamed, &whole].map(|run| (run.event_count, serde_json::json!(run.stats)));
                assert_eq!(streamed, whole, "{header}, seed {seed}");
            }
            *if whole.error.is_none() { &mut passed_count } else { &mut failed_count } += 1;
            lost_write_count += whole.stats.lost_writes;
            let outcome = Campaign { seed, runs: Some(1) }.run(&target, &Options::default()).outcome;
            let failure =
                if let CampaignOutcome::Failed(_, failure) = outcome { Some(RunError::Failed(failure)) } else { None };
            assert_eq!(failure, whole.error, "{header}, seed {seed}");
        }
    }
    assert!(passed_count >= 6 && failed_count >= 6 && lost_write_count > 0, "{passed_count}, {failed_count}");
}

#[test]
fn operator_actions_lose_a_committed_entry_without_a_mutation() {
    for (header, action) in
        [("members PSAN", FaultKind::Reconfig), ("", FaultKind::ForceReconfig), ("", FaultKind::Resync)]
    {
        let property = find_violated_property(&build_operator_target(header, action));
        assert!(SPLIT_MAJORITY_PROPERTIES.contains(&property), "{action} breaks {property}");
    }
}

#[test]
fn safe_reconfigs_pass_and_reach_their_witnesses() {
    for header in ["", "members PSSS", "members PSSZN; workload set", "with oplog-window; oplog-size 50"] {
        let target = build_operator_target(header, FaultKind::Reconfig);
        let results = Campaign { seed: 2, runs: Some(300) }.run(&target, &Options::default());
        assert_eq!((results.outcome, results.stats.lost_writes), (CampaignOutcome::Passed, 0), "{header}");
        for witness in [Witness::Reconfig, Witness::ElectionAfterReconfig, Witness::InitialSync] {
            assert!(results.stats.count_runs_with(witness) > 0, "{header}: no {witness}");
        }
        assert!(!header.contains("oplog-size") || results.stats.count_runs_with(Witness::TooStale) > 0);
    }
}

#[test]
fn healing_also_ends_a_fault_that_a_paused_member_had_queued() {
    let steps =
        "wait 1ms; c5 add 95; wait 1ms; s2n1 pause; wait 1ms; s2n1 disk flush 4.872s apply 1ms; wait 1ms; finish";
    let script = parse_script(&build_script_text(&format!("shards 4; members PSA; workload set; {steps}")));
    let trace = script.run_script(&ReplayOptions::default());
    assert!(trace.violation.is_none() && trace.departure.is_none(), "{:?}", trace.violation);
}

#[test]
fn a_long_run_stores_a_bounded_number_of_entries() {
    // The extension only makes the snapshots show their first entries.
    let mut target = ClusterFuzzTarget::new(parse_cluster("with resync; workload set"), &[]);
    (target.duration, target.rate) = (900 * SECOND, 50);
    let plan = Campaign { seed: 1, runs: None }.plan(&target, 0);
    let trace = TimedScript::from_plan(target.cluster(), plan, None).run_script(&ReplayOptions::default());
    assert!(trace.violation.is_none());
    for member in trace.simulation.unwrap().members {
        let last_index = member.oplog.last().unwrap().1;
        assert!(last_index > 30_000 && last_index - member.first_entry.unwrap() < 10_000, "{member:?}");
    }
}

#[test]
fn every_mutation_of_sharding_is_caught_shrunk_and_replayed() {
    for mutation in Mutation::VARIANTS.iter().filter(|mutation| mutation.get_model() == MutationModel::Sharding) {
        let (workload, expected): (_, &[&str]) = match mutation {
            Mutation::NoOrphanFilter => ("set", &["scatter-read-exactly-once"]),
            _ if !mutation.breaks_safety() => ("register", &["recovers"]),
            Mutation::NoRecoveryFence => ("register", &["no-stale-read", "linearizable", "recovers"]),
            _ => ("register", &["no-stale-read", "linearizable"]),
        };
        let property =
            find_violated_property(&build_fuzz_target(&format!("shards 3; workload {workload}; mutate {mutation}")));
        assert!(expected.contains(&property), "{mutation} breaks {property}");
    }
    assert_eq!(
        find_violated_property(&build_fuzz_target("shards 2; workload set; read-concern available")),
        "scatter-read-exactly-once"
    );
}

#[test]
fn sharded_clusters_pass_and_reach_the_witnesses_of_migrations() {
    for header in [
        "shards 3",
        "shards 3; workload set",
        "shards 2; members PSA; retries false",
        "shards 5; routers 1; members P",
        "shards 2; members PZ; member n2 hidden delay 6s",
    ] {
        let results = Campaign { seed: 1, runs: Some(150) }.run(&build_fuzz_target(header), &Options::default());
        assert!(matches!(results.outcome, CampaignOutcome::Passed), "{header}: {:?}", results.outcome);
        let migration_witnesses =
            &Witness::VARIANTS[Witness::StaleConfigRetry as usize..=Witness::BalancerMove as usize];
        assert!(
            header != "shards 3"
                || migration_witnesses.iter().all(|&witness| results.stats.count_runs_with(witness) > 0)
        );
    }
}

#[test]
fn every_mutation_of_transactions_is_caught_shrunk_and_replayed() {
    for mutation in Mutation::VARIANTS.iter().filter(|mutation| mutation.get_model() == MutationModel::Transactions) {
        let header = match mutation {
            Mutation::NoPlacementConflict => "shards 3; read-concern majority; consistency read-committed",
            _ if mutation.needs_shards() => "shards 3",
            _ => "members PSS",
        };
        let property =
            find_violated_property(&build_fuzz_target(&format!("{header}; workload list-append; mutate {mutation}")));
        let expected = ["acknowledged-write-survives", "repeatable-reads", "snapshot-isolation", "read-committed"];
        assert!(expected.contains(&property), "{mutation} breaks {property}");
    }
}

#[test]
fn transactions_pass_and_reach_their_witnesses() {
    for header in [
        "shards 3",
        "shards 2; members PSA; retries false",
        "shards 2; read-concern majority; consistency read-committed",
        "members PSS",
        "members PSS; read-concern local",
    ] {
        let target = build_fuzz_target(&format!("{header}; workload list-append"));
        let results = Campaign { seed: 1, runs: Some(100) }.run(&target, &Options::default());
        assert_eq!(results.outcome, CampaignOutcome::Passed, "{header}");
        for &witness in &Witness::VARIANTS[Witness::WriteConflict as usize..] {
            let is_expected = witness.is_possible(target.cluster(), FaultKind::ALL);
            assert!(!is_expected || results.stats.count_runs_with(witness) > 0, "{header}: no {witness}");
        }
    }
}

#[test]
fn transactions_show_the_anomalies_that_their_settings_allow() {
    for (header, expected) in [
        ("consistency serializable", &["serializable"][..]),
        ("write-concern 1", &["acknowledged-write-survives", "snapshot-isolation"]),
        ("shards 2; read-concern majority", &["snapshot-isolation"]),
    ] {
        let property = find_violated_property(&build_fuzz_target(&format!("{header}; workload list-append")));
        assert!(expected.contains(&property), "{header} breaks {property}");
    }
}

#[test]
fn cluster_time_carries_causal_sessions_across_shards() {
    let target = build_fuzz_target("shards 3; workload causal; read-concern majority");
    let results = Campaign { seed: 1, runs: Some(100) }.run(&target, &Options::default());
    assert!(results.outcome == CampaignOutcome::Passed && results.stats.count_runs_with(Witness::CausalWait) > 0);
    assert_eq!(find_violated_property(&build_fuzz_target("shards 3; workload causal; read-concern local")), "causal");
}

#[test]
fn holding_majority_reads_prevents_stale_reads_after_a_crash() {
    let build_target = |is_held: bool| {
        let cluster = parse_cluster(&format!("read-concern majority; hold-majority-reads {is_held}"));
        ClusterFuzzTarget::new(cluster, &[FaultKind::Crash])
    };
    assert_eq!(find_violated_property(&build_target(false)), "no-stale-read");
    let results = Campaign { seed: 1, runs: Some(400) }.run(&build_target(true), &Options::default());
    assert_eq!(results.outcome, CampaignOutcome::Passed);
}

#[test]
fn causal_sessions_hold_only_with_majority_reads_and_writes() {
    for from in ["primary", "secondary", "nearest"] {
        let sound = build_fuzz_target(&format!("workload causal; read-concern majority; read-preference {from}"));
        let results = Campaign { seed: 1, runs: Some(200) }.run(&sound, &Options::default());
        assert!(
            matches!(results.outcome, CampaignOutcome::Passed)
                && results.stats.count_runs_with(Witness::CausalWait) > 0,
            "{from}"
        );
    }
    for concerns in
        ["read-concern local", "read-concern majority; write-concern 1", "read-concern local; write-concern 1"]
    {
        assert_eq!(
            find_violated_property(&build_fuzz_target(&format!(
                "workload causal; read-preference nearest; {concerns}"
            ))),
            "causal"
        );
    }
}

#[test]
fn unsafe_settings_are_caught() {
    assert_eq!(
        find_violated_property(&build_fuzz_target("workload set; write-concern 1")),
        "acknowledged-write-survives"
    );
    find_violated_property(&build_fuzz_target("workload set; majority-journal false"));
    for header in ["read-concern local", "read-concern majority", "writes plain"] {
        assert_ne!(find_violated_property(&build_fuzz_target(header)), "acknowledged-write-survives", "{header}");
    }
    assert_eq!(
        find_violated_property(&ClusterFuzzTarget::new(
            parse_cluster("read-concern majority; read-preference secondary"),
            &[]
        )),
        "no-stale-read"
    );
    find_violated_property(&build_fuzz_target("protocol primary-backup"));
    for header in ["linearizable-reads lease", "linearizable-reads vote-lease"] {
        let faults = [FaultKind::Partition, FaultKind::StepDown, FaultKind::Clock];
        find_violated_property(&ClusterFuzzTarget::new(parse_cluster(header), &faults));
    }
}

#[test]
fn safe_settings_pass_and_reach_their_witnesses() {
    let mixed = "members PSSZN; member n1 priority 2; member n4 hidden; member n5 delay 10s; wtimeout 1s";
    for header in [
        "",
        "members PSA",
        "members P",
        mixed,
        "protocol raft",
        "workload set; retries false",
        "linearizable-reads piggyback",
        "linearizable-reads lease",
        "linearizable-reads vote-lease",
        "members PSSSA; linearizable-reads vote-lease; lease 5s",
        "apply after-commit; write-concern 1",
        "apply after-commit; write-concern 2; protocol raft; workload set",
        "members 5; member n1 tags dc:a; member n3 tags dc:b; member n4 tags dc:b; data-centre-latency 30ms",
    ] {
        let is_harmless = |&kind: &FaultKind| kind != FaultKind::Clock || !header.contains("lease");
        let faults: Vec<_> = FaultKind::ALL.iter().copied().filter(is_harmless).chain([FaultKind::SyncFrom]).collect();
        let target = ClusterFuzzTarget::new(parse_cluster(header), &faults);
        let results = Campaign { seed: 2, runs: Some(200) }.run(&target, &Options::default());
        assert_eq!((results.outcome, results.stats.lost_writes), (CampaignOutcome::Passed, 0), "{header}");
        let is_rare = |witness| {
            matches!(witness, Witness::CommittedCopyRolledBack | Witness::CatchUpTakeover | Witness::SplitVote)
        };
        for &witness in Witness::VARIANTS
            .iter()
            .filter(|&&witness| !is_rare(witness) && witness.is_possible(target.cluster(), &faults))
        {
            assert!(results.stats.count_runs_with(witness) > 0, "{header}: no {witness}");
        }
    }
}

#[test]
fn a_whole_run_is_the_same_through_its_script_and_its_history_through_its_text() {
    let header = "members PSSN; write-concern 1; read-concern local; read-preference nearest; tags dc:a%20%23b; tags any; \
                  member n2 priority 1.5 tags dc:a%20%23b; max-staleness 90s";
    let (mut target, mut verdicts) = (build_fuzz_target(header), Vec::new());
    (target.duration, target.rate) = (15 * SECOND, 3);
    for number in 0..60 {
        let plan = Campaign { seed: 3, runs: None }.plan(&target, number);
        let run = plan.run_simulation(&target, &|| Ok(()));
        let generated = TimedScript::from_plan(target.cluster(), Plan { faults: run.injected_faults, ..plan }, None);
        let replay_options = ReplayOptions {
            notation: [Notation::Json, Notation::Edn][number as usize % 2],
            ..ReplayOptions::default()
        };
        let trace = parse_script(&generated.format_with_trace(&generated.run_script(&replay_options)))
            .run_script(&replay_options);
        let record = trace.simulation.unwrap();
        let property = run
            .error
            .map(|error| if let RunError::Failed(failure) = error { failure.property } else { panic!("{error:?}") });
        assert_eq!(
            (record.ended_at, trace.violation.map(|violation| violation.property), trace.departure.is_none()),
            (run.end_time, property, true)
        );
        let reread = analyze(&History::parse(record.recorder.history().text()).unwrap(), &Settings::default()).unwrap();
        let report = record.report.unwrap();
        assert_eq!((reread.verdict, reread.operations, reread.keys), (report.verdict, report.operations, report.keys));
        verdicts.push(report.verdict);
    }
    assert!(verdicts.iter().any(|verdict| *verdict != verdicts[0]));
}

#[test]
fn median_failover_times_are_in_the_ranges_of_a_real_replica_set() {
    let cluster = parse_cluster("");
    for (failure_mode, millis) in [
        (FailureMode::Killed, 8700..10_700),
        (FailureMode::Partitioned, 9600..11_500),
        // These are within 15% of the real median, 16.6 s.
        (FailureMode::PartitionedSilently, 14_100..19_100),
        (FailureMode::Paused, 14_100..19_100),
        (FailureMode::StepDown, 90..1000),
    ] {
        let mut times: Vec<_> = (0..1001)
            .map(|seed| failover::measure_failover_time(&cluster, failure_mode, false, seed).unwrap())
            .collect();
        times.sort();
        assert!(millis.contains(&(times[500] / MILLISECOND)), "{failure_mode}: {}", DurationLiteral(times[500]));
    }
}

#[test]
fn median_failover_times_under_load_are_within_15_percent_of_a_real_replica_sets() {
    let cluster = parse_cluster("");
    for (failure_mode, real_seconds) in
        [(FailureMode::Killed, 10.9), (FailureMode::PartitionedSilently, 18.6), (FailureMode::Paused, 19.0)]
    {
        let times = (0..101).map(|seed| failover::measure_failover_time(&cluster, failure_mode, true, seed).unwrap());
        let seconds: Vec<_> = times.sorted().map(to_seconds).collect();
        assert!((seconds[50] / real_seconds - 1.0).abs() < 0.15, "{failure_mode}: {}", seconds[50]);
        // A third of the real silent failovers waited a whole heartbeat timeout in catch-up, and took over 22 s.
        assert_eq!(seconds[85] > 22.0, failure_mode != FailureMode::Killed, "{failure_mode}: {seconds:?}");
    }
}

#[test]
fn chaining_saves_traffic_between_data_centres() {
    let count_entries = |chaining: bool| {
        let tags = (1..=5).map(|number| format!("member n{number} tags dc:{}", number / 3)).join("; ");
        let header = format!("members 5; {tags}; data-centre-latency 0:1=40ms; chaining {chaining}");
        let target = ClusterFuzzTarget::new(parse_cluster(&header), &[]);
        Campaign { seed: 1, runs: Some(10) }.run(&target, &Options::default()).stats.remote_traffic.entries
    };
    let (chained, unchained) = (count_entries(true), count_entries(false));
    assert!(chained > 10_000 && unchained > 2 * chained, "{chained}, {unchained}");
}

#[test]
fn durations_round_trip_through_text() {
    for micros in (0..64).flat_map(|power| [1.5f64.powi(power) as u64, 10u64.pow(power as u32 % 11) + 1]).chain([0]) {
        assert_eq!(DurationLiteral(micros).to_string().parse(), Ok(DurationLiteral(micros)));
    }
}

#[test]
fn an_invalid_script_is_rejected_with_its_line() {
    for (lines, line, cause) in [
        ("members PSS; member n4 hidden", 4, "not a member"),
        ("clients 2; member n2 hidden", 4, "must have the kind Z or N"),
        ("election-timeout 50ms; lease 1s", 3, "election-timeout must be between 100ms and 24h, got 50ms"),
        ("read-preference secondary", 3, "only a primary serves"),
        ("chaining", 3, "too few"),
        ("data-centre-latency 40ms", 3, "needs members with different values of the tag"),
        ("member n1 tags dc:a; member n2 tags dc:b; data-centre-latency a:c=1ms", 5, "got \"c\""),
        ("data-centre-latency a=1ms", 3, "NAME:NAME=TIME"),
        ("with resync; apply after-commit", 4, "must be speculative with resync"),
        ("without journal", 3, "not a step or a setting"),
        ("dice n1 1000", 3, "dice must be between 0 and 999"),
        ("wait 1s; members 5", 4, "settings must precede"),
        ("wait soon", 3, "a duration must be"),
        ("wait 1day; wait 1day; wait 1s", 5, "two days"),
        ("cut n1 n2", 3, "links are written"),
        ("cut n1 | n1", 3, "names no link"),
        ("duplicate c1 > n1 after 1s", 3, "only links between members"),
        ("c6 read 0", 3, "c1 to c5"),
        ("c1 add 3", 3, "the register workload's operations"),
        ("c1 write 0 1, w 4", 3, "unsatisfiable"),
        ("c1 read 99999999", 3, "a key or an element must be between 0 and 9999999"),
        ("workload list-append; c1 append 1 0", 4, "the element must be between 1 and 255"),
        ("workload list-append; c1 write 1 1", 4, "1 to 4 statements"),
        ("mutate no-write-conflict", 3, "needs the workload list-append"),
        ("n1 clock 0%", 3, "between 1% and 1000%"),
        ("expect violation everything", 3, "the property must be one of"),
        ("await no violation", 3, "cannot be awaited"),
    ] {
        let error = AnyScript::parse(&build_script_text(lines)).map(drop).unwrap_err();
        assert!(error.line == line && error.message.contains(cause), "{lines}: {error}");
    }
}

#[test]
fn a_divergence_names_its_step_and_the_actual_state() {
    let trace =
        parse_script(&build_script_text("await n1 writable; n1 crash; await n1 primary within 3s; expect n2 term 9"))
            .run_script(&ReplayOptions::default());
    let departure = trace.departure.unwrap();
    assert_eq!((departure.step, departure.line), (3, 5));
    assert_eq!(departure.cause, "expected n1 primary within 3s, but found n1 down");
}

fn list_files(directory: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { list_files(&path) } else { vec![path] }).collect()
}

fn parse_server_description(server: &Value) -> ServerDescription {
    let server_type = match server["type"].as_str().unwrap() {
        "RSPrimary" => ServerType::Primary,
        "RSSecondary" => ServerType::Secondary,
        _ => ServerType::Other,
    };
    ServerDescription {
        server_type,
        round_trip_time: server["avg_rtt_ms"].as_u64().map(|millis| millis * MILLISECOND),
        updated_millis: server["lastUpdateTime"].as_i64().unwrap_or(0),
        last_write_millis: server["lastWrite"]["lastWriteDate"]["$numberLong"]
            .as_str()
            .map_or(0, |date| date.parse().unwrap()),
        tags: serde_json::from_value::<Tags>(server["tags"].clone()).unwrap_or_default().into(),
    }
}

/// The test files come from the mongodb/specifications repository, and are not included in this repository.
#[test]
fn the_driver_passes_the_specifications_replica_set_files() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/cases/driver-spec");
    if !directory.exists() {
        return println!("skipped: the drivers' specification files are absent");
    }
    let is_replica_set_case = |path: &PathBuf| path.parent().unwrap().to_string_lossy().contains("/ReplicaSet");
    let files: Vec<_> = list_files(&directory).into_iter().filter(is_replica_set_case).collect();
    assert_eq!(files.len(), 79);
    for file in files {
        let case: Value = serde_json::from_str(&std::fs::read_to_string(&file).unwrap()).unwrap();
        let (listed, requested) =
            (case["topology_description"]["servers"].as_array().unwrap(), &case["read_preference"]);
        let servers: Vec<_> = listed.iter().map(parse_server_description).collect();
        let indexes = |name: &str| -> ServerIndexes {
            let named = |&index: &usize| {
                case[name].as_array().into_iter().flatten().any(|server| server["address"] == listed[index]["address"])
            };
            (0..listed.len()).filter(named).collect()
        };
        let preference = ReadPreference {
            mode: requested["mode"].as_str().unwrap_or("primary").parse().unwrap(),
            tag_sets: serde_json::from_value(requested["tag_sets"].clone()).unwrap_or_default(),
            max_staleness: requested["maxStalenessSeconds"].as_u64().map(|seconds| seconds * SECOND),
        };
        let heartbeat = case["heartbeatFrequencyMS"].as_u64().unwrap_or(10_000) * MILLISECOND;
        assert_eq!(preference.validate_preference(heartbeat).is_err(), case["error"] == true, "{}", file.display());
        if case["error"] != true {
            let preference = if case["operation"] == "write" { ReadPreference::default() } else { preference };
            let suitable = preference.find_suitable_servers(&servers, &indexes("deprioritized_servers"), heartbeat);
            assert_eq!(suitable, indexes("suitable_servers"), "{}", file.display());
            assert_eq!(
                filter_by_latency_window(&servers, suitable, splitvote_model::simulation::driver::LOCAL_THRESHOLD),
                indexes("in_latency_window"),
                "{}",
                file.display()
            );
        }
    }
}

/// Returns the failing runs among the first `run_count`, each as its whole plan and its failure.
fn list_failures(target: &ClusterFuzzTarget, run_count: u64) -> Vec<(Plan<ActorCommand>, Failure)> {
    let plans = (0..run_count).map(|run| Campaign { seed: 1, runs: None }.plan(target, run));
    let failures = plans.filter_map(|plan| match plan.run_simulation(target, &|| Ok(())).error? {
        RunError::Failed(failure) => Some((plan, failure)),
        RunError::Stopped(stop) => panic!("{stop}"),
    });
    failures.collect()
}

#[test]
fn a_shrunk_run_keeps_its_anomaly_and_still_fails_after_healing() {
    for (header, expected_property) in [
        ("workload set; read-preference secondary; read-concern local", "no-dirty-read"),
        ("workload set; write-concern 1; read-preference secondary; read-concern local", "acknowledged-write-survives"),
        ("read-preference secondary; read-concern local", "no-stale-read"),
    ] {
        let mut target = build_fuzz_target(header);
        (target.duration, target.rate) = (30 * SECOND, 20);
        let failures = list_failures(&target, 200);
        assert!(!failures.is_empty(), "{header}");
        for (plan, failure) in failures.into_iter().take(2) {
            assert_eq!(failure.property, expected_property, "{header}");
            let original = plan.run_simulation(&target, &|| Ok(()));
            let shrunk = shrink(&target, plan, &failure, &Options::default());
            assert_eq!(shrunk.run_simulation(&target, &|| Ok(())).anomaly, original.anomaly, "{header}");
            let healed = Plan { heals: true, ..shrunk }.run_simulation(&target, &|| Ok(()));
            assert!(
                matches!(healed.error, Some(RunError::Failed(failure)) if failure.property == expected_property),
                "{header}"
            );
        }
    }
}

/// The oracle is the analyser: after a final linearizable read, an add is lost exactly if that read lacks it.
#[test]
fn the_oplog_loses_exactly_the_acknowledged_adds_that_the_final_read_lacks() {
    for header in ["workload set; write-concern 1", "workload set; write-concern 2; retries false; members 5"] {
        let mut target = build_fuzz_target(header);
        target.rate = 10;
        let mut lost_counts = Vec::new();
        for run in 0..100 {
            let plan = Campaign { seed: 4, runs: None }.plan(&target, run).resolve_faults(&target);
            let lost_count = plan.run_simulation(&target, &|| Ok(())).stats.lost_writes as usize;
            let replay = TimedScript::from_plan(target.cluster(), plan, None)
                .run_script(&ReplayOptions::default())
                .simulation
                .unwrap();
            let is_lost = |anomaly: &&Anomaly| anomaly.kind == AnomalyKind::LostWrite;
            let report = replay.report.unwrap();
            let expected: usize = report.anomalies.iter().filter(is_lost).map(|anomaly| anomaly.adds.len()).sum();
            let reported_count = replay.anomalies.iter().find(is_lost).map_or(0, |anomaly| anomaly.count);
            assert_eq!((lost_count, reported_count), (expected, expected), "{header}, run {run}");
            lost_counts.push(lost_count);
        }
        assert!(lost_counts.contains(&0) && lost_counts.iter().any(|&count| count > 0), "{header}: {lost_counts:?}");
    }
}

#[test]
fn a_majority_write_that_a_secondary_has_not_applied_is_not_called_lost() {
    let run_operations = |workload: &str, operations: &str| {
        let setup = "read-preference secondary; read-concern local; member n2 tags dc:b; tags dc:b";
        let steps = format!("wait 5s; cut n2 | n1 n3; {operations}; wait 1s");
        parse_script(&build_script_text(&format!("workload {workload}; {setup}; {steps}")))
            .run_script(&ReplayOptions::default())
    };
    let set = run_operations("set", "c1 add 1; wait 1s; c2 read");
    assert_eq!(set.simulation.unwrap().report.unwrap().anomalies[0].kind, AnomalyKind::LostWrite);
    assert_eq!(set.violation, None);
    let register = run_operations("register", "c1 write 0 1; wait 1s; c2 read 0; wait 1s; c2 read 0");
    let record = register.simulation.unwrap();
    assert_eq!(record.report.unwrap().anomalies[0].kind, AnomalyKind::LostWrite);
    assert_eq!(record.anomalies[0].kind, AnomalyKind::StaleRead);
    assert_eq!(register.violation.unwrap().property, "no-stale-read");
}
