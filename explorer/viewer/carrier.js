// The Streamlit component that carries a page's data to the viewer.
import { meetingPoint } from "./meeting.js";

/** @param {any} component */
export default async function (component) {
  const showPage = await meetingPoint().promise;
  showPage(component);
}
