// The one timeline and the one selection that every panel shows.
import { Clock } from "./clock.js";
import { counterparts } from "./counterparts.js";
import { clamp } from "./dom.js";
import { LENS_TAB, openingLens, PLAIN_LENS, rowsAt, withGradients } from "./lenses.js";
import { tensor } from "./tensors.js";

/** @import { Counterparts } from "./counterparts.js" */
/** @import { Finding, Graph, Jump, Page } from "./types.js" */

export class Store extends Clock {
  /** @param {Page} page */
  constructor(page) {
    super(page);
    /** A node's id, or ~g for group g. @type {?number} */
    this.selected = null;
    this.leaf = this.firstLeaf;
    /** @type {?Finding} */
    this.finding = null;
    /** A place in the source that is lit in place of a finding's. @type {?number} */
    this.litPlace = null;
    /** Whether the inspector is open. */
    this.inspecting = false;
    /** The panel that fills the window. @type {?HTMLElement} */
    this.filled = null;
    this.hideReshapes = false;
    /** How the graph is shown: "graph" or "tree". */
    this.form = "graph";
    this.tab = "gradient";
    this.lensKey = openingLens(page);
    /** Added to the caption of this moment. */
    this.remark = "";
    /** Counts requests to bring the selection into view. */
    this.reveals = 0;
    /** While a live run moves on to another graph: what each part has become. @type {?Counterparts} */
    this.carried = null;
    /** The latest version of a live run, while it lacks the pass on show. @type {?Page} */
    this.withheld = null;
    /** @type {Object<string, string>} */
    this.colours = {};
    /** @type {(() => void)[]} */
    this.listeners = [];
  }

  /** @param {Partial<Store>} changes */
  set(changes) {
    const { graph, view, page } = this;
    const leaf = this.selected !== null && this.selected >= 0 ? this.fact(this.selected).leaf : -1;
    if ("finding" in changes) this.litPlace = null;
    Object.assign(this, changes);
    const isAnother = this.graph?.key !== graph?.key;
    this.carried = isAnother && this.page !== page ? counterparts({ graph, view }, this) : null;
    if (isAnother && !("selected" in changes)) {
      this.selected = leaf < 0 ? this.carried?.get(this.selected) ?? null : this.nodeOfLeaf(leaf);
    }
    if (this.selected !== null && !this.has(this.selected)) this.selected = null;
    if (!this.lens) this.lensKey = PLAIN_LENS;
    if (this.tab === LENS_TAB && !this.lens?.tab) this.tab = "gradient";
    for (const listener of this.listeners) listener();
  }

  /** Runs `draw` now, and whenever what `inputs` returns has changed. @param {() => any[]} inputs @param {() => void} draw */
  watch(inputs, draw) {
    /** @type {?any[]} */
    let last = null;
    this.listeners.push(() => {
      const now = inputs();
      if (last && now.every((value, index) => value === last?.[index])) return;
      last = now;
      draw();
    });
  }

  /** Goes to a moment, by default the end of that stop. @param {number} stop @param {Partial<Store>} more */
  go(stop, tick = Infinity, more = {}) {
    stop = clamp(stop, 0, Math.max(this.page.stops.length - 1, 0));
    this.set({ stop, tick: clamp(tick, this.firstTick(stop), this.ticks(stop)), remark: "", ...more });
  }

  /** The leaf that the chart starts with. @returns {?number} */
  get firstLeaf() {
    return this.page.mainLeaf ?? this.page.leafOrder[0] ?? null;
  }

  /** Undefined for the plain graph. */
  get lens() {
    return this.page.lenses.find(({ key }) => key === this.lensKey);
  }

  /** What the lens has for the pass on show. */
  get lensPass() {
    const { lens } = this;
    const stop = lens ? this.passStop : -1;
    return lens?.passes.find(({ stops }) => stops.includes(stop));
  }

  /** With the lens's gradients, if it has its own. @override */
  get pass() {
    const pass = super.pass;
    const other = this.lensPass?.gradients;
    return pass && other ? withGradients(pass, other) : pass;
  }

  get graph() {
    return this.pass && this.page.graphs[this.pass.graph];
  }

  get view() {
    return this.graph?.views.at(this.hideReshapes ? -1 : 0);
  }

  /** The same for the same picture in every version of a live page. */
  get viewKey() {
    return `${this.graph?.key} ${this.view === this.graph?.views[0]}`;
  }

  /** @param {number} part A node or a group. */
  has(part) {
    return Boolean(part >= 0 ? this.graph?.nodes[part] : this.view?.groups[~part]);
  }

  /** The chosen leaf's latest frame at this moment; -1 before its first. */
  get frame() {
    const frames = this.leaf === null ? [] : this.page.leaves[this.leaf].frames;
    return frames.findLastIndex(({ stop, tick }) => stop < this.stop || (stop === this.stop && tick <= this.tick));
  }

  /** @param {number} node */
  fact(node) {
    const graph = /** @type {Graph} */ (this.graph);
    return graph.facts[graph.nodes[node].fact];
  }

  /** The text of a place's line. @param {number} place */
  code(place) {
    const { source, line } = this.page.places[place];
    return this.page.sources[source]?.lines[line - 1]?.map(([, text]) => text).join("") ?? "";
  }

  /** @param {?number} [leaf] */
  nodeOfLeaf(leaf) {
    const node = this.graph?.nodes.findIndex((_, index) => this.fact(index).leaf === leaf) ?? -1;
    return node < 0 ? null : node;
  }

