"""Runs the Graphviz that the pygraphviz wheel carries. Also a script: DOT on standard input, a picture on output."""

import subprocess
import sys
import threading

import pygraphviz

_graphviz = threading.Lock()  # It keeps global state.


def render(dot: str, file_format: str, seconds: float, in_process: bool = False) -> bytes:
    """Raises TimeoutError if it fails. Graphviz holds the GIL and can abort, so by default it gets its own process."""
    if seconds <= 0:
        raise TimeoutError
    if in_process:
        return _draw(dot, file_format)
    try:
        command = [sys.executable, "-P", __file__, file_format]
        return subprocess.run(command, input=dot.encode(), capture_output=True, timeout=seconds, check=True).stdout
    except (subprocess.TimeoutExpired, subprocess.CalledProcessError) as error:
        raise TimeoutError from error


def _draw(dot: str, file_format: str) -> bytes:
    with _graphviz:
        graph = pygraphviz.AGraph(string=dot)
        try:
            return bytes(graph.draw(format=file_format, prog="dot"))
        finally:
            graph.close()


if __name__ == "__main__":
    sys.stdout.buffer.write(_draw(sys.stdin.buffer.read().decode(), sys.argv[1]))
