//! Tests the simulator's timing and fault semantics, and the fuzzer's determinism, on small actors.

use splitvote_checker::actors::OBSERVER;
use splitvote_checker::fuzz::{
    self, Campaign, CampaignOutcome, Fault, FuzzTarget, Plan, Random, TargetSelector, TargetSimulator, Trigger,
    TriggerTime, shrink,
};
use splitvote_checker::simulation::{
    Action, ActorSet, Failure, InvariantMonitor, LinkState, Links, Micros, RunError, SimulationConfig, Simulator, Timed,
};
use splitvote_checker::{Options, StopReason};
use stateright::actor::{Actor, Id, Out};
use std::borrow::Cow;
use std::num::NonZeroUsize;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Message {
    /// Sends a number to an actor, as `(recipient index, number)`.
    Send(usize, u32),
    /// Sets a timer, as `(timer id, minimum delay, maximum delay)` in microseconds.
    SetTimer(u32, u64, u64),
    CancelTimer(u32),
    Choose,
    CancelChoice,
    Save(u32),
    Panic,
    Number(u32),
    /// This variant and the following ones are observer events.
    TimerFired(u32),
    Closed,
    Started(Option<u32>),
}

/// An actor that executes commands, and reports every other input to the observer.
struct ScriptedActor;

impl Actor for ScriptedActor {
    type Msg = Message;
    type Timer = u32;
    type State = ();
    type Storage = u32;
    type Random = u32;

    fn on_start(&self, _: Id, saved: &Option<u32>, out: &mut Out<Self>) {
        out.send(*OBSERVER, Message::Started(*saved));
    }

    fn on_msg(&self, _: Id, _: &mut Cow<()>, _: Id, message: Message, out: &mut Out<Self>) {
        match message {
            Message::Send(to, number) => out.send(to.into(), Message::Number(number)),
            Message::SetTimer(timer, from, to) => {
                out.set_timer(timer, Duration::from_micros(from)..Duration::from_micros(to))
            }
            Message::CancelTimer(timer) => out.cancel_timer(timer),
            Message::Choose => out.choose_random("any", vec![10, 11, 12, 13]),
            Message::CancelChoice => out.remove_random("any"),
            Message::Save(number) => out.save(number),
            Message::Panic => panic!("the message requested a panic"),
            other => out.send(*OBSERVER, other),
        }
    }

    fn on_timeout(&self, _: Id, _: &mut Cow<()>, timer: &u32, out: &mut Out<Self>) {
        out.send(*OBSERVER, Message::TimerFired(*timer));
    }

    fn on_random(&self, _: Id, _: &mut Cow<()>, choice: &u32, out: &mut Out<Self>) {
        out.send(*OBSERVER, Message::Number(*choice));
    }
}

impl Timed for ScriptedActor {
    const MODEL_TIMEOUT: std::ops::Range<Micros> = 0..0;

    fn get_trigger_name(event: &Message) -> Option<&'static str> {
        matches!(event, Message::TimerFired(_)).then_some("rang")
    }

    fn on_closed(&self, _: Id, _: &mut (), _: Id, out: &mut Out<Self>) {
        out.send(*OBSERVER, Message::Closed);
    }
}

#[derive(Default)]
struct EventLog(Vec<(Micros, usize, Message)>);

impl InvariantMonitor<ScriptedActor> for EventLog {
    fn on_event(&mut self, now: Micros, _: &[Cow<()>], from: Id, event: Message) -> Result<(), Failure> {
        self.0.extend((now > 0 || !matches!(event, Message::Started(_))).then_some((now, from.into(), event)));
        Ok(())
    }
}

fn build_command(actor: usize, message: Message) -> Action<Message> {
    Action::Command(actor.into(), message)
}

fn build_link_action(link_state: LinkState) -> Action<Message> {
    Action::SetLinkState(
        Links { from: ActorSet::from_iter([0]), to: ActorSet::from_iter([1]), is_bidirectional: false },
        link_state,
    )
}

