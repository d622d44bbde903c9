"""See PyTorch's backward pass. The names in `__all__` are the whole public API; see docs/your-code.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from explorer.analysis.findings import diagnose
    from explorer.analysis.run import Finding
    from explorer.api import graph, record, show
    from explorer.storage import TraceFileError, load, save
    from explorer.trace import Trace

__all__ = ["Finding", "Trace", "TraceFileError", "diagnose", "graph", "load", "record", "save", "show"]
_HOMES = {"Finding": "analysis.run", "Trace": "trace", "diagnose": "analysis.findings"}
_HOMES |= dict.fromkeys(("TraceFileError", "load", "save"), "storage") | dict.fromkeys(
    ("graph", "record", "show"), "api"
)


def __getattr__(name: str) -> Any:
    """Imports on first use, so that reading a trace or asking for --help does not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'explorer' has no attribute {name!r}")
    return getattr(importlib.import_module(f"explorer.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
