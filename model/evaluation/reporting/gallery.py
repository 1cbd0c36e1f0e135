"""The report's mistakes: each example that went wrong, grouped by class and kind."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from shardline.dataset import Dataset
from shardline.imaging import drawing
from shardline.model.evaluation.outcome import Mistake, Outcome

# These keep the page under about 15 MB.
MOST_NAMED, MOST_PICTURED = 5_000, 300
_BEST, _ON_SHEET, _SIDE, _KEY_LINE = 6, 8, 320, 18


class Shown(NamedTuple):
    name: str
    caption: str
    picture: Image.Image | None
    groups: Sequence[int] = ()
    """The numbers of the groups that it is in."""


class Group(NamedTuple):
    number: int
    kind: str
    """Empty for all kinds together."""
    examples: int


class Gallery(NamedTuple):
    wrong: int
    """How many examples have a mistake."""
    groups: dict[str, list[Group]]
    """By class, the largest first. Under "" are the mistakes that concern no class."""
    worst: list[Shown]
    best: list[Shown]


def of(dataset: Dataset, outcome: Outcome) -> Gallery:
    ranked = np.argsort(-outcome.badness, kind="stable").tolist()
    wrong = {i: _with_classes(found) for i in ranked if (found := outcome.mistakes(i))}
    sizes = Counter(mistake for found in wrong.values() for mistake in found)
    in_turns = _in_turns(wrong)
    named, pictured = set(in_turns[:MOST_NAMED]), set(in_turns[:MOST_PICTURED])
    listed = {mistake for i in named for mistake in wrong[i]}
    numbers = {m: number for number, (m, _) in enumerate(sizes.most_common()) if m in listed}
    groups: dict[str, list[Group]] = {}
    for mistake, number in numbers.items():
        groups.setdefault(mistake.label, []).append(Group(number, mistake.kind, sizes[mistake]))
    best = ranked[::-1][: min(_BEST, (len(ranked) + 1) // 2)]
    shown = _shown(dataset, outcome, named | set(best), pictured | set(best))
    worst = [shown[i]._replace(groups=[numbers[m] for m in wrong[i]]) for i in wrong if i in named]
    return Gallery(len(wrong), groups, worst, [shown[i] for i in best])


def sheet(shown: Gallery, colours: dict[str, str]) -> Image.Image | None:
    """The worst few as one image, below the key to their colours."""
    worst = [(one.picture, one.caption) for one in shown.worst if one.picture][:_ON_SHEET]
    if not worst:
        return None
    tiles = drawing.sheet([(drawing.tile(image), caption) for image, caption in worst], columns=2)
    page = ImageOps.expand(tiles, (0, _KEY_LINE * len(colours), 0, 0), drawing.BACKDROP)
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(14)
    for line, (meaning, colour) in enumerate(colours.items()):
        pen.text((4, line * _KEY_LINE), " ".join(meaning.split()), colour, font)
    return page


def _with_classes(found: list[Mistake]) -> list[Mistake]:
    """With a group for all the mistakes of each class."""
    classes = (Mistake(mistake.label, "") for mistake in found if mistake.label)
    return list(dict.fromkeys([*classes, *found]))


def _in_turns(wrong: dict[int, list[Mistake]]) -> list[int]:
    """The worst of each group, then the next of each, so that limits leave out no rare kind."""
    taken, turns = Counter[Mistake](), {}
    for i, found in wrong.items():
        turns[i] = min(taken[mistake] for mistake in found)
        taken.update(found)
    return sorted(wrong, key=turns.__getitem__)


def _shown(
    dataset: Dataset, outcome: Outcome, named: set[int], pictured: set[int]
) -> dict[int, Shown]:
    manifest, shown = dataset.manifest, {}
    drawn = sorted(pictured) if manifest.images else []
    images = dataset.images(outcome.rows.take(np.array(drawn, int)), at_least=_SIDE)
    for i in sorted(named):
        row, (marks, caption) = outcome.rows.slice(i, 1).to_pylist()[0], outcome.picture(i)
        picture = None
        if drawn and i in pictured:
            marks = [*manifest.asked.marks(row, manifest.classes, drawing.TRUTH), *marks]
            picture = drawing.marked(next(images), marks, _SIDE if marks else _SIDE * 5 // 8)
        shown[i] = Shown(row["name"], caption, picture)
    return shown
