// Finds operations by key, value, process and line.

import { findPartitionPoint } from "#viewer/arrays.js";
import { ITEM_SEPARATOR } from "#viewer/operation.js";

/** @import { History } from "#viewer/decode.js" */

/**
 * Returns `query` without the colon of a keyword or the quotes of a string, as names are stored.
 * @param {string} query
 * @returns {string}
 */
function normalizeName(query) {
  return query.replace(/^:|^"(.*)"$/, "$1");
}

/**
 * Flags each operation whose line of text matches `pattern` in one of the given `columns`.
 * @param {History} history
 * @param {string} pattern
 * @param {number[]} columns
 * @returns {Uint8Array}
 */
function matchTexts({ count, texts, textOffsets }, pattern, columns) {
  const [flags, expression] = [new Uint8Array(count), new RegExp(pattern, "g")];
  let operation = 0;
  for (let match; (match = expression.exec(texts)); ) {
    while (textOffsets[operation + 1] <= match.index) operation++;
    let column = 0;
    for (let tab = texts.indexOf("\t", textOffsets[operation]); tab >= 0 && tab < match.index; tab = texts.indexOf("\t", tab + 1)) column++;
    if (columns.includes(column)) [flags[operation], expression.lastIndex] = [1, textOffsets[operation + 1]];
  }
  return flags;
}

/**
 * Returns the sorted operations that match every query that is not empty. A value matches as a whole word or phrase.
 * @param {History} history
 * @param {{ key: string, value: string, process: string }} queries
 * @returns {Uint32Array}
 */
export function filterOperations(history, { key, value, process }) {
  /** @type {((operation: number) => unknown)[]} */
  const tests = [];
  /** @type {(names: (string | null)[], query: string) => boolean[]} */
  const matchNames = (names, query) => names.map((name) => name === query || name === normalizeName(query));
  if (process) {
    const matches = matchNames(history.names[0], process);
    tests.push((operation) => matches[history.processIds[operation]]);
  }
  if (key) {
    const matches = matchNames(history.names[2], key);
    const flags = matchTexts(history, `${ITEM_SEPARATOR}${RegExp.escape(normalizeName(key))}(?=[${ITEM_SEPARATOR}\t])`, [2]);
    tests.push((operation) => matches[history.keyIds[operation]] || flags[operation]);
  }
  if (value) {
    const [before, after] = [/^\w/.test(value) ? "(?<![\\w.-])" : "", /\w$/.test(value) ? "(?!\\w|\\.\\d)" : ""];
    const flags = matchTexts(history, before + RegExp.escape(value) + after, [0, 1]);
    tests.push((operation) => flags[operation]);
  }
  const matches = new Uint32Array(history.count);
  let matchCount = 0;
  for (let operation = 0; operation < history.count; operation++) {
    if (tests.every((test) => test(operation))) matches[matchCount++] = operation;
  }
  return matches.subarray(0, matchCount);
}

/**
 * Returns the operation that has an entry on `line`, or else the one with the nearest entry, or -1 if there is none.
 * @param {History} history
 * @param {number} line
 * @returns {number}
 */
export function findOperationAtLine({ count, lines, lineSpans }, line) {
  let [nearest, leastDistance] = [-1, Infinity];
  for (let operation = 0; operation < count; operation++) {
    const distance = Math.min(Math.abs(lines[operation] - line), Math.abs(lines[operation] + lineSpans[operation] - line));
    if (distance < leastDistance) [nearest, leastDistance] = [operation, distance];
  }
  return nearest;
}

/**
 * Returns the position in `operations` of the first that is not before `operation`.
 * @param {Uint32Array} operations
 * @param {number} operation
 * @returns {number}
 */
export function findNextPosition(operations, operation) {
  return findPartitionPoint(operations.length, (position) => operations[position] < operation);
}
