"""The split that a folder, a file's name or a cell names."""

import functools
import re

from shardline.beam_jobs.sources.interface import LabelError
from shardline.beam_jobs.sources.parsing import label_text

TRAINVAL = "trainval"
_SPLIT_WORDS = {
    "train": "train", "training": "train", "trainval": TRAINVAL,
    "val": "val", "valid": "val", "validation": "val", "validate": "val", "dev": "val",
    "eval": "val", "test": "test", "testing": "test",
}  # fmt: skip


@functools.lru_cache(maxsize=4096)
def split_named(word: str) -> str | None:
    """The split that a folder or cell names: `valid`, `Training`, `val2017`, `test_set`."""
    match = re.fullmatch(
        r"(?:(?:seg|images?|data)[ _-])?([a-z]+?)[ _-]?(?:set|data|images?|\d{4})?",
        word.strip().lower(),
    )
    return _SPLIT_WORDS.get(match[1]) if match else None


def split_in_cell(value: object) -> str | None:
    """The split that a `split` column or key names, if it is filled in."""
    if (text := label_text(value)).lower() in ("", "unassigned"):
        return None
    if split := split_named(text):
        return split
    raise LabelError(f'its split is "{text}". Use train, val or test.')


def split_of_folder(path: str) -> str | None:
    """The split that the folders of a relative path name."""
    return next(filter(None, map(split_named, path.split("/")[:-1])), None)


def split_of_file(path: str) -> str | None:
    """The split that a label file's own name says (`instances_val2017.json`), else its folders."""
    words = re.findall(r"t10k|[a-z]+", path.rpartition("/")[2].lower())
    said = {_SPLIT_WORDS.get("test" if word == "t10k" else word) for word in words} - {None}
    if said == {"train", "val"}:
        return TRAINVAL
    return said.pop() if len(said) == 1 else split_of_folder(path)
