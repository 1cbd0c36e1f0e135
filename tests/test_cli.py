"""The command line, and settings in all the ways that they are given."""

import json
import os
import subprocess
import sys

import pytest
from support import cli, put

from shardline.errors import InputError
from shardline.flows import api, gate
from shardline.settings import make_spec
from shardline.spec import Gate


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    script = (
        f"import sys; sys.argv = ['shardline', *{arguments}]\n"
        "from shardline.flows.cli import main; main()\n"
        "assert not {'tensorflow', 'apache_beam', 'prefect'} & set(sys.modules)"
    )
    assert (
        "Usage"
        in subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stdout
    )


def test_inspect(dots, tmp_path):
    described = json.loads(
        cli(
            "inspect", os.path.dirname(dots.path), "--json", "--sheet", tmp_path / "sheet.png"
        ).stdout
    )
    assert (described["path"], described["task"], described["rejected"]) == (
        dots.path,
        "objects",
        0,
    )
    val = described["splits"]["val"]
    assert (val["examples"], val["identities"], val["objects"]) == (40, 4, 40)
    assert all(map(os.path.isfile, val["files"]))
    assert described["statistics"]["box size"]["median"] == 5
    assert (tmp_path / "sheet.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nowhere"], "nowhere: no such file or folder"),
        (["build", "dots", "out", "--exampels", "3"], "--examples"),
        (
            ["build", "dots", "out", "--examples", "0"],
            "data.examples is '0': it should be greater than or equal to 1",
        ),
        (["build", "dots", "out", "--split", "train=0.9,test=0.3"], "add up to 1, not 1.2"),
        (["train", "nowhere", "out"], "no dataset here"),
        (["evaluate", "."], "no model here"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(tmp_path, arguments, message):
    failed = cli(*arguments, status=2, cwd=tmp_path)
    assert message in failed.stderr
    assert (failed.stdout, os.listdir(tmp_path)) == ("", [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[train]\nepoch = 3", 'train.epoch is not a setting. Did you mean "epochs"'),
        ("[data]\nidentity = 'x'", r"Put identity under \[split\]"),
        ("[trian]\nepochs = 3", 'Did you mean "train"'),
        ("[data]\nsource = photos", "not valid TOML"),
        ("[gate]\nfloors = {f2 = 0.5}", '"f2" is not a metric'),
    ],
)
def test_a_faulty_spec_file(tmp_path, text, message):
    with pytest.raises(InputError, match=f"spec.toml: .*{message}"):
        make_spec(put(tmp_path / "spec.toml", text), (), {})


def test_paths_follow_the_spec_file_and_options_win(tmp_path):
    text = "\ufeff[data]\r\nsource = 'data\\photos'\r\n[train]\r\nnetwork = 'model.py:net'\r\nepochs = 3\r\nseed = 1\r\n"
    spec = make_spec(put(tmp_path / "specs/a.toml", text), api.RUN, {"seed": "7"})
    assert (spec.data.source, spec.train.network) == (
        f"{tmp_path}/specs/data/photos",
        f"{tmp_path}/specs/model.py:net",
    )
    assert (spec.train.epochs, spec.train.seed, spec.split.seed) == (3, 7, 7)


@pytest.mark.parametrize(
    ("settings", "current", "outcome"),
    [
        (None, {"f1": 1}, "promoted"),
        ({}, None, "promoted"),
        ({}, {"f1": 0.79}, "promoted"),
        ({}, {"f1": 0.8}, "kept"),
        ({"margin": 0.02}, {"f1": 0.79}, "kept"),
        ({"metric": "mean_error_px"}, {"mean_error_px": 3}, "promoted"),
        ({"floors": {"f1": 0.8, "mean_error_px": 2}, "max_drift": 0.1}, None, "promoted"),
        ({"floors": {"f1": 0.81}}, None, "failed"),
        ({"floors": {"mean_error_px": 1}}, None, "failed"),
        ({"max_drift": 0.09}, {"f1": 0}, "failed"),
    ],
)
def test_the_gate(settings, current, outcome):
    rules = None if settings is None else Gate(**settings)
    assert (
        gate.decide(rules, {"f1": 0.8, "mean_error_px": 2}, current, {"classes": 0.1}).outcome
        == outcome
    )


def test_a_build_from_python_prints_nothing_and_leaves_logging_alone(tmp_path):
    script = (
        "import logging, shardline, sys\n"
        "shardline.build('dots', sys.argv[1], examples=60, image_size=16)\n"
        "assert not logging.getLogger().handlers"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
