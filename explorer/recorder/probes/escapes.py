"""For the probe of cuts: values that became Python numbers, lists or arrays, where no mode can follow them."""

import math
from collections import deque

import numpy as np
import torch
from msgspec import Struct

from explorer.recorder import host, internals
from explorer.recorder.operations import ADDITIONS
from explorer.recorder.places import Places
from explorer.recorder.probe import Operation
from explorer.trace.model import NOWHERE, PlaceId

MOST_COMPARED = 256
_NUMBERS = (int, float)


class _Escape(Struct, frozen=True, gc=False):
    cuts: int
    place: PlaceId
    number: float | None  # None for a list or an array.


class Escapes:
    def __init__(self, places: Places) -> None:
        self._places = places
        self.recent: deque[_Escape] = deque(maxlen=16)  # Since the last pass.
        self._lent: deque[int] = deque(maxlen=64)  # The addresses of plain constants whose memory NumPy was lent.
        self._last_added: dict[PlaceId, float] = {}

    def add(self, cuts: int, operation: Operation) -> None:
        value = operation.result
        if cuts:
            site, _ = self._places.site(start=operation.caller)
            self.recent.append(_Escape(cuts, site.place, value if isinstance(value, _NUMBERS) else None))
        elif isinstance(value, np.ndarray):
            self._lent.append(internals.storage_address(operation.inputs[0]))

    def wrapped_again(self, operation: Operation) -> int:
        """The cuts behind a tensor made from Python's values, if there is a sign that they are ones that escaped."""
        given = operation.args[-1] if operation.args else None
        numbers = given[:MOST_COMPARED] if isinstance(given, list | tuple) else [given]
        numbers = [number for number in numbers if isinstance(number, _NUMBERS)]
        place = self._places.here() if self.recent else NOWHERE
        for escape in reversed(self.recent):
            same_number = bool(escape.number) and escape.number in numbers
            both_arrays = escape.number is None and type(given) not in (int, float, bool)
            meant_to_flow = operation.outputs[0].requires_grad and escape.number is not None
            if same_number or both_arrays or meant_to_flow or self._places.same_line(place, escape.place):
                return escape.cuts
        return 0

    def behind_unseen(self, tensor: torch.Tensor) -> int:
        """No mode sees torch.from_numpy or torch.Tensor(). The first gives itself away by borrowing its memory."""
        if internals.base_of(tensor) is not None:
            return 0
        if not internals.borrows_memory(tensor):
            return self.among_values(tensor)
        if internals.storage_address(tensor) in self._lent:
            return 0
        fitting = (e.cuts for e in reversed(self.recent) if e.number is None or tensor.numel() <= len(self.recent))
        return next(fitting, 0)

    def among_values(self, tensor: torch.Tensor) -> int:
        """The cuts of the numbers that it ends in."""
        telling = [escape for escape in self.recent if _is_telling(escape.number)]
        values = host.memory_of(tensor) if telling and tensor.dim() else None
        last = [] if values is None else values[-len(self.recent) :].tolist()
        cuts = 0
        for escape in telling:
            if escape.number in last:
                cuts |= escape.cuts
        return cuts

    def behind_number(self, operation: Operation) -> int:
        """The cuts behind a float that equals one that escaped. One that is added may also share its line, or vary."""
        number = operation.args[1] if len(operation.args) > 1 else None
        if not isinstance(number, float):
            return 0
        if operation.name not in ADDITIONS:
            return next((escape.cuts for escape in reversed(self.recent) if number and escape.number == number), 0)
        place = self._places.here()
        varies = self._last_added.get(place, number) != number
        self._last_added[place] = number
        for escape in reversed(self.recent):
            if number and (escape.number == number or self._places.same_line(place, escape.place)):
                return escape.cuts
        return self.recent[-1].cuts if varies else 0


def _is_telling(number: float | None) -> bool:
    """A round one, such as an accuracy of 0.9, may be in a tensor by chance."""
    return isinstance(number, float) and not math.isclose(number, float(f"{number:.4g}"), rel_tol=1e-7)
