// Finds and creates elements. Text is only ever assigned as text.

/**
 * Returns the first element that matches `selector`, which must be an instance of `type`.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
export function queryElement(selector, type) {
  const element = document.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`no ${type.name} matches ${selector}`);
  return element;
}

/**
 * @param {string} tag
 * @param {string} text
 * @returns {HTMLElement}
 */
export function createTextElement(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

/**
 * Sizes `canvas` for the screen and clears it. Returns its context, which draws in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 * @returns {CanvasRenderingContext2D}
 */
export function prepareCanvas(canvas) {
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) [canvas.width, canvas.height] = [width, height];
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
  return context;
}

/**
 * Returns a function that gives the current value of each of the style sheet's colours.
 * @returns {(name: string) => string}
 */
export function readPalette() {
  const style = getComputedStyle(document.documentElement);
  const names = ["paper", "ink", "faint", "rule", "panel", "bad", "doubt", "accent", "shade"];
  const colours = new Map(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
  return (name) => colours.get(name) ?? "";
}
