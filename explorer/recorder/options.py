"""What a recording is asked to do. It imports neither torch nor NumPy, so a script can still configure them."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    title: str = ""
    every: int = 1
    start_at: int = 1
    stop_after: int | None = None
    check: bool = False  # Test each custom backward against finite differences.
    terms: bool = False  # Measure the gradient of each term of the loss.
    output: Path | None = None  # Kept up to date while the program runs.
    workers_output: Path | None = None  # Spawned workers add their rank to this name.
    command: tuple[str, ...] = ()
    rank: int | None = None
    first_rank: int = 0  # Of the workers that are spawned together.
    launched: int = 0  # How many processes torchrun started.
    neighbours: tuple[Path, ...] = ()  # The outputs of the others that it started on this machine.

    def __post_init__(self) -> None:
        for name in ("every", "start_at"):
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, int) or value < 1:
                raise ValueError(f"{name} must be a whole number of 1 or more, not {value!r}.")
        for name in ("check", "terms"):
            value = getattr(self, name)
            if not isinstance(value, bool):
                raise ValueError(f"{name} must be True or False, not {value!r}.")

    def flags(self) -> list[str]:
        """Those that ask the same of another process."""
        flags = ["--every", str(self.every), "--start-at", str(self.start_at)]
        if self.stop_after:
            flags += ["--stop-after", str(self.stop_after)]
        if self.check:
            flags.append("--check")
        if self.terms:
            flags.append("--terms")
        return flags
