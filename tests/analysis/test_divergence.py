"""Where two runs part. The first line of each program is line 2."""

import functools
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from explorer.analysis.comparing.compare import compare
from explorer.draw.comparing.comparison import comparison_json, comparison_report
from explorer.trace.model import Pass
from tests.analysis.test_full_batch import source
from tests.support import plain, preset_trace, program, trace_of

NET = """
one, two, three = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 1)
opt = torch.optim.SGD([*one.parameters(), *two.parameters(), *three.parameters()], 0.1)
for step in range(3):
    x = torch.randn(6, 4)
    h = one(x)
    h = torch.tanh(h)
    g = two(h)
    g = g + h
    loss = three(g).pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
"""
FLIP = """class Flip(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, g: -g)
"""
recorded = functools.cache(trace_of)


def told(first, second):
    result = compare(first, second)
    return comparison_report(result), json.loads(json.dumps(comparison_json(result), allow_nan=False))


def edited(old, new, body=NET, **options):
    assert old in body
    return told(recorded(body, **options), recorded(body.replace(old, new), **options))


def where(found):
    return found["kind"], found["when"], found["a"]["line"], found["b"]["line"]


@pytest.mark.parametrize(
    ("old", "new", "first", "structure"),
    [
        ("torch.tanh(h)", "torch.relu(h)", ("value", "pass 1, forward", 7, 7), ["replaced"]),
        (
            "    g = two(h)",
            "    # A remark.\n    h = h * 2\n    g = two(h)",
            ("value", "pass 1, forward", 7, 9),
            ["only-b"],
        ),
        ("    h = torch.tanh(h)\n", "", ("value", "pass 1, forward", 7, 6), ["only-a"]),
        ("g + h", "g + g", ("value", "pass 1, forward", 7, 8), ["rewired"]),
        (".pow(2).mean()", ".mean().pow(2)", ("value", "pass 1, forward", 10, 10), ["rewired"]),
        (".pow(2)", ".pow(4)", ("value", "pass 1, forward", 10, 10), []),
        (".mean()", ".mean() + h.sum()", ("value", "pass 1, forward", 10, 10), ["only-b"]),
        ("torch.tanh(h)", "torch.tanh(h).detach()", ("gradient", "pass 1, backward", 9, 7), ["only-a"]),
        ("g + h", "g + h.detach()", ("gradient", "pass 1, backward", 9, 9), ["rewired"]),
        ("g + h", "g + h; g.register_hook(lambda d: 2 * d)", ("gradient", "pass 1, backward", 9, 9), []),
        ("randn(6, 4)", "randn(6, 4) + (step == 2)", ("input", "pass 3, forward", 6, 6), []),
        ("for step", "nn.init.zeros_(two.bias)\nfor step", ("weight", "pass 1, forward", 2, 2), []),
        ("0.1)", "0.2)", ("update", "step 1", 13, 13), []),
        ("0.1)", "0.1, momentum=0.9)", ("update", "step 2", 13, 13), []),
        ("    opt.zero_grad()\n", "", ("accumulated", "pass 2, backward", 12, 11), []),
        ("    opt.step()", "    one.bias.grad *= 2\n    opt.step()", ("step-gradient", "step 1", 13, 13), []),
    ],
)
def test_one_changed_line_is_named_in_each_run(old, new, first, structure):
    text, data = edited(old, new)
    assert where(data["first_difference"]) == first and not data["match"]
    assert [edit["kind"] for edit in data["structure"]] == structure
    assert f"First difference, at {first[1]}" in text and text.split("\n")[-1].startswith("Mismatch")


def test_the_error_is_that_of_plain_pytorch():
    body = NET.replace("range(3)", "range(1)")
    a, b = (plain(program(one))["h"].detach() for one in (body, body.replace("tanh", "sin")))
    found = edited("tanh", "sin", body)[1]["first_difference"]
    assert found["relative_error"] == pytest.approx(float((a - b).norm() / a.norm()), rel=1e-5)
    assert (found["basis"], found["a"]["op"], found["b"]["op"]) == ("whole", "TanhBackward0", "SinBackward0")


def test_a_backward_that_only_one_run_has_is_named():
    _, data = told(recorded(NET), recorded(FLIP + NET.replace("two(h)", "two(Flip.apply(h))")))
    assert where(data["first_difference"]) == ("gradient", "pass 1, backward", 7, 12)
    assert data["first_difference"]["b"]["op"] == "FlipBackward"


