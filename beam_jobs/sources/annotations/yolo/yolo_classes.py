"""Which list of classes each folder of YOLO labels was written for."""

import functools
import itertools
import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence

from shardline.beam_jobs.sources.annotations.gathering import label_files
from shardline.beam_jobs.sources.annotations.yolo import yolo_config
from shardline.beam_jobs.sources.annotations.yolo.yolo_config import Config
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.errors import InputError
from shardline.text import class_key


def by_folder(tree: Tree, pairs: label_files.Pairs, configs: Sequence[Config]) -> dict[str, Config]:
    """Each folder of labels takes the classes that are nearest above it, else nearest beside it."""
    images = {posixpath.dirname(n): image for n, image in pairs.items() if isinstance(image, str)}
    by_name = {config.name: config for config in configs}
    classes = functools.cache(lambda name: yolo_config.classes_in(tree, by_name[name]))
    named = functools.cache(lambda name: yolo_config.splits(tree, [by_name[name]])[1])
    with_settings, lists_in = [one for one in configs if one.settings], defaultdict(list)
    for config in (one for one in configs if not one.settings):
        lists_in[config.folder].append(config)
    has_rivals = len(with_settings) > 1

    def nearness(folder: str, config: Config) -> tuple[int, ...]:
        parts, home = (f"/{path}".rstrip("/").split("/") for path in (folder, config.folder))
        shared = len(posixpath.commonprefix([parts, home]))
        lists_it = has_rivals and bool(config.settings) and images[folder] in named(config.name)
        return shared if shared == len(home) else 0, lists_it, shared, -config.rank, -len(home)

    chosen = {}
    for folder in images if configs else ():
        # A source may have a list in each of thousands of folders.
        homes = itertools.accumulate(folder.split("/"), posixpath.join, initial="")
        near = [one for home in dict.fromkeys(homes) for one in lists_in.get(home, ())]
        near = [*near, *with_settings] if near else list(configs)
        ranks = {config.name: nearness(folder, config) for config in near}
        first, *others = sorted(near, key=lambda one: ranks[one.name], reverse=True)
        ties = [one for one in others if ranks[one.name] == ranks[first.name]]
        rivals = [one for one in ties if classes(one.name) != classes(first.name)]
        # Training goes by data.yaml, and labelling tools by the classes.txt that they wrote.
        above = [one for one in others if one.settings and any(ranks[one.name][:2])]
        chosen[folder] = first
        if above and not first.settings:
            chosen[folder] = above[0]
            if _clash(classes(first.name), classes(above[0].name)):
                rivals.append(above[0])
        if rivals:
            raise InputError(
                f"{first.name} and {rivals[0].name} give different classes for the labels in "
                f"{folder or tree.source}. Leave one out with --exclude."
            )
    return chosen


def _clash(ours: Mapping[int, str], theirs: Mapping[int, str]) -> bool:
    """Whether one name has two numbers."""
    numbers = {class_key(name): n for n, name in theirs.items()}
    return any(numbers.get(class_key(name), n) != n for n, name in ours.items())
