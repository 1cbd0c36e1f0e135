"""Installed outside the checkout, as users and the Dockerfile install it."""

import json
import os
import re
import subprocess
import sys

import pytest
from support import ROOT, put

UV = os.path.join(os.path.dirname(sys.executable), "uv")
FILES = ("pyproject.toml", "README.md", "LICENSE", "shardline", "beam_jobs", "model", "flows")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    run("cp", "-R", *FILES, folder, cwd=ROOT)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-m", "."],
    ):
        run("git", *command, cwd=folder)
    return folder


def installed(requirement, folder):
    run(UV, "venv", "-p", sys.executable, folder)
    run(UV, "pip", "install", "-p", folder, "-c", ROOT / "pins.txt", requirement)
    return folder


def test_a_wheel_runs_beside_the_users_own_model_py_and_git_gives_the_same_files(
    repository, tmp_path
):
    run(UV, "build", "--wheel", "-o", tmp_path, repository)
    from_wheel = installed(next(tmp_path.glob("*.whl")), tmp_path / "wheel")
    from_git = installed(f"shardline @ git+file://{repository}", tmp_path / "git")
    packages = [next(venv.glob("lib/*/site-packages/shardline")) for venv in (from_wheel, from_git)]
    run("diff", "-r", *packages)
    assert not (packages[0].parent / "model").exists()

    for name in ("model.py", "flows.py", "beam_jobs.py"):
        put(tmp_path / "work" / name, "raise SystemExit('this is the users own file')")
    done = run(
        from_wheel / "bin/shardline",
        "run",
        "--examples",
        200,
        "--image-size",
        32,
        "--epochs",
        1,
        "--out",
        "out",
        cwd=tmp_path / "work",
    )
    assert json.loads((tmp_path / "work/out/metrics.json").read_text())["examples"] == 20
    assert all(
        (tmp_path / "work/out" / name).exists()
        for name in ("dataset", "model/model.keras", "report.html")
    )
    assert not [
        word
        for word in ("tensorflow", "prefect", "beam", "warning", "cuda")
        if word in done.stderr.lower()
    ]


@pytest.mark.parametrize("stage", ["cpu", "gpu", "beam-worker"])
def test_the_dockerfiles_install_steps(repository, tmp_path, stage):
    run(UV, "build", "--wheel", "-o", tmp_path / "wheels", repository)
    run("cp", ROOT / "pins.txt", ROOT / "deploy/worker-requirements.txt", tmp_path)
    run(UV, "venv", "-p", sys.executable, tmp_path / ".venv")
    text = (ROOT / "deploy/Dockerfile").read_text().split(f" AS {stage}\n")[1].split("\nFROM ")[0]
    steps = re.findall(
        r"^RUN pip install --no-cache-dir (.*)", text.replace("/opt/shardline/", ""), re.M
    )
    # NVIDIA's libraries are gigabytes, so they are only resolved.
    install = f"{UV} pip install -p .venv {'--dry-run' * (stage == 'gpu')}"
    logs = [run("sh", "-ec", f"{install} {step}", cwd=tmp_path).stderr for step in steps]
    if stage == "gpu":
        assert "nvidia-cudnn" in logs[0]
    elif stage == "cpu":
        assert "Usage" in run(tmp_path / ".venv/bin/shardline", "--help").stdout
    else:
        run(
            tmp_path / ".venv/bin/python",
            "-c",
            "import shardline.beam_jobs.indexing.listing, shardline.beam_jobs.writing.write",
            cwd=tmp_path,
        )
        assert not re.search("tensorflow|prefect", "".join(logs))
