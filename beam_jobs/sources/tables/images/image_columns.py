"""Which columns of a table hold its images, classes and boxes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from shardline.beam_jobs.sources import class_folders
from shardline.beam_jobs.sources.discovery.names import plain, suffix
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.keypoints import table_columns
from shardline.beam_jobs.sources.parsing import label_text
from shardline.beam_jobs.sources.tables import columns, label_columns
from shardline.beam_jobs.sources.tables.files.table_file import TableFile
from shardline.beam_jobs.sources.tables.images import box_cells, video_parts
from shardline.beam_jobs.sources.tables.images.headless import by_position
from shardline.beam_jobs.sources.tables.label_columns import LabelColumns
from shardline.errors import InputError
from shardline.imaging import images, videos
from shardline.runtime import storage
from shardline.tasks.multilabel import Multilabel
from shardline.tasks.regression import Regression

CORNERS = ("ymin", "xmin", "ymax", "xmax")
_BOX_FORMS = (
    CORNERS,
    *(
        (*point, *size)
        for point in (("x_centre", "y_centre"), ("xmin", "ymin"), ("x", "y"))
        for size in (("box_width", "box_height"), ("width", "height"))
    ),
)
# The roles that say which example a row is, and where it goes.
_PLACING = ("image", "split", "frame", "start", "end")
_BASE64_IMAGE = re.compile(r"(data:image/\w+;base64,)?(/9j/|iVBORw0|R0lGOD|UklGR)")


@dataclass(frozen=True)
class ImageColumns:
    roles: dict[str, str]
    images: str
    """`files`, `base64` or `bytes`."""
    box_form: tuple[str, ...]
    """The four roles that give a box, if there are such columns."""
    box_list: str | None
    label_columns: LabelColumns | None
    """Those that give the labels, if no one column does."""
    is_last_resort: bool
    """Whether nothing but their values says that the columns hold labels."""
    decimal_marks: dict[str, str | None]
    relative: bool
    has_corners: bool
    """Whether `box_list` ends each box with xmax and ymax, and not with its width and height."""
    notes: list[str]
    """The guesses that the user is told of."""


def guess(tree: Tree, table: TableFile) -> ImageColumns:
    roles, notes, is_last_resort = _roles_of(tree, table), [], False
    if several := label_columns.named(tree, table):
        roles = {role: roles[role] for role in _PLACING if role in roles}
    form, box_list = _box_form(roles), None if several else _box_list(table)
    if not form and (missing := sorted(set(CORNERS) - roles.keys())) and len(missing) < 4:
        raise InputError(
            f"{table.name} has no column for {missing[0]}. Name it: --columns {missing[0]}=NAME."
        )
    if "label" not in roles and (form or box_list):
        if plain(box_list or "") != "objects":
            _check_no_class_column(tree, table, {*roles.values(), box_list})
            notes.append(f'{table.name} has no column of classes, so every box is an "object".')
    elif "label" not in roles and not (several := several or _one_hot_classes(tree, table, roles)):
        several, is_last_resort = _last_resort(tree, table, roles), True
        if not several:
            raise InputError(
                f"{table.name} has no column of classes or boxes among {', '.join(table.columns)}. "
                "Name it: --columns label=NAME, or for several --targets NAME,NAME."
            )
        if len(several.names) == 1:
            roles["label"], several = next(iter(several.names)), None
        elif not several.are_flags:
            notes.append(
                f"Took {', '.join(list(several.names)[:20])} as the numbers to predict. To choose "
                "others: --targets NAME,NAME."
            )
    units = box_cells.units(table.head(box_list, 1000) if box_list and not form else [])
    is_guessed = "label" in roles and "label" not in tree.data.table.columns
    if is_guessed and not form and table.lacks_header and len(table.columns) > 2:
        notes.append(
            f"Took {roles['label']} of {table.name} as the label. To choose another: "
            "--columns label=NUMBER."
        )
    if box_list and not form and not units.corners:
        notes.append(f'{table.name}: took "{box_list}" as x, y, width, height, as COCO has it.')
    measures = [roles[role] for role in (*form, "width", "height") if role in roles]
    marks = columns.decimal_marks(tree, table, measures)
    given = (columns.amounts(table, roles[role], marks[roles[role]]).values for role in form)
    relative = 0 < max((np.nanmax(values, initial=0) for values in given), default=0) < 1.5
    is_base64 = any(_BASE64_IMAGE.match(str(cell)) for cell in table.head(roles["image"], 20))
    held = "bytes" if table.embedded else "base64" if is_base64 else "files"
    return ImageColumns(
        roles,
        held,
        form,
        box_list,
        several,
        is_last_resort,
        marks,
        bool(relative) or units.relative,
        units.corners,
        notes,
    )


def _check_no_class_column(tree: Tree, table: TableFile, used: set[str | None]) -> None:
    used |= {*columns.split_columns(tree, table).values()}
    used |= {columns.require(table, name) for name in tree.data.table.ignore_columns}
    if free := [column for column in table.columns if column not in used]:
        raise InputError(
            f'{table.name}: does "{free[0]}" hold the classes? If so, give --columns '
            f"label={free[0]}; if not, --ignore-columns {free[0]}."
        )


def image_column(tree: Tree, table: TableFile) -> str | None:
    if table.embedded or "image" in tree.data.table.columns:
        return table.embedded or columns.roles(tree, table)["image"]
    roles = columns.roles(tree, table)
    for column in sorted(table.columns, key=lambda column: column != roles.get("image")):
        cells = [cell for cell in table.head(column, 20) if isinstance(cell, str)]
        if any(suffix(cell) in images.EXTENSIONS or _BASE64_IMAGE.match(cell) for cell in cells):
            return column
    for column in table.columns if tree.reads_videos else ():
        if any(videos.is_video(videos.split_name(str(c))[0]) for c in table.head(column, 20)):
            return column
    # Names without extensions count only if there are such images.
    usual = [roles[role] for role in ("image", "id") if role in roles]
    usual += (column for column in table.columns if video_parts.may_name_videos(tree, column))
    for column in (*usual, *filter(columns.is_named_like_an_id, table.columns)):
        expected = column == roles.get("image") or (column in usual and not tree.single)
        if expected or _may_have_images(tree):
            found = [tree.has_image(label_text(cell)) for cell in table.head(column, 20)]
            if sum(found) > (0 if expected else len(found) / 2):
                return column
    return None


def _may_have_images(tree: Tree) -> bool:
    """A lone table can lie in a home folder, which must not be searched for every build."""
    names = (name.lower() for name in storage.names(tree.root))
    near = any(re.fullmatch(r"[^.]*(images?|imgs?|photos)|train", name) for name in names)
    return not tree.single or bool(tree.data.images) or near or tree.reads_videos


def _one_hot_classes(tree: Tree, table: TableFile, roles: dict[str, str]) -> LabelColumns | None:
    return label_columns.one_hot(table, _free_columns(tree, table, roles.values()))


def _last_resort(tree: Tree, table: TableFile, roles: dict[str, str]) -> LabelColumns | None:
    """A lone `height` is not the image's, and may be what there is to learn."""
    own = [*_PLACING, "id", *(("width", "height") if "width" in roles else ())]
    free = _free_columns(tree, table, [roles[role] for role in own if role in roles])
    return label_columns.by_their_values(tree, table, free)


