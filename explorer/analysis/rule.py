"""What a rule declares: the kind that it finds, and what makes a pass of a long run worth keeping for it."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from explorer.analysis.run import Finding, Run
from explorer.trace.model import Pass
from explorer.trace.rounds import Round

LASTING = 3  # Passes or steps after which a state is no longer an accident.

Mark = Callable[[Pass, Round], Hashable]


@dataclass(frozen=True)
class Rule:
    kind: str
    checks: str  # What it looks for, as it reads in "Checked for ...".
    finders: tuple[Callable[[Run], Iterable[Finding]], ...]
    # A long run keeps a pass whose mark is new for its line. Equal marks mean that the rule could not tell them apart.
    outline: Mark | None = None
    detail: Mark | None = None  # This may also vary harmlessly, so it has a smaller allowance.
    harm: Mark | None = None  # This is kept whatever the allowance.
    needs_whole_loop: bool = False  # It draws conclusions from a pass, a clearing or a step that did not happen.
