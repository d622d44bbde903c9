// The graph as an indented text tree, with each node's value and gradient.
import { h, scrollWithin, show } from "./dom.js";
import { normText, number, tensor, valuesOf } from "./tensors.js";

/** @import { Store } from "./store.js" */
/** @import { Tensor } from "./tensors.js" */
/** @import { Leaf, Page, TreeRow } from "./types.js" */

const MOST_LISTED = 5;

/** @param {Store} store */
export function treeView(store) {
  const element = h("div.tree");
  let visible = false;

  const light = () => {
    if (!visible) return;
    const ended = store.computing === undefined && store.fired === store.pass?.firings.length;
    for (const row of element.querySelectorAll(".row")) {
      const node = Number(row.dataset.node);
      row.classList.toggle("selected", node === store.selected);
      row.classList.toggle("lit", node === store.active);
      row.querySelector(".tree-value")?.toggleAttribute("hidden", !store.hasComputed(node));
      row.querySelector(".tree-gradient")?.toggleAttribute("hidden", !(ended || store.hasFired(node)));
    }
  };
  const scroll = () => {
    const row = visible && element.querySelector(`[data-node="${store.active ?? store.selected}"]`);
    if (!row) return;
    scrollWithin(element, row);
    scrollAcross(element, row.querySelector("b"));
  };
  const draw = () => {
    if (!visible || !store.graph) return;
    show(element, [...store.graph.tree.map((row) => treeRow(store, row)), h("p.muted", {}, store.graph.treeNote)]);
    light();
  };
  /** @param {boolean} on */
  const setVisible = (on) => {
    visible = on;
    draw();
    scroll();
  };

  store.watch(() => [store.pass], draw);
  store.watch(() => [store.selected, store.active, store.computed, store.fired], light);
  store.watch(() => [store.selected, store.active], scroll);
  return { element, show: setVisible };
}

/** A deep row's name starts far to the right. @param {HTMLElement} tree @param {HTMLElement} name */
function scrollAcross(tree, name) {
  const left = name.getBoundingClientRect().left - tree.getBoundingClientRect().left;
  if (left < 0 || left > tree.clientWidth / 2) tree.scrollLeft += left - tree.clientWidth / 4;
}

/** @param {Store} store @param {TreeRow} row */
function treeRow(store, { prefix, node, again }) {
  const { op, name, leaf, kind } = store.fact(node);
  const about = store.page.leaves[leaf];
  return h(
    `button.row.${kind}`,
    { type: "button", "data-node": node, onclick: () => store.select(node) },
    h("span.muted", {}, prefix),
    h("b", {}, op),
    `  ${name}`,
    again && h("span.muted", {}, "  (see above)"),
    ...(again || leaf >= 0 ? [] : treeResults(store, node)),
    about && treeLeafLine(store, prefix, node, about),
  );
}

/** @param {Store} store @param {number} node */
function treeResults(store, node) {
  const value = store.value(node);
  const gradients = store.receivedByResult(node);
  const tone = gradients.some((gradient) => gradient?.bad) ? "alarm" : "muted";
  return [
    value?.measured && h("span.tree-value.muted", {}, `  value ${treeBrief(store.page, value)}`),
    gradients.some(Boolean) && h(`span.tree-gradient.${tone}`, {}, `  ← ${treeNorms(gradients)}`),
  ];
}

/** One for each of a node's results. @param {(?Tensor)[]} gradients */
function treeNorms(gradients) {
  const norms = gradients.slice(0, MOST_LISTED).map((gradient) => (gradient ? normText(gradient, 3) : "None"));
  const more = gradients.length - norms.length;
  return norms.join(", ") + (more ? ` and ${more} more` : "");
}

/** @param {Store} store @param {string} prefix @param {number} node @param {Leaf} leaf */
function treeLeafLine(store, prefix, node, leaf) {
  const { page } = store;
  const ofLens = Boolean(store.lensPass?.gradients); // Such a gradient is in no .grad.
  const frame = leaf.frames.findLast(({ stop }) => stop === store.passStop);
  const grad = ofLens ? store.received(node) : tensor(page, frame?.result ?? -1);
  const value = store.value(node);
  const which = value ? "value" : "value at its first pass";
  return h(
    "div",
    {},
    h("span.muted", {}, `${prefix.replace("├", "│").replace("└", " ")}  ${which} `),
    treeBrief(page, value ?? tensor(page, leaf.value)),
    h("span.tree-gradient", {}, h("span.muted", {}, ofLens ? "  ← " : "  grad "), treeBrief(page, grad)),
  );
}

/** @param {Page} page @param {?Tensor} summary */
function treeBrief(page, summary) {
  if (!summary) return "None";
  if (!summary.measured) return "not measured";
  if (summary.size > MOST_LISTED || summary.rows * summary.columns < summary.size) return `norm ${normText(summary)}`;
  return `[${valuesOf(page, summary).map((value) => number(value, 3)).join(", ")}]`;
}