/// Runs `actions` on two actors with a latency of 10 us, and returns `(time, actor, event)` for each observer event.
fn collect_events(actions: &[(Micros, Action<Message>)]) -> Vec<(Micros, usize, Message)> {
    let config = SimulationConfig { latencies: vec![4, 6], random_values: vec![vec![500, 750]] };
    let mut system = Simulator::new(&[ScriptedActor, ScriptedActor], EventLog::default(), &config, &|| Ok(()));
    for (time, action) in actions {
        system.run_until(*time).unwrap();
        system.apply_action(action).unwrap();
    }
    system.run_until(10_000_000).unwrap();
    system.monitor.0
}

#[test]
fn each_link_state_delivers_messages_as_documented() {
    let arrivals = |condition| {
        let sends = (1..=3).map(|number| (u64::from(number), build_command(0, Message::Send(1, number))));
        let actions: Vec<_> = [(0, build_link_action(condition))]
            .into_iter()
            .chain(sends)
            .chain([(50, build_link_action(LinkState::Healthy))])
            .collect();
        let number = |message| if let Message::Number(number) = message { number } else { 0 };
        collect_events(&actions).into_iter().map(|(time, _, message)| (time, number(message))).collect::<Vec<_>>()
    };
    assert_eq!(arrivals(LinkState::Healthy), [(11, 1), (12, 2), (13, 3)]);
    assert_eq!(arrivals(LinkState::Dropping), []);
    assert_eq!(arrivals(LinkState::Buffering), [(60, 1), (60, 2), (60, 3)]);
    assert_eq!(arrivals(LinkState::Closed), [(10, 0), (11, 0), (12, 0), (13, 0)]);
    assert_eq!(arrivals(LinkState::Lossy([true, false].into())), [(12, 2)]);
    assert_eq!(arrivals(LinkState::Delayed([100, 0].into())), [(12, 2), (111, 1), (113, 3)]);
    assert_eq!(
        arrivals(LinkState::Duplicating([100].into())),
        [(11, 1), (12, 2), (13, 3), (111, 1), (112, 2), (113, 3)]
    );
}

#[test]
fn timers_fire_once_at_their_last_deadline() {
    use rand::{RngExt, SeedableRng};
    let mut rng = Random::seed_from_u64(1);
    let (mut actions, mut deadlines, mut expected) = (Vec::new(), std::collections::BTreeMap::new(), Vec::new());
    for now in (0..20_000).map(|step| step * 100) {
        expected.extend(deadlines.extract_if(.., |_, time| *time < now).map(|(timer, time)| (time, timer)));
        let timer = rng.random_range(0..60);
        if rng.random_bool(0.2) {
            deadlines.remove(&timer);
            actions.push((now, build_command(0, Message::CancelTimer(timer))));
        } else {
            let wait = fuzz::sample_log_uniform(&mut rng, 1, 200_000);
            deadlines.insert(timer, now + wait);
            actions.push((now, build_command(0, Message::SetTimer(timer, wait, wait))));
        }
    }
    expected.extend(deadlines.into_iter().map(|(timer, time)| (time, timer)));
    let to_firing =
        |(time, _, message)| if let Message::TimerFired(timer) = message { (time, timer) } else { unreachable!() };
    let mut found: Vec<_> = collect_events(&actions).into_iter().map(to_firing).collect();
    assert!(found.is_sorted_by_key(|(time, _)| *time) && found.len() > 5000);
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
}

#[test]
fn a_pending_choice_is_replaced_by_its_key_and_is_cancelled_by_a_removal_or_a_crash() {
    let choose = || (0, build_command(0, Message::Choose));
    let count_choices =
        |actions: &[_]| collect_events(actions).iter().filter(|event| matches!(event.2, Message::Number(_))).count();
    assert_eq!(count_choices(&[choose(), choose()]), 1);
    assert_eq!(count_choices(&[choose(), (0, build_command(0, Message::CancelChoice))]), 0);
    assert_eq!(count_choices(&[choose(), (0, Action::Crash(0.into())), (0, Action::Restart(0.into()))]), 0);
}

