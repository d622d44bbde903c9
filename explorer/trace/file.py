"""The trace file: a header line, then frames of compressed records. See docs/trace-file.md."""

import contextlib
import glob
import io
import os
import re
import secrets
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import zstandard

from explorer.trace import format1
from explorer.trace.checks import TraceFileError, check, check_limits, require_trace
from explorer.trace.model import Trace
from explorer.trace.records import ROW_TYPES, Record, Rows, fold, unfold

VERSION = 2
HEADER = b"gradtrace %d\n" % VERSION
MB = 2**20
MOST_BYTES = 256 * MB  # Of the rows that stand, unpacked.
MOST_UPLOAD_BYTES = 32 * MB  # The same, on a server that strangers may use.
BYTES_PER_NODE = 128  # The limit on nodes follows from the limit on size.
WITH_REPLACED = 2  # Counting the rows that were replaced, a file may unpack to this many times its limit.

_LENGTH = struct.Struct("<I")
_TAKEN_AWAY = msgspec.msgpack.encode(None)
_FRAME = msgspec.msgpack.Decoder(list[tuple[str, int, msgspec.Raw]])
_ROWS = {field: msgspec.msgpack.Decoder(kind) for field, kind in ROW_TYPES.items()}


def save(trace: Trace, path: str | os.PathLike[str]) -> None:
    """Write a trace to `path`. A file that is already there is replaced whole, or not at all."""
    require_trace(trace, "save")
    write_atomically(Path(path), encode(trace))


def load(path: str | os.PathLike[str]) -> Trace:
    """Read a trace. Raises TraceFileError if the file is not one, and OSError if it cannot be read."""
    with open(path, "rb") as file:
        return decode(file.read(min(MOST_BYTES, os.fstat(file.fileno()).st_size or MOST_BYTES)))


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{secrets.token_hex(6)}.part")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:  # It would name the draft.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def rank_path(path: Path, rank: int) -> Path:
    """Where one process of several keeps its trace."""
    return path.with_suffix(f".rank{rank}{path.suffix}")


def saved_ranks(path: Path) -> list[int]:
    """Those that have a file beside `path`. A rank may have left none, or have run on another machine."""
    name = re.compile(rf"{re.escape(path.stem)}\.rank(0|[1-9][0-9]*){re.escape(path.suffix)}")
    matches = (name.fullmatch(other.name) for other in path.parent.glob(f"{glob.escape(path.stem)}.rank*"))
    return sorted(int(match[1]) for match in matches if match)


def pack(records: Iterable[Record]) -> bytes:
    return msgspec.msgpack.encode(list(records))


def frame(packed: bytes) -> bytes:
    compressed = zstandard.ZstdCompressor(level=2, write_checksum=True).compress(packed)
    return _LENGTH.pack(len(compressed)) + compressed


def encode(trace: Trace) -> bytes:
    return HEADER + frame(pack(unfold(trace)))


def decode(content: bytes, most_bytes: int = MOST_BYTES) -> Trace:
    header = re.match(rb"gradtrace ([1-9]\d{0,8})\n", content)
    if not header:
        raise TraceFileError("This is not a trace file." if content else "The file is empty.")
    version, body = int(header[1]), content[header.end() :]
    if version > VERSION:
        raise TraceFileError(f"This trace has format version {version}: upgrade autograd-explorer to open it.")
    try:
        trace = format1.decode(body, most_bytes) if version == 1 else fold(_rows(body, most_bytes))
    except (zstandard.ZstdError, msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise TraceFileError.damaged(error) from None
    check(trace)
    check_limits(trace, most_bytes // BYTES_PER_NODE)
    return trace


def _rows(body: bytes, most_bytes: int) -> Rows:
    """Only the rows that still stand at the end are decoded."""
    standing: dict[tuple[str, int], msgspec.Raw] = {}
    for packed in _unpacked_frames(body, most_bytes):
        for field, key, row in _FRAME.decode(packed):
            standing[field, key] = row
    if sum(map(len, standing.values())) > most_bytes:
        raise TraceFileError.too_large(most_bytes)
    rows: Rows = defaultdict(dict)
    for (field, key), row in standing.items():
        if field not in _ROWS:
            raise TraceFileError(f"The trace holds {field[:40]!r}: upgrade autograd-explorer to open it.")
        if bytes(memoryview(row)[:1]) != _TAKEN_AWAY:
            rows[field][key] = _ROWS[field].decode(row)
    return rows


def _unpacked_frames(body: bytes, most_bytes: int) -> Iterator[bytes]:
    room, count = WITH_REPLACED * most_bytes, 0
    for compressed in _whole_frames(body):
        reader = zstandard.ZstdDecompressor().stream_reader(compressed)
        pieces = []
        while piece := reader.read(MB):
            room -= len(piece)
            if room < 0:
                raise TraceFileError.too_large(most_bytes)
            pieces.append(piece)
        count += 1
        yield b"".join(pieces)
    if not count:
        raise TraceFileError("The trace file is cut short.")


def _whole_frames(body: bytes) -> Iterator[bytes]:
    """A writer that was killed, or ran out of disk, can leave part of a frame at the end."""
    stream = io.BytesIO(body)
    while len(prefix := stream.read(_LENGTH.size)) == _LENGTH.size:
        [length] = _LENGTH.unpack(prefix)
        compressed = stream.read(length)
        if not 0 < length == len(compressed):
            return
        yield compressed
