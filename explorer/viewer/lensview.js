// What a lens adds to the page: its picker, its caption, its mark on each box, and its lines in the inspector.
import { passAt } from "./clock.js";
import { button, h, prose, show, svg } from "./dom.js";
import { nodesIn } from "./geometry.js";
import { amountsAt, amountText, combined, depthOf, nearestStop, notesAt, PLAIN_LENS, presentNow } from "./lenses.js";

/** @import { Store } from "./store.js" */
/** @import { Amount, Lens, View } from "./types.js" */

const TINT = { faintest: 0.08, deepest: 0.5 };
const PILL = { height: 14, pitch: 6.7, padding: 5, inset: 22 }; // It leaves room for a group's toggle.
const MOST_NOTES = 3;

/** @param {Store} store */
export function lensPicker(store) {
  let clicked = false;
  const picker = h("select.lens-picker", {
    "aria-label": "Lens",
    title: "What the graph shows",
    onpointerdown: () => (clicked = true),
    onkeydown: () => (clicked = false),
    onchange: () => {
      store.chooseLens(picker.value);
      if (clicked) picker.blur(); // Or the arrow keys would change the lens, and not step.
    },
  });
  store.watch(() => [JSON.stringify(store.page.lenses.map(({ key, title }) => [key, title]))], () => {
    const choices = [{ key: PLAIN_LENS, title: "Gradient" }, ...store.page.lenses];
    show(picker, choices.map(({ key, title }) => h("option", { value: key }, title)));
    picker.hidden = choices.length === 1;
  });
  store.watch(() => [store.page, store.lensKey], () => (picker.value = store.lensKey));
  return picker;
}

/** The line above the graph. @param {Store} store */
export function lensCaption(store) {
  const total = h("b");
  const words = h("span");
  const element = h("p.lens-caption", {}, total, words);
  store.watch(() => [store.lens, store.lensPass, store.passStop], () => {
    const { lens, lensPass } = store;
    element.hidden = !lens;
    show(words, lensPass ? prose(lensPass.caption) : lens ? absenceOf(store, lens) : []);
  });
  store.watch(() => [store.lensPass, store.fired, store.computed], () => {
    const { lens, lensPass } = store;
    const now = combined(store, presentNow(store, lensPass?.amounts ?? []));
    show(total, [lensPass && lens?.scale?.total && `${amountText(store, now)} ${lens.scale.total}`]);
  });
  return element;
}

/** @param {Store} store @param {Lens} lens */
export function absenceOf(store, lens) {
  const stop = nearestStop(lens.passes, store.passStop);
  const pass = passAt(store.page, stop);
  const go = () => store.go(stop, lens.beforeBackward ? 0 : Infinity, { playing: false });
  return [...prose(lens.absent), " ", pass && button(`Go to pass ${pass.number.toLocaleString("en")}`, go)];
}

/** For the inspector. @param {Store} store @param {?number} part */
export function lensLines(store, part) {
  const { lens, lensPass } = store;
  if (!lens || !lensPass || part === null) return [];
  const nodes = nodesIn(/** @type {View} */ (store.view), part);
  const amounts = amountsAt(store, nodes);
  const notes = notesAt(store, nodes).filter(({ text, outline }) => text && (part >= 0 || outline));
  const texts = [...new Set(notes.map(({ text }) => text))].slice(0, MOST_NOTES);
  if (amounts.length) {
    texts.unshift(`${amountText(store, combined(store, amounts))} · ${lens.scale?.label}`);
  }
  if (lensPass.gradients) texts.unshift(lensPass.caption);
  return texts.map((text) => h("p.lens-line", {}, h("b", {}, `${lens.title}: `), ...prose(text)));
}

/** The tint and the label of one closed box. Without an amount they are not in the page. */
export class Tint {
  /** @param {Store} store @param {SVGRectElement} body */
  constructor(store, body) {
    this.store = store;
    this.body = body;
    /** @type {Amount[]} */
    this.amounts = [];
    /** @type {?SVGElement} */
    this.element = null;
    this.shown = "";
  }

  /** @param {number} largest Among the boxes on show. */
  light(largest) {
    const { store, body } = this;
    const present = presentNow(store, this.amounts);
    const amount = combined(store, present);
    const shown = present.length ? `${store.lensKey} ${amount} ${largest}` : "";
    if (shown === this.shown) return;
    this.shown = shown;
    this.element?.remove();
    if (!shown) return;
    const [width, height, rx] = ["width", "height", "rx"].map((name) => Number(body.getAttribute(name)));
    const opacity = amount && TINT.faintest + (TINT.deepest - TINT.faintest) * depthOf(store, amount, largest);
    const wash = svg("rect", { class: "wash", width, height, rx, opacity });
    this.element = svg("g", { class: "tint" }, wash, amountPill(amountText(store, amount), width));
    body.after(/** @type {SVGElement} */ (this.element));
  }
}

/** On a box's top edge, at the right. @param {string} text @param {number} boxWidth */
function amountPill(text, boxWidth) {
  const width = PILL.pitch * text.length + 2 * PILL.padding;
  const x = Math.max(boxWidth - PILL.inset - width, 0);
  const backing = svg("rect", { x, y: 3 - PILL.height, width, height: PILL.height, rx: PILL.height / 2 });
  return svg("g", { class: "amount" }, backing, svg("text", { x: x + width / 2, y: 0 }, text));
}
