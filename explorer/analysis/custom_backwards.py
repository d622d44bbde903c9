"""What the test of each custom backward comes to, in words."""

import math
from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

from explorer.analysis import words
from explorer.analysis.flow import Flow
from explorer.analysis.run import Run
from explorer.trace.model import CheckedElement, CheckOutcome, CustomBackward, Trace

Answer = Literal["agrees", "wrong", "differs", "cannot tell", "not checked"]

_CANNOT_TELL: dict[CheckOutcome, str] = {
    "compiled": "it ran under a compiler, a tracer or torch.func",
    "unusual-tensor": "it was given a tensor that is sparse, sharded or of a special class",
    "large": "its tensors are too large to copy",
    "slow": "the tests ran out of time",
    "state": "it can reach state that could not be put back after an extra call",
    "writes": "it writes to a tensor that is not one of its inputs",
    "aliased": "it also reaches one of its inputs by another route",
    "nested-pass": "it runs a pass of its own over the program's tensors",
    "collective": "it communicates with other processes",
    "outside": "it writes to a file, or otherwise acts outside the program",
    "raised": "the test raised",
    "non-finite": "its result holds NaN",
    "random": "it is random",
    "low-precision": "it rounds to 16 bits or fewer, which drowns a small step",
    "kink": "a kink, a jump or rounding leaves no steady slope at the values that it was given",
}
_MAY_BE_MEANT: dict[CheckOutcome, str] = {
    "close": "That is within 2%, as with an approximate formula or an iterative solver.",
    "identity": "The forward returns that input unchanged, as when a gradient is reversed, scaled or clipped.",
    "flat": "It sends a gradient where the forward is flat, as a straight-through estimator or a surrogate does.",
    "straight-through": "It passes the incoming gradient on unchanged, as a straight-through estimator does.",
    "steps": "The forward has jumps, as a quantizer does, so this may be a surrogate gradient.",
    "clipped": "It is not linear in the incoming gradient, as when that is clipped, normalized or thinned out.",
    "capped": "It is too low only where the forward is steep, as when a derivative is clipped or has an epsilon.",
    "none": "It returns None, which treats that input as a constant.",
    "final-loss": "It takes the incoming gradient to be 1, which holds only while this is the whole, unscaled loss.",
}


@dataclass(frozen=True)
class Judged:
    row: CustomBackward
    answer: Answer
    why: str
    flow: Flow | None  # A pass that has its nodes.
    nodes: tuple[int, ...]

    @property
    def differs(self) -> bool:
        return self.answer in ("wrong", "differs")


def judged(run: Run) -> list[Judged]:
    return [_judge(run, row) for row in run.trace.custom_backwards]


def unchecked(trace: Trace) -> list[str]:
    """Phrases that can follow "Not seen:"."""

    def names(outcomes: Container[str]) -> str:
        return words.listing(dict.fromkeys(row.name for row in trace.custom_backwards if row.outcome in outcomes))

    phrases = []
    if untried := names(("unchecked",)):
        phrases.append(f"whether the custom backward of {untried} is right (not checked: add --check)")
    if undecided := names(_CANNOT_TELL):
        phrases.append(f"whether the custom backward of {undecided} is right (--check cannot tell)")
    return phrases


def element_name(row: CustomBackward, element: CheckedElement) -> str:
    return f"{row.input}[{', '.join(map(str, element.index))}]" if element.index else row.input


def _judge(run: Run, row: CustomBackward) -> Judged:
    found = ((flow, nodes) for flow in run.distinct if (nodes := _nodes_of(flow, row)))
    flow, nodes = next(found, (None, ()))
    return Judged(row, *_answer(run, row), flow, nodes)


def _nodes_of(flow: Flow, row: CustomBackward) -> tuple[int, ...]:
    return tuple(index for index, node in enumerate(flow.nodes) if (node.place, node.op) == (row.place, row.op))


def _answer(run: Run, row: CustomBackward) -> tuple[Answer, str]:
    if row.outcome == "unchecked":
        return "not checked", "--check, or record(check=True), tests it against finite differences."
    if row.outcome in _CANNOT_TELL:
        reason = _CANNOT_TELL[row.outcome] + (f" ({row.detail})" if row.detail else "")
        return "cannot tell", f"{reason[0].upper()}{reason[1:]}."
    agreement = f"It matches finite differences in {row.dtype}, on {row.tested:,} of {words.count(row.calls, 'call')}."
    if row.outcome == "agrees":
        return "agrees", agreement
    if row.outcome in _MAY_BE_MEANT:
        return "differs", f"{_evidence(row)} {_MAY_BE_MEANT[row.outcome]}"
    if row.outcome == "ignores-incoming":
        return "wrong", f"{_evidence(row)} It gives the same whatever the incoming gradient is."
    if row.outcome == "ignores-output":
        ignoring = f"It ignores the gradient of output {words.listing(map(str, row.ignored_outputs))}"
        if _feeds_ignored_output(run, row):
            return "wrong", f"{_evidence(row)} {ignoring}, which the loss depends on."
        return "agrees", f"{agreement} {ignoring}, which no kept pass sent it."
    return "wrong", f"{_evidence(row)}{_pattern(row)}"


def _evidence(row: CustomBackward) -> str:
    worst = row.elements[0]
    return (
        f"For input {row.input}, {row.name}.backward gives {words.number(worst.backward)} where finite differences "
        f"give {words.number(worst.measured)}, at {element_name(row, worst)} = {words.number(worst.value)}."
    )


def _pattern(row: CustomBackward) -> str:
    tally = f" They differ at {row.differing:,} of {words.count(row.compared, 'element')} tested"
    ratios = [one.backward / one.measured if one.measured else math.nan for one in row.elements if not one.agrees]
    if len(ratios) > 2 and ratios[0] and all(math.isclose(ratio, ratios[0], rel_tol=1e-2) for ratio in ratios):
        return f"{tally}, by a factor of {words.number(ratios[0], 3)}."
    return f"{tally}."


def _feeds_ignored_output(run: Run, row: CustomBackward) -> bool:
    for flow in run.flows:
        nodes = _nodes_of(flow, row)
        for firing in flow.event.firings:
            arrived = (firing.incoming[at] for at in row.ignored_outputs if at < len(firing.incoming))
            if firing.node in nodes and any(tensor >= 0 and flow.event.tensors[tensor].norm for tensor in arrived):
                return True
    return False
