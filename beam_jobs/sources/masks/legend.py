"""What the values of a source's masks mean. A sample decides that, and every mask is held to it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardline.beam_jobs.sources.interface import LabelError
from shardline.beam_jobs.sources.masks import values
from shardline.beam_jobs.sources.masks.class_tables import ClassTable
from shardline.beam_jobs.sources.masks.values import WHITE, Picture
from shardline.tasks.masks import BACKGROUND

_TWO_CLASSES = {0: BACKGROUND, WHITE: "foreground"}
_IGNORED_NAMES = {"void", "ignore", "ignored", "__ignore__"}
# Lossy saving moves a colour by less than this in each channel.
_NEAR = 32
# More thin values than this in one mask are blends, and not classes.
_FEW = 4
_MOST_BLENDED = 0.25


@dataclass(frozen=True)
class Legend:
    classes: dict[int, str | None]
    """The class of each known value, in their order. None is ignored."""
    is_open: bool
    """Whether another value is another class, named after it."""
    palette: dict[int, int] | None = None
    """The colour of each number, if palette masks are read by their numbers."""
    table: str | None = None
    """The file that names the classes."""

    def applied(self, picture: Picture) -> tuple[np.ndarray, list[str | None], int]:
        """The mask's numbers [H,W], the class of each, and how many blends had to be ignored."""
        picture = self._in_own_terms(picture)
        classes = dict(self.classes)
        if self.is_open and classes.keys() == {0, 1, WHITE} and picture.values == [0, WHITE]:
            raise self._misfit([WHITE])  # Among masks of 0 and 1, this is likelier 1 than ignored.
        if strange := [value for value in picture.values if value not in classes]:
            classes |= self._meanings(strange, picture)
        counts = zip(picture.values, picture.counts(), strict=True)
        blended = sum(count for value, count in counts if value not in classes)
        if blended > _MOST_BLENDED * picture.places.size:
            raise self._misfit([value for value in strange if value not in classes])
        return picture.places, [classes.get(value) for value in picture.values], blended

    def _in_own_terms(self, picture: Picture) -> Picture:
        """A mask with a palette of its own, or with none, is read by its colours."""
        if not self.palette:
            return picture.in_colours()
        if not picture.palette and not any(map(values.is_colour, picture.values)):
            return picture
        numbers = {colour: number for number, colour in self.palette.items()}
        if picture.palette and all(
            self.palette[n] == colour if n in self.palette else colour not in numbers
            for n, colour in picture.palette.items()
        ):
            return picture
        picture = picture.in_colours()
        if unknown := [colour for colour in picture.values if colour not in numbers]:
            raise self._misfit(unknown)
        return picture._replace(values=[numbers[colour] for colour in picture.values])

    def _meanings(self, strange: list[int], picture: Picture) -> dict[int, str | None]:
        """The classes of unknown values. Blends that could be of several classes are left out."""
        solid, known = picture.solid(), list(self.classes)
        is_soft = picture.is_lossy or sum(value not in solid for value in strange) > _FEW
        is_colour = any(map(values.is_colour, known))
        may_be_inexact = is_soft or not self.is_open
        gaps = values.distances(strange, known)
        found, misfits = dict[int, str | None](), []
        for value, nearest, gap in zip(strange, gaps.argmin(axis=1), gaps.min(axis=1), strict=True):
            is_number = not is_soft and value in solid and _are_numbers([value])
            is_near = gap < _NEAR and not (is_number or _are_numbers(known))
            is_blend = value not in solid and may_be_inexact
            if (is_near and may_be_inexact) or (is_blend and _is_two_far_apart(known)):
                found[value] = self.classes[known[nearest]]
            elif is_blend and (is_soft or not _are_numbers(known)):
                continue
            elif self.is_open and (is_colour or not values.is_colour(value)):
                found[value] = values.name_of(value, is_colour)
            else:
                misfits.append(value)
        if misfits:
            raise self._misfit(misfits)
        return found

    def _misfit(self, strange: Sequence[int]) -> LabelError:
        shown = ", ".join(map(values.name_of, strange[:3])) + (" and more" if strange[3:] else "")
        if self.table:
            return LabelError(f"it has {shown}, which {self.table} lacks. Fix either one.")
        return LabelError(
            f"it has {shown}, unlike the other masks. Fix it, or list every value with its class "
            "in classes.txt."
        )


