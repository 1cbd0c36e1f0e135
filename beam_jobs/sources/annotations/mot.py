"""MOT tracks: a line for each box, as `frame, id, x, y, width, height, flag, class, visibility`."""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from shardline.beam_jobs.sources.annotations.gathering import exports
from shardline.beam_jobs.sources.annotations.gathering.exports import Described, Labels
from shardline.beam_jobs.sources.discovery import clutter
from shardline.beam_jobs.sources.discovery.names import stem
from shardline.beam_jobs.sources.discovery.splits import split_of_folder
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, LabelError
from shardline.beam_jobs.sources.parsing import label_text, number
from shardline.imaging import videos
from shardline.tasks.objects.box import EVERY_CLASS, Box

NEEDS = "a gt.txt of tracks, with a video or a folder of numbered frames beside it"
_LINE = re.compile(rb"\W{0,4}\d+(\.0+)?, ?-?\d+(\.0+)?(, ?-?[\d.]+(e[-+]?\d+)?){4,8},?\s*$", re.M)
_TRUTH = re.compile(r"[ _.-]?(gt|ground_?truth)$")
_FRAME = re.compile(r"\D*(\d{1,15})")
_FLAG, _CLASS, _VISIBILITY = 6, 7, 8

list_examples = exports.list_examples
Row = list[str]


def detect(tree: Tree) -> exports.Export | None:
    def is_mot(name: str) -> object:
        return not clutter.is_named_like_results(name) and _LINE.match(tree.sniff(name, 256))

    names = tree.with_suffix(".txt")
    truths = [name for name in names if name.lower().endswith(("gt.txt", "truth.txt"))]
    if not (origins := exports.among(tree, truths, is_mot) or exports.among(tree, names, is_mot)):
        return None
    footage = _Footage(tree)
    found = {origin: footage.of(origin) for origin in origins}
    if not any(found.values()):
        return None
    origins = [origin for origin in origins if found[origin] or origin in truths]
    return exports.read(tree, origins, "MOT tracks", lambda n: _frames(tree, n, found[n], footage))


class _Footage:
    """The videos and the folders of numbered frames in a source."""

    def __init__(self, tree: Tree) -> None:
        self.frames = defaultdict[str, dict[int, str]](dict)
        self._named, self._inside = defaultdict(set), defaultdict(set)
        for name in tree.images:
            folder = posixpath.dirname(name)
            if videos.is_video(name):
                self._named[stem(name)].add(name)
                self._inside[folder].add(name)
            elif match := _FRAME.fullmatch(stem(name)):
                self.frames[folder][int(match[1])] = name
        for folder in self.frames:
            parent, own = posixpath.split(folder)
            self._named[stem(f"{own}.")].add(folder)
            for home in (folder, "" if parent == ".." else parent):
                self._inside[home].add(folder)

    def of(self, origin: str) -> str | None:
        """The video or folder of frames that a label file is named after, or else lies beside.

        Frames are preferred to a video.
        """
        folder, own = posixpath.dirname(origin), _TRUTH.sub("", stem(origin))
        if own:
            fitting = self._named[own]
            near = {
                n: len(posixpath.commonprefix([n.split("/"), origin.split("/")])) for n in fitting
            }
            fitting = {name for name in fitting if near[name] == max(near.values())}
        else:
            is_own_folder = posixpath.basename(folder).lower() == "gt"
            fitting = self._inside[posixpath.dirname(folder) if is_own_folder else folder]
        usual = {name for name in fitting if posixpath.basename(name) == "img1"}
        fitting = usual or fitting & self.frames.keys() or fitting
        return (next(iter(fitting)) or ".") if len(fitting) == 1 else None


def _frames(tree: Tree, origin: str, found: str | None, footage: _Footage) -> Iterator[Described]:
    if not found:
        raise LabelError(
            "no single video or folder of numbered frames lies beside it. Add one, or exclude it."
        )
    by_frame = defaultdict[int, list[Row]](list)
    for line, text in enumerate(tree.text(origin).splitlines(), 1):
        if text.strip():
            row = [cell.strip() for cell in text.strip().rstrip(",").split(",")]
            by_frame[int(number(row[0], f"the frame in line {line}"))].append(row)
    box_of = _reader(tree, origin, [row for rows in by_frame.values() for row in rows])
    files, first = footage.frames.get("" if found == "." else found), min(1, *by_frame)
    shift = min(1, *files) - first if files else -first
    for frame, rows in by_frame.items():
        example = Example(videos.frame_name(found, frame + shift), origin=origin)
        if files:
            example.name = files.get(frame + shift, f"{found}/{frame + shift:06d}")
            example.identity, example.columns = found, {"frame": frame + shift}
        example.split = split_of_folder(origin)
        yield Described(example, functools.partial(_labels, box_of, rows))


def _labels(box_of: Callable[[Row], Box], rows: Sequence[Row]) -> Labels:
    return Labels(list(map(box_of, rows)))


def _reader(tree: Tree, origin: str, rows: Sequence[Row]) -> Callable[[Row], Box]:
    """Writers fill the columns that they do not use with -1 or 0, so those are looked at first."""

    def column(place: int) -> set[str]:
        return set(map(label_text, {row[place] if len(row) > place else "-1" for row in rows}))

    has_flags = bool(column(_FLAG) - {"0"})
    has_classes = all(map(str.isdecimal, column(_CLASS)))
    ends_in_visibility = all(len(row) == _VISIBILITY + 1 for row in rows)
    has_visibility = ends_in_visibility and column(_VISIBILITY) != {"0"}
    listed = posixpath.join(posixpath.dirname(origin), "labels.txt")
    lines = tree.text(listed).splitlines() if listed in tree.around else []
    names = {str(n): name for n, name in enumerate(filter(None, map(str.strip, lines)), 1)}

    def box_of(row: Row) -> Box:
        x, y, width, height = (number(row[i], f"a box in frame {row[0]}") for i in range(2, 6))
        code = label_text(row[_CLASS]) if has_classes else "1"
        label = names.get(code, code if has_classes else "object")
        if has_flags and len(row) > _FLAG and label_text(row[_FLAG]) == "0":
            label = EVERY_CLASS
        is_hidden = has_visibility and label_text(row[_VISIBILITY]) == "0"
        return Box.sized(label, x, y, width, height, is_hidden or label == EVERY_CLASS)

    return box_of
