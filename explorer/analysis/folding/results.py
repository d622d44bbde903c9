"""Tells whether a source line has several results, as `d.log_prob(a), d.entropy()` has."""

from collections.abc import Iterator

from explorer.analysis.flow import RESHAPES, Flow


def first_result(flow: Flow, line: list[int]) -> int:
    """The first of its nodes that no later one uses, unless that only reshapes an earlier line's result."""
    used = {node for user in line for node in _inputs(flow, user)}
    return next((node for node in line if node not in used and flow.unshaped(node) in line), line[-1])


def _inputs(flow: Flow, node: int) -> Iterator[int]:
    """Also those behind reshapes, which may be hidden."""
    inputs = flow.children(node)
    for used in inputs:  # Grows as it goes.
        yield used
        if flow.ops[used] in RESHAPES:
            inputs += flow.children(used)
