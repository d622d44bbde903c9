// Three panels on one scale: before + this = now.
import { clamp } from "./dom.js";
import { padded, themed } from "./plots.js";
import { inRows, number, tensor, valuesOf } from "./tensors.js";

/** @import { Store } from "./store.js" */
/** @import { Tensor } from "./tensors.js" */
/** @import { Equation, Leaf, WeightMove } from "./types.js" */

/** @typedef {Equation & Partial<WeightMove>} Panels */

const MOST_BARS = 64;
const MOST_CROSSES = 150;
const MOST_TICKS = 5;
const MOST_TINTED = 64;
const MOST_SPACED_CELLS = 256;
const BAR_CHARACTERS = 24; // Across a panel.
const HEATMAP_CHARACTERS = 21;
const MOST_ROOMY_COLUMNS = 2;
const CROWDED_FONT_SIZE = 10;
const PIXELS = { forRow: 9, forTick: 12, forBadge: 12 };

/**
 * @param {Pick<Store, "page" | "colours">} store @param {Leaf} leaf @param {Panels} panels @param {Tensor} grid
 * @param {number} height
 */
export function equationFigure({ page, colours }, leaf, panels, { rows, columns }, height) {
  const asBars = rows === 1 && columns <= MOST_BARS;
  const { data, layout } = themed(page.charts[asBars ? "bars" : "heatmap"], colours);
  const room = height - layout.margin.t - layout.margin.b; // Before any badge, or the numbers would come and go.
  if (panels.badge) layout.margin.b = PIXELS.forBadge;
  const labelled = columns <= 4 && rows <= 8 && rows * PIXELS.forRow <= room;
  const ticks = clamp(Math.floor(room / PIXELS.forTick), 2, MOST_TICKS);
  layout.shapes = [];
  panels.tensors.forEach((id, panel) => {
    const zoom = (panel === 1 && panels.zoom) || 1;
    const ends = (panels.range ?? leaf.range).map((end) => end / zoom);
    const peak = Math.max(-ends[0], ends[1]) || 1;
    const summary = tensor(page, id);
    const values = summary ? valuesOf(page, summary) : [];
    const texts = labelled ? cellTexts(values, columns, asBars) : [];
    if (asBars) fillBars(data[2 * panel], values, texts, colours);
    else fillHeatmap(data[2 * panel], values, texts, peak, columns);

    const axis = panel ? panel + 1 : "";
    const bad = badCells(values, columns);
    const crossed = bad.length > MOST_CROSSES ? [] : bad;
    const crosses = Object.assign(data[2 * panel + 1], { x: crossed.map(({ x }) => x), y: crossed.map(({ y }) => y) });
    if (bad.length > MOST_CROSSES) data.push(badRegions(values, columns, `${axis}`, colours));
    if (texts.length) {
      const text = bad.map(({ value }) => number(value));
      const form = asBars ? { mode: "markers+text", textposition: "top center" } : { mode: "text" };
      Object.assign(crosses, form, { text, textfont: { color: colours.alarm, size: 11 } });
    }
    if (!asBars && values.length <= MOST_TINTED) {
      layout.shapes.push(...bad.map((cell) => tintedCell(cell, `${axis}`, colours)));
    }

    if (zoom > 1) layout[`yaxis${axis}`].showgrid = false; // Its lines would not meet those on either side.
    layout[`yaxis${axis}`].nticks = ticks;
    layout[`xaxis${axis}`].range = [-0.5, columns - 0.5];
    layout[`yaxis${axis}`].range = asBars ? padded(ends, labelled ? 0.2 : 0.05) : [rows - 0.5, -0.5];
  });
  return { data, layout };
}

/**
 * With as many digits as fit; none if one does not. Bars differ in height, so their labels have more room.
 * @param {number[]} values @param {number} columns @param {boolean} asBars
 */
