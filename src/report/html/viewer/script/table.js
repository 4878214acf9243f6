// Lists the operations that match the search. Only the rows in view exist as elements.

import { clampValue } from "#viewer/arrays.js";
import { createTextElement, queryElement } from "#viewer/dom.js";
import { OUTCOMES, countOmitted, formatLabel, formatLines, getKeyName, getProcessName } from "#viewer/operation.js";

/** @import { Scene } from "#viewer/timeline.js" */

/** The height of a row in pixels and the number of rows in view, which must match the style sheet. */
const [ROW_HEIGHT, VISIBLE_ROWS] = [24, 12];

/** The maximum distance to scroll in pixels, as browsers limit the height of an element. */
const MAX_SCROLL = 5e6;

export class OperationTable {
  element = queryElement(".operations", HTMLElement);
  #firstRow = 0;
  #lastFirstRow = 0;
  /** The scroll position that was last set or read. */
  #scrollTop = 0;

  get #rowPixels() {
    return Math.min(ROW_HEIGHT, MAX_SCROLL / this.#lastFirstRow);
  }

  /** @param {number} rowCount */
  setRowCount(rowCount) {
    this.#lastFirstRow = Math.max(0, rowCount - VISIBLE_ROWS);
    queryElement(".operations .spacer", HTMLElement).style.height = `${this.#lastFirstRow * this.#rowPixels}px`;
    this.#scrollToRow(0);
  }

  /** @param {number} row */
  #scrollToRow(row) {
    this.#firstRow = clampValue(row, 0, this.#lastFirstRow);
    this.element.scrollTop = this.#firstRow * this.#rowPixels;
    this.#scrollTop = this.element.scrollTop;
  }

  /**
   * Scrolls by one row if that brings `row` into view, and otherwise centres it.
   * @param {number} row
   */
  revealRow(row) {
    const nearest = clampValue(this.#firstRow, row + 1 - VISIBLE_ROWS, row);
    this.#scrollToRow(Math.abs(nearest - this.#firstRow) <= 1 ? nearest : row - VISIBLE_ROWS / 2);
  }

  /** @param {Scene} scene */
  drawScene({ history, layout: { operations }, selected, cited }) {
    if (this.element.scrollTop !== this.#scrollTop) {
      this.#scrollTop = this.element.scrollTop;
      this.#firstRow = clampValue(Math.round(this.#scrollTop / this.#rowPixels), 0, this.#lastFirstRow);
    }
    const rows = Array.from(operations.subarray(this.#firstRow, this.#firstRow + VISIBLE_ROWS), (operation, offset) => {
      const [key, position] = [getKeyName(history, operation), history.orderPositions[operation]];
      const omittedCount = countOmitted(history, operations[this.#firstRow + offset - 1] ?? -1, operation);
      const remarks = [omittedCount > 0 && `⋯ ${omittedCount} omitted above`, key !== null && `key ${key}`, position > 0 && `№ ${position}`];
      const label = `${cited.get(operation) ?? ""} ${formatLabel(history, operation)}`.trim();
      const cells = [formatLines(history, operation), getProcessName(history, operation) ?? "", label, remarks.filter(Boolean).join(", ")];
      const row = Object.assign(document.createElement("div"), { role: "option", ariaSelected: String(operation === selected) });
      row.className = [OUTCOMES[history.outcomes[operation]], history.marks[operation] && "marked", omittedCount && "after-gap"].filter(Boolean).join(" ");
      row.dataset.operation = String(operation);
      row.append(...cells.map((text) => createTextElement("span", text)));
      return row;
    });
    queryElement(".operations .rows", HTMLElement).replaceChildren(...rows);
  }
}
