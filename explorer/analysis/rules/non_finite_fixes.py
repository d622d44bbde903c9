"""The fix for an operation that made NaN or infinity. It names a cause only if the operation's inputs show it."""

from explorer.analysis.flow import Flow
from explorer.trace.model import BadValue, Summary

ANY_FIX = "Check this operation's inputs for zeros, huge values or empty selections."
ALL_IGNORED = (
    "The loss counted no item. Check whether its batch is empty, or whether masking or truncation has left only "
    "targets that are its ignore_index (-100 by default) or have a weight of 0."
)
_ZERO = "Keep its input away from 0: add a small epsilon, or clamp it."
_ZERO_DIVISOR = "Keep the divisor away from 0: add a small epsilon, or clamp it."
_NEGATIVE = "Its input has negative values: clamp it above 0, or check what should have kept it positive."
_TOO_FEW = "It is taken over too few elements: check `dim` and the batch's size, or pass correction=0."
_CHECKS = "Check its inputs for zeros, which need a small epsilon, and for negative or huge values."
_SPREADS = ("std", "var", "std_mean", "var_mean")
_BY_NAME = {
    **dict.fromkeys(("sqrt", "rsqrt", "pow", "div", "reciprocal", "linalg_vector_norm", "atan2"), _CHECKS),
    **dict.fromkeys(_SPREADS, "Check whether its inputs are all equal, huge, or only one."),
    **dict.fromkeys(
        ("log", "log2", "log10"), "Use log_softmax or a loss that takes logits, or clamp the input above 0."
    ),
    **dict.fromkeys(("acos", "asin", "atanh"), "Clamp its input just inside the range, to ±(1 - 1e-6)."),
    **dict.fromkeys(("softmax", "log_softmax"), "Make sure that no row is masked out entirely."),
    "ctc_loss": "Check that no target is too long for its input, or pass zero_infinity=True.",
    "exp": "Subtract the maximum first, or use logsumexp, softmax or softplus.",
}
_EXPONENTS = {"sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1}


def fix_for(flow: Flow, node: int, birth: BadValue | None) -> str:
    """`birth` is None if the fault is in the node's backward."""
    op = flow.ops[node]
    operands = flow.children(node) if op == "div" else []
    if not {node, *operands}.isdisjoint(flow.event.empty_losses):
        return ALL_IGNORED
    exponent = _EXPONENTS.get(op, dict(flow.nodes[node].settings).get("exponent"))
    measured = None
    if isinstance(exponent, int | float):
        measured = _power_fix(flow, node, exponent, birth)
    elif op == "div":
        measured = _division_fix(flow, node, birth)
    elif op in _SPREADS and _has_too_few(flow, node):
        measured = _TOO_FEW
    return measured or _BY_NAME.get(op, ANY_FIX)


def _power_fix(flow: Flow, node: int, exponent: float, birth: BadValue | None) -> str | None:
    base = flow.operand(node, 0, "self")
    if base is None or not base.finite:
        return None
    if exponent % 1 and (base.values() < 0).any():
        return _NEGATIVE
    power = exponent if birth else exponent - 1  # The derivative's is lower by one.
    if power < 0 and _has_zero(base):
        return _ZERO
    if birth and not birth.nans and power > 0:
        return _overflow(flow, node)
    return None


def _division_fix(flow: Flow, node: int, birth: BadValue | None) -> str | None:
    divisor = flow.operand(node, 1, "other")
    if divisor is None:
        return None
    if _has_zero(divisor):
        return _ZERO_DIVISOR
    dividend = flow.operand(node, 0, "self")
    if birth and not birth.nans and not divisor.sampled and dividend and dividend.finite:
        return _overflow(flow, node)
    return None


def _overflow(flow: Flow, node: int) -> str:
    result = flow.value(node)
    dtype = result.dtype if result else "its dtype"
    return f"The result is too large for {dtype}: scale the values down, or compute this in a wider dtype."


def _has_zero(tensor: Summary) -> bool:
    return bool((tensor.values() == 0).any())


def _has_too_few(flow: Flow, node: int) -> bool:
    """A variance divides by the number of elements, less the correction."""
    given, result = flow.saved(node, "self"), flow.value(node)
    correction = dict(flow.nodes[node].settings).get("correction")
    if not isinstance(correction, int | float):
        correction = 1
    results = result.size if result else 1
    return given is not None and given.size <= correction * results
