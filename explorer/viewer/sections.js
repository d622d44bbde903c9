// The tables, charts and sentences of a tab that Python describes (draw/data/tab_data.py).
import { button, h, prose, show } from "./dom.js";
import { plot, purgePlots, themed } from "./plots.js";

/** @import { Store } from "./store.js" */
/** @import { Section } from "./types.js" */

/** @param {Store} store @param {HTMLElement} body @param {Section[]} sections */
export function showSections(store, body, sections) {
  purgePlots(body);
  show(body, sections.map((section) => sectionView(store, section)));
}

/** @param {Store} store @param {Section} section */
function sectionView(store, { title, tone, stop, texts, rows, jumps, chart, simpleChart }) {
  const row = (/** @type {string[]} */ [first, ...others], /** @type {number} */ index) => {
    const cells = [index in jumps ? button(first, () => store.jump(jumps[index])) : first, ...others];
    return h("tr", {}, ...cells.map((cell) => h(index ? "td" : "th", {}, cell)));
  };
  const drawing = chart && h("div.plot");
  if (chart) plot(drawing, themed(chart, store.colours)); // It is drawn once it has a size.
  return h(
    "article",
    { "data-tone": tone },
    title && h("h3", {}, stop < 0 ? title : button(title, () => store.go(stop))),
    chart && h(simpleChart ? "div.section-chart.simple" : "div.section-chart", {}, drawing),
    rows.length > 0 && h("table", {}, ...rows.map(row)),
    ...texts.map((text) => h("p", {}, ...prose(text))),
  );
}
