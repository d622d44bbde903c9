// Finds a node or a group again in another graph of the same run, such as that of a longer sequence.

/** @import { Graph, View } from "./types.js" */

/** @typedef {{graph?: Graph, view?: View}} Shown */
/** @typedef {Map<?number, number>} Counterparts What each node or group has become. */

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
  if (!graph || !view) return parts;
  const add = (/** @type {string} */ key, /** @type {number} */ part) => {
    if (!parts.has(key)) parts.set(key, []);
    parts.get(key)?.push(part);
  };
  graph.nodes.forEach((_, node) => add(nodeKey(graph, node), node));
  view.groups.forEach(({ kind, result }, group) => add(kind + nodeKey(graph, result), ~group));
  return parts;
}

/** Rounds are counted from the loss, and one too many gets the first. @param {Shown} from @param {Shown} to */
export function counterparts(from, to) {
  const others = partsByKey(to);
  /** @type {Counterparts} */
  const found = new Map();
  for (const [key, parts] of partsByKey(from)) {
    const alike = others.get(key);
    if (alike) parts.forEach((part, at) => found.set(part, alike.at(at - parts.length) ?? alike[0]));
  }
  return found;
}
