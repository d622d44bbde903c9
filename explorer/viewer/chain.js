// The inspector for a leaf: the whole chain from the loss, and what became of its gradient.
import { card, emptyCard, further, someCards, strikingElement } from "./cards.js";
import { button, h, prose } from "./dom.js";
import { equationLine, indexText } from "./notation.js";
import { sumOf } from "./formulas.js";
import { mainRoute, pathsTo, sendersOf } from "./paths.js";
import { normText, number, tensor, valuesOf } from "./tensors.js";
import { graphRules, isWhole, workedNode } from "./worked.js";

/** @import { Picker } from "./cards.js" */
/** @import { Bundle, Passed, Trail } from "./paths.js" */
/** @import { Store } from "./store.js" */
/** @import { Tensor } from "./tensors.js" */
/** @import { Leaf } from "./types.js" */

const CHAIN_END = 7; // Of a longer chain, this many links are shown at each end.

/** @param {Store} store @param {Leaf} leaf @param {?number} node Null if it is not in this graph. @param {Picker} picker */
export function aboutLeaf(store, leaf, node, { pick, choose }) {
  const { page } = store;
  const frames = leaf.frames.filter(({ stop }) => stop === store.passStop);
  const before = tensor(page, frames[0]?.tensors[0] ?? -1);
  const after = tensor(page, frames.at(-1)?.tensors[2] ?? -1);
  const elsewhere = leaf.frames.length > 0 && frames.length === 0;
  const why = elsewhere
    ? ["This pass's loss does not depend on it."]
    : [h("b", {}, ".grad is None. "), ...prose(frames.at(-1)?.why || leaf.why)];
  const whyNone = !after && h("p.why", {}, ...why);
  const now = node === null ? null : store.value(node);
  const value = card(
    store,
    "",
    now?.rows ? "value" : "value at its first pass",
    now?.rows ? now : tensor(page, leaf.value),
  );
  if (node === null) return [whyNone, h("div.cards", {}, value)];

  const reached = store.hasFired(node) || store.fired === store.pass?.firings.length;
  const gradient = reached ? store.received(node) : null;
  const name = `∂${graphRules(store).loss}/∂${leaf.name}`;
  const absence = reached ? "not computed in this pass" : "has not arrived yet";
  const chosen = pick && pick.element < (gradient?.size ?? 0) ? pick.element : null;
  const picked = gradient && isWhole(gradient) ? chosen ?? strikingElement(store, gradient) : null;
  const open = store.inspecting || Boolean(store.filled); // Following the paths can take a while.
  const paths = open && gradient && picked !== null
    ? pathsTo(store, node, picked, valuesOf(page, gradient)[picked])
    : "its gradient was not kept whole";
  const onpick = (/** @type {number} */ element) => choose({ slot: 0, element });
  const picking = typeof paths !== "string" && (gradient?.size ?? 0) > 1 ? { picked, onpick } : {};
  const shares = sendersOf(store)[node];
  const arrived = shares.length > 1 ? shares.filter(({ user }) => store.hasFired(user)) : [];
  return [
    open && gradient &&
    (typeof paths === "string" ? routeView(store, node, paths) : pathsView(store, name, gradient, picked ?? 0, paths)),
    whyNone,
    h(
      "div.cards",
      {},
      gradient ? card(store, name, "", gradient, picking) : emptyCard(name, "", absence),
      value,
      reached && frames.length > 0 && further(card(store, ".grad", "after this pass", after)),
      frames.length > 0 && further(card(store, ".grad", "before it", before)),
      ...someCards(arrived, ({ user, slot }, index) => {
        const from = `from ${store.fact(user).title}`;
        return further(card(store, `share ${index + 1}`, from, store.sent(user, slot), { node: user }));
      }),
    ),
  ];
}

/** @param {number} count */
function countText(count) {
  if (count === Infinity) return "countless";
  // The first call of toLocaleString would take half of a click's time.
  return count < 1e9 ? `${count}`.replace(/\B(?=(\d{3})+$)/g, ",") : number(count);
}

