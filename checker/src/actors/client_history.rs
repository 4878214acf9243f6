//! An observer that records the clients' operations, and checks them as `splitvote analyze` does.

use super::{Checkable, HISTORY_HAS_EVIDENCE, HISTORY_IS_VALID, HistoryCheck, Observer, System};
use crate::StopReason;
use crate::search::hash_value;
use derive_where::derive_where;
use foldhash::HashMap;
use itertools::Itertools;
use serde::Serialize;
use serde_json::json;
use splitvote_histories::{self as histories, Anomaly, History, Settings, Verdict};
use stateright::actor::Id;
use stateright::{Rewrite, RewritePlan};
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

/// The start or the end of a client's operation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClientEvent {
    kind: &'static str,
    /// The function of an invocation.
    function: Option<&'static str>,
    value: serde_json::Value,
}

impl ClientEvent {
    fn new(kind: &'static str, function: Option<&'static str>, value: impl Serialize) -> Self {
        ClientEvent {
            kind,
            function,
            value: serde_json::to_value(value).expect("an operation's value is valid as JSON"),
        }
    }

    /// The client invokes `function`, such as `write`, with `value`. If its previous operation has not ended, that one
    /// may take effect at any later time.
    pub fn invoke(function: &'static str, value: impl Serialize) -> Self {
        Self::new("invoke", Some(function), value)
    }

    /// The client's operation took effect. `value` is the result of a read, or the argument of any other operation.
    pub fn ok(value: impl Serialize) -> Self {
        Self::new("ok", None, value)
    }

    /// The client's operation certainly did not take effect.
    pub fn fail() -> Self {
        Self::new("fail", None, ())
    }
}

/// The observer of [`System::with_history`].
#[derive_where(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClientHistory<Msg> {
    events: Vec<(Id, ClientEvent)>,
    #[derive_where(skip)]
    to_client_event: fn(&Msg) -> Option<ClientEvent>,
    #[derive_where(skip)]
    settings: Arc<Settings>,
}

impl<Msg> ClientHistory<Msg> {
    /// Formats the history as JSON lines. A client's process number is its id, plus 1,000 for each operation that it
    /// has abandoned.
    fn format_history(&self) -> String {
        let mut clients = HashMap::<Id, (usize, Option<&ClientEvent>)>::default();
        let lines = self.events.iter().map(|(id, event)| {
            let (process, pending) = clients.entry(*id).or_insert((usize::from(*id), None));
            let invocation = if event.function.is_some() {
                *process += if pending.replace(event).is_some() { 1000 } else { 0 };
                event
            } else {
                pending.take().unwrap_or_else(|| panic!("{id:?} completes an operation that it has not invoked"))
            };
            let value = if event.kind == "fail" { &invocation.value } else { &event.value };
            format!("{}\n", json!({ "process": process, "type": event.kind, "f": invocation.function, "value": value }))
        });
        lines.collect()
    }

    fn check_text(&self, text: String) -> HistoryCheck {
        let mut check = HistoryCheck { text, anomaly: None, has_evidence: false, stop: None };
        if self.events.iter().any(|(_, event)| event.kind == "ok") {
            let report = History::parse(&check.text).and_then(|history| histories::analyze(&history, &self.settings));
            let report = match report {
                Ok(report) => report,
                // The first such history ends a campaign or a search's checks of histories, so little is leaked.
                Err(error) => {
                    let reason = format!("the clients' history: {error}").leak();
                    return HistoryCheck { stop: Some(StopReason::Unsupported(reason)), ..check };
                }
            };
            check.anomaly =
                report.anomalies.first().filter(|_| report.verdict == Verdict::Invalid).map(describe_anomaly);
            check.has_evidence = !report.lacks_evidence();
            let is_undecided = report.verdict == Verdict::Unknown && check.has_evidence;
            check.stop =
                is_undecided.then_some(StopReason::Unsupported("a history that is undecided within its limits"));
        }
        check
    }
}

fn describe_anomaly(anomaly: &Anomaly) -> String {
    let operations = anomaly.operations.iter().map(|operation| {
        let end = operation.completion_line.map(|line| format!(" to {line}")).unwrap_or_default();
        let process = operation.process.as_deref().unwrap_or("?");
        format!(
            "  line {}{end}: process {process}, {} {}, {}",
            operation.line, operation.f, operation.value, operation.outcome
        )
    });
    format!(
        "The clients' history, in which a process is an actor's id, is invalid ({}):\n{}\n{}",
        anomaly.kind,
        operations.format("\n"),
        anomaly.explanation
    )
}

impl<Msg> Observer<Msg> for ClientHistory<Msg> {
    fn observe_event(&mut self, from: Id, event: &Msg) {
        self.events.extend((self.to_client_event)(event).map(|event| (from, event)));
    }

    fn check_history(&self) -> Option<HistoryCheck> {
        Some(self.check_text(self.format_history()))
    }
}

impl<Msg> Rewrite<Id> for ClientHistory<Msg> {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        let events = self.events.iter().map(|(id, event)| (id.rewrite(plan), event.clone())).collect();
        ClientHistory { events, ..self.clone() }
    }
}

impl<A: Checkable<Msg: 'static>> System<A, ClientHistory<A::Msg>> {
    /// Creates a system whose clients' history must satisfy `settings`. A client reports the start and the end of each
    /// operation as a message to [`OBSERVER`](super::OBSERVER), which `to_client_event` converts.
    ///
    /// The system has the invariant [`HISTORY_IS_VALID`] and the witness [`HISTORY_HAS_EVIDENCE`].
    pub fn with_history(
        actors: impl IntoIterator<Item = A>,
        settings: Settings,
        to_client_event: fn(&A::Msg) -> Option<ClientEvent>,
    ) -> Self {
        let (cache, unchecked_reason) = (Arc::new(RwLock::new(HashMap::default())), Arc::new(OnceLock::new()));
        let first_stop = unchecked_reason.clone();
        // Returns `(is_valid, has_evidence)`. Many states share one history.
        let check_once = move |history: &ClientHistory<A::Msg>| -> (bool, bool) {
            if first_stop.get().is_some() {
                return (true, false);
            }
            let key = hash_value(history);
            if let Some(&result) = cache.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
                return result;
            }
            // A search thread that waited for the analysis in its own pool could start another job of the search.
            let text = history.format_history();
            let check = std::thread::scope(|scope| {
                scope.spawn(|| crate::panics::catch_panic(|| history.check_text(text))).join()
            });
            let check = check.expect("the panic is caught").unwrap_or_else(|error| panic!("{error}"));
            if let Some(stop) = check.stop {
                first_stop.get_or_init(|| stop);
            }
            let result = (check.anomaly.is_none(), check.has_evidence);
            cache.write().unwrap_or_else(PoisonError::into_inner).insert(key, result);
            result
        };
        let check_evidence = check_once.clone();
        let mut system = System::with_observer(
            actors,
            ClientHistory { events: Vec::new(), to_client_event, settings: Arc::new(settings) },
        )
        .always_observed(HISTORY_IS_VALID, move |_, history| check_once(history).0)
        .sometimes_observed(HISTORY_HAS_EVIDENCE, move |_, history| check_evidence(history).1);
        system.unchecked_reason = unchecked_reason;
        system
    }
}
