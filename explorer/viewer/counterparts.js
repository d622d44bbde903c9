// Finds a node or a group again in another graph of the same run, such as that of a longer sequence.

/** @import { Graph, View } from "./types.js" */

/** @typedef {{graph: Graph, view: View}} Shown */

/** @param {Graph} graph @param {number} node */
function nodeKey(graph, node) {
  if (node < 0) return "";
  const { op, place, module, leaf, name } = graph.facts[graph.nodes[node].fact];
  return JSON.stringify([op, place, module, leaf, name]);
}

/** Its nodes and groups, by what tells them apart. A loop's rounds are alike. @param {Shown} shown */
function partsByKey({ graph, view }) {
  /** @type {Map<string, number[]>} */
  const parts = new Map();
  const add = (/** @type {string} */ key, /** @type {number} */ part) => {
    if (!parts.has(key)) parts.set(key, []);
    parts.get(key)?.push(part);
  };
  graph.nodes.forEach((_, node) => add(nodeKey(graph, node), node));
  view.groups.forEach(({ kind, result }, group) => add(kind + nodeKey(graph, result), ~group));
  return parts;
}

/** A round that the other graph lacks gets its last. @param {Shown} from @param {Shown} to */
export function counterparts(from, to) {
  const others = partsByKey(to);
  /** @type {Map<number, number>} */
  const found = new Map();
  for (const [key, parts] of partsByKey(from)) {
    const alike = others.get(key);
    if (alike) parts.forEach((part, rank) => found.set(part, alike[Math.min(rank, alike.length - 1)]));
  }
  return found;
}
