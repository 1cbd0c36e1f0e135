"""Whether a source's videos are examples, or only lie beside them, as a demonstration does."""

import re
from collections.abc import Callable

from shardline.beam_jobs.sources.discovery.names import stem
from shardline.beam_jobs.sources.discovery.pairing import VIDEO_FOLDERS
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.evidence import comparing
from shardline.beam_jobs.sources.evidence.choice import Choice
from shardline.dataset.manifest import Manifest
from shardline.errors import InputError, plural
from shardline.imaging import videos
from shardline.runtime import storage

# Fewer videos than this are strays, unless a label file names them.
_FEWEST = 3
# A clip gives about this many frames. Videos that add less than the images have are strays.
_FRAMES_PER_CLIP = 10
_MENTION = re.compile(rf"(?i)\.({'|'.join(e[1:] for e in videos.EXTENSIONS)})\b".encode())


def with_or_without(
    tree: Tree, earlier: Manifest | None, choose: Callable[[Tree], Choice]
) -> Choice:
    """What `choose` makes of the tree, which has its videos if those are examples.

    `--fps` says that they are. Without it, a dataset stays as its last version was.
    """
    if tree.data.fps or (earlier and earlier.layout and earlier.layout.guesses.get("videos")):
        return choose(tree.with_videos())
    if earlier or not _may_matter(tree):
        return _noted(choose(tree), tree)
    whole = tree.with_videos()
    wide = _attempt(choose, whole)
    labelled = _videos_of(wide) if isinstance(wide, Choice) else []
    if labelled and isinstance(wide, Choice) and wide.reading.has_label_files and not wide.doubts:
        return wide
    narrow = _attempt(choose, tree)
    if isinstance(narrow, InputError):
        are_most = not tree.single and len(tree.videos) > max(len(tree.photos), 1)
        are_wanted = bool(labelled) or are_most
    else:
        are_wanted = _are_named(whole, narrow) or _are_filed(labelled, wide, narrow)
    chosen = wide if are_wanted else narrow
    if isinstance(chosen, InputError):
        raise chosen
    return chosen if are_wanted else _noted(chosen, tree)


def _attempt(choose: Callable[[Tree], Choice], tree: Tree) -> Choice | InputError:
    try:
        return choose(tree)
    except InputError as error:
        return error


def _may_matter(tree: Tree) -> bool:
    """Spares reading a source twice. A lone file's folder is not searched without need."""
    if tree.data.images:
        return any(map(videos.is_video, tree.listed(storage.absolute(tree.data.images))))
    if tree.single:
        near = (name.lower() for name in storage.names(tree.root))
        is_near = any(name in VIDEO_FOLDERS or videos.is_video(name) for name in near)
        return is_near or bool(_MENTION.search(tree.sniff(next(iter(tree.files)), 1 << 16)))
    return bool(tree.videos) and _FRAMES_PER_CLIP * len(_without_stills(tree)) >= len(tree.photos)


def _without_stills(tree: Tree) -> list[str]:
    """Phones save a short video beside each photo, under its name."""
    stills = {(name.rpartition("/")[0], stem(name)) for name in tree.own_images}
    return [name for name in tree.videos if (name.rpartition("/")[0], stem(name)) not in stills]


def _videos_of(choice: Choice) -> list[str]:
    return list(filter(videos.is_video, choice.reading.images))


def _are_named(whole: Tree, narrow: Choice) -> bool:
    """Whether a table that would pass for one of features names some of the videos."""
    is_of_features = narrow.reading.format == "table" and not narrow.reading.images
    return is_of_features and any(map(whole.mentions_images, narrow.reading.other_files))


def _are_filed(labelled: list[str], wide: Choice | InputError, narrow: Choice) -> bool:
    """Whether the videos lie in folders of classes: the images' own, unless images are fewer."""
    if (
        isinstance(wide, InputError)
        or len(labelled) < _FEWEST
        or (wide.doubts and not narrow.doubts)
    ):
        return False
    if not narrow.reading.images:
        return True
    added = comparing.classes_of(wide.reading) - comparing.classes_of(narrow.reading)
    are_most = len(labelled) > len(narrow.reading.images)
    return not added or (are_most and added.isdisjoint(VIDEO_FOLDERS))


def _noted(choice: Choice, tree: Tree) -> Choice:
    if not tree.single and len(tree.videos) >= _FEWEST:
        choice.notes.append(
            f"Left out {plural(len(tree.videos), 'video')}, such as {tree.videos[0]}. If they are "
            f"examples, give --fps {videos.DEFAULT_FPS:g}."
        )
    return choice
