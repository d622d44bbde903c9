// A moment of the run, and what has happened by then.

/** @import { Page } from "./types.js" */

/** @param {Page} page @param {number} stop */
export function passAt(page, stop) {
  const event = page.stops[stop];
  return event?.kind === "pass" ? event : undefined;
}

/** The tick at which nothing of a stop has happened yet. @param {Page} page @param {number} stop */
export function firstTickOf(page, stop) {
  const count = passAt(page, stop)?.forward.length;
  return count ? -count - 1 : 0;
}

/** @type {WeakMap<object, Map<number, number>>} */
const nodeOrders = new WeakMap();

/** Where a node comes in a list that never changes. @param {(number | {node: number})[]} list @param {number} node */
function orderIn(list, node) {
  if (!nodeOrders.has(list)) {
    nodeOrders.set(list, new Map(list.map((item, at) => [typeof item === "number" ? item : item.node, at])));
  }
  return nodeOrders.get(list)?.get(node);
}

export class Clock {
  /** @param {Page} page */
  constructor(page) {
    this.page = page;
    this.stop = 0;
    /** Within a pass, how many nodes have fired. It is negative during the forward pass, which ends at -1. */
    this.tick = 0;
    this.playing = false;
    /** Keeps a pass's last node lit, for a frame of a GIF. */
    this.lingering = false;
  }

  /** A stop's last tick. @param {number} stop */
  ticks(stop) {
    return passAt(this.page, stop)?.firings.length ?? 0;
  }

  /** @param {number} stop */
  firstTick(stop) {
    return firstTickOf(this.page, stop);
  }

  /** The stop whose graph is on show: this one, or else the pass before, or else the first. */
  get passStop() {
    const { stops } = this.page;
    for (let stop = this.stop; stop >= 0; stop--) {
      if (stops[stop]?.kind === "pass") return stop;
    }
    return stops.findIndex(({ kind }) => kind === "pass");
  }

  get pass() {
    return passAt(this.page, this.passStop);
  }

  /** How many nodes the forward pass on show has made. Watch this to follow `hasComputed`. */
  get computed() {
    if (this.passStop > this.stop) return 0;
    const count = this.pass?.forward.length ?? 0;
    return this.tick < 0 ? count + 1 + this.tick : count;
  }

  /** The node that is being computed, in the middle of a forward pass. */
  get computing() {
    return this.tick < 0 ? this.pass?.forward.at(this.tick) : undefined;
  }

  /** False while the forward pass has not reached it. A leaf is there from the start. @param {number} node */
  hasComputed(node) {
    const order = this.pass && orderIn(this.pass.forward, node);
    return order === undefined || order < this.computed;
  }

  /** How many nodes of the pass on show have fired. */
  get fired() {
    if (this.passStop === this.stop) return Math.max(this.tick, 0);
    return this.passStop < this.stop ? this.ticks(this.passStop) : 0;
  }

  /** The node that is firing, in the middle of a backward pass. */
  get firing() {
    const midway = this.playing || this.lingering || this.tick < this.ticks(this.stop);
    return this.tick > 0 && midway ? this.pass?.firings[this.tick - 1].node : undefined;
  }

  /** The node that is being computed or is firing. */
  get active() {
    return this.computing ?? this.firing;
  }

  /** Where a node comes in this pass's firing order. @param {number} node */
  position(node) {
    return this.pass && orderIn(this.pass.firings, node);
  }

  /** Whether its gradients are known at this moment. @param {number} node */
  hasFired(node) {
    return (this.position(node) ?? Infinity) < this.fired;
  }
}