#[test]
fn random_values_resolve_ranges_and_choices_and_then_a_fixed_sequence_does() {
    let range = |timer| build_command(0, Message::SetTimer(timer, 1000, 2000));
    let found = collect_events(&[
        (0, range(1)),
        (0, build_command(0, Message::Choose)),
        (0, range(2)),
        (0, build_command(1, Message::SetTimer(3, 0, 1000))),
    ]);
    assert_eq!(
        found,
        [
            (1, 0, Message::Number(13)),
            (236, 1, Message::TimerFired(3)),
            (1500, 0, Message::TimerFired(1)),
            (1854, 0, Message::TimerFired(2))
        ]
    );
}

#[test]
fn timers_follow_their_own_clock() {
    let clock = |percent| Action::Clock { actor: 0.into(), percent, ahead: -5000 };
    let set = (0, build_command(0, Message::SetTimer(1, 1000, 1000)));
    assert_eq!(collect_events(&[set.clone(), (500, clock(50))]), [(1500, 0, Message::TimerFired(1))]);
    assert_eq!(collect_events(&[set.clone(), (500, clock(500))]), [(600, 0, Message::TimerFired(1))]);
    assert_eq!(collect_events(&[set, (0, clock(10)), (1000, Action::Heal)]), [(1900, 0, Message::TimerFired(1))]);
}

#[test]
fn a_pause_keeps_messages_and_timers_and_a_crash_only_storage() {
    let under = |fault: Action<Message>| {
        let before = [(0, build_command(1, Message::SetTimer(1, 100, 100))), (0, build_command(1, Message::Save(7)))];
        let recovery = fault.get_recovery().unwrap();
        collect_events(
            &[&before[..], &[(1, fault), (20, build_command(0, Message::Send(1, 5))), (500, recovery)]].concat(),
        )
    };
    assert_eq!(under(Action::Pause(1.into())), [(500, 1, Message::Number(5)), (500, 1, Message::TimerFired(1))]);
    assert_eq!(
        under(Action::Crash(1.into())),
        [(11, 0, Message::Closed), (40, 0, Message::Closed), (500, 1, Message::Started(Some(7)))]
    );
}

/// A fuzz target that fails if an actor receives 1 and later 2, which happens in about one run in forty.
struct ScriptedTarget;

impl FuzzTarget for ScriptedTarget {
    type Actor = ScriptedActor;
    type Command = Message;
    type Monitor = EventLog;
    type Stats = usize;

    fn actors(&self) -> &[ScriptedActor] {
        &[ScriptedActor, ScriptedActor, ScriptedActor]
    }

    fn create_monitor(&self) -> EventLog {
        EventLog::default()
    }

    fn generate_plan(&self, rng: &mut Random) -> Plan<Message> {
        use rand::RngExt;
        let command = |at| fuzz::ScheduledCommand {
            at,
            to: rng.random_range(0..3).into(),
            command: Message::Number(rng.random_range(0..500)),
        };
        let commands = (0..200).map(|step| step * 7777).map(command).collect();
        Plan { config: SimulationConfig::default(), commands, faults: Vec::new(), duration: 2_000_000, heals: true }
    }

    fn finish_run(&self, system: &mut TargetSimulator<Self>, _: bool) -> Result<(), RunError> {
        let events = &system.monitor.0;
        let follows = |(time, actor, _): &(_, _, _)| {
            events.iter().any(|event| event.0 > *time && (event.1, &event.2) == (*actor, &Message::Number(2)))
        };
        match events.iter().filter(|event| event.2 == Message::Number(1)).any(follows) {
            true => Err(Failure { property: "never-1-then-2", explanation: String::new() }.into()),
            false => Ok(()),
        }
    }

