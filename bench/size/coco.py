"""A large COCO file, with a tiny image for each of its entries.

`python -m bench.size.coco OUT MEGABYTES [boxes]` writes one like that of COCO's own training set:
seven outlined objects to an image, in no order. With `boxes`, there are no outlines, so the same
size holds four times the objects, and an image has fourteen.
"""

import json
import sys
from pathlib import Path

import numpy as np
import simplejpeg

_SIDE, _CATEGORIES, _POINTS = 32, 80, 28


def _annotation(random: np.random.Generator, number: int, images: int, outlined: bool) -> str:
    points = (random.random(2) * _SIDE / 2 + random.random((_POINTS, 2)) * _SIDE / 2).round(2)
    corner, size = points.min(axis=0), np.ptp(points, axis=0).round(2)
    annotation = {
        "area": round(size.prod(), 2),
        "iscrowd": 0,
        "image_id": int(random.integers(images)),
        "bbox": [*corner.tolist(), *size.tolist()],
        "category_id": int(random.integers(_CATEGORIES)),
        "id": number,
    }
    return json.dumps(
        ({"segmentation": [points.ravel().tolist()]} if outlined else {}) | annotation
    )


def _image(number: int) -> dict[str, object]:
    name = f"{number:012d}.jpg"
    return {
        "license": 1,
        "file_name": name,
        "coco_url": f"http://example.org/train2017/{name}",
        "height": _SIDE,
        "width": _SIDE,
        "date_captured": "2013-11-14 11:18:45",
        "id": number,
    }


def main(out: str, megabytes: str, kind: str = "outlines") -> None:
    random, outlined, size = np.random.default_rng(0), kind != "boxes", float(megabytes) * 1e6
    images = int(size / (3_800 if outlined else 1_900))
    (folder := Path(out, "images")).mkdir(parents=True)
    for number in range(images):
        pixels = random.integers(0, 256, (_SIDE, _SIDE, 3), np.uint8)
        (folder / f"{number:012d}.jpg").write_bytes(simplejpeg.encode_jpeg(pixels, 50))
    with Path(out, "instances.json").open("w") as file:
        written = file.write(f'{{"images": {json.dumps([*map(_image, range(images))])}')
        count = 0
        while written < size:
            before = ", " if count else ', "annotations": ['
            written += file.write(before + _annotation(random, count, images, outlined))
            count += 1
        categories = [{"id": number, "name": f"kind{number}"} for number in range(_CATEGORIES)]
        file.write(f'], "categories": {json.dumps(categories)}}}')
    print(f"{images:,} images and {count:,} annotations")


if __name__ == "__main__":
    main(*sys.argv[1:])
