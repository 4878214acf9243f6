// Pans, zooms and selects with a mouse, a touchpad or a finger.

import { formatTooltip } from "#viewer/timeline.js";

/** @import { Viewer } from "#viewer/viewer.js" */

/** The distance in pixels from which a press is a drag and not a click. */
const MIN_DRAG_PIXELS = 4;

/**
 * Calls `onDrag` with the change of position whenever the pointer moves while it is pressed on `element`, and at the press.
 * @param {HTMLElement} element
 * @param {(event: PointerEvent, changeX: number, changeY: number) => void} onDrag
 */
function listenForDrags(element, onDrag) {
  let [lastX, lastY] = [0, 0];
  element.addEventListener("pointerdown", (event) => {
    element.setPointerCapture(event.pointerId);
    [lastX, lastY] = [event.clientX, event.clientY];
    onDrag(event, 0, 0);
  });
  element.addEventListener("pointermove", (event) => {
    if (!element.hasPointerCapture(event.pointerId)) return;
    onDrag(event, event.clientX - lastX, event.clientY - lastY);
    [lastX, lastY] = [event.clientX, event.clientY];
  });
}

/** @param {Viewer} viewer */
export function listenForPointer(viewer) {
  const { timeline, overview } = viewer;
  let dragDistance = 0;
  listenForDrags(timeline.canvas, (event, changeX, changeY) => {
    dragDistance = event.type === "pointerdown" ? 0 : dragDistance + Math.hypot(changeX, changeY);
    viewer.viewport.panBy(-changeX / timeline.plotWidth);
    timeline.laneOffset -= changeY;
    viewer.scheduleDraw();
  });
  listenForDrags(overview.canvas, ({ offsetX }) => {
    const { min, max } = viewer.viewport;
    viewer.viewport.centreOn(min + ((max - min) * offsetX) / overview.canvas.clientWidth);
    viewer.scheduleDraw();
  });
  timeline.canvas.addEventListener("click", (event) => {
    const row = timeline.findTarget(event)?.row ?? -1;
    if (row >= 0 && dragDistance < MIN_DRAG_PIXELS) viewer.selectOperation(viewer.layout.operations[row], event.detail > 1);
  });
  timeline.canvas.addEventListener("mousemove", (event) => {
    const target = timeline.findTarget(event);
    timeline.canvas.title = target ? (target.text ?? formatTooltip(viewer.history, viewer.layout.operations[target.row])) : "";
  });
  // A vertical wheel without a modifier scrolls the page. A pinch arrives as a wheel event with Ctrl.
  /** @param {WheelEvent} event */
  const handleWheel = (event) => {
    if (event.ctrlKey || event.metaKey) viewer.viewport.zoomBy(Math.exp(event.deltaY / 200), timeline.getFraction(event.offsetX));
    else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) viewer.viewport.panBy((event.deltaX || event.deltaY) / timeline.plotWidth);
    else return;
    event.preventDefault();
    viewer.scheduleDraw();
  };
  timeline.canvas.addEventListener("wheel", handleWheel, { passive: false });
}
