// Carries the user's moment and selection over to a later version of the same run, in which ids have shifted.
import { firstTickOf, passAt } from "./clock.js";
import { clamp } from "./dom.js";
import { LENS_TAB } from "./lenses.js";

/** @import { Store } from "./store.js" */
/** @import { Page } from "./types.js" */

const LONGEST_CYCLE = 8; // In passes.

/** @param {Page} page */
function passStops({ stops }) {
  return stops.flatMap(({ kind }, stop) => (kind === "pass" ? [stop] : []));
}

/** Where graphs take turns, as in a GAN, the newest pass over this one. @param {Page} page @param {string} [key] */
function newestPass(page, key) {
  const isOver = (/** @type {number} */ stop) => page.graphs[passAt(page, stop)?.graph ?? -1].key === key;
  const recent = passStops(page).slice(-2 * LONGEST_CYCLE);
  const turns = recent.filter((stop, at) => isOver(stop) && !(at && isOver(recent[at - 1])));
  return (turns.length > 1 ? recent.slice(-LONGEST_CYCLE).findLast(isOver) : undefined) ?? recent.at(-1) ?? 0;
}

/** @param {Page} page @param {number} number */
function nearestPass(page, number) {
  const distance = (/** @type {number} */ stop) => Math.abs((passAt(page, stop)?.number ?? 0) - number);
  return passStops(page).reduce((best, stop) => (distance(stop) < distance(best) ? stop : best));
}

/** Whether the user rests at the end of the run. @param {Store} store */
export function isFollowing(store) {
  const reading = store.finding || store.litPlace !== null;
  const atRest = store.isAtRest || store.tick >= store.ticks(store.stop);
  const resting = !store.playing && !reading && atRest;
  return resting && store.stop >= newestPass(store.page, store.graph?.key);
}

/** @typedef {{kind: string, offset: number}} Beside */
/** @type {WeakMap<Store, {page: Page, stop: number, beside: Beside}>} */
const awaited = new WeakMap(); // A version of the run may end between a pass and its step.

/** The user may be at a step or a clearing beside the pass. @param {Store} store @returns {Beside} */
function besidePass(store) {
  const { page, stop, passStop } = store;
  const earlier = awaited.get(store);
  if (earlier?.page === page && earlier.stop === stop) return earlier.beside;
  return { kind: page.stops[stop].kind, offset: stop - passStop };
}

/** @param {Store} store @param {Page} page */
function momentIn(store, page) {
  const { pass } = store;
  if (!pass) return { stop: 0, tick: 0 };
  const findingWent = store.finding && !findingIn(store, page); // As one about the first pass alone may.
  const following = findingWent || isFollowing(store);
  const anchor = following ? newestPass(page, store.graph?.key) : nearestPass(page, pass.number);
  const beside = besidePass(store);
  const wanted = clamp(anchor + beside.offset, 0, page.stops.length - 1);
  const stop = page.stops[wanted].kind === beside.kind ? wanted : anchor;
  if (following) awaited.set(store, { page, stop, beside });
  const ticks = passAt(page, stop)?.firings.length ?? 0;
  const midway = store.tick < store.ticks(store.stop);
  return { stop, tick: midway ? clamp(store.tick, firstTickOf(page, stop), ticks) : ticks };
}

/** @param {Store} store @param {Page} page */
function leafIn({ leaf, page: before }, page) {
  const name = leaf === null ? null : before.leaves[leaf].name;
  const named = page.leafOrder.filter((id) => page.leaves[id].name === name);
  return named.find((id) => id === leaf) ?? named[0] ?? page.mainLeaf ?? page.leafOrder[0] ?? null;
}

/** @param {Store} store @param {Page} page */
function findingIn({ finding }, page) {
  return page.findings.find(({ kind, place }) => kind === finding?.kind && place === finding.place) ?? null;
}

/** @param {Page} page @param {string} tab */
export function hasTab({ training, tabs }, tab) {
  return ["gradient", "overview", LENS_TAB, training && "training", ...tabs.map(({ key }) => key)].includes(tab);
}

/** @param {Page} page */
function findingsKey({ findings }) {
  return findings.map(({ kind, severity, place }) => [kind, severity, place]).join();
}

/**
 * A long run drops its recent passes within seconds. Only a new finding or the end is worth losing the user's.
 * @param {Store} store @param {Page} page
 */
function takesPassAway(store, page) {
  const { pass } = store;
  if (!pass || isFollowing(store) || page.state !== "recording") return false;
  if (findingsKey(page) !== findingsKey(store.page)) return false;
  return !passStops(page).some((stop) => passAt(page, stop)?.number === pass.number);
}

/** @param {Store} store @param {Page} page */
export function follow(store, page) {
  if (takesPassAway(store, page)) return store.set({ withheld: page });
  store.set({
    page,
    withheld: null,
    ...momentIn(store, page),
    leaf: leafIn(store, page),
    finding: findingIn(store, page),
    litPlace: page.places[store.litPlace ?? -1] ? store.litPlace : null,
    tab: hasTab(page, store.tab) ? store.tab : "gradient",
  });
}

/** Once the user has moved on from the pass that held the page. @param {Store} store */
export function catchUp(store) {
  if (store.withheld && !takesPassAway(store, store.withheld)) follow(store, store.withheld);
}

let pointerDown = false;
/** @type {?() => void} */
let heldUpdate = null;

/** A click is lost if its element is replaced between press and release. @param {() => void} update */
export function afterRelease(update) {
  heldUpdate = pointerDown ? update : null;
  if (!pointerDown) update();
}

/** @param {PointerEvent} event */
function notePointer({ buttons }) {
  pointerDown = buttons > 0;
  if (heldUpdate && !pointerDown) setTimeout(() => heldUpdate && afterRelease(heldUpdate));
}

// A menu swallows the release, so a move counts too.
for (const name of /** @type {const} */ (["pointerdown", "pointerup", "pointercancel", "pointermove"])) {
  addEventListener(name, notePointer, true);
}
