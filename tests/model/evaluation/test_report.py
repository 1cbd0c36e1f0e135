import csv
import shutil

import browser
import numpy as np
import pytest
from model_support import evaluate, of_classes, people, train
from support import build, photo, put

from shardline.config.spec import Spec
from shardline.dataset import split_check
from shardline.flows.cli import display
from shardline.model.evaluation import evaluator
from shardline.model.evaluation.reporting import gallery, scorecard
from shardline.model.registry.runs import Runs
from shardline.model.tasks.objects.outcome import ObjectOutcome

NAMES = ("Platelets", "<b>a rather long name with $signs$ and_no_spaces_for_quite_a_while", "RBC")


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    """A run folder with three folds of a table that can hardly be learnt."""
    folder, random = tmp_path_factory.mktemp("folded"), np.random.default_rng(0)
    lines = (f"{random.random()},{random.random()},{NAMES[i % 3]}\n" for i in range(90))
    data = build(put(folder / "t.csv", "a,b,label\n" + "".join(lines)), folder / "data", folds=3)
    run = folder / "run/runs/0001-0123456789ab"
    train(data, run / "model", epochs=1, learning_rate=0.01)
    evaluate(run / "model", out=run)
    Runs(str(folder / "run")).make_current(run.name)
    return folder / "run"


def test_every_link_leads_somewhere_and_every_page_fits_a_phone(folded, model, tmp_path, program):
    shutil.copytree(folded, copy := tmp_path / "run", symlinks=True)
    evaluate(model, out=copy / "runs/0002-0123456789ab")
    with browser.opened(program) as page:
        for start in ("report.html", "runs/0001-0123456789ab/report.html"):
            assert len(browser.follow_every_link(page, copy / start)) == 1 + 3 * 2
        Runs(str(copy)).make_current("0002-0123456789ab")
        assert browser.follow_every_link(page, copy / "report.html")[1:] == [copy / "errors.csv"]
    assert not (copy / "fold0").is_symlink()


def test_the_reader_can_go_through_all_mistakes_by_class_and_kind(folded, program):
    with open(folded / "fold0/errors.csv") as stream:
        wrong = [row for row in csv.DictReader(stream) if row["label"] != row["predicted"]]
    assert len(wrong) > 8
    with browser.opened(program) as page:
        page.goto((folded / "fold0/report.html").as_uri())

        def shown():
            captions = page.locator("section figcaption:visible").all_inner_texts()
            return sorted(caption.splitlines()[-1] for caption in captions)

        def expected(**cells):
            rows = (row for row in wrong if cells.items() <= row.items())
            return sorted(row["path"].rpartition("/")[2] for row in rows)

        assert shown() == expected()
        label, predicted = wrong[0]["label"], wrong[0]["predicted"]
        line = page.locator(".choices div", has=page.locator("b", has_text=label))
        line.locator("label").first.click()
        assert shown() == expected(label=label) != expected()
        line.get_by_text(f"taken for {predicted}").click()
        assert shown() == expected(label=label, predicted=predicted)


def test_the_limit_on_mistakes_leaves_out_no_rare_kind(pictures, monkeypatch):
    monkeypatch.setattr(gallery, "MOST_NAMED", 4)
    monkeypatch.setattr(gallery, "MOST_PICTURED", 2)
    chances = np.array([[0.0, 1.0]] * 29 + [[0.6, 0.4]])
    shown = gallery.of(pictures, of_classes(pictures.index, np.arange(30) // 29, chances))
    assert (shown.wrong, [bool(one.picture) for one in shown.worst]) == (30, [1, 0, 0, 1])
    assert shown.worst[-1].caption == "b, predicted a (0.60)"


@pytest.mark.parametrize(("lone", "side", "leads"), [(72, 0.05, True), (72, 0.5, 0), (1, 0.05, 0)])
def test_position_and_colour_lead_only_for_small_lone_objects(lone, side, leads, capsys):
    boxes = np.tile(np.float32([[0, 0, side, side], [0.5, 0.5, 0.6, 0.6]]), (72, 1, 1))
    classes = np.zeros((72, 2), np.int32)
    classes[:lone, 1] = -1
    truth = {"boxes": boxes, "classes": classes, "crowd": classes > 0}
    truth["size"] = np.full((72, 2), 100, np.float32)
    found = {"boxes": boxes[:, :1], "classes": classes[:, :1], "scores": np.ones((72, 1), "f4")}
    metrics = ObjectOutcome(people(72), ["a"], 1, truth, found).metrics()
    assert bool(metrics["leading"]) == leads
    assert ("position_accuracy" in metrics["intervals"]) == (lone > 1)
    metrics |= {"split": "test", "notes": [], "headline": [*metrics["leading"], "ap"][0]}
    assert scorecard.names(metrics)[0] == ("position_color_accuracy" if leads else "ap")
    display.metrics(metrics)
    assert ("resting on only 1 example" in capsys.readouterr().out) == (lone == 1)
    assert ("position_accuracy" in scorecard.names(metrics)) == (lone > 1)


def test_the_previous_model_is_scored_on_the_same_examples(model, dots, tmp_path):
    poor = train(dots, tmp_path / "poor", epochs=1, learning_rate=1e-9)
    metrics = evaluator.evaluate(model, None, Spec(), str(tmp_path), str(tmp_path / "poor"))
    assert metrics["headline"] == "position_color_accuracy"
    assert metrics["previous"]["mean_error_px"] == evaluate(poor)["mean_error_px"] > 1
    assert "and the previous model" in metrics["verdict"][0]
    assert "Previous model" in (tmp_path / "report.html").read_text()


def test_the_split_is_called_clean_only_as_far_as_it_was_checked(dots, pictures, tmp_path):
    assert split_check.of(dots).state == "clean"
    assert split_check.of(pictures).state == "unsure"
    for split in ("train", "val", "test"):
        shutil.copytree(pictures.spec["data"]["source"], tmp_path / "source" / split)
    state, sentence = split_check.of(build(tmp_path / "source", tmp_path / "out", split="source"))
    assert (state, "60 examples" in sentence) == ("leaks", True)


@pytest.mark.parametrize(("stem", "state"), [("IMG_{}", "unsure"), ("clip{}_mp4-1", "clean")])
def test_an_exports_names_say_who_is_shown_only_if_they_name_videos(tmp_path, stem, state):
    for i in range(20):
        put(tmp_path / f"source/{'ab'[i % 2]}/{stem.format(i)}_jpg.rf.{i:032x}.jpg", photo(i))
    dataset = build(tmp_path / "source", tmp_path / "out")
    assert split_check.of(dataset).state == state
    assert any("--identity" in note for note in dataset.manifest.notes) == (state == "unsure")
