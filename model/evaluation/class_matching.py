"""Matching a model's classes with a dataset's, by name."""

from collections.abc import Sequence

from shardline.dataset.manifest import Manifest
from shardline.text import class_key


def present_names(classes: Sequence[str], manifest: Manifest) -> list[str]:
    """The name that each of a model's classes has in the dataset now, or its own if it has none.

    A name that is in use means that class, whatever had the name before.
    """
    present = {class_key(name): name for name in manifest.present_classes}
    former = {
        class_key(old): present[class_key(new)]
        for old, new in manifest.renamed.items()
        if class_key(new) in present
    }
    known = former | present
    return [known.get(class_key(name), name) for name in classes]
