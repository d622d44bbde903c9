import re

import numpy as np
import pytest

import explorer
from explorer.analysis.flow import Flow
from explorer.analysis.run import Run
from explorer.analysis.tracks import totals, tracks
from explorer.draw.wording import text
from explorer.presets import PRESETS
from explorer.presets.basics import STRATEGY
from tests.support import gradient, plain, preset_trace, values


def near(expected, tolerance=1e-4):
    return pytest.approx(np.array(expected), abs=tolerance)


def total(trace, name):
    return next(values(summary) for leaf, summary in totals(Run(trace)).items() if trace.leaves[leaf].name == name)


def variables(key, **settings):
    return plain(PRESETS[key].program(PRESETS[key].settings()[0] | settings))


def test_linear_norm_loss():
    trace = preset_trace("linear")
    rows = [
        [-2.8086, -2.3481, -2.8808],
        [-5.8023, -5.0201, -5.3285],
        [-8.2429, -7.9255, -8.2749],
        [-11.1970, -10.1504, -11.1390],
        [-13.6170, -13.0829, -14.2690],
    ]
    assert [values(gradient(trace, "model.weight", step).after)[0, :3] for step in range(5)] == near(rows)
    assert [len(trace.graphs[event.graph].nodes) for event in trace.passes] == [6] * 5


@pytest.mark.parametrize("strategy", STRATEGY.choices)
def test_every_strategy_gives_the_same_totals(strategy):
    assert total(preset_trace("linear", strategy=strategy), "model.weight")[0, :3] == near(
        [-13.6170, -13.0829, -14.2690]
    )
    summed = preset_trace("linear", strategy=strategy, experiment="sum")
    assert total(summed, "model.weight") == near([[10.1577, 9.0740, 9.5520, 10.3192]] * 2)
    assert total(preset_trace("sigmoid-chain", strategy=strategy), "model.0.weight") == near([[0.1193]])


def test_what_each_strategy_leaves_in_grad():
    last = {s: gradient(preset_trace("sigmoid-chain", strategy=s), "model.0.weight") for s in STRATEGY.choices}
    assert last["in-place"].before.norm == near(0.0518)
    assert last["buffer"].before is None and last["buffer"].after.norm == near(0.1193 - 0.0518)
    assert last["autograd-grad"].after is None


def test_the_summed_loss_has_one_graph_and_a_share_from_each_use():
    trace = preset_trace("linear", experiment="sum", strategy="summed-loss")
    ops = Flow(trace, trace.passes[0]).ops
    assert {op: ops.count(op) for op in ops} == {"sum": 5, "addmm": 5, "t": 5, "add": 4, "accumulate_grad": 2}
    assert [frame.kind for frame in tracks(Run(trace))[gradient(trace, "model.weight").leaf]] == ["share"] * 5


def test_sigmoid_chain():
    trace = preset_trace("sigmoid-chain")
    assert values(trace.leaves[0].value) == near([[-0.007487]], 1e-6)
    assert [event.loss for event in trace.passes] == near([0.4996, 0.4995])
    assert [e.tensors[s.tensor].norm for e in trace.passes for s in e.saved if s.name == "self"] == near(
        [0.2072, 0.2699]
    )
    deep = preset_trace("sigmoid-chain", depth=12)
    flow = Flow(deep, deep.passes[0])
    along = [flow.arriving(node) for node, op in enumerate(flow.ops) if op == "sigmoid"]
    assert len(along) == 12 and along == sorted(along)


def test_cosine_similarity():
    trace, ran = preset_trace("cosine-similarity"), variables("cosine-similarity")
    flow = Flow(trace, trace.passes[0])
    assert (len(flow.nodes), len(list(text.tree(flow)))) == (11, 13)
    for name in "ab":
        assert len(flow.parents[flow.leaf_nodes[gradient(trace, name).leaf]]) == 2
        assert (ran[name] * ran[name].grad).sum(1).abs().max() < 1e-6
        assert gradient(trace, name).after.norm == pytest.approx(float(ran[name].grad.norm()))


