// Makes room in the inspector, one measure after another, until the selected node's numbers are in view.

/** @import { Store } from "./store.js" */

/** Each is a class of the side column, in room.css. */
const MEASURES = ["tight", "crowded", "shrunk", "alone"];

/** @param {Store} store @param {HTMLElement} side @param {HTMLElement} inspector @param {() => boolean} isStacked */
export function keepRoom(store, side, inspector, isStacked) {
  const tighten = () => {
    for (const measure of measuresAllowed(store)) {
      if (isStacked() || numbersAreInView(inspector)) return;
      side.classList.add(measure);
    }
  };
  const refit = () => {
    side.classList.remove(...MEASURES);
    tighten();
  };
  const subject = () => [store.inspected, store.inspecting, store.finding, store.lens];
  const moment = () => [store.pass, store.fired, store.computed, store.playing];
  store.watch(() => [...subject(), ...moment(), store.filled], refit);
  new ResizeObserver(refit).observe(side);
  inspector.addEventListener("picked", tighten); // No measure is undone, which would move the cards under the pointer.
}

/** "crowded" hides the chart, which may be about the same leaf, or show a finding or a lens. @param {Store} store */
function measuresAllowed(store) {
  const { inspected, inspecting, playing, filled, finding, lens } = store;
  if (!inspecting || playing || filled || inspected === null) return [];
  if (finding || lens?.tab) return ["tight", "shrunk"];
  const isOperation = inspected >= 0 && store.fact(inspected).leaf < 0;
  return isOperation ? MEASURES : ["tight", "shrunk", "crowded"];
}

/** @param {HTMLElement} inspector */
function numbersAreInView(inspector) {
  const { bottom } = inspector.getBoundingClientRect();
  const cards = [...inspector.querySelectorAll(".card:not(.further)")];
  return cards.every((card) => card.getBoundingClientRect().bottom <= bottom);
}
