"""Label Studio's JSON, JSON-MIN and CSV exports: tasks, each an image with its annotations."""

import csv
import functools
import io
import json
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from shardline.beam_jobs.sources.annotations import run_lengths, shapes
from shardline.beam_jobs.sources.annotations.gathering import exports
from shardline.beam_jobs.sources.annotations.gathering.exports import Described, Labels
from shardline.beam_jobs.sources.discovery.names import suffix
from shardline.beam_jobs.sources.discovery.splits import split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, LabelError
from shardline.beam_jobs.sources.parsing import declared_size, expecting, label_text, number
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.imaging import images, videos
from shardline.tasks.objects.box import Box, Patch

NEEDS = "a JSON or CSV file of tasks, as Label Studio exports it"
Json = Mapping[str, Any]
_SIGNS = re.compile(rb'"(from_name|annotation_id|original_width|completed_by|total_annotations)"')
_START = re.compile(rb'"(annotations|completions)"\s*:\s*\[\s*(\]|\{)|"annotator"|"result"\s*:')
_SHAPE_KEYS = {"x", "points", "rle"}

list_examples = exports.list_examples


def detect(tree: Tree) -> exports.Export | None:
    def is_export(name: str) -> object:
        if suffix(name) == ".csv":
            return is_csv_export(tree, name)
        head = tree.sniff(name, 1 << 16)
        is_minimal = b'"original_width"' in head and b'labels"' in head
        return _SIGNS.search(head) and (is_minimal or _START.search(head))

    if not (origins := exports.among(tree, tree.with_suffix(".json", ".csv"), is_export)):
        return None
    read = functools.partial(_images, tree, image_names(tree))
    return exports.read(tree, origins, "a Label Studio export", read)


def is_csv_export(tree: Tree, name: str) -> bool:
    """Whether a table has shapes or addresses that only Label Studio would write."""
    header, _, rows = tree.sniff(name, 1 << 16).partition(b"\n")
    return b"original_width" in rows or (b"annotation_id" in header and b"/data/" in rows)


def image_names(tree: Tree) -> dict[str, str]:
    """The images' names, by what Label Studio makes of them when they are uploaded."""
    files = (posixpath.basename(name) for name in tree.images)
    return {re.sub(r"[^-\w.]", "", file.strip().replace(" ", "_")): file for file in files}


def image_at(address: str, uploaded: Mapping[str, str]) -> str:
    """The path in the address of a task's image. `uploaded` comes from `image_names`."""
    path = address
    if re.match(r"/data/|\w+://", address):
        parts = urlsplit(address)  # That of a local file ends in ?d=PATH.
        path = unquote(parts.query[2:] if parts.query.startswith("d=") else parts.path)
    if "upload/" not in path:
        return path
    file = posixpath.basename(path)  # An upload gets eight random digits before its name.
    return uploaded.get(file) or uploaded.get(re.sub("^[0-9a-f]{8}-", "", file), file)


def boxes_in(regions: Iterable[Json]) -> list[Box]:
    """The boxes, from 0 to 1, of regions as the JSON-MIN and CSV exports have them."""
    with expecting("a region of Label Studio"):
        return [_box(region) for region in regions]


def _images(tree: Tree, uploaded: Mapping[str, str], origin: str) -> Iterator[Described | Finding]:
    text = tree.text(origin)
    content = _csv_tasks(text) if suffix(origin) == ".csv" else json.loads(text)
    by_image, data_of = defaultdict[str, list[Json]](list), {}
    for task in content if isinstance(content, list) else [content]:
        if "task" in task and "result" in task:  # Cloud storage gets a file for each annotation.
            task = {"data": task["task"]["data"], "annotations": [task]}
        data = task.get("data", task)
        address = _address(data)
        annotations = task.get("annotations", task.get("completions", []))
        done = annotations if "data" in task else [_from_minimal(tree, task)]
        by_image[address] += (one for one in done if not one.get("was_cancelled"))
        data_of[address] = data
    for address, done in by_image.items():
        name = image_at(address, uploaded)
        example = Example(name, relative=True, origin=origin, split=split_of_file(origin))
        example.columns = data_of[address] if tree.split.identity or tree.split.time else None
        done.sort(key=lambda one: (bool(one.get("ground_truth")), one.get("updated_at") or ""))
        if len(done) > 1:
            which = "ground truth" if done[-1].get("ground_truth") else "latest"
            reason = f"{origin} has {len(done)} annotations of it. Took the {which}."
            yield rejects.repaired(name, "labelled twice", reason)
        yield Described(example, functools.partial(_labels, example, done))


