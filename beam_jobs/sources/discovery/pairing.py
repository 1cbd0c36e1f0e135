"""Which image each label means.

A name alone does not say, because folders reuse names: day1/7.jpg and day2/7.jpg. So all the labels
of a source are paired at once, and a label whose image is missing never takes a namesake:

1. It can only mean an image of its name whose folders do not contradict its own.
2. Of those it means the nearest.
3. It does not take an image from a folder that most labels beside it passed over.
4. If it is further from the image than usual, it yields to a label that is not.
"""

import functools
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from shardline.beam_jobs.sources.discovery.names import stem, suffix
from shardline.beam_jobs.sources.discovery.splits import TRAINVAL, split_named
from shardline.imaging import images, videos
from shardline.text import fold

IMAGE_FOLDERS = {"images", "jpegimages", "img", "imgs", "photos"}
VIDEO_FOLDERS = {"videos", "video", "clips", "vids"}
# Folders that say what kind of file is in them, and nothing about which images those are.
_KINDS = {*IMAGE_FOLDERS, "labels", "annotations", "", ".", ".."}
_USUAL_ENDINGS = {"", *images.EXTENSIONS, *videos.EXTENSIONS}
_EXTENSION = re.compile(r"\.[a-z]{2}[a-z0-9]{1,2}")


class Mention(NamedTuple):
    """An image as a label names it."""

    written: str
    """A path, which may lack its folders or its extension."""
    origin: str
    """The label's file."""
    split: str | None = None
    is_own_name: bool = False
    """Whether `written` is the name of the label's file, and not something that the file says."""


class Unpaired(NamedTuple):
    reason: str
    candidates: Sequence[str] = ()
    """The images that fit equally well, if there are several."""


class _Place(NamedTuple):
    """What a label says about its image besides the name. Labels of one place pair alike."""

    written: str
    """The folder that the label gives."""
    ending: str
    origin: str
    """The folder of the label's file."""
    hints: frozenset[str]
    """Its split, and any folder that its file is named after."""

    def words(self) -> frozenset[str]:
        return _words(f"{self.origin}/{self.written}")


# The images of one folder and ending, as the labels of one place see them.
_Group = tuple[_Place, str, str]


def pair(mentions: Iterable[Mention], names: Collection[str]) -> dict[Mention, str | Unpaired]:
    """For each mention, its image among `names` or the reason why it has none."""
    return _Pairing(mentions, names).result()


