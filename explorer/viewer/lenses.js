// Reads a lens (draw/data/lens_data.py): what it has for a pass, for some nodes, and at this moment.
import { clamp } from "./dom.js";
import { number } from "./tensors.js";

/** @import { Store } from "./store.js" */
/** @import { Amount, LensPass, Note, OtherGradients, Page, PassStop } from "./types.js" */

export const PLAIN_LENS = "gradient";
export const LENS_TAB = "lens";
const BYTE_UNITS = ["B", "kB", "MB", "GB", "TB"];

/** @type {WeakMap<object, Map<number, any>>} */
const rowsByNode = new WeakMap();

/** @template {{node: number}} T @param {T[]} rows @param {number[]} nodes @returns {T[]} */
export function rowsAt(rows, nodes) {
  if (!rowsByNode.has(rows)) rowsByNode.set(rows, new Map(rows.map((row) => [row.node, row])));
  return nodes.map((node) => rowsByNode.get(rows)?.get(node)).filter(Boolean);
}

/** @param {Page} page */
export function openingLens({ lenses }) {
  return lenses.find(({ opening }) => opening)?.key ?? PLAIN_LENS;
}

/** @param {Page} page @param {string} key */
export function hasLens({ lenses }, key) {
  return key === PLAIN_LENS || lenses.some((lens) => lens.key === key);
}

/** @type {WeakMap<OtherGradients, WeakMap<PassStop, PassStop>>} */
const redrawnPasses = new WeakMap();

/** The same pass with other gradients. It is made once, so that it can be watched. @param {PassStop} pass @param {OtherGradients} other */
export function withGradients(pass, other) {
  const made = redrawnPasses.get(other) ?? new WeakMap();
  redrawnPasses.set(other, made);
  if (!made.has(pass)) {
    const withinPass = (/** @type {number} */ id = -1) => (id < 0 ? id : id - pass.firstTensor);
    const firings = pass.firings.map(({ node, incoming, outgoing }) => {
      const [given] = rowsAt(other.firings, [node]);
      return {
        node,
        incoming: incoming.map((_, slot) => withinPass(given?.incoming[slot])),
        outgoing: outgoing.map((_, slot) => withinPass(given?.outgoing[slot])),
      };
    });
    made.set(pass, { ...pass, firings, sizeRange: other.sizeRange, tainted: [] });
  }
  return /** @type {PassStop} */ (made.get(pass));
}

/** @param {Store} store @param {number[]} nodes @returns {Note[]} */
export function notesAt({ lensPass }, nodes) {
  return lensPass ? rowsAt(lensPass.notes, nodes) : [];
}

/** @param {Store} store @param {number[]} nodes @returns {Amount[]} */
export function amountsAt({ lensPass }, nodes) {
  return lensPass ? rowsAt(lensPass.amounts, nodes) : [];
}

/** What has been made of them, and not yet freed. @param {Store} store @param {Amount[]} amounts */
export function presentNow(store, amounts) {
  return amounts.filter(({ node }) => store.hasComputed(node)).flatMap((amount) => {
    if (!amount.freed || !store.hasFired(amount.node)) return [amount];
    const value = (amount.value ?? Infinity) - amount.freed;
    return value > 0 ? [{ ...amount, value }] : [];
  });
}

/** @param {Store} store @param {Amount[]} amounts */
export function combined({ lens }, amounts) {
  const values = amounts.map(({ value }) => value ?? Infinity);
  return values.reduce((all, value) => (lens?.scale?.combine === "sum" ? all + value : Math.max(all, value)), 0);
}

/** How deep an amount's tint is, from 0 to 1. @param {Store} store @param {number} amount @param {number} largest */
export function depthOf({ lens }, amount, largest) {
  if (!amount || amount === Infinity) return Math.sign(amount);
  if (!lens?.scale?.logRange) return amount / largest;
  const [low, high] = lens.scale.logRange;
  return clamp((Math.log10(amount) - low) / (high - low), 0, 1);
}

/** @param {Store} store @param {number} amount */
export function amountText({ lens }, amount) {
  return lens?.scale?.unit === "bytes" ? bytesText(amount) : number(amount, 2);
}

/** A test holds it to `byte_size` in analysis/words.py. @param {number} count */
export function bytesText(count) {
  let power = 0;
  while (count >= 999.5 * 1000 ** power && power < BYTE_UNITS.length - 1) power++;
  return `${number(count / 1000 ** power, 3)} ${BYTE_UNITS[power]}`;
}

/** Of the stops that a lens has, the nearest. @param {LensPass[]} passes @param {number} stop */
export function nearestStop(passes, stop) {
  const stops = passes.flatMap(({ stops }) => stops);
  return stops.sort((a, b) => Math.abs(a - stop) - Math.abs(b - stop))[0];
}
