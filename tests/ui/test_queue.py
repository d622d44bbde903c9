import threading

from explorer.presets import PRESETS
from explorer.ui import pages


def test_a_slow_program_holds_up_no_preset_and_a_visitor_queues_only_one():
    released = threading.Event()
    slow, eager = pages.Turn(), pages.Turn()
    slow.submit(released.wait)
    try:
        first, second = eager.submit(lambda: "first"), eager.submit(lambda: "second")
        assert pages.preset_page(PRESETS["linear"], PRESETS["linear"].settings({"seed": "81"})[0]).has_strategies
    finally:
        released.set()
    assert (first.cancelled(), second.result()) == (True, "second")


def test_a_default_page_outlasts_the_cache():
    preset = PRESETS["sigmoid-chain"]
    default, other = preset.settings()[0], preset.settings({"seed": "82"})[0]
    before = pages.preset_page(preset, default), pages.preset_page(preset, other)
    pages._cache.clear()
    assert pages.preset_page(preset, default) is before[0]
    assert pages.preset_page(preset, other) is not before[1]
