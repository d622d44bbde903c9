"""Programs that fail over an autograd.grad about a tensor that its outputs were not computed from."""

from collections.abc import Iterator

from explorer.analysis.run import Finding, Run, Severity
from explorer.trace.model import LightPass, Pass

_CHECK_THE_WAY = (
    "Check that nothing cuts the graph in between, and that the forward used this very tensor, with requires_grad "
    "already set: a slice or a .to() that is made afterwards is another."
)
_IN_BOTH_REFUSALS = "differentiated Tensor"  # Words of torch's two messages.
_REFUSALS = {
    "constant-input": (
        "one of its inputs does not require grad",
        "Set requires_grad on it before the forward, or leave it out if it is a frozen parameter.",
    ),
    "unused-input": (
        "one of its inputs is not in the graph of its outputs",
        f"{_CHECK_THE_WAY} If it need not be used, pass allow_unused=True.",
    ),
}


def _last_pass(run: Run) -> Pass | None:
    return next((flow.event for flow in run.flows[-1:] if flow.event.number == run.trace.pass_count), None)


def refused_input(run: Run) -> Iterator[Finding]:
    """A program may catch the error, and ask again."""
    trace, full = run.trace, _last_pass(run)
    light = (event for event in trace.light_passes if event.number == trace.pass_count)
    event: Pass | LightPass | None = full or next(light, None)
    if event and event.failure in _REFUSALS and trace.error:
        why, fix = _REFUSALS[event.failure]
        severity: Severity = "error" if _IN_BOTH_REFUSALS in trace.error.message else "note"
        yield run.finding("cut-graph", severity, event.place, f"autograd.grad raised because {why}.", fix, full)


def none_returned(run: Run) -> Iterator[Finding]:
    """With allow_unused, None is an ordinary answer. It matters where the program then fails over one."""
    event, error = _last_pass(run), run.trace.error
    if event is None or error is None or "NoneType" not in error.message:
        return
    if event.kind == "grad" and not event.firings and not event.failure:
        message = "autograd.grad ran no node: none of its inputs is behind its outputs, so it has only None for them."
        yield run.finding("none-grad", "note", event.place, message, _CHECK_THE_WAY, event)
