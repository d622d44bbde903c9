"""Notes the facts of the forward computation that the backward graph does not hold."""

from types import CodeType
from typing import Any

import torch

from explorer.recorder import internals, summaries
from explorer.recorder.broadcasts import Broadcasts
from explorer.recorder.changes import Changes
from explorer.recorder.cuts import Cuts
from explorer.recorder.notes import Origin, TensorNote
from explorer.recorder.operations import CONSTRUCTORS, ESCAPES, Operation, tensors_in
from explorer.recorder.places import Site
from explorer.recorder.registry import Registry
from explorer.trace import ABSENT, NOWHERE

_SUMS = {"add", "add_", "__radd__"}


class Forward:
    def __init__(self, registry: Registry, changes: Changes, module_call: CodeType) -> None:
        self._registry = registry
        self._changes = changes
        self._module_call = module_call
        self.cuts = Cuts(registry)
        self.broadcasts = Broadcasts(registry)
        self.last_pass = 0  # On the registry's clock.
        self.longest_chain = 0, NOWHERE  # The most passes that one graph has been carried across, and where.

    def observe(self, op: Operation, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any, first: int) -> None:
        """Called after each operation. `first` was the next sequence number before it."""
        registry = self._registry
        if op.name == "grad":
            return self._got_grad(args[0], result)
        if op.name.startswith("set "):
            return self._assigned(op.name, args[0])
        if registry.host and not torch.is_grad_enabled():
            return None  # A hand-written derivative, which is no part of any forward.
        inputs = tensors_in((*args, *kwargs.values()) if kwargs else args)[: op.inputs]
        outputs = [result] if isinstance(result, torch.Tensor) else tensors_in([result])
        written = tensors_in([kwargs["out"]]) if "out" in kwargs else []
        if op.writes or kwargs.get("inplace"):
            outputs = written = tensors_in(args[:1]) or inputs[:1]
        if not outputs and op.name not in ESCAPES:
            return None
        site, depth = registry.places.site(self._module_call)
        if (host := registry.host) and host.mark and site.place == host.mark.place:
            site, depth = Site(host.place), 1  # A checkpoint is recomputing library code.

        if op.name not in ESCAPES:
            self.cuts.notice_arrays(inputs)
        notes = [note for tensor in inputs if (note := registry.tensors.by_id.get(id(tensor)))]
        carried = 0
        for note in notes:
            if note.cuts and not note.ref().requires_grad:
                carried |= note.cuts
        if written or any(note.alias for note in notes):
            self._touched(op, notes, written, outputs, site, first)

        tracked = [tensor for tensor in outputs if internals.node_of(tensor) is not None]
        if tracked and internals.next_sequence_number() > first:
            carried |= self.cuts.added_number(op.name, args, site.place)
            for constant in (tensor for tensor in outputs if not tensor.requires_grad):
                self.broadcasts.follow(op.name, inputs, constant, site.place)
            return self._made_nodes(op, inputs, tracked, carried, site, depth == 0, first)
        return self._made_constants(op, inputs, outputs, carried, site.place, result)

    def applied(self, args: tuple[Any, ...], result: Any, first: int) -> None:
        """A custom autograd.Function has run."""
        if any(tensor.grad_fn is not None for tensor in tensors_in([result])):
            self.observe(Operation("apply"), args, {}, result, first)

    def wrapped(self, parameter: torch.Tensor, sources: list[torch.Tensor]) -> None:
        """nn.Parameter(x) starts a new graph, whatever x was part of."""
        note = self._registry.made(parameter)
        if attached := [tensor for tensor in sources if tensor.grad_fn is not None]:
            note.cuts = self.cuts.cut("Parameter", attached)

    def returned(self, output: Any, first: int) -> None:
        """A module has returned: its result is what the calling line computed."""
        origin = self._registry.origin(internals.node_of(output)) if isinstance(output, torch.Tensor) else None
        if origin and origin.first >= first and not origin.name:
            site, depth = self._registry.places.site(self._module_call)
            if depth == 1:
                origin.name = site.name
                origin.role = "written" if origin.place == site.place else origin.role

    def _made_nodes(
        self,
        op: Operation,
        inputs: list[torch.Tensor],
        outputs: list[torch.Tensor],
        cuts: int,
        site: Site,
        direct: bool,
        first: int,
    ) -> None:
        registry = self._registry
        call, serial = registry.caller, next(registry.clock)
        for tensor in outputs:
            node: internals.Node = tensor.grad_fn
            if registry.key in node.metadata or internals.sequence_number(node) < first:
                continue
            name = site.name if direct else ""
            origin = Origin(site.place, call, serial, first, 0, name, "written" if direct else "result", cuts)
            node.metadata[registry.key] = origin
            base = internals.base_of(tensor) if op.writes else None
            if base is not None and base.grad_fn is not None:  # Writing to a view gives its base a new node too.
                base.grad_fn.metadata.setdefault(registry.key, origin.inner())
            if counts := summaries.count_non_finite(tensor):
                origin.bad = (*counts, self._bad_constant(inputs, tensor, ABSENT))
            origin.broadcast = self.broadcasts.follow(op.name, inputs, tensor, site.place)
            origin.steps = self._steps_chained(node, inputs, site.place) if self.last_pass else 0

    def _steps_chained(self, node: internals.Node, inputs: list[torch.Tensor], place: int) -> int:
        """How many passes lie along this node's history. An in-place operation's input is behind its own node."""
        steps = 0
        for child in (*map(internals.node_of, inputs), *(child for child, _ in node.next_functions)):
            if origin := self._registry.origin(child):
                steps = max(steps, origin.steps + (origin.serial < self.last_pass))
        if steps > self.longest_chain[0]:
            self.longest_chain = steps, place
        return steps

    def _made_constants(
        self,
        op: Operation,
        inputs: list[torch.Tensor],
        outputs: list[torch.Tensor],
        cuts: int,
        place: int,
        result: Any,
    ) -> None:
        registry = self._registry
        unchanged = any(output is tensor and output.requires_grad for output in outputs for tensor in inputs)
        if unchanged:
            return None
        if sources := [tensor for tensor in inputs if tensor.requires_grad]:
            cuts |= self.cuts.cut(op.name, sources)
        if op.name in ESCAPES:
            return self.cuts.escape(cuts, inputs[0], result)
        if op.name in CONSTRUCTORS and not inputs:
            cuts = self.cuts.wrapped_again(outputs[0])
        if not torch.is_grad_enabled() or (op.name in ("detach", "data", "sign") and registry.places.called_directly()):
            cuts &= ~self.cuts.of_gradients  # The author knows that this gradient is a constant.
        for tensor in outputs:
            if tensor.requires_grad and internals.base_of(tensor) is None and tensor.is_leaf:
                registry.made(tensor)
            if cuts or (op.writes and id(tensor) in registry.tensors.by_id):
                registry.tensors.of(tensor).cuts = (
                    cuts if tensor.is_floating_point() else cuts & ~self.cuts.of_gradients
                )
            if inputs and (op.name in ("detach", "data") or internals.base_of(tensor) is not None):
                self._aliased(op.name, inputs[0], tensor)
            elif summaries.count_non_finite(tensor):
                registry.tensors.of(tensor).bad_since = self._bad_constant(inputs, tensor, place)
            self.broadcasts.follow(op.name, inputs, tensor, place)
        return None

    def _bad_constant(self, inputs: list[torch.Tensor], output: torch.Tensor, otherwise: int) -> int:
        """Where a non-finite constant among the inputs came from; NOWHERE if it was loaded like that."""
        for tensor in inputs:
            if not tensor.requires_grad and tensor is not output and summaries.count_non_finite(tensor):
                return max(self._registry.tensors.of(tensor).bad_since, NOWHERE)
        return otherwise

    def _aliased(self, name: str, source: torch.Tensor, view: torch.Tensor) -> None:
        notes = self._registry.tensors
        known = notes.by_id.get(id(source))
        alias = known.alias if known else None
        if not alias and source.requires_grad and internals.node_of(source) is None:
            alias = "values", notes.of(source)
        if view is not source and (known or alias or name == "data"):
            note = notes.of(view)
            note.alias, note.unchecked = alias, name == "data" or bool(known and known.unchecked)
            note.bad_since = known.bad_since if known else ABSENT

    def _touched(
        self,
        op: Operation,
        notes: list[TensorNote],
        written: list[torch.Tensor],
        outputs: list[torch.Tensor],
        site: Site,
        first: int,
    ) -> None:
        """An operation wrote in place, or had a gradient or a leaf's raw values among its inputs."""
        changes = self._changes
        for note in notes:
            source = note.ref()
            if not note.alias or note.alias[0] == "values" or op.name in ("data", "detach"):
                continue
            if any(source is tensor for tensor in written):
                continue
            leaf = note.alias[1]
            total = outputs[0] if op.name in _SUMS and outputs and leaf.index != ABSENT else None
            own = total is not None and not total.requires_grad and not self._registry.tensors.of(total).alias
            if total is not None and own and total.shape == source.shape:
                changes.collected(leaf, total, site.place, site.name)
            else:
                changes.grad_read(leaf, site.place)
        for tensor in written:
            note = self._registry.tensors.by_id.get(id(tensor)) or TensorNote(lambda: None)
            changes.wrote(tensor, first, site.place, note.unchecked)
            kind, leaf = note.alias or ("values", note)
            if kind == "grad":
                changes.grad_changed(leaf, op.name, site.place)
            elif kind == "values":
                changes.values_changed(leaf, site.place)

    def _got_grad(self, tensor: torch.Tensor, grad: torch.Tensor | None) -> None:
        registry = self._registry
        if not tensor.is_leaf:
            if grad is None and not tensor.retains_grad and registry.places.called_directly():
                self._changes.non_leaf("read", tensor)
        elif grad is not None:
            note, leaf = registry.tensors.of(grad), registry.tensors.of(tensor)
            note.alias = "grad", leaf
            if torch.is_grad_enabled() and not grad.requires_grad and registry.places.called_directly():
                note.cuts = self.cuts.gradient(registry.places.here(), ".grad", [])

    def _assigned(self, name: str, tensor: torch.Tensor) -> None:
        registry = self._registry
        if not tensor.is_leaf:
            return
        if name == "set grad":
            self._changes.grad_changed(registry.tensors.of(tensor), name, registry.places.here())
        elif name == "set data":
            self._changes.values_changed(registry.tensors.of(tensor), registry.places.here())
        elif tensor.requires_grad:
            registry.made(tensor).alias = None