class _Pairing:
    def __init__(self, mentions: Iterable[Mention], names: Collection[str]) -> None:
        self._by_stem = defaultdict[str, dict[str, list[str]]](dict)
        for name in names:
            self._by_stem[stem(name)].setdefault(_folder(name), []).append(name)
            if suffix(name) not in _USUAL_ENDINGS:  # A file called `cat.7` can be an image too.
                self._by_stem[stem(f"{name}.jpg")].setdefault(_folder(name), []).append(name)
        folders = set(map(_folder, names))
        self._last_folders = {fold(posixpath.basename(folder)) for folder in folders}
        self._counts = Counter(word for folder in folders for word in _words(folder))
        self._with_word, self._with_rarest = defaultdict(set), defaultdict(set)
        for folder in folders:
            self._with_rarest[self._rarest(_words(folder))].add(folder)
            for word in _words(folder):
                self._with_word[word].add(folder)
        self._hints = functools.cache(self._hints_of)
        self._nearness = functools.cache(self._nearness_of)
        self._likely = functools.cache(self._likely_folders)
        self._places = {mention: self._place(mention) for mention in mentions}
        said = {word for place in set(self._places.values()) for word in place.words()}
        self._telling = said & self._counts.keys()

    def result(self) -> dict[Mention, str | Unpaired]:
        paired: dict[Mention, str | Unpaired] = {}
        taken, passed_over = defaultdict[_Group, dict[Mention, str]](dict), Counter[_Group]()
        for mention, place in self._places.items():
            ranks = self._ranks(mention, place)
            best = max(ranks.values(), default=None)
            nearest = sorted(name for name, rank in ranks.items() if rank == best)
            if len(nearest) == 1:
                del ranks[name := nearest[0]]
                taken[place, _folder(name), suffix(name)][mention] = name
            else:
                paired[mention] = _unpaired(mention, nearest)
            for name in ranks:
                passed_over[place, _folder(name), suffix(name)] += 1

        usual = {place: folder for place, folder, _ in sorted(taken, key=lambda g: len(taken[g]))}
        doubtful: dict[Mention, str] = {}
        for group, pairs in taken.items():
            if passed_over[group] > len(pairs):
                paired |= {mention: _unpaired(mention) for mention in pairs}
            elif self._is_doubtful(*group, usual[group[0]]):
                doubtful |= pairs
            else:
                paired |= pairs
        claimed = {image for image in paired.values() if isinstance(image, str)}
        paired |= {m: _unpaired(m) if name in claimed else name for m, name in doubtful.items()}
        return {mention: paired[mention] for mention in self._places}

    def _place(self, mention: Mention) -> _Place:
        ending = suffix(written := _path(mention))
        ending = ending if ending in _USUAL_ENDINGS else ""
        hints = self._hints("" if mention.is_own_name else mention.origin, mention.split)
        return _Place(_folder(written), ending, _folder(mention.origin), hints)

    def _hints_of(self, origin: str, split: str | None) -> frozenset[str]:
        named = {stem(origin), *re.split(r"[\W_]+", stem(origin))} & self._counts.keys()
        folders = {word for word in named if not split_named(word)}
        return frozenset(folders | {split} if split and split != TRAINVAL else folders)

    def _rarest(self, words: Iterable[str]) -> str:
        return min(words, key=self._counts.__getitem__, default="")

    def _likely_folders(self, place: _Place) -> set[str] | None:
        """Spares comparing thousands of folders with each other. None stands for all folders."""
        if not (telling := place.words() & self._telling):
            return None
        fewer_words = (self._with_rarest[word] for word in ("", *telling))
        return self._with_word[self._rarest(telling)].union(*fewer_words)

    def _ranks(self, mention: Mention, place: _Place) -> dict[str, tuple[int, ...]]:
        """The images that the mention can mean, each with how near it is."""
        file = _path(mention).rpartition("/")[2]
        folders = self._by_stem.get(fold(file), {})
        # The end of `cat.7` is no extension, but that of `scan.dcm` in a table is.
        if place.ending or (
            not folders and not mention.is_own_name and _EXTENSION.fullmatch(suffix(file))
        ):
            folders = self._by_stem.get(stem(file)) or folders
        ranks, likely = {}, self._likely(place)
        for folder in folders if likely is None else folders.keys() & likely:
            for name in folders[folder] if (near := self._nearness(place, folder)) else ():
                own = name.rpartition("/")[2]
                spelt = file in (own, own.rpartition(".")[0]), fold(own) == fold(file)
                ranks[name] = (*near[:3], *spelt, *near[3:])
        return ranks

    def _nearness_of(self, place: _Place, folder: str) -> tuple[int, ...]:
        """Greater for a nearer folder of images, and empty for one that the place rules out."""
        parts, written, origin = (fold(p).split("/") for p in (folder, place.written, place.origin))
        said, words = place.words(), _words(folder)
        if place.written and written[-1] in self._last_folders and written[-1] != parts[-1]:
            return ()
        if _contradict(said, words, self._telling):
            return ()
        return (
            len(posixpath.commonprefix([parts[::-1], written[::-1]])) if place.written else 0,
            len(words & (said | place.hints)),
            len(posixpath.commonprefix([parts, origin])) if place.origin else 0,
            -len(words),
            # VOC keeps masks, under the images' own names, beside JPEGImages.
            not IMAGE_FOLDERS.isdisjoint(parts),
            parts == origin,
        )

    def _is_doubtful(self, place: _Place, folder: str, ending: str, usual: str) -> bool:
        unexpected = _words(folder) - place.words() - place.hints
        return (
            place.ending not in ("", ending)
            or self._nearness(place, folder) < self._nearness(place, usual)
            or _contradict(place.hints - _words(folder), unexpected, set())
        )


def _contradict(label: frozenset[str], image: frozenset[str], telling: set[str]) -> bool:
    """Whether each path has a folder that the other lacks, one of which tells images apart."""
    label, image = label - image, image - label
    splits = any(map(split_named, label)) and any(map(split_named, image))
    return bool(label and image and (splits or (label | image) & telling))


@functools.lru_cache(maxsize=4096)
def _words(folder: str) -> frozenset[str]:
    """The folders of a path that say which images are meant. `valid` and `val2017` are `val`."""
    words = {split_named(part) or part for part in fold(folder).split("/")}
    return frozenset(words - _KINDS - {TRAINVAL})


def _path(mention: Mention) -> str:
    return mention.written.strip().replace("\\", "/")


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def _unpaired(mention: Mention, candidates: Sequence[str] = ()) -> Unpaired:
    if not candidates and videos.is_video(_path(mention)):
        remedy = "Add it or, if videos were left out, give --fps"
        return Unpaired(f'there is no video "{_path(mention)}". {remedy}.')
    if not candidates:
        return Unpaired(f'there is no image "{_path(mention)}". Add it or remove its labels.')
    remedy = "Rename or exclude one" if mention.is_own_name else "Give its folder and extension"
    return Unpaired(
        f'"{_path(mention)}" could be {candidates[0]} or {candidates[1]}. {remedy}.', candidates
    )
