"""Identities that folders give: `patient7`, or the numbered frames of one video.

A video counts as the folder of its frames, so its name can give a person too.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.indexing import identity
from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.sources.discovery.splits import split_named
from shardline.errors import plural
from shardline.imaging import videos
from shardline.runtime import hashing, storage
from shardline.splitting import groups
from shardline.text import class_key, fold

_PATH = r"(?s)^(?P<folder>.*)/(?P<file>[^/]*)$"
_NUMBERED = r"(?i)^(?P<word>frame|img|image|)[ _-]?(?P<number>\d{1,15})\.\w+$"
# Photos are numbered too. Without the word `frame`, it takes a video tool's leading zeros.
_DIGITS_OF_A_FRAME = {"": 4, "img": 5, "image": 5}
_FEWEST_FRAMES, _FEWEST_UNNAMED_FRAMES = 2, 5
_HOLDS_FRAMES = re.compile(r"obj_\w+_data|img1|default|data|rgb|colou?r", re.I)
_VIDEOS_OF_DEEPLABCUT = "labeled-data"


@dataclass(frozen=True)
class Guess:
    identities: pa.Array
    """[N] null where no folder gives one."""
    note: str
    note_if_too_few: str

    def applied_to(self, index: Index) -> Index:
        parts = [f"{part}.named" for part in index.parts]
        for path, (span, rows) in zip(parts, index.tables(), strict=True):
            own = self.identities[span]
            names = pc.coalesce(own, rows["identity"])
            columns = {
                "identity": names,
                "identity_key": pa.array(hashing.of_texts(names.to_pylist())),
                "identified": pc.or_(rows["identified"], own.is_valid()),
            }
            for name, column in columns.items():
                rows = rows.set_column(rows.schema.get_field_index(name), name, column)
            storage.write_table(path, rows, durable=False)
        return replace(index, parts=parts)


def guess(index: Index) -> Guess | None:
    if index.features or index.listing.render:
        return None
    names = pa.chunked_array([c for _, rows in index.tables() for c in rows["name"].chunks])
    if pc.any(pc.match_substring(names, "#")).as_py():
        split = map(videos.split_name, names.to_pylist())
        names = pa.chunked_array([[name if n is None else f"{name}/#{n}" for name, n in split]])
    paths = pc.extract_regex(pc.binary_join_element_wise("", names, "/"), _PATH).combine_chunks()
    coded = paths.field("folder").dictionary_encode()
    folders, folder = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    if len(folders) < 2:
        return None
    given = _of_folders(index, folders, folder, paths.field("file"))
    taken = pa.array([name and fold(name) for name in given], pa.string()).take(folder)
    pairs = zip(given, folders, strict=True)
    is_wider = np.array(
        [identity.is_person_folder(n or "") or videos.is_video(f) for n, f in pairs]
    )
    is_taken = ~index.column("identified") | (is_wider[folder] & _lies_in_one(index, taken))
    taken = pc.if_else(is_taken, taken, None)
    found = sorted({given[i] or "" for i in np.unique(folder[taken.is_valid()])})
    if len(found) < 2 or _are_the_classes(index, taken):
        return None
    kind = "name" if any(map(videos.is_video, folders)) else "folder"
    what = f"{plural(len(found), kind)} ({', '.join(found[:3])}{', ...' if found[3:] else ''})"
    return Guess(
        taken,
        f"Took each of {what} for one identity, such as a person or a video. If that is wrong, "
        "give --identity (`file` for none).",
        f"The {what} look like people or videos, but are too few to fill every split, so they "
        "were not kept whole. Add more of them, or give --identity and fewer splits.",
    )


def _of_folders(
    index: Index, folders: list[str], folder: np.ndarray, files: pa.Array
) -> list[str | None]:
    """The identity that each of the `folders` gives, if any. `folder` [N] is each row's."""
    classes = set(map(class_key, index.classes))
    telling = [_telling_parts(path) for path in folders]
    clips = ["/".join(parts) for parts in telling]
    holds_frames, repeated = (
        _holds_frames(index, files, folder),
        _with_repeated_files(clips, files, folder),
    )

    def given(number: int) -> str | None:
        parts = telling[number]
        for depth, part in enumerate(parts):
            if identity.is_identity_folder(part) and class_key(part) not in classes:
                # A person is the same in every class, but videos are often numbered afresh.
                if identity.is_person_folder(part):
                    return part
                parts = parts[: depth + 1]
                break
        else:
            if parts and videos.is_video(parts[-1]):
                return identity.from_video_name(parts[-1])
            is_video = holds_frames[number] or parts[-2:-1] == [_VIDEOS_OF_DEEPLABCUT]
            if not (is_video and parts and class_key(parts[-1]) not in classes):
                return None
        is_namesake = clips[number] in repeated
        splits = [part for part in folders[number].split("/") if is_namesake and split_named(part)]
        return "/".join([*splits, *parts])

    return list(map(given, range(len(folders))))


