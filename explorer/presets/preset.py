"""What a preset is: controls, a lesson, and a function from the controls' values to a program."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

Settings = dict[str, Any]


@dataclass(frozen=True)
class Control:
    key: str  # In the URL, so it must never change. Nor may the keys of its choices.
    label: str
    values: Mapping[str, str] | range  # Choices with their labels, or whole numbers.
    default: str | int

    @property
    def choices(self) -> Mapping[str, str]:
        return {} if isinstance(self.values, range) else self.values

    def parse(self, text: str) -> str | int | None:
        value = int(text) if isinstance(self.values, range) and text.isdecimal() and len(text) < 12 else text
        return value if isinstance(value, type(self.default)) and value in self.values else None


def choice(key: str, label: str, values: dict[str, str]) -> Control:
    return Control(key, label, values, next(iter(values)))


def steps(default: int, most: int = 50) -> Control:
    return Control("steps", "Steps", range(1, most + 1), default)


SEED = Control("seed", "Seed", range(2**32), 0)


@dataclass(frozen=True)
class Preset:
    key: str
    title: str
    controls: tuple[Control, ...]
    program: Callable[[Settings], str]
    lesson: Callable[[Settings], str]
    combine_variants: bool = True

    def settings(self, given: Mapping[str, str] | None = None) -> tuple[Settings, list[str]]:
        """The value of every control, and the keys of given values that were bad and fell back to the default."""
        parsed = {c.key: c.parse(given[c.key]) for c in self.controls if given and c.key in given}
        settings = {c.key: c.default if parsed.get(c.key) is None else parsed[c.key] for c in self.controls}
        return settings, [key for key, value in parsed.items() if value is None]

    def variants(self) -> Iterator[Settings]:
        """The main variants, the default first: every combination of choices, or else each choice alone."""
        defaults = self.settings()[0]
        choices = {control.key: list(control.choices) for control in self.controls if control.choices}
        if self.combine_variants:
            yield from (defaults | dict(zip(choices, values)) for values in itertools.product(*choices.values()))
        else:
            yield defaults
            yield from (defaults | {key: value} for key, values in choices.items() for value in values[1:])
