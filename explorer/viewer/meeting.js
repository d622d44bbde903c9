// In the app, the viewer's code and a page's data are two Streamlit components, so that the code is sent only once.

/** Where the code is handed to the page. Either may arrive first. @returns {PromiseWithResolvers<(component: any) => void>} */
export function meetingPoint() {
  const scope = /** @type {any} */ (globalThis);
  return scope.axViewer ??= Promise.withResolvers();
}
