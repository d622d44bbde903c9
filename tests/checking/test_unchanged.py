"""With --check, a program computes, holds and prints just what it does under plain PyTorch."""

import pickle
import random
import warnings

import numpy as np
import pytest
import torch

import explorer
from tests.support import program, trace_of

PROGRAM = """
import collections, functools, itertools, logging, random, types
import numpy as np
from torch.utils.checkpoint import checkpoint
random.seed(0); np.random.seed(0)
model = nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.2))
extra = held = None
{setup}
class Custom(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, extra):
        global held
        ctx.save_for_backward(x)
        {forward}
        return x.sin()
    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        {backward}
        return g * x.cos(), None
def block(x):
    return Custom.apply(model(x), extra).tanh()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
losses = []
for step in range(2):
    optimizer.zero_grad()
    x = torch.randn(2, 3, requires_grad=True)
    {run}
    loss.backward()
    optimizer.step()
    losses.append(loss)
result = losses, [(p, p.grad) for p in model.parameters()], {kept}
"""


def case(outcome, setup="", forward="pass", backward="pass", kept="held", run="loss = block(x).sum()"):
    return outcome, PROGRAM.format(setup=setup, forward=forward, backward=backward, kept=kept, run=run)


GROUP = (
    "import torch.distributed as dist; dist.init_process_group('fake', store=dist.HashStore(), rank=0, world_size=2)"
)
CASES = {
    "a buffer as an argument": case("agrees", "extra = torch.zeros(3)", "extra.add_(x.mean(0))", kept="extra"),
    "a global count": case("agrees", "held = 0", "held += 1"),
    "a global list": case("agrees", "held = []", "held.append(x.sum().item())", "held.append(g.sum().item())"),
    "a stack for the backward": case("agrees", "held = collections.deque()", "held.append(x * 1)", "x = held.pop()"),
    "a class attribute": case("agrees", forward="Custom.n = getattr(Custom, 'n', 0) + 1", kept="Custom.n"),
    "a cache": case("agrees", "held = {}", "x = x + 0 * held.setdefault('ones', torch.ones_like(x))"),
    "a dict as an argument": case("agrees", "extra = {'n': 0}", "extra['n'] += 1", kept="extra"),
    "an object's slot": case(
        "agrees", "class Box: __slots__ = ('n',)\nextra = Box(); extra.n = 0", "extra.n += 1", kept="extra.n"
    ),
    "a closure in a helper": case(
        "agrees",
        "def counter():\n n = 0\n def count():\n  nonlocal n; n += 1; return n\n return count\ncount = counter()",
        "count()",
        kept="count()",
    ),
    "a module's rebound buffer": case(
        "agrees",
        "extra = nn.BatchNorm1d(3)",
        "extra.running_mean = extra.running_mean + x.mean(0)",
        kept="extra.running_mean",
    ),
    "a NumPy array": case("agrees", "held = np.zeros(1)", "held[0] += 1"),
    "a tensor through NumPy": case("agrees", "held = torch.zeros(1)", "held.numpy()[0] += 1"),
    "a tensor's .data": case("agrees", "held = torch.zeros(3)", "held.data = held.data + x.mean(0)"),
    "a .grad set by hand": case(
        "agrees",
        "held = torch.zeros(3); held.grad = torch.zeros(3)",
        backward="held.grad = held.grad + 1",
        kept="held.grad",
    ),
    "printing": case("agrees", forward="print('forward'); logging.warning('logged')", backward="print(g.sum())"),
    "a gradient edited in place": case("agrees", backward="return g.mul_(x.cos()), None"),
    "autocast": case("agrees", run="with torch.autocast('cpu'): loss = block(x).float().sum()"),
    "a checkpoint": case("agrees", run="loss = checkpoint(block, x, use_reentrant=False).sum()"),
    "a reentrant checkpoint": case("agrees", run="loss = checkpoint(block, x, use_reentrant=True).sum()"),
    "a second derivative": case(
        "agrees", run="loss = torch.autograd.grad(block(x).sum(), x, create_graph=True)[0].square().sum()"
    ),
    "a count of operations": case(
        "agrees",
        "from torch.utils.flop_counter import FlopCounterMode; held = []",
        "x = x @ torch.eye(3).to(x)",
        run="with FlopCounterMode(display=False) as c: loss = block(x).sum(); held.append(c.get_total_flops())",
    ),
    "a compiled helper": case("agrees", "fused = torch.compile(lambda x: x + 0, backend='eager')", "x = fused(x)"),
    "an iterator named like a method": case("agrees", "sin = iter(())"),
    "a global buffer": case("writes", "held = torch.zeros(3)", "held.add_(x.mean(0))", kept="held, held._version"),
    "a list of buffers": case("writes", "extra = [torch.zeros(3)]", backward="extra[0] += g.sum(0)", kept="extra"),
    "batch statistics": case(
        "writes",
        "held = torch.zeros(3), torch.ones(3)",
        "F.batch_norm(x, *held, training=True)",
    ),
    "a swallowed refusal": case(
        "writes", "held = torch.zeros(3)", "try: held.add_(1)\n        except Exception: pass"
    ),
    "a pass over the model": case(
        "nested-pass", backward="with torch.enable_grad(): model[0](x.detach()).sum().backward()"
    ),
    "an iterator": case("state", "held = itertools.count()", "next(held)", kept="next(held)"),
    "a remembered draw": case("state", "draw = functools.cache(lambda: torch.rand(1))", "draw()", kept="draw()"),
    "a file": case(
        "outside", forward="with open('log.txt', 'a') as log: log.write('x')", kept="Path('log.txt').read_text()",
        setup="from pathlib import Path; Path('log.txt').write_text('')",
    ),
    "torch's generator": case("random", forward="held = torch.rand(1)"),
    "Python's generator": case("random", backward="random.random()"),
    "its own generator": case("random", "extra = np.random.default_rng(0)", "held = extra.random()"),
    "its own torch generator": case("random", "extra = torch.Generator()", "held = torch.rand(1, generator=extra)"),
    "a collective": case(
        "collective",
        "import torch.testing._internal.distributed.fake_pg\n" + GROUP,
        backward="dist.all_reduce(g.clone())",
        kept="dist.destroy_process_group()",
    ),
    "a graph break": case(
        "agrees", "", "print(end='')", run="loss = torch.compile(block, backend='eager')(x).sum()"
    ),
}  # fmt: skip


