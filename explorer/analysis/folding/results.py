"""Tells apart the results of one source line, since a box shows only one."""

import itertools
from collections.abc import Iterator

from explorer.analysis.flow import RESHAPES, Flow


def separate_results(flow: Flow, line: list[int]) -> list[list[int]]:
    """`d.log_prob(a), d.entropy()` has two. Mere reshapes, and one call made again and again, stay together."""
    pieces = _unconnected(flow, line)
    runs = [[*pieces[0]]]
    for earlier, piece in itertools.pairwise(pieces):
        is_same_call = flow.nodes[earlier[-1]].place == flow.nodes[piece[-1]].place
        only_reshapes = all(flow.ops[node] in RESHAPES for node in piece)
        if is_same_call or only_reshapes:
            runs[-1] += piece
        else:
            runs.append([*piece])
    return runs


def _unconnected(flow: Flow, nodes: list[int]) -> list[list[int]]:
    """Cut wherever no later one uses an earlier one."""
    pieces: list[list[int]] = []
    among = set(nodes)
    needed: set[int] = set()
    for node in reversed(nodes):
        if not needed:
            pieces.append([])
        pieces[-1].append(node)
        needed.discard(node)
        needed.update(among.intersection(_inputs(flow, node)))
    return [piece[::-1] for piece in reversed(pieces)]


def _inputs(flow: Flow, node: int) -> Iterator[int]:
    """Also those behind reshapes, which may be hidden."""
    inputs = flow.children(node)
    for used in inputs:  # Grows as it goes.
        yield used
        if flow.ops[used] in RESHAPES:
            inputs += flow.children(used)
