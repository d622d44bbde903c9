"""Where the graphs of the same pass of two runs are built differently."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from explorer.analysis import words
from explorer.analysis.comparing.pass_pair import Fork, PassPair
from explorer.analysis.comparing.sites import Site, both_names, call_name, cut_site, node_site, result_name
from explorer.analysis.flow import Flow
from explorer.trace.model import ABSENT


@dataclass(frozen=True)
class Edit:
    kind: Literal["only-a", "only-b", "replaced", "rewired"]
    message: str
    a: Site
    b: Site
    nodes: tuple[int, int]  # How many each run has there that the other lacks.
    times: int = 1  # The same lines may run in many blocks.
    taken: tuple[object, ...] = ()  # For a rewiring: the result or the operation that each run takes.


def edits(pair: PassPair) -> list[Edit]:
    """In running order."""
    merged: dict[object, Edit] = {}
    for edit in _each_edit(pair):
        operations = _operation(pair.a, edit.a), _operation(pair.b, edit.b)
        key = edit.kind, edit.a.place, edit.b.place, operations, edit.nodes, edit.taken
        merged[key] = replace(merged[key], times=merged[key].times + 1) if key in merged else edit
    return list(merged.values())


def _operation(flow: Flow, site: Site) -> str:
    return "" if site.node == ABSENT else flow.ops[site.node]


def _each_edit(pair: PassPair) -> Iterator[Edit]:
    known_a, known_b = set(pair.partners), set(pair.partners_of_b)
    for user in (*pair.partners, ABSENT):
        for own, theirs in pair.changed_operands(user):
            only_a, only_b = _claim(pair.a, own, known_a), _claim(pair.b, theirs, known_b)
            both_paired = (own == ABSENT or own in pair.partners) and (theirs == ABSENT or theirs in pair.partners_of_b)
            if not (only_a or only_b or both_paired):
                continue  # Another use of nodes that were already told of.
            a, b = _site(pair.a, own, user), _site(pair.b, theirs, pair.partners.get(user, ABSENT))
            nodes = len(only_a), len(only_b)
            has_a, has_b = _with_count(pair.a, a, only_a), _with_count(pair.b, b, only_b)
            if only_a and only_b:
                yield Edit("replaced", f"A has {has_a} where B has {has_b}.", a, b, nodes)
            elif only_a:
                yield Edit("only-a", f"Only A has {has_a}.{_cut(pair.b, 'B', theirs, b)}", a, b, nodes)
            elif only_b:
                yield Edit("only-b", f"Only B has {has_b}.{_cut(pair.a, 'A', own, a)}", a, b, nodes)
            elif swap := swapped(pair, user, theirs):
                yield swap
            elif not _follows_from_swap(pair, user, own, theirs):
                yield _rewired(pair, user, (own, theirs), a, b)
        yield from other_results(pair, user)


def swapped(pair: PassPair, user: int, theirs: int) -> Edit | None:
    """Where B gives `user` the result of the operation that A runs after it."""
    second = pair.swaps.get(user)
    if second is None or pair.partners[second] != theirs:
        return None
    early, late = pair.a.ops[user], pair.a.ops[second]
    if early == late:
        early, late = call_name(pair.a, user), call_name(pair.a, second)
    message = f"A runs {early} and then {late}, and B runs them the other way round."
    return Edit("rewired", message, node_site(pair.a, user), node_site(pair.b, theirs), (0, 0))


def _follows_from_swap(pair: PassPair, user: int, own: int, theirs: int) -> bool:
    """The second of the two takes another operand as well, and so does whatever comes after both."""
    is_the_second = pair.swaps.get(own) == user
    comes_after_both = pair.swaps.get(pair.partners_of_b.get(theirs, ABSENT)) == own
    return is_the_second or comes_after_both


def other_results(pair: PassPair, user: int) -> Iterator[Edit]:
    """Where `user` takes another result of the same operand, as when the halves of a `chunk` are swapped."""
    for fork in pair.changed_results(user):
        edit = _taking(pair, user, f"{_results(pair, fork)}.", *_fork_sites(pair, fork))
        yield replace(edit, taken=fork.results)


def fork_remark(pair: PassPair, fork: Fork | None) -> str:
    """Without it, two operands may read the same."""
    return f" It comes from {_results(pair, fork)}." if fork else ""


def _results(pair: PassPair, fork: Fork) -> str:
    own, theirs = fork.results
    return f"{result_name(both_names(*_fork_sites(pair, fork)), own)} in A, and output {theirs} in B"


def _fork_sites(pair: PassPair, fork: Fork) -> tuple[Site, Site]:
    return node_site(pair.a, fork.node), node_site(pair.b, pair.partners[fork.node])


def _rewired(pair: PassPair, user: int, operands: tuple[int, int], a: Site, b: Site) -> Edit:
    names = ["a tensor outside the graph" if node == ABSENT else site.name for node, site in zip(operands, (a, b))]
    cuts = _cut(pair.a, "A", operands[0], a) + _cut(pair.b, "B", operands[1], b)
    fork = pair.fork_behind(*operands)
    edit = _taking(pair, user, f"{names[0]} in A, and {names[1]} in B.{cuts}{fork_remark(pair, fork)}", a, b)
    operations = ["" if node == ABSENT else flow.ops[node] for flow, node in zip((pair.a, pair.b), operands)]
    return replace(edit, taken=(*operations, fork and fork.results))


def _taking(pair: PassPair, user: int, what: str, a: Site, b: Site) -> Edit:
    """`a` and `b` are the operands, which stand in where the user is the pass itself."""
    taker = "The pass starts from"
    if user != ABSENT:
        a, b = node_site(pair.a, user), node_site(pair.b, pair.partners[user])
        taker = f"{both_names(a, b)} takes"
    return Edit("rewired", f"{taker} {what}", a, b, (0, 0))


def _claim(flow: Flow, head: int, known: set[int]) -> list[int]:
    """The unpaired nodes from `head` down, which are then known."""
    found, waiting = [], [head]
    while waiting:
        node = waiting.pop()
        if node != ABSENT and node not in known:
            known.add(node)
            found.append(node)
            waiting += flow.nodes[node].edges
    return found


def _site(flow: Flow, operand: int, user: int) -> Site:
    """Without an operand: where it was cut off, or else what would have used it."""
    if operand != ABSENT:
        return node_site(flow, operand)
    fallback = Site("backward", flow.event.place, flow.event) if user == ABSENT else node_site(flow, user)
    return cut_site(flow, user) or fallback


def _with_count(flow: Flow, head: Site, nodes: list[int]) -> str:
    if len(nodes) <= 1:
        return head.name
    leaves = words.leaves(flow.trace, flow.leaves_in(nodes))
    return f"{head.name} ({words.count(len(nodes), 'node')}{f', with {leaves}' if leaves else ''})"


def _cut(flow: Flow, run: str, operand: int, site: Site) -> str:
    return f" In {run}, {site.name} cuts it off." if operand == ABSENT and cut_site(flow, site.node) else ""
