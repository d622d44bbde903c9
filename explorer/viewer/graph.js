// The graph panel: which groups are open, what is lit, and what a click or a key does.
import { BoxView } from "./boxes.js";
import { Camera } from "./camera.js";
import { carryOver } from "./carrying.js";
import { button, h, icon, show, svg } from "./dom.js";
import { downloadMenu, graphDrawings } from "./download.js";
import { arrowheads, EdgeView } from "./edges.js";
import { assemble, groupsAround } from "./geometry.js";
import { legendKeys } from "./legend.js";
import { combined } from "./lenses.js";
import { lensCaption, lensPicker } from "./lensview.js";
import { searchBox } from "./search.js";
import { boundsOf, labelSpots } from "./spots.js";
import { treeView } from "./tree.js";

/** @import { Box, Picture } from "./geometry.js" */
/** @import { Store } from "./store.js" */

const ZOOM_STEP = 1.25;

export class GraphPanel {
  /** @param {Store} store */
  constructor(store) {
    this.store = store;
    /** @type {Map<string, Set<number>>} */
    this.opened = new Map();
    /** @type {Picture} */
    this.picture = { size: [1, 1], boxes: [], edges: [] };
    /** The groups that the user has opened or closed in that picture. @type {Map<number, boolean>} */
    this.toggled = new Map();
    /** @type {BoxView[]} */
    this.boxes = [];
    /** @type {EdgeView[]} */
    this.edges = [];
    this.hits = new Set();
    this.scene = svg("g", { class: "scene" });
    const label = "Backward graph. Up and down arrows select a node, Enter opens a group, plus and minus zoom.";
    this.frame = svg(
      "svg",
      { class: "canvas", tabindex: 0, role: "group", "aria-label": label },
      arrowheads(),
      this.scene,
    );
    this.frame.addEventListener("click", (/** @type {MouseEvent} */ event) => this.click(event));
    this.frame.addEventListener("keydown", (/** @type {KeyboardEvent} */ event) => this.key(event));
    this.camera = new Camera(this.frame, this.scene);
    this.legend = h("div.legend");
    this.caption = lensCaption(store);
    this.closeAll = button("Close the groups again", () => this.closeGroups(), icon("M3 4h10v3H3zM3 9h10v3H3z"));
    store.watch(() => [store.view], () => (store.carried ? carryOver(this, store.carried) : this.place()));
    store.watch(() => [store.view, store.pass, store.lensPass], () => this.paint());
    const hasCaption = () => Boolean(store.lens); // That takes room.
    store.watch(() => [store.viewKey, hasCaption()], () => store.carried || this.home());
    store.watch(() => [store.reveals], () => this.reveal());
    store.watch(
      () => [store.view, store.pass, store.lensPass, store.computed, store.fired, store.active, store.selected],
      () => this.light(),
    );
    // Last, because the search box also lights the boxes, and they must be those of the new graph by then.
    this.element = this.build();
  }

  build() {
    const { store, camera } = this;
    const tree = treeView(store);
    const stage = h("div.stage", {}, this.frame, tree.element, this.zoomButtons());
    const forms = ["Graph", "Tree"].map((form) => button(form, () => store.set({ form: form.toLowerCase() })));
    store.watch(() => [store.form], () => {
      const form = store.form === "tree" ? "Tree" : "Graph";
      stage.dataset.form = form;
      for (const tab of forms) tab.setAttribute("aria-pressed", tab.textContent === form);
      tree.show(form === "Tree");
    });
    const hide = h("input", { type: "checkbox", onchange: () => this.hideReshapes(hide.checked) });
    store.watch(() => [store.hideReshapes], () => (hide.checked = store.hideReshapes));
    const search = searchBox(store, (hits) => {
      this.hits = hits;
      this.light();
    });
    const bar = h(
      "div.bar",
      {},
      h("div.tabs", {}, ...forms),
      lensPicker(store),
      search,
      h("label.check", {}, hide, "Hide reshapes"),
      downloadMenu(store, "graph", () => graphDrawings(this.frame, camera.bounds, this.caption, this.legend)),
    );
    return h("section.panel.graph", { "aria-label": "Graph" }, bar, this.caption, stage, this.legend);
  }

  zoomButtons() {
    const { camera } = this;
    return h(
      "div.zoom",
      {},
      button("Zoom in", () => camera.zoom(ZOOM_STEP), icon("M3 8h10M8 3v10")),
      button("Zoom out", () => camera.zoom(1 / ZOOM_STEP), icon("M3 8h10")),
      this.closeAll,
      button("Fit", () => camera.fit(), icon("M2 6V2h4M10 2h4v4M14 10v4h-4M6 14H2v-4")),
    );
  }

  get open() {
    const { view, viewKey } = this.store;
    if (!this.opened.has(viewKey)) {
      this.opened.set(viewKey, new Set(view?.groups.flatMap((group, id) => (group.open ? [id] : []))));
    }
    return /** @type {Set<number>} */ (this.opened.get(viewKey));
  }

  draw() {
    this.place();
    this.paint();
    this.light();
  }

