"""Whether the texts that a source gives as labels are numbers, or lists of classes."""

import ast
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.sources.discovery.names import plain
from shardline.beam_jobs.sources.tables import numbers
from shardline.errors import InputError
from shardline.text import class_key

MAX_CLASSES = 1000
# Numbers under such a name stand for something, however many there are.
_NAMES_CLASSES = re.compile(r".*(class|category|species|breed|code)|(.*_)?id|.*[a-z]Id|labelid")
# The surest first. Names of classes have spaces and commas in them too.
_SEPARATORS = ("|", ";", ",", " ")
_BRACKETS = re.compile(r"(?s)\[[^{}\[\]]*\]|\(.*,.*\)")
_SAMPLE, _MOST_LOOKED_AT = 500, 20_000


def too_many_for_classes(distinct: int, examples: int) -> bool:
    return distinct > max(10, min(MAX_CLASSES, examples // 3))


def amounts(texts: pa.Array, decimal: str | None) -> numbers.Amounts:
    """Labels as numbers."""
    try:
        return numbers.parse(texts, decimal or numbers.decimal_mark(texts), "", range(len(texts)))
    except InputError:
        sample = texts.filter(pc.match_substring(texts, ","))[0]
        raise InputError(
            f'The label "{sample}" could have a decimal comma or a thousands separator. Say which '
            "mark is decimal with --decimal , or --decimal . If the labels are classes, give "
            "--task classification."
        ) from None


def mostly_numbers(texts: pa.Array, counts: np.ndarray) -> bool:
    """Whether most examples have a number. `counts` says how many have each of the `texts`."""
    places = counts.cumsum().searchsorted(np.linspace(1, counts.sum(), _SAMPLE))
    return numbers.mostly_numbers(texts.take(places))


def are_amounts(texts: pa.Array, counts: np.ndarray, column: str, decimal: str | None) -> bool:
    """Whether the labels are fractions or many whole numbers. `counts` has each one's examples."""
    has_codes = pc.any(pc.match_substring_regex(texts, r"^0\d")).as_py()  # Such as 007.
    if has_codes or not mostly_numbers(texts, counts):
        return False
    values, others = amounts(texts, decimal)
    is_number = ~np.isnan(values)
    if counts[list(others)].sum() > 0.1 * counts[is_number].sum():
        return False
    if (values[is_number] % 1).any():
        return True
    is_many = too_many_for_classes(int(is_number.sum()), int(counts.sum()))
    return is_many and not are_class_numbers(values[is_number], column)


def are_class_numbers(distinct: np.ndarray, column: str) -> bool:
    """Whether whole numbers count up from 0 or 1, or their column is named for classes."""
    is_named = any(
        _NAMES_CLASSES.fullmatch(name) for name in (column, column.lower(), plain(column))
    )
    return is_named or (distinct.min() in (-1, 0, 1) and distinct.max() <= len(distinct))


def parts(text: str, separator: str) -> list[str]:
    """The classes in a cell such as `rust scab`, or `['rust', 'scab']` as pandas writes a list."""
    if _BRACKETS.fullmatch(text):
        text = text[1:-1]
        quoted = re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", text)
        try:
            found = [ast.literal_eval(one) for one in quoted]
        except (ValueError, SyntaxError):
            found = [one[1:-1] for one in quoted]
        found = found or text.split("," if "," in text else None)
    else:
        found = text.split(separator)
    names = [name for part in found if (name := part.strip())]
    if len(names) > 2 and {*names} <= {"0", "1"}:  # A 0 or 1 for each class.
        return [str(number) for number, flag in enumerate(names) if flag == "1"]
    return names


def separator_of(texts: Sequence[str]) -> str:
    """What divides these distinct labels, given that they are lists."""
    return next((one for one in _SEPARATORS if any(one in text for text in texts)), _SEPARATORS[0])


def are_lists(distinct: pa.Array) -> bool:
    """Whether distinct labels are clearly a few classes in many combinations.

    `red apple` and `green pear` are not, nor are `tench, Tinca tinca` and boxes such as `[1, 2]`.
    """
    texts = distinct[:: len(distinct) // _MOST_LOOKED_AT + 1].to_pylist()
    separator = separator_of(texts)
    cut = [parts(text, separator) for text in texts]
    cells = [frozenset(map(class_key, names)) for names in cut]
    if not (joined := [cell for cell in cells if len(cell) > 1]):
        return False
    every, sizes = frozenset().union(*cells), set(map(len, cut))
    alone = frozenset().union(*(cell for cell in cells if len(cell) == 1))
    if separator in "|;" or all(map(_BRACKETS.fullmatch, texts)):
        is_reused = len(every) < sum(map(len, cells))
        return is_reused and len(sizes) > 1 and not _is_hierarchy(cut)
    is_varied = len(sizes) > 2 and 2 * len(every) <= len(set(cells))
    return is_varied or 5 * sum(cell <= alone for cell in joined) >= len(cells)


def _is_hierarchy(paths: list[list[str]]) -> bool:
    """As in `animal|cat` and `plant|tree|oak`: a name has one parent, which is no label."""
    parents = {(path[i], tuple(path[:i])) for path in paths for i in range(len(path))}
    has_one_parent = len(parents) == len({name for name, _ in parents})
    return has_one_parent and {above for _, above in parents if above}.isdisjoint(map(tuple, paths))
