// Assembles Graphviz's layouts of single groups into one picture: an open group stretches the layout around it.
import { clamp } from "./dom.js";

/** @import { Link, Page, View } from "./types.js" */

/** @typedef {[x: number, y: number]} Point */
/** @typedef {{part: number, x: number, y: number, width: number, height: number, inside: ?Level}} Box x, y is its centre. */
/** @typedef {{size: Point, boxes: Box[], curve: (from: number, to: number) => Point[], origin: Point}} Level */
/** @typedef {{level: Level, index: number}[]} Route The box to take at each level, from the root. */
/** @typedef {Box & {nodes: number[], route: Route}} PlacedBox */
/**
 * @typedef {object} Edge
 * @property {Link[]} links
 * @property {number} from
 * @property {number} to
 * @property {string} path
 * @property {Point[]} points
 * @property {boolean} evident It needs no number: it carries none, or just what the box below it shows.
 */
/** @typedef {{size: Point, boxes: PlacedBox[], edges: Edge[]}} Picture */
/** @typedef {{start: number, end: number, factor: number}} Interval */

const FRAME = { side: 8, top: 8, bottom: -8 }; // Around a layout, whose ports have a margin already. See draw/graph/panel.py.
const OUTSIDE = -1;
const ARROW_LENGTH = 6;
const LEAST_GAP = 18; // Between ranks.

/** A map of one axis that gives each interval at least its factor. @param {Interval[]} intervals */
function stretch(intervals) {
  const cuts = [...new Set(intervals.flatMap(({ start, end }) => [start, end]))].sort((a, b) => a - b);
  const pieces = cuts.slice(1).map((end, index) => {
    const start = cuts[index];
    const covering = intervals.filter((interval) => interval.start <= start && end <= interval.end);
    return { start, end, factor: covering.length ? Math.max(...covering.map(({ factor }) => factor)) : 1 };
  }).filter(({ factor }) => factor !== 1);
  return (/** @type {number} */ at) =>
    pieces.reduce((sum, { start, end, factor }) => sum + (clamp(at, start, end) - start) * (factor - 1), at);
}

/** @param {number} centre @param {number} before @param {number} after @returns {Interval} */
function growth(centre, before, after) {
  return { start: centre - before / 2, end: centre + before / 2, factor: after / before };
}

/**
 * @param {Page} page @param {View} view @param {Set<number>} open
 * @returns {Level} In the group's own coordinates.
 */
function arrange(page, view, open, group = 0) {
  const layout = page.layouts[view.groups[group].layout];
  const laid = layout.boxes.map(([x, y, width, height]) => ({ x, y, width, height }));
  const boxes = view.groups[group].parts.map((part, index) => {
    const inside = part < 0 && open.has(~part) ? arrange(page, view, open, ~part) : null;
    const box = { ...laid[index], part, inside };
    // The layout has room for the groups that start open. One that is closed gives it back.
    if (part < 0) [box.width, box.height] = view.groups[~part].size;
    if (inside) {
      box.width = Math.max(box.width, inside.size[0] + 2 * FRAME.side);
      box.height = Math.max(box.height, inside.size[1] + FRAME.top + FRAME.bottom);
    }
    return box;
  });
  const mapX = stretch(laid.map(({ x, width }, index) => growth(x, width, boxes[index].width)));
  // The gaps between boxes stay as they are when a group beside them closes.
  const gaps = laid.filter(({ height }, index) => boxes[index].height > height - 1)
    .map(({ y, height }) => growth(y, height + 2 * LEAST_GAP, height + 2 * LEAST_GAP));
  const mapY = stretch([...gaps, ...laid.map(({ y, height }, index) => growth(y, height, boxes[index].height))]);
  const sources = new Set(Object.keys(layout.curves).map((link) => parseInt(link)));
  for (const [index, { x, y, width, height }] of laid.entries()) {
    boxes[index].x = (mapX(x - width / 2) + mapX(x + width / 2)) / 2;
    boxes[index].y = (mapY(y - height / 2) + mapY(y + height / 2)) / 2;
    // A sink beside an open group stays at its top, where the edge that leads to it cannot cross the group.
    const beside = laid.find((other, position) => boxes[position].height > other.height + 1 && other.y === y);
    if (beside && !boxes[index].inside && !sources.has(index)) {
      boxes[index].y = mapY(y - beside.height / 2) + height / 2;
    }
  }
  /** @type {Level["curve"]} */
  const curve = (from, to) =>
    layout.curves[`${from}>${to}`].map(([x, y], index, points) => {
      const end = index < 2 ? from : index >= points.length - 2 ? to : OUTSIDE;
      if (end === OUTSIDE) return [mapX(x), mapY(y)];
      // The ends of a curve stay with their boxes.
      const box = boxes[end];
      const old = laid[end];
      const grown = (Math.sign(y - old.y) * (box.height - old.height)) / 2;
      return [box.x + (x - old.x) * Math.min(1, box.width / old.width), box.y + y - old.y + grown];
    });
  return { size: [mapX(layout.size[0]), mapY(layout.size[1])], boxes, curve, origin: [0, 0] };
}

