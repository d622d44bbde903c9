// Finds what the boxes and the findings say, and source lines, also inside closed groups.
import { h } from "./dom.js";
import { nodesIn } from "./geometry.js";

/** @import { Store } from "./store.js" */
/** @import { Fact } from "./types.js" */

/** @typedef {{nodes: number[], go: () => void}} Hit The nodes to mark, and how to get there. */

/** @param {Store} store @param {(hits: Set<number>) => void} mark */
export function searchBox(store, mark) {
  /** @type {Hit[]} */
  let hits = [];
  let at = -1;
  const tally = h("span.tally", { "aria-live": "polite" });
  const input = h("input", {
    type: "search",
    placeholder: "Search",
    title: "A name, or a line, as in “line 12”",
    "aria-label": "Search the graph",
  });

  const find = () => {
    hits = hitsFor(store, input.value.trim().toLowerCase());
    mark(new Set(hits.flatMap(({ nodes }) => nodes)));
  };
  const start = () => {
    find();
    at = -1;
    tally.textContent = input.value.trim() ? `${hits.length}` : "";
  };

  input.addEventListener("input", start);
  input.addEventListener("keydown", (/** @type {KeyboardEvent} */ event) => {
    const by = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!by || !hits.length) return;
    event.preventDefault();
    at = (Math.max(at, by < 0 ? 0 : -1) + by + hits.length) % hits.length;
    tally.textContent = `${at + 1}/${hits.length}`;
    hits[at].go();
  });
  store.watch(() => [store.viewKey, store.page.findings.length], start);
  store.watch(() => [store.page, store.pass], find);
  return h("div.search", {}, input, tally);
}

/** @param {Store} store @param {string} query @returns {Hit[]} */
function hitsFor(store, query) {
  if (!query) return [];
  const line = Number(query.match(/^(?:line *|:)?(\d+)$/)?.[1]);
  if (line) return nodeHits(store, ({ place }) => store.page.places[place].line === line);
  const says = matcherFor(query);
  const inCode = (/** @type {number} */ place) => /[ (=]/.test(query) && says(store.code(place));
  const nodes = nodeHits(
    store,
    ({ name, subtitle, op, module, place }) => says(name, subtitle, op, module) || inCode(place),
  );
  return [...nodes, ...groupHits(store, says), ...absentLeafHits(store, says), ...findingHits(store, query)];
}

/** Case and underscores do not count, so that "layer_norm" finds NativeLayerNormBackward0. @param {string} query */
function matcherFor(query) {
  const plain = (/** @type {string} */ text) => text.toLowerCase().replaceAll("_", "");
  const wanted = plain(query) || query;
  return (/** @type {string[]} */ ...texts) => texts.some((text) => plain(text).includes(wanted));
}

/** @param {Store} store @param {(fact: Fact) => boolean} matches @returns {Hit[]} */
function nodeHits(store, matches) {
  const matching = (store.graph?.facts ?? []).map(matches);
  const nodes = (store.graph?.nodes ?? []).flatMap(({ fact }, node) => (matching[fact] ? [node] : []));
  return nodes.reverse().map((node) => ({ nodes: [node], go: () => store.select(node, true) }));
}

/** @param {Store} store @param {(...texts: string[]) => boolean} says @returns {Hit[]} */
function groupHits(store, says) {
  const { view } = store;
  return (view?.groups ?? []).flatMap(({ name, title, subtitle }, id) => {
    if (!view || id === 0 || !says(name, title, subtitle)) return [];
    return [{ nodes: nodesIn(view, ~id), go: () => store.select(~id, true) }];
  });
}

/** A finding is prose, so it must have a word that starts so. @param {Store} store @param {string} query @returns {Hit[]} */
function findingHits(store, query) {
  const spaced = (/** @type {string} */ text) => ` ${text.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, " ").trim()}`;
  if (!spaced(query).trim()) return [];
  return store.page.findings.flatMap((finding, index) => {
    if (!spaced(`${finding.kind} ${finding.message}`).includes(spaced(query))) return [];
    const nodes = store.pass?.findings.includes(index) ? finding.nodes.slice(0, 1) : [];
    return [{ nodes, go: () => store.chooseFinding(finding) }];
  });
}

/** Leaves that the graph lacks, which is often why they are looked for. @param {Store} store @param {(text: string) => boolean} says */
function absentLeafHits(store, says) {
  const { leafOrder, leaves } = store.page;
  const present = new Set(store.graph?.facts.map(({ leaf }) => leaf));
  const absent = leafOrder.filter((id) => !present.has(id) && says(leaves[id].name));
  return absent.map((id) => ({ nodes: [], go: () => store.chooseLeaf(id) }));
}