def _free_columns(tree: Tree, table: TableFile, used: Iterable[str]) -> list[str]:
    used = {*used, *columns.split_columns(tree, table).values()}
    used |= {columns.find(table, name) or "" for name in tree.data.table.ignore_columns}
    return [column for column in table.columns if column not in used]


def is_labelled(tree: Tree, table: TableFile, *, at_all: bool = False) -> bool:
    """`at_all` also counts columns that only their values show to be labels."""
    if not image_column(tree, table):
        return False
    roles = _roles_of(tree, table)
    if "label" in roles or _box_form(roles) or _box_list(table) or label_columns.named(tree, table):
        return True
    if table_columns.find(tree, table):
        return True
    do_values_count = at_all or tree.task in (Multilabel.name, Regression.name)
    if do_values_count and _last_resort(tree, table, roles):
        return True
    # Class folders with a table of yes-or-no attributes beside them stay class folders.
    return bool(_one_hot_classes(tree, table, roles)) and not class_folders.fits(tree)


def _roles_of(tree: Tree, table: TableFile) -> dict[str, str]:
    roles = columns.roles(tree, table) | {"image": image_column(tree, table) or ""}
    roles = video_parts.roles(tree, table) | roles
    if table.lacks_header:
        roles = by_position(table, roles["image"]) | roles
    if "label" not in roles and len(table.columns) == 2 and tree.single:
        roles["label"] = next(column for column in table.columns if column != roles["image"])
    return roles


def _box_form(roles: dict[str, str]) -> tuple[str, ...]:
    return next((form for form in _BOX_FORMS if set(form) <= set(roles)), ())


def _box_list(table: TableFile) -> str | None:
    """A column that holds whole boxes, as COCO's [x, y, width, height]."""
    return next((column for column in table.columns if plain(column) in ("bbox", "objects")), None)
