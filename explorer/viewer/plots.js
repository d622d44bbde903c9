// Hands figures to Plotly.

/** @import { Figure } from "./types.js" */

/** @typedef {(height: number) => Figure} FigureFor */

const LECTURE = { width: 900, values: 19, axes: 14 }; // Pixels.
const PLOT_CONFIG = { displayModeBar: false, showSendToCloud: false, responsive: false, doubleClick: false };

/** A copy of a figure from draw/plots/charts.py in the current theme's colours. @param {Figure} figure @param {Object<string, string>} colours */
export function themed(figure, colours) {
  const swap = (/** @type {string} */ _, /** @type {any} */ value) =>
    (typeof value === "string" && value[0] === "@" && colours[value.slice(1)]) || value;
  return /** @type {Figure} */ (JSON.parse(JSON.stringify(figure), swap));
}

/** In the app, Plotly may arrive later than the viewer. @returns {Promise<any>} */
async function plotly() {
  const scope = /** @type {any} */ (globalThis);
  while (!scope.Plotly?.react) await new Promise((resolve) => setTimeout(resolve, 20));
  return scope.Plotly;
}

/** @type {WeakMap<HTMLElement, {figureFor: FigureFor}>} */
const latestFigures = new WeakMap();

/** A chart takes a while to build, so a click's other effects are shown first. @param {() => void} draw */
export function afterPaint(draw) {
  requestAnimationFrame(() => setTimeout(() => setTimeout(draw)));
}

const plotResizes = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const element = /** @type {HTMLElement} */ (target);
    if (element.firstChild) afterPaint(() => refitPlot(element));
    else refitPlot(element);
  }
});

const plotArrivals = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting && !target.firstChild) refitPlot(/** @type {HTMLElement} */ (target));
  }
});

/** Such a chart is built once it is scrolled into view. @param {HTMLElement} element */
function isBelowItsTab(element) {
  const end = element.closest(".sections")?.getBoundingClientRect().bottom ?? Infinity;
  return element.getBoundingClientRect().top > end;
}

/** @param {HTMLElement & {layout?: {width: number, height: number}}} element */
function refitPlot(element) {
  const latest = latestFigures.get(element);
  const { width = 0, height = 0 } = element.layout ?? {};
  if (!latest || Math.hypot(width - element.clientWidth, height - element.clientHeight) <= 1) return;
  // Streamlit is about to replace the page, most likely.
  if (element.closest('[data-stale="true"]')) afterPaint(() => refitPlot(element));
  else plotToFit(element, latest.figureFor);
}

/** An axis range with room for labels. @param {number[]} range */
export function padded([low, high], share = 0.08) {
  const room = (high - low || 1) * share;
  return [low - (low < 0 ? room : room / 3), high + (high > 0 || low === 0 ? room : room / 3)];
}

/** @param {HTMLElement} root */
export function purgePlots(root) {
  for (const element of root.querySelectorAll("div.plot")) {
    plotResizes.unobserve(element);
    plotArrivals.unobserve(element);
    latestFigures.delete(/** @type {HTMLElement} */ (element));
    if (element.matches(".js-plotly-plot")) /** @type {any} */ (globalThis).Plotly.purge(element);
  }
}

/** @param {HTMLElement} element @param {Figure} figure */
export function plot(element, figure) {
  return plotToFit(element, () => figure);
}

/** For a figure that depends on its height. @param {HTMLElement} element @param {FigureFor} figureFor */
export async function plotToFit(element, figureFor) {
  if (!latestFigures.has(element)) plotResizes.observe(element);
  const request = { figureFor };
  latestFigures.set(element, request);
  const library = await plotly();
  const { clientWidth: width, clientHeight: height } = element;
  if (latestFigures.get(element) !== request || !width || !height) return;
  if (!element.firstChild && isBelowItsTab(element)) return plotArrivals.observe(element);
  const figure = figureFor(height);
  const { data, layout } = width >= LECTURE.width && element.closest(".filled") ? forLecture(figure) : figure;
  await library.react(element, data.filter(isNeeded), { ...layout, width, height }, PLOT_CONFIG);
}

/** A line without points costs Plotly nearly as much as any other. @param {any} trace */
function isNeeded(trace) {
  return trace.type !== "scatter" || trace.x?.length !== 0;
}

/** @param {Figure} figure @returns {Figure} */
function forLecture({ data, layout }) {
  return {
    data: data.map((trace) => ({ ...trace, textfont: { ...trace.textfont, size: LECTURE.values } })),
    layout: { ...layout, font: { ...layout.font, size: LECTURE.axes } },
  };
}
