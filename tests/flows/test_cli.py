"""The command line, and settings in all the ways that they are given."""

import json
import os
import subprocess
import sys

import pytest
from support import cli, put

from shardline.config.settings import make_spec
from shardline.errors import InputError
from shardline.flows import api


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


INTERRUPTED = """
import os, signal, sys, threading, time, psutil
signal.signal(signal.SIGINT, signal.default_int_handler)
moment, sys.argv = sys.argv[1], ["shardline", "build", "dots", "out", "--workers", "1"]

def ctrl_c():
    os.killpg(0, signal.SIGINT)
    time.sleep(5)

class Finalized:
    __del__ = lambda self: ctrl_c()

class Finder:
    def find_spec(self, name, *_):
        if name == "click" and moment == "import":
            try:
                ctrl_c()
            except KeyboardInterrupt:
                pass
            raise ImportError("as a compiled module does")
        if name == "click" and moment == "finalizer":
            Finalized()

def at_a_workers_start():
    while not any("LokyProcess" in " ".join(one.cmdline()) and one.memory_info().rss > 15e6
                  for one in psutil.Process().children()):
        time.sleep(0.002)
    ctrl_c()

sys.meta_path.insert(0, Finder())
threading.Thread(target=at_a_workers_start, daemon=True).start()
from shardline.flows.cli import main
main()
"""


@pytest.mark.parametrize("moment", ["import", "finalizer", "worker"])
def test_an_early_ctrl_c_gets_one_line(tmp_path, moment):
    done = subprocess.run(
        [sys.executable, "-c", INTERRUPTED, moment],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    said = [line for line in (done.stdout + done.stderr).splitlines() if line and "%" not in line]
    assert (done.returncode, said) == (130, ["Interrupted. The same command resumes."])


def test_a_build_from_python_prints_nothing_and_leaves_logging_alone(tmp_path):
    script = (
        "import logging, shardline, sys\n"
        "shardline.build('dots', sys.argv[1], examples=60, image_size=16)\n"
        "assert not logging.getLogger().handlers"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
