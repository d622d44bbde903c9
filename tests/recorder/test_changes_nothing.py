import gc
import inspect
import json
import math
import pickle
import runpy
import sys
import threading
import weakref

import pytest
import torch
from torch import nn

import explorer
from explorer.recorder.probes.reductions import Reductions
from explorer.trace import file as trace_file
from tests.support import CASES, command, gradient, plain, preset_trace, program, trace_of, values

pytestmark = pytest.mark.filterwarnings("ignore")


def outcome(path, capsys, monkeypatch):
    """The bytes of every parameter and gradient, with the output, the error and the random state."""
    made, error, original = [], None, nn.Module.register_parameter

    def register(module, name, parameter):
        made.append(parameter)
        original(module, name, parameter)

    with monkeypatch.context() as patch:
        patch.setattr(nn.Module, "register_parameter", register)
        try:
            made += runpy.run_path(str(path), run_name="__main__").values()
        except Exception as raised:
            error = repr(raised)
    tensors = [value for value in made if isinstance(value, torch.Tensor)]
    tensors += [tensor.grad for tensor in tensors if tensor.is_leaf and tensor.grad is not None]
    content = [tensor.detach().to_dense().double().numpy().tobytes() for tensor in tensors]
    return content, error, capsys.readouterr().out, torch.get_rng_state().tolist()


@pytest.mark.parametrize("name", json.loads((CASES / "expected.json").read_text()))
def test_results_are_bit_identical(name, capsys, monkeypatch):
    expected = outcome(CASES / name, capsys, monkeypatch)
    with explorer.record() as recording:
        assert outcome(CASES / name, capsys, monkeypatch) == expected
    assert not [notice for notice in recording.trace.notices if "could not" in notice]


def test_the_fused_inference_path_still_runs():
    torch.manual_seed(0)
    layer, x = nn.TransformerEncoderLayer(32, 4, batch_first=True).eval(), torch.randn(4, 9, 32)
    with torch.no_grad():
        expected = layer(x)
        with explorer.record():
            assert torch.equal(layer(x), expected)


def test_a_checkpoint_runs_its_forward_no_more_often():
    calls = []
    x = torch.ones(3, requires_grad=True)
    with explorer.record():
        torch.utils.checkpoint.checkpoint(
            lambda t: calls.append(1) or t.sin().sin(), x, use_reentrant=False
        ).sum().backward()
    assert len(calls) == 2


def test_graphs_and_locals_are_not_kept_alive():
    gc.disable()
    try:
        with explorer.record():
            x = torch.ones(3, requires_grad=True)
            constant = torch.ones(3)
            y = (x * constant).sum()
            y.backward(retain_graph=True)
            saved, leaf = weakref.ref(constant.untyped_storage()), weakref.ref(x)
            del constant, y, x
            assert saved() is None and leaf() is None
    finally:
        gc.enable()


def test_a_function_that_is_defined_for_each_call_keeps_nothing_alive():
    def masked(x, mask):
        class Masked(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * mask)
            backward = staticmethod(lambda ctx, grad: grad * mask)

        return Masked.apply(x), weakref.ref(mask)

    with explorer.record():
        result, mask = masked(torch.ones(3, requires_grad=True), torch.ones(3))
        result.sum().backward()
        del result
        gc.collect()
        gc.collect()  # The first frees the node, which holds its class.
        assert mask() is None


def patched_things():
    owners = (nn.Module, nn.Parameter, torch.optim.Optimizer, *torch.autograd.Function.__mro__[:2])
    hooks = sys.modules["torch.optim.optimizer"]._global_optimizer_pre_hooks
    single = torch.autograd._engine_run_backward, torch.utils.swap_tensors, torch._C._len_torch_function_stack()
    return [dict(vars(owner)) for owner in owners], single, dict(hooks), sys.gettrace()


def test_an_exception_restores_everything_and_keeps_the_trace():
    before, x = patched_things(), torch.ones(2, requires_grad=True)
    with pytest.raises(ZeroDivisionError), explorer.record() as recording:
        x.sum().backward()
        _ = 1 / 0
    assert patched_things() == before
    assert (recording.trace.pass_count, recording.trace.error.type) == (1, "ZeroDivisionError")


def test_tensors_can_still_be_swapped():
    with explorer.record():
        one, other = nn.Parameter(torch.ones(2)), nn.Parameter(torch.zeros(2))
        torch.utils.swap_tensors(one, other)
    assert one.tolist() == [0, 0]


