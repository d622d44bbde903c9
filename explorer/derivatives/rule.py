"""What a rule is, and the short form in which the tables write one.

A step is an index sum, as in einsum. Its operands are laid over one space of positions, its term is worked out at each
position, and whatever the input's gradient has no dimension for is summed. The space is the operands' leading
dimensions, broadcast together, and then the rule's lettered axes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from explorer.derivatives.terms import Term, parse, symbols
from explorer.trace.model import ABSENT

Role = Literal["gradient", "result", "input", "saved", "count", "position"]
# "reduced": it has the input's shape without the rule's dims. "swapped": it has those two dims exchanged.
Placing = Literal["broadcast", "reduced", "swapped"]


class Operand(msgspec.Struct, frozen=True):
    symbol: str
    role: Role  # A "count" is how many positions the rule's dims span, and a "position" is the index along the first.
    saved: str  # Its name among the node's saved tensors.
    slot: int  # For an input: which of the node's edges.
    axes: str  # The letters of its last dimensions.
    placing: Placing


class RuleStep(msgspec.Struct, frozen=True):
    """The gradient of one input."""

    slot: int
    term: Term  # For one element.
    whole: Term | None  # In matrix notation, where that differs.


class Rule(msgspec.Struct, frozen=True):
    words: str = ""  # {g} and the like stand for its operands.
    forward: Term | None = None
    operands: tuple[Operand, ...] = ()
    steps: tuple[RuleStep, ...] = ()
    axes: str = ""
    dims: tuple[int, ...] | None = None  # That sum(), mean() and n go along. None stands for all.


@dataclass(frozen=True)
class Formulas:
    """In a formula, g is the gradient that comes in, y the result, n a count and i a position."""

    forward: str
    steps: tuple[str, ...]  # One for each edge.
    inputs: Mapping[str, str] = field(default_factory=lambda: {"x": "self"})  # Each edge's symbol and saved name.
    saved: Mapping[str, str] = field(default_factory=dict)  # Further saved tensors.
    numbers: Mapping[str, float] = field(default_factory=dict)
    whole: tuple[str, ...] = ()
    axes: Mapping[str, str] = field(default_factory=dict)
    dims: tuple[int, ...] | None = None
    placing: Placing = "broadcast"  # Of everything but the inputs.
    words: str = ""

    def rule(self) -> Rule:
        terms = [parse(step, self.numbers) for step in self.steps]
        whole = [parse(step, self.numbers) if step else None for step in self.whole or [""] * len(terms)]
        used = set().union(*map(symbols, terms))
        operands = [self._operand("g", "gradient"), self._operand("y", "result", "result")]
        for slot, (symbol, saved) in enumerate(self.inputs.items()):
            operands.append(Operand(symbol, "input", saved, slot, self.axes.get(symbol, ""), "broadcast"))
        operands += [self._operand(symbol, "saved", saved) for symbol, saved in self.saved.items() if symbol in used]
        if "n" in used:
            operands.append(self._operand("n", "count"))
        if "i" in used:
            operands.append(self._operand("i", "position"))
        return Rule(
            words=self.words,
            forward=parse(self.forward, self.numbers) if self.forward else None,
            operands=tuple(operands),
            steps=tuple(RuleStep(slot, term, matrix) for slot, (term, matrix) in enumerate(zip(terms, whole))),
            axes="".join(sorted(set("".join(self.axes.values())))),
            dims=None if self.dims is None else tuple(map(int, self.dims)),
        )

    def _operand(self, symbol: str, role: Role, saved: str = "") -> Operand:
        return Operand(symbol, role, saved, ABSENT, self.axes.get(symbol, ""), self.placing)


def in_words(words: str) -> Rule:
    return Rule(words, operands=(Operand("g", "gradient", "", ABSENT, "", "broadcast"),))


Settings = Mapping[str, Any]
Entry = Formulas | str | Callable[[Settings], Formulas | str]  # A string is a rule in words.
Table = dict[str, Entry]  # A key lists the names of nodes, each without "Backward": "Mul0" is MulBackward0.
PAIR = {"a": "self", "b": "other"}
