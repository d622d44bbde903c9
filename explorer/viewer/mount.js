// Builds the viewer inside a host's element, and keeps it in step with the window.
import { h, show } from "./dom.js";
import { gradientPanel } from "./gradients.js";
import { GraphPanel } from "./graph.js";
import { header } from "./header.js";
import { inspectorPanel } from "./inspector.js";
import { fullLayout, sourceLayout } from "./layout.js";
import { followLink } from "./link.js";
import { catchUp, follow } from "./live.js";
import { Player } from "./player.js";
import { purgePlots } from "./plots.js";
import { unpack } from "./rows.js";
import { sourcePanel } from "./source.js";
import { Store } from "./store.js";
import { timelinePanel } from "./timeline.js";

/** @import { Home } from "./link.js" */
/** @import { Page } from "./types.js" */

const COLOUR_NAMES = "panel border text muted accent leaf second alarm alarm-fill warning negative zero positive";
const THEME_CHECK = 300; // Milliseconds. Streamlit does not tell of a new theme.

/** @param {HTMLElement} host @param {Page} page @param {() => string} theme @param {Home} home */
export function mount(host, page, theme, home) {
  const firstTheme = theme(); // Before the document changes, or this would make the browser lay it out.
  const gone = new AbortController();
  const store = new Store(unpack(page));
  const player = new Player(store, gone.signal);
  const graph = new GraphPanel(store);
  const source = sourcePanel(store);
  const root = !store.graph ? sourceLayout(header(store), source) : fullLayout(store, header(store), {
    graph: graph.element,
    charts: gradientPanel(store),
    inspector: inspectorPanel(store),
    source,
    timeline: timelinePanel(store, player),
  });
  root.dataset.theme = firstTheme;
  // Filled before it joins the document, so that no panel's measurement makes the browser lay out half a page.
  store.go(page.openingStop, Infinity, { tab: page.openingTab, colours: coloursOf(host, firstTheme) });
  show(host, [root]);
  graph.home();
  followLink({ store, graph }, root, home, gone.signal);
  store.listeners.push(() => store.withheld && queueMicrotask(() => catchUp(store)));
  listenForKeys(root, store, player, gone.signal);
  refitOnResize(root, graph, gone.signal);

  const themeCheck = setInterval(() => {
    if (!root.isConnected) dispose();
    else if (root.dataset.theme !== theme()) {
      root.dataset.theme = theme();
      store.set({ colours: coloursOf(host, theme()) });
    }
  }, THEME_CHECK);
  const dispose = () => {
    gone.abort();
    clearInterval(themeCheck);
    purgePlots(root);
  };
  /** Shows a later version of the same run. @param {Page} newer */
  const update = (newer) => follow(store, unpack(newer));
  return Object.assign(root, { store, graph, update, dispose });
}

/** By theme, since reading them makes the browser style the page. @type {Record<string, Record<string, string>>} */
const palettes = {};

/** A theme's colours, for what CSS does not reach. @param {HTMLElement} host @param {string} theme */
function coloursOf(host, theme) {
  if (theme in palettes) return palettes[theme];
  const sample = host.appendChild(h("div.ax", { "data-theme": theme }));
  const style = getComputedStyle(sample);
  const colours = COLOUR_NAMES.split(" ").map((name) => [name, style.getPropertyValue(`--${name}`)]);
  sample.remove();
  return palettes[theme] = Object.fromEntries(colours);
}

/** @param {HTMLElement} root @param {Store} store @param {Player} player @param {AbortSignal} signal */
function listenForKeys(root, store, player, signal) {
  addEventListener("keydown", (event) => {
    const target = /** @type {Element} */ (event.target);
    if (root.contains(target) || target.contains(root)) player.key(event);
  }, { signal });
  addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || !store.filled) return;
    event.stopPropagation(); // The graph would also drop its selection.
    store.set({ filled: null });
  }, { signal, capture: true });
}

/** @param {HTMLElement} root @param {GraphPanel} graph @param {AbortSignal} signal */
function refitOnResize(root, graph, signal) {
  // Not the graph's own height: a live run's new finding changes that, and must not move the camera.
  const measure = () => `${graph.element.clientWidth} ${innerHeight} ${root.matches(".filling")}`;
  let size = measure();
  const observer = new ResizeObserver(() => {
    if (size === measure() || !root.isConnected) return;
    size = measure();
    graph.home();
    graph.reveal();
  });
  observer.observe(graph.element);
  signal.addEventListener("abort", () => observer.disconnect());
}
