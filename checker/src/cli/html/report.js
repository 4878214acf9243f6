// Steps through traces, filters lanes by key, and scrolls each figure to its violation.

/**
 * @param {ParentNode} parent
 * @param {string} selector
 * @returns {HTMLElement[]}
 */
function queryAll(parent, selector) {
  return Array.from(parent.querySelectorAll(selector));
}

/**
 * Initializes the stepper of one trace, and returns a function that moves its cursor by `offset` steps.
 * @param {HTMLElement} element
 * @returns {(offset: number) => void}
 */
function createStepper(element) {
  const [steps, oplogs] = [queryAll(element, "li[data-x]"), queryAll(element, ".oplogs")];
  const [cursor, lanes, canvas, list] = [".cursor", ".scroll", ".canvas", ".steps"].map((selector) => queryAll(element, selector)[0]);
  let currentIndex = Number(element.dataset.initialIndex);
  /**
   * Moves the cursor to `index`. What was just clicked does not scroll, so that a second click lands on the same step.
   * @param {number} index
   * @param {HTMLElement} [clicked]
   */
  const showStep = (index, clicked) => {
    currentIndex = Math.max(0, Math.min(steps.length - 1, index));
    steps.forEach((step, other) => step.setAttribute("aria-current", String(other === currentIndex)));
    oplogs.forEach((table, other) => (table.hidden = other !== currentIndex));
    const [step, x] = [steps[currentIndex], Number(steps[currentIndex].dataset.x)];
    cursor.style.left = `${x}px`;
    if (clicked !== lanes && (x < lanes.scrollLeft + 60 || x > lanes.scrollLeft + lanes.clientWidth - 60)) {
      lanes.scrollLeft = x - lanes.clientWidth * 0.7;
    }
    if (clicked !== list) list.scrollTop = step.offsetTop - (list.clientHeight - step.clientHeight) / 2;
  };
  steps.forEach((step, index) => step.addEventListener("click", () => showStep(index, list)));
  canvas.addEventListener("click", ({ clientX }) => {
    const x = clientX - canvas.getBoundingClientRect().left;
    showStep(steps.findLastIndex((step) => Number(step.dataset.x) <= x), lanes);
  });
  for (const row of queryAll(element.closest(".figure") ?? element, "[data-step]")) {
    row.addEventListener("click", () => showStep(Number(row.dataset.step)));
  }
  queryAll(element, ".back")[0].addEventListener("click", () => showStep(currentIndex - 1));
  queryAll(element, ".forward")[0].addEventListener("click", () => showStep(currentIndex + 1));
  showStep(currentIndex);
  return (offset) => showStep(currentIndex + offset);
}

for (const figure of queryAll(document, ".figure")) {
  const [lanes, last] = [queryAll(figure, ".scroll")[0], queryAll(figure, ".marked").sort((a, b) => b.offsetLeft - a.offsetLeft)[0]];
  if (last) lanes.scrollLeft = last.offsetLeft - lanes.clientWidth * 0.7;
  const keys = figure.querySelector("select");
  keys?.addEventListener("change", () => {
    for (const operation of queryAll(figure, ".op")) {
      operation.hidden = keys.selectedIndex > 0 && operation.dataset.key !== keys.value;
    }
  });
}

const steppers = queryAll(document, ".stepper").map((element) => ({ element, moveCursor: createStepper(element) }));

/**
 * Returns the distance from the middle of the window to the middle of a trace, times two.
 * @param {{ element: HTMLElement }} stepper
 * @returns {number}
 */
function getDistance({ element }) {
  const { top, bottom } = element.getBoundingClientRect();
  return Math.abs(top + bottom - window.innerHeight);
}

// The arrow keys step the trace that has the focus, or else the one nearest to the middle of the window. Home and End
// scroll the page, unless Shift is held.
document.addEventListener("keydown", (event) => {
  const offset = event.shiftKey ? { Home: -Infinity, End: Infinity }[event.key] : { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!offset || steppers.length === 0 || event.altKey || event.metaKey || event.target instanceof HTMLSelectElement) return;
  const focused = steppers.find(({ element }) => element.contains(document.activeElement));
  (focused ?? steppers.reduce((best, next) => (getDistance(next) < getDistance(best) ? next : best))).moveCursor(offset);
  event.preventDefault();
});