def test_names_lines_and_the_order_of_operands_do_not_count():
    other = "# Moved down.\n" + NET.replace("one", "first").replace("g + h", "h + g").replace("loss", "cost")
    text, data = told(recorded(NET), recorded(other))
    assert (data["first_difference"], data["harmless_difference"], data["structure"]) == (None, None, [])
    assert "difference" not in text and data["match"]


GATED = """
layer = nn.Linear(4, 8)
value, gate = layer(torch.randn(3, 4)).chunk(2, dim=-1)
mixed = value * gate
loss = (mixed * gate.sigmoid()).sum()
loss.backward()
"""


def test_swapped_results_of_one_call_are_a_change_of_structure():
    _, data = edited("value, gate =", "gate, value =", GATED)
    [edit] = data["structure"]
    assert (edit["kind"], edit["a"]["line"], edit["b"]["line"]) == ("rewired", 5, 5)
    assert edit["message"].startswith("`gate.sigmoid()` takes output 1 of ") and "output 0 in B" in edit["message"]
    assert edit["message"] in data["first_difference"]["message"]


def test_the_order_of_two_results_in_a_product_does_not_count():
    _, data = edited("value * gate", "gate * value", GATED)
    assert (data["first_difference"], data["harmless_difference"], data["structure"]) == (None, None, [])


def test_a_pass_that_starts_from_another_result():
    body = "w = torch.ones(2, requires_grad=True)\nfirst, second = (w * 2).unbind()\nfirst.backward()"
    [edit] = edited("first.backward", "second.backward", body)[1]["structure"]
    assert edit["message"].startswith("The pass starts from output 0 of ")


def test_an_epsilon_on_the_other_side_of_a_root_is_one_swap():
    body = "w = torch.tensor([0.5, 2.0], requires_grad=True)\n(w * w + 0.1).sqrt().sum().backward()"
    _, data = edited("(w * w + 0.1).sqrt()", "((w * w).sqrt() + 0.1)", body)
    [edit] = data["structure"]
    assert edit["message"] == "A runs add and then sqrt, and B runs them the other way round."
    assert data["first_difference"]["message"].startswith(edit["message"])


def test_a_trace_that_does_not_tell_results_apart_is_not_called_rewired():
    trace = recorded(GATED)
    older = replace(trace, graphs=tuple(replace(graph, later_results=None) for graph in trace.graphs))
    assert told(older, trace)[1]["structure"] == []


GATES = """
layer = nn.Linear(4, 8)
first, second = layer(torch.randn(3, 4)).chunk(2, 1)
first = first.sigmoid()
second = second.sigmoid()
(first * torch.randn(3, 4) + second).pow(2).sum().backward()
"""
TWINS = """
net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
x, y = torch.randn(2, 3, 4)
p = net(x)
q = net(y)
z = p.sigmoid()
(z * p + (1 - z) * q).pow(2).sum().backward()
"""
UNBOUND = "w = torch.ones(2, requires_grad=True)\none, two = (w * w).unbind()\ntorch.autograd.backward([one, two])"


@pytest.mark.parametrize(
    ("body", "old", "new"),
    [
        (TWINS, "p = net(x)\nq = net(y)", "q = net(y)\np = net(x)"),
        (TWINS, "z * p + (1 - z) * q", "q * (1 - z) + p * z"),
        (UNBOUND, "[one, two]", "[two, one]"),
        (
            GATES.replace("first, second =", "layer.weight.data.zero_(); layer.bias.data.zero_()\nfirst, second ="),
            "first = first.sigmoid()\nsecond = second.sigmoid()",
            "second = torch.sigmoid(second)\nfirst = torch.sigmoid(first)",
        ),
    ],
)
def test_another_order_of_the_same_work_is_no_difference(body, old, new):
    _, data = edited(old, new, body)
    assert (data["first_difference"], data["harmless_difference"], data["structure"]) == (None, None, [])


FORMS = ["{}.tanh()", "f({})", "g({})", "torch.cat({}.chunk(2)[::-1])", "{} + {}", "{} * {}", "{} - {}"]


def written_out(steps, name):
    """Each step is its number, its form and its operands' numbers."""
    lines = ["f, g = nn.Linear(3, 3), nn.Linear(3, 3, bias=False)"]
    lines += [f"{name}{number} = torch.randn(2, 3, requires_grad=True)" for number in (0, 1)]
    for number, form, operands in steps:
        lines.append(f"{name}{number} = " + form.format(*(f"{name}{operand}" for operand in operands)))
    results = ", ".join(f"{name}{number}" for number, _, _ in sorted(steps))
    return "\n".join([*lines, f"torch.stack([{results}]).pow(2).sum().backward()"])


