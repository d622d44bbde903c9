"""Python's parser, for a process in which other threads may be parsing too."""

import ast
import contextlib

MOST_RETRIES = 10


def syntax_tree(code: str) -> ast.Module:
    """Early releases of Python 3.11 lose count of their depth, and raise, if another parse runs during this one.

    A lock would not keep out the parses of libraries, such as `traceback`'s.
    """
    for _ in range(MOST_RETRIES):
        with contextlib.suppress(SystemError):
            return ast.parse(code)
    return ast.parse(code)
