"""Runs a visitor's text under a recording."""

import ast
import contextlib
import dataclasses
import functools
import warnings
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from msgspec.structs import replace

from explorer.playground import limits, syntax
from explorer.playground.machine import Machine
from explorer.playground.refusal import Refusal
from explorer.playground.statements import Interpreter
from explorer.recorder.cursor import Cursor
from explorer.recorder.ending import Stop
from explorer.recorder.options import Options
from explorer.recorder.recording import Recording
from explorer.runners.marks import rules_marks
from explorer.trace.model import NOWHERE, Source, Trace

TITLE = "playground.py"
ALL_PASSES = Options()


@dataclass(frozen=True)
class Outcome:
    trace: Trace
    printed: str


def run(text: str, options: Options = ALL_PASSES) -> Outcome:
    """Raises Refusal for anything outside the list or the limits. The program's own error is in the trace."""
    text = syntax.with_plain_line_ends(text)
    tree = syntax.parse(text)
    warm_up()
    options = dataclasses.replace(options, title=options.title or TITLE)
    _rehearse(tree)
    return _record(tree, text, options)


def _rehearse(tree: ast.Module) -> None:
    """Unwatched, a program reaches a limit about four times sooner, and so holds up others for less."""
    variables: dict[str, Any] = {}
    cursor = Cursor(TITLE, variables)
    with Recording(ALL_PASSES, rules_marks, wait_for_torch=True), _isolated():  # Only to take a turn.
        try:
            Interpreter(Machine(limits.MILLISECONDS), cursor, ChainMap(variables)).block(tree.body)
        except Refusal as refusal:
            raise Refusal(refusal.message, cursor.line) from None
        except Exception:
            return  # The program's own error comes again in the recording.
        finally:
            variables.clear()


def _record(tree: ast.Module, text: str, options: Options) -> Outcome:
    recording = Recording(options, rules_marks)
    variables: dict[str, Any] = {"__builtins__": None}  # By this the recorder knows a scope from the program's dicts.
    cursor = Cursor(f"<{options.title}>", variables)
    machine = Machine(limits.RECORDING_MILLISECONDS)
    interpreter = Interpreter(machine, cursor, ChainMap(variables))
    failed_at = NOWHERE
    try:
        with recording, _isolated():
            recording.add_source(cursor.filename, Source(options.title, text))
            recording.places.follow(cursor)
            try:
                cursor.run(lambda: interpreter.block(tree.body))
            except Refusal as refusal:  # After the rehearsal, only the clock is left.
                recording.notice(f"The program was stopped at line {cursor.line}. {refusal.message}")
                raise Stop from None
            except Exception:
                failed_at = recording.places.at_line(cursor.filename, cursor.line)
                raise
    except (Exception, Stop):
        if not recording.ended:
            raise
    finally:
        variables.clear()  # Its tensors go now, not when Python next collects cycles.
    trace = recording.trace
    if trace.error:
        trace = replace(trace, error=replace(trace.error, place=failed_at))
    return Outcome(trace, "".join(machine.printed).encode(errors="backslashreplace").decode())


@contextlib.contextmanager
def _isolated() -> Iterator[None]:
    """Only during the recording's turn, because the seed and the warning filters belong to the whole process."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        torch.default_generator.manual_seed(0)
        yield


@functools.cache
def warm_up() -> None:
    """PyTorch imports for seconds when it is first asked for these. That must not count as a program's time."""
    weight = torch.zeros(1, requires_grad=True)
    weight.backward(torch.ones(1))
    torch.optim.Adam([weight]).step()
