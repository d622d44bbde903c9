// The inspector for an operation: its rule worked out, and the tensors that go into it.
import { card, emptyCard, further, someCards, strikingElement } from "./cards.js";
import { backwardCheck } from "./checks.js";
import { h, prose } from "./dom.js";
import { elementTexts, equationLine, formulaText, indexText, namedText, wordsText } from "./notation.js";
import { sendersOf } from "./paths.js";
import { number, valuesOf } from "./tensors.js";
import { graphRules, workedNode } from "./worked.js";

/** @import { Picker, Pick } from "./cards.js" */
/** @import { Store } from "./store.js" */
/** @import { WorkedNode, WorkedStep } from "./worked.js" */

/** @param {Store} store @param {number} node @param {Picker} picker */
export function aboutOperation(store, node, { pick, choose }) {
  const worked = workedNode(store, node);
  const view = new OperationView(store, node, worked, store.hasFired(node) ? pickIn(store, worked, pick) : null);
  const words = worked.doubt || wordsText(worked.rule.words, worked.names);
  const lines = worked.doubt ? [] : view.lines();
  const values = view.valueCards();
  const [opening, ...otherGradients] = view.gradientsOut(choose);
  const cards = view.pick
    ? [opening, ...view.gradientsIn(), ...view.operands(), ...otherGradients, ...values]
    : [...values, ...view.gradientsIn(), opening, ...otherGradients, ...view.operands()];
  return [
    backwardCheck(store, node),
    h("div.rule", {}, ...lines, words && h(lines.length ? "p.muted" : "p", {}, ...prose(words)), view.caveat()),
    view.pickedLine(),
    h("div.cards", {}, ...cards),
  ];
}

/** @param {WorkedNode} worked @param {WorkedStep} step */
function isPickable(worked, { agrees, sent }) {
  return agrees && !worked.doubt && (sent?.size ?? 0) > 1;
}

/** The element to explain. @param {Store} store @param {WorkedNode} worked @param {?Pick} pick @returns {?Pick} */
function pickIn(store, worked, pick) {
  const pickable = worked.steps.filter((step) => isPickable(worked, step));
  if (pickable.some(({ step, sent }) => step.slot === pick?.slot && pick.element < (sent?.size ?? 0))) return pick;
  const opening = openingStep(worked);
  return opening?.sent ? { slot: opening.step.slot, element: strikingElement(store, opening.sent) } : null;
}

/** The one to explain until another is picked. Of a layer, that is its weight's. @param {WorkedNode} worked */
function openingStep(worked) {
  return worked.steps.findLast((step) => isPickable(worked, step));
}

class OperationView {
  /** @param {Store} store @param {number} node @param {WorkedNode} worked @param {?Pick} pick */
  constructor(store, node, worked, pick) {
    this.store = store;
    this.node = node;
    this.worked = worked;
    this.pick = pick;
    this.senders = sendersOf(store);
    this.fired = store.hasFired(node);
    this.computed = store.hasComputed(node);
    this.waiting = store.position(node) === undefined ? "did not run" : "has not run yet";
    const sum = worked.steps.find(({ step }) => step.slot === pick?.slot)?.sum;
    this.lit = pick && sum ? sum.sources(pick.element, worked.read) : {};
  }

  /** @param {string} name */
  derivative(name) {
    return `∂${graphRules(this.store).loss}/∂${name}`;
  }

  /** @param {number} slot */
  inputName(slot) {
    const operand = this.worked.rule.operands.find((operand) => operand.slot === slot);
    return operand ? this.derivative(this.worked.names[operand.symbol]) : "";
  }

  lines() {
    const { rule, names, steps } = this.worked;
    const lines = steps.flatMap((step) => this.stepLines(step));
    if (!rule.forward) return lines;
    const value = this.computed ? this.store.value(this.node) : null;
    const result = value?.size === 1 ? valuesOf(this.store.page, value).map((only) => number(only)) : [];
    const forward = equationLine([names.y, namedText(rule.forward, names), ...result]);
    forward.classList.add("forward");
    return [forward, ...lines];
  }

  /** A result with several uses gets the sum of their shares. @param {WorkedStep} step */
  sign({ step, target }) {
    const result = this.store.resultTaken(this.node, step.slot);
    const uses = this.senders[target].filter(({ user, slot }) => this.store.resultTaken(user, slot) === result);
    return uses.length > 1 ? "+=" : "=";
  }

  /** @param {WorkedStep} step */
  stepLines(step) {
    if (this.fired && step.agrees && step.sent?.size === 1) return [this.elementLine(step, 0)];
    const sides = [this.inputName(step.step.slot), formulaText(this.worked, step)];
    const first = this.fired && step.firstAgrees && h("div.first", {}, this.elementLine(step, 0));
    return [equationLine(sides, this.sign(step)), first];
  }

