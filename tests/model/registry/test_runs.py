"""The weekly loop and a model's folder, without Prefect and with TensorFlow in this process."""

import json
import os
import shutil
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import ROOT, build, cli, put

import shardline
from shardline.config.settings import make_spec
from shardline.config.spec import Gate, Spec, Train
from shardline.errors import CheckError, InputError
from shardline.flows import predictions
from shardline.flows.cli import display
from shardline.model import subprocess
from shardline.model.registry.candidate import Candidate
from shardline.model.registry.runs import Runs
from shardline.model.serving import card as cards
from shardline.model.serving import saving
from shardline.model.training import training_key
from shardline.runtime import storage

STORED = ROOT / "tests/stored/1"


@pytest.fixture(scope="module", autouse=True)
def in_process():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess, "call", lambda work, **_: work())
        yield


def table(folder, out, columns="abc", classes="xy", noise=False):
    """The class follows from column a, or from nothing."""
    random = np.random.default_rng(0)
    values = random.normal(size=(600, 3)).round(4)
    cause = random.normal(size=600) if noise else values[:, 0]
    labels = np.digitize(cause, [0, 0.8][: len(classes) - 1])
    lines = (
        ",".join([*map(str, row[: len(columns)]), classes[label]])
        for row, label in zip(values, labels, strict=True)
    )
    source = put(folder / "rows.csv", "\n".join([",".join([*columns, "label"]), *lines]))
    return build(source, out)


