"""Probabilities where a loss expects logits."""

from collections.abc import Iterator

from explorer.analysis.flow import RESHAPES, Flow
from explorer.analysis.rule import Rule
from explorer.analysis.run import Finding, Run, Severity
from explorer.trace.model import ABSENT

_JOINS = {"stack", "cat"}
_CARRIERS = RESHAPES | _JOINS | {"to_copy", "select", "slice", "index"}
_PROBABILITIES = ("softmax", "sigmoid")
_LOGS = {"softmax": "log_softmax", "sigmoid": "logsigmoid"}
_OF_LOGS = "log-probabilities"
_EXPECTS = {
    "log_softmax": "logits, and applies a softmax of its own",
    "binary_cross_entropy_with_logits": "logits, and applies a sigmoid of its own",
    "nll_loss": _OF_LOGS,
    "nll_loss2d": _OF_LOGS,
    "ctc_loss": _OF_LOGS,
    "cudnn_ctc_loss": _OF_LOGS,
    "miopen_ctc_loss": _OF_LOGS,
    "kl_div": _OF_LOGS,
}


def _sources(flow: Flow, node: int) -> list[int]:
    """What made a loss's first input, before any rearranging or joining."""
    slot = 0 if flow.nodes[node].kl_input == ABSENT else flow.nodes[node].kl_input
    reached = [child for child in flow.nodes[node].edges[slot : slot + 1] if child != ABSENT]
    for carrier in reached:  # Grows as it goes.
        if flow.ops[carrier] in _CARRIERS:
            reached += [piece for piece in _pieces_in_use(flow, carrier) if piece not in reached]
    return [source for source in reached if flow.ops[source] not in _CARRIERS]


def _pieces_in_use(flow: Flow, node: int) -> list[int]:
    """A piece of a joined tensor that was sliced away again gets a gradient of zeros."""
    if flow.ops[node] not in _JOINS:
        return flow.children(node)
    edges = enumerate(flow.nodes[node].edges)
    return [piece for slot, piece in edges if (sent := flow.sent(node, slot)) and sent.norm != 0]


def _normalises(flow: Flow, node: int) -> bool:
    """x - logsumexp(x), as in Categorical(logits=x), is a log_softmax."""
    own_input = flow.nodes[node].edges[:1]
    return any(flow.ops[user] == "sub" and flow.nodes[user].edges[:1] == own_input for user, _ in flow.parents[node])


def _feeds_a_loss_of_probabilities(flow: Flow, node: int) -> bool:
    users = [parent for parent, _ in flow.parents[node]]
    for user in users:  # Grows as it goes.
        if flow.ops[user] in _CARRIERS:
            users += [parent for parent, _ in flow.parents[user]]
    return any(flow.ops[user] in ("binary_cross_entropy", "log") for user in users)


def double_softmax(run: Run) -> Iterator[Finding]:
    for flow in run.distinct:
        for node, item in enumerate(flow.nodes):
            op = flow.ops[node] if item.kl_input == ABSENT else "kl_div"
            expects = _EXPECTS.get(op)
            if op == "logsumexp" and _normalises(flow, node):
                expects = _EXPECTS["log_softmax"]
            elif op in _PROBABILITIES and _feeds_a_loss_of_probabilities(flow, node):
                expects = "logits"
            sources = _sources(flow, node) if expects else []
            if not sources or any(flow.ops[source] not in _PROBABILITIES for source in sources):
                continue
            source = sources[0]
            message = (
                f"The {flow.ops[source]} here gives probabilities, but {op} at "
                f"{run.trace.where(item.place)} expects {expects}. The loss is then not the one "
                "that was meant, and its gradient is flattened."
            )
            fix = f"Give the loss the logits, and apply {flow.ops[source]} only to predict."
            severity: Severity = "warning"
            if op.startswith("nll_loss"):
                if node not in flow.additive:
                    continue  # It only picks each example's probability, for a loss of the author's own.
                severity = "warning" if (flow.event.loss or 0) < 0 else "note"  # 1 - p is a loss too.
                fix = "Use log_softmax, or give the logits to cross_entropy."
            elif expects == _OF_LOGS:
                fix = f"Give the loss the log of the probabilities, as from {_LOGS[flow.ops[source]]}."
            place = flow.nodes[source].place or flow.event.place
            yield run.finding("double-softmax", severity, place, message, fix, flow.event, (source, node))


DOUBLE_SOFTMAX = Rule("double-softmax", "a softmax or a sigmoid applied twice", (double_softmax,))
