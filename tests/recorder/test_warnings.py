import contextlib
import warnings

import pytest

import explorer
from tests.support import command, plain, program

SETUP = """
import warnings
model, x, y = nn.Linear(3, 1), torch.randn(4, 3), torch.randn(4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
"""
WARNING_CALLS = {
    "a function in Python": "F.mse_loss(model(x), y)",
    "a module": "nn.MSELoss()(model(x), y)",
    "a helper of a function": "F.softmax(model(x))",
    "a function in C++": "torch.tensor(x)",
    "a kernel": "x[0, :1].std()",
    "an attribute": "model(x).grad",
    "a wrapped method": "torch.optim.lr_scheduler.StepLR(optimizer, 1).step()",
    "a function of the program's": "(lambda: warnings.warn('mine', stacklevel=2))()",
}
FILTERS = {
    "always": "warnings.simplefilter('always')",
    "once for each line": "warnings.simplefilter('default')",
    "once for each module": "warnings.simplefilter('module')",
    "none at all": "warnings.resetwarnings()",
    "errors": "warnings.simplefilter('error')",
    "errors, but for torch's": "warnings.simplefilter('error'); warnings.filterwarnings('ignore', module='torch')",
    "only the program's": "warnings.simplefilter('ignore'); warnings.filterwarnings('error', module='__main__')",
}


def outcome(source, around):
    """The warnings that are shown, and the one that is raised."""
    raised = None
    with warnings.catch_warnings(record=True, action="default") as shown, around:
        try:
            plain(source)
        except Warning as error:
            raised = repr(error)
    return [(repr(warning.message), warning.filename, warning.lineno) for warning in shown], raised


@pytest.mark.parametrize("filters", FILTERS)
@pytest.mark.parametrize("call", WARNING_CALLS)
def test_warnings_meet_the_same_filters_and_name_the_same_lines(call, filters):
    line = WARNING_CALLS[call]
    source = program(f"{SETUP}{FILTERS[filters]}\nfor _ in range(2):\n    {line}\n    {line}")
    expected = outcome(source, contextlib.nullcontext())
    assert outcome(source, explorer.record()) == expected
    assert expected != ([], None) or "ignore" in FILTERS[filters]


def test_a_warning_names_its_line_while_passes_are_light():
    source = program(f"{SETUP}model(x).sum().backward()\n{WARNING_CALLS['a wrapped method']}")
    expected = outcome(source, contextlib.nullcontext())
    assert len(expected[0]) == 1
    assert outcome(source, explorer.record(start_at=5)) == expected


def test_the_programs_filters_are_left_as_it_set_them():
    source = program(f"{SETUP}warnings.filterwarnings('error', 'mine')\nmodel(x)")
    with warnings.catch_warnings():
        plain(source)
        expected = list(warnings.filters)
    with warnings.catch_warnings():
        with explorer.record():
            plain(source)
        assert warnings.filters == expected


def test_a_warning_is_shown_once_in_a_new_process(tmp_path):
    """An import on the recorder's part could add a filter, after which Python shows old warnings again."""
    script = tmp_path / "script.py"
    script.write_text(
        program("w = torch.ones(4, 1, requires_grad=True)\nfor _ in range(3): F.mse_loss(w, w[:, 0] * 2)")
    )
    assert command("report", script).stderr.count("Using a target size") == 1