    fn collect_stats(&self, system: TargetSimulator<Self>) -> usize {
        system.monitor.0.iter().filter(|event| event.1 == 0).count()
    }
}

#[test]
fn a_campaign_gives_the_result_of_its_runs_in_order_on_any_number_of_threads() {
    for seed in 0..20 {
        let campaign = Campaign { seed, runs: Some(50) };
        let runs: Vec<_> = (0..50)
            .map(|run| campaign.plan(&ScriptedTarget, run).run_simulation(&ScriptedTarget, &|| Ok(())))
            .collect();
        let failed = runs.iter().position(|run| run.error.is_some());
        let counted = &runs[..failed.map_or(50, |run| run + 1)];
        for threads in [1, 2, 7] {
            let results =
                campaign.run(&ScriptedTarget, &Options { threads: NonZeroUsize::new(threads), ..Options::default() });
            assert_eq!(
                if let CampaignOutcome::Failed(run, _) = results.outcome { Some(run as usize) } else { None },
                failed
            );
            assert_eq!(
                (results.runs as usize, results.stats),
                (counted.len(), counted.iter().map(|run| run.stats).sum())
            );
        }
        assert_eq!(
            Campaign { seed: campaign.get_run_seed(9), runs: None }.plan(&ScriptedTarget, 0),
            campaign.plan(&ScriptedTarget, 9)
        );
    }
}

#[test]
fn shrinking_produces_a_minimal_failing_plan() {
    let (campaign, options) = (Campaign { seed: 3, runs: None }, Options::default());
    let CampaignOutcome::Failed(run, failure) = campaign.run(&ScriptedTarget, &options).outcome else {
        panic!("some run fails")
    };
    let plan = shrink(&ScriptedTarget, campaign.plan(&ScriptedTarget, run), &failure, &options);
    assert_eq!(
        plan.commands.iter().map(|command| command.command.clone()).collect::<Vec<_>>(),
        [Message::Number(1), Message::Number(2)]
    );
    assert!(plan.duration <= 3000 && !plan.heals);
}

#[test]
fn a_campaign_that_a_limit_ends_early_has_not_passed() {
    let options = Options { time_limit: Some(Duration::ZERO), ..Options::default() };
    for runs in [Some(5), None] {
        assert_eq!(
            Campaign { seed: 1, runs }.run(&ScriptedTarget, &options).outcome,
            CampaignOutcome::Stopped(0, StopReason::TimeLimit)
        );
    }
}

#[test]
fn a_triggered_fault_targets_the_trigger_source_or_times_out_and_a_panic_is_a_failure() {
    let build_fault = |timeout, source| Fault {
        target: TargetSelector::TriggerSource,
        start: TriggerTime { trigger: Some(Trigger { event_name: "rang", source, timeout }), delay: 5 },
        recovery: Some((
            TriggerTime { trigger: Some(Trigger { event_name: "never", source: None, timeout: 70 }), delay: 0 },
            build_command(1, Message::Panic),
        )),
        ..Fault::at_fixed_time(0, Action::Pause(0.into()))
    };
    let run = |fault| {
        let commands = vec![fuzz::ScheduledCommand { at: 0, to: 2.into(), command: Message::SetTimer(1, 100, 100) }];
        Plan { config: SimulationConfig::default(), commands, faults: vec![fault], duration: 1000, heals: false }
            .run_simulation(&ScriptedTarget, &|| Ok(()))
    };
    let result = run(build_fault(200, None));
    assert_eq!(
        result.injected_faults,
        [
            Fault::at_fixed_time(105, Action::Pause(2.into())),
            Fault::at_fixed_time(175, build_command(0, Message::Panic))
        ]
    );
    assert!(matches!(result.error, Some(RunError::Failed(Failure { property: "panic", .. }))));
    assert_eq!(run(build_fault(50, None)).injected_faults, []);
    assert_eq!(run(build_fault(200, Some(1.into()))).injected_faults, []);
}
