"""What YOLO keeps beside its labels: data.yaml, Darknet's .data, and lists of classes or images."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import yaml

from shardline.beam_jobs.sources.discovery import pairing
from shardline.beam_jobs.sources.discovery.names import stem, suffix
from shardline.beam_jobs.sources.discovery.pairing import Mention
from shardline.beam_jobs.sources.discovery.splits import split_named
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.text import fold

MAX_CONFIG_BYTES = 1 << 20
# Most trusted first. Any other .names file comes after these.
CLASS_FILES = ("classes.txt", "classes.names", "obj.names", "_darknet.labels", "labels.txt")
_NAMES_KEY = re.compile(rb"(?i)(^|[\r\n])\W{0,9}names\W{0,9}[:=]")


class Config(NamedTuple):
    """A file that names classes."""

    name: str
    rank: int
    """Of two files in one folder, the one with the lower rank counts."""
    settings: dict[str, Any]
    """Empty for a bare list of classes."""

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.name)

    def split_paths(self) -> dict[str, list[str]]:
        """For each split, its folders or lists of images, as written."""
        found = {}
        for key, value in self.settings.items():
            if value and (split := split_named(key)):
                paths = [value] if isinstance(value, str) else value
                found[split] = [path for path in paths if isinstance(path, str)]
        return found

    def resolved(self, written: str, home: str = "") -> str:
        """Where a path leads if it is right as written. `home` is the source's folder."""
        root = self.settings.get("path")
        parts = (home, self.folder, root if isinstance(root, str) else "", written)
        return posixpath.normpath(posixpath.join(*(part.replace("\\", "/") for part in parts)))


def with_settings(tree: Tree) -> list[Config]:
    names = tree.with_suffix(".yaml", ".yml", ".data")
    small = (name for name in names if tree.files[name].size < MAX_CONFIG_BYTES)
    named = (name for name in small if _NAMES_KEY.search(tree.sniff(name, MAX_CONFIG_BYTES)))
    ranks = {name: 2 if suffix(name) == ".data" else int(stem(name) != "data") for name in named}
    return [Config(name, rank, _settings(tree, name)) for name, rank in ranks.items()]


def class_lists(tree: Tree) -> Iterator[Config]:
    for name in tree.around:
        if (file := posixpath.basename(name).lower()) in CLASS_FILES:
            if not tree.has_image(stem(name)):
                yield Config(name, 3 + CLASS_FILES.index(file), {})
        elif file.endswith(".names"):
            yield Config(name, 3 + len(CLASS_FILES), {})


def classes_in(tree: Tree, config: Config) -> dict[int, str]:
    names = config.settings.get("names")
    if not isinstance(names, list | dict):
        file = _file_at(tree, config, names) if names else None
        if config.settings and not file:
            raise InputError(
                f"{config.name}: `names` is {names!r}, which is neither a list such as [cat, dog] "
                "nor a file in the source. Fix it."
            )
        names = tree.text(file or config.name).strip().splitlines()
    if isinstance(names, list):
        names = {str(i): name for i, name in enumerate(names)}
    if not all(
        re.fullmatch(r"[0-9]{1,9}", n) and isinstance(name, str) and name.strip()
        for n, name in names.items()
    ):
        raise InputError(
            f"{config.name} must give a name for each class number, with no empty ones. Fix it."
        )
    return dict(sorted((int(key), name.strip()) for key, name in names.items()))


def splits(
    tree: Tree, configs: Sequence[Config]
) -> tuple[dict[str, list[str]], dict[str, list[str]], list[Finding]]:
    """The paths of each split, the splits of each image, and the listed images that are absent."""
    given = [
        (c, s, path) for c in configs for s, paths in c.split_paths().items() for path in paths
    ]
    if not given:
        lists = ((split_named(stem(name)), name) for name in tree.around if name.endswith(".txt"))
        given = [(Config("", 0, {}), split, name) for split, name in lists if split]
    paths, listed, found = defaultdict(list), defaultdict[str, list[str]](list), list[Finding]()
    for config, split, path in given:
        paths[split].append(path)
        names, absent = _members(tree, config, path, split)
        found += absent
        for name in (name for name in names if split not in listed[name]):
            listed[name].append(split)
    return dict(paths), dict(listed), found


def _members(
    tree: Tree, config: Config, written: str, split: str
) -> tuple[set[str], list[Finding]]:
    """The images at a path. Such paths are rarely right as written, so their start may be wrong."""
    if suffix(written) and (origin := _file_at(tree, config, written)):
        return _listed_images(tree, origin, split)
    exact = config.resolved(written) + "/"
    if inside := {name for name in tree.images if name.startswith(exact)}:
        return inside, []
    home, folded = posixpath.join(config.folder, ""), {n: f"/{fold(n)}" for n in tree.images}
    for skipped, tail in enumerate(_tails(written)):
        if tail == "images" and skipped:
            break
        if inside := {name for name, path in folded.items() if f"/{tail}/" in path}:
            return {name for name in inside if name.startswith(home)} or inside, []
    return set(), []


def _tails(written: str) -> list[str]:
    parts = [part for part in fold(written).replace("\\", "/").split("/") if part.strip(".")]
    return ["/".join(parts[skipped:]) for skipped in range(len(parts))]


def _file_at(tree: Tree, config: Config, written: str) -> str | None:
    if (exact := config.resolved(written)) in tree.around:
        return exact
    home, ending = posixpath.join(config.folder, ""), suffix(written)
    files = sorted(
        (n for n in tree.around if suffix(n) == ending), key=lambda n: not n.startswith(home)
    )
    found = (n for tail in _tails(written) for n in files if f"/{fold(n)}".endswith(f"/{tail}"))
    return next(found, None)


def _listed_images(tree: Tree, origin: str, split: str) -> tuple[set[str], list[Finding]]:
    lines = filter(str.strip, tree.text(origin).splitlines())
    paired = pairing.pair((Mention(line, origin, split) for line in lines), tree.images).values()
    absent = (image.reason for image in paired if not isinstance(image, str))
    found = [rejects.ignored(origin, "listed but absent", reason) for reason in absent]
    return {image for image in paired if isinstance(image, str)}, found


def _settings(tree: Tree, name: str) -> dict[str, Any]:
    if suffix(name) == ".data":
        return dict(re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(.*\S)", tree.text(name)))
    try:
        # BaseLoader keeps classes such as `no`, `on` and `007` as the text they are.
        config = yaml.load(tree.text(name).expandtabs(2), yaml.BaseLoader)
        return {key.lower(): value for key, value in config.items()}
    except (yaml.YAMLError, RecursionError, AttributeError, ValueError, OverflowError) as error:
        fault = " ".join(str(error).split())
        raise InputError(f"{name}: not valid YAML ({fault}). Fix it.") from None