  /** @param {WorkedStep} step @param {number} element */
  elementLine(step, element) {
    const { sum, sent } = step;
    if (!sum || !sent) return null;
    const name = this.inputName(step.step.slot) + indexText(sent.shape, element);
    const measured = number(valuesOf(this.store.page, sent)[element]);
    return equationLine([name, ...elementTexts(this.worked, sum, element), measured], this.sign(step), true);
  }

  pickedLine() {
    const step = this.worked.steps.find(({ step }) => step.slot === this.pick?.slot);
    return step && this.pick && h("div.element", { role: "status" }, this.elementLine(step, this.pick.element));
  }

  caveat() {
    const { steps, doubt } = this.worked;
    const obstacle = steps.find((step) => step.obstacle)?.obstacle;
    const how = steps.some((step) => step.agrees || step.firstAgrees) ? "Not all worked out" : "Not worked out";
    return this.fired && !doubt && obstacle && h("p.muted", {}, `${how}, because ${obstacle}.`);
  }

  valueCards() {
    const { store, node } = this;
    const { y: name = "" } = this.worked.names;
    if (!this.computed) return [emptyCard(name, "value", "not computed yet")];
    const results = store.results(node);
    const seen = this.outputs(results.length).filter((output) => results[output]);
    if (seen.length) return someCards(seen, (output) => card(store, "", `output ${output}`, results[output]));
    const value = this.worked.tensors.y ?? store.value(node);
    return [value ? card(store, name, "value", value, { lit: this.lit.y }) : emptyCard(name, "value", "not recorded")];
  }

  /** Their numbers. Only a few get a card, so those that the pass reaches come first. @param {number} count */
  outputs(count) {
    const received = this.store.receivedByResult(this.node);
    return [...Array(count).keys()].sort((one, other) => Number(!received[one]) - Number(!received[other]));
  }

  gradientsIn() {
    const { store, worked: { names } } = this;
    if (!this.fired) return [emptyCard(names.g, "gradient in", this.waiting)];
    const incoming = store.pass?.firings[store.position(this.node) ?? -1].incoming ?? [];
    return someCards(this.outputs(incoming.length), (output) => {
      const about = incoming.length > 1 ? `of output ${output}` : "gradient in";
      return card(store, names.g, about, store.tensor(incoming[output]), { lit: this.lit.g });
    });
  }

  /** @param {Picker["choose"]} choose */
  gradientsOut(choose) {
    const { store, worked, pick } = this;
    const slots = this.fired ? [...worked.edges.keys()].filter((slot) => worked.edges[slot] >= 0) : [];
    const opening = openingStep(worked)?.step.slot;
    slots.sort((one, other) => Number(other === opening) - Number(one === opening)); // First, it needs no scrolling.
    return someCards(slots, (slot) => {
      const target = worked.edges[slot];
      const pickable = worked.steps.some((step) => step.step.slot === slot && isPickable(worked, step));
      return card(store, this.inputName(slot), `to ${store.fact(target).title}`, store.sent(this.node, slot), {
        node: target,
        picked: slot === pick?.slot ? pick.element : null,
        onpick: pickable ? (element) => choose({ slot, element }) : undefined,
      });
    });
  }

  /** Those that the rule reads, and whatever else the node saved. */
  operands() {
    if (!this.computed) return [];
    const { store, worked } = this;
    const read = new Set(worked.steps.flatMap(({ step }) => worked.tensorsRead(step)));
    const saved = store.pass?.saved.filter(({ node }) => node === this.node) ?? [];
    const shown = worked.rule.operands
      .filter(({ role, symbol }) => ["input", "saved"].includes(role) && worked.tensors[symbol])
      .filter(({ symbol }) => !(symbol in worked.literals))
      .filter((operand) => read.has(operand) || saved.some(({ name }) => name === operand.saved));
    const cards = shown.map(({ symbol, slot, saved: name }) => {
      const node = worked.edges[slot] >= 0 ? worked.edges[slot] : undefined;
      const about = node === undefined ? (slot < 0 ? `saved ${name}` : "constant") : store.fact(node).title;
      const words = about === worked.names[symbol] ? "input" : about;
      return card(store, worked.names[symbol], words, worked.tensors[symbol], { node, lit: this.lit[symbol] });
    });
    const others = saved.filter(({ name }) => !worked.rule.operands.some((operand) => operand.saved === name));
    return [
      ...cards,
      ...someCards(others, ({ name, tensor }) => further(card(store, "", `saved ${name}`, store.tensor(tensor)))),
    ];
  }
}
