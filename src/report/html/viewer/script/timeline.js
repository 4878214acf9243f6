// Draws the operations in view, in a lane for each process.

import { clampValue, findPartitionPoint } from "#viewer/arrays.js";
import { prepareCanvas, readPalette } from "#viewer/dom.js";
import { listVisibleRows } from "#viewer/layout.js";
import { formatLabel, formatLines, getProcessName } from "#viewer/operation.js";

/** @import { History } from "#viewer/decode.js" */
/** @import { Layout } from "#viewer/layout.js" */
/** @import { Viewport } from "#viewer/viewport.js" */

/**
 * @typedef {object} Scene
 * @property {History} history
 * @property {Layout} layout
 * @property {Viewport} viewport
 * @property {number} selected The selected operation, or -1.
 * @property {Map<number, string | null>} cited The evidence of the current violation, with each name in its cycle.
 */

const [LANE_HEIGHT, FAULT_HEIGHT, AXIS_HEIGHT, NAME_WIDTH] = [24, 18, 20, 52];
const MAX_VISIBLE_LANES = 14;

/** The number of bars in one frame, and the number up to which they have outlines and labels. */
const [MAX_BARS, MAX_DETAILED_BARS] = [6000, 1200];

export class Timeline {
  /** The number of pixels of lanes that are scrolled out at the top. */
  laneOffset = 0;
  /** @type {{ x: number, y: number, width: number, height: number, row: number, text?: string }[]} */
  #targets = [];

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.canvas = canvas;
  }

  get plotWidth() {
    return this.canvas.clientWidth - NAME_WIDTH;
  }

  /**
   * @param {number} x
   * @returns {number} The fraction of the plot's width at `x`.
   */
  getFraction(x) {
    return clampValue((x - NAME_WIDTH) / this.plotWidth, 0, 1);
  }

  /** @param {number} lane */
  revealLane(lane) {
    this.laneOffset = clampValue(this.laneOffset, (lane + 1 - MAX_VISIBLE_LANES) * LANE_HEIGHT, lane * LANE_HEIGHT);
  }

  /**
   * @param {MouseEvent} event
   * @returns {{ row: number, text?: string } | undefined} The bar under the pointer, or a fault or a gap with the row -1.
   */
  findTarget({ offsetX, offsetY }) {
    return this.#targets.findLast(({ x, y, width, height }) => x - 2 <= offsetX && offsetX <= x + width + 2 && y <= offsetY && offsetY <= y + height);
  }

  /**
   * @param {Scene} scene
   * @returns {number} 1 if every operation in view was drawn, and otherwise the stride.
   */
  drawScene(scene) {
    const { layout, viewport } = scene;
    const lanesHeight = clampValue(layout.laneCount, 2, MAX_VISIBLE_LANES) * LANE_HEIGHT;
    this.canvas.style.height = `${FAULT_HEIGHT + lanesHeight + AXIS_HEIGHT}px`;
    this.laneOffset = clampValue(this.laneOffset, 0, layout.laneCount * LANE_HEIGHT - lanesHeight);
    const scale = this.plotWidth / viewport.length;
    /** @type {Frame} */
    const frame = {
      ...scene,
      context: prepareCanvas(this.canvas),
      getColour: readPalette(),
      width: this.canvas.clientWidth,
      bottom: FAULT_HEIGHT + lanesHeight,
      getX: (coordinate) => NAME_WIDTH + clampValue((coordinate - viewport.start) * scale, -4, this.plotWidth + 4),
      getY: (row) => FAULT_HEIGHT + layout.lanes[row] * LANE_HEIGHT - this.laneOffset + 3,
      targets: (this.#targets = []),
    };
    const { rows, stride } = listVisibleRows(layout, viewport, MAX_BARS);
    drawFaults(frame);
    drawAxis(frame);
    frame.context.beginPath();
    frame.context.rect(0, FAULT_HEIGHT, frame.width, lanesHeight);
    frame.context.clip();
    drawBars(frame, rows);
    if (stride === 1 && rows.length <= MAX_DETAILED_BARS) drawOrder(frame, rows);
    drawGaps(frame);
    drawLaneNames(frame, rows);
    return stride;
  }
}

