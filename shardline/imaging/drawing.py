"""Drawing boxes, regions and captions on images, and laying them out as a sheet."""

import base64
import io
import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

TRUTH, BACKDROP = "#ffffff", "#20242b"
_COLOURS = ("#ffd60a", "#ff5cf4", "#2de2e6", "#ff8c42", "#8cff66", "#b39dff", "#ff6b6b", "#6ba8ff")
_TILE, _CAPTION = 240, 18


class Mark(NamedTuple):
    box: Sequence[float]
    """ymin, xmin, ymax, xmax from 0 to 1."""
    text: str
    colour: str
    region: np.ndarray | None = None
    """bool [H,W] over the whole image, at any scale: pixels to outline in place of the box."""
    tint: float = 0
    """How much of the colour they take, from 0 to 1."""
    shape: Literal["box", "dot", "line"] = "box"
    """A dot lies at the first corner of the box, and a line runs from there to the second."""

    @classmethod
    def of_region(cls, region: np.ndarray, text: str, colour: str, tint: float = 0.35) -> "Mark":
        """Its text goes above the region's first pixel."""
        y, x = np.divide(np.unravel_index(region.argmax(), region.shape), region.shape)
        return cls((y, x, y, x), text, colour, region, tint)


def colour_of(label: int) -> str:
    return _COLOURS[label % len(_COLOURS)]


def marked(image: Image.Image, marks: Iterable[Mark], side: int | None = None) -> Image.Image:
    """A copy of the image with the marks on it, scaled first to a longer side of `side`."""
    image = image.convert("RGB")
    if side:
        scale = side / max(image.size)
        smooth = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR
        image = image.resize([max(1, round(length * scale)) for length in image.size], smooth)
    pen, weight = ImageDraw.Draw(image), max(1, max(image.size) // 400)
    font = ImageFont.load_default(10 * weight)
    for (ymin, xmin, ymax, xmax), text, colour, region, tint, shape in marks:
        # Just outside the box, so that a dot of a few pixels stays visible within it.
        left, top = xmin * image.width - weight - 1, ymin * image.height - weight - 1
        start = xmin * image.width - 0.5, ymin * image.height - 0.5
        if shape == "dot":
            pen.circle(start, 2 * weight + 1, colour, "black")
        elif shape == "line":
            pen.line([start, (xmax * image.width - 0.5, ymax * image.height - 0.5)], colour, weight)
        elif region is None:
            right, bottom = xmax * image.width + weight, ymax * image.height + weight
            pen.rectangle((left, top, right, bottom), None, colour, weight)
        else:
            image.paste(colour, mask=_cover(region, image.size, tint))
        place = min(
            max(left, 0), image.width - pen.textlength(line := " ".join(text.split()), font)
        )
        above = top - 12 * weight if top > 12 * weight else ymax * image.height + weight + 1
        pen.text(
            (place, min(above, image.height - 12 * weight)),
            line,
            colour,
            font,
            stroke_width=1,
            stroke_fill="black",
        )
    return image


def _cover(region: np.ndarray, size: tuple[int, int], tint: float) -> Image.Image:
    """How much of a region's colour each pixel takes. Only an untinted one has its edge outside."""
    scaled = Image.fromarray(region).convert("L").resize(size, Image.Resampling.BOX)
    inside = scaled.point(lambda share: 255 * (share > 32))
    other = inside.filter(ImageFilter.MinFilter(3) if tint else ImageFilter.MaxFilter(3))
    return ImageChops.lighter(
        ImageChops.difference(inside, other), inside.point(lambda v: v * tint)
    )


def tile(image: Image.Image, marks: Iterable[Mark] = ()) -> Image.Image:
    return marked(image, marks, _TILE)


def sheet(tiles: Sequence[tuple[Image.Image, str]], columns: int = 6) -> Image.Image:
    """Tiles in a grid, each above its caption."""
    columns = min(columns, len(tiles))
    across, down = _TILE + 4, _TILE + _CAPTION + 4
    page = Image.new("RGB", (columns * across, math.ceil(len(tiles) / columns) * down), BACKDROP)
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(12)
    for number, (image, caption) in enumerate(tiles):
        left, top = number % columns * across + 2, number // columns * down + 2
        page.paste(image, (left + (_TILE - image.width) // 2, top + (_TILE - image.height) // 2))
        pen.text((left + 2, top + _TILE + 2), " ".join(caption.split())[:36], "#e6e6e6", font)
    return page


def data_uri(image: Image.Image, kind: str = "png", quality: int = 88) -> str:
    # JPEG's usual subsampling would wash the colour out of thin marks.
    image.save(stream := io.BytesIO(), kind, quality=quality, subsampling=0)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
