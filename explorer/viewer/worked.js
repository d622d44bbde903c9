// Gives a node's rule the numbers of the pass on show, and checks that it reproduces the gradients that were measured.
import { IndexSum, sumOf, symbolsIn } from "./formulas.js";
import { number, valuesOf } from "./tensors.js";

/** @import { Reader } from "./formulas.js" */
/** @import { Store } from "./store.js" */
/** @import { Tensor } from "./tensors.js" */
/** @import { Graph, GraphRules, Operand, PassStop, RuleStep } from "./types.js" */

/**
 * @typedef {object} WorkedStep
 * @property {RuleStep} step
 * @property {number} target The node that it sends to.
 * @property {?Tensor} sent
 * @property {?IndexSum} sum Null if a shape is not known.
 * @property {string} obstacle Why it cannot be worked out. Empty if it can.
 * @property {boolean} agrees With the measured gradient. False if it cannot be worked out.
 * @property {boolean} [firstAgrees] Despite the obstacle, its first element was worked out: every sample holds that.
 */

const MOST_TERMS = 100_000;

/** @type {WeakMap<PassStop, Map<number, WorkedNode>>} */
const workedNodes = new WeakMap();

/** @param {Store} store @returns {GraphRules} */
export function graphRules(store) {
  return store.page.rules.graphs[/** @type {PassStop} */ (store.pass).graph];
}

/** @param {?Tensor} tensor */
export function isWhole(tensor) {
  return tensor !== null && tensor.size > 0 && tensor.rows * tensor.columns === tensor.size;
}

/** @param {GraphRules} limits @param {number} found @param {number} measured @param {number} magnitude */
export function isClose({ rounding, underflow }, found, measured, magnitude) {
  if (!Number.isFinite(found) || !Number.isFinite(measured)) return Object.is(Math.fround(found), measured);
  return Math.abs(found - measured) <= rounding * magnitude + underflow;
}

/** @param {Store} store @param {number} node One of the trace's own. */
export function workedNode(store, node) {
  const pass = /** @type {PassStop} */ (store.pass);
  const known = workedNodes.get(pass) ?? new Map();
  workedNodes.set(pass, known);
  if (!known.has(node)) known.set(node, new WorkedNode(store, node));
  return /** @type {WorkedNode} */ (known.get(node));
}

export class WorkedNode {
  /** @param {Store} store @param {number} node */
  constructor(store, node) {
    const { page } = store;
    this.limits = graphRules(store);
    const { rule, names, hooked } = page.rules.named[this.limits.nodes[node]];
    this.rule = page.rules.rules[rule];
    this.edges = /** @type {Graph} */ (store.graph).nodes[node].edges;
    this.tensors = Object.fromEntries(this.rule.operands.map((o) => [o.symbol, operandTensor(store, node, o)]));
    this.literals = this.literalTexts(store, node);
    this.names = { ...names, ...this.literals };
    /** @type {Record<string, number[]>} */
    const values = {};
    /** @type {Reader} */
    this.read = (symbol, element) => {
      values[symbol] ??= valuesOf(page, /** @type {Tensor} */ (this.tensors[symbol]));
      return values[symbol][element];
    };
    const sending = this.rule.steps.filter(({ slot }) => this.edges[slot] >= 0);
    this.steps = sending.map((step) => this.work(store, step, store.sent(node, step.slot)));
    /** Why the rule is not shown. Empty if it is. */
    this.doubt = "";
    if (this.steps.some(({ obstacle, agrees }) => !obstacle && !agrees)) {
      const cause = hooked ? "A hook changed them." : "A hook, rounding or a NaN can do that.";
      this.doubt = `The usual rule does not give the gradients that were measured here, so it is not shown. ${cause}`;
    } else if (hooked && !(this.steps.length && this.steps.every(({ agrees }) => agrees))) {
      this.doubt = "A hook may replace this node's gradients, so its usual rule is not shown.";
    }
  }

