// The range of the axis that is in view.

import { clampValue } from "#viewer/arrays.js";

/** @import { Layout } from "#viewer/layout.js" */

export class Viewport {
  start = 0;
  end = 1;
  min = 0;
  max = 1;

  /** @param {Layout} layout */
  constructor({ extent, isTimed }) {
    [this.min, this.max] = extent;
    this.minLength = Math.min(isTimed ? 2e-5 : 4, this.max - this.min);
    this.showRange(this.min, this.max);
  }

  get length() {
    return this.end - this.start;
  }

  /**
   * Shows `start` to `end`, or as much of that as is within the history.
   * @param {number} start
   * @param {number} end
   */
  showRange(start, end) {
    const length = clampValue(end - start, this.minLength, this.max - this.min);
    this.start = clampValue((start + end - length) / 2, this.min, this.max - length);
    this.end = this.start + length;
  }

  /** @param {number} fraction The distance to move right, as a fraction of the length. */
  panBy(fraction) {
    this.showRange(this.start + fraction * this.length, this.end + fraction * this.length);
  }

  /** @param {number} coordinate */
  centreOn(coordinate) {
    this.showRange(coordinate - this.length / 2, coordinate + this.length / 2);
  }

  /**
   * @param {number} factor The ratio of the new length to the old.
   * @param {number} pivot The fraction of the length that stays where it is.
   */
  zoomBy(factor, pivot) {
    const length = Math.max(this.minLength, this.length * factor);
    const start = this.start + pivot * (this.length - length);
    this.showRange(start, start + length);
  }
}
