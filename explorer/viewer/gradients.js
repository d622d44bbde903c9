// The right-hand panel and its tabs: one leaf's gradient, all parameters, and any tables.
import { accumulationView } from "./accumulation.js";
import { button, h, show } from "./dom.js";
import { downloadMenu } from "./download.js";
import { LENS_TAB } from "./lenses.js";
import { plot, themed } from "./plots.js";
import { absenceOf } from "./lensview.js";
import { showSections } from "./sections.js";
import { trainingView } from "./training.js";
import { vectorsOf } from "./vectors.js";

/** @import { Store } from "./store.js" */

/** @param {Store} store */
export function gradientPanel(store) {
  const first = tabOf(store, "gradient", "Gradient", accumulationView(store));
  const last = tabOf(store, "overview", "All leaves", overview(store));
  const training = tabOf(store, "training", "Training", trainingView(store));
  const tabs = [first, training, last];
  const summary = h("h2.run-summary");
  const openBody = () => (tabs.find(({ key }) => key === store.tab) ?? first).body;
  const save = downloadMenu(store, "chart", () => [vectorsOf(openBody())]);
  const bar = h("div.bar", {}, summary, h("div.tabs", {}, first.opener, training.opener, last.opener), save);
  const element = h("section.panel.charts", { "aria-label": "Gradients" }, bar, first.body, training.body, last.body);

  /** A live run may gain a table at any time. @param {string} key @param {string} title */
  const addTab = (key, title) => {
    const tab = tabOf(store, key, title, h("div.sections"));
    last.opener.before(tab.opener);
    last.body.before(tab.body);
    tabs.push(tab);
    return tab;
  };
  const lensTab = addTab(LENS_TAB, "");
  store.watch(() => [store.lens, store.lensPass ?? store.passStop, store.colours], () => {
    const { lens, lensPass } = store;
    lensTab.opener.hidden = !lens?.tab;
    show(lensTab.opener, [lens?.tab]);
    const sections = [...lensPass?.sections ?? [], ...lens?.sections ?? []];
    showSections(store, lensTab.body, sections);
    if (lens && !lensPass && !sections.length) show(lensTab.body, [h("p", {}, ...absenceOf(store, lens))]);
  });
  store.watch(() => [store.page, store.colours], () => {
    training.opener.hidden = !store.page.training;
    show(summary, [store.page.training?.summary, h("span.muted", {}, " · click a chart to go to a step")]);
    for (const { key, title, sections } of store.page.tabs) {
      const tab = tabs.find((tab) => tab.key === key) ?? addTab(key, title);
      showSections(store, tab.body, sections);
    }
  });
  store.listeners.push(() => {
    for (const { key, body, opener } of tabs) {
      body.hidden = key !== store.tab;
      opener.setAttribute("aria-pressed", key === store.tab);
    }
    element.dataset.tab = store.tab;
  });
  return element;
}

/** @param {Store} store @param {string} key @param {string} title @param {HTMLElement} body */
function tabOf(store, key, title, body) {
  return { key, body, opener: button(title, () => store.set({ tab: key, inspecting: false })) };
}

/** @param {Store} store */
function overview(store) {
  const chart = h("div.plot");
  chart.addEventListener("click", (/** @type {MouseEvent} */ event) => {
    const { overviewColumns, leafOrder, charts } = store.page;
    const area = chart.querySelector(".nsewdrag")?.getBoundingClientRect();
    if (!area) return;
    const across = (event.clientX - area.left) / area.width;
    const down = (event.clientY - area.top) / area.height;
    const column = overviewColumns[Math.floor(across * overviewColumns.length)];
    const leaf = leafOrder[Math.floor(down * charts.overview.data[0].z.length)];
    if (column === undefined || leaf === undefined) return;
    const remark = column.exact ? "" : " · the nearest pass that was kept in full";
    store.go(column.stop, Infinity, { playing: false, remark });
    store.chooseLeaf(leaf);
  });
  store.watch(() => [store.page, store.tab, store.colours], () => {
    if (store.tab === "overview") plot(chart, themed(store.page.charts.overview, store.colours));
  });
  const about = h("p.muted", {}, "The norm of what each pass added to each leaf. Click a cell to go there.");
  return h("div.overview", {}, about, h("div.course", {}, chart));
}