@settings(max_examples=40)
@given(st.randoms())
def test_no_reordering_or_renaming_is_a_change_of_structure(random):
    work = {}  # Nothing is computed twice, since such twins cannot be told apart.
    for _ in range(random.randint(2, 9)):
        form = random.choice(FORMS)
        work.setdefault((form, tuple(sorted(random.sample(range(len(work) + 2), form.count("{}"))))), len(work) + 2)
    steps = [(number, form, operands) for (form, operands), number in work.items()]
    shuffled, made = [], {0, 1}
    while ready := [step for step in steps if step[0] not in made and made.issuperset(step[2])]:
        number, form, operands = random.choice(ready)
        commuted = form in ("{} + {}", "{} * {}") and random.choice([True, False])
        shuffled.append((number, form, operands[::-1] if commuted else operands))
        made.add(number)
    _, data = told(trace_of(written_out(steps, "v")), trace_of(written_out(shuffled, random.choice("vw"))))
    assert (data["first_difference"], data["structure"]) == (None, [])


def test_swapped_results_are_named_where_their_users_read_the_same():
    _, data = edited("first, second =", "second, first =", GATES)
    assert "It comes from output 0 of " in data["first_difference"]["message"]
    assert [edit["times"] for edit in data["structure"]] == [1, 1]


def test_the_order_of_operands_counts_beside_alpha():
    body = GATED.replace("value * gate", "torch.add(value, gate, alpha=3)")
    assert edited("add(value, gate", "add(gate, value", body)[1]["structure"]


def test_results_swapped_inside_a_checkpoint():
    body = """
        from torch.utils.checkpoint import checkpoint
        x = torch.randn(4, requires_grad=True)
        one, two = checkpoint(lambda x: x.exp().chunk(2), x, use_reentrant=True)
        (one.pow(2).sum() + two.sum()).backward()
    """
    assert [edit["kind"] for edit in edited("chunk(2)", "chunk(2)[::-1]", body)[1]["structure"]] == ["rewired"] * 2


def test_a_cut_names_the_one_result_that_it_cuts_off():
    message = edited("value * gate", "value * gate.detach()", GATED)[1]["first_difference"]["message"]
    assert "send a gradient to output 1 of " in message


def test_a_result_that_only_one_run_uses_gets_another_gradient():
    body = "w = torch.rand(4, requires_grad=True)\none, two = w.chunk(2)\none.sum().backward()"
    other = body.replace("one.sum()", "(one.sum() + two.sum())")
    [pair] = compare(recorded(body), recorded(other)).runs.passes
    arrivals = pair.gradients(pair.a.ops.index("split"))
    assert (arrivals.result, arrivals.a) == (1, None)
    assert arrivals.b.norm == pytest.approx(float(plain(program(other))["w"].grad[2:].norm()))


@pytest.mark.parametrize(
    ("layer", "result"),
    [
        ("Linear(4, 2)", "layer(x)"),
        ("GRU(4, 2)", "layer(x)[0]"),
        ("LSTM(4, 2, batch_first=True)", "layer(x)[1][0]"),
        ("TransformerEncoderLayer(4, 2, 8)", "layer(x)"),
    ],
)
def test_a_changed_input_comes_before_the_inside_of_its_layer(layer, result):
    body = f"layer = nn.{layer}\nx = torch.randn(3, 5, 4)\n{result}.pow(3).mean().backward()"
    found = edited("randn(3, 5, 4)", "randn(3, 5, 4) * 2", body)[1]["first_difference"]
    assert (found["kind"], found["relative_error"]) == ("input", pytest.approx(1))
    assert found["message"].startswith("The input `x` of ")


@pytest.mark.parametrize("items", ["torch.randn(5, 2, 4)", "torch.randn(5, 2, 4, requires_grad=True)"])
@pytest.mark.parametrize("cell", ["RNNCell", "GRUCell"])
def test_a_loop_that_ends_sooner_lines_up_at_its_start(cell, items):
    body = f"cell, h = nn.{cell}(4, 4), None\nfor x in {items}.unbind()[:5]:\n    h = cell(x, h)\nh.sum().backward()"
    _, data = edited("[:5]", "[:4]", body)
    a, b = (plain(program(one))["h"].detach() for one in (body, body.replace("[:5]", "[:4]")))
    assert data["first_difference"]["relative_error"] == pytest.approx(float((a - b).norm() / a.norm()), rel=1e-5)
    assert [edit["kind"] for edit in data["structure"]] == ["only-a"]


