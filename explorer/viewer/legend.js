// The key under the graph. It lists only what is on show.
import { h } from "./dom.js";

/** @import { Store } from "./store.js" */

const LEGEND = [
  { name: "gradient", text: "gradient, beside the value", selector: ".figures" },
  { name: "flow", text: "its ‖norm‖", selector: "[data-state=flow]" },
  { text: "grey row: ∇ at its output", selector: ".box:not(.idle) .name:not(.leaf-name)" },
  { text: "max: of several edges", selector: ".edge-number.largest" },
  { name: "zero", text: "zero", selector: "[data-state=zero]" },
  { name: "none", text: "no gradient", selector: "[data-state=none]" },
  { name: "bad", text: "NaN or ∞", selector: "[data-state=bad]" },
  { name: "cut", text: "cut", selector: "[data-state=cut]" },
  { name: "leaf", text: "leaf", selector: ".box.leaf" },
  { name: "constant", text: "needs no gradient", selector: ".box.constant" },
  { name: "second", text: "second-order", selector: ".box.second" },
  { name: "idle", text: "did not run", selector: ".box.idle" },
];

/** @param {Store} store */
function lensKeys({ lens, lensPass }) {
  if (!lens || !lensPass) return [];
  const outlines = lens.outlines.map(([name, text]) => ({ name, text, selector: `[data-outline=${name}]` }));
  const tint = lens.scale && lensPass.amounts.length
    ? [{ name: "tint", text: lens.scale.label, selector: ".box" }]
    : [];
  return [...tint, ...outlines];
}

/** @param {Store} store @param {SVGGElement} scene */
export function legendKeys(store, scene) {
  const present = [...lensKeys(store), ...LEGEND].filter(({ selector }) => scene.querySelector(selector));
  return present.map(({ name, text }) => h("span", {}, name && h(`i.key-${name}`), text));
}