/**
 * @typedef {Scene & {
 *   context: CanvasRenderingContext2D, getColour: (name: string) => string, width: number, bottom: number,
 *   getX: (coordinate: number) => number, getY: (row: number) => number,
 *   targets: { x: number, y: number, width: number, height: number, row: number, text?: string }[],
 * }} Frame
 */

/**
 * Draws as much of `text` as fits in `width` pixels from `x`.
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {[x: number, y: number, width: number]} box
 */
function drawClippedText(context, text, [x, y, width]) {
  context.save();
  context.beginPath();
  context.rect(x, y - 9, width, 18);
  context.clip();
  context.fillText(text.slice(0, width / 3), x + 3, y + 1);
  context.restore();
}

/** @param {Frame} frame */
function drawFaults({ context, getColour, layout, viewport, bottom, getX, targets }) {
  for (const { start, end, label } of layout.faults) {
    if (!(start <= viewport.end && end >= viewport.start)) continue;
    const x = Math.max(NAME_WIDTH, getX(start));
    const width = Math.max(1, getX(end) - x);
    context.fillStyle = getColour("shade");
    context.fillRect(x, 0, width, bottom);
    context.fillStyle = getColour("doubt");
    context.fillRect(x, 0, 1, bottom);
    if (width > 20) drawClippedText(context, label, [x, FAULT_HEIGHT / 2, width]);
    const times = layout.isTimed ? `, from ${start.toFixed(3)} to ${end.toFixed(3)} s` : "";
    targets.push({ x, y: 0, width, height: bottom, row: -1, text: label + times });
  }
}

/** @param {Frame} frame */
function drawAxis({ context, getColour, history, layout, viewport, width, bottom, getX }) {
  const minStep = (viewport.length * 150) / width;
  const power = 10 ** Math.floor(Math.log10(minStep));
  const step = Math.max(layout.isTimed ? 0 : 1, power * ([1, 2, 5].find((factor) => power * factor >= minStep) ?? 10));
  context.fillStyle = getColour("faint");
  context.fillRect(0, bottom, width, 0.5);
  for (let tick = Math.ceil(viewport.start / step); tick * step <= viewport.end && tick < viewport.start / step + 50; tick++) {
    const row = findPartitionPoint(layout.starts.length, (other) => layout.starts[other] < tick * step);
    if (!layout.isTimed && row === layout.starts.length) break;
    const x = getX(layout.isTimed ? tick * step : layout.starts[row]);
    const seconds = (tick * step).toFixed(clampValue(-Math.floor(Math.log10(step)), 0, 6));
    context.fillRect(x, bottom, 1, 8);
    context.fillText(layout.isTimed ? `${seconds} s` : `line ${history.lines[layout.operations[row]]}`, x + 4, bottom + 11);
  }
}

/**
 * Draws `rows`, and over them every marked row in view.
 * @param {Frame} frame
 * @param {number[]} rows
 */