def test_a_default_device_can_be_set_and_cleared_inside(monkeypatch):
    monkeypatch.setattr(torch, "_GLOBAL_DEVICE_CONTEXT", threading.local())  # Clearing breaks it in torch 2.8.
    with explorer.record() as recording:
        torch.set_default_device("cpu")
        torch.ones(2, requires_grad=True).sum().backward()
        torch.set_default_device(None)
    assert torch._C._len_torch_function_stack() == 0 and recording.trace.pass_count == 1


@pytest.mark.parametrize("every", [1, 3])
@pytest.mark.parametrize("default", [None, "cpu"])
def test_a_device_block_with_a_training_step_in_it_ends(monkeypatch, every, default):
    monkeypatch.setattr(torch, "_GLOBAL_DEVICE_CONTEXT", threading.local())
    model, x = nn.Linear(4, 1), torch.ones(2, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with explorer.record(every=every) as recording:
        torch.set_default_device(default)
        for _ in range(9):
            with torch.device("meta"):
                optimizer.zero_grad()
                model(x).sum().backward()
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                assert torch.ones(1).is_meta
            assert torch.ones(1).is_cpu
        if default:
            torch.set_default_device(None)
    assert torch._C._len_torch_function_stack() == 0 and len(recording.trace.steps) == 9


@pytest.mark.parametrize(
    ("start_at", "make", "use"),
    [
        (1, "for _ in range(80_000): y = y + 1", "y.sum().backward()"),
        (2, "for _ in range(80_000): y = y + 1", "y.sum().backward()"),
        (1, "for _ in range(80_000): y = y + 1", "pass"),
        (1, "y = nn.RNN(1, 1)(y.expand(30_000, 1))[1]", "y.detach()"),
    ],
)
def test_a_deep_graph_is_freed_without_a_crash(tmp_path, start_at, make, use):
    source = f"y = torch.ones(1, requires_grad=True)\n{make}\n{use}\ndel y\nprint('freed')"
    (tmp_path / "deep.py").write_text(program(source))
    done = command("record", "deep.py", "--start-at", start_at, "-o", "deep.gradtrace", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "freed\n")


def test_nesting_is_refused():
    with explorer.record(), pytest.raises(RuntimeError, match="nested"), explorer.record():
        pass


def test_the_same_run_gives_the_same_file_also_from_many_threads():
    expected = {seed: trace_file.encode(preset_trace("linear", seed=seed)) for seed in range(6)}
    got = {}
    threads = [
        threading.Thread(target=lambda s=s: got.update({s: trace_file.encode(preset_trace("linear", seed=s))}))
        for s in expected
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert got == expected and len(set(expected.values())) == 6


def test_a_missing_internal_is_named():
    from explorer.recorder.internals.lookup import find

    with pytest.raises(ImportError, match="needs torch._C._no_such_thing"):
        find("_C._no_such_thing")


ODD_PROGRAMS = {
    "torchscript": "idle = torch.jit.script(nn.Linear(1, 1)); out = torch.jit.trace(model, x)(x)",
    "ctx.name": """
class Named(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: setattr(ctx, "name", "mine") or x * 2)
    backward = staticmethod(lambda ctx, g: g * 2)
out = Named.apply(model(x))""",
    "freed storage": """
hidden = model(x); copy = hidden.detach().clone(); out = hidden.sin(); size = hidden.untyped_storage().nbytes()
hidden.untyped_storage().resize_(0)
def gather(_): hidden.untyped_storage().resize_(size); hidden.data.copy_(copy)
out.register_hook(gather)""",
    "a write to a view": "table = nn.Embedding(3, 3, padding_idx=0); out = model(table(torch.tensor([0, 1])))",
    "step(model)": """
class Odd(torch.optim.SGD):
    def step(self, net): return list(net.parameters())
Odd(model.parameters()).step(model); out = model(x)""",
    "gradcheck": "assert torch.autograd.gradcheck(torch.sin, x.double().requires_grad_()); out = model(x)",
}


@pytest.mark.parametrize("name", ODD_PROGRAMS)
def test_odd_programs(name):
    body = f"model, x = nn.Linear(3, 2), torch.randn(3)\n{ODD_PROGRAMS[name]}\nout.sum().backward()"
    trace, expected = trace_of(body), plain(program(body))["model"].weight.grad
    assert trace.error is None and explorer.diagnose(trace) == []
    assert values(gradient(trace, "model.weight").after).tolist() == expected.tolist()


@pytest.mark.parametrize("call", ["locals()", "vars()"])
def test_the_programs_own_locals_are_left_alone(call):
    trace = trace_of(f"""
        def train(lr):
            config = {call}
            w = torch.ones(2, requires_grad=True)
            (w * w).sum().backward()
            assert config == {{"lr": lr}}
        train(0.1)
    """)
    assert [leaf.name for leaf in trace.leaves] == ["w"]


@pytest.mark.parametrize("how", ["forward", "__call__"])
def test_attention_layers_give_the_same_however_they_are_called(how):
    torch.manual_seed(0)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2).eval()
    attention = nn.MultiheadAttention(16, 2, batch_first=True).eval()
    x, padding = torch.randn(2, 5, 16), torch.tensor([[0, 0, 0, 1, 1], [0] * 5]).bool()

    @torch.no_grad()
    def run():
        return getattr(encoder, how)(x, src_key_padding_mask=padding), getattr(attention, how)(x, x, x)[0]

    expected = run()
    with explorer.record():
        assert all(map(torch.equal, run(), expected))


@pytest.mark.parametrize("compiler", [torch.jit.script, lambda m: torch.compile(m, backend="eager", fullgraph=True)])
def test_attention_layers_still_compile(compiler):
    layer, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.randn(2, 5, 16)
    with torch.no_grad():
        with explorer.record():
            got = compiler(layer)(x)
        torch.testing.assert_close(got, layer(x))


@pytest.mark.parametrize("name", ["clip_grad_norm_", "clip_grads_with_norm_", "get_total_norm"])
def test_clipping_functions_can_still_be_pickled(name):
    with explorer.record():
        function = getattr(nn.utils, name)
        assert pickle.loads(pickle.dumps(function)) is function


def test_a_modules_call_can_still_be_pickled():
    with explorer.record():
        pickled = pickle.dumps(nn.Module.__call__)
    assert pickle.loads(pickled) is nn.Module.__call__


def test_a_replay_of_a_cuda_graph_runs_and_gets_a_notice(monkeypatch):
    replayed = []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replayed.append(graph))
    with explorer.record() as recording:
        torch.cuda.CUDAGraph.replay("captured earlier")
    (notice,) = recording.trace.notices
    assert replayed == ["captured earlier"] and "does not see the graph's replays" in notice


