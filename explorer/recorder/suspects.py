"""Tensors that may hold NaN or infinity, and the way back to the first of them.

On a device that is every tensor, since its counts are known only after the next fetch.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from explorer.recorder.names import KnownLeaf
from explorer.recorder.readings import NonFinite
from explorer.trace.model import PlaceId, ResultUse


@dataclass(slots=True, eq=False)
class Suspect:
    counts: NonFinite
    place: PlaceId
    inputs: list["Suspect"]  # The constants that it was made from.
    taken_from: "Result | None" = None  # For a value that has left the graph, as by detach().
    only_masked: bool = False  # Its infinities are from a mask in the graph, and not the fault of a later NaN.

    @property
    def awaits_blame(self) -> bool:
        return self.counts.on_device is not None or bool(self.inputs or self.taken_from)

    def blame(self) -> PlaceId:
        """The place where its fault began. Its inputs must have been blamed first."""
        if self.taken_from and self.counts.any:
            birth = birth_of(self.taken_from)
            self.place, self.inputs = birth.place, birth.suspect.inputs
            self.only_masked = birth.may_be_mask and not self.counts.nans
        if source := next(filter(self._may_come_from, self.inputs), None):
            self.place = source.place
            self.only_masked |= source.only_masked
        self.inputs, self.taken_from = [], None
        return self.place

    def _may_come_from(self, source: "Suspect") -> bool:
        return source.counts.any and not (source.only_masked and self.counts.nans)


@dataclass(slots=True, eq=False)
class Result:
    """Of a call in the graph. No pass may ever reach it, so it keeps its own links."""

    suspect: Suspect
    place: PlaceId
    inputs: list["Result"]
    leaves: list[KnownLeaf]
    may_be_mask: bool
    use: ResultUse = "none"

    @property
    def counts(self) -> NonFinite:
        return self.suspect.counts


def behind(ends: list[Result], only_bad: bool) -> Iterator[Result]:
    """These, and then all that went into them."""
    found, seen = list(ends), set(ends)
    for result in found:  # Grows as it goes.
        if result.counts.any or not only_bad:
            yield result
            found += [source for source in result.inputs if source not in seen]
            seen.update(result.inputs)


def birth_of(end: Result) -> Result:
    """The first result on the way to `end` that was not finite. A mask's infinities are not the fault of a NaN."""
    way = [end]
    while bad := [source for source in way[-1].inputs if source.counts.any]:
        way.append(next((source for source in bad if source.counts.nans), bad[0]))
    if way[-1].may_be_mask and end.counts.nans:
        return next(result for result in reversed(way) if result.counts.nans)
    return way[-1]
