// Pan and zoom, by mouse, touch and keyboard.
import { clamp } from "./dom.js";

/** @import { Area } from "./spots.js" */

const LEGIBLE = 0.62; // A picture that fits at this scale opens whole.
const READABLE = 0.92; // Any other opens at this one.
const LARGEST = 1.25;
const MARGIN = 10;
export const HEADROOM = 8; // For the tag over the top box.
const BUTTONS = { width: 30, height: 95 }; // In the bottom right corner.

export class Camera {
  /** @param {SVGSVGElement} frame @param {SVGGElement} scene */
  constructor(frame, scene) {
    this.frame = frame;
    this.scene = scene;
    this.x = 0;
    this.y = 0;
    this.scale = 1;
    /** Whether the last press became a drag. */
    this.moved = false;
    /** The whole picture. @type {Area} */
    this.bounds = { x: 0, y: 0, width: 1, height: 1 };
    /** Fits the picture to a resized frame, until the camera is moved. @type {?() => void} */
    this.refit = null;
    scene.style.display = "none"; // Until it has a place, or the browser would lay it out twice.
    frame.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    frame.addEventListener("pointerdown", (event) => this.drag(event));
    new ResizeObserver(() => this.refit?.()).observe(frame);
  }

  get size() {
    return this.frame.getBoundingClientRect();
  }

  /** @param {number} x @param {number} y */
  moveTo(x, y, scale = this.scale, glide = false) {
    Object.assign(this, { x, y, scale, refit: null });
    this.scene.classList.toggle("glide", glide);
    this.frame.style.touchAction = this.bounds.height * scale > this.size.height ? "none" : "pan-y";
    this.scene.style.transform = `translate(${x}px,${y}px) scale(${scale})`;
    this.scene.style.display = "";
  }

  /** Shows it all. With a `root`, a picture too large to read opens there instead. @param {Area} [root] */
  fit(root) {
    const { bounds, size } = this;
    if (size.width > 0) {
      // The picture keeps clear of the buttons: beside them or above them, whichever leaves it larger.
      const beside = this.within(size.width - BUTTONS.width, size.height);
      const above = this.within(size.width, size.height - BUTTONS.height);
      const { width, height, whole } = above.whole > beside.whole ? above : beside;
      const scale = root && whole < LEGIBLE ? READABLE : whole;
      const centre = root && bounds.width * scale > width ? root.x : bounds.x;
      const centred = (size.height - bounds.height * scale) / 2;
      const top = Math.max(Math.min(centred, height - bounds.height * scale - MARGIN), MARGIN + HEADROOM * scale);
      this.moveTo(width / 2 - centre * scale, top, scale, !root);
    }
    this.refit = () => this.fit(root);
  }

  /** Some room, with the scale at which the whole picture fits it. @param {number} width @param {number} height */
  within(width, height) {
    const largest = Math.max(LARGEST, this.size.height / 450); // A panel that fills the window is for a lecture.
    const across = (width - 2 * MARGIN) / this.bounds.width;
    const down = (height - 2 * MARGIN) / (this.bounds.height + HEADROOM);
    return { width, height, whole: Math.min(across, down, largest) };
  }

  /** Pans just enough to bring a box into view. @param {Area} box */
  reveal(box, margin = 40) {
    const { scale, size, bounds } = this;
    const centreX = this.x + box.x * scale;
    const tooWide = box.width * scale > size.width;
    const dx = tooWide ? size.width / 2 - centreX : shiftIntoView(centreX, box.width * scale, size.width, margin);
    const dy = shiftIntoView(this.y + box.y * scale, box.height * scale, size.height, margin);
    if (!dx && !dy) return;
    const left = (bounds.x - bounds.width / 2) * scale;
    const x = withoutVoid(this.x + dx + left, size.width - bounds.width * scale) - left;
    const y = withoutVoid(this.y + dy, size.height - bounds.height * scale);
    this.moveTo(x, y, scale, true);
  }

  /** Pans so that a box's top edge is where it was in the picture before. @param {Area} before @param {Area} after */
  keepInPlace(before, after) {
    const drop = before.y - before.height / 2 - (after.y - after.height / 2);
    this.moveTo(this.x + (before.x - after.x) * this.scale, this.y + drop * this.scale);
  }

  /** Where the whole picture has room at this scale, it pans just enough to show all of it. */
  keepWhole() {
    const { scale, size, bounds } = this;
    if (bounds.width * scale <= size.width && bounds.height * scale <= size.height) this.reveal(bounds, MARGIN);
  }

  /** For a picture that has grown too large to show whole. */
  zoomToRead() {
    if (this.scale < READABLE) this.zoom(READABLE / this.scale);
  }

  /** @param {number} factor */
  zoom(factor, x = this.size.width / 2, y = this.size.height / 2) {
    const change = clamp(this.scale * factor, 0.02, 4) / this.scale;
    this.moveTo(x - (x - this.x) * change, y - (y - this.y) * change, this.scale * change);
  }

  /** @param {WheelEvent} event */
  wheel(event) {
    event.preventDefault();
    const { left, top } = this.size;
    const speed = event.ctrlKey ? 0.01 : 0.0015; // A pinch on a trackpad comes with Ctrl.
    this.zoom(Math.exp(-event.deltaY * speed), event.clientX - left, event.clientY - top);
  }

  /** @param {PointerEvent} start */
  drag(start) {
    const { x, y } = this;
    const done = new AbortController();
    this.moved = false;
    const move = (/** @type {PointerEvent} */ event) => {
      const dx = event.clientX - start.clientX;
      const dy = event.clientY - start.clientY;
      this.moved ||= Math.hypot(dx, dy) > 4;
      if (this.moved && event.pointerId === start.pointerId) this.moveTo(x + dx, y + dy);
    };
    addEventListener("pointermove", move, done);
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => done.abort(), done);
  }
}

/** Along one axis. @param {number} centre @param {number} extent @param {number} room @param {number} margin */
function shiftIntoView(centre, extent, room, margin) {
  const start = centre - extent / 2;
  const end = centre + extent / 2;
  if (start >= 0 && end <= room) return 0;
  const gap = clamp((room - extent) / 2, MARGIN, margin);
  return start < gap || extent > room - 2 * gap ? gap - start : Math.min(0, room - gap - end);
}

/** Where a picture starts, so that it is centred or fills the frame. @param {number} start @param {number} spare */
function withoutVoid(start, spare) {
  return spare >= 0 ? spare / 2 : clamp(start, spare - MARGIN, MARGIN);
}
