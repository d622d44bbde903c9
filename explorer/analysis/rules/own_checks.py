"""Whether a program that failed may have done so because it found a NaN or an infinity."""

import re

from explorer.analysis import words
from explorer.trace.model import Trace

_ABOUT_NON_FINITE = re.compile(r"\b(nans?|infs?|(non-?|in|not )finite)\b(?![/\\])", re.IGNORECASE)  # Not a folder.
_RAISES = re.compile(r"[^#]*\braise\b")


def gave_up(trace: Trace) -> bool:
    """On purpose, and not over a missing folder or a Ctrl-C."""
    error = trace.error
    if error is None or error.from_outside:
        return False
    return error.type in ("AssertionError", "SystemExit") or bool(_RAISES.match(words.code_at(trace, error.place)))


def error_names_non_finite(trace: Trace) -> bool:
    return bool(trace.error and _ABOUT_NON_FINITE.search(trace.error.message))
