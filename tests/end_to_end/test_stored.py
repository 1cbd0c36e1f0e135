"""What a release has stored, every later release opens whole. Never regenerate these files."""

import json
import shutil

import pytest
from support import ROOT, build, cli, splits

import shardline
from shardline.config.spec import Spec
from shardline.model.evaluation import evaluator

STORED = ROOT / "tests/stored/1"


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored", symlinks=True)


def test_dots_and_their_model():
    assert shardline.verify(STORED / "dataset", workers=1) == []
    assert sum(len(images) for images, _ in shardline.load(STORED / "dataset")) == 80
    metrics = evaluator.evaluate(str(STORED / "model.keras"), str(STORED / "dataset"), Spec(), None)
    assert (metrics["examples"], metrics["position_color_accuracy"]) == (10, 0.9)
    assert metrics["mean_error_px"] == pytest.approx(0.3502, abs=1e-3)


def test_dots_are_unchanged_by_their_own_settings_and_grow(copy):
    stored = shardline.open(copy / "dataset")
    spec = Spec.model_validate(stored.manifest.spec)
    assert build(spec, copy / "dataset").path == stored.path
    assert splits(build(spec, copy / "dataset", examples=200)).items() > splits(stored).items()


def test_people_whose_names_kept_their_case_stay_with_new_pictures(copy):
    def by_person(dataset):
        return {(row["identity"].lower(), row["split"]) for row in dataset.index.to_pylist()}

    before, code = by_person(shardline.open(copy / "people")), copy / "sources/people.py"
    code.write_text(code.read_text().replace("* 9", "* 19"))
    assert by_person(build(f"{code}:items", copy / "people", seed=0)) == before


def test_a_table_grows_by_rows_and_columns(copy):
    source, out = copy / "sources/rows.csv", copy / "run/dataset"
    stored = shardline.open(out)
    assert build(source, out).path == stored.path
    header, *rows = source.read_text().splitlines()
    rows += [f"{2000 + i},{i / 7:.3f},{i / 9:.3f},u,yes" for i in range(40)]
    source.write_text("\n".join([f"c,{header}", *(f"{i % 5},{r}" for i, r in enumerate(rows))]))
    assert splits(build(source, out)).items() > splits(stored).items()


def test_a_run_folder_scores_the_same_and_goes_on(copy):
    (run,) = json.loads(cli("runs", copy / "run", "--json").stdout)
    metrics = json.loads(cli("evaluate", copy / "run", "--json").stdout)
    assert run["is_current"]
    assert {name: metrics[name] for name in run["metrics"]} == pytest.approx(run["metrics"])
    with open(copy / "sources/rows.csv", "a") as table:
        table.write("3000,1.5,1.5,u,yes\n")
    cli("run", copy / "run.toml", "--out", copy / "run")
    _, second = json.loads(cli("runs", copy / "run", "--json").stdout)
    assert second["version"].startswith("v0002")
    assert second["current_val"]["examples"] >= 21
