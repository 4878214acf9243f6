// Searches sorted sequences.

/**
 * Returns the first index below `length` for which `isBefore` is false, or `length`.
 * @param {number} length
 * @param {(index: number) => boolean} isBefore
 * @returns {number}
 */
export function findPartitionPoint(length, isBefore) {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (isBefore(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * Returns the index of `value` in the sorted `values`, or -1.
 * @param {Uint32Array} values
 * @param {number} value
 * @returns {number}
 */
export function findSortedIndex(values, value) {
  const index = findPartitionPoint(values.length, (other) => values[other] < value);
  return values[index] === value ? index : -1;
}

/**
 * @param {number} value
 * @param {number} min
 * @param {number} max
 * @returns {number}
 */
export function clampValue(value, min, max) {
  return Math.max(min, Math.min(max, value));
}
