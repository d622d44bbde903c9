"""What a preset is: controls, a lesson, and a function from the controls' values to a program."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from explorer.trace.model import Trace

Settings = dict[str, Any]

ASK = "ask"  # The setting that names an experiment. It is there only while one is open.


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
class Experiment:
    """A question, and the change to a preset's default program that answers it."""

    key: str  # In the URL.
    question: str
    answer: Callable[[Trace, Trace], str]  # From the changed run, and the run without the last of its changes.
    settings: Settings = field(default_factory=dict)
    edit: tuple[str, str] | None = None  # A piece of the program, and what takes its place.


@dataclass(frozen=True)
class Preset:
    key: str
    title: str
    controls: tuple[Control, ...]
    program: Callable[[Settings], str]
    lesson: Callable[[Settings], str]
    combine_variants: bool = True
    experiments: tuple[Experiment, ...] = ()
    editable: bool = False  # The Playground accepts its programs.
    reference: Callable[[Settings], Settings | None] = lambda settings: None  # Of a run A to compare this one with.
    measures_terms: bool = False  # It is recorded as with --terms.

    def settings(self, given: Mapping[str, str] | None = None) -> tuple[Settings, list[str]]:
        """The value of every control, and the keys of given values that were bad and fell back to the default."""
        given = given or {}
        defaults: Settings = {control.key: control.default for control in self.controls}
        parsed = {control.key: control.parse(given[control.key]) for control in self.controls if control.key in given}
        settings = defaults | {key: value for key, value in parsed.items() if value is not None}
        bad = [key for key, value in parsed.items() if value is None]
        if experiment := self.experiment(given):
            seed = {SEED.key: settings[SEED.key]}
            return defaults | seed | experiment.settings | {ASK: experiment.key}, bad
        if ASK in given:
            bad.append(ASK)
        return settings, bad

    def experiment(self, settings: Mapping[str, Any]) -> Experiment | None:
        return next((experiment for experiment in self.experiments if experiment.key == settings.get(ASK)), None)

    def source(self, settings: Settings) -> str:
        """The program, with any experiment's edit."""
        program, experiment = self.program(settings), self.experiment(settings)
        return program.replace(*experiment.edit) if experiment and experiment.edit else program

    def unusual(self, settings: Settings) -> Settings:
        """The few settings that a link needs."""
        implied = self.settings({ASK: settings[ASK]} if ASK in settings else {})[0]
        return {key: value for key, value in settings.items() if key == ASK or value != implied[key]}

    def variants(self) -> Iterator[Settings]:
        """The main variants, the default first: every combination of choices, or else each choice alone."""
        defaults = self.settings()[0]
        choices = {control.key: list(control.choices) for control in self.controls if control.choices}
        if self.combine_variants:
            yield from (defaults | dict(zip(choices, values)) for values in itertools.product(*choices.values()))
        else:
            yield defaults
            yield from (defaults | {key: value} for key, values in choices.items() for value in values[1:])
