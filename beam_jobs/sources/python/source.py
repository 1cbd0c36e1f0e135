"""The user's Python, `file.py:name`: a sequence read in parallel, or any iterable read once."""

import functools
import itertools
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Item, Layout, Listing, chunks
from shardline.beam_jobs.sources.python import snapshot
from shardline.beam_jobs.sources.python.items import as_example
from shardline.config.spec import MAX_EXAMPLES
from shardline.errors import InputError
from shardline.runtime import usercode

NEEDS = "file.py:name"


def detect(tree: Tree) -> Layout[None] | None:
    is_code = tree.data.format == "python" or usercode.is_reference(tree.data.source)
    return Layout([usercode.file_of(tree.data.source)], None) if is_code else None


def list_examples(tree: Tree, layout: Layout[None]) -> Listing:
    # Code may give other examples each time it runs, so no earlier result may stand in for it.
    data, run, items = tree.data, uuid.uuid4().hex, _items(tree.data.source)
    readers = [functools.partial(_read_all, data.source, run, data.examples, tree.wants_points)]
    with usercode.blamed(data.source):
        if _is_sequence(items):
            count = min(len(items), data.examples or MAX_EXAMPLES + 1)
            if count > MAX_EXAMPLES:
                raise InputError(f"{data.source} has over {MAX_EXAMPLES:,} items. Set --examples.")
            if count:
                with usercode.blamed(f"Item 0 of {data.source}"):
                    items[0]  # A sequence may choose its order when it is first used.
            if snapshot.save(items, data.source, path := f"{tree.work}/sequence/{run}"):
                spans = chunks(range(count), 2000)
                readers = [
                    functools.partial(_read_span, data.source, path, s, tree.wants_points)
                    for s in spans
                ]
        return Listing(readers, classes=_declared_classes(items))


def _items(reference: str) -> Any:
    items = usercode.load(reference)
    if isinstance(items, type) or (callable(items) and not _is_sequence(items)):
        with usercode.blamed(f"Calling {reference}"):
            items = items()
    if isinstance(items, str | Mapping) or not (_is_sequence(items) or isinstance(items, Iterable)):
        raise InputError(
            f"{reference} is of type {type(items).__name__}. Give a sequence or generator of "
            "(image, label) pairs or dicts, or a function that returns one."
        )
    return items


def _is_sequence(items: Any) -> bool:
    return hasattr(items, "__len__") and hasattr(items, "__getitem__")


def _declared_classes(items: Any) -> list[str]:
    return [str(name) for name in getattr(items, "classes", ())]


def _read_span(
    reference: str, path: str, span: range, with_points: bool, spool: Spool
) -> Iterator[Item]:
    with usercode.blamed(f"Copying {reference} to a worker"):
        items = snapshot.load(reference, path)
    for i in span:
        with usercode.blamed(f"Item {i} of {reference}"):
            item = items[i]
        yield as_example(
            reference, i, item, _declared_classes(items), spool, with_points=with_points
        )


def _read_all(
    reference: str, run: str, most: int | None, with_points: bool, spool: Spool
) -> Iterator[Item]:
    items = _items(reference)
    iterator = map(items.__getitem__, range(len(items))) if _is_sequence(items) else iter(items)
    classes, end = _declared_classes(items), object()
    for i in range(most) if most else itertools.count():
        with usercode.blamed(f"Item {i} of {reference}"):
            item = next(iterator, end)
        if item is end:
            return
        if i >= MAX_EXAMPLES:
            raise InputError(f"{reference} gives over {MAX_EXAMPLES:,} items. Set --examples.")
        yield as_example(reference, i, item, classes, spool, with_points=with_points)
