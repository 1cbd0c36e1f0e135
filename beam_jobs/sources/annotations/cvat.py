"""CVAT's own XML: shapes and tags for each image, or tracks through the frames of a video."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from shardline.beam_jobs.sources.annotations import exports, shapes, xml_files
from shardline.beam_jobs.sources.annotations.exports import Described, Labels
from shardline.beam_jobs.sources.annotations.xml_files import text_of
from shardline.beam_jobs.sources.discovery.names import stem
from shardline.beam_jobs.sources.discovery.splits import split_named, split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, LabelError
from shardline.beam_jobs.sources.parsing import declared_size, label_text, number
from shardline.tasks.objects.box import Box

NEEDS = "an XML file of <annotations>, as CVAT exports it"
_START = re.compile(rb"<annotations>\s*(<!--.*?-->\s*)?<(version|meta|image|track)\b")

list_examples = exports.list_examples


def detect(tree: Tree) -> exports.Export | None:
    def is_cvat(name: str) -> object:
        return _START.search(tree.sniff(name, 2048))

    if not (origins := exports.among(tree, tree.with_suffix(".xml"), is_cvat)):
        return None
    return exports.read(tree, origins, "CVAT XML", functools.partial(_images, tree))


def _images(tree: Tree, origin: str) -> Iterator[Described]:
    root = xml_files.parse(tree.text(origin))
    tasks = {text_of(t, "id"): t for t in root.findall("meta//task") or root.findall("meta/job")}

    def describe(name: str, place: Element | None, drawn: Sequence[Element]) -> Described:
        said = {} if place is None else place.attrib
        task = tasks.get(said.get("task_id", ""), next(iter(tasks.values()), root))
        subset = said.get("subset") or text_of(task, "subset")
        # A project has a folder of images for each subset.
        written = f"{subset}/{name}" if said.get("subset") else name
        example = Example(
            written, origin=origin, split=split_named(subset) or split_of_file(origin)
        )
        if "width" in said:
            example.declared = declared_size(said["width"], said.get("height"))
        if text_of(task, "mode") == "interpolation":  # The frames of one video
            example.identity = text_of(task, "source") or f"{origin}#{text_of(task, 'id')}"
        example.columns = {"task": text_of(task, "name"), **said}
        return Described(example, functools.partial(_labels, drawn))

    if root.find("image") is not None:
        for image in root.iterfind("image"):
            yield describe(label_text(image.attrib["name"]), image, list(image))
        return
    frames, tracks = defaultdict[tuple[str, int], list[Element]](list), {}
    for track in root.iterfind("track"):
        for shape in track:
            key = track.get("subset", ""), int(shape.attrib["frame"])
            frames[key].append(shape)
            tracks[key] = track
            shape.attrib = track.attrib | shape.attrib
    for (subset, frame), drawn in frames.items():
        yield describe(f"frame_{frame:06d}", tracks[subset, frame], drawn)
    for frame in sorted(_frames_in(tree, list(tasks.values())) - {frame for _, frame in frames}):
        yield describe(f"frame_{frame:06d}", None, [])


def _frames_in(tree: Tree, tasks: Sequence[Element]) -> set[int]:
    """The frames of a lone task that have an image. Those without a shape show nothing."""
    if len(tasks) != 1 or not text_of(tasks[0], "stop_frame"):
        return set()
    first, last = (int(text_of(tasks[0], f"{end}_frame") or 0) for end in ("start", "stop"))
    step = int(text_of(tasks[0], "frame_filter").partition("=")[2] or 1)
    named = (re.fullmatch(r"frame_([0-9]{6})", stem(name)) for name in tree.images)
    return {int(one[1]) for one in named if one and int(one[1]) in range(first, last + 1, step)}


def _labels(drawn: Sequence[Element]) -> Labels:
    tags = [label_text(one.get("label")) for one in drawn if one.tag == "tag"]
    # A track stays in the file while its object is out of sight.
    seen = [one for one in drawn if one.tag != "tag" and one.get("outside") != "1"]
    return Labels(shapes.joined((_group(one), _box(one)) for one in seen), tags)


def _group(shape: Element) -> str | None:
    """Grouped outlines are the parts of one object. Grouped boxes only belong together."""
    group = shape.get("group_id", "0")
    return group if shape.tag in ("polygon", "mask") and group != "0" else None


def _box(shape: Element) -> Box:
    def numbers(*names: str) -> list[float]:
        return [number(shape.get(name), f"{name} of a <{shape.tag}>") for name in names]

    label = label_text(shape.get("label"))
    angle = math.radians(number(shape.get("rotation", 0), "a rotation"))
    if shape.tag == "box":
        xmin, ymin, xmax, ymax = numbers("xtl", "ytl", "xbr", "ybr")
        box = shapes.turned(Box(label=label, ymin=ymin, xmin=xmin, ymax=ymax, xmax=xmax), angle)
    elif shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        box = shapes.ellipse(label, x, y, (across, down), angle)
    elif shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        box = Box.sized(label, left, top, width, height)
    elif shape.tag == "cuboid":
        corners = (f"{c}{face}" for c in ("tl", "bl", "tr", "br") for face in "12")
        box = shapes.polygon(label, numbers(*(f"{axis}{c}" for c in corners for axis in "xy")))
    elif shape.tag in ("polygon", "polyline", "points", "skeleton"):
        parts = (one.get("points", "") for one in shape.iter() if one.get("outside") != "1")
        cells = (cell for part in parts if part for cell in re.split("[,;]", part))
        box = shapes.polygon(label, [number(cell, "a point") for cell in cells])
    else:
        raise LabelError(f"<{shape.tag}> is not a shape of CVAT. Remove it.")
    attributes = {one.get("name", ""): one.text for one in shape.iterfind("attribute")}
    box.crowd = shapes.says_crowd(attributes)
    return box
