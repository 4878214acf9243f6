// Gives each operation that matches the search a lane and a span on the axis. A row is an index into those operations.

import { OUTCOMES, countOmitted, getProcessName } from "#viewer/operation.js";

/** @import { History } from "#viewer/decode.js" */

/**
 * @typedef {object} Layout
 * @property {Uint32Array} operations
 * @property {boolean} isTimed Whether coordinates are seconds. Otherwise they are ranks among the entries of `operations`.
 * @property {Float64Array} starts
 * @property {Float64Array} ends
 * @property {[number, number]} extent
 * @property {Uint32Array} lanes
 * @property {number} laneCount
 * @property {[number, number][]} blocks The extent of each `BLOCK_LENGTH` consecutive rows.
 * @property {number[]} markedRows
 * @property {{ start: number, end: number, label: string }[]} faults
 * @property {{ coordinate: number, count: number }[]} gaps
 * @property {Float64Array} orderPoints Where each row takes effect in the order that was found, or NaN.
 */

export const BLOCK_LENGTH = 256;
const UNFINISHED = OUTCOMES.indexOf("unfinished");

/**
 * Returns, for each rank among all entries, the number of earlier entries of `operations`.
 * @param {History} history
 * @param {Uint32Array} operations
 * @returns {Uint32Array}
 */
function countEarlierEntries({ count, startRanks, rankSpans }, operations) {
  const counts = new Uint32Array(2 * count + 2);
  for (const operation of operations) counts[startRanks[operation] + 1] = counts[startRanks[operation] + rankSpans[operation] + 1] = 1;
  for (let rank = 1; rank < counts.length; rank++) counts[rank] += counts[rank - 1];
  return counts;
}

/**
 * Gives each process a lane that is free from its first operation to its last, so that a client that continues under a new
 * process keeps its lane. An operation without a process counts as one.
 * @param {History} history
 * @param {Uint32Array} operations
 * @returns {{ lanes: Uint32Array, laneCount: number }}
 */
function assignLanes(history, operations) {
  const { processIds, startRanks, rankSpans, outcomes } = history;
  const [lastOperations, processLanes] = [0, 1].map(() => new Int32Array(history.names[0].length).fill(-1));
  for (const operation of operations) lastOperations[processIds[operation]] = operation;
  const lanes = new Uint32Array(operations.length);
  /** @type {number[]} */
  const laneEnds = [];
  operations.forEach((operation, row) => {
    const [process, isAnonymous] = [processIds[operation], getProcessName(history, operation) === null];
    if (isAnonymous || processLanes[process] < 0) {
      const last = isAnonymous ? operation : lastOperations[process];
      const freeLane = laneEnds.findIndex((end) => end < startRanks[operation]);
      processLanes[process] = freeLane < 0 ? laneEnds.length : freeLane;
      laneEnds[processLanes[process]] = startRanks[last] + (outcomes[last] === UNFINISHED ? 1 : rankSpans[last]);
    }
    lanes[row] = processLanes[process];
  });
  return { lanes, laneCount: laneEnds.length };
}

/**
 * Chooses a coordinate for each row in the order that was found, within its span and after its predecessor's.
 * @param {History} history
 * @param {Pick<Layout, "operations" | "starts" | "ends" | "extent">} layout
 * @returns {Float64Array}
 */
function placeOrderPoints({ orderPositions, keyIds, outcomes, names }, { operations, starts, ends, extent }) {
  // A counting sort by position also sorts each key's rows.
  const offsets = new Uint32Array(orderPositions.reduce((max, position) => Math.max(max, position), 0) + 2);
  for (const operation of operations) offsets[orderPositions[operation] + 1]++;
  for (let position = 1; position < offsets.length; position++) offsets[position] += offsets[position - 1];
  const [sorted, unorderedCount] = [new Uint32Array(operations.length), offsets[1]];
  operations.forEach((operation, row) => (sorted[offsets[orderPositions[operation]]++] = row));
  const [points, bounds] = [new Float64Array(operations.length).fill(NaN), new Float64Array(names[2].length).fill(extent[1])];
  for (let index = sorted.length - 1; index >= unorderedCount; index--) {
    const [row, operation] = [sorted[index], operations[sorted[index]]];
    points[row] = bounds[keyIds[operation]] = Math.min(bounds[keyIds[operation]], outcomes[operation] === 0 ? ends[row] : Infinity);
  }
  bounds.fill(extent[0]);
  for (const row of sorted.subarray(unorderedCount)) {
    const earliest = Math.max(bounds[keyIds[operations[row]]], starts[row]);
    points[row] = bounds[keyIds[operations[row]]] = earliest + 0.6 * (Math.min(points[row], Math.max(ends[row], earliest)) - earliest);
  }
  return points;
}

