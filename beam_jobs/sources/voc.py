"""Pascal VOC: an XML file for each image, and optionally ImageSets lists."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, ParseError, XMLParser, fromstring

from shardline import storage
from shardline.beam_jobs import findings, references
from shardline.beam_jobs.findings import Finding
from shardline.beam_jobs.references import Spool
from shardline.beam_jobs.sources import base, label_files
from shardline.beam_jobs.sources.base import Box, Example, Item, LabelError, Listing
from shardline.beam_jobs.sources.text import fold, read_text, stem, suffix
from shardline.beam_jobs.sources.tree import Tree
from shardline.errors import InputError
from shardline.storage import File

MAX_XML_BYTES = 16 << 20
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def recognise(tree: Tree) -> bool:
    heads = (storage.read(tree.files[n].path, 0, 2048) for n in tree.with_suffix(".xml")[:50])
    return any(re.search(rb"<annotation[\s>]", head.replace(b"\0", b""), re.I) for head in heads)


def list_examples(tree: Tree) -> Listing:
    if not (origins := tree.with_suffix(".xml")):
        raise InputError(f"{tree.source} has no .xml files, so it is not VOC. Check --format.")
    lists = _ImageSets(tree)
    entries, found = [], []
    for origin in origins:
        try:
            name = _image_of(tree, origin)
        except LabelError as error:
            if not tree.is_left_out(origin):
                found.append(findings.rejected(origin, "label without image", str(error)))
            continue
        splits = lists.splits_of(name, origin)
        entries.append(base.Labelled(name, tree.images[name], origin, tree.files[origin], splits))
    readers = label_files.readers(tree, entries, _read, lambda name: lists.splits_of(name, name))
    return Listing(readers, findings=found + lists.unmatched(), lasting=True)


def _image_of(tree: Tree, origin: str) -> str:
    """Goes by the XML file's own name first: renamed and copied files keep a stale <filename>."""
    try:
        return tree.own_image(origin[:-4], origin)
    except LabelError:
        if not (written := _text(_parse(tree.files[origin]), "filename")):
            raise
        name = tree.own_image(written, origin)
        if tree.around.keys() & {posixpath.join(posixpath.dirname(origin), _xml_name(name))}:
            raise LabelError(
                f"there is no image of its name, and its <filename>, {written}, has its own XML "
                "file. Add the image or remove this file."
            ) from None
        return name


def _xml_name(image: str) -> str:
    return posixpath.splitext(posixpath.basename(image))[0] + ".xml"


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
            findings.ignored(places[0][0], "listed but absent", f'No labelled image is "{key}".')
            for key, places in self._listed.items()
            if key not in self._matched and not self._tree.is_left_out(key)
        ]


def _read(entries: Sequence[base.Labelled], spool: Spool) -> Iterator[Item]:
    for name, image, origin, xml, splits in entries:
        try:
            root = _parse(xml)
            boxes = [_box(element) for element in root.iterfind("object")]
        except LabelError as error:
            yield findings.rejected(origin, "unreadable label", str(error))
            continue
        written = _text(root, "filename").replace("\\", "/")
        if written and stem(name) not in (stem(written), fold(posixpath.basename(written))):
            reason = f'<filename> is "{written}"; took {name}, which has the name of this file.'
            yield findings.repaired(origin, "wrong file name", reason)
        size = root.find("size")
        declared = None
        if size is not None:
            declared = base.declared_size(_text(size, "width"), _text(size, "height"))
        for split in splits:
            reference = references.whole(image)
            yield Example(
                name, reference, boxes=boxes, declared=declared, origin=origin, split=split
            )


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
