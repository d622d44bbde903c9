// The headline, the lesson, and what was found.
import { h, prose } from "./dom.js";

/** @param {import("./store.js").Store} store */
export function header(store) {
  const { page } = store;
  const rows = page.findings.map((finding) =>
    h(`button.finding.${finding.severity}`, { type: "button", onclick: () => store.chooseFinding(finding) },
      h("span.what", {}, h("b", {}, finding.kind), h("span", {}, `${finding.severity} · ${page.places[finding.place][2]}`)),
      h("span", {}, ...prose(finding.message), " ", h("span.fix", {}, h("b", {}, "Fix: "), finding.fix))));
  store.watch(() => [store.finding], () => rows.forEach((row, index) => row.setAttribute("aria-pressed", page.findings[index] === store.finding)));
  const explained = page.findings.some(({ severity }) => severity === "error");
  const crash = page.error && !explained && h("div.finding.error", {}, h("span.what", {}, h("b", {}, "raised"), h("span", {}, page.places[page.error.place][2])), h("span", {}, page.error.text));
  const clean = page.checked && !rows.length && h("details.clean", {}, h("summary", {}, "✓ No faults found"), h("p", {}, page.checked));
  return h("header", {},
    h("div.top", {}, h("h1", {}, h("span.name", {}, `${page.title}: `), page.headline), clean),
    page.lesson && h("p.lesson", {}, page.lesson),
    h("div.findings", {}, crash, ...rows, ...page.notices.map((notice) => h("p.notice", {}, notice))));
}
