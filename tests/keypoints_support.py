import json

import numpy as np
from PIL import Image
from support import put

NAMES = ["nose", "left_ear", "right_ear"]
SIZES = ((96, 64), (56, 72), (64, 64))


def poses(seed, size, count=1):
    """[count,3,2] x and y of small triangles, side by side."""
    random, (width, height) = np.random.default_rng(seed), size
    lanes = (np.arange(count) + random.uniform(0.4, 0.6, count)) * width / count
    centres = np.stack([lanes, random.uniform(0.3, 0.7, count) * height], axis=1)
    corners = random.uniform(-2, 2, (count, 3, 2)) + np.array([[0, -9], [-8, 7], [8, 7]])
    return (centres[:, None] + corners).round(2)


def showing(points, size):
    """Each point is a soft spot in the colour channel of its number."""
    y, x = np.indices(size[::-1]) + 0.5
    gaps = np.hypot(x[..., None, None] - points[..., 0], y[..., None, None] - points[..., 1])
    return Image.fromarray(np.uint8(255 * np.exp(-(gaps**2) / 8).max(axis=2, initial=0)))


def with_points(root, seeds, sizes=SIZES, most=1, names=NAMES):
    """COCO files. In every fourth image the nose is there to be seen, but is labelled hidden."""
    images, annotations = [], []
    for seed in seeds:
        size = sizes[seed % len(sizes)]
        points = poses(seed, size, 1 + seed % most)
        put(root / f"{seed}.png", showing(points, size))
        images.append({"id": seed, "file_name": f"{seed}.png"})
        for own in points:
            triples = np.column_stack([own, [2 * (seed % 4 > 0), 1, 2]]).ravel().tolist()
            box = [*(own.min(axis=0) - 3), *(np.ptp(own, axis=0) + 6)]
            annotations.append(
                {"image_id": seed, "category_id": 1, "bbox": box, "keypoints": triples}
            )
    categories = [{"id": 1, "name": "cat", "keypoints": names}]
    content = {"images": images, "annotations": annotations, "categories": categories}
    return put(root / "labels.json", json.dumps(content)).parent


def upside_down(image, label):
    turned = {"boxes": 1 - label["boxes"][:, [2, 3, 0, 1]], "points": 1 - label["points"]}
    return image[::-1, ::-1], {name: own[::-1] for name, own in (label | turned).items()}


def points_in(dataset):
    """For each file's stem, each object's class and its points that are not hidden, in pixels."""
    found = {}
    for row in dataset.index.to_pylist():
        names, sides = row["point_names"], (row["source_width"], row["source_height"])
        places = (np.reshape(row["points"], (-1, len(names), 2))[..., ::-1] * sides).round(2)
        seen = np.reshape(row["visibility"], (-1, len(names)))
        found[row["name"].rpartition("/")[2].partition(".")[0]] = [
            (dataset.classes[label], {names[k]: (*own[k], flags[k]) for k in np.flatnonzero(flags)})
            for label, own, flags in zip(row["classes"], places.tolist(), seen, strict=True)
        ]
    return found
