// Saves the graph or the chart. The file is a copy of what the page has drawn, so the two cannot differ.
import { HEADROOM } from "./camera.js";
import { button, h, icon, svg } from "./dom.js";
import { captionOf } from "./timeline.js";
import { styledCopy, vectorsOf } from "./vectors.js";

/** @import { Area } from "./spots.js" */
/** @import { Store } from "./store.js" */

/** @typedef {{shape: SVGElement, width: number, height: number}} Drawing Its top left corner is at 0, 0. */

const SHEET = { margin: 16, gap: 12, narrowest: 340 };
const SHEET_CAPTION = { size: 13, height: 16 };
const RASTER = { sharpness: 3, longestSide: 16_000, mostPixels: 60e6 }; // Larger canvases come out blank.
const NOT_XML = /(?![\t\n])[\p{Cc}\ufffe\uffff]/gu;

/** @param {Store} store @param {string} subject @param {() => Drawing[]} draw */
export function downloadMenu(store, subject, draw) {
  const save = async (/** @type {string} */ format) => {
    menu.open = false;
    const sheet = sheetOf(store, draw());
    const text = new XMLSerializer().serializeToString(sheet.shape).replace(NOT_XML, " ");
    const vectors = new Blob([text], { type: "image/svg+xml" });
    const href = URL.createObjectURL(format === "SVG" ? vectors : await rasterised(vectors, sheet));
    const name = store.page.title.replace(/\.\w+$/, "").replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 60);
    h("a", { href, download: `${name}-${subject}.${format}`.toLowerCase() }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  const label = `Download the ${subject}`;
  const opener = h("summary", { title: label, "aria-label": label }, icon("M8 2v8M4.5 7 8 10.5 11.5 7M3 13.5h10"));
  const formats = ["SVG", "PNG"].map((format) => button(format, () => save(format)));
  const menu = h("details.download", {}, opener, h("div.formats", {}, ...formats));
  store.listeners.push(() => (menu.open &&= store.playing));
  return menu;
}

/**
 * The whole graph, wherever the camera is, between its lens's caption and its key.
 * @param {SVGSVGElement} frame @param {Area} bounds @param {HTMLElement} caption @param {HTMLElement} legend
 * @returns {Drawing[]}
 */
export function graphDrawings(frame, { x, y, width, height }, caption, legend) {
  const copy = styledCopy(frame);
  const looks = Object.fromEntries([...copy.attributes].map(({ name, value }) => [name, value]));
  const transform = `translate(${width / 2 - x},${HEADROOM + height / 2 - y})`;
  const shape = svg("g", { ...looks, transform }, ...copy.children);
  const keys = [...legend.children].map((key) => vectorsOf(/** @type {HTMLElement} */ (key)));
  const above = caption.innerText && !caption.hidden ? [vectorsOf(caption)] : [];
  return [...above, { shape, width, height: HEADROOM + height }, wrapped(keys, Math.max(width, SHEET.narrowest))];
}

/** Side by side, in as many rows as they need. @param {Drawing[]} drawings @param {number} room @returns {Drawing} */
function wrapped(drawings, room) {
  const rowHeight = Math.max(0, ...drawings.map(({ height }) => height)) + 2;
  const all = { shape: svg("g"), width: 0, height: rowHeight };
  let x = 0;
  for (const { shape, width, height } of drawings) {
    if (x + width > room) {
      x = 0;
      all.height += rowHeight;
    }
    all.shape.append(moved(shape, x, all.height - (rowHeight + height) / 2));
    all.width = Math.max(all.width, x + width);
    x += width + SHEET.gap;
  }
  return all;
}

/** @param {SVGElement} shape @param {number} x @param {number} y */
function moved(shape, x, y) {
  return svg("g", { transform: `translate(${x},${y})` }, shape);
}

/** Which moment this is. @param {Store} store @returns {Drawing} */
function captionDrawing(store) {
  const text = captionOf(store);
  const { size, height } = SHEET_CAPTION;
  const family = "Helvetica, Arial, sans-serif";
  const ruler = Object.assign(h("canvas").getContext("2d"), { font: `${size}px ${family}` });
  const shape = svg("text", { y: size, fill: store.colours.muted, "font-size": size, "font-family": family }, text);
  return { shape, width: ruler.measureText(text).width, height };
}

/** One below the other, on the panel's colour. @param {Store} store @param {Drawing[]} drawings @returns {Drawing} */
function sheetOf(store, drawings) {
  const rows = [captionDrawing(store), ...drawings];
  const width = Math.ceil(Math.max(...rows.map((row) => row.width))) + 2 * SHEET.margin;
  const shapes = [];
  let y = SHEET.margin;
  for (const row of rows) {
    shapes.push(moved(row.shape, (width - row.width) / 2, y));
    y += row.height + SHEET.gap;
  }
  const height = Math.ceil(y - SHEET.gap + SHEET.margin);
  const background = svg("rect", { width, height, fill: store.colours.panel });
  const shape = svg("svg", { width, height, viewBox: `0 0 ${width} ${height}` }, background, ...shapes);
  shape.setAttributeNS("http://www.w3.org/XML/1998/namespace", "xml:space", "preserve");
  return { shape, width, height };
}

/** @param {Blob} vectors @param {Drawing} size @returns {Promise<Blob>} */
async function rasterised(vectors, { width, height }) {
  // Not a blob: address, which a notebook's sandbox may count as foreign.
  const image = h("img", { src: `data:image/svg+xml,${encodeURIComponent(await vectors.text())}` });
  await image.decode();
  const { sharpness, longestSide, mostPixels } = RASTER;
  const scale = Math.min(sharpness, longestSide / Math.max(width, height), Math.sqrt(mostPixels / (width * height)));
  const canvas = h("canvas", { width: Math.round(width * scale), height: Math.round(height * scale) });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return new Promise((resolve) => canvas.toBlob(resolve));
}
