"""Every listed function meets awkward arguments, and the parser meets broken text."""

import contextlib
import random
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from explorer.playground import limits, listed, members, operators
from explorer.playground.machine import Machine
from explorer.playground.refusal import Refusal
from explorer.playground.request import Listed, contents
from explorer.playground.running import run
from explorer.presets import basics

SHAPES = [(), (1,), (3,), (3,), (3, 3), (3, 3), (2, 3), (3, 1), (0,), (0, 3), (400, 1), (1, 400), (400,), (2, 3, 3, 3)]
NUMBERS = [0, 1, 1, 2, 3, 3, -1, -2, 400, 10**6, 2**31, 2**62, -(2**63) + 1, 0.5, 1e30, float("nan"), True, False]
OTHERS = [None, ..., "mean", "floor", "trunc", "cpu", torch.int64, torch.float64, torch.bool, slice(1, None), range(3)]
FUNCTIONS = [
    member
    for names in (listed.BUILTINS, *(module.members for module in listed.MODULES.values()))
    for member in names.values()
    if isinstance(member, Listed)
]
OPERATORS = [*operators.BINARY.values(), *operators.IN_PLACE.values(), *operators.COMPARISONS.values()]
KEYWORDS = sorted(listed.KEYWORDS)


def tensor(chance):
    shape = chance.choice(SHAPES)
    if chance.random() < 0.65:
        return torch.randn(shape, requires_grad=True) * 1
    return torch.full(shape, chance.choice([0, 1, 2, -1, 500, -(2**63), True]))


def value(chance):
    kind = chance.random()
    if kind < 0.4:
        return tensor(chance)
    if kind < 0.9:
        return chance.choice(NUMBERS if kind < 0.8 else OTHERS)
    return chance.choice([list, tuple])(value(chance) for _ in range(chance.randrange(4)))


def layer(machine, chance, note):
    """With small sizes, because awkward ones seldom get as far as the layer's kernel."""

    def length():
        return chance.choice([1, 2, 3, 3, 3, 16, (1, 3), 400])

    name = chance.choice(["Conv2d", "MaxPool2d", "AvgPool2d", "Linear", "Embedding", "LayerNorm", "BatchNorm2d"])
    args = [length() for _ in range(chance.randrange(1, 6))]
    made = machine.call(*note(listed.MODULES["torch.nn"].members[name], args, {}))
    given = torch.randn([chance.choice([0, 1, 3, 3, 16]) for _ in range(chance.randrange(1, 5))], requires_grad=True)
    return machine.call(*note(made, [given.long() if name == "Embedding" else given], {}))


def attempt(machine, chance, note):
    """One call, index or operator. A new layer is called too."""
    args = [value(chance) for _ in range(chance.choice([0, 1, 1, 2, 2, 3]))]
    kwargs = {chance.choice(KEYWORDS): value(chance)} if chance.random() < 0.2 else {}
    kind, first = chance.random(), tensor(chance)
    if kind > 0.85:
        return layer(machine, chance, note)
    if kind < 0.1:
        function, check = chance.choice(OPERATORS)
        return machine.apply(function, check, *note(function, value(chance), value(chance))[1:])
    if kind < 0.2:
        return machine.get_item(*note(first, tuple(args)))
    if kind < 0.25:
        return machine.set_item(*note(first, tuple(args), value(chance)))
    if kind < 0.5:
        callee = members.read(first, chance.choice(list(listed.KINDS[0].methods)))
    else:
        callee = chance.choice(FUNCTIONS)
        args = [first, *args] if chance.random() < 0.5 else args
    result = machine.call(*note(callee, args, kwargs))
    if isinstance(result, nn.Module):
        return machine.call(*note(result, [first, tensor(chance)][: chance.choice([1, 2])], {}))
    return result


def check_attempt(seed, note=lambda *call: call):
    machine = Machine(limits.MILLISECONDS)
    try:
        result = attempt(machine, random.Random(seed), note)
    except Exception:
        return False
    if isinstance(result, torch.Tensor) and result.numel() > 400:  # A smaller one may be an argument.
        assert result.numel() <= machine.budget.spent[limits.ALL_ELEMENTS], seed
    with contextlib.suppress(Exception):
        machine.call(members.read(result.sum(), "backward"), [], {})
    return True


def test_each_check_foresees_what_its_call_allocates(monkeypatch):
    def nothing_too_large_was_made(machine, result):
        if any(isinstance(item, torch.Tensor) and item.numel() > limits.ELEMENTS.most for item in contents([result])):
            pytest.fail("A tensor over the limit was allocated.")

    monkeypatch.setattr(Machine, "check_value", nothing_too_large_was_made)
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
        assert sum(map(check_attempt, range(8000))) > 1000


PROGRAM = basics.MATMUL.program(basics.MATMUL.settings()[0])
PIECES = st.sampled_from([*"()[]{},.:*@=-'\"\\\n\t\0\x0c\r 9é\ud800", "for ", "f'{", "lambda", "**", "__", "1e999", ""])


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, len(PROGRAM)), st.integers(0, 6), PIECES), min_size=1, max_size=2))
def test_broken_text_runs_or_is_refused_at_one_of_its_lines(edits):
    text = PROGRAM
    for position, length, piece in edits:
        text = text[:position] + piece + text[position + length :]
    try:
        trace = run(text).trace
    except Refusal as refusal:
        assert 1 <= refusal.line <= text.count("\n") + text.count("\r") + 1
    else:
        assert trace.error is None or trace.places[trace.error.place].line >= 1
