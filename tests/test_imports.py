import ast
import re

import pytest
import torch

from tests.support import ROOT

MAY_IMPORT = {
    "trace": set(),
    "presets": {"trace", "analysis"},
    "recorder": {"trace", "torch"},
    "runners": {"trace", "recorder", "analysis", "torch"},
    "playground": {"analysis", "trace", "recorder", "runners", "torch"},
    "analysis": {"trace"},
    "derivatives": {"trace", "analysis"},
    "draw": {"trace", "analysis", "derivatives"},
}
PACKAGE = ROOT / "explorer"


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for parts in ((prefix + alias.name).split(".") for alias in node.names):
                if parts[0] in ("explorer", "torch", "streamlit"):
                    yield parts[parts[0] == "explorer"]


@pytest.mark.parametrize("path", sorted(PACKAGE.rglob("*.py")), ids=lambda path: str(path.relative_to(PACKAGE)))
def test_imports_run_one_way(path):
    layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
    used = set(imported(path)) - {layer}
    if layer in MAY_IMPORT:
        assert used <= MAY_IMPORT[layer]
    assert "streamlit" not in used or layer == "ui"
    assert "torch" not in used or layer in (
        "recorder",
        "runners",
        "playground",
        "api",
    )  # The API names torch.Tensor in an annotation.


def test_private_names_of_torch_are_all_in_one_package():
    owners = (torch, torch._C, torch.Tensor, torch.nn.Module(), torch.ones(1, requires_grad=True).exp().grad_fn)
    private = {name for owner in owners for name in dir(owner) if re.fullmatch(r"_[a-zA-Z]\w*", name)}
    found = []
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())) if "internals" not in path.parts else ():
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self" and node.attr in private:
                found.append((path.name, node.attr))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value in private:
                found.append((path.name, node.value))
    assert found == []