def test_wrapped_functions_keep_their_signatures():
    def signatures():
        wrapped = [torch.utils.swap_tensors, nn.Parameter.__new__, torch.optim.Optimizer.add_param_group]
        wrapped += [torch.Tensor.backward, torch.multiprocessing.start_processes, nn.Module.__call__]
        return [inspect.signature(function) for function in wrapped]

    expected = signatures()
    with explorer.record(every=2):
        assert signatures() == expected
        one, other = nn.Parameter(data=torch.ones(2)), nn.Parameter(torch.zeros(2))
        torch.utils.swap_tensors(t1=one, t2=other)
    assert one.tolist() == [0, 0]


@pytest.mark.parametrize(
    "work",
    ["buffer[7] = row", "buffer[7].copy_(row)", "buffer.index_copy_(0, torch.tensor([7]), row[None])"]
    + ["torch.as_tensor(array)[:8] * 2", "torch.from_numpy(array)[torch.tensor([1, 2])]", "buffer.to('cpu')[3]"],
)
def test_touching_one_row_reads_one_row(work):
    buffer = torch.zeros(100_000, 8)
    names = {"torch": torch, "buffer": buffer, "row": torch.ones(8), "array": buffer.numpy()}
    with torch.profiler.profile(record_shapes=True) as profile, explorer.record():
        exec(work, names)
    reductions = [event for event in profile.events() if event.name in ("aten::sum", "aten::linalg_vector_norm")]
    assert max((math.prod(event.input_shapes[0]) for event in reductions), default=0) <= 64


def test_an_error_in_a_probe_costs_one_fact_and_is_told(monkeypatch):
    monkeypatch.setattr(Reductions, "pass_facts", lambda *_: 1 / 0)
    body = "w = torch.ones(4, requires_grad=True)\nw.sum().backward()"
    trace_of(body, raises="ZeroDivisionError")
    monkeypatch.delenv("AUTOGRAD_EXPLORER_RAISE")
    trace = trace_of(body)
    assert (gradient(trace, "w").added.norm, trace.passes[0].loss) == (2, None)
    assert "could not follow part of this program (ZeroDivisionError" in trace.notices[0]


def test_a_reentrant_checkpoints_graph_is_not_kept_alive():
    trace = trace_of("""
        import gc; gc.disable()
        model = nn.Linear(2, 2); opt = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(6):
            x = torch.ones(2, requires_grad=True)
            opt.zero_grad(); torch.utils.checkpoint.checkpoint(model, x, use_reentrant=True).sum().backward(); opt.step()
        gc.enable()
    """)
    assert [event.alive for event in trace.passes] == [0] * 6
