"""Replicas, workers and resuming, each in real processes."""

import json
import subprocess
import sys

import numpy as np
import pytest
from support import all_gone, build, cli, environment, family, free_port, put, start, wait_for

from shardline.model.serving import card as cards
from shardline.model.serving import saving
from shardline.tasks import METRICS

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """257 to train, which leaves a last batch of one; 37 and 41, both prime, to score."""
    shares = {"train": 257 / 335, "val": 37 / 335, "test": 41 / 335}
    folder = tmp_path_factory.mktemp("awkward")
    code = folder / "source/dots.py"
    code.parent.mkdir()
    code.write_text(
        "import numpy as np\n"
        "def dots():\n"
        "    random = np.random.default_rng(0)\n"
        f"    for split, count in { {name: round(335 * share) for name, share in shares.items()} }.items():\n"
        "        for _ in range(count):\n"
        "            image, (y, x), c = random.integers(0, 40, (32, 32, 3), np.uint8), random.integers(0, 27, 2), random.integers(3)\n"
        "            image[y : y + 5, x : x + 5, c] = 255\n"
        "            yield {'image': image, 'split': split, 'boxes': [np.array([y, x, y + 5, x + 5]) / 32], 'classes': [c]}\n"
    )
    dataset = build(f"{code}:dots", folder / "out")
    assert [info.examples for info in dataset.manifest.splits.values()] == [257, 37, 41]
    return dataset.path


def on_two_workers(*arguments, start=start):
    """Runs a command as two processes of one cluster. `{}` in an argument is the worker's number."""
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
    processes = [
        start(
            *(str(argument).format(index) for argument in arguments),
            env=environment(
                TF_CONFIG=json.dumps(
                    {"cluster": cluster, "task": {"type": "worker", "index": index}}
                )
            ),
            **PIPES,
        )
        for index in range(2)
    ]
    try:
        outputs = [process.communicate(timeout=300) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], outputs
    return [stdout for stdout, _ in outputs]


def test_replicas_and_workers_train_and_give_equal_figures(awkward, tmp_path):
    assert (
        "on 2 replicas"
        in cli("train", awkward, tmp_path / "model", "--replicas", 2, "--epochs", 10).stderr
    )
    command = ("evaluate", tmp_path / "model", "--json")
    outputs = [
        cli(*command).stdout,
        cli(*command, "--replicas", 2).stdout,
        *on_two_workers(*command),
    ]
    one, *others = (
        {name: value for name, value in json.loads(text).items() if name in ("examples", *METRICS)}
        for text in outputs
    )
    assert one["examples"] == 41
    assert one["position_color_accuracy"] > 0.95
    assert others == [pytest.approx(one, abs=1e-5)] * 3


def test_two_workers_train_and_only_the_chief_writes(awkward, tmp_path):
    on_two_workers("train", awkward, tmp_path / "worker{}", "--epochs", 10, "--batch-size", 16)
    assert [path.name for path in tmp_path.iterdir()] == ["worker0"]
    assert cards.read_card(cards.model_file(tmp_path / "worker0")).history[-1]["val_f1"] > 0.95


def test_a_killed_training_ends_with_the_same_weights(awkward, tmp_path):
    settings = (
        "--epochs",
        8,
        "--network",
        "tutorial",
        "--augment",
    )  # Dropout and augmentation both draw.
    cli("train", awkward, tmp_path / "whole", *settings)
    process = start("train", awkward, tmp_path / "broken", *settings)
    wait_for((tmp_path / "broken/checkpoint.npz").exists, pause=0.01)
    children = family(process)
    process.kill()
    all_gone(children)
    assert "Resuming at epoch" in cli("train", awkward, tmp_path / "broken", *settings).stderr
    whole, broken = (
        saving.load_core(cards.model_file(tmp_path / name)).get_weights()
        for name in ("whole", "broken")
    )
    assert all(np.array_equal(a, b) for a, b in zip(whole, broken, strict=True))
    assert not (tmp_path / "broken/checkpoint.npz").exists()


def test_the_gpu_check_passes_on_logical_devices_but_names_an_unusable_gpu(tmp_path):
    put(tmp_path / "nvidia-smi", "#!/bin/sh\necho Tesla T4\necho Tesla T4\n").chmod(0o755)
    settings = environment(COLUMNS="400")
    settings["PATH"] = f"{tmp_path}:{settings['PATH']}"
    settings.pop("CUDA_VISIBLE_DEVICES", None)
    printed, _ = (process := start("check-gpu", env=settings, **PIPES)).communicate()
    _, first, *others = printed.splitlines()
    if first.startswith("yes"):
        assert process.returncode == 0
    else:
        assert "(2 × Tesla T4) that TensorFlow CANNOT USE" in first and process.returncode == 1
    assert len(others) >= 5 and all(line.startswith("yes") for line in others), printed


def test_an_overflow_on_one_worker_skips_the_step_on_both(awkward):
    code = f"""
import shardline
from shardline.model.training import gpu_check
from shardline.model.training.hardware import devices
both = devices.set_up(None)
print([check.holds for check in gpu_check.stepping(shardline.open({awkward!r}), both)])
both.wait_for_all()
"""

    def python(*arguments, **options):
        return subprocess.Popen([sys.executable, "-c", code], **options)

    assert on_two_workers(start=python) == ["[True, True, True]\n"] * 2
