// The inspector's card for a repeat: how the gradient's norm changes from round to round.
import { carried } from "./boxes.js";
import { h, svg } from "./dom.js";
import { number } from "./tensors.js";
/** @import { Store } from "./store.js" */
/** @import { View } from "./types.js" */

/** @param {Store} store @param {number} group */
export function repeatsCard(store, group) {
  const norms = acrossRepeats(store, group);
  // No edge enters the repeat that holds the loss, and an edge may carry no gradient.
  const known = [...norms.keys()].filter((index) => !Number.isNaN(norms[index]));
  if (!known.length) return null;
  const [first, last] = [known[0], known[known.length - 1]].map((index) => normAt(norms, index));
  const zeros = norms.filter((norm) => norm === 0).length;
  const spark = svg(
    "svg",
    { class: "wide-spark", viewBox: "-3 -3 206 56" },
    svg("path", { class: "axes", d: "M0,0V50H200" }),
    svg("path", { class: "spark", d: sparkline(norms, 200, 50) }),
  );
  return h(
    "div.card",
    {},
    h("div.label.muted", {}, "norm into each repeat (log scale)"),
    spark,
    h("p", {}, `from ${first} to ${last}`, zeros > 0 && `; ${zeros} get exactly 0`),
  );
}

/** @param {number[]} norms @param {number} index */
function normAt(norms, index) {
  const which = { 0: "the first", [norms.length - 1]: "the last" }[index] ?? `repeat ${index + 1}`;
  return `${number(norms[index])} in ${which}`;
}

/** The gradient that enters each round of a repeat. @param {Store} store @param {number} group */
function acrossRepeats(store, group) {
  const view = /** @type {View} */ (store.view);
  return view.groups[group].repeats.map((links) => carried(store, links.map((link) => view.links[link]))?.norm ?? NaN);
}

/**
 * A path through norms on a log scale, with a break where one is zero or missing.
 * @param {number[]} norms @param {number} width @param {number} height
 */
function sparkline(norms, width, height) {
  const logs = norms.map(Math.log10);
  const known = logs.filter(Number.isFinite);
  const high = known.reduce((a, b) => Math.max(a, b), -Infinity);
  const low = known.reduce((a, b) => Math.min(a, b), high - 1);
  const steps = logs.map((log, index) => {
    if (!Number.isFinite(log)) return "";
    const x = (index * width) / (logs.length - 1);
    const y = ((high - log) / (high - low)) * height;
    return `${Number.isFinite(logs[index - 1]) ? "L" : "M"}${x.toFixed(1)},${y.toFixed(1)}h0`;
  });
  return steps.join("");
}