/** @param {Store} store @param {string} name @param {Tensor} gradient @param {number} element @param {Bundle} paths */
function pathsView(store, name, gradient, element, { count, total, magnitude, largest }) {
  const measured = number(valuesOf(store.page, gradient)[element]);
  const how = count > 1 ? `the sum over ${countText(count)} paths` : "the product of the slopes";
  const written = count > largest.length ? largest.slice(0, -1) : largest; // The rest take a row too.
  const others = count - written.length;
  const difference = total - sumOf(written.map(({ product }) => product));
  const rest = number(Math.abs(difference) < 1e-12 * magnitude ? 0 : difference);
  return h(
    "div.rule",
    {},
    equationLine([name + indexText(gradient.shape, element), count ? how : measured, measured], "=", true),
    count === 0 && h("p.muted", {}, "No path leads from the loss to this element."),
    ...written.map((trail, index) => pathRow(store, trail, index > 0)),
    others > 0 && h("p.muted", {}, `+ ${countText(others)} smaller, together ${rest}`),
  );
}

/** @param {Store} store @param {Trail} path @param {boolean} added */
function pathRow(store, path, added) {
  /** @type {Trail[]} */
  const factors = [];
  for (let trail = path.rest; trail?.rest; trail = trail.rest) {
    const onlyMoves = trail.slope === 1 && !workedNode(store, trail.node).rule.forward;
    if (!onlyMoves) factors.push(trail);
  }
  const slopeLink = (/** @type {Trail} */ { node, element, slope }) =>
    chainLink(store, number(slope), node, indexText(store.received(node)?.shape ?? [], element));
  const skipped = (/** @type {Trail[]} */ middle) =>
    plainLink(number(middle.reduce((product, { slope }) => product * slope, 1)), `${middle.length} more`);
  const seed = path.slope !== 1 || !factors.length ? [plainLink(number(path.slope), "given")] : [];
  const links = [...seed, ...shortChain(factors, slopeLink, skipped)];
  return h(
    "div.path",
    {},
    h("span.plus", {}, added && "+"),
    ...between(links, "·"),
    h("span", {}, `= ${number(path.product)}`),
  );
}

/** Where the paths cannot be worked out: the measured gradient along the way. @param {Store} store @param {number} node @param {string} reason */
function routeView(store, node, reason) {
  const { route, count } = mainRoute(store, node);
  const normLink = (/** @type {Passed} */ { node: passed, result }) => {
    const gradient = result === null ? store.received(passed) : store.receivedByResult(passed)[result];
    return chainLink(store, gradient ? normText(gradient, 3) : "?", passed, "");
  };
  const links = shortChain(route, normLink, (middle) => plainLink("…", `${middle.length} more`));
  const which = count > 1 ? `the strongest of ${countText(count)} routes` : "its only route";
  return h(
    "div.rule",
    {},
    h("p", {}, `The gradient's norm along ${which} from the loss:`),
    h("div.path", {}, ...between(links, "→")),
    h("p.muted", {}, ...prose(`Its paths are not multiplied out, because ${reason}.`)),
  );
}

/** @template T @param {T[]} items @param {(item: T) => HTMLElement} link @param {(middle: T[]) => HTMLElement} skipped */
function shortChain(items, link, skipped) {
  if (items.length <= 2 * CHAIN_END + 1) return items.map(link);
  const middle = items.slice(CHAIN_END, -CHAIN_END);
  return [...items.slice(0, CHAIN_END).map(link), skipped(middle), ...items.slice(-CHAIN_END).map(link)];
}

/** @param {HTMLElement[]} links @param {string} sign */
function between(links, sign) {
  return links.flatMap((link, index) => (index ? [h("span", {}, sign), link] : [link]));
}

/** A long label is cut short, and its index never is. @param {string} figure @param {string} label */
function plainLink(figure, label, index = "") {
  return h("span.factor", {}, h("span", {}, figure), h("small", {}, h("span", {}, label), index));
}

/** A number over the node that it belongs to. @param {Store} store @param {string} figure @param {number} node @param {string} index */
function chainLink(store, figure, node, index) {
  const { label } = store.page.rules.named[graphRules(store).nodes[node]];
  const select = () => store.select(node, true);
  return button(`${figure} at ${store.fact(node).title}`, select, plainLink(figure, label, index));
}
