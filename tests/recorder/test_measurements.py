import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import explorer
from explorer.analysis.flow import Flow
from explorer.recorder import backlog, host
from explorer.trace import sampling
from explorer.trace.model import Change
from tests.support import gradient, plain, program, summarize, trace_of, values

FORMS = ["{} + {}", "{} * {}", "{} @ {}", "{}.tanh() - {}.t()", "{}.sigmoid() / ({} ** 2 + 1)", "{}.sum(0) * {}"]
STEPS = st.lists(st.tuples(st.sampled_from(FORMS), st.integers(0, 99), st.integers(0, 99)), min_size=1, max_size=8)


def random_program(steps, retain):
    lines = [f"v{i} = (0.5 * torch.randn(3, 3)).requires_grad_()" for i in range(2)]
    for index, (form, a, b) in enumerate(steps, start=2):
        lines.append(
            f"v{index} = {form.format(f'v{a % index}', f'v{b % index}')}" + (f"; v{index}.retain_grad()" * retain)
        )
    return "\n".join([*lines, f"loss = v{len(steps) + 1}.sum() + (v0 * v1).sum()", "loss.backward()"])


@given(STEPS)
def test_every_gradient_is_the_one_that_pytorch_computes(steps):
    oracle, trace = plain(program(random_program(steps, True))), trace_of(random_program(steps, False))
    flow = Flow(trace, trace.passes[0])
    named = {
        node.name or trace.leaves[node.leaf].name: i for i, node in enumerate(flow.nodes) if node.name or node.leaf >= 0
    }
    assert set(named) - {"loss"} == {name for name, v in oracle.items() if name[0] == "v" and v.grad is not None}
    for name in set(named) - {"loss"}:
        expected = oracle[name].grad.numpy()
        assert np.array_equal(values(flow.incoming(named[name])[0]), expected)
        shares = [values(flow.sent(parent, slot)) for parent, slot in flow.parents[named[name]]]
        np.testing.assert_allclose(sum(shares), expected, atol=1e-5 * max(1, abs(expected).max()))
        assert all(flow.fired[parent] < flow.fired[named[name]] for parent, _ in flow.parents[named[name]])


@pytest.mark.parametrize("size", [7, 5000, 3_000_001])
@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(1, "float32"), (1e25, "float32"), (1e-25, "float32"), (1e200, "float64"), (300, "float16"), (1, "bfloat16")],
)
def test_norms_are_exact_at_any_scale(size, scale, dtype):
    tensor = (torch.rand(size, generator=torch.Generator().manual_seed(0), dtype=torch.float64) * scale).to(
        getattr(torch, dtype)
    )
    assert summarize(tensor).norm == pytest.approx(float((tensor.double() / scale).norm()) * scale, rel=2e-6, abs=0)


@pytest.mark.parametrize(
    "use",
    ["x.t()", "x.view(-1)", "x.t().reshape(-1)", "torch.cat([x, x.detach()])", "x.expand(2, 80, 90)", "Twice.apply(x)"],
)
def test_a_large_gradient_has_its_own_norm_behind_any_view(use):
    source = f"""
        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x.flatten() * 2)
            backward = staticmethod(lambda ctx, g: g.mul_(2).view(80, 90))
        x = torch.randn(80, 90, requires_grad=True)
        ({use}).sin().sum().backward()
    """
    [leaf] = trace_of(source).passes[0].leaves
    assert leaf.added.norm == pytest.approx(float(plain(program(source))["x"].grad.double().norm()), rel=2e-6)


@pytest.mark.parametrize("size", [4, 9000])
def test_non_finite_values_are_counted(size):
    tensor = torch.ones(size)
    tensor[1], tensor[2] = math.inf, -math.inf
    assert (summarize(tensor).norm, summarize(tensor).infs) == (math.inf, 2)
    tensor[3] = math.nan
    assert math.isnan(summarize(tensor).norm) and summarize(tensor).nans == 1


