//! Renders a bar chart of a distribution over the shards.

use itertools::Itertools;
use maud::{Html, html};

/// The maximum number of bars in a chart. With more shards, only the largest values are shown.
const MAX_BARS: usize = 64;

/// Renders a bar for each of `shards`, with its entry in `parts` as a percentage of `total`.
pub fn render_bars(title: &str, shards: &[String], parts: &[u64], total: u64) -> Html {
    let largest = (0..parts.len()).sorted_by_key(|&index| std::cmp::Reverse(parts[index])).take(MAX_BARS);
    html! {
        h4 { (title) @if parts.len() > MAX_BARS { ", on the " (MAX_BARS) " shards that have the most" } }
        table.bars {
            @for index in largest.sorted() {
                @let percent = 100.0 * parts[index] as f64 / total.max(1) as f64;
                tr { th { (shards[index]) } td { div style=(format!("width:{percent:.1}%")) {} } td { (format!("{percent:.0}%")) } }
            }
        }
    }
}
