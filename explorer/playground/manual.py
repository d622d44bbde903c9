"""The list and the limits as Markdown, for the page and for docs/playground.md."""

import functools
import textwrap
from collections.abc import Iterable

from explorer.playground import limits, listed, syntax
from explorer.playground.request import Namespace

WIDTH = 120


@functools.cache
def markdown() -> str:
    modules = [
        f"**{name}:** {_names(key for key, member in module.members.items() if not isinstance(member, Namespace))}"
        for name, module in listed.MODULES.items()
    ]
    allowed = [
        f"**Statements:** {syntax.STATEMENTS}",
        f"**Expressions:** {syntax.EXPRESSIONS}",
        f"**Python:** {_names(listed.BUILTINS)}",
        *modules,
        *(f"**On {kind.name}:** {_names(kind.names)}" for kind in listed.KINDS),
        f"**Keywords for PyTorch:** {_names(listed.KEYWORDS)}",
        f"**Strings for PyTorch:** {_names(listed.STRINGS)}",
    ]
    most = [f"{limit.most:,} {limit.what}" for limit in limits.LIMITS]
    return f"### The list\n\n{_bullets(allowed)}\n\n### The limits\n\nAt most:\n\n{_bullets(most)}\n"


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names, key=str.lower))


def _bullets(lines: list[str]) -> str:
    return "\n".join(textwrap.fill(line, WIDTH, initial_indent="- ", subsequent_indent="  ") for line in lines)
