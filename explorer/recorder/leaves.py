"""The trace's table of leaves: each one's id, name and first value."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from msgspec.structs import replace
from torch import nn

from explorer.recorder import internals
from explorer.recorder.calls import Call
from explorer.recorder.meter import Meter
from explorer.recorder.names import KnownLeaf, Names
from explorer.recorder.places import Places
from explorer.recorder.readings import Reading
from explorer.recorder.tags import Tags
from explorer.recorder.through_torch import outline
from explorer.trace.model import ABSENT, Leaf, LeafId
from explorer.trace.records import Log

MOST_LEAVES = 20_000
NAMESAKES_APART = 10
NAMESAKES_TRIED = 8
_FLATTENED = "Under FSDP1 a pass reaches one flat parameter for each unit, so unused or untrained ones are not found."


class Leaves:
    def __init__(
        self, log: Log, places: Places, meter: Meter, clock: Iterator[int], new_tags: Callable[[], Tags[Any]]
    ) -> None:
        self._log = log
        self._places = places
        self._meter = meter
        self._clock = clock
        self.names = Names(new_tags(), new_tags())
        self.known = self.names.leaf
        self._rows: dict[int, Leaf] = log.rows["leaves"]
        self._holders: dict[LeafId, KnownLeaf] = {}
        self._namesakes: dict[tuple[str, tuple[int, ...]], deque[LeafId]] = defaultdict(deque)
        self._name_counts: Counter[str] = Counter()
        self._namesake_counts: Counter[tuple[str, tuple[int, ...]]] = Counter()
        self._measured: set[LeafId] = set()
        self._values: list[tuple[LeafId, Reading]] = []
        self._just_read: dict[KnownLeaf, Reading] = {}

    def tensor_of(self, known: KnownLeaf) -> torch.Tensor | None:
        return self.names.leaves.bearer(known.identity, known)

    def living(self) -> dict[LeafId, torch.Tensor]:
        tensors = {leaf: self.tensor_of(known) for leaf, known in self._holders.items()}
        return {leaf: tensor for leaf, tensor in tensors.items() if tensor is not None}

    def trained(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor whose .grad a pass fills on this leaf's behalf. That is itself, except under FSDP2."""
        known = self.known(tensor)
        found = tensor if known.identity == id(tensor) else self.tensor_of(known)
        return tensor if found is None else found

    def find_shards(self, tensors: list[torch.Tensor]) -> None:
        """Make each gathered copy among `tensors` one and the same leaf as its shard."""
        if ABSENT not in self._ids_so_far(tensors):
            return
        for gathered, shard in internals.gathered_parameters():
            self.names.leaves.set(gathered, self.known(shard))

    def made(self, tensor: torch.Tensor, inside_pass: bool) -> None:
        known = self.known(tensor)
        if not known.born:
            site, _ = self._places.site()
            known.place = site.place
            known.first_name = self._places.name_for_leaf(site) if self._places.called_directly() else ""
            known.born = next(self._clock)
            known.temporary = inside_pass

    def value_now(self, tensor: torch.Tensor) -> Reading:
        """As a pass begins. If that is its first, its row need not read all of it again."""
        reading = self._meter.claim(self._meter.value(tensor))
        known = self.known(tensor)
        if known.index not in self._measured and self.trained(tensor) is tensor:
            self._just_read[known] = reading
        return reading

    def find_names(self, tensors: Sequence[torch.Tensor], calls: list[Call]) -> None:
        unnamed = [known for known in map(self.known, tensors) if not known.name]
        if not unnamed and all(call.module.name for call in calls):
            return
        try:
            self.names.name_everything(self._places.user_frames())
            self.names.name_after_classes(calls)
        except Exception as error:  # The search touches all kinds of objects, and a name is not worth a pass.
            self._log.notice(f"Some parameters or modules could not be named ({type(error).__name__}).")
        for known in unnamed:
            line = self._places.places[known.place].line
            known.held = bool(known.name)
            known.name = known.name or known.first_name or (f"tensor (line {line})" if line else "tensor")

    def id_of(self, tensor: torch.Tensor, in_use: bool = True) -> LeafId:
        known = self.known(tensor)
        if known.index == ABSENT:
            self.find_names([tensor], [])
            self._enter(known, self.trained(tensor))
        if in_use and known.index not in self._measured:
            self._measured.add(known.index)
            self._values.append((known.index, self._meter.leaf(self.trained(tensor), self._just_read.get(known))))
        return known.index

    def ids_of(self, tensors: Sequence[torch.Tensor]) -> list[LeafId]:
        ids = self._ids_so_far(tensors)
        return ids if self._measured.issuperset(ids) else [self.id_of(tensor) for tensor in tensors]

    def file_values(self) -> None:
        """Only after a fetch."""
        values, self._values = self._values, []
        self._just_read.clear()
        for leaf, reading in values:
            self.amend(leaf, value=reading.summary)

    def amend(self, leaf: LeafId, **fields: object) -> None:
        self._log.put("leaves", leaf, replace(self._rows[leaf], **fields))

    def finish(self) -> None:
        for leaf, tensor in self.living().items():
            self.id_of(tensor)
            self.amend(leaf, trainable=tensor.requires_grad)

    def _ids_so_far(self, tensors: Sequence[torch.Tensor]) -> list[LeafId]:
        tags = self.names.leaves.by_id
        return [tag.value.index if (tag := tags.get(id(tensor))) else ABSENT for tensor in tensors]

    def _enter(self, known: KnownLeaf, tensor: torch.Tensor) -> None:
        value = outline(tensor)
        key = known.name, value.shape
        namesakes = self._namesakes[key]
        leaf = self._dead_namesake(namesakes)
        if leaf is None and namesakes and len(self._rows) >= MOST_LEAVES:
            self._log.notice(f"There are over {MOST_LEAVES:,} leaves, so later ones of one name are shown as one.")
            leaf = namesakes[-1]
        if leaf is None:
            self._name_counts[known.name] += 1
            count = self._name_counts[known.name]
            name = known.name if count == 1 else f"{known.name} #{count}"
            leaf = LeafId(len(self._rows))
            self._namesake_counts[key] += 1
            if 1 < self._namesake_counts[key] <= NAMESAKES_APART:
                namesakes.clear()  # Their lives overlap, so taking turns at rows would mix up different leaves.
            else:
                namesakes.append(leaf)
        else:
            name = self._rows[leaf].name
            if self._namesake_counts[key] > NAMESAKES_APART:
                name = name.removesuffix("+") + "+"
            value = self._rows[leaf].value
        row = Leaf(
            name=name,
            value=value,
            place=known.place,
            born=known.born,
            parameter=isinstance(tensor, nn.Parameter),
            owner=known.owner,
            registered=known.registered,
            training=True,
            trainable=tensor.requires_grad,
            held=known.held,
            sharded=internals.local_part(tensor) is not tensor,
            flattened=internals.is_flattened(tensor),
        )
        if row.flattened:
            self._log.notice(_FLATTENED)
        self._log.put("leaves", leaf, row)
        self._holders[leaf] = known
        known.index = leaf

    def _dead_namesake(self, namesakes: deque[LeafId]) -> LeafId | None:
        """A leaf that is made afresh at every step takes over the id of the one before."""
        for _ in range(min(len(namesakes), NAMESAKES_TRIED)):
            namesakes.rotate(-1)
            if self.tensor_of(self._holders[namesakes[-1]]) is None:
                return namesakes[-1]
        return None
