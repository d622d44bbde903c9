import json

from playwright.sync_api import expect

import explorer
from explorer import exports
from explorer.analysis.words import number
from tests.support import command, program, trace_of

PROGRAM = """
class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, power):
        ctx.save_for_backward(x)
        return x**power
    @staticmethod
    def backward(ctx, g):
        return 3 * g * ctx.saved_tensors[0] ** 2, None
x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
right = Cube.apply(x, 3)
wrong = Cube.apply(x, 2)
(right + wrong).sum().backward()
"""
SELECT = """(name) => {
    const { store } = document.querySelector(".viewer");
    store.select(store.graph.nodes.findIndex((_, node) => store.fact(node).name.startsWith(name)), true);
}"""


def test_the_page_opens_on_the_two_gradients_and_each_node_has_its_verdict(visit, tmp_path):
    def opened(trace):
        (tmp_path / "page.html").write_bytes(exports.export(trace, "html"))
        return visit((tmp_path / "page.html").as_uri())

    trace = trace_of(PROGRAM, check=True)
    worst = trace.custom_backwards[1].elements[0]
    page = opened(trace)
    expect(page.locator(".finding.warning")).to_contain_text(explorer.diagnose(trace)[0].message)
    verdict = page.locator(".backward-check")
    expect(verdict).to_contain_text("Its backward is wrong")
    expect(verdict.locator("tbody tr").first).to_have_text(f"x[2] = 3{number(worst.backward)}≠{number(worst.measured)}")
    page.evaluate(SELECT, "right")
    expect(verdict).to_contain_text("passed the check")

    page = opened(trace_of(PROGRAM))
    page.evaluate(SELECT, "wrong")
    expect(page.locator(".backward-check")).to_contain_text("was not checked")


def test_the_command_takes_the_flag(tmp_path):
    (tmp_path / "train.py").write_text(program(PROGRAM))
    done = command("report", "--check", "--json", "train.py", cwd=tmp_path)
    report = json.loads(done.stdout)
    assert done.returncode == 1
    assert [(finding["kind"], finding["line"]) for finding in report["findings"]] == [("wrong-backward", 9)]
    worst = report["custom_backwards"][1]["elements"][0]
    assert round(worst["backward"] / worst["finite_differences"], 4) == 3 * 3**2 / (2 * 3)
