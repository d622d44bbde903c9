// Runs one step of a derivative rule on measured numbers, an element at a time. derivatives/rule.py explains the form.

/** @import { Operand, Rule, RuleStep, Term } from "./types.js" */

/** @typedef {{length: number, stride: number}[]} Axes How a tensor lies over the last axes of a step's space. */
/** @typedef {number[]} Position An index on each axis of that space. */
/** @typedef {(symbol: string, element: number) => number} Reader */

/** @param {number} x */
const normalDensity = (x) => Math.exp(-x * x / 2) / Math.sqrt(2 * Math.PI);

/** By its Taylor series, since JavaScript has no erf. @param {number} x */
function normalDistribution(x) {
  if (Math.abs(x) > 8) return x > 0 ? 1 : 0;
  let sum = 0;
  let next = x;
  for (let odd = 3; Math.abs(next) > 1e-17; odd += 2) {
    sum += next;
    next = next * x * x / odd;
  }
  return 0.5 + sum * normalDensity(x);
}

/** @type {Record<string, (...values: number[]) => number | boolean>} */
const TERM_FUNCTIONS = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => a / b,
  pow: Math.pow,
  neg: (a) => -a,
  gt: (a, b) => a > b,
  ge: (a, b) => a >= b,
  lt: (a, b) => a < b,
  le: (a, b) => a <= b,
  eq: (a, b) => a === b,
  ne: (a, b) => a !== b,
  and: (a, b) => a && b,
  or: (a, b) => a || b,
  if: (test, a, b) => (test ? a : b),
  max: Math.max,
  abs: Math.abs,
  sign: Math.sign,
  sqrt: Math.sqrt,
  exp: Math.exp,
  ln: Math.log,
  sin: Math.sin,
  cos: Math.cos,
  sigmoid: (x) => 1 / (1 + Math.exp(-x)),
  cdf: normalDistribution,
  pdf: normalDensity,
};

/** Whether it combines values along the rule's dims. @param {Term} term */
export const isAggregate = (term) => ["sum", "mean", "count"].includes(term.op);

/** @param {number[]} values */
export const sumOf = (values) => values.reduce((sum, value) => sum + value, 0);

/** @param {Term} term @returns {string[]} */
export function symbolsIn(term) {
  return term.op === "read" ? [term.value] : term.args.flatMap(symbolsIn);
}

/** @param {number[]} shape @returns {Axes} */
export function axesOf(shape) {
  return shape.map((length, dim) => ({ length, stride: shape.slice(dim + 1).reduce((a, b) => a * b, 1) }));
}

/** @param {Rule} rule @param {number} rank */
function dimsOf({ dims }, rank) {
  return dims && rank ? dims.map((dim) => ((dim % rank) + rank) % rank) : [...Array(rank).keys()];
}

/** @param {Rule} rule @param {Operand} operand @param {number[]} shape @param {number[]} inputShape @returns {Axes} */
function layOut(rule, operand, shape, inputShape) {
  const dims = dimsOf(rule, inputShape.length);
  if (operand.placing === "reduced") return axesOf(inputShape.map((length, dim) => (dims.includes(dim) ? 1 : length)));
  const own = axesOf(shape);
  if (operand.placing === "swapped") {
    return own.map((axis, dim) => (dims.includes(dim) && own[dims[0] + dims[1] - dim]) || axis);
  }
  const letters = operand.axes.slice(Math.max(operand.axes.length - shape.length, 0));
  const lettered = own.splice(own.length - letters.length);
  return [...own, ...[...rule.axes].map((letter) => lettered[letters.indexOf(letter)] ?? { length: 1, stride: 0 })];
}

export class IndexSum {
  /**
   * @param {Rule} rule @param {RuleStep} step @param {number[]} shape Of the input whose gradient it gives.
   * @param {Record<string, number[]>} shapes Of g, and of the other tensors that the step reads.
   */
  constructor(rule, step, shape, shapes) {
    this.term = step.term;
    this.roles = Object.fromEntries(rule.operands.map(({ symbol, role }) => [symbol, role]));
    const input = /** @type {Operand} */ (rule.operands.find(({ slot }) => slot === step.slot));
    this.target = layOut(rule, input, shape, shape);
    const read = rule.operands.filter(({ symbol }) => symbol in shapes);
    this.layouts = Object.fromEntries(read.map((o) => [o.symbol, layOut(rule, o, shapes[o.symbol], shape)]));
    const all = [this.target, ...Object.values(this.layouts)];
    const rank = Math.max(...all.map((axes) => axes.length));
    const lengths = (/** @type {number} */ axis) => all.map((axes) => axes.at(axis - rank)?.length ?? 1);
    this.space = Array.from({ length: rank }, (_, axis) => Math.max(...lengths(axis)));
    this.dims = dimsOf(rule, rank);
    this.summed = [...this.space.keys()].filter((axis) => lengths(axis)[0] < this.space[axis]);
    this.count = this.dims.reduce((count, axis) => count * this.space[axis], 1);
    this.size = this.space.reduce((a, b) => a * b, 1);
  }

