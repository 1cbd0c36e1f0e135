"""The reading that explains the most of a source, and the reasons to doubt it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from shardline.beam_jobs.sources.discovery import clutter
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.evidence import comparing, leftovers
from shardline.beam_jobs.sources.evidence.reading import Reading, some
from shardline.errors import InputError, plural

# Wrong or missing labels on up to this share of the images do not put the format in doubt.
_SLIPS = 0.05
# So many pictures beside a table or records are taken as illustrations.
_FEW_PICTURES = 30


class Doubt(NamedTuple):
    cause: str
    remedy: str


class Choice(NamedTuple):
    reading: Reading
    doubts: list[Doubt]
    notes: list[str]


def choose(
    tree: Tree, readings: Sequence[Reading], failures: Mapping[str, InputError], earlier: str | None
) -> Choice:
    """Picks one of `readings`; of equals, the first.

    Args:
        failures: The formats that fit but cannot be read.
        earlier: The format of the dataset's last version. It is kept while it explains anything,
            and its labels are not compared with those of other formats again.
    """
    if tree.single:
        return Choice(max(readings, key=lambda reading: len(reading.images)), [], [])
    kept = next((r for r in readings if r.format == earlier and r.weight), None)
    serious = _without_lookalikes(readings)
    best = kept or _heaviest(serious)
    doubts, notes = list[Doubt](), list[str]()
    rivals = [r for r in serious if r is not best and r.weight]
    for rival in rivals:
        if conflict := _conflict(best, rival, compare=not kept):
            ways = "".join(f"\n  --format {r.format} reads {r}" for r in (best, rival))
            doubts.append(Doubt(f"It can be read in two ways, {conflict}.", f"Choose one:{ways}"))
        elif rival.has_label_files:
            notes.append(f"It also fits --format {rival.format}: {rival}.")
    is_wanting = bool(failures) or any(
        not (r.images or r.layout.rows) and r is not best for r in readings
    )
    if not doubts and (gap := next(_gaps(tree, best, rivals, is_wanting), None)):
        causes = "".join(f"It cannot be read as {name}: {why}\n" for name, why in failures.items())
        remedy = f"--format {best.format} reads {best}. --exclude PATTERN leaves files out."
        doubts.append(Doubt(gap, causes + remedy))
    return Choice(best, doubts, notes)


def _without_lookalikes(readings: Sequence[Reading]) -> list[Reading]:
    """Leaves out a model's results, and folders that only happen to look like classes."""
    if len(readings) < 2:
        return list(readings)

    def is_results(reading: Reading) -> bool:
        if reading.format != "table":
            return False
        if not all(map(clutter.is_named_like_results, reading.other_files)):
            return False
        # Such a table can hold the only labels there are, and then has classes of its own.
        return not reading.images or any(
            other.has_label_files
            or comparing.has_only_numbers(reading)
            or _share_classes(other, reading)
            for other in readings
            if other is not reading and other.weight
        )

    labelled = [r for r in readings if r.has_label_files and r.images and not is_results(r)]

    def is_filing(folders: Reading) -> bool:
        covering = [r for r in labelled if 2 * len(r.images & folders.images) >= folders.weight]
        return bool(covering) and not any(_share_classes(folders, r) for r in covering)

    kept = [r for r in readings if not (is_results(r) if r.has_label_files else is_filing(r))]
    return kept or list(readings)


def _share_classes(one: Reading, other: Reading) -> bool:
    """Whether they have classes in common. A few shared numbers may be chance."""
    if comparing.task_of(one) is not comparing.task_of(other):
        return False
    ours, theirs = comparing.classes_of(one), comparing.classes_of(other)
    return ours == theirs or any(not name.isdecimal() for name in ours & theirs)


def _heaviest(readings: Sequence[Reading]) -> Reading:
    if len(readings) == 1:
        return readings[0]
    most = max(reading.weight for reading in readings)
    equals = [reading for reading in readings if reading.weight == most]
    with_names = (r for r in equals if len(equals) > 1 and not comparing.has_only_numbers(r))
    return next(with_names, equals[0])


def _conflict(best: Reading, rival: Reading, compare: bool) -> str | None:
    if not rival.images:
        return None
    if not best.images:
        return "which cannot be compared" if compare else None
    if len(extra := rival.images - best.images) > _SLIPS * len(best.images):
        return f"and only {rival.format} has labels for {some(sorted(extra))}"
    if not compare or len(rival.images) <= _SLIPS * len(best.images):
        return None
    different, compared = comparing.differences(best, rival)
    if len(different) <= _SLIPS * compared:
        return None
    return f"which label {some(different)} differently"


def _gaps(tree: Tree, best: Reading, rivals: Sequence[Reading], is_wanting: bool) -> Iterator[str]:
    """`is_wanting` says that some format found files of its own and could make nothing of them."""
    if not tree.own_images or tree.data.images or not best.weight:
        return
    left, by_paths = leftovers.images(tree, best), not best.has_label_files
    known = {name for rival in rivals for name in rival.other_files}
    files = leftovers.labels(tree, best, [*left, *(best.images if by_paths else ())])
    if len(set(files) - known) <= _SLIPS * best.weight:
        files = (
            leftovers.naming_images(tree, best, with_geometry=not is_wanting) if by_paths else []
        )
    if files := [name for name in files if name not in known]:
        yield f"Read as {best.format}, it has unread files that look like labels: {some(files)}."
    if len(left) > max(best.weight, 0 if best.images else _FEW_PICTURES):
        count = plural(len(left), "image")
        yield f"Read as {best.format}, most images have no labels: {count}, such as {left[0]}."
