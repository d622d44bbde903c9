import re

import pytest
from playwright.sync_api import expect

from explorer import exports
from explorer.analysis.words import number
from explorer.derivatives import rule_for
from tests.derivatives.cases import trace_of_cases
from tests.support import plain, program, trace_of

PROGRAMS = {
    "neuron": """
        x = torch.tensor(0.2699)
        w = torch.tensor(0.7, requires_grad=True)
        z = w * x
        loss = z / 4 + w.sin()
        loss.backward()
    """,
    "layer": """
        x, y = torch.randn(3, 2), torch.tensor([0, 1, 1])
        layer = nn.Linear(2, 2)
        out = layer(x)
        loss = F.cross_entropy(out, y)
        loss.backward()
    """,
    "names": """
        a, b, g = (torch.rand(1, requires_grad=True) for _ in range(3))
        y = (a + g) / (b + 1)
        y = y.tanh()
        y.backward()
    """,
    "node hook": """
        edited = torch.rand(2, requires_grad=True).exp()
        edited.grad_fn.register_hook(lambda sent, _: (sent[0] * 2,))
        edited.sum().backward()
    """,
    "large hook": """
        edited = torch.rand(100, 100, requires_grad=True).exp()
        edited.grad_fn.register_hook(lambda sent, _: (sent[0] * 2,))
        edited.sum().backward()
    """,
    "tensor hook": """
        v = torch.rand((), requires_grad=True)
        middle = v.exp()
        middle.register_hook(lambda g: g * 2)
        middle.sin().backward()
    """,
    "complex": """
        c = torch.rand(2, dtype=torch.cfloat, requires_grad=True)
        square = c * c
        square.abs().sum().backward()
    """,
    "large": """
        big = torch.rand(100, 100, requires_grad=True)
        scaled = big * torch.rand(100, 1, requires_grad=True)
        scaled.sum().backward()
    """,
    "half": """
        rough = torch.randn(4, 4, dtype=torch.bfloat16, requires_grad=True)
        (rough @ rough).softmax(0).tanh().std().backward()
    """,
    "constant": """
        offset = torch.tensor(2.5)
        (torch.ones((), requires_grad=True) + offset).backward()
    """,
    "function": """
        class Round(torch.autograd.Function):
            forward = staticmethod(lambda _, x: x.round())
            backward = staticmethod(lambda _, g: g)
        rounded = Round.apply(torch.rand(2, requires_grad=True))
        rounded.sum().backward()
    """,
    "literal": """
        plain = torch.tensor(2.0, requires_grad=True)
        times = plain * -3
        rest = 5 - times
        rest.backward()
    """,
    "not asked": """
        asked, other = torch.rand(9, requires_grad=True), torch.rand(9, requires_grad=True)
        torch.autograd.grad((asked * other * 1e-3).sum(), asked)
    """,
    "batch": """
        rows, line = torch.rand(32, 32), nn.Linear(32, 1)
        line(rows).norm().backward()
    """,
    "halves": """
        whole = torch.ones(4, requires_grad=True)
        weak, strong = whole.chunk(2)
        ((weak * 0.001).sum() + (strong * 100).sum()).backward()
    """,
    "pieces": """
        once, twice = torch.ones(2, requires_grad=True).unbind()
        thrice = once * 3
        fivefold = twice * 5
        (thrice + fivefold + twice).backward()
    """,
    "rebound": """
        cost = torch.tensor(3.0, requires_grad=True) ** 2
        cost = cost / 4
        cost.backward()
    """,
    "diamonds": """
        start = torch.tensor(0.5, requires_grad=True)
        state = start
        for _ in range(30):
            state = state.sin() + state / 8
        state.backward()
    """,
}
SHOW = """([pass, name, tick]) => {
    const { store } = document.querySelector(".viewer");
    const stops = store.page.stops.flatMap((stop, at) => (stop.kind === "pass" ? [at] : []));
    store.go(stops[pass], tick ?? Infinity, { selected: null });
    const named = (title) => (name.includes("=") ? title.startsWith(name) : title === name);
    store.select(store.graph.nodes.findIndex((_, node) => named(store.fact(node).name)));
}"""


