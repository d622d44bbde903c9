import json
import re
import shlex
import subprocess
import sys
import urllib.request

import pytest

from explorer.presets import PRESETS
from scripts.serving import serving
from tests.support import CASES, ROOT, command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    found = [(page, re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)) for page in PAGES]
    return [pytest.param(block, id=page.name) for page, texts in found for block in texts]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code, tmp_path):
    (tmp_path / "example.py").write_text(code)
    assert subprocess.run([sys.executable, "example.py"], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("session", blocks("console"))
def test_commands_run(session, tmp_path):
    (tmp_path / "train.py").write_text((CASES / "healthy" / "four_chunks.py").read_text())
    for line in session.splitlines():
        _, program, name, *arguments = shlex.split(line, comments=True)
        assert program == "autograd-explorer"
        if name != "view":
            assert command(name, *arguments, cwd=tmp_path).returncode == 0, line
            continue
        with serving(
            [sys.executable, "-m", "explorer", name, "--no-browser", "--port", "PORT", *arguments], tmp_path
        ) as server:
            assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(server.url).status == 200


@pytest.mark.parametrize("example", blocks("json"))
def test_the_json_example_has_the_real_keys(example, tmp_path):
    (tmp_path / "train.py").write_text((CASES / "faulty" / "micro_batches.py").read_text() + "missing\n")

    def keys(value):
        value = value[0] if value and isinstance(value, list) else value
        return {key: keys(item) for key, item in value.items()} if isinstance(value, dict) else None

    assert keys(json.loads(command("report", "--json", tmp_path / "train.py").stdout)) == keys(json.loads(example))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_make_targets_exist(page):
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:`|^)make (\w+)", page.read_text(), re.MULTILINE)) <= set(targets)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_headings_that_exist(page):
    def anchors(name):
        headings = re.findall(r"^#+ (.+)", (page.parent / (name or page.name)).read_text(), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

    links = re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text())
    assert [(name, anchor) for name, anchor in links if anchor not in anchors(name)] == []


def test_every_url_key_and_every_kind_is_documented():
    presets, findings = ((ROOT / "docs" / name).read_text() for name in ("presets.md", "findings.md"))
    keys = {key for p in PRESETS.values() for c in p.controls for key in (p.key, c.key, *c.choices)}
    kinds = {case["kind"] for case in json.loads((CASES / "expected.json").read_text()).values()} - {"none"}
    assert [key for key in keys if f"`{key}`" not in presets] + [k for k in kinds if f"`{k}`" not in findings] == []