@pytest.mark.parametrize(
    "convert", [lambda t: t.t().contiguous().t(), lambda t: t.to_sparse(), lambda t: t.to_sparse(1)]
)
def test_a_sample_has_the_same_positions_in_any_layout(convert):
    tensor = torch.arange(300.0 * 200).view(300, 200) * (torch.arange(300) % 3 == 0)[:, None]
    dense, other = summarize(tensor), summarize(convert(tensor))
    assert dense.sampled and other.data == dense.data and other.norm == pytest.approx(dense.norm)
    assert dense.values()[1] == tensor[0, 200 // dense.columns]


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(0, 20)), min_size=1, max_size=3),
    st.integers(0, 5),
    st.sampled_from([torch.float32, torch.float64, torch.int64]),
)
def test_a_view_with_gaps_or_repeats_has_its_own_values(dimensions, offset, dtype):
    shape, strides = zip(*dimensions)
    view = torch.arange(1, 600, dtype=dtype).as_strided(shape, strides, offset)
    summary = summarize(view)
    assert summary.values().tolist() == view.flatten().tolist()
    assert summary.norm == pytest.approx(float(view.double().norm()), rel=1e-12)


def test_complex_and_empty_gradients():
    trace = trace_of("""
        z = torch.tensor([3 + 4j], requires_grad=True)
        empty = torch.zeros(0, 3, requires_grad=True)
        (z.abs().sum() + empty.sum()).backward()
    """)
    assert gradient(trace, "z").added.values() == pytest.approx([0.6, 0.8])
    assert gradient(trace, "empty").added.norm == 0


def test_a_small_addition_to_a_large_grad_is_not_lost():
    added = gradient(
        trace_of("w = torch.ones(1, requires_grad=True)\n(w * 1e9).backward()\n(w * 0.25).backward()"), "w"
    )
    assert (added.before.norm, added.added.norm, added.after.norm) == (1e9, 0.25, 1e9)


def test_a_users_hook_shows_between_the_edge_and_the_node():
    trace = trace_of(
        "w = torch.ones(1, requires_grad=True)\ny = w * 2\ny.register_hook(lambda g: g * 5)\n(y * 3).backward()"
    )
    flow = Flow(trace, trace.passes[0])
    assert (flow.sent(2, 0).norm, flow.arriving(1), gradient(trace, "w").added.norm) == (3, 15, 30)


def test_lines_modules_names_and_orders():
    trace = trace_of("""
        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * 2)
            backward = staticmethod(lambda ctx, g: g * 2)
        model = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
        hidden = model(torch.ones(2))
        doubled = Twice.apply(hidden)
        slope, = torch.autograd.grad(doubled.sum(), model[0].weight, create_graph=True)
        slope.sum().backward()
    """)
    first, second = (trace.graphs[event.graph] for event in trace.passes)
    facts = {
        n.op: (trace.places[n.place].line, n.name, n.scope >= 0 and first.scopes[n.scope].name) for n in first.nodes
    }
    assert facts["TanhBackward0"] == (6, "hidden", "model.1")
    assert facts["TwiceBackward"] == (7, "doubled", False)
    assert {node.op: node.order for node in second.nodes}["TanhBackwardBackward0"] == 1
    assert {node.op: node.order for node in second.nodes}["TanhBackward0"] == 0
    assert [leaf.name for leaf in trace.leaves] == ["model.0.weight", "model.0.bias"]


def test_a_reentrant_checkpoint_belongs_to_its_outer_pass():
    body = """
        from torch.utils.checkpoint import checkpoint
        stem, block = nn.Linear(2, 2), nn.Linear(2, 2)
        x = stem(torch.ones(2))
        sum(checkpoint(f, x, use_reentrant=True) for f in (block, lambda t: block(t).sin())).sum().backward()
    """
    trace, oracle = trace_of(body), plain(program(body))
    assert trace.pass_count == 1 and len(trace.leaves) == 4
    np.testing.assert_allclose(values(gradient(trace, "block.weight").added), oracle["block"].weight.grad, rtol=1e-6)
    assert {trace.places[node.place].line for node in trace.graphs[0].nodes if node.leaf < 0} == {4, 5}


