"""One test of one call of a Function, from its real inputs to an outcome."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from explorer.recorder import internals
from explorer.recorder.aside.randomness import random_states, same_state
from explorer.recorder.aside.refusal import Refusal
from explorer.recorder.aside.state import State
from explorer.recorder.checking.differences import Differences, Slope, random_like
from explorer.recorder.checking.intent import APPROXIMATION, SAME, Mismatch
from explorer.recorder.checking.trial import Tensors, Trial, all_alike
from explorer.trace.model import CHECK_OUTCOMES, CheckedElement, CheckOutcome

MOST_VALUES = 2**24  # In a call's inputs together.
MOST_SHOWN = 6
REPEATS = 4


class Result(NamedTuple):
    outcome: CheckOutcome
    detail: str = ""
    position: int = 0
    dtype: str = ""
    elements: tuple[CheckedElement, ...] = ()
    compared: int = 0
    differing: int = 0
    ignored_outputs: tuple[int, ...] = ()


def examine(apply: Callable[..., Any], args: tuple[Any, ...], state: State, seed: int) -> Result:
    """Raises Refusal where it cannot tell."""
    _check_inputs([arg for arg in args if isinstance(arg, torch.Tensor)])
    generator = torch.Generator().manual_seed(seed)
    before = random_states()
    trial = Trial(apply, args, torch.float32, state)
    _check_outputs(trial.outputs)
    incoming = {at: random_like(output, generator) for at, output in trial.outputs.items()}
    claimed = trial.backward(incoming)
    if state.drew or not same_state(before, random_states()) or not _repeats(trial, incoming, 1):
        raise Refusal("random")
    trial = _in_float64(apply, args, state, trial, incoming, claimed) or trial
    incoming = {at: gradient.to(trial.outputs[at].dtype) for at, gradient in incoming.items()}
    result = _compare(trial, incoming, generator)
    if result.differing and not _repeats(trial, incoming, REPEATS):
        raise Refusal("random")
    if result.differing and (ignored := _ignored_outputs(trial, incoming)):
        rest = _compare(trial, _without(incoming, ignored), generator)
        return result._replace(outcome="ignores-output", ignored_outputs=ignored) if rest.outcome == "agrees" else rest
    return result


def _check_inputs(tensors: list[torch.Tensor]) -> None:
    for tensor in tensors:
        constant_sparse = type(tensor) is torch.Tensor and tensor.layout != torch.strided and not tensor.requires_grad
        if tensor.numel() and not internals.is_ordinary(tensor) and not constant_sparse:
            raise Refusal("unusual-tensor")
        if tensor.is_floating_point() and tensor.element_size() == 1:
            raise Refusal("low-precision")
    if sum(tensor.numel() for tensor in tensors if tensor.layout == torch.strided) > MOST_VALUES:
        raise Refusal("large")


def _check_outputs(outputs: Tensors) -> None:
    if any(output.isnan().any() for output in outputs.values()):
        raise Refusal("non-finite")
    if sum(output.numel() for output in outputs.values()) > MOST_VALUES:
        raise Refusal("large")


def _repeats(trial: Trial, incoming: Tensors, times: int) -> bool:
    first = trial.backward(incoming)
    return all(
        all_alike(trial.forward({}), trial.outputs, SAME) and all_alike(trial.backward(incoming), first, SAME)
        for _ in range(times)
    )


def _in_float64(
    apply: Callable[..., Any], args: tuple[Any, ...], state: State, narrow: Trial, incoming: Tensors, claimed: Any
) -> Trial | None:
    """None if the device or the Function refuses it, or if it makes another function of it."""
    try:
        wide = Trial(apply, args, torch.float64, state)
        same = all_alike(wide.outputs, narrow.outputs, APPROXIMATION)
        return wide if same and all_alike(wide.backward(incoming), claimed, APPROXIMATION) else None
    except (Refusal, TypeError, RuntimeError):
        return None


def _ignored_outputs(trial: Trial, incoming: Tensors) -> tuple[int, ...]:
    """Those whose gradient makes no difference to the backward, if some other's does."""
    whole = trial.backward(incoming)
    ignored = tuple(at for at in incoming if all_alike(trial.backward(_without(incoming, (at,))), whole, SAME))
    return ignored if len(ignored) < len(incoming) else ()


def _without(incoming: Tensors, outputs: tuple[int, ...]) -> Tensors:
    return {at: torch.zeros_like(gradient) if at in outputs else gradient for at, gradient in incoming.items()}


def _compare(trial: Trial, incoming: Tensors, generator: torch.Generator) -> Result:
    """The result of the input that did worst."""
    results = []
    for position, claimed in trial.backward(incoming).items():
        tried = Differences(trial, position, incoming, claimed).slopes(generator)
        slopes = [slope for slope in tried if slope.settled]
        outcome: CheckOutcome = "agrees"
        if not all(slope.agrees for slope in slopes):
            outcome = Mismatch(trial, position, incoming, slopes, generator).outcome()
        elif tried and not slopes:
            outcome = "low-precision" if trial.fewest_bytes <= 2 else "kink"
        results.append(_result(trial, position, outcome, slopes))
    return max(results, key=lambda result: (result.differing > 0, result.outcome != "agrees", _gravity(result)))


def _gravity(result: Result) -> int:
    return CHECK_OUTCOMES.index(result.outcome)


def _result(trial: Trial, position: int, outcome: CheckOutcome, slopes: list[Slope]) -> Result:
    values = trial.inputs[position]
    # Two slopes may agree only by both being slight, and would look wrong with an equals sign between them.
    telling = [slope for slope in slopes if not slope.agrees or slope.error <= APPROXIMATION * abs(slope.measured)]
    worst_first = sorted(telling, key=lambda slope: 0 if slope.agrees else -slope.error)
    elements = tuple(
        CheckedElement(
            index=tuple(map(int, np.unravel_index(slope.element, values.shape))),
            value=float(values.flatten()[slope.element]),
            backward=slope.claimed,
            measured=slope.measured,
            agrees=slope.agrees,
        )
        for slope in worst_first[:MOST_SHOWN]
    )
    return Result(
        outcome=outcome,
        position=position,
        dtype="float64" if values.dtype is torch.float64 and trial.forward_bytes == 8 else "float32",
        elements=elements,
        compared=len(slopes),
        differing=sum(not slope.agrees for slope in slopes),
    )
