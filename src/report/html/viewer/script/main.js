// Starts the viewer, and connects the toolbar and the keyboard to it.

import { decodeHistory } from "#viewer/decode.js";
import { queryElement } from "#viewer/dom.js";
import { listenForPointer } from "#viewer/pointer.js";
import { findOperationAtLine } from "#viewer/search.js";
import { Viewer } from "#viewer/viewer.js";
import { createViolationIndex } from "#viewer/violation_index.js";

const viewer = new Viewer(await decodeHistory());
const moveViolation = createViolationIndex((index) => viewer.showViolation(index));
if (!moveViolation) viewer.showStart();
listenForPointer(viewer);

/** The action of each button's name, and of each key that works anywhere outside a text field. */
const actions = new Map(Object.entries({
  "zoom-in": () => viewer.viewport.zoomBy(0.5, 0.5),
  "zoom-out": () => viewer.viewport.zoomBy(2, 0.5),
  "show-all": () => {
    viewer.resetSearch("");
    viewer.viewport.showRange(viewer.viewport.min, viewer.viewport.max);
  },
  "+": () => viewer.viewport.zoomBy(0.5, 0.5),
  "-": () => viewer.viewport.zoomBy(2, 0.5),
  n: () => moveViolation?.(1),
  p: () => moveViolation?.(-1),
}));

/** The action of each key that works on the timeline and the table. Elsewhere it scrolls the page. */
const focusedActions = new Map(Object.entries({
  ArrowLeft: () => viewer.viewport.panBy(-0.2),
  ArrowRight: () => viewer.viewport.panBy(0.2),
  ArrowUp: () => viewer.moveSelection(-1),
  ArrowDown: () => viewer.moveSelection(1),
  PageUp: () => viewer.moveSelection(-11),
  PageDown: () => viewer.moveSelection(11),
  Home: () => viewer.moveSelection(-Infinity),
  End: () => viewer.moveSelection(Infinity),
  Enter: () => viewer.selected >= 0 && viewer.selectOperation(viewer.selected, true),
}));

/**
 * Goes to the operation of the row of evidence that contains `target`, if there is one.
 * @param {EventTarget | null} target
 */
function followEvidence(target) {
  const row = target instanceof Element && target.closest(".evidence [data-operation]");
  if (!(row instanceof HTMLElement)) return;
  viewer.selectOperation(Number(row.dataset.operation), true);
  viewer.timeline.canvas.scrollIntoView({ block: "nearest" });
}

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement || event.ctrlKey || event.metaKey || event.altKey) return;
  const isFocused = target === viewer.timeline.canvas || target === viewer.table.element;
  const action = (isFocused && focusedActions.get(key)) || actions.get(key.toLowerCase());
  if (action) event.preventDefault();
  (action ?? (() => key === "Enter" && followEvidence(target)))();
  viewer.scheduleDraw();
});

document.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLButtonElement) actions.get(target.name)?.();
  followEvidence(target);
  viewer.scheduleDraw();
});

// The table's rows are replaced in each frame, so one may not last until its click.
viewer.table.element.addEventListener("pointerdown", ({ target }) => {
  const row = target instanceof Element && target.closest("[data-operation]");
  if (row instanceof HTMLElement) viewer.selectOperation(Number(row.dataset.operation), false);
});

const lineInput = queryElement(".viewer [name=line]", HTMLInputElement);
lineInput.addEventListener("input", () => {
  const operation = /^\s*\d+\s*$/.test(lineInput.value) ? findOperationAtLine(viewer.history, Number(lineInput.value)) : -1;
  if (operation >= 0) viewer.selectOperation(operation, true);
});
for (const control of [...viewer.filterInputs, viewer.axisSelect]) control.addEventListener("input", () => viewer.updateLayout());
viewer.table.element.addEventListener("scroll", () => viewer.scheduleDraw());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => viewer.scheduleDraw());
addEventListener("resize", () => viewer.scheduleDraw());