@pytest.fixture(scope="module")
def open_trace(browser, tmp_path_factory):
    problems = []

    def opened(trace):
        file = tmp_path_factory.mktemp("inspector") / "page.html"
        file.write_bytes(exports.export(trace, "html"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.goto(file.as_uri())
        page.wait_for_selector(".inspector", state="attached")
        return page

    yield opened
    assert problems == []


@pytest.fixture(scope="module")
def inspect(open_trace):
    """Each program is one pass of one page."""
    page = open_trace(trace_of("\n".join(PROGRAMS.values())))

    def inspector(key, name, tick=None):
        page.evaluate(SHOW, [list(PROGRAMS).index(key), name, tick])
        return page.locator(".inspector")

    return inspector


@pytest.fixture(scope="module")
def oracle():
    return plain(program("\n".join([PROGRAMS["neuron"], PROGRAMS["layer"]])))


def test_the_viewer_reproduces_autograd_with_every_formula(open_trace):
    trace = trace_of_cases(dtype="float32")
    worked = [
        [index for index, node in enumerate(trace.graphs[event.graph].nodes) if rule_for(node.op, node.settings).steps]
        for event in trace.passes
    ]
    unworked = open_trace(trace).evaluate(
        """(worked) => {
            const { store } = document.querySelector(".viewer");
            const stops = store.page.stops.flatMap((stop, at) => (stop.kind === "pass" ? [at] : []));
            return worked.flatMap((nodes, pass) => (store.go(stops[pass]), nodes.flatMap((node) => {
                store.set({ selected: node, inspecting: true });
                const text = document.querySelector(".inspector").textContent;
                const whole = document.querySelector(".inspector .line b") && !/worked out|undefined|[{}]/.test(text);
                return whole ? [] : [text];
            })));
        }""",
        worked,
    )
    assert unworked == [] and sum(map(len, worked)) > 150


def test_a_step_is_worked_with_the_nodes_own_names_and_numbers(inspect):
    expect(inspect("neuron", "z = ").locator(".line")).to_have_text(
        ["z = w · x = 0.1889", "∂loss/∂w += g · x = 0.25 · 0.2699 = 0.06747"]
    )


def test_a_node_shows_no_result_before_it_has_run(inspect):
    inspector = inspect("neuron", "z = ", tick=0)
    expect(inspector.locator(".line")).to_have_text(["z = w · x = 0.1889", "∂loss/∂w += g · x"])
    expect(inspector).not_to_contain_text("0.25")
    expect(inspect("neuron", "z = ", tick=-100)).not_to_contain_text("0.1889")
    expect(inspect("neuron", "w", tick=0).locator(".path")).to_have_count(0)


def test_an_input_that_needs_no_gradient_shows_its_value(inspect):
    expect(inspect("constant", "offset").locator(".details")).to_contain_text(re.compile("needs no gradient.*2.5"))


def test_a_number_in_the_program_is_written_as_that_number(inspect):
    expect(inspect("literal", "times = ").locator(".line")).to_have_text(
        ["times = plain · (-3) = -6", "∂rest/∂plain = g · (-3) = -1 · (-3) = 3"]
    )
    expect(inspect("literal", "rest = ").locator(".line")).to_have_text(["∂rest/∂times = −g = -1"])


def test_a_derivative_that_was_not_asked_for_is_not_called_none(inspect):
    expect(inspect("not asked", "other").locator(".card", has_text="∂")).to_contain_text("not computed")


def test_a_vectors_value_and_gradient_wrap_alike(inspect):
    grids = inspect("not asked", "asked").locator(".numbers")
    expect(grids).to_have_count(2)
    columns = grids.evaluate_all("grids => grids.map(g => getComputedStyle(g).gridTemplateColumns.split(' ').length)")
    assert columns == [4, 4]


def test_a_leaf_shows_its_paths(inspect, oracle):
    inspector = inspect("neuron", "w")
    expect(inspector.locator(".line")).to_have_text(
        f"∂loss/∂w = the sum over 2 paths = {number(oracle['w'].grad.item())}"
    )
    expect(inspector.locator(".path").last).to_contain_text(re.compile("0.25.*0.2699.*= 0.06747"))


def test_an_element_of_a_leaf_shows_its_paths(inspect, oracle):
    inspector = inspect("layer", "layer.weight")
    inspector.locator(".picking .numbers button").nth(1).click()
    measured = number(oracle["layer"].weight.grad[0, 1].item())
    expect(inspector.locator(".line")).to_have_text(f"∂loss/∂layer.weight[0,1] = the sum over 3 paths = {measured}")


def test_paths_are_followed_through_a_batch_of_a_thousand_values(inspect):
    expect(inspect("batch", "line.weight").locator(".line")).to_contain_text("the sum over 32 paths")


def test_half_precisions_rounding_is_not_taken_for_a_wrong_rule(inspect):
    expect(inspect("half", "rough").locator(".line")).to_contain_text("the sum over")


def test_many_long_paths_are_counted_and_cut_short(inspect):
    inspector = inspect("diamonds", "start")
    expect(inspector.locator(".line")).to_contain_text("the sum over 1.07e9 paths")
    expect(inspector.locator(".path")).to_have_count(3)
    expect(inspector.locator(".rule")).to_contain_text(re.compile(r"46 more.*smaller, together"))


def test_picking_lights_the_elements_that_made_one(inspect, oracle):
    inspector = inspect("layer", "out = ")
    inspector.locator(".picking .numbers button").first.click()
    inspector.page.keyboard.press("ArrowDown")
    inspector.page.keyboard.press("ArrowRight")
    line = inspector.locator(".element")
    expect(line).to_contain_text("∂loss/∂layer.weightᵀ[1,1] = x[0,1] · g[0,1] + x[1,1] · g[1,1] + …")
    expect(line.locator("b")).to_have_text(number(oracle["layer"].weight.grad[1, 1].item()))
    lit = inspector.locator(".card", has_text="constant").locator(".lit")
    expect(lit).to_have_text([number(value) for value in oracle["x"][:, 1].tolist()])


def test_symbols_are_none_of_the_programs_names(inspect):
    lines = inspect("names", "y = (a").locator(".line").all_text_contents()
    assert [line.split(" = ")[1] for line in lines] == ["u / v", "grad / v", "−grad · u / v²"]
    expect(inspect("names", "y = y").locator(".forward")).to_contain_text("loss = tanh(y)")


@pytest.mark.parametrize(
    ("key", "name", "reason"),
    [
        ("node hook", "edited =", "does not give the gradients that were measured"),
        ("large hook", "edited =", "A hook may replace"),
        ("complex", "square =", "complex"),
        ("function", "rounded =", "custom Function"),
        ("tensor hook", "v", "do not add up to the measured gradient"),
    ],
)
def test_a_rule_that_is_not_true_here_is_not_shown(inspect, key, name, reason):
    inspector = inspect(key, name)
    expect(inspector.locator(".rule")).to_contain_text(reason)
    expect(inspector.locator(".line")).to_have_count(0)


def test_the_loss_does_not_share_its_name_with_an_earlier_tensor(inspect):
    expect(inspect("rebound", "cost = cost").locator(".line").last).to_contain_text("∂loss/∂cost = ")


def test_a_mask_does_not_name_the_number_that_it_picks(open_trace):
    body = "x = torch.randn(3, requires_grad=True)\nmask = x > 0\ny = torch.where(mask, x, 0.0)\ny.sum().backward()"
    page = open_trace(trace_of(body))
    page.evaluate(SHOW, [0, "y =", None])
    expect(page.locator(".inspector .forward")).to_contain_text("y = x if mask else b")


@pytest.mark.parametrize("size", [2, 20])
def test_a_constant_does_not_name_its_transpose(open_trace, size):
    body = f"x, W = torch.rand(1, {size}, requires_grad=True), torch.rand({size}, {size})\n"
    page = open_trace(trace_of(body + "y = F.linear(x, W)\ny.sum().backward()"))
    page.evaluate(SHOW, [0, "y =", None])
    forward = page.locator(".inspector .forward")
    expect(forward).to_contain_text("y = x @ ")
    expect(forward).not_to_contain_text("W")


def test_a_constant_does_not_name_another_of_its_norm(open_trace):
    body = "p, t = torch.rand(2, requires_grad=True), torch.tensor([1.0, 0.0])\n"
    page = open_trace(trace_of(body + "loss = F.binary_cross_entropy(p, t, weight=1 - t)\nloss.backward()"))
    page.evaluate(SHOW, [0, "loss =", None])
    line = page.locator(".inspector .line", has_text="∂loss/∂p").first
    expect(line).to_contain_text("− t")
    expect(line).not_to_contain_text("g · t")


@pytest.mark.parametrize("use", ["a, b = x\nloss = a * b", "loss = 0\nfor v in x:\n    loss = loss + v"])
def test_taking_a_tensor_apart_is_titled_by_its_operation(open_trace, use):
    page = open_trace(trace_of(f"x = torch.ones(2, requires_grad=True)\n{use}\nloss.backward()"))
    page.evaluate(SHOW, [0, "unbind", None])
    expect(page.locator(".inspector")).to_contain_text("UnbindBackward0")


def test_a_route_shows_the_result_that_it_goes_through(inspect):
    ran = plain(program(PROGRAMS["halves"]))
    strong = number(ran["whole"].grad[2:].norm().item(), 3)
    expect(inspect("halves", "whole").locator(".path .factor", has_text="split")).to_have_text(f"{strong}split")


def test_only_a_result_with_several_uses_is_added_to(inspect):
    expect(inspect("pieces", "thrice =").locator(".line").last).not_to_contain_text("+=")
    expect(inspect("pieces", "fivefold =").locator(".line").last).to_contain_text("+=")


def test_the_tree_shows_the_gradient_of_each_result(open_trace):
    page = open_trace(trace_of("a, _, c = torch.ones(3, requires_grad=True).unbind(); (a * 3 + c * 5).backward()"))
    page.get_by_role("button", name="Tree", exact=True).click()
    row = page.locator(".tree .row", has_text="UnbindBackward0").first
    expect(row.locator(".tree-gradient")).to_have_text("← 3, None, 5")


def test_no_sum_is_written_from_a_sample(inspect):
    inspector = inspect("large", "scaled =")
    expect(inspector.locator(".rule")).to_contain_text("only a sample")
    expect(inspector.locator(".line:has(b)")).to_have_text([re.compile(r"/∂big\[0,0\] = ")])
    expect(inspect("large", "big").locator(".rule")).to_contain_text("norm along its only route")


@pytest.mark.parametrize("width", [390, 1280, 1920])
def test_no_cards_numbers_run_into_the_next(open_trace, width):
    body = """
        net = nn.Sequential(nn.Linear(5, 4), nn.Linear(4, 8), nn.Linear(8, 3))
        (net(torch.randn(6, 5)).mean() / 100).backward()
    """
    page = open_trace(trace_of(body))
    page.set_viewport_size({"width": width, "height": 900})
    overflows = page.evaluate(
        """() => {
            const { store } = document.querySelector(".viewer");
            return store.graph.nodes.flatMap((_, node) => {
                store.select(node);
                return [...document.querySelectorAll(".card")].map((card) => card.scrollWidth - card.clientWidth);
            });
        }"""
    )
    assert len(overflows) > 40 and max(overflows) <= 1
