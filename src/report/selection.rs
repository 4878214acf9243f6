//! Selects the operations or events to show, if there are too many.

use std::ops::Range;

/// Returns the disjoint ranges of the indexes below `count` that are within `radius` of one of the sorted `anchors`.
fn iter_neighbourhoods(anchors: &[usize], radius: usize, count: usize) -> impl Iterator<Item = Range<usize>> {
    anchors.iter().scan(0, move |end, &anchor| {
        let start = anchor.saturating_sub(radius).max(*end);
        *end = count.min(anchor + radius + 1);
        Some(start..*end)
    })
}

/// Returns the sorted `anchors` and the indexes below `count` that are nearest to them, at most `capacity` in all unless the
/// anchors alone are more.
pub fn select_indexes(anchors: &[usize], capacity: usize, count: usize) -> Vec<usize> {
    let fits = |radius| iter_neighbourhoods(anchors, radius, count).map(|range| range.len()).sum::<usize>() <= capacity;
    let strides = (0..=count.max(1).ilog2()).rev().map(|power| 1 << power);
    let radius = strides.fold(0, |radius, stride| if fits(radius + stride) { radius + stride } else { radius });
    iter_neighbourhoods(anchors, radius, count).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::select_indexes;

    #[test]
    fn the_selection_has_the_largest_radius_that_fits() {
        for (anchors, count) in [(&[0][..], 1), (&[9], 10), (&[2, 3, 17], 40), (&[0, 20, 39], 40)] {
            let select = |radius| {
                (0..count)
                    .filter(|index: &usize| anchors.iter().any(|&anchor| index.abs_diff(anchor) <= radius))
                    .collect::<Vec<_>>()
            };
            for capacity in 0..=count + 1 {
                let expected = (0..=count).map(select).rfind(|indexes| indexes.len() <= capacity);
                assert_eq!(
                    select_indexes(anchors, capacity, count),
                    expected.unwrap_or(anchors.into()),
                    "{anchors:?} {capacity}"
                );
            }
        }
    }
}
