"""Paths and names as they are compared."""

import re

from shardline.text import fold


def suffix(name: str) -> str:
    dot = name.rfind(".")
    return name[dot:].lower() if dot > name.rfind("/") + 1 else ""


def stem(name: str) -> str:
    """A file's name without folders or extension, as it is compared."""
    return fold(name[name.rfind("/") + 1 : len(name) - len(suffix(name))])


def plain(column: str) -> str:
    """A column's name as it is compared: without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", fold(column))


def natural_order(text: str) -> list[str | int]:
    """A sort key that puts 2 before 10."""
    pieces = re.split(r"([0-9]{1,18})", text.casefold())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]
