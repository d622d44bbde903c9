// A leaf's gradient over the run: a few of its values on the left, and its norm on the right.
import { padded, themed } from "./plots.js";
import { number, tensor, valuesOf } from "./tensors.js";

/** @import { Store } from "./store.js" */
/** @import { Course, CoursePoint, Page } from "./types.js" */

/** @typedef {CoursePoint & {norm: number, values: number[]}} ReadPoint */

/** @type {WeakMap<Course, ReadPoint[]>} */
const readCourses = new WeakMap();

/** @param {Page} page @param {Course} course */
function readPoints(page, course) {
  const points = readCourses.get(course) ?? course.points.map((point) => {
    const result = tensor(page, point.tensor);
    if (!result) return { ...point, norm: 0, values: course.picks.map(() => 0) };
    const values = valuesOf(page, result);
    return { ...point, norm: result.norm, values: course.picks.map((index) => values[index] ?? NaN) };
  });
  readCourses.set(course, points);
  return points;
}

/** A line does not cross a gap. @param {ReadPoint} point @returns {ReadPoint[]} */
function brokenAtGap(point) {
  if (!point.afterGap) return [point];
  return [{ ...point, x: NaN, norm: 0, values: point.values.map(() => NaN) }, point];
}

/** @param {Store} store @param {Course} course */
export function courseFigure({ page, colours, frame, leaf }, course) {
  const { data, layout } = themed(page.charts.course, colours);
  const style = Object.fromEntries(data.map((trace) => [trace.name, trace]));
  const whole = readPoints(page, course);
  const past = whole.filter((point) => point.frame <= frame).flatMap(brokenAtGap);
  const others = otherPoints(page, leaf, whole);
  const top = Math.max(0, ...[...whole, ...others].map(({ norm }) => norm).filter(Number.isFinite)) || 1;

  const across = {
    range: [-0.1, course.end * 1.04 + 0.1],
    tickvals: course.ticks.map(([x]) => x),
    ticktext: course.ticks.map(([, text]) => text),
  };
  Object.assign(layout.xaxis, across);
  Object.assign(layout.xaxis2, across);
  const everyValue = whole.flatMap(({ values }) => values).filter(Number.isFinite);
  layout.yaxis.range = padded([Math.min(0, ...everyValue), Math.max(0, ...everyValue)]);
  layout.yaxis2.range = [-0.08 * top, 1.1 * top];
  if (!course.addsUp) style.positive.mode = style.negative.mode = "lines+markers";
  if (course.crowded) Object.assign(style.grad, { mode: "markers", marker: { color: style.grad.line.color, size: 3 } });

  /** @param {string} name */
  const normTrace = (name) => {
    const points = past.filter(({ traces }) => traces.includes(name));
    const start = course.fromZero.includes(name) ? [0] : [];
    const norms = points.map(({ norm }) => (Number.isFinite(norm) ? norm : null));
    return { ...style[name], x: [...start, ...points.map(({ x }) => x)], y: [...start, ...norms] };
  };
  const lines = valueLines(course, past);
  const bad = past.filter(({ norm }) => !Number.isFinite(norm));
  const badText = bad.map(({ norm }, index) => (index ? "" : number(norm))); // At the top, the first says what it is.
  const traces = [
    { ...style.positive, ...lines.positive },
    { ...style.negative, ...lines.negative },
    ...course.normTraces.map(normTrace),
    { ...style.bad, x: bad.map(({ x }) => x), y: bad.map(() => top), text: badText },
  ];
  if (page.otherRun) {
    const shown = others.filter((point) => point.frame <= frame);
    traces.push(otherTrace(style.grad, colours.warning, page.otherRun.name, shown, top));
  }
  return { data: traces, layout };
}

/** A compared run's norm at the same moments. @param {Page} page @param {?number} leaf @param {ReadPoint[]} own */
function otherPoints({ otherRun }, leaf, own) {
  const norms = new Map(otherRun?.norms[leaf ?? -1]);
  return own.filter(({ frame }) => norms.has(frame)).map((point) => ({
    ...point,
    norm: norms.get(point.frame) ?? NaN,
  }));
}

/** Rings, and the last is named. @param {any} like @param {string} color @param {string} name @param {ReadPoint[]} points @param {number} top */
function otherTrace(like, color, name, points, top) {
  const finite = points.map(({ norm }) => Number.isFinite(norm));
  return {
    ...like,
    name: "other",
    mode: "markers+text",
    x: points.map(({ x }) => x),
    y: points.map(({ norm }, index) => (finite[index] ? norm : top)),
    marker: { color, size: 8, symbol: finite.map((is) => (is ? "circle-open" : "x")) },
    text: points.map((_, index) => (index === points.length - 1 ? name : "")),
    textposition: "top left",
    textfont: { color },
    cliponaxis: false,
    hovertext: points.map(({ norm }, index) => `${name}: ${finite[index] ? number(norm) : "NaN or ∞"}`),
    hovertemplate: "%{hovertext}<extra></extra>",
  };
}

/** One line for each picked value, coloured by its latest sign, which a clearing leaves. @param {Course} course @param {ReadPoint[]} past */
function valueLines(course, past) {
  /** @type {Record<string, {x: (?number)[], y: (?number)[]}>} */
  const lines = { positive: { x: [], y: [] }, negative: { x: [], y: [] } };
  const points = past.filter(({ traces }) => traces.includes("values"));
  const start = course.fromZero.includes("values") ? [0] : [];
  course.picks.forEach((_, index) => {
    const latest = points.findLast(({ values }) => values[index])?.values[index] ?? 0;
    const line = latest < 0 ? lines.negative : lines.positive;
    line.x.push(...start, ...points.map(({ x }) => x), null);
    line.y.push(...start, ...points.map(({ values }) => values[index]), null);
  });
  return lines;
}
