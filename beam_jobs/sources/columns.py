"""Which column of a table plays which role."""

import re

from shardline.beam_jobs.sources import numbers
from shardline.beam_jobs.sources.grid import Grid, plain
from shardline.beam_jobs.sources.tree import Tree
from shardline.errors import InputError, suggest

# The usual names of each role, as `plain` spells them, the likeliest first.
USUAL = {
    "image": "filename imagepath filepath image path file imagename imagefile img imgpath imgname "
    "imagefilename imageid imgid",
    "label": "label class classname labelname target category categoryname outcome diagnosis "
    "celltype species breed classid categoryid labelid labels classes",
    "split": "split set subset partition",
    "id": "id index rowid unnamed0 unnamed1 indexlevel0",
    "xmin": "xmin x1 left x0 bboxx1",
    "ymin": "ymin y1 top y0 bboxy1",
    "xmax": "xmax x2 right bboxx2",
    "ymax": "ymax y2 bottom bboxy2",
    "x": "x bboxx",
    "y": "y bboxy",
    "x_centre": "xcenter xcentre centerx centrex cx xc",
    "y_centre": "ycenter ycentre centery centrey cy yc",
    "box_width": "boxwidth bboxwidth bboxw w",
    "box_height": "boxheight bboxheight bboxh h",
    "width": "width imagewidth imgwidth",
    "height": "height imageheight imgheight",
    "crowd": "iscrowd crowd",
}
_ID_ENDINGS = ("key", "no", "nr", "#")
_NO_IDS = ("aid", "oid", "bid", "acid", "fluid", "liquid", "solid", "valid", "lipid", "covid")


def known_names(tree: Tree) -> set[str]:
    """Names that show a row to be a header."""
    given = [*tree.data.table.columns.values(), tree.split.identity or "", tree.split.time or ""]
    usual = (name for names in USUAL.values() for name in names.split() if len(name) > 1)
    return {*usual, *map(plain, filter(None, given))}


def find(grid: Grid, name: str) -> str | None:
    """The column with this name or, without a header, this number from 1."""
    wanted = (plain(name), f"column{name}")
    return next((column for column in grid.columns if plain(column) in wanted), None)


def require(grid: Grid, name: str) -> str:
    if column := find(grid, name):
        return column
    raise InputError(f'{grid.name} has no column "{name}". {suggest(name, grid.columns)}')


def roles(tree: Tree, grid: Grid) -> dict[str, str]:
    """The column for each role: the one named in the spec, else one with a usual name."""
    found: dict[str, str] = {
        role: require(grid, name) for role, name in tree.data.table.columns.items()
    }
    free = {plain(column): column for column in grid.columns if column not in found.values()}
    for role, names in USUAL.items():
        if role not in found and (name := next((n for n in names.split() if n in free), None)):
            found[role] = free[name]
    return found


def amounts(tree: Tree, grid: Grid, names: list[str]) -> dict[str, numbers.Amounts]:
    """The named columns as numbers. A column that proves no decimal mark follows the others."""
    texts = {name: numbers.texts_of(grid.columns[name]) for name in names}
    marks = {name: numbers.decimal_mark(texts[name]) for name in names}
    proven = set(filter(None, marks.values()))
    common = proven.pop() if len(proven) == 1 else None
    return {
        name: numbers.parse(
            grid.columns[name],
            texts[name],
            tree.data.table.decimal or marks[name] or common,
            f'{grid.name}, column "{name}"',
            grid.lines,
        )
        for name in names
    }


def split_columns(tree: Tree, grid: Grid) -> dict[str, str]:
    """The columns that `identity` and `time` name, by the names that they use."""
    names = list(filter(None, (tree.split.identity, tree.split.time)))
    for name in names:
        # As a regular expression, a plain word would give every row the same value.
        if re.fullmatch(r"[\w -]+", name) and name not in ("file", "folder"):
            require(grid, name)
    return {name: column for name in names if (column := find(grid, name))}


def is_named_like_an_id(column: str) -> bool:
    """As PassengerId, RECORDID, id_code and `Row No` are, and `paid` and `No of visits` are not."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|#", column)]
    run_together = plain(column).endswith("id") and not plain(column).endswith(_NO_IDS)
    return run_together or "id" in words or (len(words) > 1 and words[-1] in _ID_ENDINGS)
