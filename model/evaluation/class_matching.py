"""Matching a model's classes with a dataset's, by name."""

from collections.abc import Sequence

from shardline.dataset.manifest import Manifest


def present_names(classes: Sequence[str], manifest: Manifest) -> list[str]:
    """The name that each of a model's classes has in the dataset now, or its own if it has none.

    Case is ignored. A name that is in use means that class, whatever had the name before.
    """
    present = {name.casefold(): name for name in manifest.present_classes}
    former = {
        old.casefold(): present[new.casefold()]
        for old, new in manifest.renamed.items()
        if new.casefold() in present
    }
    known = former | present
    return [known.get(name.casefold(), name) for name in classes]
