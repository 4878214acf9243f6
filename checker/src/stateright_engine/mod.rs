//! Adapts stateright's own checker and Explorer to this crate's options and verdicts.
//!
//! Stateright's checker runs depth-first on all threads, which is its fastest setting. Its traces are not shortest,
//! and vary from run to run.

pub(crate) mod actor_model;

use crate::limits::LimitMonitor;
use crate::model_search::Representative;
use crate::property_set::{IndexedProperties, PropertySet};
use crate::{Options, Outcome, StopReason, Trace, Verdict};
use stateright::{Checker, Expectation, HasDiscoveries, Model, Property};
use std::fmt::Debug;
use std::hash::Hash;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// Searches `model` with stateright's depth-first checker.
pub fn check_model<M>(
    model: M,
    symmetry: Option<Representative<M>>,
    options: &Options,
) -> Outcome<Trace<M::State, M::Action>>
where
    M: Model + Send + Sync + 'static,
    M::State: Clone + Hash + PartialEq + Send + Sync,
    M::Action: Clone + PartialEq,
{
    if options.needs_general_search() {
        return Outcome::from_stop_reason(StopReason::Unsupported("a checkpoint or a maximum depth"));
    }
    let monitor = LimitMonitor::with_headroom(options);
    let mut property_set = match PropertySet::from_properties(&model.properties(), options.goal) {
        Ok(property_set) => property_set,
        Err(stop) => return Outcome::from_stop_reason(stop),
    };
    let properties = model.properties();
    let terminal = properties.iter().map(|property| property.name);
    let terminal = terminal
        .filter(|&name| property_set.select_by_name(|other| other == name) & property_set.terminal != 0)
        .collect();
    let stopped = Arc::new(AtomicBool::new(false));
    let witnessed = properties.iter().map(|_| AtomicBool::new(false)).collect();
    let mut builder = StoppableModel { model, properties, witnessed, stopped: stopped.clone() }.checker();
    if let Some(representative) = symmetry {
        builder = builder.symmetry_fn(representative);
    }
    let mut checker = builder.threads(options.thread_count()).finish_when(HasDiscoveries::AnyOf(terminal)).spawn_dfs();

    let (sender, receiver) = mpsc::channel();
    let threads = checker.handles();
    std::thread::spawn(move || sender.send(threads.into_iter().filter_map(|thread| thread.join().err()).count()));
    let mut limit = Ok(());
    let panics = loop {
        match receiver.recv_timeout(Duration::from_millis(5)) {
            Err(RecvTimeoutError::Timeout) => {
                limit = limit.and_then(|()| monitor.check_limits(0));
                stopped.store(limit.is_err(), Ordering::Relaxed);
                monitor.report_progress(checker.unique_state_count() as u64, None);
            }
            ended => break ended.unwrap_or(1),
        }
    };
    if panics > 0 {
        limit = Err(StopReason::Unsupported("a model that panics"));
    }

    let mut discoveries = checker.discoveries();
    let mask = property_set.select_by_name(|name| discoveries.contains_key(name));
    let verdict = match (property_set.record_discoveries(mask), limit) {
        (Ok(Some(finding)), _) => {
            let path = discoveries.remove(finding.name()).expect("a marked property was discovered");
            let (states, actions): (_, Vec<_>) = path.into_vec().into_iter().unzip();
            Verdict::Found(finding, Trace { states, actions: actions.into_iter().flatten().collect() })
        }
        (Ok(None), Ok(())) if checker.unique_state_count() == 0 => Verdict::Unknown(StopReason::NoInitialState),
        (Ok(None), Ok(())) => property_set.require_all_checked().map_or_else(Verdict::Unknown, |()| Verdict::Valid),
        (Err(stop), _) | (_, Err(stop)) => Verdict::Unknown(stop),
    };
    let states = checker.unique_state_count() as u64;
    Outcome {
        states,
        witnesses: property_set.list_witnesses(),
        elapsed: monitor.elapsed(),
        ..Outcome::from_verdict(verdict)
    }
}

/// Serves stateright's Explorer for `model` on loopback until the process ends. A `port` of 0 selects a free port.
/// `on_ready` is called with the address.
pub fn serve_explorer<M>(model: M, port: u16, on_ready: impl FnOnce(SocketAddr)) -> io::Result<()>
where
    M: Model + Send + Sync + 'static,
    M::State: Clone + Debug + Hash + PartialEq + Send + Sync,
    M::Action: Clone + Debug + PartialEq + Send + Sync,
{
    // The Explorer panics if the port is in use, so bind it first.
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?.local_addr()?;
    on_ready(address);
    model.checker().serve(address);
    Ok(())
}

/// A model wrapper that makes stateright's checker stoppable. Once `stopped` is set, every state is outside the
/// boundary, so the checker's queue empties.
struct StoppableModel<M: Model> {
    model: M,
    properties: Vec<Property<M>>,
    witnessed: Vec<AtomicBool>,
    stopped: Arc<AtomicBool>,
}

impl<M: Model> IndexedProperties for StoppableModel<M> {
    fn evaluate_condition(&self, index: usize, state: &M::State) -> bool {
        let (property, witnessed) = (&self.properties[index], &self.witnessed[index]);
        // A witness is reported only once. Otherwise stateright's checker would copy its whole path at every state that
        // satisfies the witness.
        let holds = !witnessed.load(Ordering::Relaxed) && (property.condition)(&self.model, state);
        if holds && property.expectation == Expectation::Sometimes {
            witnessed.store(true, Ordering::Relaxed);
        }
        holds
    }
}

impl<M: Model> Model for StoppableModel<M> {
    type State = M::State;
    type Action = M::Action;

    fn init_states(&self) -> Vec<M::State> {
        self.model.init_states()
    }

    fn actions(&self, state: &M::State, actions: &mut Vec<M::Action>) {
        self.model.actions(state, actions);
    }

    fn next_state(&self, state: &M::State, action: M::Action) -> Option<M::State> {
        self.model.next_state(state, action)
    }

    fn within_boundary(&self, state: &M::State) -> bool {
        !self.stopped.load(Ordering::Relaxed) && self.model.within_boundary(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let numbered = self.properties.iter().enumerate();
        let mut list: Vec<_> = numbered
            .map(|(index, property)| Self::build_property(index, property.name, property.expectation.clone()))
            .collect();
        // Stateright's checker stops expanding states once every property has a discovery.
        if list.iter().all(|property| property.expectation != Expectation::Always) {
            list.push(Property::always("(keep searching)", |_, _| true));
        }
        list
    }
}
