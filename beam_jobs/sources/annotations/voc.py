"""Pascal VOC: an XML file for each image, and optionally ImageSets lists."""

import math
import posixpath
import re
from dataclasses import dataclass
from string import digits
from xml.etree.ElementTree import Element

from shardline.beam_jobs.sources.annotations import shapes, xml_files
from shardline.beam_jobs.sources.annotations.gathering import image_sets, label_files
from shardline.beam_jobs.sources.annotations.xml_files import text_of
from shardline.beam_jobs.sources.discovery.names import stem
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, LabelError, Layout, Listing
from shardline.beam_jobs.sources.parsing import declared_size, number, read_text
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime.storage import File
from shardline.tasks.objects.box import Box
from shardline.text import fold

NEEDS = "an .xml file for each image"
MAX_XML_BYTES = 16 << 20
_USUAL = {"name", "pose", "truncated", "difficult", "occluded", "bndbox"}


@dataclass(frozen=True)
class Voc(Layout[label_files.Pairs]):
    split_lists: list[str]
    """The files that name each split's images, such as ImageSets/Main/train.txt."""


def detect(tree: Tree) -> Voc | None:
    def is_voc(name: str) -> object:
        return re.search(rb"(?i)<annotation[\s>]", tree.sniff(name, 2048))

    origins = tree.with_suffix(".xml")
    if not any(tree.format_is_given or is_voc(name) for name in label_files.sample(origins)):
        return None
    lists = image_sets.lists_in(tree)
    pairs = label_files.pair_by_names(tree, origins, lambda xml: text_of(_parse(xml), "filename"))
    pairs = label_files.without_strays(pairs, is_voc)
    return Voc({*label_files.explained(pairs), *lists}, pairs, lists)


def list_examples(tree: Tree, layout: Voc) -> Listing:
    return image_sets.listing(tree, layout.content, _read, layout.split_lists)


def _read(example: Example, xml: File) -> list[Finding]:
    root, name = _parse(xml), example.name
    # The web version of LabelMe keeps the objects that were deleted.
    example.boxes = [_box(one) for one in root.iterfind("object") if text_of(one, "deleted") != "1"]
    if (size := root.find("size")) is not None:
        example.declared = declared_size(text_of(size, "width"), text_of(size, "height"))
    written = text_of(root, "filename").replace("\\", "/")
    if not written or stem(name) in (stem(written), fold(posixpath.basename(written))):
        return []
    reason = f'<filename> is "{written}"; took {name}, which has the name of this file.'
    return [rejects.repaired(str(example.origin), "wrong file name", reason)]


def _parse(xml: File) -> Element:
    root = xml_files.parse(read_text(xml, MAX_XML_BYTES))
    if root.tag != "annotation":
        raise LabelError(
            f"its root is <{root.tag}>, not <annotation>. Export it as Pascal VOC, or exclude it."
        )
    return root


def _box(element: Element) -> Box:
    if not (label := text_of(element, "name")):
        raise LabelError("an <object> has no <name>. Fix the label or remove the object.")
    box = _shape(label, element)
    said = {child.tag: child.text for child in element if child.tag not in _USUAL}
    if "attributes" in said:  # CVAT
        for one in element.iterfind("attributes/attribute"):
            said[text_of(one, "name")] = text_of(one, "value")
    if not said:
        return box
    box.crowd = shapes.says_crowd(said)
    return shapes.turned(box, math.radians(number(said.get("rotation") or 0, "the rotation")))


def _shape(label: str, element: Element) -> Box:
    def numbers(parent: Element, *tags: str) -> list[float]:
        return [number(text_of(parent, tag), f"<{tag}>") for tag in tags]

    if (turned := element.find("robndbox")) is not None:  # roLabelImg
        x, y, width, height, angle = numbers(turned, "cx", "cy", "w", "h", "angle")
        return shapes.turned(shapes.centred(label, x, y, width, height), angle)
    corners = element.find("bndbox")
    if corners is not None and corners.find("x1") is None:
        xmin, ymin, xmax, ymax = numbers(corners, "xmin", "ymin", "xmax", "ymax")
        return Box(label=label, ymin=ymin, xmin=xmin, ymax=ymax, xmax=xmax)
    outline = element.find("polygon") if corners is None else corners
    if outline is None:
        raise LabelError(
            "an <object> has no <bndbox> or <polygon>. Fix the label or remove the object."
        )
    xs, ys = (
        [number(e.text, f"<{e.tag}>") for e in outline.iter() if e.tag.rstrip(digits) == axis]
        for axis in "xy"
    )
    points = zip(xs, ys, strict=True) if len(xs) == len(ys) else ()
    return shapes.area(label, [value for point in points for value in point])
