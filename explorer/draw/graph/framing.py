"""What a user may choose about an exported graph. Whatever is left open is chosen so that it fits a slide."""

from dataclasses import dataclass
from typing import Literal, get_args

Direction = Literal["down", "right"]
DIRECTIONS = get_args(Direction)


class TooDeep(ValueError):
    """The depth that was asked for has more boxes than a picture can hold."""


@dataclass(frozen=True)
class Framing:
    depth: int | None = None  # How many levels of groups are open.
    direction: Direction = "down"
    reshapes: bool | None = None

    def __post_init__(self) -> None:
        if self.depth is not None and (type(self.depth) is not int or self.depth < 0):
            raise ValueError(f"The depth must be a whole number, 0 or more, not {self.depth!r}.")
        if self.direction not in DIRECTIONS:
            raise ValueError(f'The direction must be "down" or "right", not {self.direction!r}.')
        if self.reshapes is not None and not isinstance(self.reshapes, bool):
            raise ValueError(f"reshapes must be True or False, not {self.reshapes!r}.")


FITTED = Framing()
