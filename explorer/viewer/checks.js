// A custom backward's verdict, with its gradient beside that of finite differences.
import { h } from "./dom.js";

/** @import { Store } from "./store.js" */
/** @import { ComparedElement } from "./types.js" */

/** @param {Store} store @param {number} node */
export function backwardCheck(store, node) {
  const { op, place } = store.fact(node);
  const check = store.page.checks.find((check) => check.op === op && check.place === place);
  if (!check) return null;
  const { tone, label, why, elements, footnote } = check;
  return h(
    `div.backward-check.${tone}`,
    {},
    h("p", {}, h("b", {}, label), " ", h("span.muted", {}, why || footnote)),
    elements.length > 0 && comparedTable(elements),
  );
}

/** @param {ComparedElement[]} elements */
function comparedTable(elements) {
  const headings = ["at", "backward gives", "finite differences give"].map((text) => h("th", { scope: "col" }, text));
  const rows = elements.map(({ name, value, gradients, bars, agrees }) =>
    h(
      "tr",
      {},
      h("th.code", { scope: "row" }, `${name} = ${value}`),
      comparedCell(gradients[0], bars[0], agrees ? "=" : "≠"),
      comparedCell(gradients[1], bars[1], ""),
    )
  );
  return h("table", {}, h("thead", {}, h("tr", {}, ...headings)), h("tbody", {}, ...rows));
}

/** @param {string} text @param {number} share @param {string} sign */
function comparedCell(text, share, sign) {
  const bar = h("i");
  bar.style.width = `${Math.abs(share) * 50}%`;
  bar.style.marginLeft = `${50 + Math.min(share, 0) * 50}%`;
  const parts = [h("span.amount", {}, text), h("span.scale", {}, bar), h("b", {}, sign)];
  return h(sign === "≠" ? "td.off" : "td", {}, h("div", {}, ...parts));
}
