// The chosen leaf's gradient: before + this step = now, and its course over the run.
import { courseFigure } from "./course.js";
import { h, prose, show } from "./dom.js";
import { equationFigure } from "./equation.js";
import { afterPaint, plot, plotToFit } from "./plots.js";
import { tensor } from "./tensors.js";

/** @import { Panels } from "./equation.js" */
/** @import { Store } from "./store.js" */
/** @import { Tensor } from "./tensors.js" */
/** @import { Leaf, Page } from "./types.js" */

/** @param {Store} store */
export function accumulationView(store) {
  const about = h("span.muted.about");
  const headings = h("div.thirds.headings");
  const blanks = h("div.thirds.blanks");
  const captions = h("div.captions");
  const equation = h("div.plot");
  const course = h("div.plot");
  /** Whether a step shows the gradient that it used, in place of what it did to the weight. */
  let showsUsed = false;
  const toggleUsed = () => {
    showsUsed = !showsUsed;
    draw();
  };
  const used = h("button.used", { type: "button", title: "Show the gradient that the step used", onclick: toggleUsed });

  const draw = () => {
    if (store.leaf === null || store.tab !== "gradient") return;
    const { page, colours } = store;
    const leaf = page.leaves[store.leaf];
    const move = leaf.frames[store.frame]?.move;
    const panels = (!showsUsed && move) || (leaf.frames[store.frame] ?? leaf.opening);
    const form = /** @type {Tensor} */ (tensor(page, leaf.form));
    const grid = (panels === move && tensor(page, panels.tensors[0])) || form;
    used.hidden = !move;
    used.textContent = move?.used ?? "";
    used.setAttribute("aria-pressed", showsUsed);
    about.textContent = about.title = grid.about;
    headings.classList.toggle("adds-up", form.size === 1); // Tensors add, but their norms do not.
    show(headings, panelHeadings(page, panels));
    show(blanks, panelOverlays(page, panels));
    show(captions, courseCaptions(leaf));
    course.style.visibility = equation.style.visibility = leaf.frames.length ? "" : "hidden";
    plotToFit(equation, (height) => equationFigure({ page, colours }, leaf, panels, grid, height));
    plot(course, courseFigure(store, leaf.course));
  };

  let drawn = store.leaf;
  store.watch(() => [store.page, store.leaf, store.frame, store.tab, store.colours], () => {
    if (drawn === store.leaf) return draw();
    drawn = store.leaf;
    afterPaint(draw);
  });
  const subject = h("div.subject", {}, leafPicker(store), about, used);
  const sum = h("div.sum", {}, subject, headings, h("div.equation", {}, equation, blanks));
  return h("div.accumulation", {}, sum, captions, h("div.course", {}, course));
}

/** @param {Store} store */
function leafPicker(store) {
  const picker = h("select", { "aria-label": "Leaf", onchange: () => store.chooseLeaf(Number(picker.value)) });
  let listed = "";
  store.watch(() => [store.page, store.leaf], () => {
    const names = store.page.leafOrder.map((id) => ({ id, name: store.page.leaves[id].brief }));
    const wanted = JSON.stringify(names);
    // Filling it again would close it while the user chooses.
    if (listed !== wanted) show(picker, names.map(({ id, name }) => h("option", { value: id }, name)));
    listed = wanted;
    if (picker.value !== `${store.leaf}`) picker.value = store.leaf;
  });
  return picker;
}

/** What stands in place of a panel that has no values. @param {Page} page @param {Panels} panels @param {number} panel */
function blankText(page, panels, panel) {
  if (panel === 1 && panels.verb) return panels.verb;
  return tensor(page, panels.tensors[panel])?.rows ? "" : panels.sizes[panel];
}

/** @param {Page} page @param {Panels} panels */
function panelHeadings(page, panels) {
  return panels.headings.map((text, index) => {
    if (index % 2) return h("span.sign", {}, text);
    const size = blankText(page, panels, index / 2) ? "\u00a0" : panels.sizes[index / 2];
    return h("div", {}, h("span", {}, text), h("b", {}, size));
  });
}

/** @param {Page} page @param {Panels} panels */
function panelOverlays(page, panels) {
  const [before, middle, after] = [0, 1, 2].map((panel) => {
    const blank = blankText(page, panels, panel);
    if (blank) return h("div.blank", {}, blank);
    return h("div", {}, panel === 1 && panels.badge && h("span.magnified", {}, panels.badge));
  });
  return [before, h("span"), middle, h("span"), after];
}

/** @param {Leaf} leaf */
function courseCaptions({ frames, course, why }) {
  if (!frames.length) return [h("p.why", {}, ...prose(why))];
  const withBuffer = [h("i.key-grad"), course.normOf, " and ", h("i.key-buffer"), course.buffer];
  return [
    h("span", {}, course.valuesCaption),
    h("span", {}, "norm of ", ...(course.buffer ? withBuffer : [course.normOf])),
  ];
}
