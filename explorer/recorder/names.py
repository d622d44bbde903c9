"""Names leaves and modules after the variables that hold them."""

from collections.abc import Iterable
from dataclasses import dataclass
from types import FrameType
from typing import TypeGuard

import torch
from torch import nn

from explorer.recorder import internals
from explorer.recorder.calls import Call, KnownModule
from explorer.recorder.tags import Tags
from explorer.recorder.variables import reachable, variables
from explorer.trace.model import ABSENT, NOWHERE, LeafId, PlaceId


@dataclass(slots=True, eq=False)
class KnownLeaf:
    identity: int
    index: LeafId = ABSENT
    place: PlaceId = NOWHERE
    born: int = 0
    temporary: bool = False  # Made inside a pass, as a reentrant checkpoint's inputs are.
    first_name: str = ""  # After the line that made it, in case no variable is found to hold it.
    held: bool = True
    name: str = ""
    owner: str = ""
    registered: bool = False


class Names:
    def __init__(self, leaves: Tags[KnownLeaf], modules: Tags[KnownModule]) -> None:
        self.leaves = leaves
        self.modules = modules

    def leaf(self, tensor: torch.Tensor) -> KnownLeaf:
        if tag := self.leaves.by_id.get(id(tensor)):
            return tag.value
        known = KnownLeaf(id(tensor))
        self.leaves.set(tensor, known)
        return known

    def module(self, module: nn.Module) -> KnownModule:
        known = self.modules.get(module)
        if known is None:
            known = KnownModule(id(module))
            self.modules.set(module, known)
        return known

    def module_of(self, known: KnownModule) -> nn.Module | None:
        return self.modules.bearer(known.identity, known)

    def name_everything(self, frames: Iterable[FrameType]) -> None:
        """Give a name to whatever has none. The largest module's names win, then those of the outermost variables."""
        found = list(reachable(variables(reversed(list(frames)))))
        roots = [(name, internals.without_wrappers(value)) for name, value in found if isinstance(value, nn.Module)]
        fresh = [(name, root) for name, root in roots if not self.module(root).name]
        for name, root in sorted(fresh, key=lambda item: -len(list(item[1].modules()))):
            self._name_module(name, root)
        for _, root in roots:  # Again for those already named: they may have gained parameters.
            self._name_module(self.module(root).name, root)
        leaves = [(name, self.leaf(value)) for name, value in found if _is_leaf(value)]
        in_variables = {known for name, known in leaves if "[" not in name}
        # A list whose other members have no variable outranks the loop variable that is left on one of them.
        lists = tuple({name.partition("[")[0] + "[" for name, known in leaves if known not in in_variables})
        for name, known in sorted(leaves, key=lambda leaf: not leaf[0].startswith(lists)):
            known.name = known.name or name

    def name_model(self, model: nn.Module) -> None:
        """After its class, unless a variable holds it."""
        inner = internals.without_wrappers(model)
        self._name_module(self.module(inner).name or type(inner).__name__, inner)

    def name_after_classes(self, calls: list[Call]) -> None:
        """For modules that no variable holds."""
        for call in sorted(calls, key=lambda call: call.depth):
            if not call.module.name and (module := self.module_of(call.module)) is not None:
                inner = internals.without_wrappers(module)
                name = self.module(inner).name or type(inner).__name__
                self._name_module(name, inner)
                call.module.name = name

    def _name_module(self, root_name: str, root: nn.Module, holder: str | None = None) -> None:
        """`holder` is the module that keeps `root` without having registered it."""
        owner = holder or root_name
        for path, module in root.named_modules(prefix=root_name):
            path = path.replace("._orig_mod", "")
            for name, parameter in module.named_parameters(prefix=path, recurse=False):
                known = self.leaf(parameter)
                if not known.owner:
                    known.name = name
                    known.owner = owner
                    known.registered = holder is None
            if not self.module(module).name:
                self.module(module).name = path
                self._name_unregistered(module, path, owner)

    def _name_unregistered(self, module: nn.Module, path: str, owner: str) -> None:
        attributes = [(f"{path}.{key}", value) for key, value in vars(module).items() if not key.startswith("_")]
        for name, value in reachable(attributes, depth=4, into_objects=False):
            if isinstance(value, nn.Module) and not self.module(value).name:
                self._name_module(name, value, holder=owner)
            elif _is_leaf(value) and not (known := self.leaf(value)).name:
                known.name = name
                known.owner = owner


def _is_leaf(value: object) -> TypeGuard[torch.Tensor]:
    return isinstance(value, torch.Tensor) and value.requires_grad and internals.is_leaf(value)
