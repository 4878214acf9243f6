//! The figures of the HTML reports.

mod bars;
mod chart;
mod cycle;
mod excerpt;
mod logs;
mod members;
mod time_scale;
mod timed;
mod trace;
mod viewer;

pub use bars::render_bars;
pub use logs::render_logs;
pub use trace::render_trace;
pub use viewer::render_history;
