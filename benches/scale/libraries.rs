//! The benchmarks that call the libraries directly, with small models of their own.

use super::{BenchmarkTable, OPERATIONS, SEED, format_history, scale_size};
use rand::{RngExt, SeedableRng};
use serde_json::Value;
use splitvote_checker::actors::System;
use splitvote_checker::fuzz::{Campaign, FaultKind, FuzzTarget, Nemesis, Plan, Random, TargetSimulator, shrink};
use splitvote_checker::simulation::{Failure, InvariantMonitor, Micros, RunError, SECOND, Timed};
use splitvote_checker::{ModelSearch, Options};
use splitvote_histories::Model::Register;
use splitvote_histories::linearize::{self, Call, Decision, Sequential};
use splitvote_histories::{History, Limits, Settings, analyze};
use stateright::actor::{Actor, Id, Out};
use std::borrow::Cow;
use std::collections::VecDeque;
use std::time::Duration;

/// A model of a walk on a square grid. The field is the side length.
struct Grid(u32);

impl stateright::Model for Grid {
    type State = [u32; 2];
    type Action = usize;

    fn init_states(&self) -> Vec<[u32; 2]> {
        vec![[0, 0]]
    }

    fn actions(&self, at: &[u32; 2], axes: &mut Vec<usize>) {
        axes.extend((0..2).filter(|&axis| at[axis] < self.0));
    }

    fn next_state(&self, at: &[u32; 2], axis: usize) -> Option<[u32; 2]> {
        Some(std::array::from_fn(|index| at[index] + u32::from(index == axis)))
    }

    fn properties(&self) -> Vec<stateright::Property<Self>> {
        vec![stateright::Property::<Self>::always("inside", |grid, at| at[0] <= grid.0)]
    }
}

/// An actor that counts its own timer events and its neighbour's. The fields are `(neighbour, max_count)`.
#[derive(Clone)]
struct Ticker(Id, u8);

impl Actor for Ticker {
    type Msg = ();
    type State = u8;
    type Timer = ();
    type Random = ();
    type Storage = ();

    fn on_start(&self, _: Id, _: &Option<()>, out: &mut Out<Self>) -> u8 {
        out.set_timer((), stateright::actor::model_timeout());
        0
    }

    fn on_msg(&self, _: Id, count: &mut Cow<u8>, _: Id, (): (), _: &mut Out<Self>) {
        *count.to_mut() = self.1.min(**count + 1);
    }

    fn on_timeout(&self, id: Id, count: &mut Cow<u8>, (): &(), out: &mut Out<Self>) {
        self.on_msg(id, count, id, (), out);
        out.send(self.0, ());
        out.set_timer((), stateright::actor::model_timeout());
    }
}

/// An actor that sends a message to its neighbour every few milliseconds, and counts the messages that it receives.
struct Relay;

impl Actor for Relay {
    type Msg = ();
    type State = u64;
    type Timer = ();
    type Random = ();
    type Storage = ();

    fn on_start(&self, id: Id, _: &Option<()>, out: &mut Out<Self>) -> u64 {
        self.on_timeout(id, &mut Cow::Owned(0), &(), out);
        0
    }

    fn on_msg(&self, _: Id, count: &mut Cow<u64>, _: Id, (): (), _: &mut Out<Self>) {
        *count.to_mut() += 1;
    }

    fn on_timeout(&self, id: Id, _: &mut Cow<u64>, (): &(), out: &mut Out<Self>) {
        out.send(Id::from((usize::from(id) + 1) % 3), ());
        out.set_timer((), Duration::from_millis(10)..Duration::from_millis(20));
    }
}

impl Timed for Relay {}

/// Three relays in a ring. With `is_strict`, a run fails at its end if a crash ever reset a count, so no run ends
/// early.
struct Ring {
    duration: Micros,
    is_strict: bool,
}

#[derive(Default)]
struct Counts {
    last: [u64; 3],
    has_decreased: bool,
}

impl InvariantMonitor<Relay> for Counts {
    fn check_step(&mut self, _: Micros, counts: &[Cow<u64>], actor: Id) -> Result<(), Failure> {
        let count = *counts[usize::from(actor)];
        self.has_decreased |= count < std::mem::replace(&mut self.last[usize::from(actor)], count);
        Ok(())
    }
}

