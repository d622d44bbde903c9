"""Makes the viewer's data for a preset or a trace, and keeps the latest few within a memory limit."""

import contextlib
import functools
import gc
import hashlib
import json
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import cachetools
import msgspec

from explorer import targets
from explorer.analysis.comparing.compare import compare
from explorer.draw.comparing.compared_page import compared_page_data, compared_title, page_against, usual_side
from explorer.draw.data import tables
from explorer.draw.data.page_data import page_data
from explorer.presets import PRESETS
from explorer.presets.basics import STRATEGY
from explorer.presets.examples import PLAYGROUND, PLAYGROUND_TITLE, lesson_of
from explorer.presets.preset import ASK, Preset, Settings
from explorer.recorder.options import Options
from explorer.runners.programs import use_one_core
from explorer.trace import file as trace_file
from explorer.trace.model import Trace

MOST_CACHED_BYTES, MOST_CACHED = 32 * 2**20, 64
SECONDS_BEFORE_WARMING = 3  # So that the first visitor's own page is drawn first.


@dataclass(frozen=True)
class Page:
    id: str
    title: str
    data: str
    source: bytes | tuple[Preset, Settings]  # The packed trace, or else what makes it again.
    has_graph: bool = True
    version: int = 0  # Rises as a live run grows. The viewer follows it without starting afresh.
    printed: str = ""  # By a Playground program.
    side: str = ""  # Of two compared runs, the one on show.

    def file(self) -> bytes:
        if isinstance(self.source, bytes):
            return self.source
        return trace_file.encode(_presets.submit(targets.run_preset, *self.source).result())

    @property
    def has_strategies(self) -> bool:
        """Their tab takes more runs, so `data` leaves it out."""
        return not isinstance(self.source, bytes) and STRATEGY in self.source[0].controls and ASK not in self.source[1]

    def whole_data(self) -> str:
        """With every tab, for a file that has no server to ask."""
        if not self.has_strategies:
            return self.data
        data = json.loads(self.data)
        data["tabs"].append(json.loads(strategies_tab(self)))
        return json.dumps(data, ensure_ascii=False, separators=(",", ":"))

    @property
    def size(self) -> int:
        return 2 * len(self.data + self.printed) + (len(self.source) if isinstance(self.source, bytes) else 0)


