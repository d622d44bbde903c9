import graphlib
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from explorer.analysis.flow import Flow
from explorer.analysis.folding.groups import Group
from explorer.draw.data.graph_data import graph_data
from explorer.draw.data.layout_data import SentLayouts
from explorer.draw.graph.diagram import Diagram
from explorer.draw.graph.first_view import MOST_BOXES, Folded
from explorer.draw.graph.fitting import PANEL, Shape
from explorer.draw.graph.layout import Layouts
from explorer.draw.graph.panel import Panel
from tests.support import preset_trace, trace_of

PIECES = [
    "h = h.tanh() + h",
    "h = h * torch.randn(3, requires_grad=True)",
    "h = shared(h)",
    "target = torch.rand(3); h = h - target",
    "h = nn.Sequential(*(nn.Sequential(nn.Linear(3, 3), nn.ReLU()) for _ in range(4)))(h)",
    "early.append(h.view(1, 3)); h = h + early[len(early) // 2].t().squeeze()",
]


def diagram_of(trace, hide=False):
    return Diagram(Flow(trace, trace.passes[0]), frozenset(), hide)


def titles(diagram):
    folded = Panel(diagram, Layouts()).folded
    return [folded.labels.label(part).title for part in (*folded.parts, *folded.opened)]


@given(
    st.lists(st.tuples(st.lists(st.sampled_from(PIECES), min_size=1, max_size=3), st.integers(1, 14)), max_size=6),
    st.booleans(),
    st.integers(),
)
def test_folding_loses_no_node_and_invents_no_dependency(loops, hide, seed):
    lines = [f"for _ in range({times}): {'; '.join(pieces)}" for pieces, times in loops]
    start = "h, shared, early = torch.ones(3, requires_grad=True), nn.Linear(3, 3), []"
    diagram = diagram_of(trace_of("\n".join([start, *lines, "h.sum().backward()"])), hide)
    first = Panel(diagram, Layouts()).folded
    flow, root = diagram.flow, first.root
    assert sorted([*root.nodes(), *diagram.hidden]) == list(range(len(diagram.labels)))
    assert first.count <= MOST_BOXES
    assert all(len(group.parts) <= MOST_BOXES for group in root.groups())

    chance, opened = random.Random(seed), {root}
    for group in root.groups():
        opened.update(
            part for part in group.parts if group in opened and isinstance(part, Group) and chance.random() < 0.6
        )
    box_of = Folded(first.labels, root, frozenset(opened - {root})).position_of
    drawn = {(box_of[link.source], box_of[link.target]) for link in diagram.links}

    def shown_children(node):
        return [
            end
            for child in flow.children(node)
            for end in (shown_children(child) if child in diagram.hidden else [child])
        ]

    shown = [node for node in range(len(flow.nodes)) if node in box_of]
    edges = {(box_of[node], box_of[child]) for node in shown for child in shown_children(node)}
    for box, constant in enumerate(flow.graph.constants, diagram.first_constant):
        edges.update((box_of[user], box_of[box]) for user in constant.users)
    assert drawn == edges
    order = graphlib.TopologicalSorter()
    for source, target in drawn:
        order.add(source, *([target] if target != source else []))
    order.prepare()  # Raises on a cycle.


def test_blocks_fold_into_one_box():
    assert "Block ×6" in titles(diagram_of(preset_trace("transformer", blocks=6, steps=1)))


@pytest.mark.parametrize("step", ["cell(x, h)", "(h * w).sin() + x"])
def test_steps_fold_with_or_without_modules(step):
    trace = trace_of(f"""
        cell, w, h = nn.RNNCell(2, 2), torch.ones(2, requires_grad=True), torch.zeros(2)
        for x in torch.randn(1000, 2): h = {step}
        h.sum().backward()
    """)
    assert "step ×1,000" in titles(diagram_of(trace))
    layouts = SentLayouts()
    graph_data([Flow(trace, trace.passes[0])], frozenset(), layouts)
    assert len(layouts.all) < 30 and not layouts.ran_out


@pytest.mark.parametrize(
    "model",
    [
        "cell = nn.RNNCell(4, 8); h = None\nfor x in torch.randn(20, 2, 4): h = cell(x, h)",
        "cell = nn.LSTMCell(4, 8); s = None\nfor x in torch.randn(20, 2, 4): s = cell(x, s)\nh = s[0]",
        "h = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 6)(torch.randn(2, 3, 8))",
    ],
)
def test_a_repeat_starts_with_its_last_round_open_and_fits_the_panel(model):
    diagram = diagram_of(trace_of(f"{model}\nF.mse_loss(nn.Linear(8, 1)(h), h[..., :1].detach()).backward()"))
    panel = Panel(diagram, Layouts())
    folded = panel.folded
    [repeat] = [group for group in folded.opened if group.kind == "repeat"]
    assert repeat.parts[-1] in folded.opened
    assert sorted(folded.position_of) == list(range(len(diagram.labels)))
    assert PANEL.scale(panel.layout(folded, folded.root).size) >= 1


def test_a_small_repeat_and_loose_leaves_give_way_to_the_terms_of_a_loss():
    trace = trace_of("""
        enc = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8))
        dec = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 8))
        x = torch.randn(32, 8)
        mu, logvar = enc(x).chunk(2, 1)
        z = mu + torch.randn_like(mu) * (0.5 * logvar).exp()
        recon = (dec(z) - x).pow(2).sum(1).mean()
        kl = -0.5 * torch.mean(1 + logvar - mu.pow(2) - logvar.exp())
        loss = recon + 0.1 * kl + 1e-3 * sum(p.pow(2).sum() for p in dec.parameters())
        loss.backward()
    """)
    assert {"enc", "dec", "recon", "kl"} <= {title.split()[0] for title in titles(diagram_of(trace))}


def test_past_the_time_limit_every_box_still_has_a_place():
    trace, layouts = preset_trace("linear"), SentLayouts(seconds=0)
    graph_data([Flow(trace, trace.passes[0])], frozenset(), layouts)
    assert layouts.ran_out and len({tuple(box[:2]) for box in layouts.all[0].boxes}) == 8


def test_a_slow_layout_is_stopped():
    layouts = Layouts(seconds=0.3)
    layout = layouts.of(Shape(((80, 40),) * 90, tuple((a, b) for a in range(90) for b in range(a))))
    assert layouts.ran_out and len(layout.curves) == 90 * 89 // 2


def test_a_line_that_updates_a_variable_names_it_once():
    trace = trace_of("""
        w = torch.ones(3, requires_grad=True); total = w.sum()
        total += F.mse_loss(w.exp().sin().cos().tanh().abs(), w.sigmoid().sqrt().log().neg().relu())
        for _ in range(30): total = total.sin()
        total.backward()
    """)
    updates = [title for title in titles(diagram_of(trace)) if "+=" in title]
    assert updates and not any("total = total +=" in title for title in updates)
