"""Every private name of PyTorch that the recorder leans on. A test keeps them out of all other files."""

# ruff: noqa: F403
from explorer.recorder.internals.compiler import *
from explorer.recorder.internals.kinds import *
from explorer.recorder.internals.modes import *
from explorer.recorder.internals.nodes import *
from explorer.recorder.internals.patch_points import *
from explorer.recorder.internals.saved import *
from explorer.recorder.internals.tensors import *
from explorer.recorder.internals.training import *