  /** @param {number} id Within this pass. */
  tensor(id) {
    return tensor(this.page, id < 0 ? id : id + (this.pass?.firstTensor ?? 0));
  }

  /** The node or group that the inspector is about. */
  get inspected() {
    return this.selected ?? this.active ?? this.nodeOfLeaf(this.leaf);
  }

  /** A node's forward value; null if it was not seen. @param {number} node */
  value(node) {
    return this.tensor(this.pass?.values[node] ?? -1);
  }

  /** The forward values of a node that has several, with null where not seen. @param {number} node */
  results(node) {
    const ids = this.pass?.results.find((results) => results.node === node)?.tensors ?? [];
    return ids.map((id) => this.tensor(id));
  }

  /** The value of one of the graph's constants; null if it was not seen. @param {number} index */
  constant(index) {
    return this.tensor(this.pass?.constants[index] ?? -1);
  }

  /** The gradient on one edge. @param {number} node @param {number} slot */
  sent(node, slot) {
    const position = this.position(node);
    return position === undefined ? null : this.tensor(this.pass?.firings[position].outgoing[slot] ?? -1);
  }

  /** Which result of its target an edge takes; null if the trace cannot tell. @param {number} node @param {number} slot */
  resultTaken(node, slot) {
    const later = this.graph?.laterResults;
    if (!later) return null;
    return later[node]?.[slot] ?? 0;
  }

  /** The gradient that reached a node; null if several of its results got one. @param {number} node */
  received(node) {
    const arrived = this.receivedByResult(node).filter(Boolean);
    return arrived.length === 1 ? arrived[0] : null;
  }

  /** The gradient of each of a node's results; null for one that got none. @param {number} node */
  receivedByResult(node) {
    const other = this.lensPass?.gradients;
    if (other) return rowsAt(other.firings, [node])[0]?.incoming.map((id) => tensor(this.page, id)) ?? [];
    const incoming = this.pass?.firings[this.position(node) ?? -1]?.incoming;
    if (incoming?.some((id) => id >= 0)) return incoming.map((id) => this.tensor(id));
    // Under autograd.grad a leaf's node does not fire.
    const frames = this.page.leaves[this.fact(node).leaf]?.frames;
    return [tensor(this.page, frames?.find(({ stop }) => stop === this.passStop)?.tensors[1] ?? -1)];
  }

  /** @param {?number} part */
  select(part, reveal = false) {
    const leaf = part !== null && part >= 0 ? this.fact(part).leaf : -1;
    const chart = leaf in this.page.leaves ? { leaf, tab: this.tab === LENS_TAB ? LENS_TAB : "gradient" } : {};
    const reveals = this.reveals + Number(reveal);
    this.set({ selected: part, inspecting: part !== null, finding: null, reveals, ...chart });
  }

  /** @param {number} leaf */
  chooseLeaf(leaf) {
    const starved = !this.page.leaves[leaf].frames.length;
    const finding = this.page.findings.find(({ leaves }) => starved && leaves.includes(leaf)) ?? null;
    const selected = this.nodeOfLeaf(leaf);
    this.set({ leaf, selected, inspecting: false, finding, tab: "gradient", reveals: this.reveals + 1 });
  }

  /** @param {Finding} finding */
  chooseFinding(finding) {
    const leaf = finding.leaves.find((id) => id in this.page.leaves) ?? this.leaf;
    if (finding.stop >= 0) this.go(finding.stop, Infinity, { playing: false, selected: null });
    const node = this.graph?.ends[finding.cut] ?? finding.nodes[0] ?? this.nodeOfLeaf(finding.leaves[0]);
    this.set({
      finding,
      leaf,
      tab: finding.tab,
      inspecting: finding.inspected,
      selected: node,
      reveals: this.reveals + 1,
    });
  }

  /** Its tab opens with it. @param {string} lensKey */
  chooseLens(lensKey) {
    const wasResting = !this.playing && this.isAtRest;
    const hasTab = this.page.lenses.find(({ key }) => key === lensKey)?.tab;
    this.set({ lensKey, ...(hasTab ? { tab: LENS_TAB, inspecting: false } : {}) });
    if (wasResting && !this.isAtRest) this.rest();
  }

  /** Whether this is a moment at which the lens shows all that it has. */
  get isAtRest() {
    if (this.lens?.beforeBackward) return this.stop === this.passStop && this.tick === 0;
    return this.tick >= this.ticks(this.stop);
  }

  rest() {
    this.go(this.passStop, this.lens?.beforeBackward ? 0 : Infinity);
  }

  /** The tab that holds the link stays open. @param {Jump} jump */
  jump({ lens, stop, node, place }) {
    if (lens) this.set({ lensKey: lens });
    if (stop >= 0) this.go(stop, Infinity, { playing: false });
    if (node >= 0) this.set({ selected: node, finding: null, reveals: this.reveals + 1 });
    if (place >= 0) this.showPlace(place);
  }

  /** Lights a line that no finding is about. @param {number} place */
  showPlace(place) {
    this.set({ finding: null, litPlace: place });
  }

  /** The node whose line is running. Before a forward pass, that is the first that it will make. */
  get running() {
    return this.tick < 0 ? this.computing ?? this.pass?.forward[0] : this.firing;
  }

  /** The place in the source that the moment or the selection is about. */
  get place() {
    const chosen = this.finding?.place ?? this.litPlace;
    if (chosen !== null && this.running === undefined) return chosen;
    const node = this.running ?? this.selected;
    const own = node !== null && node >= 0 ? this.fact(node).place : 0;
    return own || (this.page.stops[this.stop]?.place ?? this.page.error?.place ?? 0);
  }
}
