"""What a version holds: counts, statistics, a picture sheet, and how it differs from another."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from shardline.dataset import Dataset, changes
from shardline.dataset.manifest import INDEX
from shardline.fileformats import record_keys
from shardline.imaging import drawing

Profile = dict[str, dict[str, float]]

_SHEET_TILES = 18


def describe(dataset: Dataset) -> dict[str, Any]:
    """The content of `inspect --json`."""
    manifest = dataset.manifest
    splits = {
        name: {
            **info.model_dump(include={"examples", "identities", "objects"}),
            "classes": dict(zip(manifest.classes, info.classes, strict=True)),
            "bytes": sum(shard.bytes for shard in info.shards),
            "files": [dataset.file(shard) for shard in info.shards],
        }
        for name, info in manifest.splits.items()
    }
    said = {"version", "task", "classes", "source_format", "columns", "images"}
    said |= {"rejected", "repaired", "notes", "leaked_examples"}
    points = {"points": list(names)} if (names := manifest.skeleton.names) else {}
    return {"path": dataset.path, **manifest.model_dump(include=said), **points, "splits": splits}


def measurements(dataset: Dataset) -> dict[str, np.ndarray]:
    """The amounts worth comparing: the sizes of images or the numeric features, and the task's."""
    manifest = dataset.manifest
    amounts = {n: record_keys.FEATURE + n for n, k in manifest.columns.items() if k == "number"}
    if manifest.images:
        amounts = {"image height": "source_height", "image width": "source_width"}
    rows = dataset.read_index([*amounts.values(), *manifest.asked.indexed.names])
    own = {name: rows[column].to_numpy() for name, column in amounts.items()}
    known = {name: values[~np.isnan(values)] for name, values in own.items()}
    return known | manifest.asked.measurements(rows, manifest.classes)


def statistics(dataset: Dataset) -> dict[str, dict[str, float]]:
    shares = {"min": 0, "median": 0.5, "max": 1}
    return {
        name: {what: round(float(np.quantile(values, q)), 3) for what, q in shares.items()}
        for name, values in measurements(dataset).items()
        if len(values)
    }


def profile(dataset: Dataset) -> Profile:
    """The share of each class, and of each amount in bins that are a factor of √2 wide."""
    manifest = dataset.manifest
    totals = np.sum([info.classes for info in manifest.splits.values()], axis=0)
    counts = {"classes": dict(zip(manifest.classes, totals.tolist(), strict=True))}
    for name, values in measurements(dataset).items():
        bins = np.sign(values) * np.rint(2 * np.log2(1 + 1000 * np.abs(values.astype(np.float64))))
        keys, sizes = np.unique(bins.astype(int), return_counts=True)
        counts[name] = dict(zip(map(str, keys), sizes.tolist(), strict=True))
    return {
        name: {key: n / max(sum(tally.values()), 1) for key, n in tally.items()}
        for name, tally in counts.items()
    }


def drift(old: Profile, new: Profile, renamed: Mapping[str, str] | None = None) -> dict[str, float]:
    """For each distribution, the share of it that would have to move to give the other: 0 to 1.

    `renamed` is that of the new version's manifest.
    """
    old = _with_present_names(old, renamed or {})
    return {
        name: sum(abs(old[name].get(key, 0) - shares.get(key, 0)) for key in old[name] | shares) / 2
        for name, shares in new.items()
        if name in old
    }


def _with_present_names(old: Profile, renamed: Mapping[str, str]) -> Profile:
    shares = defaultdict[str, float](float)
    for name, share in old["classes"].items():
        shares[renamed.get(name, name)] += share
    return old | {"classes": dict(shares)}


def difference(old: Dataset, new: Dataset) -> dict[str, Any]:
    """The content of `diff --json`."""
    profiles = _with_present_names(profile(old), new.manifest.renamed), profile(new)
    medians = statistics(old), statistics(new)
    reused = {shard.checksum for shard in old.shards()}
    return {
        "old": old.manifest.version,
        "new": new.manifest.version,
        "changes": {
            kind: {
                "examples": len(rows),
                "splits": dict(Counter(rows["split"].to_pylist())),
                "some": sorted(rows["name"][:1000].to_pylist())[:5],
            }
            for kind, rows in changes.between(old, new).items()
        },
        "shards_reused": sum(shard.checksum in reused for shard in new.shards()),
        "shards": len(new.shards()),
        "classes": {
            name: [p["classes"].get(name, 0) for p in profiles]
            for name in profiles[0]["classes"] | profiles[1]["classes"]
            if any(p["classes"].get(name) for p in profiles)
        },
        "renamed_classes": {
            former: name
            for former, name in new.manifest.renamed.items()
            if former in old.manifest.present_classes
        },
        "medians": {
            name: [m[name]["median"] for m in medians] for name in medians[1] if name in medians[0]
        },
        "drift": drift(*profiles),
    }


def picture_sheet(dataset: Dataset) -> Image.Image | None:
    """The first examples of each split, from the records themselves; None for table rows."""
    manifest, tiles, first = dataset.manifest, [], 0
    if not manifest.images:
        return None
    for split, info in manifest.splits.items():
        rows = dataset.read_parquet(INDEX, filters=[("shard", "==", first)])
        rows = rows.slice(0, max(1, _SHEET_TILES // len(manifest.splits)))
        for row in dataset.with_labels(rows).to_pylist():
            caption = manifest.asked.caption(row, manifest.classes) or row["name"].split("/")[-1]
            tile = drawing.tile(dataset.pixels(row), manifest.asked.marks(row, manifest.classes))
            tiles.append((tile, f"{split}: {caption}"))
        first += len(info.shards)
    return drawing.sheet(tiles)
