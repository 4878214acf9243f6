// Describes one operation.

import { findPartitionPoint } from "#viewer/arrays.js";
import { LOST } from "#viewer/decode.js";

/** @import { History } from "#viewer/decode.js" */

export const OUTCOMES = ["ok", "fail", "info", "unfinished"];
const OUTCOME_SIGNS = ["", "✗ ", "? ", "? "];
const OUTCOME_DESCRIPTIONS = ["ok", "failed", "unknown", "never completed"];

/** The separators within a line of `History.texts`: before each key or field, and between a field's name and its value. */
export const [ITEM_SEPARATOR, VALUE_SEPARATOR] = ["\x1f", "\x1e"];

const MAX_LABEL_LENGTH = 300;

/**
 * @param {History} history
 * @param {number} operation
 * @returns {{ input: string, output: string, stepKeys: string[], fields: string[][] }}
 */
function parseTexts({ texts, textOffsets }, operation) {
  const [input, output, keys, fields] = texts.slice(textOffsets[operation], textOffsets[operation + 1] - 1).split("\t");
  const [stepKeys, items] = [keys, fields].map((text) => text.split(ITEM_SEPARATOR).slice(1));
  return { input, output: output || input, stepKeys, fields: items.map((item) => item.split(VALUE_SEPARATOR)) };
}

/**
 * @param {History} history
 * @param {number} operation
 * @returns {string | null}
 */
export function getProcessName(history, operation) {
  return history.names[0][history.processIds[operation]];
}

/**
 * @param {History} history
 * @param {number} operation
 * @returns {string | null} The independent key.
 */
export function getKeyName(history, operation) {
  return history.names[2][history.keyIds[operation]];
}

/**
 * @param {History} history
 * @param {number} operation
 * @returns {string}
 */
export function formatLines({ lines, lineSpans }, operation) {
  const [line, span] = [lines[operation], lineSpans[operation]];
  return span === 0 ? `line ${line}` : `lines ${line}-${line + span}`;
}

/**
 * Formats the function and the values of `operation` on one line.
 * @param {History} history
 * @param {number} operation
 * @returns {string}
 */
export function formatLabel(history, operation) {
  const [{ input, output }, outcome] = [parseTexts(history, operation), history.outcomes[operation]];
  const name = history.names[1][history.functionIds[operation]] ?? "";
  const hasResult = outcome === 0 && output !== "nil";
  const hidesInput = input === output || input === "nil" || name === "txn";
  const values = !hasResult ? input : hidesInput ? output : `${input.slice(0, MAX_LABEL_LENGTH)} → ${output}`;
  return `${history.marks[operation] === LOST ? "✕ " : ""}${OUTCOME_SIGNS[outcome]}${name} ${values.slice(0, MAX_LABEL_LENGTH)}`;
}

/**
 * Returns the number of operations that are not embedded between `earlier` and `later`. Either may be just outside the history.
 * @param {History} history
 * @param {number} earlier
 * @param {number} later
 * @returns {number}
 */
export function countOmitted({ sourceIndexes, totalCount }, earlier, later) {
  return (sourceIndexes[later] ?? totalCount) - (sourceIndexes[earlier] ?? -1) - (later - earlier);
}

/**
 * Lists everything that is known of `operation`.
 * @param {History} history
 * @param {number} operation
 * @returns {string[][]} Each name and its text.
 */
export function listDetails(history, operation) {
  const { input, output, fields } = parseTexts(history, operation);
  const { faultChanges, startRanks, startMicros, durationMicros, orderPositions } = history;
  const outcome = history.outcomes[operation];
  const isCompleted = OUTCOMES[outcome] !== "unfinished";
  const [start, end] = [0, durationMicros[operation]].map((micros) => ((startMicros[operation] + micros) / 1e6).toFixed(6));
  const changeIndex = findPartitionPoint(faultChanges.length, (index) => faultChanges[index][0] <= startRanks[operation]);
  const reasons = history.violations.flatMap(({ remaining }) => remaining.filter((item) => item[0] === operation));
  const details = [
    ["at", formatLines(history, operation)],
    ["process", getProcessName(history, operation)],
    ["key", getKeyName(history, operation)],
    ["f", history.names[1][history.functionIds[operation]]],
    ["outcome", OUTCOME_DESCRIPTIONS[outcome] + (history.marks[operation] === LOST ? ", and lost" : "")],
    ["time", history.hasTimes && (isCompleted ? `${start} to ${end} s` : `from ${start} s`)],
    ["during", faultChanges[changeIndex - 1]?.[2]],
    ["order", orderPositions[operation] > 0 ? `number ${orderPositions[operation]} in the order that was found` : reasons[0]?.[1]],
    ...fields,
    ["invoked with", input],
    ["completed with", isCompleted && output],
  ];
  return /** @type {string[][]} */ (details.filter(([, text]) => text));
}
