"""The gradient on every edge, and the order in which the nodes ran."""

import functools
import math
from typing import Any

import torch

from explorer.recorder import backlog, internals
from explorer.recorder.backward import Backward, Gradients, LiveFiring
from explorer.recorder.probe import Probe
from explorer.recorder.readings import Reading
from explorer.recorder.scene import Scene
from explorer.recorder.walk import Found, LiveNode
from explorer.trace.model import ABSENT, Firing
from explorer.trace.sampling import WHOLE

EDGE_VALUES = 2**17  # Values kept of all the edges of a pass together.
FEWEST_VALUES, MOST_VALUES = 16, 1024  # Of any one edge.
MOST_SHARES = 64  # A leaf with up to this many uses has each share sampled like the leaf.


class Edges(Probe):
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._meter = scene.meter
        self._hooks_not_the_programs = 0
        self._most_values = MOST_VALUES
        # A gradient that was measured as it was sent, and need not be again when it arrives.
        self._in_flight: dict[LiveNode, tuple[tuple[int, int], int]] = {}
        self._hooks_may_edit = False  # Through .data, a hook can change a gradient and leave no sign of it.
        self._running: dict[LiveNode, LiveFiring] = {}  # A Python node comes before the pass that it runs.
        self._backlog: backlog.Backlog | None = None

    def recording_began(self) -> None:
        self._hooks_not_the_programs = internals.hooks_registered()

    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        if not backward.nested:
            share = 2 ** int(math.log2(max(1, EDGE_VALUES // (len(nodes) + 1))))
            self._most_values = min(MOST_VALUES, max(FEWEST_VALUES, share))
            self._hooks_may_edit = False
        self._hooks_may_edit |= internals.hooks_registered() > self._hooks_not_the_programs + len(backward.handles)
        hook, handles = self._scene.hook, backward.handles
        reached = hook(self._reached, backward)
        for live in nodes.leaves:
            handles.append(live.node.register_prehook(functools.partial(reached, live)))
            assert live.tensor is not None
            self._hooks_may_edit |= internals.has_other_hooks(live.tensor, handles[-1])
        backward.undisturbed = not self._hooks_may_edit and not backward.nested and _all_pytorchs_own(nodes)
        fired = hook(self._fired, backward)
        for live in nodes.in_python:
            handles.append(live.node.register_prehook(hook(self._entered, backward, live)))
            handles.append(live.node.register_hook(functools.partial(fired, live)))
        natives = nodes.like(internals.is_native_operation)
        if backlog.suits(backward, nodes, self._scene):
            self._backlog = backlog.Backlog(backward, self._scene, self._most_values)
            sharing = {leaf for leaf in nodes.leaves if leaf.uses <= MOST_SHARES}
            waiting = [live for live in natives if sharing.isdisjoint(live.children)]
            natives = [live for live in natives if not sharing.isdisjoint(live.children)] if sharing else []
            add = self._backlog.add
            handles += [live.node.register_hook(functools.partial(add, live)) for live in waiting]
        for live in natives:
            handles.append(live.node.register_hook(functools.partial(fired, live)))
            if self._hooks_may_edit and internals.shares_hooks(handles[-1]):
                backward.node_facts[live]["hooked"] = True

    def pass_ended(self, backward: Backward) -> None:
        """autograd.grad hands gradients back instead of running the leaves' nodes."""
        if returned := backward.call.returned():
            reached = {firing.live for firing in backward.firings}
            waiting = {id(live.tensor): live for live in backward.walk.nodes.values() if live not in reached}
            for tensor, gradient in returned:
                if live := waiting.pop(id(tensor), None):
                    self._reached(backward, live, (gradient,))
        if self._backlog:
            held, self._backlog = self._backlog, None
            held.measure()
        for firing in self._running.values():  # It raised.
            backward.firings.remove(firing)
        self._running.clear()
        self._in_flight.clear()
        self._hooks_not_the_programs += len(backward.handles)

    def pass_facts(self, backward: Backward) -> dict[str, Any]:
        for firing in backward.firings if backward.nested else ():
            if len(firing.outgoing) < len(firing.live.children):
                firing.outgoing += _to_nested_roots(backward, firing)
        # A fault of the recorder's, which a notice tells of, can leave one unfinished. The trace must still open.
        finished = [firing for firing in backward.firings if len(firing.outgoing) == len(firing.live.children)]
        return {"firings": tuple([Firing(firing.live.index, firing.incoming, firing.outgoing) for firing in finished])}

    def _entered(self, backward: Backward, live: LiveNode, incoming: Gradients) -> None:
        self._running[live] = LiveFiring(live, self._arrived(backward, live, incoming), ())
        backward.firings.append(self._running[live])

    def _fired(self, backward: Backward, live: LiveNode, outgoing: Gradients, incoming: Gradients) -> None:
        source = None
        if firing := self._running.pop(live, None):
            self._in_flight.clear()  # Its Python code could have edited any of them.
        else:
            firing = LiveFiring(live, self._arrived(backward, live, incoming), ())
            backward.firings.append(firing)
            source = incoming[0] if len(incoming) == 1 else None
        large_source = source if source is not None and source.numel() > WHOLE else None  # A small one is read again.
        sent = []
        for child, gradient in zip(live.children, outgoing):
            if child is None or gradient is None:
                sent.append(ABSENT)
                continue
            is_share = child.tensor is not None and child.uses <= MOST_SHARES
            if gradient is source and not is_share:
                position = firing.incoming[0]
            else:
                rearranges = large_source is not None and internals.same_values(gradient, large_source)
                same_values = backward.readings[firing.incoming[0]] if rearranges else None
                position = self._keep(backward, gradient, is_share, same_values)
            sent.append(position)
            if child.uses == 1 and not self._hooks_may_edit:
                self._in_flight[child] = internals.identity(gradient), position
        firing.outgoing = tuple(sent)

    def _reached(self, backward: Backward, live: LiveNode, incoming: Gradients) -> None:
        if self._backlog:
            self._backlog.measure()
        backward.firings.append(LiveFiring(live, self._arrived(backward, live, incoming), ()))

    def _arrived(self, backward: Backward, live: LiveNode, gradients: Gradients) -> tuple[int, ...]:
        sent = self._in_flight.pop(live, None)
        if sent and len(gradients) == 1 and gradients[0] is not None:
            identity, position = sent
            if internals.identity(gradients[0]) == identity:
                return (position,)
        of_leaf = live.tensor is not None
        return tuple([ABSENT if g is None else self._keep(backward, g, of_leaf, None) for g in gradients])

    def _keep(self, backward: Backward, gradient: torch.Tensor, of_leaf: bool, same_values: Reading | None) -> int:
        if of_leaf:
            backward.readings.append(self._meter.leaf(gradient, same_values))
        else:
            backward.readings.append(self._meter.edge(gradient, self._most_values, same_values))
        return len(backward.readings) - 1


def _all_pytorchs_own(nodes: Found) -> bool:
    """A node that was made before the recording may have been given hooks before it too."""
    if nodes.like(internals.is_foreign):
        return False
    return all(live.origin.time for live in nodes if live.tensor is None)


def _to_nested_roots(backward: Backward, firing: LiveFiring) -> tuple[int, ...]:
    """A node that ran a nested pass has further edges, to that pass's roots."""
    first = len(firing.outgoing)
    roots = firing.live.children[first:]
    arrived = {other.live: other.incoming for other in backward.firings if other.live in roots and other.incoming}
    results = {slot: result for user, slot, result in backward.walk.later_results if user is firing.live}
    sent = []
    for slot, root in enumerate(roots, start=first):
        incoming = arrived.get(root) if root else None
        sent.append(incoming[results.get(slot, 0)] if incoming else ABSENT)
    return tuple(sent)
