// Finds places for the edges' numbers, and the bounds of a picture with those in it.
import { along } from "./geometry.js";

/** @import { Edge, Picture, Point } from "./geometry.js" */

/** @typedef {{x: number, y: number, width: number, height: number}} Area x, y is its centre. */
/** @typedef {Area & {side: number, quiet: boolean}} Spot Side 1 is right of its edge. A quiet one shows on demand. */

export const NUMBER_HEIGHT = 12;
const NUMBER_WIDTH = 54;
const PREFIX_WIDTH = 29;
const LINE_WIDTH = 4;
const TITLE_HEIGHT = 20;
const ARROWHEAD = { width: 10, height: 12 };
export const BESIDE = 6;
const REACH = NUMBER_WIDTH + PREFIX_WIDTH + 3 * BESIDE; // From its edge, sideways.
const SHORT_EDGE = 70; // A number on it would hide most of it.
const SHARES_TRIED = [0.5, 0.4, 0.6, 0.3, 0.7, 0.22, 0.78, 0.15, 0.85, 0.1, 0.05];
const ALONG_AN_EDGE = Array.from({ length: 24 }, (_, step) => step / 24);

/**
 * For each edge, a spot on it that covers no box, title, number, arrowhead or other edge, and if possible no frame's
 * border. Failing that, and on a short edge, one right beside it.
 * @param {Picture} picture @returns {Spot[]}
 */
export function labelSpots(picture) {
  const { edges } = picture;
  const bestSpot = spotFinder(picture);
  /** @type {Area[]} */
  const lasting = [];
  const spots = edges.map((edge, index) => {
    const spot = edge.evident ? null : bestSpot(index, lasting);
    if (!spot || spot.quiet) return null;
    lasting.push(areaOf(spot));
    return spot;
  });
  // The quiet numbers of one box's edges show together.
  /** @type {Map<number, Area[]>} */
  const quietAt = new Map();
  return edges.map(({ from, to }, index) => {
    if (spots[index]) return spots[index];
    const spot = bestSpot(index, [...lasting, ...quietAt.get(from) ?? [], ...quietAt.get(to) ?? []]);
    for (const end of [from, to]) quietAt.set(end, [...quietAt.get(end) ?? [], areaOf(spot)]);
    return { ...spot, quiet: true };
  });
}

/** @param {Picture} picture @returns {(edge: number, numbers: Area[]) => Spot} A quiet one if none is free. */
function spotFinder({ size, boxes, edges }) {
  const taken = [...boxes.map((box) => (box.inside ? titleOf(box) : box)), ...edges.map(arrowheadOf)];
  const whole = { x: size[0] / 2, y: size[1] / 2, width: size[0], height: size[1] };
  const borders = [...boxes.filter((box) => box.inside).flatMap(bordersOf), ...bordersOf(whole).slice(0, 2)];
  const traces = edges.map(traceOf);
  return (index, numbers) => {
    const own = traces[index];
    const reach = { ...own.whole, width: own.whole.width + 2 * REACH, height: own.whole.height + NUMBER_HEIGHT };
    const near = taken.filter((area) => overlap(area, reach));
    const nearNumbers = numbers.filter((area) => overlap(area, reach));
    const others = traces.filter((trace) => trace !== own && overlap(trace.whole, reach));
    const isLegible = (/** @type {Spot} */ spot) => !covers(areaOf(spot), nearNumbers);
    const isClear = (/** @type {Spot} */ spot) =>
      isLegible(spot) && !covers(areaOf(spot), near) && !(spot.side && covers(areaOf(spot), own.pieces));
    const isFree = (/** @type {Spot} */ spot) =>
      isClear(spot) && !others.some(({ pieces }) => covers(clearingOf(spot), pieces));
    const isShort = Math.hypot(own.whole.width, own.whole.height) < SHORT_EDGE;
    const sides = isShort ? [1, -1, 0] : [0, 1, -1];
    const spots = sides.flatMap((side) => SHARES_TRIED.map((share) => spotOn(edges[index], share, side)));
    const free = spots.find((spot) => isFree(spot) && !covers(areaOf(spot), borders)) ?? spots.find(isFree);
    return free ?? { ...(spots.find(isClear) ?? spots.find(isLegible) ?? spots[0]), quiet: true };
  };
}

/** @param {Edge} edge @param {number} share @param {number} side @returns {Spot} */
function spotOn({ points, links }, share, side) {
  const [x, y] = along(points, share);
  const width = NUMBER_WIDTH + (links.length > 1 ? PREFIX_WIDTH : 0);
  return { x, y, width, height: NUMBER_HEIGHT, side, quiet: false };
}

/** What its number may cover. @param {Spot} spot @returns {Area} */
function areaOf({ x, y, width, height, side }) {
  return { x: x + side * (width / 2 + BESIDE), y, width, height };
}

/** One beside its edge keeps well away from the others, or it could be taken for theirs. @param {Spot} spot */
function clearingOf(spot) {
  return { ...areaOf(spot), width: spot.width + (spot.side ? 4 * BESIDE : 0) };
}

/** With a stub of the line before it. @param {Edge} edge @returns {Area} */
function arrowheadOf({ points }) {
  const [x, y] = points[points.length - 1];
  return { x, y, ...ARROWHEAD };
}

/** Areas that cover an edge from end to end. @param {Edge} edge */
function traceOf({ points }) {
  const trace = [...ALONG_AN_EDGE.map((share) => along(points, share)), points[points.length - 1]];
  return { whole: around(trace), pieces: trace.slice(1).map((point, index) => around([trace[index], point])) };
}

/** @param {Point[]} points @returns {Area} */
function around(points) {
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  const [left, right, top, bottom] = [Math.min(...xs), Math.max(...xs), Math.min(...ys), Math.max(...ys)];
  return { x: (left + right) / 2, y: (top + bottom) / 2, width: right - left + LINE_WIDTH, height: bottom - top };
}

/** @param {Area} frame @returns {Area} */
function titleOf({ x, y, width, height }) {
  return { x, y: y - height / 2 + TITLE_HEIGHT / 2, width, height: TITLE_HEIGHT };
}

/** @param {Area} frame @returns {Area[]} */
function bordersOf({ x, y, width, height }) {
  const sides = [-1, 1].map((side) => ({ x: x + (side * width) / 2, y, width: 0, height }));
  return [...sides, { x, y: y + height / 2, width, height: 0 }];
}

/** @param {Area} spot @param {Area[]} areas */
function covers(spot, areas) {
  return areas.some((area) => overlap(spot, area));
}

/** @param {Area} a @param {Area} b */
function overlap(a, b) {
  return 2 * Math.abs(a.x - b.x) <= a.width + b.width && 2 * Math.abs(a.y - b.y) <= a.height + b.height;
}

/** @param {Picture} picture @param {Spot[]} spots @returns {Area} */
export function boundsOf({ size: [width, height] }, spots) {
  const areas = spots.filter(({ quiet }) => !quiet).map(areaOf);
  const left = areas.reduce((least, area) => Math.min(least, area.x - area.width / 2), 0);
  const right = areas.reduce((most, area) => Math.max(most, area.x + area.width / 2), width);
  return { x: (left + right) / 2, y: height / 2, width: right - left, height };
}
