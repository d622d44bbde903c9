// What a link holds of the viewer's state.
import { hasLens, LENS_TAB, openingLens } from "./lenses.js";
import { hasTab, isFollowing } from "./live.js";

/** @import { GraphPanel } from "./graph.js" */
/** @import { Store } from "./store.js" */

/** @typedef {Record<string, string>} Moment A word for each key that is not at its default. */
/** @typedef {{store: Store, graph: GraphPanel}} Linked */

/**
 * @typedef {object} LinkKey
 * @property {(viewer: Linked) => string} read Its word, or "" for the default.
 * @property {(viewer: Linked, word: string) => boolean} apply False for a bad word.
 * @property {(word: string) => string | false} [instead] What a bad word leads to, if not the default.
 * @property {string} [usual] The default's word, where it has one.
 */

export const TIME = /^(\d+)(?:\.(f?)(\d+))?$/;
const OLD_GROUP = /^-\d+$/; // As the first release named a group. That number would now be another's.
const REGROUPED = "because this version groups the nodes differently, so nothing is selected";

/** In the order in which they are applied. `MOMENT` in ui/address.py names the same keys. @type {Record<string, LinkKey>} */
const LINK_KEYS = {
  lens: { read: lensWord, apply: applyLens },
  finding: { read: findingWord, apply: applyFinding },
  at: { read: timeWord, apply: applyTime, instead: (word) => TIME.test(word) && "so the nearest moment is shown" },
  reshapes: choiceKey("hideReshapes", { shown: false, hidden: true }),
  form: choiceKey("form", { graph: "graph", tree: "tree" }),
  open: { read: openWord, apply: applyOpen },
  leaf: { read: leafWord, apply: applyLeaf },
  node: { read: nodeWord, apply: applyNode, instead: (word) => OLD_GROUP.test(word) && REGROUPED },
  tab: { read: tabWord, apply: applyTab },
};

export const MOMENT_KEYS = Object.keys(LINK_KEYS);

/** @param {Linked} viewer @returns {Moment} */
export function momentOf(viewer) {
  const words = MOMENT_KEYS.map((key) => [key, LINK_KEYS[key].read(viewer)]);
  return Object.fromEntries(words.filter(([, word]) => word));
}

/** Returns the keys whose words were bad. @param {Linked} viewer @param {Moment} moment */
export function restore(viewer, moment) {
  const hasTime = TIME.test(moment.at ?? "");
  reset(viewer, moment);
  if (!hasTime) showWhatMatters(viewer.store, Boolean(moment.node));
  return MOMENT_KEYS.filter((key) => moment[key] && !LINK_KEYS[key].apply(viewer, moment[key]));
}

/** To the defaults, some of which depend on the link's time and lens. @param {Linked} viewer @param {Moment} moment */
function reset(viewer, moment) {
  const { store } = viewer;
  const { page } = store;
  const time = timeOf(store, moment.at ?? "");
  const lensKey = hasLens(page, moment.lens ?? "") ? moment.lens : openingLens(page);
  const plainTab = time ? "gradient" : page.openingTab;
  const tab = page.lenses.find(({ key }) => key === lensKey)?.tab ? LENS_TAB : plainTab;
  const nothingChosen = { selected: null, finding: null, inspecting: false, leaf: store.firstLeaf };
  store.go(time?.stop ?? page.openingStop, time?.tick, { ...nothingChosen, playing: false, tab, lensKey });
  if (!time && store.lens?.beforeBackward) store.rest();
  for (const { apply, usual } of Object.values(LINK_KEYS)) {
    if (usual) apply(viewer, usual);
  }
  if (openWord(viewer)) viewer.graph.closeGroups();
}

/** The first fault, where two runs part, or the line that raised. @param {Store} store @param {boolean} hasNode */
function showWhatMatters(store, hasNode) {
  const { otherRun, findings, error } = store.page;
  const parting = otherRun?.openingNode ?? -1;
  const urgent = findings.find((finding) => finding.urgent);
  if (urgent && !hasNode && !store.lens) store.chooseFinding(urgent);
  else if (parting >= 0 && !hasNode) store.set({ selected: parting, reveals: store.reveals + 1 });
  else if (error) store.showPlace(error.place);
}

/** @param {string} key @param {string} word A bad one. */
export function complaint(key, word) {
  return `The link's value for “${key}” is not valid, ${LINK_KEYS[key].instead?.(word) || "so the default is shown"}.`;
}

/** For a field of the store with a few values. The first is the default. @param {keyof Store} field @param {object} byWord */
function choiceKey(field, byWord) {
  const choices = Object.entries(byWord);
  return {
    usual: choices[0][0],
    read: (/** @type {Linked} */ { store }) => choices.slice(1).find(([, value]) => value === store[field])?.[0] ?? "",
    apply(/** @type {Linked} */ { store }, /** @type {string} */ word) {
      const choice = choices.find(([name]) => name === word);
      if (choice) store.set({ [field]: choice[1] });
      return Boolean(choice);
    },
  };
}