def _telling_parts(folder: str) -> list[str]:
    """Without the folders that name a split or a kind of file."""
    parts = filter(None, folder.split("/"))
    return [
        p
        for p in parts
        if not (split_named(p) or identity.is_generic(p) or _HOLDS_FRAMES.fullmatch(p))
    ]


def _holds_frames(index: Index, files: pa.Array, folder: np.ndarray) -> np.ndarray:
    """For each folder, whether all of its images are frames: numbered alike, and of one size."""
    parsed = pc.extract_regex(files, _NUMBERED)
    is_frames = np.zeros(folder.max() + 1, bool)
    if parsed.null_count == len(parsed):
        return is_frames
    word, number = (pc.struct_field(parsed, name) for name in ("word", "number"))
    columns = {
        "folder": folder,
        "word": pc.utf8_lower(word),
        "number": number.cast(pa.int64()),
        "digits": pc.utf8_length(number),
        "size": hashing.mix(index.column("source_width"), index.column("source_height")),
    }
    asked = [
        ("word", "count_distinct"),
        ("word", "min"),
        ("size", "count_distinct"),
        ("digits", "min"),
    ]
    asked += [("number", "min"), ("number", "count"), ("folder", "count")]
    for one in pa.table(columns).group_by("folder").aggregate(asked).to_pylist():
        count = one["number_count"]
        if count == one["folder_count"] and one["word_count_distinct"] == 1:
            is_frames[one["folder"]] = (
                count >= _FEWEST_FRAMES
                if one["word_min"] == "frame"
                else count >= _FEWEST_UNNAMED_FRAMES
                and one["digits_min"] >= _DIGITS_OF_A_FRAME[one["word_min"]]
                and one["number_min"] <= 1
                and one["size_count_distinct"] == 1
            )
    return is_frames


def _with_repeated_files(clips: list[str], files: pa.Array, folder: np.ndarray) -> set[str]:
    """train/01 and test/01 are one video, unless both have a file of the same name."""
    shared = np.array([count > 1 for count in map(Counter(clips).get, clips)])  # type: ignore[operator]
    rows = np.flatnonzero(shared[folder])
    keys = hashing.mix(
        hashing.of_texts(clips)[folder[rows]],
        hashing.of_rows(pa.table([files.take(rows)], ["file"])),
    )
    return {clips[i] for i in np.unique(folder[rows[groups.occurrences(keys) > 0]])}


def _lies_in_one(index: Index, taken: pa.Array) -> np.ndarray:
    """[N] whether all of a row's own identity, such as its video, lies in one person's folder."""
    own = groups.number(index.column("identity_key"))[1]
    person = taken.dictionary_encode().indices.fill_null(-1).to_numpy()
    of_any = np.empty(own.max() + 1, person.dtype)
    of_any[own] = person
    return (np.bincount(own, person != of_any[own]) == 0)[own]


def _are_the_classes(index: Index, taken: pa.Array) -> bool:
    """Whether most classes lie in one folder alone, so that they could not be in two splits."""
    owner, label = map(np.concatenate, zip(*index.labels(), strict=True))
    keys = np.where(
        taken.is_valid(), hashing.of_rows(pa.table([taken], ["name"])), index.column("identity_key")
    )
    first = np.unique(hashing.mix(label, keys[owner]), return_index=True)[1]
    counts = np.bincount(label[first])
    return bool(2 * np.count_nonzero(counts == 1) > np.count_nonzero(counts))