@pytest.mark.parametrize("step", ["cell(x, h)", "(h @ cell.weight_hh + x).tanh()"])
def test_a_loop_over_other_items_parts_in_its_first_round(step):
    start = "cell, h = nn.RNNCell(4, 4), torch.ones(2, 4)\nitems = torch.randn(4, 2, 4).requires_grad_().unbind()\n"
    _, data = edited("[::1]", "[::-1]", f"{start}for x in items[::1]:\n    h = {step}\nh.sum().backward()")
    taken = [re.findall(r"output (\d)", edit["message"]) for edit in data["structure"]]
    assert taken == [["0", "3"], ["1", "2"], ["2", "1"], ["3", "0"]]


def test_a_result_without_values_is_owned_up_to_whichever_run_has_it():
    body = "rnn = nn.LSTM(3, 4, batch_first=True)\nrnn(torch.randn(2, 5, 3))[0][:, -1].sum().backward()"
    runs = recorded(body), recorded(body.replace("True", "False"))
    assert "First difference seen" in told(*runs)[0] and "First difference seen" in told(*reversed(runs))[0]


def test_a_reshape_is_no_first_difference():
    other = NET.replace("torch.tanh(h)", "torch.tanh(h.view(-1)).view(6, 4)").replace(".pow(2)", ".pow(4)")
    assert where(told(recorded(NET), recorded(other))[1]["first_difference"]) == ("value", "pass 1, forward", 10, 10)


def test_layers_that_renumber_the_others():
    body = """
        model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
        model(torch.ones(2, 3)).sum().backward()
    """
    _, data = edited(
        "3), nn.Tanh(), nn.Linear(3, 3), nn.Tanh",
        "3), nn.Tanh(), nn.ReLU(), nn.Identity(), nn.Linear(3, 3), nn.Tanh",
        body,
    )
    assert [edit["b"]["name"] for edit in data["structure"]] == ["relu in model.2 (ReLU)"] and data["same_start"]


OPERATIONS = ["h = h.tanh()", "h = h * w", "h = h + 0.5", "h = h.sin() + h", "h = h @ m", "h = 1.5 * h"]


@settings(max_examples=25)
@given(st.lists(st.sampled_from(OPERATIONS), min_size=1, max_size=12), st.data())
def test_an_operation_inserted_anywhere_is_found(lines, data):
    at = data.draw(st.integers(0, len(lines)))
    start = ["w, m = torch.rand(3, requires_grad=True), torch.rand(3, 3, requires_grad=True)", "h = w.exp() / 9"]
    longer = [*lines[:at], "h = h.cos()", *lines[at:]]
    a, b = (trace_of("\n".join([*start, *body, "h.sum().backward()"])) for body in (lines, longer))
    for found, side in ((told(a, b)[1], "b"), (told(b, a)[1], "a")):
        assert found["first_difference"][side]["line"] == 4 + at
        assert [(edit["kind"], edit[side]["nodes"]) for edit in found["structure"]] == [(f"only-{side}", 1)]


LOOP = """
w = torch.rand(300, requires_grad=True); h = torch.rand(300)
for i in range(1200):
    h = torch.sin(h * w) + 0.1
    if i == -1:
        h = h * 2
h.sum().backward()
"""


def test_in_a_large_graph_norms_are_not_called_values():
    text, data = edited("i == -1", "i == 1197", LOOP)
    assert where(data["first_difference"])[2:] == (4, 6) and data["first_difference"]["basis"] == "norm"
    assert [edit["b"]["nodes"] for edit in data["structure"]] == [1]
    assert "First difference seen" in text and "by norm alone" in text and "at least 1" in text


def test_a_change_that_keeps_every_norm_is_not_called_first():
    body = "w = torch.rand(9, requires_grad=True); h = w\nfor i in range(450): h = h * 1\n"
    text, data = edited("h.roll(0)", "h.roll(1)", body + "g = h.roll(0)\n(g * torch.arange(9)).sum().backward()")
    assert data["first_difference"]["a"]["line"] == 5 and "First difference seen" in text


@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
@pytest.mark.parametrize("sizes", [([12], [4, 4, 4]), ([4, 4, 4], [6, 6])])
def test_micro_batches_that_add_up_raise_no_alarm(sizes, optimizer):
    text, data = told(*(recorded(source(one).replace("SGD", optimizer)) for one in sizes))
    assert data["match"] and data["first_difference"] is None and data["harmless_difference"]["kind"] == "passes"
    assert "First" not in text and text.split("\n")[-1].startswith("Match")


def test_micro_batches_that_do_not_add_up_part_at_the_step():
    text, data = told(recorded(source([12])), recorded(source([10, 2])))
    assert data["first_difference"]["kind"] == "step-gradient" and "cannot be set side by side" in text