  /** The positions whose terms add up to one element of the gradient. @param {number} element */
  summands(element) {
    const own = this.target.map(({ length, stride }) => (length > 1 ? Math.floor(element / stride) % length : 0));
    return this.along([...Array(this.space.length - own.length).fill(0), ...own], this.summed);
  }

  /** All that differ from `position` on these axes alone. @param {Position} position @param {number[]} axes */
  along(position, axes) {
    let positions = [position];
    for (const axis of axes) {
      positions = positions.flatMap((at) => Array.from({ length: this.space[axis] }, (_, to) => at.with(axis, to)));
    }
    return positions;
  }

  /** Which of a tensor's elements lies at a position. @param {string} symbol @param {Position} position */
  element(symbol, position) {
    const axes = this.layouts[symbol];
    const skipped = position.length - axes.length;
    return axes.reduce((at, { length, stride }, axis) => at + (length > 1 ? position[axis + skipped] * stride : 0), 0);
  }

  /** @param {Term} term @param {Position} position @param {Reader} read @returns {number} */
  value(term, position, read) {
    if (term.op === "number") return Number(term.value);
    if (term.op === "read") {
      if (this.roles[term.value] === "count") return this.count;
      if (this.roles[term.value] === "position") return position[this.dims[0]] ?? 0;
      return read(term.value, this.element(term.value, position));
    }
    if (isAggregate(term)) return this.aggregate(term, position, (at) => this.value(term.args[0], at, read));
    return Number(TERM_FUNCTIONS[term.op](...term.args.map((arg) => this.value(arg, position, read))));
  }

  /**
   * What its value would be if nothing in it cancelled. Rounding errors are in proportion to this.
   * @param {Term} term @param {Position} position @param {Reader} read @returns {number}
   */
  magnitude(term, position, read) {
    const of = (/** @type {Term} */ arg) => this.magnitude(arg, position, read);
    const [first, second, third] = term.args;
    if (isAggregate(term)) return this.aggregate(term, position, (at) => this.magnitude(first, at, read));
    if (term.op === "add" || term.op === "sub") return of(first) + of(second);
    if (term.op === "mul") return of(first) * of(second);
    if (term.op === "neg") return of(first);
    if (term.op === "div") return of(first) / Math.abs(this.value(second, position, read));
    if (term.op === "if") return of(this.value(first, position, read) ? second : third);
    const size = Math.abs(this.value(term, position, read));
    return term.op === "cdf" || term.op === "ln" ? size + 1e-3 : size; // PyTorch gets these from a number near 1.
  }

  /** @param {Term} term @param {Position} position @param {(position: Position) => number} valueAt */
  aggregate(term, position, valueAt) {
    return sumOf(this.along(position, this.dims).map(valueAt)) / (term.op === "mean" ? this.count : 1);
  }

  /** The elements of each tensor that go into one element of the gradient. @param {number} element @param {Reader} read */
  sources(element, read) {
    /** @type {Record<string, Set<number>>} */
    const found = Object.fromEntries(Object.keys(this.layouts).map((symbol) => [symbol, new Set()]));
    for (const position of this.summands(element)) {
      found.g.add(this.element("g", position));
      this.value(this.term, position, (symbol, index) => {
        found[symbol].add(index);
        return read(symbol, index);
      });
    }
    return found;
  }

  /** @param {number} element @param {Reader} read */
  result(element, read) {
    return sumOf(this.summands(element).map((position) => this.value(this.term, position, read)));
  }

  /** How many terms are worked out for the whole gradient. */
  get cost() {
    /** @type {(term: Term) => boolean} */
    const aggregates = (term) => isAggregate(term) || term.args.some(aggregates);
    return this.size * (aggregates(this.term) ? this.count : 1);
  }
}
