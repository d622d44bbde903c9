"""Reads format 1: gzip-compressed MessagePack of one whole trace."""

import zlib

import msgspec

from explorer.trace import model
from explorer.trace.checks import TraceFileError
from explorer.trace.stalls import stall_after


class _Span(model.Data, frozen=True):
    first: int
    passes: int
    loss: float | None
    norms: tuple[float | None, ...]  # One for each leaf.


class _Trace(model.Data, frozen=True):
    """The structures that it shares with the model have only gained fields with defaults."""

    title: str
    torch_version: str
    sources: tuple[model.Source, ...]
    places: tuple[model.Place, ...]
    leaves: tuple[model.Leaf, ...]
    graphs: tuple[model.Graph, ...]
    events: tuple[model.Event, ...]
    history: tuple[_Span, ...] = ()
    optimizers: tuple[model.Optimizer, ...] = ()
    cuts: tuple[model.Cut, ...] = ()
    broadcasts: tuple[model.Broadcast, ...] = ()
    non_leaf_uses: tuple[model.NonLeafUse, ...] = ()
    holder: model.PlaceId = model.NOWHERE
    notices: tuple[str, ...] = ()
    error: model.Failure | None = None


def decode(body: bytes, most_bytes: int) -> model.Trace:
    unpacker = zlib.decompressobj(wbits=31)
    try:
        packed = unpacker.decompress(body, most_bytes + 1)
    except zlib.error as error:
        raise TraceFileError.damaged(error) from None
    if len(packed) > most_bytes:
        raise TraceFileError.too_large(most_bytes)
    if not unpacker.eof:
        raise TraceFileError("The trace file is cut short.")
    old = msgspec.msgpack.decode(packed, type=_Trace)
    fields = msgspec.structs.asdict(old)
    fields["history"] = tuple(map(_span, old.history))
    return model.Trace(**fields, stalls=_stalls(old), ending="finished")


def _span(old: _Span) -> model.Span:
    norms = {model.LeafId(leaf): norm for leaf, norm in enumerate(old.norms) if norm is not None}
    return model.Span(old.first, old.passes, old.loss, norms)


def _stalls(old: _Trace) -> tuple[model.Stall, ...]:
    by_place: dict[model.PlaceId, model.Stall | None] = {}
    for event in old.events:
        if isinstance(event, model.Pass):
            by_place[event.place] = stall_after(event, by_place.get(event.place))
    return tuple(filter(None, by_place.values()))
