//! Renders latency and throughput over a whole history, with an output size that does not depend on the history's
//! length.

use super::time_scale::{build_fault_bars, find_operation_index};
use itertools::Itertools;
use maud::{Html, html};
use splitvote_histories::{Anomaly, AnomalyKind, Evidence, History, Outcome, Value};

/// The maximum number of evenly spaced operations whose latency is drawn, and the maximum number of lost writes that
/// are drawn.
const MAX_SAMPLES: usize = 3000;

/// The minimum number of operations for a chart. A shorter history is shown whole in its lanes.
const MIN_OPERATIONS: usize = 20;

const BUCKET_COUNT: usize = 100;

/// The x coordinate of the plots' left edge.
const LEFT: f64 = 70.0;
/// The width of each plot.
const WIDTH: f64 = 1000.0;
/// The height of each plot.
const HEIGHT: f64 = 130.0;
/// The y coordinate of each plot's top edge.
const TOPS: [f64; 2] = [22.0, 190.0];

fn get_time_span(evidence: &Evidence) -> Option<[f64; 2]> {
    Some([evidence.invoked_seconds?, evidence.completed_seconds?])
}

/// Returns the invocation offsets of the acknowledged writes that were lost.
fn find_lost_writes(anomalies: &[Anomaly]) -> Vec<u64> {
    let lost = anomalies.iter().filter(|item| item.kind == AnomalyKind::LostWrite);
    lost.flat_map(|anomaly| anomaly.adds.iter().copied()).collect()
}

pub fn render_latency_chart(history: &History, anomalies: &[Anomaly]) -> Html {
    let (operations, evidence) = (history.operations(), |item| history.evidence(item, &Value::Nil));
    let stride = operations.len().div_ceil(MAX_SAMPLES).max(1);
    // Each sample represents the operations up to the next sample. They are all counted at the sample's invocation
    // time.
    let samples = operations.chunks(stride).filter_map(|run| {
        let (first, succeeded) = (evidence(&run[0]), run.iter().filter(|item| item.outcome() == Outcome::Ok).count());
        Some((first.invoked_seconds?, succeeded, first))
    });
    let samples = samples.collect_vec();
    let times = samples.iter().map(|sample| sample.0).minmax().into_option();
    let Some((start, end)) = times.filter(|(start, end)| operations.len() >= MIN_OPERATIONS && start < end) else {
        return html! {};
    };
    let share = |seconds: f64| ((seconds - start) / (end - start)).clamp(0.0, 1.0);
    let x = |seconds: f64| (LEFT + WIDTH * share(seconds)).round();

    let lost = find_lost_writes(anomalies);
    let lost_spans = lost.iter().step_by(lost.len().div_ceil(MAX_SAMPLES).max(1));
    let lost_spans = lost_spans
        .filter_map(|&index| get_time_span(&evidence(&operations[find_operation_index(history, index)])))
        .collect_vec();
    let spans = |is_ok| {
        samples
            .iter()
            .filter(move |item| (item.2.outcome == Outcome::Ok) == is_ok)
            .filter_map(|item| get_time_span(&item.2))
    };
    let decade = |[from, to]: [f64; 2]| (to - from).max(1e-6).log10();
    let decades = spans(true).chain(spans(false)).chain(lost_spans.iter().copied()).map(decade).minmax().into_option();
    let (low, high) = decades.map_or((-3.0, 0.0), |(low, high)| (low.floor(), high.floor() + 1.0));
    let y = |decade: f64| (TOPS[0] + HEIGHT * (high - decade) / (high - low)).round();
    let path = |spans: &mut dyn Iterator<Item = [f64; 2]>, shape: &str| {
        spans.map(|span| format!("M{} {}{shape}", x(span[0]), y(decade(span)))).dedup().join("")
    };

    let mut rates = [0.0; BUCKET_COUNT];
    for &(seconds, succeeded, _) in &samples {
        rates[((share(seconds) * BUCKET_COUNT as f64) as usize).min(BUCKET_COUNT - 1)] +=
            succeeded as f64 * BUCKET_COUNT as f64 / (end - start);
    }
    let (max_rate, bottom, step) =
        (rates.into_iter().fold(1e-9, f64::max), TOPS[1] + HEIGHT, WIDTH / BUCKET_COUNT as f64);
    let bands = build_fault_bars(history).into_iter().filter(|band| band.span[0].is_finite());
    let bands =
        bands.map(|band| band.span.map(x)).coalesce(|a, b| if a[1] >= b[0] { Ok([a[0], b[1]]) } else { Err((a, b)) });
    html! {
        h2 { "Latency and throughput" }
        p.hint {
            "A dot succeeded, and a + did not or may not have. Shaded times had a fault. "
            @if stride > 1 { "One operation in " (stride) " is drawn. " }
            @if !lost.is_empty() { strong.alarm { "✕ is a write that was acknowledged and lost (" (lost.len()) ")." } }
        }
        svg.chart viewBox="0 0 1100 345" role="img" aria-label="Latency and throughput over time" {
            @for [from, to] in bands.take(MAX_SAMPLES) { rect.shade x=(from) y=(TOPS[0]) width=(to - from) height=(bottom - TOPS[0]) {} }
            text x=(LEFT) y=(TOPS[0] - 9.0) { "Latency" }
            @for decade in low as i32..=high as i32 {
                path.grid d=(format!("M{LEFT} {}h{WIDTH}", y(decade.into()))) {}
                text.end x=(LEFT - 6.0) y=(y(decade.into()) + 4.0) { (format!("{:?}", std::time::Duration::from_micros(10u64.saturating_pow((decade + 6) as u32)))) }
            }
            path.dots d=(path(&mut spans(true), "h0")) {}
            path.others d=(path(&mut spans(false), "m-3 0h6m-3 -3v6")) {}
            path.gone d=(path(&mut lost_spans.iter().copied(), "m-4 -4l8 8m0 -8l-8 8")) {}
            text x=(LEFT) y=(TOPS[1] - 9.0) { "Successes a second" }
            @for (rate, top) in [(max_rate, TOPS[1]), (0.0, bottom)] {
                path.grid d=(format!("M{LEFT} {top}h{WIDTH}")) {}
                text.end x=(LEFT - 6.0) y=(top + 4.0) { (format!("{rate:.*}", usize::from(max_rate < 10.0))) }
            }
            @for (index, rate) in rates.iter().enumerate() {
                @let height = (HEIGHT * rate / max_rate).round();
                rect.rate x=(LEFT + step * index as f64) y=(bottom - height) width=(step - 1.0) height=(height) {}
            }
            @for tenth in 0..=10 {
                @let seconds = start + (end - start) * f64::from(tenth) / 10.0;
                text.middle x=(x(seconds)) y=(bottom + 18.0) { (format!("{seconds:.*} s", if end - start < 10.0 { 3 } else { 0 })) }
            }
        }
    }
}
