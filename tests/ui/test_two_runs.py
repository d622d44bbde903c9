import json
import sys

from playwright.sync_api import expect

from explorer import targets
from explorer.trace import file as trace_file
from scripts.serving import serving
from tests.support import command, preset_trace, program

SCRIPT = program(
    "import sys\nw = torch.ones(2, requires_grad=True)\n(w * float(sys.argv[1]) * float(sys.argv[2])).sum().backward()"
)
OWN_ARGUMENTS = ["--args-a", "2", "--args-b", "'3'", "--", "5"]


def test_each_side_has_its_own_arguments_after_the_shared_ones(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    done = command("compare", "train.py", "--json", "-o", "both.html", *OWN_ARGUMENTS, cwd=tmp_path)
    result = json.loads(done.stdout)
    assert done.returncode == 1 and "norm 14.14 in A, norm 21.21 in B" in result["first_difference"]["message"]
    assert "train.py 5 2 (A) against train.py 5 3 (B)" in (tmp_path / "both.html").read_text(encoding="utf-8")


def test_runs_of_one_name_go_by_what_tells_them_apart():
    assert targets.labels("work/old/train.py", "work/other/train.py") == ["old/train.py", "other/train.py"]
    assert targets.labels("preset:linear", "preset:linear?steps=2") == ["linear", "linear?steps=2"]


def test_bad_calls_are_refused_before_any_run(tmp_path):
    (tmp_path / "train.py").write_text("open('ran', 'w')")
    for arguments, cause in [
        (["train.py"], "second target"),
        (["train.py", "--args-b", "'open"], "No closing quotation"),
        (["train.py", "preset:linear", "--args-b", "1"], "is not one"),
        (["train.py", "train.py", "-o", "both.svg"], "must end in .html"),
    ]:
        done = command("compare", *arguments, cwd=tmp_path)
        assert done.returncode == 2 and cause in done.stderr and not (tmp_path / "ran").exists()


def test_two_scripts_and_two_uploads_in_the_app(tmp_path, visit):
    (tmp_path / "train.py").write_text(SCRIPT)
    view = [sys.executable, "-m", "explorer", "view", "--no-browser", "--port", "PORT", tmp_path / "train.py"]
    with serving([*view, *OWN_ARGUMENTS]) as server:
        page = visit(server.url)
        expect(page.locator("h1")).to_contain_text("train.py 5 3 (B): first difference, at pass 1, forward")
        page.get_by_test_id("stSidebar").get_by_text("A", exact=True).click()
        expect(page.locator(".lens-caption")).to_contain_text("The graph of A")

        page = visit(f"{server.url}/?preset=upload")
        for index, version in enumerate(("fixed", "broken")):
            content = trace_file.encode(preset_trace("faults", fault="double-softmax", version=version))
            upload = {"name": f"{version}.gradtrace", "mimeType": "", "buffer": content}
            page.locator("input[type=file]").nth(index).set_input_files(upload)
        expect(page.locator(".sections:visible")).to_contain_text("Only B computes logits.softmax(1)")
        expect(page.locator("h1")).to_contain_text("fixed.gradtrace (A) against broken.gradtrace (B)")
        page.get_by_test_id("stSidebar").get_by_text("Classic faults").click()
        expect(page.locator("h1")).to_contain_text("Classic faults")
        page.get_by_text("Your own trace").click()
        page.get_by_role("button", name="Stop comparing with broken.gradtrace").click()
        expect(page.locator("h1")).to_contain_text("faults.py: ")
