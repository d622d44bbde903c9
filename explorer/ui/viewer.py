"""Mounts the viewer as a Streamlit component, and hears of its moment."""

import re
import time

import msgspec
import streamlit as st
from streamlit.components.v1 import declare_component

from explorer.draw import page as documents
from explorer.draw.data import tables
from explorer.ui import address, pages
from explorer.ui.address import MOMENT
from explorer.ui.pages import Page

_VALUE = re.compile(r"[\w.-]{1,4000}", re.ASCII)
_PAGE_STYLE = """
[data-testid="stMainBlockContainer"] { padding: 16px 44px 24px 24px; max-width: none; }
[data-testid="stHeader"] { background: none; pointer-events: none; }
[data-testid="stHeader"] button { pointer-events: auto; }
[data-testid="stToolbar"] { pointer-events: none; padding-right: 0; }
[data-testid="stSidebarHeader"] { height: 0; min-height: 0; margin: 0; position: relative; top: 28px; z-index: 1; }
[data-testid="stSidebarUserContent"] { padding-bottom: 16px; }
[data-testid="stSidebarUserContent"] [data-testid="stVerticalBlock"] { gap: 0.75rem; }
[data-testid="stSidebar"][aria-expanded="false"] ~ div [data-testid="stMainBlockContainer"] { padding-left: 48px; }
.st-key-code { display: none; }
[data-testid="stElementContainer"] { transition: none !important; }
[data-testid="stElementContainer"][data-stale="true"] { opacity: 1; }
@media (width < 640px) {
  [data-testid="stMainBlockContainer"] { padding: 56px 8px 16px !important; }
  [data-testid="stHeader"] { backdrop-filter: blur(24px); }
  [data-testid="stExpandSidebarButton"] { width: auto; &::after { content: "Presets"; padding-right: 6px; } }
}
"""


def load() -> None:
    """The viewer's code and styles. Streamlit sends an element that has not changed only once, so no page is in it."""
    st.html(f"<style>{_PAGE_STYLE}</style>")
    component = st.components.v2.component(
        "code", js=documents.viewer_script(), css=documents.viewer_style(), isolate_styles=False
    )
    component(key="code", data={"plotly": _plotly_address()})


def _plotly_address() -> str:
    """Served as a plain file that browsers cache. Inside a component, each visitor would cost the server its size."""
    folder = declare_component("plotly", path=str(documents.PLOTLY_FOLDER))
    return f"component/{folder.name}/plotly.min.js"


def show(page: Page) -> None:
    state = st.session_state
    subject = address.subject(address.current())
    if state.get("page id") != page.id and state.get("page address") == subject:
        address.write(subject)  # A new upload or run, which the moment is not about.
    state["page id"], state["page address"] = page.id, subject
    component = st.components.v2.component("viewer", js=documents.viewer_script("carrier"), isolate_styles=False)
    about = {
        "id": page.id,
        "version": page.version,
        "subject": subject,
        "lateTab": _strategies_tab(page) if page.has_strategies else "",
    }
    if state.get("page sent") != about:
        state["page sent"], state["page sent at"] = about, time.time()
    # Streamlit passes bytes on as they are. In a dictionary, it would quote the page's JSON twice over.
    data = b"\n".join([msgspec.json.encode(about | {"sentAt": state["page sent at"]}), page.data.encode()])
    component(key="viewer", data=data, on_moment_change=lambda: _remember(state["viewer"].get("moment")))


def _strategies_tab(page: Page) -> str:
    """It is filled from the moment that it is first opened."""
    if address.current().get("tab") == tables.STRATEGIES:
        st.session_state["strategies opened"] = page.id
    if st.session_state.get("strategies opened") == page.id:
        return pages.strategies_tab(page)
    return msgspec.json.encode(tables.strategies_to_come()).decode()


def _remember(moment: object) -> None:
    """A report that comes late is about the page before, and its URL must not lead back there."""
    state = st.session_state
    now = address.current()
    is_late = address.subject(now) != state["page address"]
    if isinstance(moment, dict) and moment.get("page") == state["page id"] and not is_late:
        words = {name: moment.get(name) for name in MOMENT}
        valid = {name: word for name, word in words.items() if isinstance(word, str) and _VALUE.fullmatch(word)}
        now = address.subject(now) | valid
    address.go(now)
