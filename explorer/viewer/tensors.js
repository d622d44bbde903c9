// Reads tensors out of the page's data, and shows one as numbers or as a small heatmap.
import { clamp, h } from "./dom.js";

/** @import { Child } from "./dom.js" */
/** @import { Page } from "./types.js" */

/** @typedef {NonNullable<ReturnType<typeof tensor>>} Tensor */

/**
 * @typedef {object} Picking Elements are named by their index in `valuesOf`.
 * @property {Set<number>} [lit]
 * @property {?number} [picked]
 * @property {(index: number) => void} [onpick]
 */

const MOST_NUMBERS = { inVector: 16, inLine: 5, rows: 8, rowsIfShrunk: 4, columns: 4 };

/** The viewer's only number format. A test holds it to `number` in analysis/words.py. @param {number} value */
export function number(value, digits = 4) {
  if (Number.isNaN(value)) return "NaN";
  if (!Number.isFinite(value)) return value > 0 ? "∞" : "-∞";
  const size = Math.abs(value);
  if (value && (size < 1e-3 || size >= 1e4)) {
    const decimals = Math.max(digits - 2, 1);
    const near = clamp(rounded(value, decimals + 1), -Number.MAX_VALUE, Number.MAX_VALUE);
    return near.toExponential(decimals).replace(/\.?0*e\+?/, "e");
  }
  return String(rounded(value, Math.max(digits, String(Math.trunc(size)).length)));
}

/** An exact half goes to the even digit, as in Python. @param {number} value @param {number} digits */
function rounded(value, digits) {
  const [mantissa, exponent] = Math.abs(value).toExponential(60).split("e");
  const kept = mantissa.slice(0, digits + 1);
  const goesDown = /^50*$/.test(mantissa.slice(digits + 1)) && /[02468]\.?$/.test(kept);
  return goesDown ? Math.sign(value) * Number(`${kept}e${exponent}`) : Number(value.toPrecision(digits));
}

/** @param {Page} page @param {number} id */
export function tensor(page, id) {
  if (id < 0) return null;
  const { form, norm, nans, infs, blob, estimated } = page.tensors[id];
  const bad = nans + infs > 0;
  return {
    ...page.forms[form],
    blob,
    nans,
    infs,
    estimated,
    bad,
    measured: norm !== null || bad,
    norm: norm ?? (infs && !nans ? Infinity : NaN),
  };
}

/** @param {Page} page @param {Tensor} summary @returns {number[]} */
export function valuesOf(page, summary) {
  const text = atob(page.blobs[summary.blob]);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const wide = bytes.length === 8 * summary.rows * summary.columns;
  return Array.from(wide ? new Float64Array(bytes.buffer) : new Float32Array(bytes.buffer));
}

/** A norm that was scaled up from a sample is marked. @param {Tensor} summary */
export function normText(summary, digits = 4) {
  if (!summary.measured) return "?";
  return (summary.estimated ? "≈" : "") + number(summary.norm, digits);
}

/** @template T @param {T[]} values @param {number} columns */
export function inRows(values, columns) {
  return Array.from({ length: values.length / columns }, (_, row) => values.slice(row * columns, (row + 1) * columns));
}

/** The one to show for several: a non-finite one, or else the largest. @param {(Tensor | null)[]} summaries */
export function largest(summaries) {
  /** @type {?Tensor} */
  let best = null;
  for (const summary of summaries) {
    if (summary?.bad) return summary;
    if (summary && (!best || summary.norm > best.norm)) best = summary;
  }
  return best;
}

/** @param {Page} page @param {?Tensor} summary @param {Record<string, string>} colours @param {Picking} picking */
export function tensorView(page, summary, colours, picking = {}) {
  if (!summary) return h("div.tensor.muted", {}, "None");
  const values = valuesOf(page, summary);
  const about = h("div.muted", {}, summary.about);
  const isSample = values.length > 0 && values.length < summary.size;
  const brief = h("span.brief.muted", {}, ` · ${summary.boxText}${isSample ? ", a sample" : ""}`);
  const heading = h("div", {}, figures(summary), brief);
  const whole = (/** @type {Child[]} */ ...parts) => h("div.tensor", { title: summary.about }, ...parts, about);
  if (!values.length) return whole(heading);
  const picture = () => heatmap(values, summary, colours, picking);
  if (!fitsAsNumbers(summary)) return whole(heading, picture(), range(values, summary));
  const mayShrink = summary.rows > MOST_NUMBERS.rowsIfShrunk && typeof picking.picked !== "number" &&
    !picking.lit?.size;
  const grid = numberGrid(values, summary, picking);
  return whole(summary.size > 1 && heading, grid, mayShrink && h("div.stand-in", {}, picture()));
}