  /** The 4 of `4 * x` needs no letter. @param {Store} store @param {number} node @returns {Record<string, string>} */
  literalTexts(store, node) {
    if (store.graph?.constants.some((users) => users.includes(node))) return {};
    return Object.fromEntries(this.rule.operands.flatMap(({ symbol, role, slot }) => {
      const tensor = this.tensors[symbol];
      const literal = role === "input" && this.edges[slot] < 0 && tensor?.shape.length === 0 && isWhole(tensor);
      return literal ? [[symbol, number(valuesOf(store.page, tensor)[0])]] : [];
    }));
  }

  /** The operands that are tensors, and that a step reads. @param {RuleStep} step */
  tensorsRead(step) {
    const read = ["g", ...symbolsIn(step.term)];
    return this.rule.operands.filter(({ symbol, role }) =>
      read.includes(symbol) && !["count", "position"].includes(role)
    );
  }

  /** @param {Store} store @param {RuleStep} step @param {?Tensor} sent @returns {WorkedStep} */
  work(store, step, sent) {
    const unworked = { step, target: this.edges[step.slot], sent, sum: null, agrees: false };
    if (!sent) return { ...unworked, obstacle: "it sent no gradient" };
    const symbols = this.tensorsRead(step).map(({ symbol }) => symbol);
    const unseen = symbols.find((symbol) => !this.tensors[symbol]);
    if (unseen) return { ...unworked, obstacle: `${this.names[unseen]} was not recorded` };
    const shapes = Object.fromEntries(symbols.map((symbol) => [symbol, this.tensors[symbol]?.shape ?? []]));
    const sum = new IndexSum(this.rule, step, sent.shape, shapes);
    const partial = symbols.find((symbol) => !isWhole(this.tensors[symbol]));
    const measured = valuesOf(store.page, sent);
    if (partial || !isWhole(sent)) {
      const [name, tensor] = partial ? [this.names[partial], this.tensors[partial]] : ["the gradient", sent];
      const obstacle = tensor?.rows ? `only a sample of ${name} was kept` : `the values of ${name} were not kept`;
      const firstAgrees = measured.length > 0 && this.canWorkFirst(sum, sent) && this.gives(sum, 0, measured[0]);
      return { ...unworked, sum, obstacle, firstAgrees };
    }
    if (sum.cost > MOST_TERMS) return { ...unworked, sum, obstacle: "it has too many terms" };
    const agrees = measured.every((value, element) => this.gives(sum, element, value));
    return { ...unworked, sum, obstacle: "", agrees };
  }

  /** @param {IndexSum} sum @param {Tensor} sent */
  canWorkFirst(sum, sent) {
    if (sum.cost / sent.size > MOST_TERMS / 100) return false;
    return Object.entries(sum.sources(0, () => 0)).every(([symbol, elements]) => {
      const tensor = this.tensors[symbol];
      return isWhole(tensor) || (tensor?.rows && Math.max(...elements) === 0);
    });
  }

  /** @param {IndexSum} sum @param {number} element @param {number} measured */
  gives(sum, element, measured) {
    const magnitude = sumOf(sum.summands(element).map((at) => sum.magnitude(sum.term, at, this.read)));
    return isClose(this.limits, sum.result(element, this.read), measured, magnitude);
  }
}

/**
 * What the node saved is what its backward used. A forward value stands in where more of that was kept.
 * @param {Store} store @param {number} node @param {Operand} operand
 */
function operandTensor(store, node, { role, saved: name, slot }) {
  if (role === "gradient") return store.received(node);
  const entry = store.pass?.saved.find((saved) => saved.node === node && saved.name === name);
  const saved = store.tensor(entry?.tensor ?? -1);
  const source = role === "result" ? node : store.graph?.nodes[node].edges[slot] ?? -1;
  const forward = store.value(source);
  if (!saved || !forward || isWhole(saved)) return saved ?? forward;
  const same = saved.boxText === forward.boxText && !(Math.abs(saved.norm / forward.norm - 1) > 1e-5);
  return same && (isWhole(forward) || !saved.measured) ? forward : saved;
}