def test_a_harmless_difference_does_not_hide_a_later_one():
    other = NET.replace("randn(6, 4)", "randn(6, 4).flip(0) + (step == 2)")
    _, data = told(recorded(NET), recorded(other))
    assert data["harmless_difference"]["when"] == "pass 1, forward"
    assert data["first_difference"]["when"] == "pass 3, forward"


@pytest.mark.parametrize(
    ("old", "new", "when", "line"),
    [
        ("g = g + h", "g = g + h * (1 + (step == 2))", "pass 3, forward", 9),
        ("opt.step()", "step == 2 and nn.utils.clip_grad_norm_(one.parameters(), 1e-5); opt.step()", "step 3", 13),
    ],
)
def test_a_harmless_difference_is_not_blamed_for_a_later_one(old, new, when, line):
    body = NET.replace("torch.tanh(h)", "h.masked_fill(torch.eye(6, 4).bool(), -1e9).softmax(1)")
    _, data = told(recorded(body), recorded(body.replace("-1e9", "-torch.inf").replace(old, new)))
    assert where(data["harmless_difference"]) == ("value", "pass 1, forward", 7, 7)
    assert (data["first_difference"]["when"], data["first_difference"]["b"]["line"]) == (when, line)


def test_a_harmless_difference_can_come_to_matter():
    body = NET.replace(
        "    opt.zero_grad()", "    extra = h.sin().sum()\n    loss = loss + step * extra\n    opt.zero_grad()"
    )
    _, data = edited("h.sin()", "h.cos()", body)
    assert where(data["first_difference"]) == ("value", "pass 2, forward", 11, 11)


def test_a_failure_names_its_side_where_the_runs_have_one_name():
    failing = trace_of(NET + "1 / 0", raises="ZeroDivisionError")
    assert compare(recorded(NET), failing).problems == ["test.py (B) failed with ZeroDivisionError."]


def test_a_reduction_goes_by_its_name():
    body = "nn.functional.mse_loss(nn.Linear(2, 1)(torch.ones(3, 2)), torch.ones(3, 1), reduction='mean').backward()"
    assert "Its reduction is mean in A, and sum in B." in edited("'mean'", "'sum'", body)[0]


def test_drift_within_the_tolerance_is_traced_to_its_start():
    body = NET.replace("g = g + h", "g = (g + h).sub(torch.tensor(0.0)).mul(300).sin()")
    _, data = edited("torch.tanh(h)", "torch.tanh(h) + 1e-5", body)
    assert data["first_difference"]["b"]["line"] == 9 and data["first_drift"]["b"]["line"] == 7


def test_passes_that_were_not_kept_are_owned_up_to():
    body = NET.replace("range(3)", "range(45)")
    text, data = edited("randn(6, 4)", "randn(6, 4) + (step == 11)", body, every=20)
    assert "First difference seen" in text and "not kept in full" in data["not_searched"][0]
    assert "The losses already differ in pass 12" in text


def test_a_trace_without_forward_values_says_so():
    def as_format_1(trace):
        events = [replace(e, values=(), constants=()) if isinstance(e, Pass) else e for e in trace.events]
        return replace(trace, events=tuple(events))

    text, data = told(as_format_1(recorded(NET)), recorded(NET.replace("tanh", "relu")))
    assert "The loss differs" in data["first_difference"]["message"]
    assert "First difference seen" in text and "A has no forward values" in text


@pytest.mark.parametrize(
    ("fault", "kind"), [("in-place", "raised"), ("missing-step", "passes"), ("broadcast", "input"), ("nan", "value")]
)
def test_classic_faults(fault, kind):
    broken = preset_trace("faults", "RuntimeError" if kind == "raised" else None, fault=fault)
    _, data = told(preset_trace("faults", fault=fault, version="fixed"), broken)
    assert data["first_difference"]["kind"] == kind


def test_an_error_from_a_sample_is_within_what_the_norms_allow():
    body = """
        scores = torch.randn(8, 4, 32, 32, requires_grad=True)
        att = scores.masked_fill(torch.ones(32, 32).tril() == 0, -1e9).softmax(-1)
        att.pow(2).sum().backward()
    """
    own, theirs = (plain(program(text))["att"].norm().item() for text in (body, body.replace("(-1)", "(-2)")))
    found = compare(recorded(body), recorded(body.replace("(-1)", "(-2)"))).divergence.first.distance
    assert found.basis == "sample" and 0.5 < found.error <= (own + theirs) / own