def test_the_experiment_to_check_by_eye():
    trace = preset_trace("cosine-similarity", experiment="by-eye")
    flow = Flow(trace, trace.passes[0])
    assert [flow.ops[node] for _, node, _ in text.tree(flow)] == [
        "mul",
        "sum",
        "mul",
        "accumulate_grad",
        "accumulate_grad",
    ]
    assert values(gradient(trace, "x").after) == near([3] * 5)
    assert values(gradient(trace, "y").after) == near(3 * values(trace.leaves[gradient(trace, "x").leaf].value))


@pytest.mark.parametrize(
    ("d", "first", "second"),
    [
        ("deepcopy", [1.1647, 1.1647, 0.8403], [0.6925, 0.4722, 0.8403]),
        ("detach", [1.1647, 1.1647, 0.8403], [0.6925, 0.4722, 0.8403]),
        ("clone", [1.1647, 1.1647, 0.8403], [0.6925, 1.6368, 0.8403]),
        ("same", [2.5498, 2.1090, 2.5209], [0.6925, 3.0533, 0.8403]),
    ],
)
def test_matmul_deepcopy(d, first, second):
    trace = preset_trace("matmul-deepcopy", d=d)
    flow = Flow(trace, trace.passes[0])
    asked = (
        flow.leaf_nodes[gradient(trace, "b" if d == "same" else "d", 0).leaf]
        if d != "clone"
        else flow.ops.index("clone")
    )
    assert sum(values(flow.sent(*use)) for use in flow.parents[asked])[0, 0, 1] == near(first)
    assert values(gradient(trace, "b").added)[0, 0, 1] == near(second)
    assert all(g.after is None for event in trace.passes for g in event.leaves)
    assert {node.order for node in trace.graphs[trace.passes[1].graph].nodes} == {0, 1}


def test_matmul_deepcopy_values():
    trace, ran = preset_trace("matmul-deepcopy"), variables("matmul-deepcopy")
    assert ran["o"].flatten().tolist() == near([5.0359, 5.4991]) and ran["result"].item() == 0
    assert [event.loss for event in trace.passes] == near([5.4991, 1.1647])
    assert values(gradient(trace, "d", 0).added)[0, 0] == near([[1.1647, 1.1647, 0.8403]] * 3)
    assert not values(gradient(trace, "b").added)[0, 0, [0, 2]].any()


@pytest.mark.parametrize("key", list(PRESETS)[:4])
def test_the_first_four_presets_get_no_warning(key):
    for settings in PRESETS[key].variants():
        for extremes in ({}, {"steps": 50, "depth": 12} if key == "sigmoid-chain" else {"steps": 8}):
            trace = preset_trace(key, **settings | extremes)
            assert [f for f in explorer.diagnose(trace) if f.severity != "note"] == [] and not trace.error
        assert 2 <= len(re.findall(r"\.(?: |$)", PRESETS[key].lesson(settings))) <= 3


GALLERY = {"cut": "cut-graph", "nan": "non-finite", "stale": "stale-gradient", "broadcast": "broadcast-loss"}


@pytest.mark.parametrize("fault", PRESETS["faults"].controls[0].choices)
def test_the_gallery(fault):
    raises = "RuntimeError" if fault in ("in-place", "second-backward") else None
    findings = explorer.diagnose(preset_trace("faults", raises, fault=fault))
    assert [finding.kind for finding in findings] == [GALLERY.get(fault, fault)]
    assert explorer.diagnose(preset_trace("faults", fault=fault, version="fixed")) == []


@pytest.mark.parametrize("bad", ["0", "51", "-1", "2.5", "", "9" * 5000, "²"])
def test_a_bad_value_falls_back_to_the_default(bad):
    settings, refused = PRESETS["linear"].settings({"steps": bad, "strategy": "buffer"})
    assert (settings["steps"], settings["strategy"], refused) == (5, "buffer", ["steps"])