/**
 * @param {History} history
 * @param {Uint32Array} operations
 * @param {boolean} isTimed
 * @returns {Layout}
 */
export function buildLayout(history, operations, isTimed) {
  const { startRanks, rankSpans, startMicros, durationMicros, faultChanges } = history;
  const [ranks, starts, ends] = [countEarlierEntries(history, operations), new Float64Array(operations.length), new Float64Array(operations.length)];
  let [min, max] = operations.length > 0 ? [Infinity, -Infinity] : [0, 1];
  operations.forEach((operation, row) => {
    starts[row] = isTimed ? startMicros[operation] / 1e6 : ranks[startRanks[operation]];
    ends[row] = isTimed ? starts[row] + Math.max(0, durationMicros[operation]) / 1e6 : ranks[startRanks[operation] + rankSpans[operation]];
    min = Math.min(min, starts[row]);
    max = Math.max(max, ends[row]);
  });
  const margin = isTimed ? Math.max(1e-6, (max - min) / 200) : 0.5;
  /** @type {Omit<Layout, "orderPoints">} */
  const layout = { operations, isTimed, starts, ends, extent: [min - margin, max + margin], ...assignLanes(history, operations), blocks: [], markedRows: [], faults: [], gaps: [] };
  operations.forEach((operation, row) => {
    if (history.outcomes[operation] === UNFINISHED) ends[row] = max + margin;
    if (history.marks[operation]) layout.markedRows.push(row);
    const block = (layout.blocks[Math.floor(row / BLOCK_LENGTH)] ??= [Infinity, -Infinity]);
    block[0] = Math.min(block[0], starts[row]);
    block[1] = Math.max(block[1], ends[row]);
    const count = countOmitted(history, row > 0 ? operations[row - 1] : -1, operation);
    if (count > 0) layout.gaps.push({ coordinate: starts[row], count });
  });
  const lastCount = countOmitted(history, operations.at(-1) ?? -1, history.count);
  if (lastCount > 0) layout.gaps.push({ coordinate: max, count: lastCount });
  const changes = faultChanges.map(([rank, seconds]) => (isTimed ? (seconds ?? NaN) : ranks[rank] - 0.5));
  faultChanges.forEach(([, , label], index) => label && layout.faults.push({ start: changes[index], end: changes[index + 1] ?? max + margin, label }));
  return { ...layout, orderPoints: placeOrderPoints(history, layout) };
}

/**
 * Returns the rows that overlap `start` to `end`. If there are far more than `capacity`, it returns only every `stride`th.
 * @param {Layout} layout
 * @param {{ start: number, end: number }} range
 * @param {number} capacity
 * @returns {{ rows: number[], stride: number }}
 */
export function listVisibleRows({ blocks, starts, ends }, { start, end }, capacity) {
  const firstRows = blocks.flatMap(([min, max], index) => (min <= end && max >= start ? [index * BLOCK_LENGTH] : []));
  // A block that begins before the range may have only one long operation in it.
  const innerCount = firstRows.filter((row) => blocks[row / BLOCK_LENGTH][0] >= start).length;
  const [stride, rows] = [2 ** Math.ceil(Math.log2(Math.max(1, (innerCount * BLOCK_LENGTH) / capacity))), /** @type {number[]} */ ([])];
  for (const first of firstRows) {
    for (let row = Math.ceil(first / stride) * stride; row < Math.min(starts.length, first + BLOCK_LENGTH); row += stride) {
      if (starts[row] <= end && ends[row] >= start) rows.push(row);
    }
  }
  return { rows, stride };
}
