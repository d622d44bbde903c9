"""Follows each line whose loss has stopped being finite, through passes that are kept and those that are not."""

from explorer.trace.model import LightPass, Pass, Stall


def stall_after(event: Pass | LightPass, before: Stall | None) -> Stall | None:
    """`before` is that of the same line."""
    if event.finite_loss:
        return None
    light = event if isinstance(event, LightPass) else None
    if before is None:
        return Stall(event.place, event.number, 1, light)
    return Stall(event.place, before.since, before.passes + 1, before.first_light or light)
