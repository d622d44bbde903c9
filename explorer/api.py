"""The Python API's functions that wire several stages together."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from explorer import exports, kinds, targets
from explorer.draw.graph.framing import Direction, Framing
from explorer.recorder.options import Options
from explorer.recorder.recording import Recording
from explorer.runners.marks import rules_marks
from explorer.trace.checks import require_trace
from explorer.trace.file import write_atomically
from explorer.trace.model import Trace

if TYPE_CHECKING:
    import torch

    from explorer.analysis.comparing.compare import Comparison
    from explorer.analysis.run import Severity


def record(every: int = 1, start_at: int = 1, *, check: bool = False, terms: bool = False) -> Recording:
    """Watch the PyTorch code in a `with` block. Afterwards, also after an exception, `.trace` is what it saw.

    From pass `start_at` on, the first few steps and then one in `every` are recorded in full. The rest are watched
    lightly. `check` tests each custom backward against finite differences, and `terms` measures the gradient of each
    term of the loss. Both run parts of your code again.
    """
    return Recording(Options(every=every, start_at=start_at, check=check, terms=terms), rules_marks)


def assert_no_faults(trace: Trace, *, ignore: str | Iterable[str] = (), fail_on: "Severity" = "warning") -> None:
    """Raise AssertionError for a finding as severe as `fail_on`, unless its kind is in `ignore`.

    A trace that is empty, crashed or cut short also fails: it shows nothing about the code that it did not reach.
    """
    __tracebackhide__ = True  # pytest then points at the caller.
    from explorer.draw.report.reports import Reports

    require_trace(trace, "assert_no_faults")
    ignored = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    kinds.check(ignored, kinds.known())
    reports = Reports([trace], ignored, fail_on)
    if reports.failed or not trace.passes:
        raise AssertionError(reports.as_answer())


def compare(
    a: Trace | str | os.PathLike[str], b: Trace | str | os.PathLike[str], tolerance: float = 1e-4
) -> "Comparison":
    """Compare the gradients of two traces, or saved traces, at each step or at the end. `a` is the reference."""
    from explorer.analysis.comparing import compare as comparing

    if not tolerance >= 0:
        raise ValueError(f"The tolerance must be 0 or more, not {tolerance!r}.")
    return comparing.compare(_trace_at(a), _trace_at(b), tolerance)


def _trace_at(given: Trace | str | os.PathLike[str]) -> Trace:
    if isinstance(given, Trace):
        return given
    if not isinstance(given, str | os.PathLike):
        raise TypeError(f"compare() takes traces, such as recording.trace, or paths, not {type(given).__name__}.")
    return targets.one_of(targets.load_all(Path(given)))


class Picture:
    """A picture of a graph. Jupyter displays it, and `print` gives its text tree."""

    def __init__(self, trace: Trace, framing: Framing) -> None:
        self._trace = trace
        self._framing = framing

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as .svg, .png, .pdf or .dot."""
        file_format = Path(path).suffix.lower().removeprefix(".")
        if file_format not in exports.GRAPH_FORMATS:
            raise ValueError(f"A graph is saved as .svg, .png, .pdf or .dot, not as {Path(path).name!r}.")
        write_atomically(Path(path), exports.export(self._trace, file_format, framing=self._framing))

    def _repr_svg_(self) -> str:
        return exports.export(self._trace, "svg", framing=self._framing).decode()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        """For an untrusted notebook, where Jupyter shows no SVG."""
        png = exports.export(self._trace, "png", framing=self._framing)
        return png, {"width": exports.width_in_points(png)}

    def __str__(self) -> str:
        from explorer.analysis.flow import Flow
        from explorer.draw.wording.text import tree_lines
        from explorer.terminal import fitted

        return fitted("\n".join(tree_lines(Flow(self._trace, self._trace.passes[0]))), sys.stdout)


def graph(
    tensor: "torch.Tensor",
    model: "torch.nn.Module | None" = None,
    *,
    depth: int | None = None,
    direction: Direction = "down",
    reshapes: bool | None = None,
) -> Picture:
    """A picture of a tensor's backward graph. It needs no recording, and runs no backward.

    Names come from the caller's variables, and from `model`. `depth` is how many levels of groups are open. By default
    that, and whether reshapes are shown, is chosen to fit a slide.
    """
    from explorer.recorder.structure import structure

    framing = Framing(depth, direction, reshapes)
    return Picture(structure(tensor, rules_marks(), model), framing)
