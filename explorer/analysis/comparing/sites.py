"""A point in one of two compared runs, and a difference between two such points."""

from dataclasses import dataclass
from typing import Literal

from explorer.analysis.comparing.distance import APART, Distance
from explorer.analysis.flow import Flow
from explorer.trace.model import ABSENT, NOWHERE, Change, Pass

LONGEST_CODE = 50

Kind = Literal["weight", "input", "value", "gradient", "raised", "accumulated", "passes", "step-gradient", "update"]
FORWARD = ("weight", "input", "value")


@dataclass(frozen=True)
class Site:
    name: str
    place: int = NOWHERE
    event: Pass | Change | None = None
    node: int = ABSENT
    constant: int = ABSENT
    leaf: int = ABSENT
    cut: int = ABSENT


@dataclass(frozen=True)
class Parting:
    kind: Kind
    when: str
    message: str
    a: Site
    b: Site
    distance: Distance = APART


def node_site(flow: Flow, node: int) -> Site:
    about = flow.nodes[node]
    place = about.place if about.leaf == ABSENT else flow.trace.leaves[about.leaf].place
    return Site(node_name(flow, node), place, flow.event, node, leaf=about.leaf)


def node_name(flow: Flow, node: int) -> str:
    """One line may run in many modules, so an expression comes with its module."""
    about = flow.nodes[node]
    name, scope, code = flow.describe(node), about.scope, flow.trace.places[about.place].code
    if about.role == "written" and len(code) > LONGEST_CODE:
        name = f"`{code[:LONGEST_CODE]}…`"
    elif about.leaf == ABSENT and not about.edges and about.name:  # A checkpoint's stand-in for its input.
        name = about.name
    elif about.leaf == ABSENT and scope != ABSENT and not name.startswith("`"):
        return f"{name} ({flow.graph.scopes[scope].kind})"
    nested = scope != ABSENT and flow.graph.scopes[scope].parent != ABSENT
    return f"{name} in {flow.graph.scopes[scope].name}" if nested and name.startswith("`") else name


def call_name(flow: Flow, node: int) -> str:
    """A library's layer goes by its own name, since its last operation is not what was given its inputs."""
    about = flow.nodes[node]
    if about.role == "written" or about.scope == ABSENT:
        return node_name(flow, node)
    scope = flow.graph.scopes[about.scope]
    return f"{scope.name} ({scope.kind})"


def result_name(name: str, result: int | None) -> str:
    return name if result is None else f"output {result} of {name}"


def cut_site(flow: Flow, user: int) -> Site | None:
    """Where an operand of this node left the graph, if that was seen."""
    cuts = flow.nodes[user].cuts if user != ABSENT else flow.event.root_cuts
    if not cuts:
        return None
    cut = flow.trace.cuts[cuts[-1]]
    return Site(cut.how, cut.place, flow.event, user, cut=cuts[-1])


def both_names(a: Site, b: Site) -> str:
    return a.name if a.name == b.name else f"{a.name} (in B, {b.name})"
