"""What a page holds of a second run, beside its lenses."""

from typing import NamedTuple

from explorer.draw.data.schema import Shown


class OtherNorm(NamedTuple):
    frame: int  # Of the leaf on show.
    norm: float | None  # One that is not finite arrives as null.


class OtherRun(Shown, frozen=True):
    name: str
    norms: dict[int, list[OtherNorm]]  # By leaf.
    opening_node: int  # Where the runs part, or ABSENT.
