"""Each node's derivative rule and its operands' names. The viewer fills in the numbers of the pass on show."""

from collections.abc import Hashable, Mapping

from explorer.analysis.flow import Flow
from explorer.derivatives import NOT_REAL, rule_for
from explorer.derivatives.naming import Naming
from explorer.derivatives.rule import Rule
from explorer.draw.data.schema import Shown


class NamedRule(Shown, frozen=True):
    rule: int
    names: dict[str, str]  # By symbol.
    label: str  # The node's name or, if it has none, its operation.
    hooked: bool  # A hook may replace its gradients, so it is shown only if it reproduces them.


class GraphRules(Shown, frozen=True):
    loss: str  # What to call the thing that is differentiated.
    nodes: list[int]  # Each node's named rule.
    rounding: float  # The relative error that the graph's least precise type allows.
    underflow: float  # What that type may round to zero.


class RuleBook(Shown, frozen=True):
    rules: list[Rule]
    named: list[NamedRule]
    graphs: dict[int, GraphRules]


def rule_data(flows: Mapping[int, Flow]) -> RuleBook:
    rules: dict[Rule, int] = {}
    named: list[NamedRule] = []
    graphs = {graph: _graph_rules(flow, rules, named) for graph, flow in flows.items()}
    return RuleBook(list(rules), named, graphs)


def _graph_rules(flow: Flow, rules: dict[Rule, int], named: list[NamedRule]) -> GraphRules:
    """Adds to `rules` and `named`."""
    naming = Naming(flow)
    dtypes = {summary.dtype for summary in flow.event.tensors}
    any_complex = any(dtype.startswith("complex") for dtype in dtypes)
    ids: dict[Hashable, int] = {}
    nodes = []
    for index, node in enumerate(flow.nodes):
        rule = NOT_REAL if any_complex and _is_complex(flow, index) else rule_for(node.op, node.settings)
        given = naming.given(index, rule)
        label = naming.of_nodes[index] or flow.ops[index]
        key = (node.op, node.settings, rule is NOT_REAL, given, label, node.hooked, len(set(node.edges)))
        if key not in ids:
            ids[key] = len(named)
            names = naming.by_symbol(index, rule, given)
            named.append(NamedRule(rules.setdefault(rule, len(rules)), names, label, node.hooked))
        nodes.append(ids[key])
    return GraphRules(
        loss=naming.loss(),
        nodes=nodes,
        rounding=0.06 if dtypes & {"float16", "bfloat16"} else 1e-3,
        underflow=1e-7 if "float16" in dtypes else 1e-37,
    )


def _is_complex(flow: Flow, node: int) -> bool:
    gradients = (*flow.incoming(node), *flow.outgoing(node))
    return bool(flow.nodes[node].edges) and any(gradient.dtype.startswith("complex") for gradient in gradients)
