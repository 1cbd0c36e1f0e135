"""Which column of a table plays which role."""

import re

from shardline.beam_jobs.sources.discovery.names import plain
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.tables import numbers
from shardline.beam_jobs.sources.tables.files.table_file import TableFile
from shardline.errors import InputError, suggest

# The usual names of each role, as `plain` spells them, the likeliest first.
USUAL = {
    "image": "filename imagepath filepath image path file imagename imagefile img imgpath imgname "
    "imagefilename imageid imgid",
    "label": "label class classname labelname target category categoryname outcome diagnosis "
    "celltype species breed classid categoryid labelid labels classes finelabel choice",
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
    "crowd": "iscrowd crowd isgroupof",
}
_ID_ENDINGS = ("key", "no", "nr", "#")
_NO_IDS = ("aid", "oid", "bid", "acid", "fluid", "liquid", "solid", "valid", "lipid", "covid")


def known_names(tree: Tree) -> set[str]:
    """Names that show a row to be a header."""
    given = [*tree.data.table.columns.values(), tree.split.identity or "", tree.split.time or ""]
    usual = (name for names in USUAL.values() for name in names.split() if len(name) > 1)
    return {*usual, *map(plain, filter(None, given))}


def find(table: TableFile, name: str) -> str | None:
    """The column with this name or, without a header, this number from 1."""
    wanted = (plain(name), f"column{name}")
    return next((column for column in table.columns if plain(column) in wanted), None)


def require(table: TableFile, name: str) -> str:
    if column := find(table, name):
        return column
    raise InputError(f'{table.name} has no column "{name}". {suggest(name, table.columns)}')


def roles(tree: Tree, table: TableFile) -> dict[str, str]:
    """The column for each role: the one named in the spec, else one with a usual name."""
    found: dict[str, str] = {
        role: require(table, name) for role, name in tree.data.table.columns.items()
    }
    free = {plain(column): column for column in table.columns if column not in found.values()}
    for role, names in USUAL.items():
        if role not in found and (name := next((n for n in names.split() if n in free), None)):
            found[role] = free[name]
    with_classes = [column for column in table.classes if plain(column) != "objects"]
    if len(with_classes) == 1:
        found.setdefault("label", with_classes[0])
    return found


def decimal_marks(tree: Tree, table: TableFile, names: list[str]) -> dict[str, str | None]:
    """The decimal mark of each column. One that proves no mark follows the others."""
    marks = {n: tree.data.table.decimal or numbers.decimal_mark(table.columns[n]) for n in names}
    proven = set(filter(None, marks.values()))
    common = proven.pop() if len(proven) == 1 else None
    return {name: mark or common for name, mark in marks.items()}


def amounts(table: TableFile, name: str, mark: str | None) -> numbers.Amounts:
    return numbers.parse(table.columns[name], mark, f'{table.name}, column "{name}"', table.lines)


def split_columns(tree: Tree, table: TableFile) -> dict[str, str]:
    """The columns that `identity` and `time` name, by the names that they use."""
    names = list(filter(None, (tree.split.identity, tree.split.time)))
    for name in names:
        # As a regular expression, a plain word would give every row the same value.
        if re.fullmatch(r"[\w -]+", name) and name not in ("file", "folder"):
            require(table, name)
    return {name: column for name in names if (column := find(table, name))}


def is_named_like_an_id(column: str) -> bool:
    """As PassengerId, RECORDID, id_code and `Row No` are, and `paid` and `No of visits` are not."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|#", column)]
    run_together = plain(column).endswith("id") and not plain(column).endswith(_NO_IDS)
    return run_together or "id" in words or (len(words) > 1 and words[-1] in _ID_ENDINGS)
