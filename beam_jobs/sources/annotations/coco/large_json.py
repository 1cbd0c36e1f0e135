"""JSON files of which one list is too long to hold in memory."""

import codecs
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import ijson

from shardline.beam_jobs.sources import parsing
from shardline.runtime import storage
from shardline.runtime.storage import File

Gather = Callable[[Iterable[Any]], Any]
_Events = Iterator[tuple[str, Any]]
_BLOCK_BYTES = 4096  # The events of so few stay in the processor's cache.
_OPENING = {"start_map", "start_array"}


def read(file: File, key: str, gather: Gather) -> Any:
    """The file's content. The list under `key` becomes what `gather` makes of its items.

    Those are parsed one at a time. A file that is not strictly JSON is parsed whole: Python writes
    NaN, which only its own parser reads, and that parser also says where a mistake is.
    """
    parsing.check_size(file)
    try:
        return _streamed(file, key, gather)
    except (ijson.JSONError, UnicodeError):
        content = json.loads(parsing.read_text(file))
    if isinstance(content.get(key), list):
        content[key] = gather(content[key])
    return content


def _streamed(file: File, key: str, gather: Gather) -> Any:
    with storage.sequential(file.path) as stream:
        encoding = json.detect_encoding(stream.read(4))
        stream.seek(0)
        text = stream if encoding == "utf-8" else codecs.EncodedFile(stream, "utf-8", encoding)
        # `ijson.items` takes a pass for each key, and memory with the square of the nesting.
        events = ijson.basic_parse(text, _BLOCK_BYTES, use_float=True)
        first = next(events)
        content = (
            _object(events, key, gather) if first[0] == "start_map" else _value(events, *first)
        )
        next(events, None)  # Raises if anything follows.
        return content


def _value(events: _Events, event: str, value: Any) -> Any:
    if event != "start_array":
        return _object(events) if event == "start_map" else value
    items: list[Any] = []  # Not `_items`, as this loop takes most of the time.
    for event, value in events:
        if event == "number":
            items.append(value)
        elif event == "end_array":
            break
        else:
            items.append(_value(events, event, value))
    return items


def _items(events: _Events) -> Iterator[Any]:
    for event, value in events:
        if event == "end_array":
            return
        yield _value(events, event, value)


def _object(events: _Events, key: str | None = None, gather: Gather = list) -> dict[str, Any]:
    members = {}
    for _, name in events:
        if name is None:
            break
        event, value = next(events)
        if event in _OPENING:
            is_long = name == key and event == "start_array"
            value = gather(_items(events)) if is_long else _value(events, event, value)
        members[sys.intern(name)] = value
    return members