def of_sample(pictures: Iterable[Picture], tables: Iterable[ClassTable]) -> Legend:
    counts, numbers, solid, is_lossy = Counter[int](), set[int](), set[int](), False
    pairs = set[tuple[int, int]]()
    for picture in pictures:
        numbers.update(picture.values)
        pairs.update((picture.palette or {}).items())
        picture = picture.in_colours()
        counts.update(dict(zip(picture.values, picture.counts(), strict=True)))
        solid |= picture.solid()
        is_lossy |= picture.is_lossy
    # Programs that shrink PNGs give each a palette of its own, whose numbers mean nothing.
    palette = dict(pairs)
    is_shared = len(palette) == len(pairs) and palette.keys() == numbers
    levels = _levels(counts, solid, is_lossy)
    is_numbered = is_shared and len(levels) == len(counts) and _are_numbers(numbers)
    readings = [_unnamed(levels)]
    if is_numbered:
        readings.insert(0, replace(_unnamed(sorted(numbers)), palette=palette))
    for table in tables:
        # A table of values is tried on the colours first, and a plain list on the numbers.
        for reading in reversed(readings) if table.by_value else readings:
            if named := _named(reading, table):
                return named
    return readings[0]


def _levels(counts: Mapping[int, int], solid: set[int], is_lossy: bool) -> list[int]:
    """The values that are classes. Soft edges and lossy saving add many that are not."""
    thin = counts.keys() - solid - {0, WHITE}
    is_black_and_white = WHITE in counts and all(min(v, abs(WHITE - v)) < _NEAR for v in solid)
    is_soft = len(thin) > (2 if is_black_and_white else max(4 * _FEW, len(solid)))
    if not is_lossy and not (is_soft and max(thin) >= 2 * _NEAR):
        return sorted(counts)
    if is_black_and_white and not any(map(values.is_colour, counts)):
        return [0, WHITE]
    levels: list[int] = []
    for value in sorted(solid or counts, key=lambda value: -counts[value]):
        if not levels or values.distances([value], levels).min() >= _NEAR:
            levels.append(value)
    return sorted(levels)


def _are_numbers(known: Iterable[int]) -> bool:
    """Whether values count classes, as 0, 1, 2 do, and are not shades to look at, as 0, 128 are."""
    small = set(known) - {0, WHITE}
    return bool(small) and max(small) < 20 + 4 * len(small)


def _is_two_far_apart(known: Sequence[int]) -> bool:
    return len(known) == 2 and not _are_numbers(known)


def _unnamed(levels: Sequence[int]) -> Legend:
    if set(levels) <= _TWO_CLASSES.keys():
        return Legend({**_TWO_CLASSES}, is_open=False)
    is_colour = any(map(values.is_colour, levels))
    classes: dict[int, str | None] = {level: values.name_of(level, is_colour) for level in levels}
    return Legend(classes | {WHITE: None} if _are_numbers(levels) else classes, is_open=True)


def _named(plain: Legend, table: ClassTable) -> Legend | None:
    """With the table's names, if the table is about these values."""
    levels = [value for value, name in plain.classes.items() if name]
    by_value, names = table.by_value, table.names
    if not by_value.keys() & {*levels} - {0}:
        if _are_numbers(levels) and names:
            is_short = max(levels) == len(names) and BACKGROUND not in names[0].lower()
            by_value = dict(enumerate([BACKGROUND, *names] if is_short else names))
        elif len(levels) - len(names) in (0, 1) and not any(map(values.is_colour, levels)):
            by_value = dict(zip(levels[::-1], names[::-1], strict=False))
        else:
            return None
    classes = {v: None if name.lower() in _IGNORED_NAMES else name for v, name in by_value.items()}
    if 0 in levels and 0 not in classes:
        classes = {0: BACKGROUND} | classes
    ignored = {WHITE: None} if _are_numbers(classes) and WHITE not in classes else {}
    return Legend(classes | ignored, False, plain.palette, table.file)
