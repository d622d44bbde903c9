"""Whether a program that failed may have done so because it found a NaN or an infinity."""

import re

from explorer.analysis import words
from explorer.trace.model import Trace

_ABOUT_NON_FINITE = re.compile(r"\b(nans?|infs?|(non-?|in|not )finite)\b", re.IGNORECASE)
_RAISES = re.compile(r"[^#]*\braise\b")


def failed_a_check(trace: Trace) -> bool:
    """It gave up on purpose, or its error speaks of such values. A missing folder or a Ctrl-C is neither."""
    error = trace.error
    if error is None or error.type in ("KeyboardInterrupt", "Terminated"):
        return False
    on_purpose = error.type in ("AssertionError", "SystemExit") or _RAISES.match(words.code_at(trace, error.place))
    return bool(on_purpose or _ABOUT_NON_FINITE.search(error.message))
