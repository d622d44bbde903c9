// One edge of the graph, with the gradient that it carries.
import { carried } from "./boxes.js";
import { clamp, show, svg } from "./dom.js";
import { sizeText } from "./figures.js";
import { along } from "./geometry.js";
import { BESIDE, NUMBER_HEIGHT } from "./spots.js";
import { normText } from "./tensors.js";

/** @import { Edge } from "./geometry.js" */
/** @import { Spot } from "./spots.js" */
/** @import { Store } from "./store.js" */
/** @import { Tensor } from "./tensors.js" */

const PITCH = 7.25; // As in draw/graph/labels.py.
const ARROW = "M-2,-5.5L6,0L-2,5.5Z";
const HEADS = {
  flow: ARROW,
  live: ARROW,
  bad: "M-5,0L.5,-5.5L6,0L.5,5.5Z",
  zero: "M-1,0a3,3 0 1 0 6,0a3,3 0 1 0 -6,0",
};

export function arrowheads() {
  const common = {
    viewBox: "-8 -8 16 16",
    markerWidth: 16,
    markerHeight: 16,
    markerUnits: "userSpaceOnUse",
    orient: "auto",
  };
  const markers = Object.entries(HEADS).map(([name, d]) =>
    svg("marker", { id: `ax-${name}`, ...common }, svg("path", { class: `head ${name}`, d }))
  );
  return svg("defs", {}, ...markers);
}

export class EdgeView {
  /** @param {Store} store @param {Edge} edge @param {Spot} spot Where its number goes. */
  constructor(store, edge, spot) {
    this.store = store;
    this.edge = edge;
    /** How many nodes have fired when its first gradient is sent. */
    this.tick = Infinity;
    this.spot = spot;
    /** Apart from the line, so that it can lie above all lines and frames. */
    this.number = svg("g", { class: spot.quiet ? "edge-number quiet" : "edge-number" });
    const line = svg("path", { class: "line", d: edge.path });
    /** Where it is crossed out, if it is a cut. */
    this.cross = this.state(null) === "cut" ? along(edge.points, 0.55) : null;
    this.element = svg("g", { class: "edge" }, line, this.cross && severedMark(this.cross));
  }

  /** @param {?Tensor} gradient */
  state(gradient) {
    const { sender, target } = this.edge.links[0];
    if (sender < 0) return this.store.fact(target).kind; // "cut" or "constant".
    if (!gradient) return "none";
    if (gradient.bad) return "bad";
    return gradient.norm === 0 ? "zero" : "flow";
  }

  /** What depends on the pass. */
  paint() {
    const { store, element } = this;
    const { links } = this.edge;
    const gradient = carried(store, links);
    const state = this.state(gradient);
    const [low, high] = store.pass?.sizeRange ?? [0, 1];
    const [thin, thick] = store.page.edgeWidths;
    const log = state === "flow" && gradient?.measured ? Math.log10(gradient.norm) : low;
    element.dataset.state = state;
    element.style.setProperty("--width", `${thin + clamp((log - low) / (high - low), 0, 1) * (thick - thin)}px`);
    const ofSeveral = state === "flow" && links.filter(({ sender }) => sender >= 0).length > 1;
    const numbered = gradient?.measured && !store.lensPass?.amounts.length; // A lens's amounts take that room.
    show(this.number, numbered ? backedText(numberText(store, gradient, ofSeveral), this.spot) : []);
    this.number.classList.toggle("bad", state === "bad");
    this.number.classList.toggle("largest", Boolean(ofSeveral && numbered));
    this.tick = links.reduce(
      (first, { sender }) => Math.min(first, (store.position(sender) ?? Infinity) + 1),
      Infinity,
    );
  }

  /** @param {number} [lit] The box that is running. */
  light(lit) {
    const { fired, selected, computing } = this.store;
    const { from, to } = this.edge;
    const classes = this.element.classList;
    const waiting = fired < this.tick && this.tick < Infinity;
    classes.toggle("waiting", waiting);
    classes.toggle("live", from === lit && !waiting && this.tick < Infinity);
    classes.toggle("feeding", from === lit && computing !== undefined);
    classes.toggle("near", from === selected || to === selected);
    const isLit = classes.contains("live") || classes.contains("near");
    this.number.classList.toggle("unseen", waiting || (this.spot.quiet && !isLit));
  }
}

/** A single number keeps its sign. @param {Store} store @param {Tensor} gradient @param {boolean} ofSeveral */
function numberText(store, gradient, ofSeveral) {
  return ofSeveral ? `max ${normText(gradient, 3)}` : sizeText(store, gradient).replaceAll("‖", "");
}

/** @param {string} text @param {Spot} spot */
function backedText(text, { x, y, side }) {
  const width = PITCH * text.length + 2;
  const centre = x + side * (width / 2 + BESIDE);
  const backing = svg("rect", { x: centre - width / 2, y: y - NUMBER_HEIGHT / 2, width, height: NUMBER_HEIGHT, rx: 3 });
  return [backing, svg("text", { x: centre, y: y + 4, "text-anchor": "middle" }, text)];
}

/** @param {number[]} point */
function severedMark(point) {
  const cross = svg("path", { d: "M-4.5,-4.5L4.5,4.5M-4.5,4.5L4.5,-4.5" });
  return svg("g", { class: "severed", transform: `translate(${point})` }, svg("circle", { r: 8 }), cross);
}
