// The state of the viewer, and the actions that change it.

import { clampValue, findPartitionPoint, findSortedIndex } from "#viewer/arrays.js";
import { createTextElement, queryElement } from "#viewer/dom.js";
import { buildLayout } from "#viewer/layout.js";
import { getKeyName, listDetails } from "#viewer/operation.js";
import { Overview } from "#viewer/overview.js";
import { filterOperations, findNextPosition } from "#viewer/search.js";
import { OperationTable } from "#viewer/table.js";
import { Timeline } from "#viewer/timeline.js";
import { Viewport } from "#viewer/viewport.js";

/** @import { History } from "#viewer/decode.js" */

/** The number of operations on each side of one that the view is zoomed to. */
const CONTEXT_ROWS = 6;

export class Viewer {
  timeline = new Timeline(queryElement(".timeline", HTMLCanvasElement));
  overview = new Overview(queryElement(".overview", HTMLCanvasElement));
  table = new OperationTable();
  filterInputs = ["key", "value", "process"].map((name) => queryElement(`.viewer [name=${name}]`, HTMLInputElement));
  axisSelect = queryElement(".viewer [name=axis]", HTMLSelectElement);
  selected = -1;
  /** @type {Map<number, string | null>} */
  cited = new Map();
  #isDrawScheduled = false;
  /** The search and the axis that `layout` is for. */
  #layoutName = "";

  /** @param {History} history */
  constructor(history) {
    this.history = history;
    this.axisSelect.disabled = !history.hasTimes;
    this.layout = buildLayout(history, new Uint32Array(), false);
    this.viewport = new Viewport(this.layout);
  }

  /** Applies the search and the axis in the toolbar, and keeps the view near the same operations. */
  updateLayout() {
    const [key, value, process] = this.filterInputs.map((input) => input.value.trim());
    const layoutName = JSON.stringify([key, value, process, this.axisSelect.value]);
    if (layoutName === this.#layoutName) return;
    const { operations, starts, isTimed } = this.layout;
    const edgeRows = [this.viewport.start, this.viewport.end].map((edge) => findPartitionPoint(starts.length - 1, (row) => starts[row] < edge));
    this.layout = buildLayout(this.history, filterOperations(this.history, { key, value, process }), this.axisSelect.value === "time");
    [this.viewport, this.#layoutName] = [new Viewport(this.layout), layoutName];
    this.table.setRowCount(this.layout.operations.length);
    const selectedRow = findSortedIndex(this.layout.operations, this.selected);
    if (selectedRow >= 0) this.table.revealRow(selectedRow);
    if (isTimed !== this.layout.isTimed) this.zoomToOperations(edgeRows.map((row) => operations[row]), 0);
    this.scheduleDraw();
  }

  /**
   * Sets the key to search for, and clears the other searches.
   * @param {string} key
   */
  resetSearch(key) {
    this.filterInputs.forEach((input, index) => (input.value = index === 0 ? key : ""));
    this.updateLayout();
  }

  /**
   * @param {number[]} operations
   * @param {number} contextRows The number of further operations to show on each side.
   */
  zoomToOperations(operations, contextRows) {
    const { starts, ends } = this.layout;
    const rows = operations.map((operation) => findSortedIndex(this.layout.operations, operation)).filter((row) => row >= 0);
    if (rows.length === 0) return;
    const [first, last] = [Math.max(0, Math.min(...rows) - contextRows), Math.min(starts.length - 1, Math.max(...rows) + contextRows)];
    const isOk = (/** @type {number} */ row) => this.history.outcomes[this.layout.operations[row]] === 0;
    const [start, end] = [starts[first], Math.max(starts[last], ...rows.filter(isOk).map((row) => ends[row]))];
    this.viewport.showRange(start - (end - start) / 40, end + (end - start) / 20);
    this.scheduleDraw();
  }

  /**
   * Selects `operation`, shows its text, and brings it into view. A search that hides it is cleared.
   * @param {number} operation
   * @param {boolean} zooms Whether to zoom to it even if it is in view.
   */
  selectOperation(operation, zooms) {
    if (findSortedIndex(this.layout.operations, operation) < 0) this.resetSearch("");
    const [row, { starts, ends, lanes }] = [findSortedIndex(this.layout.operations, operation), this.layout];
    this.selected = operation;
    if (zooms) this.zoomToOperations([operation], CONTEXT_ROWS);
    else if (ends[row] < this.viewport.start || starts[row] > this.viewport.end) this.viewport.centreOn(starts[row]);
    this.timeline.revealLane(lanes[row]);
    this.table.revealRow(row);
    const details = listDetails(this.history, operation).flatMap(([name, text]) => [createTextElement("dt", name), createTextElement("dd", text)]);
    queryElement(".operation", HTMLElement).replaceChildren(...details);
    this.scheduleDraw();
  }

  /** @param {number} offset The number of matching operations by which the selection moves. */
  moveSelection(offset) {
    const { operations } = this.layout;
    const row = findNextPosition(operations, this.selected);
    const target = operations[row] === this.selected || offset < 0 ? row + offset : row + offset - 1;
    if (operations.length > 0) this.selectOperation(operations[clampValue(target, 0, operations.length - 1)], false);
  }

  /**
   * Shows the evidence of the violation at `index`, among the operations of its key if it has one.
   * @param {number} index
   */
  showViolation(index) {
    this.cited = new Map(this.history.violations[index].evidence);
    const operations = [...this.cited.keys()];
    const keys = [...new Set(operations.map((operation) => getKeyName(this.history, operation) ?? this.history.violations[index].key ?? ""))];
    this.resetSearch(keys.length === 1 ? keys[0] : "");
    this.zoomToOperations(operations, 2);
    if (operations.length > 0) this.selectOperation(Math.max(...operations), false);
  }

  /** Shows the start of the history. */
  showStart() {
    this.updateLayout();
    if (this.history.count > 0) this.selectOperation(0, false);
    this.zoomToOperations([0], 4 * CONTEXT_ROWS);
  }

  scheduleDraw() {
    if (this.#isDrawScheduled) return;
    this.#isDrawScheduled = true;
    requestAnimationFrame(() => {
      this.#isDrawScheduled = false;
      this.#drawScene();
    });
  }

  #drawScene() {
    const { history, layout, viewport } = this;
    const stride = this.timeline.drawScene(this);
    this.overview.drawScene(layout, viewport);
    this.table.drawScene(this);
    const [matchCount, totalCount] = [layout.operations.length, history.count].map((count) => count.toLocaleString("en"));
    const rows = [viewport.start, viewport.end].map((edge) => findPartitionPoint(layout.starts.length, (row) => layout.starts[row] < edge));
    const [firstLine, lastLine] = [rows[0], rows[1] - 1].map((row) => history.lines[layout.operations[row]]);
    const range = layout.isTimed ? `${viewport.start.toFixed(3)} to ${viewport.end.toFixed(3)} s` : `lines ${firstLine} to ${lastLine}`;
    queryElement("[name=status]", HTMLOutputElement).value = [
      `${matchCount} of ${totalCount} operations match, and ${layout.markedRows.length.toLocaleString("en")} of them are marked.`,
      (layout.isTimed || rows[0] < rows[1]) && `In view: ${range}.`,
      stride > 1 && `One in ${stride} is drawn, and every marked one.`,
    ].filter(Boolean).join(" ");
  }
}
