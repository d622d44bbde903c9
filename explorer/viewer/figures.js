// The numbers in a box: a forward value beside its gradient. A test holds them to those of draw/graph/labels.py.
import { svg } from "./dom.js";
import { normText, number, valuesOf } from "./tensors.js";

/** @import { Store } from "./store.js" */
/** @import { Tensor } from "./tensors.js" */

const THUMBNAIL = { width: 24, height: 12, rows: 6, columns: 12, shades: 8 };
const BAR = { width: 50, height: 7, fromRight: 90 };

/** The forward value of a node or a constant, once it has been computed. @param {Store} store @param {number} node */
export function valueNow(store, node) {
  const { constant } = store.fact(node);
  if (constant >= 0) return store.constant(constant);
  return store.hasComputed(node) ? store.value(node) : null;
}

/** What reaches a node in this pass, and how many nodes have fired by then. @param {Store} store @param {number} node */
export function arrival(store, node) {
  const arrived = store.receivedByResult(node).filter((gradient) => gradient !== null);
  const gradient = arrived.length > 1 ? asOneVector(arrived) : arrived[0] ?? null;
  return { gradient, tick: arrivalTick(store, node) };
}

/** The figures of them all together, without values. @param {Tensor[]} summaries @returns {Tensor} */
function asOneVector(summaries) {
  return {
    ...summaries[0],
    rows: 0,
    norm: Math.hypot(...summaries.map(({ norm }) => norm)),
    nans: summaries.reduce((count, { nans }) => count + nans, 0),
    bad: summaries.some(({ bad }) => bad),
    measured: summaries.every(({ measured }) => measured),
    estimated: Number(summaries.some(({ estimated }) => estimated)),
  };
}

/** @param {Store} store @param {number} node */
export function arrivalTick(store, node) {
  const position = store.position(node);
  if (position !== undefined) return position + 1;
  // autograd.grad returns a leaf's gradient as the pass ends, without firing its node.
  return store.received(node) ? store.ticks(store.passStop) : Infinity;
}

/** One number as itself, and anything larger as its norm. @param {Store} store @param {Tensor} summary */
export function sizeText(store, summary) {
  if (!summary.measured) return "?";
  if (summary.size === 1 && summary.rows) return number(valuesOf(store.page, summary)[0], 3);
  if (summary.bad) return summary.nans ? "NaN" : "∞";
  return `‖${normText(summary, 3)}‖`;
}

/** It starts at x, on the baseline y. @param {Store} store @param {Tensor} value @param {number} x @param {number} y */
export function drawValue(store, value, x, y) {
  const pictured = value.size > 1 && value.rows > 0;
  const shape = (value.size !== 1 || !value.measured) && value.boxText;
  const size = !pictured && (value.measured || !shape) && sizeText(store, value);
  const attributes = { class: value.bad ? "value bad" : "value", x: pictured ? x + THUMBNAIL.width + 5 : x, y };
  const text = svg("text", attributes, [shape, size].filter(Boolean).join(" "));
  return svg("g", {}, pictured && thumbnail(store, value, x, y - 10), text);
}

/** Like their gradients, they have one norm. @param {Store} store @param {Tensor[]} results @param {number} x @param {number} y */
export function drawResults(store, results, x, y) {
  const together = asOneVector(results);
  const text = `${results.length} ${results.length > 1 ? "results" : "result"} ${sizeText(store, together)}`;
  return svg("text", { class: together.bad ? "value bad" : "value", x, y }, text);
}

/** It ends at x. @param {Store} store @param {Tensor} gradient @param {number} x @param {number} y */
export function drawGradient(store, gradient, x, y) {
  return svg("text", { class: gradient.bad ? "gradient bad" : "gradient", x, y }, `∇ ${sizeText(store, gradient)}`);
}

/** @param {Store} store @param {Tensor} value @param {number} x @param {number} y */
function thumbnail(store, value, x, y) {
  const values = valuesOf(store.page, value);
  const rows = Math.min(value.rows, THUMBNAIL.rows);
  const columns = Math.min(value.columns, THUMBNAIL.columns);
  const picked = Array.from({ length: rows * columns }, (_, index) => {
    const row = Math.floor((Math.floor(index / columns) * value.rows) / rows);
    const column = Math.floor(((index % columns) * value.columns) / columns);
    return values[row * value.columns + column];
  });
  const peak = Math.max(0, ...picked.filter(Number.isFinite).map(Math.abs)) || 1;
  /** One path for each shade: an element for each cell was most of a graph's elements. @type {Map<number, string>} */
  const outlines = new Map();
  picked.forEach((item, index) => {
    const shade = Number.isFinite(item) ? Math.round((THUMBNAIL.shades * item) / peak) : NaN;
    const cell = `M${index % columns},${Math.floor(index / columns)}h1v1h-1z`;
    outlines.set(shade, (outlines.get(shade) ?? "") + cell);
  });
  const cells = [...outlines].map(([shade, d]) => {
    if (Number.isNaN(shade)) return svg("path", { class: "bad", d });
    const opacity = Math.abs(shade) / THUMBNAIL.shades;
    return svg("path", { class: shade < 0 ? "negative" : "positive", "fill-opacity": opacity, d });
  });
  const transform = `translate(${x},${y}) scale(${THUMBNAIL.width / columns},${THUMBNAIL.height / rows})`;
  return svg("g", { class: "thumbnail", transform }, svg("rect", { width: columns, height: rows }), ...cells);
}

/**
 * A bar for one of several norms, on a log scale that starts a decade below the smallest.
 * @param {number} norm @param {number[]} norms @param {number} right @param {number} y
 */
export function drawBar(norm, norms, right, y) {
  if (!Number.isFinite(Math.log10(norm))) return null;
  const logs = norms.map(Math.log10).filter(Number.isFinite);
  const low = Math.min(...logs) - 1;
  const width = (BAR.width * (Math.log10(norm) - low)) / (Math.max(...logs) - low);
  return svg("rect", { class: "size", x: right - BAR.fromRight - BAR.width, y: y - 8, width, height: BAR.height });
}