def _weight(page: Page) -> int:
    """The floor limits the number of pages. The ceiling lets a huge one be kept, alone."""
    return min(max(page.size, MOST_CACHED_BYTES // MOST_CACHED), MOST_CACHED_BYTES)


# Streamlit's caches count entries, not bytes.
_cache: cachetools.LRUCache[str, Page] = cachetools.LRUCache(MOST_CACHED_BYTES, _weight)
# Each thread keeps the memory that it frees, so the heavy work has a thread of its own, not one for each visitor.
# With a queue for each kind of work, a preset waits for one Playground program at most.
# Their tensors are small, so torch's threads would only wait for the cores that the server and a browser need.
_presets = ThreadPoolExecutor(1, initializer=use_one_core)
_playground = ThreadPoolExecutor(1, initializer=use_one_core)
_uploads = ThreadPoolExecutor(1)


class Turn:
    """One visitor's place in the Playground's queue. A newer program takes it over, so nobody can fill the queue."""

    def __init__(self) -> None:
        self._work: Future[Page] | None = None

    def submit(self, make: Callable[[], Page]) -> Future[Page]:
        if self._work:
            self._work.cancel()
        self._work = _playground.submit(make)
        return self._work


@cachetools.cached(_cache, key=lambda page_id, *_: page_id, lock=threading.Lock())
def _cached(page_id: str, worker: ThreadPoolExecutor | Turn, make: Callable[[], Page]) -> Page:
    return worker.submit(make).result()


@functools.lru_cache(1)
def _freeze_imports(hundreds_of_modules: int) -> None:
    """Torch brings so many objects that each full collection would stall a page. It imports more as it is used."""
    gc.collect()
    gc.freeze()


@functools.cache
def _warm_up_playground() -> None:
    """On the presets' thread, or a preset that was being recorded would see the pass that this runs."""
    from explorer.playground.running import warm_up

    _presets.submit(warm_up).result()
    _freeze_imports(len(sys.modules) // 100)


def preset_page(preset: Preset, settings: Settings) -> Page:
    return _default_page(preset.key) if settings == preset.settings()[0] else _preset_page(preset, settings)


@functools.cache
def _default_page(preset: str) -> Page:
    """Every visitor asks for these, so other pages must not push them out of the cache."""
    return _preset_page(PRESETS[preset], PRESETS[preset].settings()[0])


@functools.cache
def make_default_pages_soon() -> None:
    """One at a time, so that a visitor's page gets in between."""

    def make_all() -> None:
        with contextlib.suppress(RuntimeError):  # The server is shutting down.
            for preset in PRESETS:
                _default_page(preset)

    timer = threading.Timer(SECONDS_BEFORE_WARMING, make_all)
    timer.daemon = True
    timer.start()


def _preset_page(preset: Preset, settings: Settings) -> Page:
    def make() -> Page:
        trace = targets.run_preset(preset, settings)
        reference = targets.reference_run(preset, settings)
        data = page_against(reference, trace, preset.title, targets.lesson(preset, settings, trace))
        _freeze_imports(len(sys.modules) // 100)
        return Page(page_id, preset.key, data, (preset, settings))

    page_id = f"{preset.key} {sorted(settings.items())}"
    return _cached(page_id, _presets, make)


def strategies_tab(page: Page) -> str:
    """As JSON."""
    assert not isinstance(page.source, bytes)
    preset, settings = page.source
    shared = tuple((key, value) for key, value in settings.items() if key != STRATEGY.key)
    return _strategies_tab(preset.key, shared)


@functools.lru_cache(MOST_CACHED)
def _strategies_tab(preset: str, settings: tuple[tuple[str, object], ...]) -> str:
    def run(strategy: str) -> Trace:
        """One at a time, so that other visitors' pages get in between."""
        return _presets.submit(targets.run_preset, PRESETS[preset], dict(settings) | {STRATEGY.key: strategy}).result()

    traces = {label: run(strategy) for strategy, label in STRATEGY.choices.items()}
    return msgspec.json.encode(_presets.submit(tables.strategies, traces).result()).decode()


def playground_page(code: str, turn: Turn) -> Page:
    """Raises Refusal, or CancelledError once a newer program has taken the turn."""

    def make() -> Page:
        _warm_up_playground()
        outcome = targets.run_playground(code)
        trace, printed = outcome.trace, outcome.printed
        data = page_data(trace, PLAYGROUND_TITLE, lesson_of(code))
        return Page(page_id, PLAYGROUND, data, trace_file.encode(trace), bool(trace.passes), printed=printed)

    page_id = f"{PLAYGROUND} {hashlib.sha256(code.encode()).hexdigest()}"
    return _cached(page_id, turn, make)


def file_page(content: bytes, most_bytes: int) -> Page:
    """Raises TraceFileError."""

    def make() -> Page:
        trace = trace_file.decode(content, most_bytes)
        return Page(page_id, trace.title, page_data(trace), content, bool(trace.passes))

    page_id = hashlib.sha256(content).hexdigest()
    return _cached(page_id, _uploads, make)


def compared_page(
    contents: Sequence[bytes], labels: Sequence[str], shown: str, tolerance: float, most_bytes: int
) -> Page:
    """Of two trace files. `shown` is "A", "B", or empty for the usual one. Raises TraceFileError."""

    def make() -> Page:
        a, b = (trace_file.decode(content, most_bytes) for content in contents)
        comparison = compare(a, b, tolerance)
        side = shown or usual_side(comparison)
        trace, content = (a, contents[0]) if side == "A" else (b, contents[1])
        data = compared_page_data(comparison, side, compared_title(comparison, labels))
        return Page(page_id, trace.title, data, content, bool(trace.passes), side=side)

    page_id = " ".join([*(hashlib.sha256(content).hexdigest() for content in contents), *labels, shown, str(tolerance)])
    return _cached(page_id, _uploads, make)


def preset_file(target: targets.Target, options: Options) -> bytes:
    """The trace of a preset, or of a Playground program, that the command line named."""
    return trace_file.encode(_presets.submit(targets.trace_of, target, (), options).result())