/** Every node inside a part. @param {View} view @param {number} part @returns {number[]} */
export function nodesIn(view, part) {
  return part >= 0 ? [part] : view.groups[~part].parts.flatMap((inner) => nodesIn(view, inner));
}

/** The groups around a part, outermost first; null if it is not in this view. @param {View} view @param {number} part */
export function groupsAround(view, part) {
  const around = [];
  while (part !== ~0) {
    const group = view.groups.findIndex(({ parts }) => parts.includes(part));
    if (group < 0) return null;
    around.unshift(group);
    part = ~group;
  }
  return around;
}

/**
 * The boxes and edges on show, in the picture's coordinates.
 * @param {Page} page @param {View} view @param {Set<number>} open @returns {Picture}
 */
export function assemble(page, view, open) {
  const root = arrange(page, view, open);
  const boxes = placeBoxes(view, root, []);
  return { size: root.size, boxes, edges: joinBoxes(view, boxes) };
}

/** @param {View} view @param {Level} level @param {Route} above @returns {PlacedBox[]} */
function placeBoxes(view, level, above) {
  return level.boxes.flatMap((local, index) => {
    const route = [...above, { level, index }];
    const x = local.x + level.origin[0];
    const y = local.y + level.origin[1];
    const box = { ...local, x, y, route, nodes: nodesIn(view, local.part) };
    if (!box.inside) return [box];
    box.inside.origin = [x - box.inside.size[0] / 2, y - box.height / 2 + FRAME.top];
    return [box, ...placeBoxes(view, box.inside, route)];
  });
}

/** One edge for all the links between two boxes. @param {View} view @param {PlacedBox[]} boxes @returns {Edge[]} */
function joinBoxes(view, boxes) {
  /** @type {PlacedBox[]} */
  const boxOf = [];
  for (const box of boxes.filter(({ inside }) => !inside)) {
    for (const node of box.nodes) boxOf[node] = box;
  }
  /** @type {Map<string, Link[]>} */
  const between = new Map();
  for (const link of view.links) {
    if (boxOf[link.source] === boxOf[link.target]) continue;
    const key = `${boxOf[link.source].part}>${boxOf[link.target].part}`;
    if (!between.has(key)) between.set(key, []);
    between.get(key)?.push(link);
  }
  return [...between.values()].map((links) => {
    const from = boxOf[links[0].source];
    const to = boxOf[links[0].target];
    const result = to.part < 0 ? view.groups[~to.part].result : to.part;
    const evident = links.every(({ sender, alone, target }) => sender < 0 || (alone && target === result));
    return { links, from: from.part, to: to.part, evident, ...connect(from.route, to.route) };
  });
}

/** Out through the ports of the source's groups, across, and in through the target's. @param {Route} from @param {Route} to */
function connect(from, to) {
  const fork = from.findIndex(({ index }, depth) => index !== to[depth].index);
  const pieces = [
    ...from.slice(fork + 1).reverse().map(({ level, index }) => curveIn(level, index, OUTSIDE)),
    curveIn(from[fork].level, from[fork].index, to[fork].index),
    ...to.slice(fork + 1).map(({ level, index }) => curveIn(level, OUTSIDE, index)),
  ];
  const points = leaveRoomForArrow(pieces.filter((piece) => piece.length > 0).reduce(joinCurves));
  const [start, ...rest] = points.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`);
  return { path: `M${start}C${rest.join(" ")}`, points };
}

/** @param {Level} level @param {number} from @param {number} to @returns {Point[]} */
function curveIn(level, from, to) {
  const points = level.curve(from, to);
  // Where an end meets an open group, a joint to that group's port takes the place of its last stretch.
  const kept = points.slice(level.boxes[from]?.inside ? 3 : 0, level.boxes[to]?.inside ? -3 : undefined);
  return kept.map(([x, y]) => [x + level.origin[0], y + level.origin[1]]);
}

/** @param {Point[]} upper @param {Point[]} lower @returns {Point[]} */
function joinCurves(upper, lower) {
  const [startX, startY] = upper[upper.length - 1];
  const [endX, endY] = lower[0];
  const middle = (startY + endY) / 2;
  return [...upper, [startX, middle], [endX, middle], ...lower];
}

/** @param {Point[]} points @returns {Point[]} */
function leaveRoomForArrow(points) {
  const [[fromX, fromY], [toX, toY]] = points.slice(-2);
  const share = ARROW_LENGTH / (Math.hypot(toX - fromX, toY - fromY) || 1);
  const dx = (toX - fromX) * share;
  const dy = (toY - fromY) * share;
  return [...points.slice(0, -2), [fromX - dx, fromY - dy], [toX - dx, toY - dy]];
}

/** The point a share of the way along a path of cubic curves. @param {Point[]} points @param {number} share @returns {Point} */
export function along(points, share) {
  const position = (share * (points.length - 1)) / 3;
  const start = 3 * Math.floor(position);
  const t = position % 1;
  const weights = [(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t ** 2 * (1 - t), t ** 3];
  const [x, y] = [0, 1].map((axis) => weights.reduce((sum, weight, i) => sum + weight * points[start + i][axis], 0));
  return [x, y];
}
