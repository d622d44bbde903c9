"""The page: a sidebar that chooses what to show, and the viewer."""

import streamlit as st

from explorer import targets
from explorer.presets import PRESETS
from explorer.presets.examples import PLAYGROUND
from explorer.presets.preset import Preset
from explorer.trace import file as trace_file
from explorer.ui import address, controls, downloads, pages, playground, server, viewer
from explorer.ui.address import Address
from explorer.ui.own import Subject, own_page
from explorer.ui.pages import Page
from explorer.ui.two_runs import TwoRuns, two_runs_page
from explorer.ui.uploads import upload_page

_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16">'
    '<path d="M2 3h12L8 14z" fill="none" stroke="#1593a1" stroke-width="2" stroke-linejoin="round"/></svg>'
)
_CONFIGURED = "page configured"


def main() -> None:
    if _CONFIGURED not in st.session_state:  # Each time, the browser would load the icon again and tell its host.
        st.set_page_config("Autograd Explorer", _ICON, layout="wide", initial_sidebar_state=270)
    viewer.load()
    launch = server.launch()
    target = _target(launch.target) if launch and launch.target else targets.Target()
    compares = bool(launch and launch.second)
    given = address.read({} if compares else _start(target))
    body = st.container()
    page = finish = None
    with st.sidebar:
        st.subheader("∇ Autograd Explorer", anchor=False)
        choice = controls.choose_page("A against B" if compares else target.name or None, given)
        try:
            if choice in PRESETS:
                page = _preset_page(PRESETS[choice], given)
            elif choice == PLAYGROUND:
                page, finish = playground.playground_page(given, body)
            elif choice == controls.UPLOAD:
                page = upload_page(trace_file.MOST_BYTES if launch else trace_file.MOST_UPLOAD_BYTES, body)
            elif compares:
                page = two_runs_page(_two_runs(), body)
            elif launch and launch.target:
                page = own_page(_subject(launch.target), body)
        except (trace_file.TraceFileError, OSError) as error:
            body.error(controls.plain(str(error)))
    if page:
        viewer.show(page)
        with st.sidebar:
            downloads.menu(page)
    address.finish()
    st.session_state[_CONFIGURED] = True  # Not earlier: a run that is cut short may send nothing.
    if finish:
        finish()


def _start(target: targets.Target) -> Address:
    """The address of a preset that the command line named."""
    if target.code is not None:
        return playground.link(target.code)
    return controls.link(target.preset, target.settings or {}) if target.preset else {}


def _preset_page(preset: Preset, given: Address) -> Page:
    settings = controls.choose_settings(preset, given)
    if preset.editable:
        link = playground.link(preset.source(settings))
        st.button("Edit this program", on_click=address.go, args=(link,), width="stretch")
    with st.spinner("Running PyTorch…"):
        page = pages.preset_page(preset, settings)
    pages.make_default_pages_soon()
    return page


@st.cache_resource(show_spinner=False)
def _target(text: str) -> targets.Target:
    return targets.parse(text)


@st.cache_resource(show_spinner=False)
def _subject(text: str) -> Subject:
    launch = server.launch() or server.Launch()
    return Subject(_target(text), launch.arguments, launch.options())


@st.cache_resource(show_spinner=False)
def _two_runs() -> TwoRuns:
    return TwoRuns(server.launch() or server.Launch())