/** @param {string} word */
function wholeNumber(word) {
  return /^-?\d+$/.test(word) ? Number(word) : NaN;
}

/** @param {Linked} viewer */
function lensWord({ store: { lensKey, page } }) {
  return lensKey === openingLens(page) ? "" : lensKey;
}

/** @param {Linked} viewer @param {string} lensKey */
function applyLens({ store }, lensKey) {
  if (hasLens(store.page, lensKey)) store.set({ lensKey });
  return hasLens(store.page, lensKey);
}

/** @param {Linked} viewer */
function findingWord({ store }) {
  const index = store.page.findings.findIndex((finding) => finding === store.finding);
  return index < 0 ? "" : `${index}`;
}

/** @param {Linked} viewer @param {string} word */
function applyFinding({ store }, word) {
  const finding = store.page.findings[wholeNumber(word)];
  if (finding) store.chooseFinding(finding);
  return Boolean(finding);
}

/** "2" is the end of stop 2, "2.3" its third node to fire, and "2.f3" its third to be computed. @param {Linked} viewer */
function timeWord({ store }) {
  if (store.page.state === "recording" && isFollowing(store)) return "";
  if (store.tick < 0) return `${store.stop}.f${store.computed}`;
  return store.tick < store.ticks(store.stop) ? `${store.stop}.${store.tick}` : `${store.stop}`;
}

/** The nearest moment that the run has. Null if the word names none. @param {Store} store @param {string} word */
function timeOf(store, word) {
  const [, digits, forward, count] = word.match(TIME) ?? [];
  if (!digits) return null;
  const stop = Math.min(Number(digits), Math.max(store.page.stops.length - 1, 0));
  const last = forward ? -1 : store.ticks(stop);
  const tick = count ? (forward ? store.firstTick(stop) : 0) + Number(count) : last;
  return { stop, tick: Math.min(tick, last), exact: stop === Number(digits) && tick <= last };
}

/** @param {Linked} viewer @param {string} word */
function applyTime({ store }, word) {
  const time = timeOf(store, word);
  if (time) store.go(time.stop, time.tick);
  return Boolean(time?.exact);
}

/** The open groups, once they are not those that the view starts with. @param {Linked} viewer */
function openWord({ store, graph }) {
  const groups = store.view?.groups ?? [];
  if (groups.every((group, id) => group.open === graph.open.has(id))) return "";
  return [...new Set([0, ...graph.open])].sort((a, b) => a - b).join(".");
}

/** @param {Linked} viewer @param {string} word */
function applyOpen({ store, graph }, word) {
  const groups = word.split(".").map(wholeNumber);
  if (!groups.every((id) => store.view?.groups[id])) return false;
  graph.open.clear();
  for (const id of [0, ...groups]) graph.open.add(id);
  graph.draw();
  graph.home();
  return true;
}

/** A finding brings a leaf of its own, so beside one even the main leaf is named. @param {Linked} viewer */
function leafWord({ store: { leaf, page, finding } }) {
  return leaf === null || (leaf === page.mainLeaf && !finding) ? "" : `${leaf}`;
}

/** @param {Linked} viewer @param {string} word */
function applyLeaf({ store }, word) {
  const leaf = wholeNumber(word);
  if (leaf in store.page.leaves) store.set({ leaf });
  return leaf in store.page.leaves;
}

/** "3" is node 3, and "g3" is group 3. @param {Linked} viewer */
function nodeWord({ store: { selected } }) {
  return selected !== null && selected < 0 ? `g${~selected}` : `${selected ?? ""}`;
}

/** @param {Linked} viewer @param {string} word */
function applyNode({ store }, word) {
  const [, isGroup, digits] = word.match(/^(g?)(\d{1,9})$/) ?? [];
  const part = isGroup ? ~Number(digits) : Number(digits);
  if (!digits || part === ~0 || !store.has(part)) return false;
  if (store.finding) store.set({ selected: part, reveals: store.reveals + 1 });
  else store.select(part, true);
  return true;
}

/** @param {Linked} viewer */
function tabWord({ store: { tab, page, finding, lens } }) {
  if (lens?.tab) return tab === LENS_TAB && !finding ? "" : tab;
  const usual = [page.openingTab, finding?.tab ?? tab].every((key) => key === "gradient");
  return tab === "gradient" && usual ? "" : tab;
}

/** Never bad: the tab is carried from one setting of a preset to the next, which may lack it. @param {Linked} viewer @param {string} tab */
function applyTab({ store }, tab) {
  if (hasTab(store.page, tab)) store.set({ tab });
  return true;
}
