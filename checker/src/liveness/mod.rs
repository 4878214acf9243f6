//! Liveness under fairness: whether something good happens in every fair, infinite behaviour.
//!
//! The semantics are those of TLA+. Actions belong to named groups, each with a [`Fairness`]. A group is *enabled* in a
//! state if one of its actions would change that state, even if the result is outside the model's boundary, so a bound
//! never causes a violation. A behaviour may stutter forever only in a state where no fair group is enabled.
//!
//! A violation is a [`Lasso`]. The search stores whole states and their edges, runs on one thread, and uses no symmetry
//! reduction, which is unsound for liveness in general.
//!
//! ```
//! use splitvote_checker::liveness::{Fairness, Liveness};
//! use splitvote_checker::{Options, Verdict};
//!
//! /// A door that can open and close, and that a person can pass while it is open.
//! struct Door;
//! impl stateright::Model for Door {
//!     type State = &'static str;
//!     type Action = (&'static str, &'static str);
//!     fn init_states(&self) -> Vec<&'static str> { vec!["closed"] }
//!     fn actions(&self, state: &&'static str, actions: &mut Vec<Self::Action>) {
//!         match *state {
//!             "closed" => actions.push(("toggle", "open")),
//!             "open" => actions.extend([("toggle", "closed"), ("pass", "passed")]),
//!             _ => {}
//!         }
//!     }
//!     fn next_state(&self, _: &&'static str, action: Self::Action) -> Option<&'static str> { Some(action.1) }
//! }
//!
//! let check = |fairness| {
//!     let liveness = Liveness::new().group("toggle", Fairness::Weak).group("pass", fairness);
//!     let liveness = liveness.eventually("passes", |state| *state == "passed");
//!     liveness.check_model(&Door, |_, action| [action.0], &Options::default()).verdict
//! };
//! assert_eq!(check(Fairness::Strong), Verdict::Valid);
//! let Verdict::Found(_, lasso) = check(Fairness::Weak) else { panic!("the door can close every time") };
//! assert_eq!((lasso.trace.states, lasso.cycle_start), (vec!["closed", "open", "closed"], 0));
//! ```

mod components;
mod fairness;
mod graph;
mod lasso;
mod model_graph;
mod specification;

pub use fairness::Fairness;
pub(crate) use fairness::GroupMask;
pub(crate) use graph::{GraphSource, Successor};
pub use lasso::Lasso;
pub use specification::{CycleError, Liveness, ObservedState};
