// The Training tab: the whole run in a few charts, beside a table of its modules.
import { clamp, h, show } from "./dom.js";
import { moduleTable } from "./modules.js";
import { plot, themed } from "./plots.js";

/** @import { Store } from "./store.js" */
/** @import { RunChart, Training } from "./types.js" */

const FINDING_COLOURS = /** @type {Object<string, string>} */ ({ error: "alarm", warning: "warning", note: "muted" });

/** @param {Store} store */
export function trainingView(store) {
  const grid = h("div.run-charts");
  const note = h("p.muted.run-note");
  /** They outlive a live page's versions, so that nothing flickers. @type {Map<string, ReturnType<typeof runChart>>} */
  const views = new Map();
  /** The line of the module under the pointer. @type {?number} */
  let lit = null;

  const draw = () => {
    const { training } = store.page;
    if (!training || store.tab !== "training") return;
    note.textContent = training.note;
    const keys = training.charts.map(({ key }) => key);
    if (keys.join() !== grid.dataset.keys) {
      grid.dataset.keys = keys.join();
      for (const key of keys) views.set(key, views.get(key) ?? runChart(store, key));
      show(grid, keys.map((key) => views.get(key)?.element));
    }
    for (const chart of training.charts) views.get(chart.key)?.draw(training, chart, lit);
  };
  const table = moduleTable(store, (line) => {
    lit = line;
    const { training } = store.page;
    const chart = training?.charts.find(({ key }) => key === "update");
    if (training && chart && store.tab === "training") views.get("update")?.draw(training, chart, lit);
  });
  store.watch(() => [store.page, store.tab, store.colours], draw);
  return h("div.training", {}, grid, table, note);
}

/** @param {Store} store @param {string} key */
function runChart(store, key) {
  const heading = h("figcaption");
  const moment = h("div.moment");
  const rail = h("div.moment-rail", {}, moment);
  const area = h("div.plot", { onclick: (/** @type {MouseEvent} */ event) => goToClick(store, key, area, event) });
  const element = h("figure", { "data-chart": key }, heading, h("div.course", {}, rail, area));
  // The timeline's moment is no part of the figure, so that playing draws no chart again.
  const placeMoment = () => {
    const { training } = store.page;
    const chart = training?.charts.find((chart) => chart.key === key);
    if (!training || !chart) return;
    const { margin, xaxis } = chart.figure.layout;
    const [left, right] = xaxis.range;
    const x = training.positions[store.stop]?.[chart.across] ?? 0;
    rail.style.inset = `${margin.t}px ${margin.r}px ${margin.b}px ${margin.l}px`;
    moment.style.left = `${100 * clamp((x - left) / (right - left), 0, 1)}%`;
  };
  store.watch(() => [store.page, store.stop], placeMoment);

  /** @param {Training} training @param {RunChart} chart @param {?number} lit */
  const draw = (training, chart, lit) => {
    const legend = chart.legend.map(([name, colour]) =>
      h("span.series", { style: `--series: var(--${colour})` }, name)
    );
    show(heading, [h("b", {}, chart.title), h("span", {}, chart.about), ...legend]);
    const figure = themed(chart.figure, store.colours);
    Object.assign(figure.layout, findingMarks(store, training, chart));
    const line = key === "update" && lit !== null && figure.data[lit];
    if (line?.line) {
      const color = store.colours.text;
      figure.data.push({ ...line, opacity: 1, line: { color, width: 2.5 }, marker: { color, size: 5 } });
    }
    // The grid is laid out only once all its charts are in it.
    queueMicrotask(() => plot(area, figure));
  };
  return { element, draw };
}

/** An upright line for each finding, named on the first chart. @param {Store} store @param {Training} training @param {RunChart} chart */
function findingMarks({ page, colours }, { positions, charts }, chart) {
  const shapes = [];
  const annotations = [];
  const [left, right] = chart.figure.layout.xaxis.range;
  for (const finding of page.findings.filter((finding) => finding.stop >= 0)) {
    const color = colours[FINDING_COLOURS[finding.severity]];
    const x = positions[finding.stop][chart.across];
    const line = { color, width: 1.5, dash: "dot" };
    shapes.push({ type: "line", layer: "below", yref: "paper", x0: x, x1: x, y0: 0, y1: 1, line });
    if (chart !== charts[0]) continue;
    annotations.push({
      text: finding.kind,
      x,
      xanchor: x > (left + right) / 2 ? "right" : "left",
      y: chart.figure.layout.yaxis.type === "log" ? 0.4 : 0.07, // Where the line seldom is.
      yref: "paper",
      yanchor: "bottom",
      yshift: 16 * annotations.length,
      showarrow: false,
      font: { color },
      bgcolor: colours.panel,
    });
  }
  return { shapes, annotations };
}

/** @param {Store} store @param {string} key @param {HTMLElement} area @param {MouseEvent} event */
function goToClick(store, key, area, event) {
  const { training } = store.page;
  const chart = training?.charts.find((chart) => chart.key === key);
  const box = area.querySelector(".nsewdrag")?.getBoundingClientRect();
  if (!training || !chart || !box) return;
  const [left, right] = chart.figure.layout.xaxis.range;
  const x = left + ((event.clientX - box.left) / box.width) * (right - left);
  const targets = training.targets[chart.across];
  if (!targets.length) return;
  const distances = targets.map(([at]) => Math.abs(at - x));
  const [, stop, remark] = targets[distances.indexOf(Math.min(...distances))];
  store.go(stop, Infinity, { playing: false, finding: null, selected: null, tab: "gradient", remark });
}
