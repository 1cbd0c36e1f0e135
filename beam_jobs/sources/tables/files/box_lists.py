"""The lists of keras-yolo3: lines of an image, then `xmin,ymin,xmax,ymax,class` for each box."""

import re
from typing import Any

from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.tables.files import class_names
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding

_COLUMNS = ("image", "xmin", "ymin", "xmax", "ymax", "label")
_LINE = re.compile(r"(?i)(.{1,1000}?\.(?:jpe?g|png|bmp|webp|tiff?))(?:[ \t]+(.*))?")
_BOX = re.compile(rb"(?i)\.(jpe?g|png|bmp|webp|tiff?)[ \t]+(-?[\d.]+,){4}\d+(\s|$)")


def is_one(tree: Tree, name: str) -> bool:
    return bool(_BOX.search(tree.sniff(name, 4096)))


def read(tree: Tree, name: str) -> tuple[dict[str, Any], list[int], list[Finding]]:
    """Columns with a row for each box, each row's line, and the lines that are no rows."""
    names = {str(i): text for i, text in enumerate(class_names.nearest_list(tree, name))}
    rows, lines, found = [], [], []
    for number, line in enumerate(map(str.strip, tree.text(name).splitlines()), 1):
        match = _LINE.fullmatch(line)
        boxes = [box.split(",") for box in (match[2] or "").split()] if match else []
        if match and all(len(box) == 5 and (not names or box[4] in names) for box in boxes):
            for *corners, label in boxes or [[""] * 5]:
                rows.append((match[1], *corners, names.get(label, label)))
                lines.append(number)
        elif line:
            reason = (
                "It is not an image and boxes of xmin,ymin,xmax,ymax and a known class. Fix it."
            )
            found.append(rejects.rejected(f"{name}:{number}", "unreadable row", reason))
    return {column: [row[i] for row in rows] for i, column in enumerate(_COLUMNS)}, lines, found
