import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import explorer
from explorer.trace.model import ABSENT
from tests.support import plain, program, trace_of

STEPS = [torch.tanh, torch.t, torch.flatten, torch.relu_, lambda x: x[..., ::2], lambda x: x * x, torch.Tensor.double]


def values_of(trace, number=-1):
    event = trace.passes[number]
    nodes = trace.graphs[event.graph].nodes
    return [(node, None if index == ABSENT else event.tensors[index]) for node, index in zip(nodes, event.values)]


def constants_of(trace, number=-1):
    event = trace.passes[number]
    return [(c.name, event.tensors[index]) for c, index in zip(trace.graphs[event.graph].constants, event.constants)]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(STEPS), max_size=5), st.integers(1, 9), st.integers(1, 9))
def test_each_value_is_what_torch_computed(steps, rows, columns):
    leaf = torch.randn(rows, columns, generator=torch.Generator().manual_seed(0), requires_grad=True)
    with explorer.record() as recording:
        x = leaf + 1
        expected = {None: leaf.detach().clone(), x.grad_fn: x.detach().clone()}
        for step in steps:
            x = step(x + 0) if step is torch.relu_ else step(x)
            expected[x.grad_fn] = x.detach().clone()
        x.sum().backward()
    found = [(value.shape, value.values().tolist()) for _, value in values_of(recording.trace) if value]
    for tensor in expected.values():
        assert (tuple(tensor.shape), tensor.flatten().tolist()) in found


def test_a_leaf_has_the_value_of_each_pass():
    trace = trace_of("""
        w = torch.tensor(3.0, requires_grad=True)
        for _ in range(2):
            (w * w).backward()
            w.data -= 1
    """)
    assert [[value.values()[0] for _, value in values_of(trace, n)] for n in (0, 1)] == [[3, 9], [2, 4]]


@pytest.mark.parametrize("write", ["w.data += 5", "with torch.no_grad(): w += 5"])
def test_a_leaf_that_changed_after_the_forward_does_not_show_its_later_value(write):
    trace = trace_of(f"w = torch.tensor(3.0, requires_grad=True)\nloss = w + 1\n{write}\nloss.backward()")
    assert [value and value.values()[0] for _, value in values_of(trace)] == [None, 4]


def test_values_inside_a_call_are_seen_where_torch_kept_them():
    layer, x = nn.Linear(3, 2), torch.randn(2, 4, 3)
    with explorer.record() as recording:
        y = layer(x)
        y.sum().backward()
    found = {node.op: value for node, value in values_of(recording.trace)}
    assert found["TBackward0"].values().tolist() == layer.weight.t().flatten().tolist()
    assert found["AddmmBackward0"].values().tolist() == y.flatten().tolist()


def test_a_node_with_several_results_has_them_all_and_none_as_its_own():
    trace = trace_of("a, b = torch.arange(4.0, requires_grad=True).chunk(2)\n(a * b).sum().backward()")
    assert [node.op for node, value in values_of(trace) if value is None] == ["SplitBackward0"]
    [event] = trace.passes
    [results] = event.results
    assert trace.graphs[event.graph].nodes[results.node].op == "SplitBackward0"
    assert [event.tensors[index].values().tolist() for index in results.tensors] == [[0, 1], [2, 3]]


def test_a_large_graph_keeps_shapes_and_norms():
    x = torch.randn(50, requires_grad=True)
    with explorer.record() as recording:
        for _ in range(2):
            y = x
            for _ in range(500):
                y = y.sin()
            y.sum().backward()
    *_, (_, last), (_, loss) = values_of(recording.trace)
    assert (last.shape, last.data, last.norm) == ((50,), b"", pytest.approx(y.norm().item()))
    assert loss.values()[0] == y.sum().item()


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("F.cross_entropy(model(x), y)", ["x", "y"]),
        ("F.cross_entropy(model(x[1:]), y[1:] * 1)", ["x[1:]", "y[1:] * 1"]),
        ("nn.CrossEntropyLoss()(model(batch['x']), batch['y'])", ["batch['x']", "batch['y']"]),
        ("((model(x) - x) * x).sum()", ["x"]),
        ("(model(x * 2) + torch.ones(3)).sum()", ["", "torch.ones(3)"]),
    ],
)
def test_inputs_are_named_as_the_line_names_them(line, names):
    trace = trace_of(f"""
        from torch import nn
        import torch.nn.functional as F
        model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
        x, y = torch.randn(4, 3), torch.tensor([0, 2, 1, 1])
        batch = dict(x=x + 1, y=y + 0)
        {line}.backward()
    """)
    assert [name for name, _ in constants_of(trace)] == names


def test_an_input_is_not_called_by_another_lines_name_for_it():
    trace = trace_of("""
        def scaled(v, factor):
            return v * factor
        w, c = torch.ones(2, requires_grad=True), torch.rand(2)
        (scaled(w, c) + c / w + scaled(w, c)).sum().backward()
    """)
    graph = trace.graphs[0]
    users = {constant.name: [graph.nodes[user].op for user in constant.users] for constant in graph.constants}
    assert users == {"factor": ["MulBackward0", "MulBackward0"], "c": ["DivBackward0"]}


def test_an_input_has_the_value_that_each_use_saw():
    array, w = np.ones(2, np.float32), torch.ones(2, requires_grad=True)
    x = torch.from_numpy(array)
    with explorer.record() as recording:
        first = w + x
        array[0] = 5
        (first + x).sum().backward()
    assert [value.values().tolist() for _, value in constants_of(recording.trace)] == [[1, 1], [5, 1]]


def test_a_large_graph_keeps_no_lone_value_of_a_tensor_that_numpy_cannot_read():
    body = """
        h = w = torch.randn(4, 4, dtype=torch.bfloat16, requires_grad=True)
        for _ in range(450): h = h + 0
        h.sum().backward()
    """
    [event] = trace_of(body).passes
    last = event.tensors[event.values[-2]]
    assert last.data == b"" and last.norm == pytest.approx(plain(program(body))["h"].double().norm().item())