@pytest.mark.parametrize(
    ("loop", "expected"),
    [
        ("nn.utils.clip_grad_norm_([w], 0.5); opt.step(); opt.zero_grad()", ["clip", "step", "clear"]),
        ("w.grad.div_(2); opt.step(); opt.zero_grad(set_to_none=False)", ["edit", "step", "clear"]),
        ("w.data -= 0.1 * w.grad.data; w.grad.data.zero_()", ["step", "clear"]),
        ("w.data = w.data - 0.1 * w.grad; w.grad = None", ["step", "clear"]),
        ("with torch.no_grad(): w.sub_(w.grad, alpha=0.1); w.grad = None", ["step", "clear"]),
        ("opt.step(); w.data.clamp_(-1, 1)", ["step"]),
    ],
)
def test_what_happens_between_passes(loop, expected):
    trace = trace_of(
        f"w = torch.ones(4, requires_grad=True); opt = torch.optim.SGD([w], 0.1)\nw.sum().backward()\n{loop}"
    )
    changes = [event for event in trace.events if isinstance(event, Change) and event.kind != "read"]
    assert [change.kind for change in changes] == expected
    assert {trace.places[change.place].line for change in changes} == {4}
    used = next(change for change in changes if change.kind == "step").grads[0][1]
    assert used.norm == pytest.approx({"clip": 0.5, "edit": 1}.get(expected[0], 2), rel=1e-5)


def test_a_leaf_made_afresh_each_step_is_one_leaf_and_its_graph_is_stored_once():
    trace = trace_of(
        "for _ in range(30):\n    x = torch.ones(2, requires_grad=True)\n    y = x.sum()\n    y.backward()"
    )
    assert ([leaf.name for leaf in trace.leaves], len(trace.graphs)) == (["x"], 1)


def test_what_cannot_be_seen_is_said():
    trace = trace_of("""
        import threading
        x = torch.ones(3, requires_grad=True)
        torch.autograd.grad(x * 2, x, torch.eye(3), is_grads_batched=True)
        thread = threading.Thread(target=lambda: x.sum().backward()); thread.start(); thread.join()
    """)
    assert ["could not be measured" in trace.notices[0], "other threads" in trace.notices[1]] == [True, True]


def test_graph_needs_no_recording_and_runs_no_backward(tmp_path):
    weight = torch.ones(2, requires_grad=True)
    loss = (weight * weight).sum()
    picture = explorer.graph(loss)
    picture.save(tmp_path / "graph.svg")
    assert "MulBackward0" in (tmp_path / "graph.svg").read_text() and "weight" in str(picture)
    assert weight.grad is None
    loss.backward()
    with pytest.raises(ValueError, match="does not require grad"):
        explorer.graph(torch.ones(2))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [3, 5000])
def test_measuring_leaves_storage_resizable(size, dtype):
    source = f"""
        w = torch.ones({size}, dtype=torch.{dtype}, requires_grad=True)
        loss = (w * w).sum()
        loss.backward()
        for tensor in (w, w.grad, loss): tensor.untyped_storage().resize_(0)
    """
    plain(program(source))
    assert trace_of(source).error is None


@pytest.mark.parametrize("size", [4, 9000])
@pytest.mark.parametrize(
    "hook",
    [
        "w.register_hook(clip)",
        "y.register_hook(clip)",
        "y.grad_fn.register_prehook(lambda grads: clip(grads[0]))",
        "torch.autograd.graph.get_gradient_edge(w).node.register_prehook(lambda grads: clip(grads[0]))",
    ],
)
def test_a_hook_that_edits_a_gradient_through_data(size, hook):
    body = f"""
        def clip(grad): grad.data.clamp_(-1, 1)
        w = torch.ones({size}, requires_grad=True)
        y = w.view(1, -1)
        {hook}
        (y * 100).sum().backward()
    """
    expected = plain(program(body))["w"].grad.norm().item()
    assert gradient(trace_of(body), "w").added.norm == pytest.approx(expected) == pytest.approx(size**0.5)


