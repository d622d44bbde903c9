"""The page of an uploaded trace, or of two."""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator
from streamlit.runtime.uploaded_file_manager import UploadedFile

from explorer.ui import controls, pages
from explorer.ui.pages import Page
from explorer.ui.server import Launch
from explorer.ui.two_runs import compared_page

_UPLOADED, _SECOND, _SECOND_WIDGET = "latest upload", "second upload", "second uploader"
_UPLOAD_HELP = """\
### See your own program
Record it where it runs, with no change to its code, and upload the trace in the sidebar:

```
autograd-explorer record train.py -o run.gradtrace
```

A trace holds the script's text and gradient values, and no code that could run.
On your own machine, `autograd-explorer view train.py` does it all in one go.
With a second trace, the page shows where the two runs part.
"""


def upload_page(most_bytes: int, body: DeltaGenerator) -> Page | None:
    """The latest uploads are kept, because the widgets forget them during a visit to another page."""
    state = st.session_state
    if upload := st.file_uploader("A .gradtrace file"):
        state[_UPLOADED] = upload
    elif _UPLOADED in state:
        st.caption(controls.plain(f"Your last upload: {state[_UPLOADED].name}"))
    else:
        body.markdown(_UPLOAD_HELP)
        return None
    first = state[_UPLOADED]
    if second := _second_upload():
        return compared_page(
            (first.getvalue(), second.getvalue()), (first.name, second.name), Launch().tolerance, most_bytes
        )
    return pages.file_page(first.getvalue(), most_bytes)


def _second_upload() -> UploadedFile | None:
    state = st.session_state

    def keep() -> None:
        state[_SECOND] = state.get(_SECOND_WIDGET)

    upload = st.file_uploader("Another, to compare with it (B)", key=_SECOND_WIDGET, on_change=keep)
    kept = upload or state.get(_SECOND)
    if kept and not upload:
        st.button(controls.plain(f"Stop comparing with {kept.name}"), on_click=keep, width="stretch")
    return kept
