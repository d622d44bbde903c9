"""Keeps a deep graph from overflowing the stack when it is freed.

PyTorch frees a graph in a loop, but recurses into each node that Python has seen, and the recorder sees them all.
Python has such a loop too, for deeply nested containers. So some nodes hold their children in one, and end the
recursion there. A finalizer would also do, but it could swallow a Ctrl-C.
"""

from collections.abc import Collection

from explorer.recorder import internals

SHALLOW = 1000  # So many nodes fit on any stack.
ONE_IN = 32
NESTING = 64  # Python 3.11 and 3.12 put off what lies 50 deep. Later ones wait until the stack is nearly used up.
_SCATTER = 0.6180339887  # No stride of a loop's sequence numbers keeps missing the chosen nodes.
_KEY = object()


def ease_freeing(node: internals.Node) -> None:
    """For each node that the recorder looks at, in a graph that may be deep."""
    if internals.sequence_number(node) * _SCATTER % 1 > 1 / ONE_IN or isinstance(node, internals.LeafNode):
        return
    children = node.next_functions
    for _ in range(NESTING):
        children = (children,)
    node.metadata[_KEY] = children


def ease_freeing_of_many(nodes: Collection[internals.Node]) -> None:
    for node in nodes if len(nodes) > SHALLOW else ():
        ease_freeing(node)
