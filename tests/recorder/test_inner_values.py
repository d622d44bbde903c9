import time
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import explorer
from explorer.presets import PRESETS
from explorer.recorder.aside.seclusion import warnings_ignored
from explorer.recorder.probes import inner_values
from explorer.trace.collector import collector_paused
from explorer.trace.model import ABSENT
from tests.support import preset_trace, trace_of


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def recorded(forward):
    with explorer.record() as recording:
        forward().sum().backward()
    return recording.trace


def values_of(trace, op):
    event = trace.passes[-1]
    ids = [index for node, index in zip(trace.graphs[event.graph].nodes, event.values) if node.op == op]
    return [None if index == ABSENT else event.tensors[index].values().tolist() for index in ids]


def blanks(trace, number=-1):
    event = trace.passes[number]
    several = {results.node for results in event.results}
    nodes = enumerate(trace.graphs[event.graph].nodes)
    return [node.op for index, node in nodes if event.values[index] == ABSENT and index not in several]


def flat(*tensors):
    return [tensor.flatten().tolist() for tensor in tensors]


@pytest.mark.parametrize("key", PRESETS)
def test_every_node_of_a_preset_has_its_value(key):
    trace = preset_trace(key)
    assert [op for number in range(len(trace.passes)) for op in blanks(trace, number)] == []


def test_the_product_inside_a_cosine():
    a, b = leaf(3, 4), leaf(3, 4)
    trace = recorded(lambda: F.cosine_similarity(a, b))
    assert values_of(trace, "MulBackward0") == flat(F.normalize(a) * F.normalize(b))


def test_nodes_of_one_kind_and_shape_each_get_their_own():
    a, b = leaf(2, 1, 3, 3), leaf(1, 2, 3, 3)
    trace = recorded(lambda: a @ b)
    assert values_of(trace, "ExpandBackward0") == flat(a.expand(2, 2, 3, 3), b.expand(2, 2, 3, 3))


def test_a_value_is_the_one_from_before_a_later_write():
    cell, x, state = nn.GRUCell(2, 3), leaf(4, 2), leaf(4, 3)
    trace = recorded(lambda: cell(x, state))
    of_input, of_state = F.linear(x, cell.weight_ih, cell.bias_ih), F.linear(state, cell.weight_hh, cell.bias_hh)
    reset = (of_input + of_state)[:, :3].sigmoid()
    assert values_of(trace, "AddmmBackward0") == flat(of_input, of_state)
    assert values_of(trace, "MulBackward0")[0] == pytest.approx(flat(of_state[:, 6:] * reset)[0])
    assert blanks(trace) == []


def test_second_order_nodes():
    x, weights = leaf(2, 3), leaf(2)
    trace = recorded(lambda: torch.autograd.grad(x.mean(1), x, weights * 2, create_graph=True)[0])
    assert values_of(trace, "ExpandBackward0") == flat((weights * 2)[:, None].expand(2, 3))


def test_casts_under_autocast():
    layer, x = nn.Linear(3, 2), torch.randn(4, 3)
    with torch.autocast("cpu"):
        trace = recorded(lambda: layer(x))
    assert sorted(values_of(trace, "ToCopyBackward0")) == sorted(flat(layer.weight.bfloat16(), layer.bias.bfloat16()))


def test_dropout_inside_a_call_is_the_one_that_ran_and_draws_nothing_more():
    def attend():
        torch.manual_seed(1)
        return attention(x, x, x, average_attn_weights=False)

    attention, x = nn.MultiheadAttention(4, 2, dropout=0.5), leaf(3, 1, 4)
    _, dropped = attend()
    state = torch.get_rng_state()
    trace = recorded(lambda: attend()[0])
    assert torch.equal(torch.get_rng_state(), state)
    assert flat(dropped)[0] in values_of(trace, "MulBackward0")
    assert blanks(trace) == []


def test_statistics_are_updated_once():
    plain, watched, x = *(nn.InstanceNorm1d(3, track_running_stats=True) for _ in range(2)), leaf(4, 3, 5)
    plain(x)
    recorded(lambda: watched(x))
    assert torch.equal(watched.running_mean, plain.running_mean)


def test_a_warning_is_given_once():
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        trace = recorded(lambda: F.l1_loss(leaf(3, 1), torch.ones(3)))
    assert len(given) == 1 and blanks(trace) == []


@pytest.mark.parametrize("reentrant", [False, True])
def test_inside_a_checkpoint(reentrant):
    x = leaf(3)
    trace = recorded(lambda: checkpoint(lambda x: F.l1_loss(x, x * 3), x, use_reentrant=reentrant))
    assert values_of(trace, "AbsBackward0") == flat((x - x * 3).abs())


def test_the_programs_own_code_is_never_run_again():
    calls = []

    def distance(a, b):
        calls.append("distance")
        return (a - b).abs().sum(1)

    @torch.overrides.wrap_torch_function(lambda x: (x,))
    def own(x):
        calls.append("own")
        return (x + 1 + 2).neg()

    def forward():
        with torch.autograd.graph.saved_tensors_hooks(lambda t: calls.append("pack") or t.detach(), lambda t: t):
            loss = F.l1_loss(own(leaf(3)), leaf(3))
        return loss + F.triplet_margin_with_distance_loss(*leaf(3, 2, 2), distance_function=distance)

    forward()
    expected, calls[:] = calls[:], []
    recorded(forward)
    assert calls == expected


