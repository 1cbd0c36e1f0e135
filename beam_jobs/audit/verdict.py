"""An audit in one sentence, and the command that mends the split."""

import functools
import posixpath
import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any

from shardline.config import settings
from shardline.config.spec import Spec
from shardline.dataset import Dataset
from shardline.errors import plural
from shardline.runtime import storage


def sentence(facts: dict[str, Any]) -> str:
    """`facts` are those of `summary.of`."""
    sizes = [split["examples"] for split in facts["splits"].values()]
    if len(sizes) < 2:
        pairs = plural(len(facts["duplicates_within_splits"]), "pair")
        return (
            f"The source has no split of its own, so nothing can leak yet; it has {pairs} of "
            "copies or overlapping images, which a build keeps together."
        )
    held_out = plural(sum(sizes[1:]), "held-out example")
    if not facts["leaks"]:
        return f"No leak found among {held_out}."
    kinds = Counter(leak["kind"] for leak in facts["leaks"]).most_common()
    return (
        f"The split leaks: {len(facts['leaks']):,} of {held_out} "
        f"{'are' if len(facts['leaks']) > 1 else 'is'} tied to an earlier split "
        f"({', '.join(f'{count:,} × {kind}' for kind, count in kinds)}), "
        "so scores will be too good."
    )


def remedy(spec: Spec, source: str, ours: Dataset | None) -> str:
    """The build that reads the source as the audit did, into a new folder beside it."""
    folder = posixpath.dirname(ours.path) if ours else source
    folder = posixpath.dirname(folder) if storage.stat(folder) else folder
    words = ["shardline", "build", spec.data.source, f"{folder}-mended", *_options(spec)]
    if ours and ours.manifest.folds:
        words.append(f"--folds={ours.manifest.folds}")
    return shlex.join(words)


def _options(spec: Spec) -> Iterator[str]:
    for setting in settings.by_keyword(["data", "split"]).values():
        value: Any = functools.reduce(getattr, setting.place, spec)
        if value == setting.field.get_default(call_default_factory=True):
            continue
        if isinstance(value, bool):
            yield f"--{'' if value else 'no-'}{setting.flag}"
        elif isinstance(value, list):
            yield from (f"--{setting.flag}={one}" for one in value)
        elif isinstance(value, dict):
            yield from (f"--{setting.flag}={old}={new}" for old, new in value.items())
        else:
            yield f"--{setting.flag}={value}"
