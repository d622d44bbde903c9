"""What keeps a node from being run an extra time."""

from collections.abc import Callable

from explorer.recorder import internals
from explorer.recorder.functions import backward_code
from explorer.recorder.probe import Operation
from explorer.recorder.terms import replay
from explorer.recorder.walk import LiveNode

_KNOWN = {"CheckpointFunctionBackward": "a reentrant checkpoint", "CompiledFunctionBackward": "a compiled backward"}
_WRAPS_CUSTOM = object()  # In a node's metadata.


def note_custom_call(operation: Operation) -> None:
    """Where a Function writes to a view, torch hides its node inside a new one of the view's base."""
    for base in map(internals.base_of, operation.outputs):
        node = None if base is None else internals.node_of(base)
        if node and internals.op_name(node) == "CopySlices" and internals.sequence_number(node) >= operation.first:
            node.metadata[_WRAPS_CUSTOM] = True


def obstacle(live: LiveNode, is_users: Callable[[str], bool]) -> str:
    """Empty if there is none."""
    node = live.node
    if live.tensor is not None:
        return "" if internals.is_readable(live.tensor) else "a sharded or subclassed parameter"
    if live.op in _KNOWN:
        return _KNOWN[live.op]
    if _WRAPS_CUSTOM in live.metadata:
        return "a custom Function that writes to a view"
    if internals.unpacks_by_hook(node, live.origin.may_unpack):
        return "a checkpoint, or another hook on saved tensors"
    if not all(tensor is None or internals.is_readable(tensor) for _, tensor in live.saved_tensors()):
        return "a sharded or subclassed tensor"
    if _is_opaque(live, is_users):
        return f"{live.op}, which may do more than compute a gradient"
    return ""


def _is_opaque(live: LiveNode, is_users: Callable[[str], bool]) -> bool:
    """What a library's code changes could not be put back."""
    if not isinstance(live.node, internals.PythonNode):
        return internals.is_foreign(live.node.__class__)
    if live.op in replay.PASSING:
        return False
    function = internals.function_of(live.node)
    if getattr(function, "clear_saved_tensors_on_access", False):
        return True
    code = backward_code(function)
    return not (code and is_users(code.co_filename))
