"""Which columns of a table hold its images, classes and boxes."""

import re

from shardline.beam_jobs.sources import base, columns, folders
from shardline.beam_jobs.sources.grid import Grid, plain
from shardline.beam_jobs.sources.text import suffix
from shardline.beam_jobs.sources.tree import Tree
from shardline.imaging import images
from shardline.runtime import storage

CORNERS = ("xmin", "ymin", "xmax", "ymax")
_BOX_FORMS = (
    CORNERS,
    *(
        (*point, *size)
        for point in (("x_centre", "y_centre"), ("xmin", "ymin"), ("x", "y"))
        for size in (("box_width", "box_height"), ("width", "height"))
    ),
)
# Without a header: keras-retinanet's order, or an image and its class.
_HEADERLESS = {6: ("image", *CORNERS, "label"), 2: ("image", "label")}
BASE64_IMAGE = re.compile(r"(data:image/\w+;base64,)?(/9j/|iVBORw0|R0lGOD|UklGR)")


def image_column(tree: Tree, grid: Grid) -> str | None:
    if grid.embedded or "image" in tree.data.table.columns:
        return grid.embedded or columns.roles(tree, grid)["image"]
    roles = columns.roles(tree, grid)
    for column in sorted(grid.columns, key=lambda column: column != roles.get("image")):
        cells = [cell for cell in grid.columns[column][:20] if isinstance(cell, str)]
        if any(suffix(cell) in images.EXTENSIONS or BASE64_IMAGE.match(cell) for cell in cells):
            return column
    # Names without extensions count only if there are such images.
    usual = [roles[role] for role in ("image", "id") if role in roles]
    for column in (*usual, *filter(columns.is_named_like_an_id, grid.columns)):
        expected = column == roles.get("image") or (column in usual and not tree.single)
        if expected or _may_have_images(tree):
            found = [tree.has_image(base.label_text(cell)) for cell in grid.columns[column][:20]]
            if sum(found) > (0 if expected else len(found) / 2):
                return column
    return None


def _may_have_images(tree: Tree) -> bool:
    """A lone table can lie in a home folder, which must not be searched for every build."""
    names = (name.lower() for name in storage.names(tree.root))
    near = any(re.fullmatch(r"[^.]*(images?|imgs?|photos)|train", name) for name in names)
    return not tree.single or bool(tree.data.images) or near


def one_hot_classes(tree: Tree, grid: Grid, roles: dict[str, str]) -> list[str]:
    """The columns of 0 and 1, if there is one for each class and most rows have a single 1."""
    used = {*roles.values(), *columns.split_columns(tree, grid).values()}
    marks = {c: list(map(_mark, grid.columns[c][:200])) for c in grid.columns}
    flags = [c for c in grid.columns if c not in used and set(marks[c]) <= {"0", "1"}]
    single = [row.count("1") == 1 for row in zip(*(marks[c] for c in flags), strict=True)]
    return flags if len(flags) > 1 and sum(single) > len(single) / 2 else []


def _mark(cell: object) -> str:
    return re.sub(r"[.,]000$", "", base.label_text(cell))


def is_labelled(tree: Tree, grid: Grid) -> bool:
    if not image_column(tree, grid):
        return False
    roles = roles_of(tree, grid)
    said = "label" in roles or box_form(roles) or box_list(grid)
    # Class folders with a table of yes-or-no attributes beside them stay class folders.
    return bool(said or (one_hot_classes(tree, grid, roles) and not folders.recognise(tree)))


def roles_of(tree: Tree, grid: Grid) -> dict[str, str]:
    roles = columns.roles(tree, grid) | {"image": image_column(tree, grid) or ""}
    if roles["image"] == "column_1" and (order := _HEADERLESS.get(len(grid.columns))):
        return dict(zip(order, grid.columns, strict=True)) | roles
    if "label" not in roles and len(grid.columns) == 2 and tree.single:
        roles["label"] = next(column for column in grid.columns if column != roles["image"])
    return roles


def box_form(roles: dict[str, str]) -> tuple[str, ...]:
    return next((form for form in _BOX_FORMS if set(form) <= set(roles)), ())


def box_list(grid: Grid) -> str | None:
    """A column that holds whole boxes, as COCO's [x, y, width, height]."""
    return next((column for column in grid.columns if plain(column) in ("bbox", "objects")), None)