def plain(value):
    if isinstance(value, torch.Tensor):
        return str(value.dtype), value.tolist()
    if isinstance(value, dict):
        return plain(list(value.items()))
    return [plain(item) for item in value] if isinstance(value, list | tuple) else repr(value)


def test_a_warning_that_was_shown_is_not_shown_again():
    _, body = case("agrees", run="warnings.warn('once'); loss = block(x).sum()", setup="import warnings")
    with warnings.catch_warnings(record=True, action="default") as shown:
        trace_of(body, check=True)
    assert [str(warning.message) for warning in shown].count("once") == 1


@pytest.mark.parametrize("name", CASES)
def test_the_program_cannot_tell(name, tmp_path, monkeypatch, capsys, caplog):
    outcome, body = CASES[name]
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "train.py"
    path.write_text(program(body))

    def run():
        caplog.clear()
        namespace = {"__name__": "__main__"}
        exec(compile(path.read_text(), str(path), "exec"), namespace)
        states = torch.get_rng_state().tolist(), random.getstate(), pickle.dumps(np.random.get_state())
        return plain(namespace["result"]), capsys.readouterr().out, caplog.messages.count("logged"), states

    expected = run()
    with explorer.record(check=True) as recording:
        found = run()
    assert found == expected
    assert [row.outcome for row in recording.trace.custom_backwards] == [outcome]
    assert recording.trace.pass_count == (4 if "create_graph" in body else 2)
