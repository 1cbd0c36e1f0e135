"""Pascal VOC: an XML file for each image, and optionally ImageSets lists."""

import contextlib
import posixpath
import re
from collections import defaultdict
from xml.etree.ElementTree import Element, ParseError, XMLParser, fromstring

from shardline.beam_jobs.sources import base, label_files, pairing
from shardline.beam_jobs.sources.base import Box, Example, LabelError, Listing
from shardline.beam_jobs.sources.pairing import Mention, Unpaired
from shardline.beam_jobs.sources.text import read_text, stem, suffix
from shardline.beam_jobs.sources.tree import Tree
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import storage
from shardline.runtime.storage import File
from shardline.text import fold

MAX_XML_BYTES = 16 << 20
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def recognise(tree: Tree) -> bool:
    heads = (storage.read(tree.files[n].path, 0, 2048) for n in tree.with_suffix(".xml")[:50])
    return any(re.search(rb"<annotation[\s>]", head.replace(b"\0", b""), re.I) for head in heads)


def list_examples(tree: Tree) -> Listing:
    if not (origins := tree.with_suffix(".xml")):
        raise InputError(f"{tree.source} has no .xml files, so it is not VOC. Check --format.")
    lists = _ImageSets(tree)
    listing = label_files.listing(tree, _images_of(tree, origins), _read, lists.splits_of)
    listing.findings += lists.unmatched()
    return listing


def _images_of(tree: Tree, origins: list[str]) -> dict[str, str | Unpaired]:
    """Goes by an XML file's own name first: renamed and copied files keep a stale <filename>."""
    paired, mentions = label_files.by_own_name(tree, origins), []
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
    """The lists of names that assign images to splits, such as ImageSets/Main/train.txt."""

    def __init__(self, tree: Tree) -> None:
        lists = [name for name in tree.with_suffix(".txt") if base.split_named(stem(name))]
        main = [name for name in lists if "imagesets/main/" in name.lower()]
        self._listed: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._matched: set[str] = set()
        self._tree = tree
        for name in main or lists:
            for line in filter(None, map(str.strip, tree.text(name).splitlines())):
                written = re.sub(r"\s+-?[01]$", "", line).strip('"').replace("\\", "/")
                is_file = suffix(written)[1:].isalpha()
                key = stem(written) if is_file else fold(posixpath.basename(written))
                self._listed[key].append((name, base.split_named(stem(name)) or ""))

    def splits_of(self, image: str, origin: str) -> list[str | None]:
        by_folder = [base.split_of_folder(image) or base.split_of_folder(origin)]
        if not self._listed:
            return by_folder
        key = stem(image) if stem(image) in self._listed else stem(origin)
        self._matched.add(key)
        # VOC2007 and VOC2012 side by side each have their own lists.
        roots = [(fold(n).partition("imagesets/"), s) for n, s in self._listed.get(key, ())]
        splits = {s for (root, cut, _), s in roots if not cut or fold(origin).startswith(root)}
        if splits & {"train", "val"}:
            splits.discard(base.TRAINVAL)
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
        example.declared = base.declared_size(_text(size, "width"), _text(size, "height"))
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
    xmin, ymin, xmax, ymax = (base.number(_text(corners, tag), f"<{tag}>") for tag in _CORNERS)
    return Box(label, xmin, ymin, xmax, ymax)
