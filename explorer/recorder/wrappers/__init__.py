"""What torch calls during a recording, in place of its own functions or as hooks."""

from collections.abc import Callable
from typing import Any

Wrapper = Callable[..., Any]
