"""Calls of autograd.grad about a tensor that its outputs were not computed from."""

from collections.abc import Iterator

from explorer.analysis.run import Finding, Run

_ASK_ABOUT_THE_SAME = (
    "Pass the very tensor that the forward used, with requires_grad set before that. "
    "A slice, a reshape or a .to() made afterwards is another tensor: index the gradient instead."
)
_WHY = {
    "constant-input": "one of its inputs does not require grad",
    "unused-input": "one of its inputs is not in the graph of its outputs",
}


def refused_input(run: Run) -> Iterator[Finding]:
    for flow in run.flows:
        if why := _WHY.get(flow.event.failure):
            message = f"autograd.grad raised because {why}."
            yield run.finding("cut-graph", "error", flow.event.place, message, _ASK_ABOUT_THE_SAME, flow.event)


def none_returned(run: Run) -> Iterator[Finding]:
    """With allow_unused, None is an ordinary answer. It matters where the program then fails over one."""
    error = run.trace.error
    if not run.flows or error is None or "NoneType" not in error.message:
        return
    event = run.flows[-1].event
    if event.number == run.trace.pass_count and event.kind == "grad" and not event.firings and not event.failure:
        message = "autograd.grad returned only None: none of its inputs is in the graph of its outputs."
        yield run.finding("none-grad", "note", event.place, message, _ASK_ABOUT_THE_SAME, event)