@pytest.mark.parametrize("width", [8, 80, 800])
def test_a_weight_shared_by_reentrant_checkpoints(width):
    body = f"""
        layer = nn.Linear({width}, {width})
        for _ in range(2):
            x = torch.randn(4, {width}, requires_grad=True)
            for _ in range(3): x = torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=True)
            {{}}
            x.pow(2).mean().backward()
    """
    trace = trace_of(body.format("pass"))
    first, second = (gradient(trace, "layer.weight", position) for position in (0, 1))
    expected = plain(program(body.format("layer.zero_grad()")))["layer"].weight.grad.norm().item()
    assert first.added.norm == pytest.approx(first.after.norm) and not first.added.estimated
    assert second.added.estimated == (width == 800) == any("from a sample" in notice for notice in trace.notices)
    assert second.added.norm == pytest.approx(expected, rel=0.2 if second.added.estimated else 1e-5)


LONG_LOOP = """
    cell = nn.{cell}(3, 5)
    head = nn.Linear(5, 1)
    state, kept = None, []
    for item in torch.randn(120, 2, 3) * {scale}:
        state = cell(item, state)
        hidden = state[0] if isinstance(state, tuple) else state
        scaled = hidden * 2
        kept.append(scaled)
        {retain}
    loss = head(torch.stack(kept)).square().sum()
    loss.backward()
"""


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="Without it, an LSTM is not fused.")
def test_an_lstms_workspace_brings_no_stale_memory_into_the_trace():
    [event] = trace_of("nn.LSTM(3, 4)(torch.randn(5, 2, 3))[0].sum().backward()").passes
    saved = [event.tensors[saved.tensor] for saved in event.saved]
    assert {(summary.dtype, bool(summary.data)) for summary in saved} == {("float32", True), ("uint8", False)}


@pytest.mark.parametrize(("cell", "scale"), [("RNNCell", "1"), ("LSTMCell", "1"), ("GRUCell", "float('nan')")])
def test_a_long_loops_gradients_are_pytorchs_though_they_are_measured_late(cell, scale, monkeypatch):
    measured_together = []
    summarize_rows = host.summarize_rows
    monkeypatch.setattr(host, "summarize_rows", lambda *args: measured_together.append(1) or summarize_rows(*args))
    source = LONG_LOOP.format(cell=cell, scale=scale, retain="")
    oracle = plain(program(LONG_LOOP.format(cell=cell, scale=scale, retain="scaled.retain_grad()")))
    trace = trace_of(source)
    flow = Flow(trace, trace.passes[0])
    arrived = [flow.incoming(index)[0] for index, node in enumerate(flow.nodes) if node.name == "scaled"]
    assert measured_together and len(arrived) == 120
    for summary, tensor in zip(arrived, oracle["kept"]):
        np.testing.assert_array_equal(values(summary), tensor.grad.numpy())
        assert summary.nans == int(tensor.grad.isnan().sum())
    np.testing.assert_array_equal(values(gradient(trace, "cell.weight_hh").after), oracle["cell"].weight_hh.grad)

    monkeypatch.setattr(backlog, "suits", lambda *_: False)
    at_once = trace_of(source)
    assert _edges(trace) == _edges(at_once)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("odd", ["h + h[h > 5].sum()", "torch.nested.as_nested_tensor(list(h)).to_padded_tensor(0)"])
def test_a_long_loop_with_empty_or_nested_gradients(odd):
    source = f"""
        w, h = nn.Parameter(torch.eye(5) * 1.1), torch.ones(4, 5)
        for _ in range(150):
            h = torch.tanh(h @ w)
            h = {odd}
        h.sum().backward()
    """
    trace = trace_of(source)
    assert len(trace.passes[0].firings) == len(trace.graphs[0].nodes)
    np.testing.assert_array_equal(values(gradient(trace, "w").added), plain(program(source))["w"].grad)


def test_a_fault_while_measuring_late_leaves_a_trace_that_opens(monkeypatch, tmp_path):
    monkeypatch.delenv("AUTOGRAD_EXPLORER_RAISE")
    monkeypatch.setattr(host, "summarize_rows", None)
    explorer.save(trace_of(LONG_LOOP.format(cell="RNNCell", scale=1, retain="")), tmp_path / "run.gradtrace")
    trace = explorer.load(tmp_path / "run.gradtrace")
    assert any("could not follow" in notice for notice in trace.notices)
    assert explorer.diagnose(trace) == []


