//! Renders a cycle of transactions as a ring.

use maud::{Html, html};
use splitvote_histories::Anomaly;
use std::f64::consts::{PI, TAU};

/// The maximum length of a cycle that is drawn. A longer one appears only as text.
const MAX_CYCLE_LENGTH: usize = 16;

/// The radius of a transaction's circle.
const NODE_RADIUS: f64 = 36.0;
/// The margin beside the ring, for labels.
const MARGIN: f64 = 170.0;

pub fn render_cycle(anomaly: &Anomaly) -> Html {
    let count = anomaly.cycle.len();
    if !(2..=MAX_CYCLE_LENGTH).contains(&count) {
        return html! {};
    }
    let (radius, turn) = (55.0 + 20.0 * count as f64, TAU / count as f64);
    let at = |angle: f64, radius: f64| [angle.cos(), angle.sin()].map(|share| (radius * share).round());
    let ([width, height], gap) =
        ([MARGIN, NODE_RADIUS + 4.0].map(|more| 2.0 * (radius + more)), (NODE_RADIUS + 4.0) / radius);
    html! {
        svg.cycle width=(width) viewBox=(format!("{} {} {width} {height}", -width / 2.0, -height / 2.0)) role="img" aria-label="The cycle" {
            @for (index, edge) in anomaly.cycle.iter().enumerate() {
                @let angle = PI + turn * index as f64;
                @let ([x, y], [x1, y1], [x2, y2]) = (at(angle, radius), at(angle + gap, radius), at(angle + turn - gap, radius));
                @let [across, down] = at(angle + turn / 2.0, radius + 16.0);
                circle cx=(x) cy=(y) r=(NODE_RADIUS) {}
                text.middle.name x=(x) y=(y - 3.0) { "T" (index + 1) }
                text.middle.small x=(x) y=(y + 13.0) { "line " (edge.from) }
                g class=(edge.kind) {
                    title { (edge.explanation) }
                    path.edge d=(format!("M{x1} {y1}A{radius} {radius} 0 0 1 {x2} {y2}")) {}
                    path.head d="M-5 -11L0 1L5 -11z" transform=(format!("translate({x2} {y2}) rotate({:.0})", (angle + turn - gap).to_degrees())) {}
                    text.end[across < -20.0].middle[across.abs() <= 20.0] x=(across) y=(down + 4.0) {
                        (edge.kind) @if let Some(key) = &edge.key { (format!(" on key {key:.14}")) }
                    }
                }
            }
        }
    }
}
