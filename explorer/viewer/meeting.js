// In the app, the viewer's code and a page's data are two Streamlit components, so that the code is sent only once.

/** @typedef {(carrier: any) => void} ShowPage */

/** Either component may arrive first. @returns {PromiseWithResolvers<ShowPage>} */
export function meetingPoint() {
  const scope = /** @type {any} */ (globalThis);
  return scope.axViewer ??= Promise.withResolvers();
}

/** @param {ShowPage} showPage */
export function offer(showPage) {
  const point = meetingPoint();
  point.resolve(showPage);
  point.promise = Promise.resolve(showPage); // A server that was updated sends other code.
}
