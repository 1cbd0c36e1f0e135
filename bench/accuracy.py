"""Test scores over seeds, through the commands that users run.

`python -m bench.accuracy DATA [CASE...]`, where DATA holds the public datasets. The seed sets the
split, where the source has none, and the training.

ants_bees is the hymenoptera data of PyTorch's transfer tutorial. brain_tumours and tile_defects are
class folders: `yes` and `no` of github.com/MohamedAliHabib/Brain-Tumor-Detection, and the photos of
the five defects in github.com/abin24/Magnetic-tile-defect-datasets.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import shardline

THREE, ONE = (0, 1, 2), (0,)
BACKBONE = "timm/resnet18.a1_in1k"
# The source, its build settings, its training settings, and the seeds.
CASES: dict[str, tuple[str, dict[str, Any], dict[str, Any], tuple[int, ...]]] = {
    "dots": ("dots", {}, {}, THREE),
    "five-dots": ("dots", {"dots_per_image": 5}, {}, THREE),
    "mnist": ("idx_mnist", {}, {"epochs": 2}, THREE),
    "signs": ("folders_signdigits", {}, {"network": "convnet"}, THREE),
    "eggs": ("bursts_eggs", {}, {}, ONE),
    "eggs-convnet": ("bursts_eggs", {}, {"network": "convnet"}, ONE),
    "eggs-backbone": ("bursts_eggs", {}, {"network": BACKBONE}, ONE),
    "ants": ("ants_bees", {}, {}, ONE),
    "tumours": ("brain_tumours", {}, {}, ONE),
    "tiles": ("tile_defects", {}, {}, ONE),
    "ants-convnet": ("ants_bees", {}, {"network": "convnet"}, ONE),
    "tumours-convnet": ("brain_tumours", {}, {"network": "convnet"}, ONE),
    "tiles-convnet": ("tile_defects", {}, {"network": "convnet"}, ONE),
    "pima": ("pima", {"folds": 5}, {}, THREE),
    "bccd": ("voc_bccd", {}, {}, THREE),
    "raccoon": ("csv_raccoon", {"folds": 5}, {}, ONE),
    "cones": ("yolo_cones", {}, {}, THREE),
    "cones-heatmap": ("yolo_cones", {}, {"network": "heatmap", "epochs": 8}, ONE),
    "cones-leaky": ("yolo_cones", {"split": "source"}, {"network": "heatmap", "epochs": 8}, ONE),
}


def logistic_auc(dataset: Any) -> float:
    """Scikit-learn's, on the same folds. It needs no `val`, so it trains on that too."""
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.metrics import roc_auc_score

    index = dataset.index
    features = np.stack(
        [index[f"feature/{name}"].to_numpy() for name in dataset.manifest.columns], 1
    )
    labels, scores = index["label"].to_numpy(), []
    for fold in dataset.manifest.splits:
        held = np.array(index["split"].to_pylist()) == fold
        scaled = (features - features[~held].mean(0)) / features[~held].std(0)
        model = LogisticRegressionCV(scoring="neg_log_loss").fit(scaled[~held], labels[~held])
        scores.append(roc_auc_score(labels[held], model.decision_function(scaled[held])))
    return float(np.mean(scores))


if __name__ == "__main__":
    data, *names = sys.argv[1:]
    for name in names or CASES:
        source, building, training, seeds = CASES[name]
        for seed in seeds:
            with tempfile.TemporaryDirectory() as folder:
                origin = source if source == "dots" else Path(data, source)
                dataset = shardline.build(origin, f"{folder}/dataset", seed=seed, **building)
                metrics = shardline.evaluate(
                    shardline.train(dataset, f"{folder}/model", seed=seed, **training)
                )
                figures = {
                    key: round(v, 4) for key, v in metrics.items() if isinstance(v, int | float)
                }
                figures |= (
                    {"logistic_auc": round(logistic_auc(dataset), 4)} if name == "pima" else {}
                )
            print(name, seed, json.dumps(figures), flush=True)
