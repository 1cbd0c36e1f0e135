"""The generated photos in layouts that `convert` does not write, and with other kinds of label."""

import io
import itertools
import json
import os
import tarfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import av
from PIL import Image, ImageDraw

from bench.inputs import CLASSES

FRAMES_PER_CLIP = 10
_FRAME_RATE, _TAKEN_PER_SECOND = 24, 2


class Photo(NamedTuple):
    file: Path
    label: str
    width: int
    height: int
    boxes: list[list[int]]
    """Each is xmin, ymin, xmax and ymax."""


def listed(voc: Path) -> list[Photo]:
    photos = []
    for file in sorted(voc.glob("images/*/*.jpg")):
        root = ElementTree.parse(voc / f"labels/{file.stem}.xml")
        boxes = [[int(corner.text) for corner in box] for box in root.iter("bndbox")]
        photos.append(
            Photo(file, file.parent.name, *map(int, (s.text for s in root.find("size"))), boxes)
        )
    return photos


def _link(photos: list[Photo], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for photo in photos:
        os.link(photo.file, folder / photo.file.name)


def _write_rows(path: Path, rows: Iterable[Iterable[object]], separator: str = ",") -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))


def labelme(photos: list[Photo], root: Path) -> None:
    _link(photos, root)
    for file, label, width, height, boxes in photos:
        shapes = [
            {"label": label, "shape_type": "rectangle", "points": [box[:2], box[2:]]}
            for box in boxes
        ]
        about = {"imagePath": file.name, "imageWidth": width, "imageHeight": height}
        (root / f"{file.stem}.json").write_text(json.dumps({"shapes": shapes, **about}))


def cvat(photos: list[Photo], root: Path) -> None:
    _link(photos, root / "images")
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    images = "".join(
        f'<image id="{file.stem}" name="{file.name}" width="{width}" height="{height}">'
        f"{''.join(box.format(label, *corners) for corners in boxes)}</image>"
        for file, label, width, height, boxes in photos
    )
    text = f"<annotations><version>1.1</version>{images}</annotations>"
    (root / "annotations.xml").write_text(text)


def _regions(photo: Photo, across: float = 1, down: float = 1) -> list[dict[str, float]]:
    return [
        {"x": x * across, "y": y * down, "width": (x2 - x) * across, "height": (y2 - y) * down}
        for x, y, x2, y2 in photo.boxes
    ]


def label_studio(photos: list[Photo], root: Path) -> None:
    _link(photos, root / "images")
    tasks = []
    for photo in photos:
        about = {"original_width": photo.width, "original_height": photo.height}
        result = [
            about | {"type": "rectanglelabels", "value": one | {"rectanglelabels": [photo.label]}}
            for one in _regions(photo, 100 / photo.width, 100 / photo.height)
        ]
        tasks.append({"data": {"image": photo.file.name}, "annotations": [{"result": result}]})
    (root / "export.json").write_text(json.dumps(tasks))


def via(photos: list[Photo], root: Path) -> None:
    _link(photos, root)
    images = {}
    for photo in photos:
        label = {"label": photo.label}
        regions = [
            {"shape_attributes": one | {"name": "rect"}, "region_attributes": label}
            for one in _regions(photo)
        ]
        images[photo.file.name] = {"filename": photo.file.name, "regions": regions}
    (root / "via_region_data.json").write_text(json.dumps(images))


def kitti(photos: list[Photo], root: Path) -> None:
    _link(photos, root / "image_2")
    for photo in photos:
        rows = ([photo.label, 0, 0, 0, *box, *[0] * 7] for box in photo.boxes)
        _write_rows(root / f"label_2/{photo.file.stem}.txt", rows, " ")


def webdataset(photos: list[Photo], root: Path) -> None:
    root.mkdir()
    for start in range(0, len(photos), 500):
        with tarfile.open(root / f"{start:06d}.tar", "w") as archive:
            for photo in photos[start : start + 500]:
                archive.addfile(*_member(photo.file.name, photo.file.read_bytes()))
                number = b"%d" % CLASSES.index(photo.label)
                archive.addfile(*_member(f"{photo.file.stem}.cls", number))


def _member(name: str, content: bytes) -> tuple[tarfile.TarInfo, io.BytesIO]:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    return member, io.BytesIO(content)


def masks(photos: list[Photo], root: Path) -> None:
    _link(photos, root / "images")
    (root / "masks").mkdir()
    for photo in photos:
        mask = Image.new("L", (photo.width, photo.height))
        for box in photo.boxes:
            ImageDraw.Draw(mask).ellipse(box, 1 + CLASSES.index(photo.label))
        mask.save(root / f"masks/{photo.file.stem}.png")


def deeplabcut(photos: list[Photo], root: Path) -> None:
    _link(photos, folder := root / "labeled-data/video")
    parts = [part for part in ("nose", "back", "tail") for _ in "xy"]
    head = [["scorer", *["model"] * 6], ["bodyparts", *parts], ["coords", *"xy" * 3]]
    rows = (
        [f"labeled-data/video/{photo.file.name}", *(at for box in photo.boxes for at in box[2:])]
        for photo in photos
    )
    _write_rows(folder / "CollectedData_model.csv", itertools.chain(head, rows))


def several_labels(photos: list[Photo], root: Path) -> None:
    _link(photos, root / "images")
    rows = ([photo.file.name, *(box[0] % 2 for box in photo.boxes)] for photo in photos)
    _write_rows(root / "labels.csv", itertools.chain([["image", *CLASSES[:3]]], rows))


def numbers(photos: list[Photo], root: Path) -> None:
    _link(photos, root / "images")
    rows = ([photo.file.name, photo.boxes[0][0] / 7] for photo in photos)
    _write_rows(root / "labels.csv", itertools.chain([["image", "target"]], rows))


def clips(photos: list[Photo], root: Path) -> None:
    """Each pans over one photo at 320×240, for as long as gives `FRAMES_PER_CLIP` examples."""
    for photo in photos[::FRAMES_PER_CLIP]:
        (root / photo.label).mkdir(parents=True, exist_ok=True)
        picture = Image.open(photo.file).resize((640, 480))
        with av.open(root / f"{photo.label}/{photo.file.stem}.mp4", "w") as container:
            stream = container.add_stream("libx264", _FRAME_RATE, {"preset": "ultrafast"})
            stream.width, stream.height = 320, 240
            for x in range(FRAMES_PER_CLIP * _FRAME_RATE // _TAKEN_PER_SECOND):
                view = picture.crop((2 * x, x, 2 * x + 320, x + 240))
                container.mux(stream.encode(av.VideoFrame.from_image(view)))
            container.mux(stream.encode())


BY_NAME: dict[str, Callable[[list[Photo], Path], None]] = {
    "LabelMe": labelme,
    "CVAT": cvat,
    "Label Studio": label_studio,
    "VIA": via,
    "KITTI": kitti,
    "WebDataset": webdataset,
    "masks": masks,
    "DeepLabCut": deeplabcut,
    "a CSV of several labels": several_labels,
    "a CSV of numbers": numbers,
    "videos": clips,
}
