"""The viewer as a notebook's output, with a still picture for wherever scripts may not run."""

import base64
import html
from numbers import Integral

from explorer import exports
from explorer.trace.checks import require_trace
from explorer.trace.model import Trace

_USUAL_HEIGHT = 960
_STYLE = """
iframe.ax-frame + .ax-still { display: none; }
/* The page in a frame takes the frame's colour scheme for its reader's preference. */
:is([data-jp-theme-light=true], .vscode-light, html[theme=light]) .ax-frame { color-scheme: light; }
:is([data-jp-theme-light=false], .vscode-dark, html[theme=dark]) .ax-frame { color-scheme: dark; }
/* Only in Jupyter itself: other hosts put an output in a frame as tall as its content. */
.jp-Notebook .ax-fitted { max-height: max(100vh - 170px, 572px); }
/* Under 800 pixels the panels would stack, and scroll inside the frame. */
@container ax-output (720px <= width < 800px) { .ax-frame { zoom: 0.9; } }
@container ax-output (640px <= width < 720px) { .ax-frame { zoom: 0.8; } }
"""


class Viewer:
    """The interactive viewer, as Jupyter displays it."""

    def __init__(self, trace: Trace, height: int | None) -> None:
        self._trace, self._height = trace, height

    def _repr_html_(self) -> str:
        """An untrusted notebook also picks HTML, and strips its frame and style. So the still is in here."""
        return (
            f'<style>{_STYLE}</style><div style="container:ax-output/inline-size;width:100%">'
            f'{self._frame()}<div class="ax-still">{self._still()}</div></div>'
        )

    def _frame(self) -> str:
        document = exports.export(self._trace, "html").decode()
        quoted = html.escape(document, quote=False).replace("'", "&#39;")  # Double quotes are far more common in it.
        classes = "ax-frame" if self._height else "ax-frame ax-fitted"
        size = f"display:block;width:100%;height:{self._height or _USUAL_HEIGHT:d}px;border:0"
        return (
            f'<iframe class="{classes}" title="Autograd Explorer" sandbox="allow-scripts allow-downloads" '
            f"""style="{size}" srcdoc='{quoted}'></iframe>"""
        )

    def _still(self) -> str:
        note = "<p>For the interactive viewer, trust this notebook in Jupyter, or run this cell.</p>"
        try:
            png = exports.export(self._trace, "png")
        except exports.ExportError:
            return note
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        return f'{note}<img alt="The backward graph" width="{exports.width_in_points(png)}" src="{source}">'


def show(trace: Trace, height: int | None = None) -> Viewer:
    """The viewer for a trace. In Jupyter, end a cell with this call, or pass it to `display`.

    `height` is in pixels. The default is 960, or less in a Jupyter window that is too low for that.
    """
    require_trace(trace, "show")
    if not isinstance(height, Integral | None):
        raise TypeError(f"height is a whole number of pixels, not {height!r}.")
    return Viewer(trace, height)
