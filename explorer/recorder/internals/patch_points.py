"""The functions that the recorder replaces while it runs."""

import sys

import torch
import torch.multiprocessing
import torch.utils.data

from explorer.recorder.internals.lookup import patch_point

ENGINE = patch_point("autograd", "_engine_run_backward")  # backward() and grad() both end here.
# Before torch 2.14, Function.apply is Python that calls super(): patching there also catches `f = MyFunction.apply`.
_calls_super = isinstance(vars(torch.autograd.Function).get("apply"), classmethod)
FUNCTION_APPLY = patch_point(f"autograd.function.{'_SingleLevelFunction' if _calls_super else 'Function'}", "apply")
TOTAL_NORM = patch_point("nn.utils.clip_grad", "_get_total_norm")
CLIP_BY_NORM = patch_point("nn.utils.clip_grad", "_clip_grads_with_norm_")  # The two halves of clip_grad_norm_.
NEXT_BATCH = patch_point("utils.data.dataloader._BaseDataLoaderIter", "__next__")
SPAWN_MODULE = sys.modules["torch.multiprocessing.spawn"]  # As an attribute, the function of that name hides it.
