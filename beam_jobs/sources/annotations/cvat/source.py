"""CVAT's own XML: shapes and tags for each image, or tracks through the frames of a video."""

import functools
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from shardline.beam_jobs.sources.annotations import run_lengths, shapes, xml_files
from shardline.beam_jobs.sources.annotations.cvat import cvat_tracks
from shardline.beam_jobs.sources.annotations.gathering import exports
from shardline.beam_jobs.sources.annotations.gathering.exports import Described, Labels
from shardline.beam_jobs.sources.annotations.xml_files import text_of
from shardline.beam_jobs.sources.discovery.names import stem
from shardline.beam_jobs.sources.discovery.splits import split_named, split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, LabelError
from shardline.beam_jobs.sources.keypoints import in_cvat
from shardline.beam_jobs.sources.parsing import declared_size, label_text, number
from shardline.imaging import videos
from shardline.tasks.objects.box import Box, Patch

NEEDS = "an XML file of <annotations>, as CVAT exports it"
_START = re.compile(rb"<annotations>\s*(<!--.*?-->\s*)?<(version|meta|image|track)\b")
_FRAME = re.compile(r"frame_([0-9]{6,15})")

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

    def task_of(place: Element) -> Element:
        return tasks.get(place.get("task_id", ""), next(iter(tasks.values()), root))

    @functools.cache
    def video_of(task: Element) -> str | None:
        source = text_of(task, "source") or text_of(root, "meta/source")
        return _video(tree, origin, source, is_alone=len(tasks) < 2)

    def describe(
        name: str, task: Element, said: dict[str, str], drawn: Sequence[Element]
    ) -> Described:
        subset = said.get("subset") or text_of(task, "subset")
        # A project has a folder of images for each subset.
        written = f"{subset}/{name}" if said.get("subset") else name
        example = Example(
            written, origin=origin, split=split_named(subset) or split_of_file(origin)
        )
        if "width" in said:
            example.declared = declared_size(said["width"], said.get("height"))
        elif (size := task.find("original_size")) is not None:
            example.declared = declared_size(text_of(size, "width"), text_of(size, "height"))
        if (frame := _FRAME.fullmatch(stem(name))) and (video := video_of(task)):
            example.name = videos.frame_name(video, int(frame[1]))
        elif text_of(task, "mode") == "interpolation" or root.find("image") is None:
            example.identity = text_of(task, "source") or f"{origin}#{text_of(task, 'id')}"
        example.columns = {"task": text_of(task, "name"), **said}
        if frame:
            example.columns = {**example.columns, "frame": int(frame[1])}
        return Described(example, functools.partial(_labels, drawn, points))

    if root.find("image") is not None:
        points = in_cvat.Points(tree, [list(image) for image in root.iterfind("image")])
        for image in root.iterfind("image"):
            name = label_text(image.attrib["name"])
            yield describe(name, task_of(image), image.attrib, list(image))
        return
    tracks, offsets = defaultdict(list), cvat_tracks.offsets(list(tasks.values()))
    for track in (*root.iterfind("track"), *root.iterfind("tag")):
        tracks[task_of(track)].append(track)
    framed = {
        task: cvat_tracks.by_frame(own, cvat_tracks.frames_of(task), offsets.get(task, 0))
        for task, own in tracks.items()
    }
    points = in_cvat.Points(tree, [drawn for own in framed.values() for drawn in own.values()])
    for task, frames in framed.items():
        numbers, said = cvat_tracks.frames_of(task), tracks[task][0].attrib
        if len(tasks) == 1 and not video_of(task):  # An exported frame without a shape shows none.
            frames = {frame: [] for frame in _exported(tree, origin) if frame in numbers} | frames
        offset = 0 if video_of(task) else offsets.get(task, 0)
        said = {name: said[name] for name in ("subset", "task_id") if name in said}
        for frame, drawn in sorted(frames.items()):
            yield describe(f"frame_{frame + offset:06d}", task, said, drawn)


def _near(tree: Tree, origin: str) -> list[str]:
    """The images and videos below a label file's folder, or else all."""
    folder = posixpath.join(posixpath.dirname(origin), "")
    return [name for name in tree.images if name.startswith(folder)] or list(tree.images)


def _exported(tree: Tree, origin: str) -> set[int]:
    """The numbers of the frames that have an image."""
    return {int(one[1]) for one in map(_FRAME.fullmatch, map(stem, _near(tree, origin))) if one}


def _video(tree: Tree, origin: str, source: str, *, is_alone: bool) -> str | None:
    """The video of a task whose frames were not exported. That of a lone task may be renamed."""
    if not tree.reads_videos or _exported(tree, origin):
        return None
    near = list(filter(videos.is_video, _near(tree, origin)))
    named = [name for name in near if stem(name) == stem(source)]
    if not named and is_alone:
        named = [name for name in near if stem(name) == stem(origin)] or near
    return named[0] if len(named) == 1 else source if videos.is_video(source) else None


def _labels(drawn: Sequence[Element], points: in_cvat.Points) -> Labels:
    tags = [label_text(one.get("label")) for one in drawn if one.tag == "tag"]
    if points:
        return Labels(points.objects(drawn, _box), tags)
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
        pixels = functools.partial(run_lengths.cvat_pixels, shape.get("rle", ""), height, width)
        box.outline = [Patch(pixels, (round(top), round(left)))]
    elif shape.tag == "cuboid":
        corners = (f"{c}{face}" for c in ("tl", "bl", "tr", "br") for face in "12")
        box = shapes.polygon(label, numbers(*(f"{axis}{c}" for c in corners for axis in "xy")))
    elif shape.tag in ("polygon", "polyline", "points", "skeleton"):
        parts = (one.get("points", "") for one in shape.iter() if one.get("outside") != "1")
        cells = (cell for part in parts if part for cell in re.split("[,;]", part))
        shaped = shapes.area if shape.tag == "polygon" else shapes.polygon
        box = shaped(label, [number(cell, "a point") for cell in cells])
    else:
        raise LabelError(f"<{shape.tag}> is not a shape of CVAT. Remove it.")
    attributes = {one.get("name", ""): one.text for one in shape.iterfind("attribute")}
    box.crowd = shapes.says_crowd(attributes)
    return box