def _edges(trace):
    [event] = trace.passes
    return [
        (firing.node, [None if at < 0 else event.tensors[at].data for at in (*firing.incoming, *firing.outgoing)])
        for firing in event.firings
    ]


def test_a_long_loop_with_an_older_hook_that_edits_in_place():
    x = torch.ones(2, requires_grad=True)
    start = x * 1
    start.register_hook(lambda grad: grad.mul_(3))
    with explorer.record() as recording:
        y = start
        for _ in range(450):
            y = y * 1.0
        y.sum().backward()
    flow = Flow(recording.trace, recording.trace.passes[0])
    [(first, _)] = flow.parents[flow.leaf_nodes[0]]
    [(second, slot)] = flow.parents[first]
    assert (flow.sent(second, slot).values().tolist(), flow.incoming(first)[0].values().tolist()) == ([1, 1], [3, 3])


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize("kind", ["post-accumulate", "node"])
def test_a_hook_that_edits_a_grad_once_it_is_filled(kind, when):
    weight = torch.nn.Parameter(torch.ones(20_000))
    optimizer = torch.optim.SGD([weight], lr=0.0)
    node = torch.autograd.graph.get_gradient_edge(weight).node

    def edit(*_):
        weight.grad.data[1] = 500.0

    def register():
        return node.register_hook(edit) if kind == "node" else weight.register_post_accumulate_grad_hook(edit)

    if when == "before":
        register()
    with explorer.record() as recording:
        for step in range(3):
            if when == "during" and step == 2:
                register()
            optimizer.zero_grad()
            (weight * 2).sum().backward()
            optimizer.step()
    [leaf] = recording.trace.passes[-1].leaves
    assert leaf.after.norm == pytest.approx(float(weight.grad.double().norm()), rel=1e-6)
    assert leaf.added.norm == pytest.approx(2 * math.sqrt(20_000))


FROZEN_LATE = "a.requires_grad_(True); loss = (a * b).sum(); a.requires_grad_(False)"
ZEROED_WHILE_UNPACKING = """
            with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda t: (a.grad.data.zero_(), t)[1]):
                loss = b.exp().sum()
            loss = loss + a.sum()
"""


@pytest.mark.parametrize(("forward", "left"), [(FROZEN_LATE, None), (ZEROED_WHILE_UNPACKING, [0, 0])])
def test_a_grad_that_is_not_what_arrived(forward, left):
    source = f"""
        a, b = nn.Parameter(torch.ones(2)), nn.Parameter(torch.ones(1))
        optimizer = torch.optim.SGD([a, b], lr=0.0)
        for _ in range(3):
            optimizer.zero_grad()
            {forward}
            loss.backward()
            optimizer.step()
    """
    trace, grad = trace_of(source), plain(program(source))["a"].grad
    [after] = [leaf.after for leaf in trace.passes[-1].leaves if trace.leaves[leaf.leaf].value.shape == (2,)]
    assert (after and after.values().tolist()) == (None if grad is None else grad.tolist()) == left


def test_a_checkpoint_sends_each_result_of_one_call_its_own_gradient():
    trace = trace_of("""
        from torch.utils.checkpoint import checkpoint
        a, b = checkpoint(torch.unbind, torch.ones(2, requires_grad=True), use_reentrant=True)
        (a * 3 + b * 5).backward()
    """)
    flow = Flow(trace, trace.passes[0])
    shares = flow.shares(flow.ops.index("unbind"))
    assert [gradient.norm for _, gradient in shares] == [3, 5]


@pytest.mark.parametrize("shape", [(50, 400), (100, 3000), (1003, 300), (130, 3, 30, 30)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_sketch_weighs_every_row(shape, dtype):
    tensor = torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))
    row = torch.from_numpy(sampling.sketch_weights(len(tensor))) @ tensor.double().flatten(1)
    assert summarize(tensor).sketch == pytest.approx(
        sampling.sketch_of_row(row.numpy()), abs=1e-5 * tensor.norm().item()
    )
