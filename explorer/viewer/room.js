// Makes room in the inspector, one measure after another, until the selected node's numbers are in view.

/** @import { Store } from "./store.js" */

/** Each is a class of the side column, in room.css. */
const MEASURES = ["tight", "crowded", "shrunk"];

/** @param {Store} store @param {HTMLElement} side @param {HTMLElement} inspector @param {() => boolean} isStacked */
export function keepRoom(store, side, inspector, isStacked) {
  store.watch(() => [store.selected, store.inspecting], () => {
    side.classList.remove(...MEASURES);
    if (isStacked()) return;
    for (const measure of measuresAllowed(store)) {
      if (numbersAreInView(inspector)) return;
      side.classList.add(measure);
    }
  });
  store.watch(() => [store.playing], () => store.playing && side.classList.remove(...MEASURES));
}

/** "crowded" hides the chart, which may be about the same leaf, or show a finding or a lens. @param {Store} store */
function measuresAllowed(store) {
  const { selected, inspecting, playing, finding, lens } = store;
  if (!inspecting || playing || selected === null) return [];
  if (selected < 0) return ["tight"];
  if (finding || lens?.tab) return ["tight", "shrunk"];
  return store.fact(selected).leaf >= 0 ? ["tight", "shrunk", "crowded"] : MEASURES;
}

/** @param {HTMLElement} inspector */
function numbersAreInView(inspector) {
  const { bottom } = inspector.getBoundingClientRect();
  const cards = [...inspector.querySelectorAll(".card:not(.further)")];
  return cards.every((card) => card.getBoundingClientRect().bottom <= bottom);
}
