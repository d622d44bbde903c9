// All the leaves in a group. Its box has room for only some.
import { button, h } from "./dom.js";
import { arrival } from "./figures.js";
import { normText } from "./tensors.js";

/** @import { Store } from "./store.js" */

/** The last made comes first, as in the graph. @param {Store} store @param {number[]} nodes */
export function parametersCard(store, nodes) {
  const leaves = nodes.filter((node) => store.fact(node).leaf >= 0).sort((a, b) => b - a);
  const rows = leaves.map((node) => {
    const { gradient, tick } = arrival(store, node);
    const norm = gradient?.measured && tick <= store.fired && `∇ ‖${normText(gradient, 3)}‖`;
    return h("div.code", {}, button(store.fact(node).name, () => store.select(node, true)), h("span", {}, norm));
  });
  const label = h("div.label.muted", {}, rows.length === 1 ? "its parameter" : `its ${rows.length} parameters`);
  return rows.length > 0 && h("div.card.users.parameters", {}, label, ...rows);
}
