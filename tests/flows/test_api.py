"""The Python functions as a user, a type checker and an old deployment meet them."""

import ast
import dataclasses
import inspect
import io
import json
import os
import re
import subprocess
import sys
import typing

import pytest
from PIL import Image
from support import ROOT, put

import shardline
from shardline.config import keywords, settings
from shardline.config.spec import Spec
from shardline.flows import api
from shardline.flows.cli import terminal

PROGRAM = """
import pathlib, shardline
data = shardline.build(pathlib.Path("a"), "b", examples=5, split={"train": 1}, columns={"label": "x"})
count: int = len(data) + len(data.classes)
folder: str = shardline.train(data, "m", epochs=2, from_model=pathlib.Path("n"))
score: float = shardline.evaluate(folder, split="val").scores["f1"]
shardline.load(shardline.open("b"), "val", batch_size=8, augment=shardline.Augment())
shardline.laod("x")  # wrong
shardline.build("a", "b", exampels=5)  # wrong
shardline.train(data, "m", epochs="many")  # wrong
shardline.evaluate("m", split="valid")  # wrong
shardline.run(retrys=1)  # wrong
shardline.load("b", batchsize=8)  # wrong
shardline.batches("b", shuffle="yes")  # wrong
shardline.mix({"b": 1}, cache="ram")  # wrong
shardline.open("b").clases  # wrong
"""


def test_mypy_refuses_just_the_wrong_lines(tmp_path):
    config = put(tmp_path / "mypy.ini", "[mypy]\nfollow_imports = silent\nno_site_packages = True")
    command = [sys.executable, "-m", "mypy", "--config-file", config, "--cache-dir", tmp_path]
    said = subprocess.run([*command, "-c", PROGRAM], cwd=ROOT, capture_output=True, text=True)
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r":(\d+): error", said.stdout))) == wrong, said.stdout


@pytest.mark.parametrize(
    ("typed", "scopes"),
    [
        (keywords.Audit, api.AUDIT),
        (keywords.Verify, ["runner"]),
        (keywords.Build, api.BUILD),
        (keywords.Train, api.TRAIN),
        (keywords.Evaluate, api.EVALUATE),
        (keywords.Run, api.RUN),
    ],
)
def test_the_keywords_are_the_specs(typed, scopes):
    expected = {}
    for name, setting in settings.by_keyword(scopes).items():
        section = Spec()
        for part in setting.place[:-1]:
            section = getattr(section, part)
        expected[name] = typing.get_type_hints(type(section))[setting.place[-1]]
        if setting.place in settings._PATHS:
            expected[name] |= os.PathLike[str]
        if setting.place == ("split", "shares"):  # Also as text, like the option.
            expected[name] = dict[str, float] | str | None
    assert typing.get_type_hints(typed) == expected
    function = getattr(shardline, typed.__name__.lower())
    assert expected.keys() <= inspect.signature(function).parameters.keys()
    assert all(f"\n    {name}: " in function.__doc__ for name in expected)


def test_the_keywords_of_load_are_its_options():
    from shardline.loader.options import Options

    assert list(keywords.Load.__annotations__) == [f.name for f in dataclasses.fields(Options)]


def test_type_checkers_see_the_names_that_exist():
    seen = {
        name.asname or name.name: f"{node.module.removeprefix('shardline.')}:{name.name}"
        for node in ast.walk(ast.parse(inspect.getsource(shardline)))
        if isinstance(node, ast.ImportFrom) and node.module != "typing"
        for name in node.names
    }
    assert seen == shardline._HOMES


def test_importing_is_light():
    script = (
        "import sys, shardline\n"
        "assert not {'numpy', 'pydantic'} & set(sys.modules)\n"
        "import shardline.model.api, shardline.model.registry.candidate, shardline.flows.api\n"
        "assert not {'tensorflow', 'apache_beam', 'prefect'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_dataset_describes_itself(dots):
    counts = "train 320, val 40, test 40"
    assert repr(dots) == f"<Dataset {dots.manifest.version}: objects, 3 classes; {counts}>"
    assert Image.open(io.BytesIO(dots._repr_png_())).width > 500
    empty = dataclasses.replace(dots, manifest=dots.manifest.model_copy(update={"splits": {}}))
    assert (len(dots), len(empty), bool(empty)) == (400, 0, True)
    assert shardline.open(ROOT / "tests/stored/1/run")._repr_png_() is None


def test_a_table_is_whole_and_literal(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    name = "[red]:cat: " + "long " * 60 + "end"
    terminal.table(["[b]", "n"], [[name, 1200], ["\x1b[2J", 5]])
    assert capsys.readouterr().out.splitlines() == [
        f"{'[b]':{len(name)}}      n",
        f"{name}  1,200",
        "\ufffd[2J".ljust(len(name)) + "      5",
    ]


def test_deployments_registered_by_0_2_0_still_find_their_flows():
    from prefect.flows import load_flow_from_entrypoint

    stored = json.loads((ROOT / "tests/stored/deployments-0.2.0.json").read_text())
    for one in stored["deployments"]:
        flow = load_flow_from_entrypoint(one["entrypoint"])
        parameters = flow.validate_parameters(one["parameters"] | {"spec": stored["spec"]})
        assert (flow.name, parameters["spec"].gate.floors) == (one["flow"], {"f1": 0.8})
    assert len(stored["deployments"]) == 6
