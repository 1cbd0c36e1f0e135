"""Generated images of small squares. Example i depends on the seed and i alone.

Every random number is a hash of (seed, purpose, i), so any set of examples can be drawn at once.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import ImageColor

from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.dots import backgrounds
from shardline.beam_jobs.sources.interface import Item, Layout, Listing
from shardline.config.spec import Dots
from shardline.errors import InputError
from shardline.runtime import hashing
from shardline.runtime.storage import File

NEEDS = "the source `dots`"
DEFAULT_EXAMPLES = 3000
_ROWS_PER_READER = 50_000


@dataclass(frozen=True)
class Recipe:
    settings: Dots
    seed: int
    photos: tuple[File, ...]

    def dots(self, examples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Top-left corners [N,D,2], colours [N,D], and which of the D places hold a dot [N,D]."""
        settings, most = self.settings, self.settings.dots_per_image
        counts = 1 + self._draw("count", examples, most)
        present = np.arange(most) < counts[:, None]
        corners = np.zeros((len(examples), most, 2), np.int64)
        room = settings.image_size - settings.dot_size + 1
        for place in range(most):
            pending, attempt = np.flatnonzero(present[:, place]), 0
            while len(pending):
                cell = self._draw(f"corner {place} {attempt}", examples[pending], room * room)
                corners[pending, place] = np.stack(np.divmod(cell, room), axis=1)
                gaps = np.abs(corners[pending, :place] - corners[pending, place, None]).max(axis=2)
                pending, attempt = pending[(gaps <= settings.dot_size).any(axis=1)], attempt + 1
        colours = [self._draw(f"colour {p}", examples, len(settings.colors)) for p in range(most)]
        return corners, np.stack(colours, axis=1), present

    def render(self, examples: np.ndarray) -> np.ndarray:
        """The pixels [N,H,W,3] of the examples with these numbers."""
        settings = self.settings
        scenes = hashing.mix(examples // settings.frames_per_scene, self._key("scene"))
        pixels = backgrounds.draw(settings.background, self.photos, scenes, settings.image_size)
        corners, colours, present = self.dots(examples)
        image = np.nonzero(present)[0][:, None, None]
        top, left = corners[present].T[:, :, None, None]
        across = np.arange(settings.dot_size)
        palette = _palette(settings.colors)
        pixels[image, top + across[:, None], left + across] = palette[colours[present], None, None]
        return pixels

    def _key(self, purpose: str) -> int:
        return hashing.of_text("dots", self.seed, purpose)

    def _draw(self, purpose: str, examples: np.ndarray, below: int) -> np.ndarray:
        return (hashing.mix(examples, self._key(purpose)) % np.uint64(below)).astype(np.int64)


def detect(tree: Tree) -> Layout[None] | None:
    return Layout([], None) if tree.data.source == "dots" else None


def list_examples(tree: Tree, layout: Layout[None]) -> Listing:
    settings, seed = tree.data.dots, tree.split.seed
    if len(np.unique(_palette(settings.colors), axis=0)) < len(settings.colors):
        raise InputError("data.dots.colors names one colour twice. Remove one of them.")
    photos, content = backgrounds.photos(settings.background)
    recipe = Recipe(settings, seed, photos)
    looks = hashing.of_text(seed, settings.model_dump(exclude={"background"}), content)
    total = tree.data.examples or DEFAULT_EXAMPLES
    readers = [
        functools.partial(_rows, recipe, looks, range(total)[start : start + _ROWS_PER_READER])
        for start in range(0, total, _ROWS_PER_READER)
    ]
    return Listing(readers, classes=settings.colors, raw=True, render=recipe.render)


def _palette(colors: list[str]) -> np.ndarray:
    try:
        # In CSS, "green" is half as bright as "red" and "blue".
        names = ["lime" if name.lower() == "green" else name for name in colors]
        return np.array([ImageColor.getrgb(name)[:3] for name in names], np.uint8)
    except ValueError as error:
        raise InputError(f"data.dots.colors: {error}. Use CSS colour names or #rrggbb.") from None


def _rows(recipe: Recipe, looks: int, span: range, spool: Spool) -> Iterator[Item]:
    settings, examples = recipe.settings, np.arange(span.start, span.stop)
    corners, colours, present = recipe.dots(examples)
    offsets = np.concatenate([[0], np.cumsum(present.sum(axis=1))]).astype(np.int32)
    boxes = np.hstack([corners[present], corners[present] + settings.dot_size])
    content = hashing.mix(examples, looks)

    def numbered(prefix: str, numbers: np.ndarray) -> pa.Array:
        return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")

    def same(value: object) -> pa.Array:
        return pa.repeat(value, len(examples))

    yield pa.table(
        {
            "name": numbered("dots/", examples),
            "identity": numbered(f"scene-{recipe.seed}-", examples // settings.frames_per_scene),
            "corners": pa.ListArray.from_arrays(4 * offsets, boxes.ravel().astype(np.float64)),
            "class_names": pa.ListArray.from_arrays(
                offsets, pa.array(settings.colors).take(colours[present])
            ),
            "crowd": pa.ListArray.from_arrays(offsets, np.zeros(len(boxes), bool)),
            "start": examples,
            "checksum": content,
            "hash": content,
            "height": same(settings.image_size),
            "width": same(settings.image_size),
            "channels": same(3),
            "kind": same("raw"),
        }
    )
