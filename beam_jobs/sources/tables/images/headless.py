"""The roles of the columns in a table of images that has no header."""

from shardline.beam_jobs.sources.discovery.splits import split_named
from shardline.beam_jobs.sources.tables import numbers
from shardline.beam_jobs.sources.tables.files.table_file import TableFile


def by_position(table: TableFile, image: str) -> dict[str, str]:
    """By their places around the column of images. Empty columns have been dropped."""
    names = list(table.columns)
    before, after = names[: names.index(image)], names[names.index(image) + 1 :]
    is_amount = [numbers.mostly_numbers(table.head(column, 200)) for column in after]
    corners = ("xmin", "ymin", "xmax", "ymax")
    roles = {}
    if before and all(
        split_named(c) or c.lower() in ("", "unassigned") for c in table.head(before[-1], 20)
    ):
        roles["split"] = before[-1]
    elif before:
        return {}
    # How far the last column is from the image's, with the empty ones counted.
    span = _number(after[-1]) - _number(image) if after else 0
    if len(after) == 9 and all(is_amount[1:]):  # AutoML, with all four corners
        after = [after[i] for i in (0, 1, 2, 5, 6)]
    if len(after) == 5 and (span > 5 or is_amount == [False, True, True, True, True]):  # AutoML
        return roles | dict(zip(("label", *corners), after, strict=True))
    if len(after) == 5:  # keras-retinanet
        return roles | dict(zip((*corners, "label"), after, strict=True))
    if len(after) == 1 or (1 < len(after) < 4 and not is_amount[0]):
        return roles | {"label": after[0]}
    return roles


def _number(column: str) -> int:
    return int(column.removeprefix("column_"))
