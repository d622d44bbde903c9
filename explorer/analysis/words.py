"""How numbers, shapes, operations and lists of leaves are put into words."""

import math
import re
from collections.abc import Iterable

from explorer.trace.model import Summary, Trace

LONG_NAME = 40


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "None"
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "∞" if value > 0 else "-∞"
    if value and not 1e-3 <= abs(value) < 1e4:
        mantissa, exponent = f"{value:.{max(digits - 2, 1)}e}".split("e")
        return f"{mantissa.rstrip('0').rstrip('.')}e{int(exponent)}"
    rounded = float(f"{value + 0.0:.{max(digits, len(str(int(abs(value)))))}g}")
    return f"{rounded:.15g}"  # Rounding 99.96 to two digits would leave "1e+02".


def apart(one: float | None, other: float | None) -> tuple[str, str]:
    """Two numbers that differ, with enough digits to show that."""
    pairs = [(number(one, digits), number(other, digits)) for digits in range(4, 10)]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])


def byte_size(amount: int) -> str:
    """In powers of 1,000."""
    power = sum(amount >= 999.5 * 1000**step for step in range(4))
    return f"{number(amount / 1000**power, 3)} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def printable(text: str, also: str = "") -> str:
    """Control characters from a user's file must not reach a terminal or Graphviz."""
    return "".join(character if character.isprintable() or character in also else "�" for character in text)


def size(summary: Summary | None) -> str:
    """A single number as itself, anything larger by its norm."""
    if summary is None:
        return "None"
    if not summary.measured:
        return "not measured"
    if summary.size == 1 and summary.data:
        return number(summary.values()[0])
    return f"norm {'≈' if summary.estimated else ''}{number(summary.norm)}"


def shape(dimensions: tuple[int, ...]) -> str:
    return "×".join(map(str, dimensions)) or "scalar"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun if amount == 1 else _plural(noun)}"


def _plural(noun: str) -> str:
    if noun.endswith("leaf"):
        return f"{noun[:-1]}ves"
    return f"{noun}es" if noun.endswith(("s", "ch", "sh")) else f"{noun}s"


def listing(items: Iterable[str], most: int = 3) -> str:
    names = list(items)
    if len(names) > most + 1:
        names[most:] = [f"{len(names) - most} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def leaves(trace: Trace, ids: Iterable[int]) -> str:
    names = [trace.leaves[leaf].name for leaf in sorted(set(ids))]
    return listing(names, most=1 if any(len(name) > LONG_NAME for name in names[:3]) else 3)


def telling_parts(names: list[str]) -> list[str]:
    """Dotted names, with … for the parts that all of them have. They are left whole if that would make two alike."""
    paths = [name.split(".") for name in names]
    if len(paths) < 2:
        return names
    shared = set(paths[0]).intersection(*paths)
    short = [_without(path, shared) for path in paths]
    return short if len(set(short)) == len(set(names)) and "…" not in short else names


def _without(path: list[str], shared: set[str]) -> str:
    """A number stays, and so does the name before it."""
    kept = []
    for part, following in zip(path, [*path[1:], ""]):
        kept.append("…" if part in shared and not part.isdigit() and not following.isdigit() else part)
    return re.sub(r"\.?…(\.…)*\.?", "…", ".".join(kept))


def loss(scaled: bool) -> str:
    return "scaled loss" if scaled else "loss"


def operation(op: str) -> str:
    """ "NativeLayerNormBackward0" is "layer_norm"."""
    name = re.sub(r"Backward\d*$", "", op).removeprefix("Native").replace("2D", "2d").replace("3D", "3d")
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def order_name(order: int) -> str:
    """A node that a first pass made is there to give a second derivative."""
    return {1: "second-order", 2: "third-order"}.get(order, f"order {order + 1}")


def code_at(trace: Trace, place: int) -> str:
    """Its whole line. Empty in library code."""
    source, line = trace.source_of(place), trace.places[place].line
    return "".join(source.text.split("\n")[line - 1 : line]).strip() if source else ""


def assignment(name: str, code: str) -> str:
    """The code of an update such as `total += loss` has its name already."""
    updates = re.match(rf"{re.escape(name)} *[-+*/@]+=", code)
    return f"{name} = {code}" if name and not updates else code
