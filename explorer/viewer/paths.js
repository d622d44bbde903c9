// The chain rule for one element of a leaf: a sum over the paths from the loss, of the product of the slopes on each.
import { sumOf } from "./formulas.js";
import { valuesOf } from "./tensors.js";
import { graphRules, isClose, isWhole, workedNode } from "./worked.js";

/** @import { Store } from "./store.js" */
/** @import { Graph } from "./types.js" */

/** @typedef {{node: number, element: number, slope: number, rest: ?Trail, product: number}} Trail Down to the leaf. */
/** @typedef {{node: number, result: ?number}} Passed A node on a route, and its result if that is known. */
/** @typedef {{count: number, total: number, magnitude: number, largest: Trail[]}} Bundle Paths between two elements. */

const MOST_PATHS = 4;
const MOST_CHAIN_TERMS = 300_000;

/** For each node, the edges that sent it a gradient in this pass. @param {Store} store */
export function sendersOf(store) {
  const { nodes } = /** @type {Graph} */ (store.graph);
  /** @type {{user: number, slot: number}[][]} */
  const senders = nodes.map(() => []);
  for (const { node: user, outgoing } of store.pass?.firings ?? []) {
    outgoing.forEach((tensor, slot) => tensor >= 0 && senders[nodes[user].edges[slot]]?.push({ user, slot }));
  }
  return senders;
}

/**
 * All the paths, and the largest few, each of which starts with the gradient that the pass was given.
 * Otherwise, the reason why they cannot be followed.
 * @param {Store} store @param {number} leafNode @param {number} element @param {number} measured
 * @returns {Bundle | string}
 */
export function pathsTo(store, leafNode, element, measured) {
  const senders = sendersOf(store);
  const start = { node: leafNode, element, slope: 1, rest: null, product: 1 };
  /** @type {Map<number, Bundle>[]} By node and element. */
  const reached = senders.map(() => new Map());
  reached[leafNode].set(element, { count: 1, total: 1, magnitude: 1, largest: [start] });
  const all = noPaths();
  let terms = 0;
  for (let node = leafNode; node < senders.length; node++) {
    if (!reached[node].size) continue;
    if (!senders[node].length) {
      const given = store.received(node);
      if (!given || !isWhole(given)) return "the gradient that the pass began with was not kept whole";
      const seeds = valuesOf(store.page, given);
      for (const [at, bundle] of reached[node]) extendPaths(all, bundle, node, at, seeds[at]);
    }
    for (const { user, slot } of senders[node]) {
      const worked = workedNode(store, user);
      const { sum, obstacle } = worked.steps.find(({ step }) => step.slot === slot) ?? {};
      const title = `\`${store.fact(user).title}\``;
      if (obstacle) return `at ${title}, ${obstacle}`;
      if (!sum || worked.doubt) return `there is no formula for ${title}`;
      const picks = worked.rule.operands.some(({ role }) => role === "position");
      for (const [at, bundle] of reached[node]) {
        const sources = sum.sources(at, worked.read).g;
        terms += sources.size * sum.cost / (store.sent(user, slot)?.size ?? 1);
        if (terms > MOST_CHAIN_TERMS) return "there are too many to follow";
        for (const source of sources) {
          // A rule is linear in g, so with one element of g set to 1 it gives that element's slope.
          const slope = sum.result(at, (symbol, i) => (symbol === "g" ? Number(i === source) : worked.read(symbol, i)));
          if (picks && slope === 0) continue;
          reached[user].set(source, extendPaths(reached[user].get(source) ?? noPaths(), bundle, user, source, slope));
        }
      }
    }
  }
  const agrees = isClose(graphRules(store), all.total, measured, all.magnitude);
  const causes = "A hook, rounding, a NaN or a second start of the pass on their way can do that";
  return agrees ? all : `they do not add up to the measured gradient. ${causes}`;
}

/** @returns {Bundle} */
function noPaths() {
  return { count: 0, total: 0, magnitude: 0, largest: [] };
}

/**
 * Adds to `bundle` the paths that go on through `below`.
 * @param {Bundle} bundle @param {Bundle} below @param {number} node @param {number} element @param {number} slope
 */
function extendPaths(bundle, below, node, element, slope) {
  bundle.count += below.count;
  bundle.total += slope * below.total;
  bundle.magnitude += Math.abs(slope) * below.magnitude;
  const longer = below.largest.map((rest) => ({ node, element, slope, rest, product: slope * rest.product }));
  const size = (/** @type {Trail} */ { product }) => (Number.isNaN(product) ? Infinity : Math.abs(product));
  bundle.largest = [...bundle.largest, ...longer].sort((a, b) => size(b) - size(a)).slice(0, MOST_PATHS);
  return bundle;
}

/** The nodes from the loss to a leaf along the largest gradients, and how many routes there are. @param {Store} store @param {number} leafNode */
export function mainRoute(store, leafNode) {
  const senders = sendersOf(store);
  /** @type {number[]} */
  const routes = [];
  for (let node = senders.length - 1; node >= leafNode; node--) {
    routes[node] = sumOf(senders[node].map(({ user }) => routes[user])) || 1;
  }
  const size = (/** @type {{user: number, slot: number}} */ { user, slot }) => {
    const sent = store.sent(user, slot);
    return sent?.bad ? Infinity : sent?.norm || 0;
  };
  /** @type {Passed[]} */
  const route = [];
  let node = leafNode;
  while (senders[node].length) {
    const { user, slot } = senders[node].reduce((best, next) => (size(next) > size(best) ? next : best));
    route.push({ node, result: store.resultTaken(user, slot) });
    node = user;
  }
  route.push({ node, result: null });
  return { route: route.reverse(), count: routes[leafNode] };
}
