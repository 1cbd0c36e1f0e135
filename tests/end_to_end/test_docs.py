"""The manual's commands and snippets, run in one folder in the order of its pages."""

import os
import re
import runpy
import shlex
import subprocess
import sys

import pytest
from support import ROOT, environment, photo, put

from shardline.config.settings import make_spec
from shardline.flows.cli.group import cli

PAGES = (
    "data",
    "splitting",
    "loader",
    "training",
    "serving",
    "scheduling",
    "scaling",
    "format",
    "python",
    "walkthrough",
)
EVERY_PAGE = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(path):
    return re.findall(r"^```(\w+)\n(.*?)^```", path.read_text(), re.S | re.M)


def test_commands_and_snippets_run(tmp_path):
    for i in range(60):
        put(tmp_path / f"photos/{('cat', 'dog')[i % 2]}/p{i // 4}_{i}.jpg", photo(i))
    env = environment(PATH=f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    snippets = []
    for language, code in (block for page in PAGES for block in blocks(ROOT / f"docs/{page}.md")):
        if named := re.match(r"# (\w+\.(?:py|toml))", code):
            put(tmp_path / named[1], code)
        elif language == "python":
            snippets.append(code)
        elif language == "bash":
            done = subprocess.run(
                ["bash", "-ec", code], cwd=tmp_path, env=env, capture_output=True, text=True
            )
            assert done.returncode == 0, code + done.stderr
    # One interpreter, to import TensorFlow once; each snippet still has its own names.
    script = "".join(f"exec({snippet!r}, {{'__name__': '__main__'}})\n" for snippet in snippets)
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", EVERY_PAGE, ids=lambda page: page.name)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for language, code in blocks(page):
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("shardline "):
                _, name, *arguments = shlex.split(line, comments=True)
                cli.commands[name].make_context(name, arguments)  # Raises if it does not parse.
    for target in re.findall(r"\]\((?!https://)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()


def test_the_settings_page_is_current():
    assert (
        runpy.run_path(ROOT / "docs/settings.py")["page"]()
        == (ROOT / "docs/settings.md").read_text()
    )


@pytest.mark.parametrize(
    "example", sorted(ROOT.glob("examples/*.toml")), ids=lambda path: path.name
)
def test_examples_are_valid(example):
    assert make_spec(example, (), {}).model_dump(exclude_defaults=True)
