"""Names as they are compared, and label files as text."""

import json

from shardline.beam_jobs.sources.base import LabelError
from shardline.runtime import storage
from shardline.runtime.storage import File
from shardline.text import fold

MAX_LABEL_BYTES = 4 << 30


def suffix(name: str) -> str:
    dot = name.rfind(".")
    return name[dot:].lower() if dot > name.rfind("/") + 1 else ""


def stem(name: str) -> str:
    """A file's name without folders or extension, as it is compared."""
    return fold(name[name.rfind("/") + 1 : len(name) - len(suffix(name))])


def read_text(file: File, limit: int = MAX_LABEL_BYTES) -> str:
    """A text file in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    if file.size > limit:
        raise LabelError(f"larger than {limit >> 20:,} MB. Split it into several files.")
    content = storage.read(file.path)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise LabelError(f"line {line} is not UTF-8 text. Save the file as UTF-8.") from None
