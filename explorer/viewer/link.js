// Keeps the viewer and the address bar in step. A new moment replaces the last, so stepping adds nothing to the history.
import { h } from "./dom.js";
import { complaint, MOMENT_KEYS, momentOf, restore, TIME } from "./moments.js";

/** @import { Linked, Moment } from "./moments.js" */

/**
 * @typedef {object} Home Where a viewer lives.
 * @property {string} id Of its run. An entry of the history is marked with it, so that no other run takes its moment.
 * @property {Moment} start For an address that has no moment.
 * @property {() => boolean} isCurrent False once the address has moved on to another page.
 * @property {(moment: Moment) => void} report Told of each moment that the address gets.
 */

const SETTLING = 350; // Milliseconds.

/** @param {Linked} viewer @param {HTMLElement} root @param {Home} home @param {AbortSignal} gone */
export function followLink(viewer, root, home, gone) {
  const { store } = viewer;
  const notices = h("div.findings", { role: "status" });
  root.querySelector("header")?.append(notices);
  /** @type {Moment} */
  let written = {};
  let restoring = false;
  let timer = 0;
  let tab = store.tab;

  /** @param {Moment} moment */
  const write = (moment) => {
    if (!home.isCurrent()) return;
    replaceAddress(moment, home.id);
    home.report(moment);
  };
  const read = () => {
    const given = momentInAddress();
    const isOwn = home.isCurrent() && (history.state?.run ?? home.id) === home.id;
    const asked = isOwn && Object.keys(given).length ? given : home.start;
    clearTimeout(timer);
    restoring = true;
    const bad = restore(viewer, asked);
    restoring = false;
    written = momentOf(viewer);
    tab = store.tab;
    notices.replaceChildren(...bad.map((key) => h("p.notice", {}, complaint(key, asked[key]))));
    const good = Object.fromEntries(Object.entries(isOwn ? given : {}).filter(([key]) => !bad.includes(key)));
    // For a moment past the end, the address takes the one on show.
    return isOwn && bad.includes("at") && TIME.test(asked.at) ? { ...good, at: written.at } : good;
  };
  const settle = () => {
    const moment = momentOf(viewer);
    if (JSON.stringify(moment) === JSON.stringify(written)) return;
    written = moment;
    write(moment);
  };
  /** A control beside the viewer may carry the moment on, or leave the page. @param {PointerEvent} event */
  const settleIfLeaving = (event) => root.contains(/** @type {Node} */ (event.target)) || settle();

  const kept = read();
  if (JSON.stringify(kept) !== JSON.stringify(momentInAddress())) write(kept);
  else if (home.isCurrent()) replaceAddress(kept, home.id);
  addEventListener("popstate", () => home.isCurrent() && write(read()), { signal: gone });
  addEventListener("pointerdown", settleIfLeaving, { signal: gone, capture: true });
  gone.addEventListener("abort", () => clearTimeout(timer));
  store.listeners.push(() => {
    clearTimeout(timer);
    if (restoring) return;
    if (tab !== store.tab) settle(); // At once: the server may have to fill that tab.
    else if (!store.playing) timer = setTimeout(settle, SETTLING);
    tab = store.tab;
  });
}

/** Whether the address is about `subject`, whatever its moment. @param {Record<string, string>} subject */
export function addressIsAbout(subject) {
  const now = Object.fromEntries(new URLSearchParams(location.search));
  const hidden = [...MOMENT_KEYS, "embed", "embed_options"]; // Streamlit keeps the last two to itself.
  return Object.keys({ ...now, ...subject }).every((key) => hidden.includes(key) || now[key] === subject[key]);
}

/** @returns {Moment} */
function momentInAddress() {
  const query = [...new URLSearchParams(location.search)];
  return Object.fromEntries(query.filter(([key, word]) => word && MOMENT_KEYS.includes(key)));
}

/** @param {Moment} moment @param {string} run */
function replaceAddress(moment, run) {
  if (location.protocol === "about:") return; // A notebook's frame has no address.
  const address = new URL(location.href);
  if (JSON.stringify(moment) !== JSON.stringify(momentInAddress())) {
    for (const key of MOMENT_KEYS) address.searchParams.delete(key);
    for (const [key, word] of Object.entries(moment)) address.searchParams.set(key, word);
  }
  history.replaceState({ run }, "", address);
}