function drawBars({ context, getColour, history, layout, viewport, selected, cited, getX, getY, targets }, rows) {
  const { operations, starts, ends } = layout;
  const marked = layout.markedRows.filter((row) => starts[row] <= viewport.end && ends[row] >= viewport.start);
  const isDetailed = rows.length <= MAX_DETAILED_BARS;
  /** @type {number[]} */
  const lastMarkedXs = [];
  const selectedRow = findPartitionPoint(operations.length, (row) => operations[row] < selected);
  for (const row of [...rows.filter((other) => !history.marks[operations[other]]), ...marked, ...(operations[selectedRow] === selected ? [selectedRow] : [])]) {
    const [operation, x, y, height] = [operations[row], getX(starts[row]), getY(row), LANE_HEIGHT - 6];
    const [width, isMarked] = [Math.max(getX(ends[row]) - x, isDetailed ? 3 : 1), history.marks[operation] > 0];
    const isHighlighted = operation === selected || cited.has(operation);
    if (isMarked && !isDetailed && !isHighlighted && Math.abs(x - lastMarkedXs[layout.lanes[row]]) < 1) continue;
    if (isMarked) lastMarkedXs[layout.lanes[row]] = x;
    targets.push({ x, y, width, height, row });
    context.fillStyle = getColour(width > 6 ? "panel" : isMarked ? "bad" : "faint");
    context.fillRect(x, y, isMarked ? Math.max(2, width) : width, height);
    if (width <= 6 && !isHighlighted) continue;
    context.strokeStyle = getColour(operation === selected ? "accent" : isMarked ? "bad" : "faint");
    context.lineWidth = isHighlighted ? 3 : 1;
    context.setLineDash(history.outcomes[operation] > 1 ? [4, 3] : []);
    context.strokeRect(x, y, width, height);
    context.fillStyle = getColour(isMarked ? "bad" : history.outcomes[operation] === 1 ? "faint" : "ink");
    const left = Math.max(x, NAME_WIDTH);
    if (width > 16) drawClippedText(context, `${cited.get(operation) ?? ""} ${formatLabel(history, operation)}`.trim(), [left, y + height / 2, x + width - left]);
  }
  context.setLineDash([]);
}

/**
 * Draws where each of `rows` takes effect, and joins those points if they are of one key.
 * @param {Frame} frame
 * @param {number[]} rows
 */
function drawOrder({ context, getColour, history, layout, viewport, getX, getY }, rows) {
  const { operations, orderPoints } = layout;
  const ordered = rows.filter((row) => viewport.start <= orderPoints[row] && orderPoints[row] <= viewport.end);
  ordered.sort((left, right) => history.orderPositions[operations[left]] - history.orderPositions[operations[right]]);
  const points = ordered.map((row) => [getX(orderPoints[row]), getY(row) + LANE_HEIGHT - 6]);
  Object.assign(context, { fillStyle: getColour("accent"), strokeStyle: getColour("accent"), lineWidth: 1 });
  for (const [x, y] of points) context.fillRect(x - 2.5, y - 2.5, 5, 5);
  if (new Set(ordered.map((row) => history.keyIds[operations[row]])).size > 1 || points.length > 200) return;
  context.globalAlpha = 0.45;
  context.beginPath();
  for (const [x, y] of points) context.lineTo(x, y);
  context.stroke();
  context.globalAlpha = 1;
}

/** @param {Frame} frame */
function drawGaps({ context, getColour, layout, viewport, bottom, getX, targets }) {
  context.fillStyle = getColour("doubt");
  for (const { coordinate, count } of layout.gaps) {
    if (coordinate < viewport.start || coordinate > viewport.end) continue;
    const x = getX(coordinate) - 4;
    context.fillRect(x, 0, 3, bottom);
    context.fillText("⋯", x - 14, FAULT_HEIGHT + 6);
    targets.push({ x, y: 0, width: 3, height: bottom, row: -1, text: `${count.toLocaleString("en")} operations are omitted here` });
  }
}

/**
 * Names each lane after the process of its first operation in view.
 * @param {Frame} frame
 * @param {number[]} rows
 */
function drawLaneNames({ context, getColour, history, layout, bottom, getY }, rows) {
  context.fillStyle = getColour("panel");
  context.fillRect(0, 0, NAME_WIDTH - 2, bottom);
  context.fillStyle = getColour("ink");
  for (const row of new Map(rows.toReversed().map((other) => [layout.lanes[other], other])).values()) {
    drawClippedText(context, getProcessName(history, layout.operations[row]) ?? "", [2, getY(row) + 9, NAME_WIDTH - 6]);
  }
}

/**
 * @param {History} history
 * @param {number} operation
 * @returns {string}
 */
export function formatTooltip(history, operation) {
  return `${formatLines(history, operation)}\n${formatLabel(history, operation)}`;
}
