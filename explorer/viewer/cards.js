// The inspector's tensors, each under its name. In some, an element can be picked with the mouse or the arrow keys.
import { button, clamp, h } from "./dom.js";
import { perLine, tensorView, valuesOf } from "./tensors.js";

/** @import { Store } from "./store.js" */
/** @import { Picking, Tensor } from "./tensors.js" */

/** @typedef {{slot: number, element: number}} Pick One element of one of a node's gradients. */
/** @typedef {{pick: ?Pick, choose: (pick: Pick) => void}} Picker */

const MOST_CARDS = 6;

/**
 * @param {Store} store @param {string} name @param {string} about @param {?Tensor} tensor
 * @param {Picking & {node?: number}} options With `node`, the words about it lead there.
 */
export function card(store, name, about, tensor, { node, ...picking } = {}) {
  const link = node === undefined ? h("span.muted", {}, about) : button(about, () => store.select(node, true));
  const label = h("div.label", { title: `${name} ${about}` }, name && h("b", {}, name), link);
  const element = h("div.card", {}, label, tensorView(store.page, tensor, store.colours, picking));
  if (tensor && picking.onpick) takeArrowKeys(element, `${name} ${about}`, tensor, picking);
  return element;
}

/** @param {string} words Why there is no tensor to show. @param {string} name @param {string} about */
export function emptyCard(name, about, words) {
  const label = h("div.label", {}, name && h("b", {}, name), h("span.muted", {}, about));
  return h("div.card", {}, label, h("div.muted", {}, words));
}

/** For a card that may be left to scroll to. @param {HTMLElement} element */
export function further(element) {
  element.classList.add("further");
  return element;
}

/** Cards are made only for the first few. @template T @param {T[]} items @param {(item: T, index: number) => HTMLElement} make */
export function someCards(items, make) {
  const more = items.length - MOST_CARDS;
  return [...items.slice(0, MOST_CARDS).map(make), more > 0 && h("p.muted", {}, `and ${more} more`)];
}

/** The one to explain until another is picked: one that is not finite, or else the largest. @param {Store} store @param {Tensor} tensor */
export function strikingElement(store, tensor) {
  const sizes = valuesOf(store.page, tensor).map((value) => (Number.isNaN(value) ? Infinity : Math.abs(value)));
  return sizes.indexOf(Math.max(...sizes));
}

/** @param {HTMLElement} element @param {string} name @param {Tensor} tensor @param {Picking} picking */
function takeArrowKeys(element, name, tensor, { picked, onpick }) {
  const { size } = tensor;
  const columns = perLine(tensor);
  /** @type {Record<string, number>} */
  const moves = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns, Home: -size, End: size };
  element.tabIndex = 0;
  element.role = "group";
  element.ariaLabel = `${name}. Pick an element with the arrow keys`;
  element.classList.toggle("picking", typeof picked === "number");
  for (const cell of element.querySelectorAll(".tensor button")) cell.setAttribute("tabindex", "-1");
  element.addEventListener("keydown", (event) => {
    if (!(event.key in moves)) return;
    event.preventDefault();
    event.stopPropagation(); // The timeline has the same keys.
    onpick?.(typeof picked === "number" ? clamp(picked + moves[event.key], 0, size - 1) : 0);
  });
}
