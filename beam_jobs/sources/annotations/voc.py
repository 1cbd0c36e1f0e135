"""Pascal VOC: an XML file for each image, and optionally ImageSets lists."""

import contextlib
import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass
from xml.etree.ElementTree import Element, ParseError, XMLParser, fromstring

from shardline.beam_jobs.sources.annotations import label_files
from shardline.beam_jobs.sources.discovery import pairing
from shardline.beam_jobs.sources.discovery.names import stem, suffix
from shardline.beam_jobs.sources.discovery.pairing import Mention, Unpaired
from shardline.beam_jobs.sources.discovery.splits import TRAINVAL, split_named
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


@dataclass(frozen=True)
class Voc(Layout[label_files.Pairs]):
    split_lists: list[str]
    """The files that name each split's images, such as ImageSets/Main/train.txt."""


def detect(tree: Tree) -> Voc | None:
    origins = tree.with_suffix(".xml")
    heads = (tree.sniff(name, 2048) for name in origins[:50])
    if not any(tree.format_is_given or re.search(rb"(?i)<annotation[\s>]", h) for h in heads):
        return None
    lists = [name for name in tree.with_suffix(".txt") if split_named(stem(name))]
    lists = [name for name in lists if "imagesets/main/" in name.lower()] or lists
    pairs = _images_of(tree, origins)
    return Voc({*label_files.explained(pairs), *lists}, pairs, lists)


def list_examples(tree: Tree, layout: Voc) -> Listing:
    lists = _ImageSets(tree, layout.split_lists)
    listing = label_files.listing(tree, layout.content, _read, lists.splits_of)
    listing.findings += lists.unmatched()
    return listing


def _images_of(tree: Tree, origins: list[str]) -> label_files.Pairs:
    """Goes by an XML file's own name first: renamed and copied files keep a stale <filename>."""
    paired, mentions = label_files.pair(tree, map(label_files.own_name, origins)), []
    for origin, image in paired.items():
        if isinstance(image, Unpaired):
            with contextlib.suppress(LabelError):
                if written := _text(_parse(tree.files[origin]), "filename"):
                    mentions.append(Mention(written, origin))
    if not mentions:
        return paired
    taken = {image for image in paired.values() if isinstance(image, str)}
    # The other files take part, because they show which folders belong together.
    named = pairing.pair([*map(label_files.own_name, origins), *mentions], tree.images)
    for mention in mentions:
        image, by_name = named[mention], paired[mention.origin]
        if isinstance(image, Unpaired) or image in taken:
            continue
        # One image of the file's own name has been refused already, as a namesake.
        is_tied = isinstance(by_name, Unpaired) and image in by_name.candidates
        if is_tied or stem(image) != stem(mention.origin):
            paired[mention.origin] = image
    return paired


class _ImageSets:
    """The splits that lists of names give the images."""

    def __init__(self, tree: Tree, lists: list[str]) -> None:
        self._listed: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._matched: set[str] = set()
        self._tree = tree
        for name in lists:
            for line in filter(None, map(str.strip, tree.text(name).splitlines())):
                written = re.sub(r"\s+-?[01]$", "", line).strip('"').replace("\\", "/")
                is_file = suffix(written)[1:].isalpha()
                key = stem(written) if is_file else fold(posixpath.basename(written))
                self._listed[key].append((name, split_named(stem(name)) or ""))

    def splits_of(self, image: str, origin: str) -> label_files.Splits:
        by_folder = label_files.split_by_folders(image, origin)
        if not self._listed:
            return by_folder
        key = stem(image) if stem(image) in self._listed else stem(origin)
        self._matched.add(key)
        # VOC2007 and VOC2012 side by side each have their own lists.
        roots = [(fold(n).partition("imagesets/"), s) for n, s in self._listed.get(key, ())]
        splits = {s for (root, cut, _), s in roots if not cut or fold(origin).startswith(root)}
        if splits & {"train", "val"}:
            splits.discard(TRAINVAL)
        return [*sorted(splits)] or by_folder

    def unmatched(self) -> list[Finding]:
        return [
            rejects.ignored(places[0][0], "listed but absent", f'No labelled image is "{key}".')
            for key, places in self._listed.items()
            if key not in self._matched and not self._tree.is_left_out(key)
        ]


def _read(example: Example, xml: File) -> list[Finding]:
    root, name = _parse(xml), example.name
    example.boxes = [_box(element) for element in root.iterfind("object")]
    if (size := root.find("size")) is not None:
        example.declared = declared_size(_text(size, "width"), _text(size, "height"))
    written = _text(root, "filename").replace("\\", "/")
    if not written or stem(name) in (stem(written), fold(posixpath.basename(written))):
        return []
    reason = f'<filename> is "{written}"; took {name}, which has the name of this file.'
    return [rejects.repaired(str(example.origin), "wrong file name", reason)]


def _parse(xml: File) -> Element:
    text = read_text(xml, MAX_XML_BYTES).strip()
    if "<!ENTITY" in text:
        raise LabelError("it declares XML entities, which are refused. Remove the DOCTYPE.")
    try:
        root = fromstring(text, XMLParser(encoding="utf-8"))
    except ParseError as error:
        raise LabelError(f"not well-formed XML ({error}). Fix or remove it.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise LabelError(
            f"its root is <{root.tag}>, not <annotation>. Export it as Pascal VOC, or exclude it."
        )
    return root


def _text(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def _box(element: Element) -> Box:
    corners = element.find("bndbox")
    if corners is None or not (label := _text(element, "name")):
        missing = "bndbox" if corners is None else "name"
        raise LabelError(f"an <object> has no <{missing}>. Fix the label or remove the object.")
    tags = ("xmin", "ymin", "xmax", "ymax")
    xmin, ymin, xmax, ymax = (number(_text(corners, tag), f"<{tag}>") for tag in tags)
    return Box(label=label, ymin=ymin, xmin=xmin, ymax=ymax, xmax=xmax)
