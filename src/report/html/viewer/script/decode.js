// Decodes the sections that `payload.rs` embeds. An operation is identified by its index among the embedded ones.

import { queryElement } from "#viewer/dom.js";

/**
 * @typedef {object} Violation
 * @property {string | null} key
 * @property {[operation: number, nameInCycle: string | null][]} evidence
 * @property {number[]} writes The acknowledged writes that it covers.
 * @property {boolean} isLost Whether those are lost.
 * @property {[operation: number, explanation: string][]} remaining The operations that cannot extend its linearizable prefix.
 *
 * @typedef {object} Summary
 * @property {number} count
 * @property {number} totalCount The number of operations, with those that are not embedded.
 * @property {boolean} hasTimes
 * @property {[processes: (string | null)[], functions: (string | null)[], keys: (string | null)[]]} names
 * @property {[rank: number, seconds: number | null, activeFaults: string | null][]} faultChanges
 * @property {Violation[]} violations
 *
 * @typedef {Record<(typeof COLUMN_NAMES)[number], Float64Array>} Columns
 * @typedef {Summary & Columns & { texts: string, textOffsets: Uint32Array, marks: Uint8Array }} History
 */

const COLUMN_NAMES = /** @type {const} */ ([
  "sourceIndexes", "startRanks", "rankSpans", "lines", "lineSpans", "startMicros", "durationMicros", "outcomes",
  "orderPositions", "processIds", "functionIds", "keyIds",
]);

/** The values of `History.marks`. An operation outside every violation has 0. */
export const [MARKED, LOST] = [1, 2];

/**
 * @param {string} name
 * @returns {Response}
 */
function openSection(name) {
  const bytes = Uint8Array.fromBase64(queryElement(`script[data-section=${name}]`, HTMLScriptElement).text);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate-raw")));
}

/**
 * @param {Uint8Array} bytes
 * @param {number} count The length of each column.
 * @returns {Columns}
 */
function decodeColumns(bytes, count) {
  let offset = 0;
  const decodeColumn = () => {
    const column = new Float64Array(count);
    for (let index = 0, previous = 0; index < count; index++) {
      // A time has more than the 32 bits that bitwise operators keep.
      let byte = bytes[offset++];
      const isNegative = byte & 1;
      let magnitude = (byte & 0x7f) >> 1;
      for (let scale = 64; byte >= 0x80; scale *= 128) magnitude += ((byte = bytes[offset++]) & 0x7f) * scale;
      column[index] = previous += isNegative ? -magnitude - 1 : magnitude;
    }
    return column;
  };
  return /** @type {Columns} */ (Object.fromEntries(COLUMN_NAMES.map((name) => [name, decodeColumn()])));
}

/** @returns {Promise<History>} */
export async function decodeHistory() {
  /** @type {[Summary, Uint8Array, string]} */
  const [summary, numbers, texts] = await Promise.all([openSection("summary").json(), openSection("numbers").bytes(), openSection("texts").text()]);
  const [textOffsets, marks] = [new Uint32Array(summary.count + 1), new Uint8Array(summary.count)];
  for (let index = 0; index < summary.count; index++) textOffsets[index + 1] = texts.indexOf("\n", textOffsets[index]) + 1;
  for (const { evidence, writes, isLost } of summary.violations) {
    for (const [operation] of evidence) marks[operation] ||= MARKED;
    for (const operation of writes) marks[operation] = Math.max(marks[operation], isLost ? LOST : MARKED);
  }
  return { ...summary, ...decodeColumns(numbers, summary.count), texts, textOffsets, marks };
}
