//! Renders horizontally scrolling lanes on a shared time axis.
//!
//! An operation takes a millisecond and a failover ten seconds, so the axis is not to scale. Each distinct time at
//! which something is drawn gets one column.

use itertools::Itertools;
use maud::{Html, html};

/// The height of a lane in pixels, which must match the style sheet.
pub const LANE_HEIGHT: usize = 32;

/// The total width in pixels that the columns are widened to fill if there are few. One column is widened to at most a
/// third of this width.
const MIN_TOTAL_WIDTH: usize = 1140;

/// The minimum distance in pixels between two labels on the axis.
const TICK_WIDTH: usize = 90;

/// The columns of a figure, one for each distinct time.
pub struct TimeAxis {
    times: Vec<f64>,
    /// The width of a column in pixels.
    pub column_width: usize,
}

/// A labelled interval in a lane.
pub struct Bar {
    /// The times at which the bar starts and ends.
    pub span: [f64; 2],
    /// The CSS classes.
    pub class: String,
    /// The text in the bar.
    pub label: String,
    /// The tooltip.
    pub details: String,
    /// The key by which a reader can filter the bar.
    pub key: Option<String>,
}

/// The name of a lane, and its bars.
pub type Lane = (String, Vec<Bar>);

impl TimeAxis {
    /// Creates an axis with a column for each finite one of `times`.
    pub fn new(times: impl Iterator<Item = f64>, min_column_width: usize) -> Self {
        let times = times.filter(|other| other.is_finite()).sorted_by(f64::total_cmp).dedup().collect_vec();
        TimeAxis { column_width: min_column_width.max(MIN_TOTAL_WIDTH / times.len().max(3)), times }
    }

    /// Returns the x coordinate of `time`. A time after the last column is at the right edge.
    pub fn get_x(&self, time: f64) -> usize {
        self.times.partition_point(|&other| other < time) * self.column_width
    }

    /// Renders the mark of a violation in the column of `time`.
    pub fn render_violation_mark(&self, time: f64) -> Html {
        let style = format!("left:{}px;width:{}px", self.get_x(time), self.column_width);
        html! { .violation-mark style=(style) title="The violation" { "✗" } }
    }

    /// Returns the width in pixels.
    pub fn get_width(&self) -> usize {
        self.times.len() * self.column_width
    }
}

/// Renders `lanes`. `tick` labels a time on the axis, `above` is drawn over the lanes, and `faults` behind them.
pub fn render_lanes(
    axis: &TimeAxis,
    lanes: &[Lane],
    faults: &[Bar],
    tick: impl Fn(f64) -> Option<String>,
    above: Html,
) -> Html {
    let format_position = |bar: &Bar| {
        let [from, to] = bar.span.map(|time| axis.get_x(time));
        (to > from || bar.span[0] == bar.span[1]).then(|| format!("left:{from}px;width:{}px", (to - from).max(8)))
    };
    let bars = |bars: &[Bar]| {
        html! {
            @for bar in bars {
                @if let Some(style) = format_position(bar) {
                    div class=(bar.class) style=(style) title=(bar.details) data-key=[&bar.key] { span { (bar.label) } }
                }
            }
        }
    };
    html! {
        .lanes {
            .names { @for (name, _) in lanes { div title=(name) { (name) } } @if !faults.is_empty() { div { "faults" } } div {} }
            .scroll {
                .canvas style=(format!("width:{}px", axis.get_width())) {
                    @for (_, lane) in lanes { .lane { (bars(lane)) } }
                    @if !faults.is_empty() { .lane {} .bands { (bars(faults)) } }
                    .lane.ticks {
                        @for &time in axis.times.iter().step_by(TICK_WIDTH.div_ceil(axis.column_width)) {
                            @if let Some(label) = tick(time) { span style=(format!("left:{}px", axis.get_x(time))) { (label) } }
                        }
                    }
                    (above)
                }
            }
        }
    }
}
