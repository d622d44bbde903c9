// Places the panels on one screen. The inspector opens when it is needed, and any panel can fill the window.
import { button, h, icon, show } from "./dom.js";
import { keepRoom } from "./room.js";

/** @import { Store } from "./store.js" */

/** @typedef {Record<"graph" | "charts" | "inspector" | "source" | "timeline", HTMLElement>} PanelSet */

const TOOL_ICONS = {
  fill: "M9.5 2.5h4v4M13.5 2.5l-4 4M6.5 13.5h-4v-4M2.5 13.5l4-4",
  leave: "M4 4l8 8M12 4l-8 8",
  open: "M4 10l4-4 4 4",
  close: "M4 6l4 4 4-4",
};

/** For a trace without a graph. @param {HTMLElement} top @param {HTMLElement} source @returns {HTMLElement} */
export function sourceLayout(top, source) {
  return h("div.ax.viewer.empty", {}, top, source);
}

/** @param {Store} store @param {HTMLElement} top @param {PanelSet} panels @returns {HTMLElement} */
export function fullLayout(store, top, { graph, charts, inspector, source, timeline }) {
  const side = h("div.side", {}, charts, inspector, source);
  const root = h("div.ax.viewer", {}, top, h("div.main", {}, graph, side), timeline);
  for (const panel of [graph, charts, inspector, source]) {
    const fold = panel === inspector && foldButton(store);
    panel.append(h("div.panel-tools", {}, fold, fillButton(store, panel)));
  }
  store.watch(() => [store.inspecting], () => side.classList.toggle("inspecting", store.inspecting));
  store.watch(() => [store.tab], () => root.setAttribute("data-open-tab", store.tab));
  store.watch(() => [store.filled], () => fillWindow(root, Boolean(store.filled)));
  const isStacked = () => getComputedStyle(side).display === "contents" && !store.filled;
  store.watch(() => [store.playing], () => store.playing && isStacked() && charts.scrollIntoView({ block: "end" }));
  keepRoom(store, side, inspector, isStacked);
  store.watch(() => [store.selected], () => {
    const tapped = store.selected !== null && root.isConnected && graph.matches(":hover, :focus-within");
    if (tapped && isStacked()) requestAnimationFrame(() => inspector.scrollIntoView({ block: "nearest" }));
  });
  return root;
}

/** As a popover, the viewer covers its host's page too. @param {HTMLElement} root @param {boolean} filling */
function fillWindow(root, filling) {
  root.classList.toggle("filling", filling);
  root.popover = filling ? "manual" : null;
  if (filling) root.showPopover();
}

/** @param {HTMLElement} tool @param {string} label @param {string} path */
function relabel(tool, label, path) {
  tool.title = tool.ariaLabel = label;
  show(tool, [icon(path)]);
}

/** @param {Store} store @param {HTMLElement} panel */
function fillButton(store, panel) {
  const tool = button("", () => store.set({ filled: store.filled === panel ? null : panel }));
  store.watch(() => [store.filled], () => {
    const filled = store.filled === panel;
    panel.classList.toggle("filled", filled);
    if (filled) relabel(tool, "Back to all panels (Esc)", TOOL_ICONS.leave);
    else relabel(tool, "Fill the window", TOOL_ICONS.fill);
  });
  return tool;
}

/** @param {Store} store */
function foldButton(store) {
  const tool = button("", () => store.set({ inspecting: !store.inspecting }));
  tool.classList.add("fold");
  store.watch(() => [store.inspecting], () => {
    if (store.inspecting) relabel(tool, "Close the inspector", TOOL_ICONS.close);
    else relabel(tool, "Open the inspector", TOOL_ICONS.open);
  });
  return tool;
}