def _csv_tasks(text: str) -> list[Json]:
    """The CSV export is JSON-MIN with a row for each task, and JSON in the cells that need it."""
    csv.field_size_limit(images.MAX_FILE_BYTES)
    separator = max(",;\t", key=text.partition("\n")[0].count)
    rows = csv.DictReader(io.StringIO(text, newline=None), delimiter=separator)
    return [
        {k: json.loads(v) if v.startswith(("[{", '{"')) else v for k, v in row.items() if k and v}
        for row in rows
    ]


def _address(data: Json) -> str:
    texts = {key: label_text(value) for key, value in data.items() if isinstance(value, str)}
    files = [
        text for text in texts.values() if suffix(text) in images.EXTENSIONS | videos.EXTENSIONS
    ]
    if address := texts.get("image") or texts.get("img") or next(iter(files), None):
        return address
    raise LabelError("a task names no image. Export a project of images.")


def _from_minimal(tree: Tree, row: Json) -> Json:
    """JSON-MIN does not tell results from data, but for the shapes and the usual names."""
    chosen = tree.data.table.columns.get("label")
    results = []
    for key, value in row.items():
        for one in value if isinstance(value, list) else [value]:
            if isinstance(one, dict) and one.keys() & {*_SHAPE_KEYS, "choices"}:
                results.append({"value": one})
            elif key == chosen or (not chosen and key in ("choice", "choices", "label", "class")):
                results.append({"value": {"choices": [one]}})
    is_done = results or row.get("annotation_id")
    return {"result": results, "updated_at": row.get("updated_at"), "was_cancelled": not is_done}


def _labels(example: Example, annotations: list[Json]) -> Labels | None:
    if not annotations:
        return None
    # A shape, its class and further answers about it can be several results with one id.
    regions = defaultdict[object, dict[str, Any]](dict)
    for place, result in enumerate(annotations[-1]["result"]):
        size = {key: result[key] for key in ("original_width", "original_height") if key in result}
        regions[result.get("id") or place] |= size | result.get("value", {})
    if any(region.keys() & {"sequence", "ranges", "start"} for region in regions.values()):
        raise LabelError("it has tracks or spans in a video. Export its frames as images.")
    drawn = [region for region in regions.values() if region.keys() & _SHAPE_KEYS]
    others = [region for region in regions.values() if not region.keys() & _SHAPE_KEYS]
    tags = [choice for one in others for choice in one.get("choices", ())]
    tags += (path[-1] for one in others for path in one.get("taxonomy", ()))
    if drawn and all(size_of := _size(drawn[0])):
        example.declared = size_of
    return Labels(boxes_in(drawn), list(map(label_text, tags)))


def _size(region: Json) -> tuple[float, float]:
    return declared_size(region.get("original_width"), region.get("original_height"))


def _box(region: Json) -> Box:
    """Places are in percent of the image's sides, but shapes are turned among square pixels."""
    names = [name for key in region if key.endswith("labels") for name in region[key]]
    names = list(dict.fromkeys(map(label_text, names or region.get("choices", ["object"]))))
    if len(names) != 1:
        raise LabelError(f"a region has {len(names)} classes. Give it one.")
    angle = math.radians(number(region.get("rotation") or 0, "a rotation"))
    width, height = _size(region)
    if not (width > 0 and height > 0):
        if angle or "rle" in region:
            raise LabelError("a region lacks `original_width`. Export it again.")
        width = height = 100

    def pixels(x: object, y: object) -> tuple[float, float]:
        return number(x, "a place") * width / 100, number(y, "a place") * height / 100

    if "rle" in region:
        box = run_lengths.brush_box(names[0], region["rle"], int(width), int(height))
    elif "points" in region:
        box = shapes.area(names[0], [v for x, y in region["points"] for v in pixels(x, y)])
    elif "radiusX" in region:
        radii = pixels(region["radiusX"], region["radiusY"])
        box = shapes.ellipse(names[0], *pixels(region["x"], region["y"]), radii, angle)
    else:
        corner = pixels(region["x"], region["y"])
        # A keypoint has a width, for its dot, and no height.
        sides = pixels(region["width"], region["height"]) if "height" in region else (0, 0)
        box = shapes.turned(Box.sized(names[0], *corner, *sides), angle, corner)
    box.xmin, box.xmax = box.xmin / width, box.xmax / width
    box.ymin, box.ymax = box.ymin / height, box.ymax / height
    box.outline = [
        part
        if isinstance(part, Patch)
        else [v / (width, height)[i % 2] for i, v in enumerate(part)]
        for part in box.outline
    ]
    return box
