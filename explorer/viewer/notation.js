// Writes a node's rule out: with its own names, and then with its own numbers.
import { h } from "./dom.js";
import { axesOf, isAggregate, sumOf } from "./formulas.js";
import { number } from "./tensors.js";

/** @import { IndexSum, Position } from "./formulas.js" */
/** @import { Term } from "./types.js" */
/** @import { WorkedNode, WorkedStep } from "./worked.js" */

const MOST_SUMMANDS = { named: 2, numbered: 6, ofMany: 3 };

/** As "[1, 0]". A single number needs no index. @param {number[]} shape @param {number} element */
export function indexText(shape, element) {
  const index = axesOf(shape).map(({ length, stride }) => Math.floor(element / stride) % length);
  return shape.some((length) => length > 1) ? `[${index.join(",")}]` : "";
}

/** @param {Term} term @param {(term: Term) => string | undefined} atom Text for those that are not written out. @returns {string} */
function termText(term, atom) {
  return atom(term) ?? term.form.replace(/\{(\d)\}/g, (slot, arg, at) => {
    const text = termText(term.args[arg], atom);
    const follows = /([·/+−^] ?)$/.test(term.form.slice(0, at));
    const raised = /^[²³^]/.test(term.form.slice(at + slot.length));
    return (text.startsWith("-") && follows) || (raised && /^-|\de/.test(text)) ? `(${text})` : text;
  });
}

/** @param {Term} term @param {Record<string, string>} names */
export function namedText(term, names) {
  return termText(term, (atom) => (atom.op === "read" ? names[atom.value] : undefined)).replaceAll("ᵀᵀ", "");
}

/** @param {string} words @param {Record<string, string>} names */
export function wordsText(words, names) {
  return words.replace(/\{(\w+)\}/g, (_, symbol) => `\`${names[symbol]}\``);
}

/** Sides that read the same are written once. The last is the result. @param {string[]} sides */
export function equationLine(sides, firstSign = "=", measured = false) {
  const reading = sides.map((side) => side.replaceAll("−", "-"));
  const distinct = sides.filter((_, index) => reading[index] !== reading[index + 1]);
  const pieces = distinct.map((side, index) => {
    const sign = index === 0 ? "" : ` ${index === 1 ? firstSign : "="} `;
    return h("span", {}, sign, measured && index === distinct.length - 1 ? h("b", {}, side) : side);
  });
  return h("p.line", {}, ...pieces);
}

/** The formula for the whole gradient. @param {WorkedNode} worked @param {WorkedStep} workedStep */
export function formulaText({ names }, { step, sum }) {
  if (step.whole) return namedText(step.whole, names);
  const text = namedText(step.term, names);
  const dims = `dim${sum?.summed.length === 1 ? "" : "s"} ${sum?.summed.join(", ")}`;
  return sum?.summed.length ? `Σ ${asSummand(step.term, text)} along ${dims}` : text;
}

/** The sum that makes one element, by name and then by number. @param {WorkedNode} worked @param {IndexSum} sum @param {number} element */
export function elementTexts(worked, sum, element) {
  const positions = sum.summands(element);
  const valueAt = (/** @type {Term} */ term, /** @type {Position} */ at) => sum.value(term, at, worked.read);
  const named = (/** @type {Position} */ at) =>
    termText(sum.term, (atom) => {
      if (isAggregate(atom)) return namedText(atom, worked.names);
      if (atom.op !== "read") return undefined;
      const tensor = atom.value in sum.layouts && worked.tensors[atom.value];
      return worked.names[atom.value] + (tensor ? indexText(tensor.shape, sum.element(atom.value, at)) : "");
    });
  const numbered = (/** @type {Position} */ at) =>
    termText(sum.term, (atom) => (atom.op === "read" || isAggregate(atom) ? number(valueAt(atom, at)) : undefined));
  if (positions.length === 1) return [named(positions[0]), numbered(positions[0])];

  const joined = (/** @type {string[]} */ texts) => texts.map((text) => asSummand(sum.term, text)).join(" + ");
  const names = joined(positions.slice(0, MOST_SUMMANDS.named).map(named));
  const written = positions.length > MOST_SUMMANDS.numbered ? MOST_SUMMANDS.ofMany : positions.length;
  const numbers = joined(positions.slice(0, written).map(numbered));
  const rest = positions.slice(written).map((at) => valueAt(sum.term, at));
  return [
    positions.length > MOST_SUMMANDS.named ? `${names} + …` : names,
    rest.length ? `${numbers} + (${rest.length} more, together ${number(sumOf(rest))})` : numbers,
  ];
}

/** @param {Term} term @param {string} text */
function asSummand(term, text) {
  return ["add", "sub", "if"].includes(term.op) || /^[-−]/.test(text) ? `(${text})` : text;
}