def test_a_repeat_that_gives_another_result_is_not_believed(monkeypatch):
    real, calls = torch._C._nn.l1_loss, []

    def drifting(x, *rest):
        calls.append(x)
        return real(x + len(calls), *rest)

    monkeypatch.setattr(torch._C._nn, "l1_loss", drifting)
    trace = recorded(lambda: F.l1_loss(leaf(3), torch.ones(3)))
    assert len(calls) == 2 and values_of(trace, "AbsBackward0") == [None]


def test_a_long_run_stops_repeating(monkeypatch):
    monkeypatch.setattr(inner_values, "MOST_REPEATS", 2)
    trace = trace_of("x = torch.rand(3, requires_grad=True)\nfor _ in range(3): F.l1_loss(x, x * 2).backward()")
    assert [blanks(trace, number) for number in range(3)] == [[], [], ["AbsBackward0"]]


def test_a_backward_of_the_programs_behind_a_write_to_a_view_runs_once():
    calls = []

    class Rounded(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.round_()

        @staticmethod
        def backward(ctx, gradient):
            calls.append(gradient)
            return gradient * 2

    def forward():
        x = leaf(3)
        y = x * 1
        Rounded.apply(y[:2])
        return torch.autograd.grad(y.pow(3).sum(), x, create_graph=True)[0]

    forward().sum().backward()
    expected = len(calls)
    recorded(forward)
    assert len(calls) == 2 * expected


def test_the_numbers_that_order_the_backward_pass_are_not_used_up():
    def distance():
        before = leaf(1).neg().grad_fn._sequence_nr()
        return F.l1_loss(leaf(3), leaf(3)).grad_fn._sequence_nr() - before

    expected = distance()
    with explorer.record():
        assert distance() == expected


def test_a_kernels_results_that_take_no_gradient_are_passed_over():
    matrix = leaf(2, 2)
    factors, pivots = torch.linalg.lu_factor(matrix.detach())
    _, lower, upper = torch.lu_unpack(factors, pivots)
    trace = recorded(
        lambda: torch.autograd.grad(torch.linalg.lu_factor(matrix).LU.square().sum(), matrix, create_graph=True)[0]
    )
    event = trace.passes[-1]
    [results] = [each for each in event.results if trace.graphs[event.graph].nodes[each.node].op == "LuUnpackBackward0"]
    assert [event.tensors[index].values().tolist() for index in results.tensors] == flat(lower, upper)


def test_another_threads_warning_is_not_lost():
    with pytest.warns(UserWarning, match="elsewhere"), warnings_ignored(), ThreadPoolExecutor(1) as thread:
        thread.submit(warnings.warn, "elsewhere").result()


def test_a_write_to_a_view_gives_its_base_a_value():
    trace = trace_of("y = torch.tensor([1.0, 2, 3], requires_grad=True) * 2\ny[1].mul_(3)\ny.sum().backward()")
    assert values_of(trace, "CopySlices") == [[2, 12, 6]]


def test_a_function_with_a_result_that_is_no_tensor_keeps_the_others():
    class Parts(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x + 1, None, x * 2

        @staticmethod
        def backward(ctx, first, _, second):
            return first + 2 * second

    x = leaf(2)
    [event] = recorded(lambda: torch.mul(*Parts.apply(x)[::2])).passes
    first, nothing, second = event.results[0].tensors
    assert nothing == ABSENT
    assert [event.tensors[index].values().tolist() for index in (first, second)] == flat(x + 1, x * 2)


def test_a_loop_is_repeated_only_at_the_start_of_each_pass():
    trace = trace_of("""
        x = torch.rand(3, requires_grad=True)
        for _ in range(2):
            sum(F.l1_loss(x, x * 2) for _ in range(10)).backward()
    """)
    assert [blanks(trace, number) for number in range(2)] == [["AbsBackward0"] * (10 - inner_values.MOST_ALIKE)] * 2


def test_a_batched_product_needs_no_repeat(monkeypatch):
    monkeypatch.setattr(inner_values, "results_inside", pytest.fail)
    a, b = leaf(2, 3, 4), leaf(2, 4, 3)
    trace = recorded(lambda: a @ b)
    assert values_of(trace, "BmmBackward0") == flat(a @ b)
    assert values_of(trace, "ExpandBackward0") == flat(a, b)


def test_a_refused_repeat_keeps_nothing_alive():
    layer = nn.InstanceNorm1d(3, affine=True, track_running_stats=True)
    with collector_paused(), explorer.record():
        output = weakref.ref(layer(leaf(4, 3, 5)))
        deadline = time.monotonic() + 10  # The repeat's thread may still be on its way out.
        while output() is not None and time.monotonic() < deadline:
            time.sleep(0.01)
        assert output() is None
