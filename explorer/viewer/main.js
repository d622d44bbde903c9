// Ties the viewer to its host: a Streamlit page or a file of its own.
import { h } from "./dom.js";
import { addressIsAbout } from "./link.js";
import { afterRelease } from "./live.js";
import { offer } from "./meeting.js";
import { mount } from "./mount.js";

/** @import { Moment } from "./moments.js" */
/** @import { Page } from "./types.js" */

/** In an HTML file of its own. @param {string} forcedTheme */
export function standalone(forcedTheme) {
  const host = /** @type {HTMLElement} */ (document.getElementById("viewer"));
  const query = new URLSearchParams(location.search);
  const asked = [query.get("theme"), forcedTheme].find((name) => name === "light" || name === "dark");
  const theme = () => {
    const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    document.body.dataset.theme = asked ?? preferred;
    return asked ?? preferred;
  };
  const page = JSON.parse(document.getElementById("data")?.textContent ?? "");
  const start = Object.fromEntries(new URLSearchParams(host.dataset.start));
  mount(host, page, theme, { id: "", start, isCurrent: () => true, report: () => {} });
}

/** The server fills one tab only once it is opened. @param {Page} page @param {?string} json @returns {Page} */
function withLateTab(page, json) {
  if (!json) return page;
  const late = JSON.parse(json);
  return { ...page, tabs: [...page.tabs.filter(({ key }) => key !== late.key), late] };
}

/** Light text means a dark page. @param {HTMLElement} host */
function themeAround(host) {
  const [red, green, blue] = getComputedStyle(host).color.match(/\d+/g)?.map(Number) ?? [0, 0, 0];
  return red + green + blue > 384 ? "dark" : "light";
}

// :focus-visible cannot tell, because Streamlit moves the focus by script after a click.
let lastInput = "";
for (const name of ["pointerdown", "keydown"]) addEventListener(name, () => (lastInput = name), true);

/** A control that was clicked would keep the keys from playing. */
function releaseFocus() {
  const focused = /** @type {?HTMLElement} */ (document.activeElement);
  if (focused?.matches("[type=radio], button") && lastInput === "pointerdown") focused.blur();
}

/** A host that frames the app, as Community Cloud does, copies this to its own address bar. Streamlit sends the same. */
function tellFramingHost() {
  if (parent === self) return;
  parent.postMessage({ stCommVersion: 1, type: "SET_QUERY_PARAM", queryParams: location.search }, "*");
}

/** As the Streamlit component that carries the code. @param {{data: {plotly: string}}} component */
export default function ({ data }) {
  if (!document.getElementById("ax-plotly")) document.head.append(h("script", { id: "ax-plotly", src: data.plotly }));
  offer(showPage);
}

/** A line of JSON about the page, and then the page's own. @param {Uint8Array} bytes */
function readCarried(bytes) {
  const end = bytes.indexOf("\n".charCodeAt(0));
  const parse = (/** @type {Uint8Array} */ part) => JSON.parse(new TextDecoder().decode(part));
  return { ...parse(bytes.subarray(0, end)), readPage: () => parse(bytes.subarray(end)) };
}

/** A rerun with the same page leaves the viewer as it is. @param {any} carrier */
function showPage({ parentElement, data: bytes, setTriggerValue }) {
  const data = readCarried(bytes);
  const host = parentElement.querySelector(".ax-host") ?? parentElement.appendChild(h("div.ax-host"));
  if (data.sentAt < host.sentAt) return; // Calls that waited for this module to load may come in any order.
  Object.assign(host, { sentAt: data.sentAt, subject: data.subject, report: setTriggerValue });
  const samePage = host.dataset.page === data.id;
  const viewer = host.firstChild;
  if (samePage && host.lateTab !== data.lateTab) {
    viewer.store.set({ page: withLateTab(viewer.store.page, data.lateTab) });
  }
  host.lateTab = data.lateTab;
  if (samePage && host.version === data.version) return;
  host.dataset.page = data.id;
  host.version = data.version;
  const page = withLateTab(data.readPage(), data.lateTab);
  const hasGraph = Object.keys(page.graphs).length > 0;
  if (samePage && hasGraph === Boolean(viewer.store.graph)) {
    return afterRelease(() => viewer.isConnected && viewer.update(page));
  }
  viewer?.dispose();
  releaseFocus();
  /** @param {Moment} moment */
  const report = (moment) => {
    tellFramingHost();
    host.report("moment", { ...moment, page: data.id });
  };
  const isCurrent = () => addressIsAbout(host.subject);
  mount(host, page, () => themeAround(host), { id: data.id, start: {}, isCurrent, report });
}