impl FuzzTarget for Ring {
    type Actor = Relay;
    type Command = ();
    type Monitor = Counts;
    type Stats = u64;

    fn actors(&self) -> &[Relay] {
        &[Relay, Relay, Relay]
    }

    fn create_monitor(&self) -> Counts {
        Counts::default()
    }

    fn generate_plan(&self, rng: &mut Random) -> Plan<()> {
        let fault_kinds = vec![FaultKind::Partition, FaultKind::Crash, FaultKind::Pause, FaultKind::Delay];
        Nemesis::new(3).fault_kinds(fault_kinds).generate_plan(rng, self.duration)
    }

    fn finish_run(&self, system: &mut TargetSimulator<Self>, _: bool) -> Result<(), RunError> {
        match self.is_strict && system.monitor.has_decreased {
            true => Err(Failure { property: "counts-rise", explanation: String::new() }.into()),
            false => Ok(()),
        }
    }
}

/// A FIFO queue, whose operations are `(is_enqueue, item)`.
struct Queue;

impl Sequential for Queue {
    type State = VecDeque<usize>;
    type Op = (bool, usize);

    fn initial(&self) -> VecDeque<usize> {
        VecDeque::new()
    }

    fn step(&self, items: &VecDeque<usize>, &(adds, item): &(bool, usize)) -> Option<VecDeque<usize>> {
        let mut items = items.clone();
        items.extend(adds.then_some(item));
        (adds || items.pop_front() == Some(item)).then_some(items)
    }
}

/// Generates `count` calls on a queue of up to four items. Each call overlaps with about five others.
fn generate_queue_calls(count: usize) -> Vec<Call<(bool, usize)>> {
    let (mut rng, mut items) = (Random::seed_from_u64(SEED), VecDeque::new());
    let calls = (0..count).map(|number| {
        let taken = if items.len() == 4 || rng.random() { items.pop_front() } else { None };
        items.extend(taken.is_none().then_some(number));
        let [before, after] = [(); 2].map(|()| rng.random_range(0..30));
        let at = 30 + 10 * number as u64;
        Call { op: (taken.is_none(), taken.unwrap_or(number)), invoked: at - before, returned: Some(at + after) }
    });
    calls.collect()
}

pub fn run_library_benchmarks(table: &BenchmarkTable) {
    table.time_library_call("`History::parse` and `analyze`", "operations", |is_large| {
        let text = format_history(Register, scale_size(OPERATIONS, is_large), true, Value::to_string);
        move || {
            analyze(&History::parse(text.as_str()).expect("it is one"), &Settings::default())
                .expect("it fits")
                .operations
        }
    });
    table.time_library_call("`ModelSearch::check`", "states", |is_large| {
        move || ModelSearch::new(&Grid(if is_large { 3161 } else { 999 })).check(&Options::default()).states as usize
    });
    table.time_library_call("`actors::System::check`", "states", |is_large| {
        let tickers =
            move || (0..4).map(move |index| Ticker(Id::from((index + 1) % 4), if is_large { 43 } else { 24 }));
        move || {
            System::new(tickers())
                .delayed(0)
                .always("bounded", |counts| *counts[0] < 99)
                .check(&Options::default())
                .states as usize
        }
    });
    table.time_library_call("`linearize::check` on a queue", "calls", |is_large| {
        let calls = generate_queue_calls(scale_size(OPERATIONS, is_large));
        move || match linearize::check(&Queue, &calls, &Limits::default()) {
            Decision::Linearizable(order) => order.len(),
            other => panic!("{other:?}"),
        }
    });
    let ring = |is_large, is_strict| Ring { duration: scale_size(100, is_large) as u64 * SECOND, is_strict };
    table.time_library_call("`Campaign::run`", "events", |is_large| {
        move || {
            Campaign { seed: SEED, runs: Some(40) }.run(&ring(is_large, false), &Options::default()).event_count
                as usize
        }
    });
    table.time_library_call("`shrink`", "faults", |is_large| {
        let ring = ring(is_large, true);
        let plan = Campaign { seed: SEED, runs: None }.plan(&ring, 0);
        let Some(RunError::Failed(failure)) = plan.run_simulation(&ring, &|| Ok(())).error else {
            panic!("no count is ever lost")
        };
        move || {
            assert!(shrink(&ring, plan.clone(), &failure, &Options::default()).faults.len() < 5);
            plan.faults.len()
        }
    });
}
