"""Whether a cluster's workers can run our jobs, and will write the same bytes as we would."""

import importlib.metadata
import json
import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from shardline import __version__
from shardline.beam_jobs.execution import work_units
from shardline.errors import InputError
from shardline.progress import log

# Another version of these may decode, resize or encode an image a little differently.
_IMAGING = ("av", "numpy", "opencv-python-headless", "pillow", "simplejpeg")
_REMEDY = "Install there what this machine has, or use the Dockerfile's `beam-worker` image."


def describe() -> pa.Table:
    """The unit of work that tells what a worker has. It fails if a library is missing."""
    work_units.warm_up()
    installed = {str(one.name).lower(): one.version for one in importlib.metadata.distributions()}
    imaging = {name: installed.get(name) for name in _IMAGING}
    return pa.Table.from_pylist([{"Shardline": __version__} | imaging])


def compare(theirs: Mapping[str, str | None]) -> None:
    """Refuses workers that cannot run our jobs, and warns of those that may give other bytes."""
    from shardline.beam_jobs.execution import probe

    needed = probe.versions()
    ours = describe().to_pylist()[0] | needed
    differences = {
        name: f"{name} {version} instead of {ours[name]}" if version else f"no {name}"
        for name, version in theirs.items()
        if version != ours[name]
    }
    if fatal := [text for name, text in differences.items() if name in needed]:
        raise InputError(f"The workers have {' and '.join(fatal)}. {_REMEDY}")
    if differences:
        others = " and ".join(differences.values())
        log.warning("The workers have %s, so the shards may differ from a local build's.", others)


def compare_dask(client: Any) -> None:
    """Asks every worker in a way that needs no pickle, which another Python could not load."""
    for worker in client.get_versions(packages=["apache_beam"])["workers"].values():
        python, beam = worker["packages"]["python"], worker["packages"].get("apache_beam")
        compare({"Python": ".".join(python.split(".")[:2]), "Beam": beam})


def explain(failure: str) -> None:
    """Raises a plain error if a runner's message shows that the workers are not set up for us."""
    if found := re.search(r'Worker versions: (\{".*?\})', failure):
        compare(json.loads(found[1]))
    if found := re.search(r"No module named '([\w.]+)'", failure):
        raise InputError(f"The workers have no module {found[1]}. {_REMEDY}")
    if found := re.search(r"shardline\.errors\.\w+: (.+?)( \[while running.*)?$", failure, re.M):
        raise InputError(f"On the workers: {found[1]}")
