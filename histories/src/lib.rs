//! Parses and checks histories of concurrent operations, as Jepsen records them.
//!
//! [`analyze`] does what `splitvote analyze` does:
//!
//! ```
//! use splitvote_histories::{History, Settings, Verdict, analyze};
//!
//! let history = History::parse(
//!     "{:type :invoke, :process 0, :f :write, :value 1}
//!      {:type :ok,     :process 0, :f :write, :value 1}
//!      {:type :invoke, :process 1, :f :read,  :value nil}
//!      {:type :ok,     :process 1, :f :read,  :value nil}",
//! )?;
//! let report = analyze(&history, &Settings::default())?;
//! assert_eq!(report.verdict, Verdict::Invalid);
//! assert_eq!(report.anomalies[0].lines, [1, 2, 3, 4]);
//! # Ok::<(), splitvote_histories::Error>(())
//! ```
//!
//! To check a model of your own, implement [`linearize::Sequential`] and [`HistoryModel`], and call [`analyze_with_model`], as
//! the `queue` example does.
//!
//! The position in the file gives the real-time order, unless `:time` contradicts it (see [`Order`]). An `ok`
//! operation took effect at one instant between its two entries, and a `fail` operation never did. An `info` or
//! unfinished operation may take effect at any time after its invocation, or never.

mod analyze;
mod causal;
mod coverage;
mod decision;
mod error;
mod graph;
mod history;
mod input;
mod integer_interner;
mod isolation;
mod key_history;
mod limits;
pub mod linearize;
mod models;
mod report;
mod sequential_consistency;
mod settings;
mod store;
mod value;

pub use analyze::{LargeFile, analyze, analyze_with_model};
pub use coverage::Coverage;
pub use error::{Error, Setting};
pub use history::evidence::Evidence;
pub use history::parse::MAX_DEPTH;
pub use history::recorder::{Datum, Invocation, Notation, Recorder};
pub use history::{FaultChange, History, Operation, Outcome};
pub use input::{MAX_HISTORY_BYTES, SizeLimits, decode_text, decompress_stream, read_text};
pub use limits::{Limits, StopReason};
pub use models::custom::{CustomModel, HistoryModel, OperationValues};
pub use report::{
    Anomaly, AnomalyKind, CycleOrder, CycleShape, Dependency, Prefix, RemainingOperation, Report, SetCounts,
    UndecidedKey, UnknownReason, Verdict,
};
pub use settings::{Consistency, Model, Order, Settings};
pub use store::StoreSettings;
pub use value::{Value, escape_bidirectional_controls};
