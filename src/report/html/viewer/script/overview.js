// Draws the whole history in one strip: the density of operations, the faults, the violations and the range in view.

import { prepareCanvas, readPalette } from "#viewer/dom.js";

/** @import { Layout } from "#viewer/layout.js" */
/** @import { Viewport } from "#viewer/viewport.js" */

const BUCKET_COUNT = 400;

export class Overview {
  /** @type {WeakMap<Layout, { counts: Uint32Array, markedBuckets: Set<number> }>} */
  #histograms = new WeakMap();

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.canvas = canvas;
  }

  /** @param {Layout} layout */
  #getHistogram(layout) {
    const { starts, markedRows, extent: [min, max] } = layout;
    /** @param {number} row */
    const getBucket = (row) => Math.floor((BUCKET_COUNT * (starts[row] - min)) / (max - min));
    let histogram = this.#histograms.get(layout);
    if (!histogram) {
      histogram = { counts: new Uint32Array(BUCKET_COUNT), markedBuckets: new Set(markedRows.map(getBucket)) };
      for (let row = 0; row < starts.length; row++) histogram.counts[getBucket(row)]++;
      this.#histograms.set(layout, histogram);
    }
    return histogram;
  }

  /**
   * @param {Layout} layout
   * @param {Viewport} viewport
   */
  drawScene(layout, viewport) {
    const [context, getColour, { clientWidth: width, clientHeight: height }] = [prepareCanvas(this.canvas), readPalette(), this.canvas];
    const { counts, markedBuckets } = this.#getHistogram(layout);
    const [maxCount, bucketWidth] = [Math.max(1, ...counts), width / BUCKET_COUNT];
    /** @param {number} coordinate */
    const getX = (coordinate) => (width * (coordinate - viewport.min)) / (viewport.max - viewport.min);
    context.fillStyle = getColour("rule");
    counts.forEach((count, bucket) => context.fillRect(bucket * bucketWidth, height, bucketWidth + 0.5, (-0.5 * height * count) / maxCount));
    for (const { start, end } of layout.faults) {
      context.fillStyle = getColour("shade");
      context.fillRect(getX(start), 0, getX(end) - getX(start), height);
      context.fillStyle = getColour("doubt");
      context.fillRect(getX(start), 0, Math.max(1, getX(end) - getX(start)), 3);
    }
    context.fillStyle = getColour("doubt");
    for (const { coordinate } of layout.gaps) context.fillRect(getX(coordinate) - 2, 0, 2, height);
    context.fillStyle = getColour("bad");
    for (const bucket of markedBuckets) context.fillRect(bucket * bucketWidth, 7, Math.max(2, bucketWidth), 12);
    Object.assign(context, { strokeStyle: getColour("accent"), lineWidth: 2 });
    context.strokeRect(getX(viewport.start), 1, Math.max(2, getX(viewport.end) - getX(viewport.start)), height - 2);
  }
}
