// The headline, the lesson, and what was found.
import { h, prose, show } from "./dom.js";

/** @import { Store } from "./store.js" */
/** @import { Finding, GradientStop, Page } from "./types.js" */

/** @param {Store} store */
export function header(store) {
  const title = h("h1");
  const state = h("span.state", { role: "status" });
  const list = h("div.findings");
  /** @type {HTMLElement[]} */
  let rows = [];

  store.watch(() => [store.page], () => {
    const { page } = store;
    show(title, [h("span.name", {}, `${page.title}: `), page.headline]);
    const focused = rows.findIndex((row) => row === document.activeElement);
    rows = page.findings.map((finding) => findingRow(store, finding));
    const cutShort = page.cutShort && h("p.cut-short", {}, page.cutShort);
    show(list, [cutShort, crashRow(page), ...rows, ...page.notices.map((notice) => h("p.notice", {}, notice))]);
    rows[focused]?.focus({ preventScroll: true });
  });
  store.watch(() => [store.page.state, !store.withheld], () => {
    state.dataset.state = store.page.state;
    state.textContent = store.page.state + (store.withheld ? " · page held, End follows" : "");
    state.hidden = !store.page.state;
  });
  store.watch(() => [store.page, store.finding], () => {
    rows.forEach((row, index) => row.setAttribute("aria-pressed", `${store.page.findings[index] === store.finding}`));
  });
  const { lesson } = store.page;
  const top = h("div.top", {}, title, gradientStopList(store), allClearBadge(store), state);
  return h("header", {}, top, lesson && h("p.lesson", {}, lesson), list);
}

/** @param {Store} store */
function allClearBadge(store) {
  const label = h("summary");
  const texts = h("div.popover");
  const element = h("details.clean", { name: "ax-header" }, label, texts);
  store.watch(() => [store.page], () => {
    const { allClear, findings } = store.page;
    element.hidden = !allClear || findings.length > 0;
    if (!allClear) return;
    element.classList.toggle("partial", !allClear.whole);
    label.textContent = allClear.label;
    show(texts, allClear.texts.map((text) => h("p", {}, text)));
  });
  return element;
}

/** Facts and not warnings, so they stay folded. @param {Store} store */
function gradientStopList(store) {
  const label = h("summary");
  const list = h("div.popover");
  const element = h("details.stopped", { name: "ax-header" }, label, list);
  /** @param {GradientStop} stop */
  const row = ({ how, place, behind }) => {
    const { source, where } = store.page.places[place];
    const attributes = { type: "button", disabled: source < 0, onclick: () => store.showPlace(place) };
    return h("button", attributes, h("b", {}, how), source >= 0 && ` · ${where}`, h("div.muted", {}, behind));
  };
  store.watch(() => [JSON.stringify(store.page.gradientStops)], () => {
    const { gradientStops } = store.page;
    element.hidden = !gradientStops.rows.length;
    label.textContent = gradientStops.label;
    show(list, gradientStops.rows.map(row));
  });
  return element;
}

/** @param {Store} store @param {Finding} finding */
function findingRow(store, finding) {
  const choose = () => {
    store.chooseFinding(finding);
    if (finding.overRun && store.page.training) store.set({ tab: "training" });
  };
  const library = finding.library && h("span.library", {}, `In ${finding.library}: `);
  const fix = h("span.fix", {}, h("b", {}, "Fix: "), ...prose(finding.fix));
  return h(
    `button.finding.${finding.severity}`,
    { type: "button", onclick: choose },
    h(
      "span.what",
      {},
      h("b", {}, finding.kind),
      h("span", {}, `${finding.severity} · ${store.page.places[finding.place].where}`),
    ),
    h("span", {}, library, ...prose(finding.message), " ", fix),
  );
}

/** The program's error, unless a finding explains it. @param {Page} page */
function crashRow({ error, places }) {
  if (!error || error.explained) return null;
  const what = h("span.what", {}, h("b", {}, "raised"), h("span", {}, places[error.place].where));
  return h("div.finding.error", { title: error.text }, what, h("span", {}, error.text));
}
