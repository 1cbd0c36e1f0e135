import keras
import numpy as np
import pytest
from masks_support import regions, showing, with_masks
from model_support import evaluate, people, predict, train
from sklearn import metrics
from support import build, put

from shardline.config.settings import make_spec
from shardline.model.serving import export
from shardline.model.tasks.masks import segmenter
from shardline.model.tasks.masks.outcome import MaskOutcome
from shardline.tasks.masks import converters, stored


def test_metrics_are_those_of_scikit_learn():
    random = np.random.default_rng(0)
    actual = random.choice(np.uint8([0, 0, 0, 1, 2, 255]), (6, 9, 7))
    guessed = np.where(random.random(actual.shape) < 0.6, actual % 3, random.integers(4, size=7))
    truth = {
        "png": np.array([stored.encoded(mask) for mask in actual], object),
        "numbers": np.tile([*range(255), -1], (6, 1)),
    }
    outcome = MaskOutcome(people(6), list("abcde"), 5, truth, {"mask": guessed})
    weights, counted = random.integers(3, size=6), actual != 255
    pixels = actual[counted], guessed[counted]
    options = {"average": "macro", "sample_weight": weights[np.nonzero(counted)[0]]}
    assert outcome.score(weights) == pytest.approx(
        {
            "miou": metrics.jaccard_score(*pixels, **options),
            "dice": metrics.f1_score(*pixels, **options),
        }
    )
    assert outcome.per_class["dice"][:4] == pytest.approx(metrics.f1_score(*pixels, average=None))


def test_crops_keep_features_on_their_labels_and_find_a_speck():
    labels = np.zeros((8, 160, 192), np.int16)
    labels[:, 132:136, 20:24] = 1
    batch = {"label": labels, "frozen/0": np.float32(labels[:, ::4, ::4, None])}
    crops = segmenter.cropped(48, batch, np.int64([0, 1]))
    assert crops["label"].shape == (8, 48, 48) and np.any(crops["label"])
    assert np.array_equal(crops["label"][:, ::4, ::4], crops["frozen/0"][..., 0])


def test_a_model_learns_masks_and_gives_them_at_each_images_size(tmp_path):
    source = with_masks(tmp_path / "source", range(40), ((48, 32), (48, 32), (32, 32)))
    dataset = build(source, tmp_path / "data", copies="exact")
    file = train(dataset, tmp_path / "model", epochs=20, learning_rate=0.01, augment=False)
    scores = evaluate(file, out=tmp_path / "report")
    assert scores["miou"] > 0.95 and scores["guessing"]["miou"] < 0.3

    wanted = [regions(99, size) for size in ((96, 64), (40, 40))]
    files = [str(put(tmp_path / f"in/{i}.png", showing(mask))) for i, mask in enumerate(wanted)]
    stock = keras.saving.load_model(file)
    results = predict(file, files, draw=str(tmp_path / "drawn"))
    for mask, result in zip(wanted, results, strict=True):
        runs = {int(one["class"]): one["segmentation"] for one in result["regions"]}
        found = sum(n * converters.from_runs(r["counts"], *r["size"]) for n, r in runs.items())
        assert (found == mask).mean() > 0.96
        assert np.array_equal(stock(np.asarray(showing(mask))[None])["mask"][0], found)

    formats = export.export(file, None, str(tmp_path / "export"), make_spec(None, [], {}), False)
    for figures in formats.values():
        assert figures["miou"] == pytest.approx(scores["miou"], abs=0.002)
