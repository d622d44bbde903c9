import dataclasses

import pytest

from explorer.playground import limits


@pytest.fixture(autouse=True)
def no_hurry(monkeypatch):
    """A slow machine must not fail a test."""
    for clock in ("MILLISECONDS", "RECORDING_MILLISECONDS"):
        monkeypatch.setattr(limits, clock, dataclasses.replace(getattr(limits, clock), most=600_000))