  place() {
    const { store } = this;
    if (!store.view) return;
    this.picture = assemble(store.page, store.view, this.open);
    const states = store.view.groups.map((_, id) => /** @type {const} */ ([id, this.open.has(id)]));
    this.toggled = new Map(states.filter(([id, isOpen]) => isOpen !== store.view?.groups[id].open));
    const spots = labelSpots(this.picture);
    this.edges = this.picture.edges.map((edge, index) => new EdgeView(store, edge, spots[index]));
    const crosses = this.edges.flatMap(({ cross }) => (cross ? [cross] : []));
    this.boxes = this.picture.boxes.map((box) => new BoxView(store, box, crosses));
    const elements = [...this.edges, ...this.boxes].map(({ element }) => element);
    show(this.scene, [...elements, ...this.edges.map(({ number }) => number)]);
    this.camera.bounds = boundsOf(this.picture, spots);
    this.closeAll.hidden = store.view.groups.every((group, id) => group.open || !this.open.has(id));
  }

  closeGroups() {
    this.opened.clear();
    this.draw();
    this.home();
    this.store.set({}); // The link holds the open groups.
  }

  home() {
    const [top] = this.picture.boxes.filter((box) => !box.inside).sort((a, b) => a.y - b.y);
    if (top) this.camera.fit(top);
  }

  paint() {
    for (const view of [...this.boxes, ...this.edges]) view.paint();
    show(this.legend, legendKeys(this.store, this.scene));
  }

  light() {
    const { active } = this.store;
    const lit = active === undefined ? undefined : this.boxShowing(active);
    for (const view of this.boxes) view.light(view.box === lit, this.hits);
    const largest = this.boxes.reduce((most, { tint }) => Math.max(most, combined(this.store, tint.amounts)), 0);
    for (const { tint } of this.boxes) tint.light(largest);
    for (const view of this.edges) view.light(lit?.part);
    if (lit) this.camera.reveal(lit, 70);
  }

  /** @param {number} node */
  boxShowing(node) {
    return this.picture.boxes.find((box) => !box.inside && box.nodes.includes(node));
  }

  /** Keeps the selection, unless it is a group or a node that gets hidden. @param {boolean} hide */
  hideReshapes(hide) {
    const { selected, graph, reveals } = this.store;
    const view = graph?.views.at(hide ? -1 : 0);
    const stays = selected !== null && selected >= 0 && view && groupsAround(view, selected);
    this.store.set({ hideReshapes: hide, selected: stays ? selected : null, reveals: reveals + 1 });
  }

  /** Opens the groups around the selection, and pans to it. */
  reveal() {
    const { selected, view } = this.store;
    if (selected === null || !view) return;
    const around = groupsAround(view, selected);
    if (!around) {
      return this.store.set({ hideReshapes: false, reveals: this.store.reveals + Number(this.store.hideReshapes) });
    }
    const listed = this.boxes.find(({ rows }) => rows.some(({ node }) => node === selected));
    if (listed && this.store.fact(selected).leaf >= 0) return this.camera.reveal(listed.box, 130);
    // A page that opens on a trend across a repeat shows the whole model, with that trend in the repeat's bars.
    const inSeries = this.boxes.some(({ box, isSeries }) => isSeries && box.nodes.includes(selected));
    const { finding, reveals } = this.store;
    if (inSeries && reveals === 1 && finding && !finding.inspected) return;
    if (around.some((group) => !this.open.has(group))) {
      for (const group of around) this.open.add(group);
      this.draw();
      this.camera.zoomToRead();
    }
    const box = this.picture.boxes.find(({ part }) => part === selected);
    if (box) this.camera.reveal(box, 130);
  }

  /** Opens or closes a group, keeping its top edge where it is. @param {number} part */
  toggle(part) {
    const find = () => /** @type {Box} */ (this.picture.boxes.find((box) => box.part === part));
    const { camera } = this;
    const before = find();
    if (!this.open.delete(~part)) this.open.add(~part);
    this.draw();
    const after = find();
    camera.keepInPlace(before, after);
    camera.reveal(after, 20);
    camera.keepWhole();
    this.store.select(part);
  }

  /** @param {MouseEvent} event */
  click(event) {
    if (this.camera.moved) return;
    const target = /** @type {Element} */ (event.target);
    const box = /** @type {?SVGElement} */ (target.closest(".box"));
    const part = box ? Number(box.dataset.part) : null;
    if (part !== null && part < 0 && (target.closest(".toggle") || event.detail === 2)) this.toggle(part);
    else this.store.select(target.matches("[data-node]") ? Number(target.getAttribute("data-node")) : part);
    this.frame.focus({ preventScroll: true });
  }

  /** @param {KeyboardEvent} event */
  key(event) {
    const { selected } = this.store;
    const walk = (/** @type {number} */ by) => {
      const top = (/** @type {Box} */ box) => box.y - box.height / 2;
      const parts = this.picture.boxes.toSorted((a, b) => top(a) - top(b) || a.x - b.x).map(({ part }) => part);
      const at = selected === null ? -1 : parts.indexOf(selected);
      this.store.select(parts.at((at < 0 ? 0 : at + by) % parts.length) ?? null, true);
    };
    /** @type {Object<string, () => void>} */
    const actions = {
      ArrowDown: () => walk(1),
      ArrowUp: () => walk(-1),
      Enter: () => selected !== null && selected < 0 && this.toggle(selected),
      Escape: () => this.store.select(null),
      "+": () => this.camera.zoom(ZOOM_STEP),
      "-": () => this.camera.zoom(1 / ZOOM_STEP),
      0: () => this.camera.fit(),
    };
    if (!(event.key in actions) || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    actions[event.key]();
  }
}
