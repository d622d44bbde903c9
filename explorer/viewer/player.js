// Plays and steps through the run: each pass forward and then backward, and the events between passes.
import { clamp } from "./dom.js";

/** @import { Store } from "./store.js" */

const SECONDS = { node: 0.4, longestPass: 10, change: 0.9, wholeRun: 30 };
const REST = 0.15; // On each result, as a share of its stop's time.

export class Player {
  /** @param {Store} store @param {AbortSignal} gone */
  constructor(store, gone) {
    this.store = store;
    this.gone = gone;
    /** How long each stop plays. @type {number[]} */
    this.seconds = [];
    this.request = 0;
    store.watch(() => [store.page], () => this.pace());
    store.watch(() => [store.playing], () => store.playing && this.run());
  }

  /** How many ticks lie between a stop's start and its end. @param {number} stop */
  span(stop) {
    return this.store.ticks(stop) - this.store.firstTick(stop);
  }

  /** How far the moment is through its stop, from 0 to 1. */
  get progress() {
    const { store } = this;
    return (store.tick - store.firstTick(store.stop)) / (this.span(store.stop) || 1);
  }

  /** A long run is hurried, but for its first pass, so that one can be followed. */
  pace() {
    const { stops } = this.store.page;
    const natural = stops.map((_, stop) =>
      Math.min(this.span(stop) * SECONDS.node, SECONDS.longestPass) || SECONDS.change
    );
    const haste = Math.min(1, SECONDS.wholeRun / natural.reduce((sum, seconds) => sum + seconds, 0));
    const firstPass = stops.findIndex(({ kind }) => kind === "pass");
    this.seconds = natural.map((seconds, stop) => (stop === firstPass ? seconds : seconds * haste));
  }

  /** @param {number} stop */
  jump(stop, tick = Infinity) {
    this.store.go(stop, tick, { playing: false });
  }

  /** A chosen finding or line would keep a live run from being followed. */
  toEnd() {
    if (this.store.page.state === "recording") this.store.set({ finding: null });
    this.jump(Infinity);
  }

  /** To the next end of an event or of this forward pass, or the chosen leaf's next share. @param {number} by */
  step(by) {
    const { store } = this;
    const moments = [
      { stop: 0, tick: store.firstTick(0) },
      ...store.page.stops.map((_, stop) => ({ stop, tick: store.ticks(stop) })),
      ...(store.tick < -1 ? [{ stop: store.stop, tick: -1 }] : []),
      ...(store.leaf === null ? [] : store.page.leaves[store.leaf].frames.filter(({ pause }) => pause)),
    ];
    const ahead = moments.filter(({ stop, tick }) => by * (stop - store.stop || tick - store.tick) > 0);
    const [next] = ahead.sort((a, b) => by * (a.stop - b.stop || a.tick - b.tick));
    if (next) this.jump(next.stop, next.tick);
  }

  /** One node on or back, which the inspector shows. @param {number} by */
  nudge(by) {
    const { store } = this;
    const tick = store.tick + by;
    const paused = { playing: false, inspecting: true };
    if (tick >= store.firstTick(store.stop) && tick <= store.ticks(store.stop)) {
      store.go(store.stop, tick, paused);
    } else if (store.page.stops[store.stop + by]) {
      store.go(store.stop + by, by > 0 ? store.firstTick(store.stop + by) + 1 : Infinity, paused);
    }
  }

  toggle() {
    const { store } = this;
    const lastPass = store.page.stops.findLastIndex(({ kind }) => kind === "pass");
    const atEnd = store.stop >= lastPass && store.tick >= store.ticks(store.stop);
    const atFinding = store.finding?.stop === store.stop && store.tick >= store.ticks(store.stop);
    if (atFinding && !store.playing) store.go(Math.min(store.passStop, store.stop), -Infinity);
    else if (atEnd && !store.playing) store.go(0, -Infinity);
    store.set({ playing: !store.playing, finding: null });
  }

  run() {
    const { store } = this;
    let { progress } = this;
    let last = performance.now();
    const frame = (/** @type {number} */ now) => {
      if (!store.playing || this.gone.aborted) return;
      progress += clamp((now - last) / 1000, 0, 0.1) / this.seconds[store.stop];
      last = now;
      const stop = progress > 1 + REST ? store.stop + 1 : store.stop;
      if (stop >= this.seconds.length) return this.jump(store.stop);
      if (stop > store.stop) progress = 0;
      store.go(stop, store.firstTick(stop) + Math.ceil(progress * this.span(stop)));
      this.request = requestAnimationFrame(frame);
    };
    cancelAnimationFrame(this.request);
    this.request = requestAnimationFrame(frame);
  }

  /** @param {KeyboardEvent} event */
  key(event) {
    const target = /** @type {HTMLElement} */ (event.target);
    const typing = target.matches("select, textarea, input:not([type=range])");
    if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
    /** @type {Record<string, false | (() => void)>} */
    const actions = {
      ArrowLeft: () => (event.shiftKey ? this.nudge(-1) : this.step(-1)),
      ArrowRight: () => (event.shiftKey ? this.nudge(1) : this.step(1)),
      Home: () => this.jump(0, -Infinity),
      End: () => this.toEnd(),
      " ": !target.matches("button, summary") && (() => this.toggle()),
    };
    const action = actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}
