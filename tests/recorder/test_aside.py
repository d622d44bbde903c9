import random

import numpy as np
import pytest
import torch

import explorer
from explorer.recorder.aside.seclusion import aside
from explorer.recorder.options import Options


def draws():
    return torch.rand(1).item(), random.random(), np.random.rand()


def seed():
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)


@pytest.mark.parametrize("every", [1, 3])
def test_extra_work_is_off_the_timeline_and_leaves_the_random_state(every):
    def run(extra):
        seed()
        with explorer.record(every=every) as recording:
            model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Dropout())
            for _ in range(12):
                model(torch.ones(3)).sum().backward()
                if extra:
                    with aside(recording._watcher.scene):
                        draws()
                        torch.autograd.grad(model(torch.ones(3)).sum(), model[0].bias)
        return recording.trace, draws()

    (plain, expected), (trace, found) = run(False), run(True)
    assert found == expected
    assert trace.pass_count == 12
    assert (trace.passes, trace.notices) == (plain.passes, plain.notices)


def test_the_flags_reach_another_process():
    assert Options(check=True, terms=True).flags()[-2:] == ["--check", "--terms"]
    assert not {"--check", "--terms"} & set(Options().flags())
    with pytest.raises(ValueError, match="check must be True or False"):
        explorer.record(check="yes")
