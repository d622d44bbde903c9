// Keeps the open groups and the camera when a live run moves on to another graph.

/** @import { Counterparts } from "./counterparts.js" */
/** @import { Box } from "./geometry.js" */
/** @import { GraphPanel } from "./graph.js" */

/** Places the new picture. @param {GraphPanel} panel @param {Counterparts} carried */
export function carryOver(panel, carried) {
  const { camera, store } = panel;
  const landmarks = camera.refit ? [] : fromTheMiddle(panel);
  panel.opened.delete(store.viewKey);
  for (const [group, isOpen] of panel.toggled) {
    const part = carried.get(~group);
    if (part === undefined) continue;
    if (isOpen) panel.open.add(~part);
    else panel.open.delete(~part);
  }
  panel.place();

  const boxes = new Map(panel.picture.boxes.map((box) => [box.part, box]));
  const moved = (/** @type {Box} */ box) => boxes.get(carried.get(box.part) ?? NaN);
  const selected = landmarks.find(({ part }) => carried.get(part) === store.selected);
  const before = [...(selected ? [selected] : []), ...landmarks].find(moved);
  const after = before && moved(before);
  if (!before || !after) return panel.home();
  camera.keepInPlace(before, after);
  if (before === selected) return;
  if (selected) panel.reveal(); // The new graph has folded it away.
  camera.keepWhole();
}

/** The boxes, by their distance from the middle of the frame. @param {GraphPanel} panel */
function fromTheMiddle({ camera, picture }) {
  const { width, height } = camera.size;
  const x = (width / 2 - camera.x) / camera.scale;
  const y = (height / 2 - camera.y) / camera.scale;
  const distance = (/** @type {Box} */ box) => Math.hypot(box.x - x, box.y - y);
  return picture.boxes.toSorted((a, b) => distance(a) - distance(b));
}