def run(folder, dataset=None, gate=None, **train):
    runs, spec = Runs(str(folder)), Spec(train=Train(**{"epochs": 5} | train), gate=gate)
    with runs.exclusively():
        candidate = Candidate(runs, dataset.path if dataset else f"{folder}/dataset", spec)
        candidate.is_trained() or candidate.train()
        candidate.is_evaluated() or candidate.evaluate()
        return candidate.earlier_decision() or candidate.decide()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Two promoted runs, rolled back to the first."""
    folder = tmp_path_factory.mktemp("original")
    table(folder, folder / "run/dataset")
    run(folder / "run", gate=Gate())
    run(folder / "run", seed=1)
    assert Runs(str(folder / "run")).roll_back(None).name.startswith("0001")
    return folder / "run"


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run", symlinks=True)


def test_a_rollback_goes_by_the_runs_numbers(copy):
    runs = Runs(str(copy))
    for old, number in zip(runs.finished(), (9999, 10000), strict=True):
        name = f"{number}{old.name[4:]}"
        os.rename(runs.folder(old.name), runs.folder(name))
        runs.record(name, **old.model_dump(exclude={"name", "time"}))
    runs.make_current(name)
    assert runs.roll_back(None).name.startswith("9999-")


def test_a_first_model_that_learnt_nothing_passes_only_without_a_gate(tmp_path):
    table(tmp_path, tmp_path / "run/dataset", noise=True)
    held = run(tmp_path / "run", gate=Gate())
    assert (held.outcome, Runs(str(tmp_path / "run")).current()) == ("failed", None)
    assert f"{held.val['auc']:.4f} against 0.5000 for guessing" in held.reason
    assert run(tmp_path / "run").outcome == "promoted"


def test_the_gate_goes_on_after_a_class_and_then_a_column_is_dropped(tmp_path, capsys):
    out = tmp_path / "run"
    run(out, table(tmp_path, tmp_path / "three", classes="xyz"), Gate())
    two = run(out, table(tmp_path, tmp_path / "two"), Gate())
    assert two.outcome == "promoted"
    gain = two.val["accuracy"] - two.current_val["accuracy"]
    assert f"for the current model, a difference of {gain:+.4f} (95% interval +" in two.reason
    assert two.reason in cli("runs", out).stdout
    metrics = json.loads((out / "metrics.json").read_text())
    display.run(two.model_dump() | {"metrics": metrics, "is_current": True, "out": out})
    shown = capsys.readouterr().out
    assert two.reason in shown
    (line,) = (line for line in shown.splitlines() if line.startswith("accuracy "))
    assert f" {metrics['accuracy']:.4f} " in line
    assert f" {metrics['previous']['accuracy']:.4f} " in line

    narrow = run(out, table(tmp_path, tmp_path / "narrow", columns="ab"), Gate(fine_tune=True))
    assert (narrow.outcome, narrow.current_val) == ("promoted", None)
    assert "column c" in narrow.reason


@pytest.mark.parametrize("obstacle", ["none of these classes", "trained or tuned on all"])
def test_a_current_model_that_cannot_be_scored_is_no_rival(copy, tmp_path, obstacle):
    if "classes" in obstacle:
        dataset = table(tmp_path, tmp_path / "new", classes="pq")
    else:
        rows = shardline.open(copy).read_index(splits=["train"]).to_pylist()
        lines = (
            f"{r['feature/a']:.4f},{r['feature/b']:.4f},{r['feature/c']:.4f},{'xy'[r['label']]}\n"
            for r in rows
        )
        dataset = build(
            put(tmp_path / "seen.csv", "a,b,c,label\n" + "".join(lines)), tmp_path / "new", seed=5
        )
    decided = run(copy, dataset, Gate(fine_tune=True))
    assert decided.outcome == "promoted"
    assert obstacle in decided.reason


def test_a_renamed_class_is_no_drift_and_the_current_model_keeps_its_score(tmp_path, capsys):
    for i in range(200):
        pixels = np.random.default_rng(i).integers(0, 120, (16, 16), np.uint8)
        pixels[6:10] = 255
        image = Image.fromarray(pixels.T if i % 2 else pixels)
        put(tmp_path / f"photos/{('lying', 'standing')[i % 2]}/{i}.png", image)
    out, gate = tmp_path / "run", Gate(metric="accuracy", max_drift=0.01)
    first = run(out, build(tmp_path / "photos", out / "dataset"), gate)
    assert (first.outcome, first.val["accuracy"]) == ("promoted", 1)

    (tmp_path / "photos/lying").rename(tmp_path / "photos/wide")
    renamed = build(tmp_path / "photos", out / "dataset")
    assert renamed.manifest.renamed == {"lying": "wide"}
    second = run(out, renamed, gate, learning_rate=1e-9)
    assert (second.outcome, second.drift["classes"]) == ("kept", 0)
    assert second.current_val == first.val
    display.dataset(renamed)
    assert "2 classes: standing, wide\n" in capsys.readouterr().out.replace(
        "wide, standing", "standing, wide"
    )


def test_fine_tuning_starts_from_the_current_model(copy):
    def kernels(name):
        core = saving.load_core(f"{copy}/runs/{name}/model/model.keras")
        return np.concatenate([w.numpy().ravel() for w in core.trainable_weights])

    current, newest = (one.name for one in Runs(str(copy)).finished())
    tuned = run(copy, gate=Gate(fine_tune=True), epochs=1, learning_rate=1e-9, seed=2)
    assert kernels(tuned.name) == pytest.approx(kernels(current), abs=1e-5)
    assert kernels(tuned.name) != pytest.approx(kernels(newest), abs=1e-2)
    assert tuned.val["auc"] == tuned.current_val["auc"]
    assert tuned.outcome == "kept"
    assert run(copy, gate=Gate(fine_tune=True), epochs=1, learning_rate=1e-9, seed=2) == tuned


def unzipped(source, target):
    shutil.unpack_archive(shutil.make_archive(f"{target}-zip", "zip", source), target)


def without_links(source, target, as_text=False):
    shutil.copytree(source, target, symlinks=True)
    for link in filter(Path.is_symlink, list(target.iterdir())):
        text = os.readlink(link)
        link.unlink()
        if as_text:
            link.write_text(text)


@pytest.mark.parametrize(
    ("duplicate", "has_note"),
    [
        (lambda a, b: shutil.copytree(a, b, symlinks=True), False),
        (shutil.copytree, False),
        (unzipped, False),
        (lambda a, b: without_links(a, b, as_text=True), False),
        (without_links, True),
    ],
    ids=["links", "copies", "zip", "text", "lost"],
)
def test_a_copied_run_folder_works_on_its_own_dataset(original, tmp_path, duplicate, has_note):
    duplicate(original, out := tmp_path / "elsewhere")
    if not has_note:  # As 0.2.0 left it.
        (out / "runs/current.txt").unlink()
    runs, (first, second) = Runs(str(out)), Runs(str(original)).finished()
    assert runs.current() == first.name
    metrics = shardline.evaluate(out / "model")
    assert (metrics["auc"], metrics["dataset"]) == (first.metrics["auc"], shardline.open(out).path)
    assert len(shardline.predict(out, original.parent / "rows.csv")) == 600
    assert (run(out, seed=1), runs.current()) == (second, first.name)
    assert (out / "runs" / first.name / "model/evaluation/report.html").exists()
    runs.roll_back("2")
    assert (out / "model").resolve() == out / "runs" / second.name / "model"


def test_what_the_user_changed_in_a_copied_folder_is_kept(original, tmp_path):
    out = shutil.copytree(original, tmp_path / "run")
    put(out / "model/model.keras", "mine")
    Runs(str(out)).roll_back("2")
    assert [file.read_text() for file in out.glob("set-aside-*/model/model.keras")] == ["mine"]


def test_moving_the_users_code_or_first_model_is_no_change(dots, tmp_path):
    def key(folder, code="def f(x): return x"):
        file = put(tmp_path / folder / "net.py", code)
        parent = shutil.copy(STORED / "model.keras", tmp_path / folder)
        settings = {"network": f"{file}:f", "transform": f"{file}:f", "from_model": parent}
        return training_key.training_key(dots, make_spec(None, ["train"], settings))

    assert key("here") == key("there") != key("changed", "def f(x): return -x")


def test_other_scores_leave_the_test_report_alone(copy, tmp_path):
    other = table(tmp_path, tmp_path / "other", noise=True)
    shardline.evaluate(copy)
    before = (copy / "model/evaluation/metrics.json").read_text()
    assert shardline.evaluate(copy, split="val")["report"].endswith("/evaluation-val/report.html")
    assert other.manifest.version in shardline.evaluate(copy, other)["report"]
    assert (copy / "model/evaluation/metrics.json").read_text() == before


def test_without_new_predictions_the_last_ones_stay(tmp_path):
    out, model = put(tmp_path / "found.jsonl", "last week's"), str(STORED / "model.keras")
    with pytest.raises(InputError, match="nothing to predict"):
        predictions.predict_to_file(model, [], str(out))
    with pytest.raises(CheckError, match="1 input of 1 could not be read"):
        predictions.predict_to_file(model, [str(put(tmp_path / "in/a.jpg", "text"))], str(out))
    assert out.read_text() == "last week's"


@pytest.mark.parametrize("name", ["model.keras", "card.json", "checkpoint.npz"])
def test_training_leaves_a_foreign_file_alone(original, tmp_path, name):
    out = shutil.copytree(original / "model", tmp_path / "model")
    with zipfile.ZipFile(out / name, "w") as archive:
        archive.writestr("config.json", "{}")
    before = (out / name).read_bytes()
    with pytest.raises(InputError, match=f"{name} was not written by"):
        shardline.train(original, out)
    assert (out / name).read_bytes() == before


@pytest.mark.parametrize(("second_worker", "together"), [(0, False), (1, True)])
def test_trainings_wait_for_each_other_but_workers_do_not(
    dots, tmp_path, monkeypatch, second_worker, together
):
    inside, release = threading.Semaphore(0), threading.Event()

    def train(*_, **__):
        inside.release()
        release.wait()
        return []

    monkeypatch.setattr(subprocess, "call", train)
    threads, entered = [], []
    for index, seconds in ((0, 30), (second_worker, 30 if together else 1)):
        config = {"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": index}}
        monkeypatch.setenv("TF_CONFIG", json.dumps(config))
        threads.append(threading.Thread(target=shardline.train, args=(dots, tmp_path)))
        threads[-1].start()
        entered.append(inside.acquire(timeout=seconds))
    release.set()
    for thread in threads:
        thread.join()
    assert entered == [True, together]
    assert together or inside.acquire(blocking=False)


def test_scores_use_the_models_own_distance_and_an_interrupted_export_goes_on(
    tmp_path, monkeypatch
):
    stored, dataset = str(STORED / "model.keras"), STORED / "dataset"
    card = cards.read_card(stored).model_copy(update={"max_distance": 0.0001})
    saving.save(
        saving.load_core(stored),
        card,
        cards.read_fingerprints(stored),
        str(tmp_path / "model.keras"),
    )
    own, given = (shardline.evaluate(tmp_path, dataset, **s) for s in ({}, {"max_distance": 0.05}))
    assert (own["max_distance"], own["position_color_accuracy"]) == (0.0001, 0)
    assert given["position_color_accuracy"] == 0.9

    def copy_until_litert(source, target, copy=storage.copy):
        if target.endswith("export/model.tflite"):
            raise KeyboardInterrupt
        copy(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storage, "copy", copy_until_litert)
        shardline.export(tmp_path, dataset)
    results = shardline.export(tmp_path, dataset)
    assert [one["position_color_accuracy"] for one in results.values()] == [0, 0, 0, 0]
    written = {"export.json", "model.onnx", "model.tflite", "saved_model"}
    assert set(os.listdir(tmp_path / "export")) == written
