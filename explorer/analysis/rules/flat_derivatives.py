"""Second derivatives that are 0 whatever the weights are, as in a physics-informed network made of ReLUs."""

from collections import defaultdict
from collections.abc import Iterator

from explorer.analysis.flow import Flow, additions
from explorer.analysis.rule import LASTING
from explorer.analysis.run import Finding, Run, Severity

_PIECEWISE_CONSTANT = ("threshold_backward", "leaky_relu_backward", "hardtanh_backward", "prelu_kernel_backward")


def flat_second_derivative(run: Run) -> Iterator[Finding]:
    by_place: dict[int, list[Flow]] = defaultdict(list)
    for flow in run.flows:
        if flow.event.kind == "grad" and flow.event.create_graph and not flow.event.failure and _activations(flow):
            by_place[flow.event.place].append(flow)
    for place, flows in by_place.items():
        first = flows[0]
        if not all(map(_returned_zeros, flows)):
            continue
        message = (
            f"The higher derivative that is taken at {run.trace.where(place)} was exactly 0 each time "
            f"({run.counted(flows, 'pass')}). An activation here is piecewise linear."
        )
        fix = "Use a smooth activation, such as tanh, SiLU or softplus."
        severity: Severity = "warning" if run.trained and len(flows) >= LASTING else "note"
        node, leaves = _activations(first)[0], tuple(additions(first.event))
        line = first.nodes[node].place
        yield run.finding("zero-gradient", severity, line, message, fix, first.event, (node,), leaves)
        return


def _activations(flow: Flow) -> list[int]:
    """Only an earlier pass with create_graph makes these nodes."""
    return [node for node in flow.fired if flow.ops[node] in _PIECEWISE_CONSTANT and flow.arriving(node)]


def _returned_zeros(flow: Flow) -> bool:
    returned = additions(flow.event).values()
    return bool(returned) and all(gradient.norm == 0 for gradient in returned)