/** @param {Tensor} summary */
function fitsAsNumbers({ rows, columns, size }) {
  if (rows * columns !== size) return false;
  return rows === 1 ? size <= MOST_NUMBERS.inVector : rows <= MOST_NUMBERS.rows && columns <= MOST_NUMBERS.columns;
}

/** A vector always wraps at the same element, so that its value and its gradient read alike. @param {Tensor} summary */
export function perLine(summary) {
  const wraps = fitsAsNumbers(summary) && summary.columns > MOST_NUMBERS.inLine;
  return wraps ? MOST_NUMBERS.columns : summary.columns;
}

/** @param {Tensor} summary */
function figures(summary) {
  const facts = [summary.measured ? `norm ${normText(summary)}` : "values not recorded"];
  if (summary.nans) facts.push(`${summary.nans} NaN`);
  if (summary.infs) facts.push(`${summary.infs} ∞`);
  return h(summary.bad ? "b.alarm" : "b", {}, facts.join(" · "));
}

/** @param {number[]} values @param {Tensor} summary */
function range(values, summary) {
  const finite = values.filter(Number.isFinite);
  if (!finite.length) return null;
  const from = values.length < summary.size ? "sample from" : "from";
  return h("div.muted", {}, `${from} ${number(Math.min(...finite), 3)} to ${number(Math.max(...finite), 3)}`);
}

/** Pads each so that, in a monospaced font, their decimal points line up. @param {string[]} texts */
function aligned(texts) {
  const points = texts.map((text) => text.search(/[.e]|$/));
  const before = Math.max(...points);
  const shifted = texts.map((text, index) => " ".repeat(before - points[index]) + text);
  const width = Math.max(...shifted.map((text) => text.length));
  return shifted.map((text) => text.padEnd(width));
}

/** @param {number[]} values @param {Tensor} summary @param {Picking} picking */
function numberGrid(values, summary, { lit, picked, onpick }) {
  const texts = aligned(values.map((value) => number(value)));
  const cells = texts.map((text, index) => {
    const pickable = { type: "button", "aria-pressed": `${index === picked}`, onclick: () => onpick?.(index) };
    const cell = onpick ? h("button", pickable, text) : h("span", {}, text);
    cell.classList.toggle("alarm", !Number.isFinite(values[index]));
    cell.classList.toggle("lit", Boolean(lit?.has(index)));
    cell.classList.toggle("picked", index === picked);
    return cell;
  });
  const grid = h(values.length > 1 ? "div.numbers" : "div.numbers.single", {}, ...cells);
  grid.style.gridTemplateColumns = `repeat(${perLine(summary)}, ${texts[0].length + 1}ch)`;
  return grid;
}

/** @param {number[]} values @param {Tensor} summary @param {Record<string, string>} colours @param {Picking} picking */
function heatmap(values, { rows, columns }, colours, { lit, picked, onpick }) {
  const canvas = h("canvas", { width: columns, height: rows, role: "img", "aria-label": "Heatmap of the values" });
  const context = canvas.getContext("2d");
  const peak = Math.max(0, ...values.filter(Number.isFinite).map(Math.abs)) || 1;
  values.forEach((value, index) => {
    const finite = Number.isFinite(value);
    context.fillStyle = value < 0 ? colours.negative : colours.positive;
    context.globalAlpha = finite ? Math.abs(value) / peak : 1;
    if (!finite) context.fillStyle = colours.alarm;
    if (lit?.size) context.globalAlpha = lit.has(index) ? 0.4 + 0.6 * context.globalAlpha : 0.15 * context.globalAlpha;
    if (index === picked) Object.assign(context, { fillStyle: colours.text, globalAlpha: 1 });
    context.fillRect(index % columns, Math.floor(index / columns), 1, 1);
  });
  canvas.style.width = `${Math.min(columns * 12, 128)}px`;
  canvas.style.height = `${clamp(rows * 6, 14, 64)}px`;
  if (!onpick) return canvas;
  canvas.classList.add("pickable");
  canvas.addEventListener("click", (/** @type {MouseEvent} */ event) => {
    const { left, top, width, height } = canvas.getBoundingClientRect(); // Unlike its own sizes, these follow a zoom.
    const column = clamp(Math.floor(((event.clientX - left) / width) * columns), 0, columns - 1);
    const row = clamp(Math.floor(((event.clientY - top) / height) * rows), 0, rows - 1);
    onpick(row * columns + column);
  });
  return canvas;
}
