import json

import browser
import numpy as np
import pytest
from support import build, cli, labels, put

import shardline
from shardline.errors import InputError
from shardline.flows import label_audit
from shardline.model.label_audit import folds


def test_folds_hold_whole_identities_and_every_record(dots, tmp_path):
    folded = folds.write(dots, folds.numbers(dots, 3), str(tmp_path))
    rows = folded.index.to_pylist()
    assert len({(row["identity"], row["split"]) for row in rows}) == 40
    assert (folded.stored_splits("train", 1), folded.stored_splits("val", 1)) == (
        ["fold0", "fold2"],
        ["fold1"],
    )
    original = dict(zip(dots.index["id"].to_pylist(), dots.records(dots.index), strict=True))
    assert {row["id"]: folded.record(row) for row in rows} == original


def test_one_identity_cannot_be_audited(tmp_path):
    dataset = build("dots", tmp_path / "out", examples=5, image_size=16, split="train=1")
    with pytest.raises(InputError, match="one identity"):
        folds.numbers(dataset, 3)


def test_planted_mistakes_come_first_and_their_file_corrects_them(tmp_path, program):
    random, names = np.random.default_rng(0), ["<b>low", "=high"]
    truth = [names[i % 2] for i in range(200)]
    given = [names[(i + (i % 25 == 0)) % 2] for i in range(200)] + ["rare"]
    lines = [
        f"{i % 2 * 8 + random.normal():.3f},{random.normal():.3f},{name}"
        for i, name in enumerate(given)
    ]
    source = put(tmp_path / "in/rows.csv", "\n".join(["size,noise,label", *lines]))
    spec = put(
        tmp_path / "spec.toml",
        "[data]\nsource='in/rows.csv'\n[train]\nepochs=8\nlearning_rate=0.03",
    )
    edited = put(tmp_path / "page.corrections.csv", "example,label\n")
    done = cli(
        "audit", spec, "--labels", "--json", "--workers", 1, "--page", tmp_path / "page.html"
    )
    result = json.loads(done.stdout)
    first = {one["name"]: (one["label"], one["suggested"]) for one in result["suspect_labels"][:8]}
    assert first == {f"rows.csv:{i + 2}": (given[i], truth[i]) for i in range(0, 200, 25)}
    assert len(result["suspect_labels"]) == 200
    assert "1 example, such as rows.csv:202" in result["label_notes"][0]
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;low" in page and "<b>low" not in page

    assert edited.read_text() == "example,label\n"
    corrected = labels(build(source, tmp_path / "out", corrections=result["corrections"]))
    assert [corrected[f"rows.csv:{i + 2}"] for i in range(200)] == truth
    with browser.opened(program) as shown:
        assert browser.follow_every_link(shown, tmp_path / "page.html")


def test_nothing_is_written_into_the_source(shapes):
    spec = shardline.Spec(data={"source": shapes.path})
    with pytest.raises(InputError, match="inside the source"):
        label_audit.audit(spec, f"{shapes.path}/page.html")