function cellTexts(values, columns, asBars) {
  const signed = (/** @type {string} */ text) => text.replace(/^-?/, "-");
  const fits = (/** @type {string} */ text) =>
    asBars ? text.length * columns <= BAR_CHARACTERS : signed(text).length * columns <= HEATMAP_CHARACTERS;
  const wordings = [columns === 1 ? 4 : 3, 2].map((digits) => values.map((value) => number(value, digits)));
  wordings.push(values.map((value) => [2, 1].map((digits) => terse(value, digits)).find(fits) ?? number(value)));
  return wordings.find((texts) => texts.every(fits)) ?? [];
}

/** -.035 for -0.0351. @param {number} value @param {number} digits */
function terse(value, digits) {
  return number(Number(value.toPrecision(digits))).replace(/^(-?)0\./, "$1.");
}

/** Plotly leaves a gap for null. @param {number[]} values */
function finiteOnly(values) {
  return values.map((value) => (Number.isFinite(value) ? value : null));
}

/** @param {string[]} texts @param {number[]} values */
function finiteTexts(texts, values) {
  return texts.map((text, index) => (Number.isFinite(values[index]) ? text : ""));
}

/** @param {any} trace @param {number[]} values @param {string[]} texts @param {Record<string, string>} colours */
function fillBars(trace, values, texts, colours) {
  const y = finiteOnly(values);
  Object.assign(trace, { y, text: finiteTexts(texts, values), width: values.length === 1 ? 0.45 : undefined });
  trace.marker = { color: values.map((value) => (value < 0 ? colours.negative : colours.positive)) };
}

/** @param {any} trace @param {number[]} values @param {string[]} texts @param {number} peak @param {number} columns */
function fillHeatmap(trace, values, texts, peak, columns) {
  const gap = values.length <= MOST_SPACED_CELLS ? 1 : 0;
  const z = values.length ? inRows(finiteOnly(values), columns) : [[null]];
  Object.assign(trace, { z, zmin: -peak, zmax: peak, xgap: gap, ygap: gap });
  trace.colorbar.dtick = firstDigitOf(peak); // Left to itself, Plotly often labels nothing but 0.
  if (texts.length) {
    Object.assign(trace, { text: inRows(finiteTexts(texts, values), columns), texttemplate: "%{text}" });
    if (columns > MOST_ROOMY_COLUMNS) trace.textfont.size = CROWDED_FONT_SIZE;
  }
}

/** 0.09 for 0.0987. @param {number} size */
function firstDigitOf(size) {
  return Number(size.toExponential().replace(/\.\d*/, ""));
}

/** Those that are not finite. @param {number[]} values @param {number} columns */
function badCells(values, columns) {
  const bad = [...values.keys()].filter((index) => !Number.isFinite(values[index]));
  return bad.map((index) => ({ x: index % columns, y: Math.floor(index / columns), value: values[index] }));
}

/**
 * For more such cells than can be crossed out.
 * @param {number[]} values @param {number} columns @param {string} axis @param {Record<string, string>} colours
 */
function badRegions(values, columns, axis, colours) {
  return {
    type: "heatmap",
    z: inRows(values.map((value) => (Number.isFinite(value) ? null : 1)), columns),
    colorscale: [[0, colours.alarm], [1, colours.alarm]],
    opacity: 0.7,
    showscale: false,
    hoverongaps: false,
    hovertemplate: "NaN or ∞<extra></extra>",
    xaxis: `x${axis}`,
    yaxis: `y${axis}`,
  };
}

/** @param {{x: number, y: number}} cell @param {string} axis @param {Record<string, string>} colours */
function tintedCell({ x, y }, axis, colours) {
  const corners = { x0: x - 0.5, x1: x + 0.5, y0: y - 0.5, y1: y + 0.5 };
  const look = { fillcolor: colours["alarm-fill"], line: { color: colours.panel, width: 1 } };
  return { type: "rect", layer: "below", xref: `x${axis}`, yref: `y${axis}`, ...corners, ...look };
}
