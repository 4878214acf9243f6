// Moves through the index of violations, and shows the section of one at a time.

import { queryElement } from "#viewer/dom.js";

/**
 * Initializes the index, and shows the first violation.
 * @param {(index: number) => void} onShow
 * @returns {((offset: number) => void) | undefined} A function that moves by `offset` violations, if there are any.
 */
export function createViolationIndex(onShow) {
  const buttons = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(".index button")]);
  if (buttons.length === 0) return undefined;
  const list = queryElement(".index", HTMLElement);
  let currentIndex = 0;
  /** @param {number} offset */
  const moveIndex = (offset) => {
    currentIndex = (currentIndex + offset + buttons.length) % buttons.length;
    buttons.forEach((button, index) => (button.ariaCurrent = String(index === currentIndex)));
    document.querySelectorAll(".violation").forEach((section, index) => section.toggleAttribute("hidden", index !== currentIndex));
    queryElement("[name=violation-number]", HTMLOutputElement).value = `${currentIndex + 1} of ${buttons.length}`;
    const { offsetTop, offsetHeight } = buttons[currentIndex];
    list.scrollTop = Math.min(offsetTop, Math.max(list.scrollTop, offsetTop + offsetHeight - list.clientHeight));
    onShow(currentIndex);
  };
  buttons.forEach((button, index) => button.addEventListener("click", () => moveIndex(index - currentIndex)));
  queryElement("[name=previous-violation]", HTMLElement).addEventListener("click", () => moveIndex(-1));
  queryElement("[name=next-violation]", HTMLElement).addEventListener("click", () => moveIndex(1));
  moveIndex(0);
  return moveIndex;
}
