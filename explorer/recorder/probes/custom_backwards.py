"""Lists the user's own autograd Functions by the line that applies them, and tests them if that was asked for."""

import functools
import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import torch
from msgspec.structs import replace

from explorer.recorder import internals
from explorer.recorder.aside.refusal import Refusal
from explorer.recorder.aside.seclusion import aside
from explorer.recorder.aside.state import State
from explorer.recorder.backward import Backward
from explorer.recorder.checking.examination import Result, examine
from explorer.recorder.functions import backward_code, by_position, input_name, last_return
from explorer.recorder.probe import Probe
from explorer.recorder.scene import Scene
from explorer.recorder.walk import Found
from explorer.trace.model import CHECK_OUTCOMES, CustomBackward, PlaceId

MOST_SITES = 256
FIRST_CALLS = 3  # After these, a call is tested each time that their number has doubled.
MOST_KINDS = 32  # Of input that a line is tested on besides.
SHARE_OF_RUN = 0.1  # Of its time, which tests may take besides the following.
REPEAT_SECONDS, MOST_SECONDS = 10.0, 120.0  # Beyond the first, only a line's first call is tested.
_UNSEEN_CALL = (
    "The call of {name} was not seen, so its backward cannot be checked. Write {name}.apply(...) inside the recording "
    "and on its thread. From torch 2.14 on, a name that was given to it earlier is not followed."
)


@dataclass
class _Site:
    row: int
    kinds: set[Hashable] = field(default_factory=set)


class CustomBackwards(Probe):
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._rows: dict[int, CustomBackward] = scene.log.rows["custom_backwards"]
        self._sites: dict[tuple[str, CodeType, PlaceId], _Site] = {}
        self._applied: set[CodeType | None] = set()  # The backwards of the Functions that were seen to be called.
        self._began = time.monotonic()
        self._seconds = 0.0

    def applying(self, function: Any, apply: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> None:
        self._applied.add(backward_code(function))
        if kwargs:
            args, kwargs = by_position(function, args, kwargs)
            apply = functools.partial(apply, **kwargs)
        if not torch.is_grad_enabled() or not any(map(_needs_gradient, args)):
            return
        site = self._site(function)
        if site is None or not self._scene.options.check:
            return
        row = replace(self._rows[site.row], calls=self._rows[site.row].calls + 1)
        if _is_captured():
            row = _with_result(row, function, Result("compiled"))
        elif self._overtime() > MOST_SECONDS:
            row = _with_result(row, function, Result("slow"))
        elif self._is_due(site, row, args):
            row = _with_result(row, function, self._examine(function, apply, args, seed=row.calls))
        self._scene.log.put("custom_backwards", site.row, row)

    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        for kind, alike in nodes.by_class.items():
            if not issubclass(kind, internals.PythonNode):
                continue
            function = internals.function_of(alike[0].node)
            code = backward_code(function)
            if code and code not in self._applied and self._scene.places.is_users(code.co_filename):
                self._scene.log.notice(_UNSEEN_CALL.format(name=function.__name__))

    def _site(self, function: Any) -> _Site | None:
        """None for a Function of torch's or of a library's."""
        scene, code = self._scene, backward_code(function)
        if not code or not scene.places.is_users(code.co_filename):
            return None
        place = scene.here()
        key = function.__name__, code, place
        if key not in self._sites:
            if len(self._sites) == MOST_SITES:
                scene.log.notice(f"Only the first {MOST_SITES} uses of a custom backward were looked at.")
                return None
            returns = scene.places.at_line(code.co_filename, last_return(code))
            row = CustomBackward(name=function.__name__, place=place, returns=returns)
            self._sites[key] = _Site(scene.log.append("custom_backwards", row))
        return self._sites[key]

    def _overtime(self) -> float:
        return self._seconds - SHARE_OF_RUN * (time.monotonic() - self._began)

    def _is_due(self, site: _Site, row: CustomBackward, args: tuple[Any, ...]) -> bool:
        if row.outcome == "wrong" or (row.calls > 1 and self._overtime() > REPEAT_SECONDS):
            return False
        known = len(site.kinds)
        if known < MOST_KINDS:
            with internals.measuring():
                site.kinds.add(tuple(map(_kind, args)))
        return len(site.kinds) > known or row.calls <= FIRST_CALLS or row.calls.bit_count() == 1

    def _examine(self, function: Any, apply: Callable[..., Any], args: tuple[Any, ...], seed: int) -> Result:
        began = time.monotonic()
        try:
            with aside(self._scene):
                shared = [arg for arg in args if not isinstance(arg, torch.Tensor)]
                state = State([function, apply, *shared], self._scene.places.is_users)
                return examine(apply, args, state, seed)
        except Refusal as refusal:
            return Result(refusal.outcome, refusal.detail)
        except Exception as error:  # A device may lack an operation that the test needs.
            self._scene.fault(error)
            return Result("raised", type(error).__name__)
        finally:
            self._seconds += time.monotonic() - began


def _needs_gradient(arg: object) -> bool:
    return isinstance(arg, torch.Tensor) and arg.requires_grad and arg.numel() > 0


def _is_captured() -> bool:
    return internals.is_tracing() or internals.inside_transform() or internals.is_capturing()


def _with_result(row: CustomBackward, function: Any, result: Result) -> CustomBackward:
    """A line keeps its gravest result."""
    row = replace(row, tested=row.tested + bool(result.compared))
    if CHECK_OUTCOMES.index(result.outcome) <= CHECK_OUTCOMES.index(row.outcome):
        return row
    facts = result._asdict()
    position = facts.pop("position")
    return replace(row, call=row.calls, input=input_name(function, position) if result.dtype else "", **facts)


def _kind(arg: object) -> Hashable:
    """Roughly what an argument is like. A fault may show only for large values, one shape or one setting."""
    if isinstance(arg, torch.Tensor):
        if not (arg.is_floating_point() and internals.is_ordinary(arg) and arg.element_size() > 1 and arg.numel()):
            return None
        return arg.shape, arg.requires_grad, *map(_magnitude, map(float, arg.detach().aminmax()))
    if isinstance(arg, int | float):
        return arg if arg in (-1, 0, 1) else _magnitude(arg)
    return arg if isinstance(arg, str) else type(arg).__name__


def _magnitude(number: float) -> tuple[bool, int]:
    return number > 0, max(math.frexp(number)[1], -3)
