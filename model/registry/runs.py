"""The folder that `shardline run` writes: its runs, and which of them is current.

    DIR/dataset/
    DIR/runs/0001-<key>/     model/, metrics.json, report.html, errors.csv, run.json
    DIR/current              a link to one run; model, metrics.json and report.html lead through it,
                             as do errors.csv or the folds' folders, to which the report links

A bucket has no links, so there these are copies and `current` is a file with the run's name.
Copying or zipping a folder can turn links into copies or lose them, so DIR/runs/current.txt has the
name too, and the next run or rollback puts the links back.
"""

import contextlib
import datetime
import filecmp
import os
import re
import tempfile
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from shardline import dataset
from shardline.dataset.manifest import Frozen
from shardline.errors import InputError, suggest
from shardline.model.serving import card as cards
from shardline.progress import log
from shardline.runtime import ownership, storage

_RESULTS = ("model", "metrics.json", "report.html")
# What the report links to, which must lie beside it wherever it is opened.
_LINKED_FROM_REPORT = re.compile(r"errors\.csv|fold\d+")
_NAME = re.compile(r"(\d{4,})-([0-9a-f]{12})")


class Run(Frozen):
    """What run.json holds."""

    name: str
    time: str
    version: str
    settings: dict[str, Any]
    outcome: str
    reason: str
    gate: dict[str, Any] | None
    val: dict[str, Any]
    current_val: dict[str, Any] | None
    """The then current model's figures on the same examples."""
    metrics: dict[str, Any]
    drift: dict[str, float]
    profile: dict[str, dict[str, float]]
    """Of the dataset, kept here so that drift can be measured after its version is pruned."""


class Runs:
    def __init__(self, root: str) -> None:
        self.root = storage.absolute(root)

    @contextlib.contextmanager
    def exclusively(self) -> Iterator[None]:
        """Holds the folder for one run at a time, and mends links that a copy has lost."""
        with ownership.locked(f"{self.root}/.lock", f"Another run is using {self.root}"):
            if not storage.is_remote(self.root) and (name := self.current()):
                self.make_current(name)
            yield

    def check_ours(self) -> None:
        """Refuses a folder in which a run would replace something that it did not make."""
        present = set(storage.names(self.root))
        taken = present & {*_RESULTS, "current"} if not self._names() else set()
        if storage.stat(self.root) or taken or dataset.versions(self.root):
            held = f"already has {min(taken)}" if taken else "is a file or a dataset"
            raise InputError(f"{self.root} {held}. Choose another folder for the run.")

    def folder(self, name: str) -> str:
        return f"{self.root}/runs/{name}"

    def name_for(self, key: str) -> str:
        """The run that trains what `key` stands for: an earlier one, else the next."""
        names = self._names()
        number = int(names[-1].partition("-")[0]) + 1 if names else 1
        return next((name for name in names if name.endswith(key[:12])), f"{number:04d}-{key[:12]}")

    def read(self, name: str) -> Run | None:
        try:
            return Run.model_validate_json(storage.read(f"{self.folder(name)}/run.json"))
        except (FileNotFoundError, ValidationError):
            return None

    def record(self, name: str, **fields: Any) -> Run:
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        run = Run(name=name, time=now, **fields)
        storage.write(f"{self.folder(name)}/run.json", run.model_dump_json(indent=1))
        return run

    def finished(self) -> list[Run]:
        """Oldest first."""
        return [run for name in self._names() if (run := self.read(name))]

    def find(self, wanted: str) -> Run:
        """A run by its name or its number."""
        runs = self.finished()
        for run in runs:
            if wanted == run.name or wanted.lstrip("0") == run.name.partition("-")[0].lstrip("0"):
                return run
        hint = suggest(wanted, [run.name for run in runs])
        raise InputError(f'{self.root} has no run "{wanted}". {hint}')

    def current(self) -> str | None:
        pointer = f"{self.root}/current"
        if storage.is_remote(self.root):
            return storage.read(pointer).decode() if storage.stat(pointer) else None
        if os.path.islink(pointer):
            return os.path.basename(os.readlink(pointer)) if os.path.isdir(pointer) else None
        for note in filter(storage.stat, (f"{self.root}/runs/current.txt", pointer)):
            name = os.path.basename(storage.read(note, 0, 256).decode(errors="replace"))
            if name in self._names():
                return name
        # Release 0.2.0 wrote no current.txt, so look for the run whose report was copied.
        runs = self.finished()
        for run in runs:
            if _is_copy(f"{self.root}/report.html", f"{self.folder(run.name)}/report.html"):
                return run.name
        promoted = [run for run in reversed(runs) if run.outcome == "promoted"]
        return max(promoted, key=lambda run: run.time).name if promoted else None

    def current_model(self) -> str | None:
        return f"{self.folder(name)}/model" if (name := self.current()) else None

    def make_current(self, name: str) -> None:
        """Locally, one rename switches the model, its metrics and its report together."""
        folder = self.folder(name)
        results = [*_RESULTS, *filter(_LINKED_FROM_REPORT.fullmatch, storage.names(folder))]
        if storage.is_remote(self.root):
            for file in storage.walk(folder):
                if (inner := file.path[len(folder) + 1 :]).partition("/")[0] in results:
                    storage.share(file.path, f"{self.root}/{inner}")
            storage.write(f"{self.root}/current", name)
            return
        storage.write(f"{self.root}/runs/current.txt", name)
        links = {result: f"current/{result}" for result in results}
        for link, target in {"current": f"runs/{name}", **links}.items():
            self._clear(path := f"{self.root}/{link}", target)
            storage.remove(temporary := f"{self.root}/.{link}.tmp")
            os.symlink(target, temporary)
            os.replace(temporary, path)
        for stale in filter(_LINKED_FROM_REPORT.fullmatch, set(os.listdir(self.root)) - set(links)):
            path = f"{self.root}/{stale}"
            if os.path.islink(path) and os.readlink(path) == f"current/{stale}":
                os.remove(path)
        storage.sync_folder(self.root)

    def roll_back(self, wanted: str | None) -> Run:
        """Makes the named run current; by default, the promoted one before the current one."""
        with self.exclusively():
            current = _order(self.current() or "")
            promoted = (run for run in self.finished() if run.outcome == "promoted")
            earlier = [run for run in promoted if _order(run.name) < current]
            if not wanted and not earlier:
                raise InputError(
                    f"{self.root} has no earlier promoted run. Name one from `shardline runs`."
                )
            run = self.find(wanted) if wanted else earlier[-1]
            if not all(map(cards.is_whole, cards.model_files(self.folder(run.name)))):
                raise InputError(f"The model of run {run.name} is damaged. Choose another.")
            self.make_current(run.name)
        return run

    def _clear(self, path: str, target: str) -> None:
        """Removes the file or folder that stands where a link was before the folder was copied.

        Files added to it are moved to the link's target. If any differs, it is set aside instead.
        """
        if os.path.islink(path) or not os.path.exists(path):
            return
        original = f"{self.root}/{target}"
        for file in storage.walk(path):
            if file.stamp >= 0 and not os.path.lexists(twin := original + file.path[len(path) :]):
                storage.share(file.path, twin)
        is_link_as_text = os.path.isfile(path) and storage.read(path, 0, 256) == target.encode()
        if is_link_as_text or _is_copy(path, original):
            storage.remove(path)
            return
        aside = tempfile.mkdtemp(prefix="set-aside-", dir=self.root)
        os.rename(path, f"{aside}/{os.path.basename(path)}")
        log.warning("%s differs from the current run's, so it was moved into %s.", path, aside)

    def _names(self) -> list[str]:
        names = filter(_NAME.fullmatch, storage.names(f"{self.root}/runs"))
        return sorted(names, key=_order)


def decision(name: str, outcome: str, reason: str) -> str:
    """What became of a run, in a sentence."""
    said = {"promoted": "was promoted", "kept": "was not promoted", "failed": "failed the gate"}
    return f"Run {name} {said[outcome]}: {reason}"


def find_model(path: str) -> str:
    """`path`, or where it should lead if it goes through a link that a run folder has lost."""
    path = storage.absolute(path)
    parts = re.fullmatch(r"(.*?)(?:/current)?(?:/model((?:/fold\d+)?(?:/model\.keras)?))?", path)
    if not parts or storage.is_remote(path):
        return path
    runs, inner = Runs(parts[1] or "/"), parts[2] or ""
    if cards.files_in(path) or cards.files_in(f"{runs.root}/model") or not (name := runs.current()):
        return path
    return f"{runs.folder(name)}/model{inner}"


def _order(name: str) -> tuple[int, str]:
    """Sorts runs by their numbers, which can outgrow four digits."""
    return len(name), name


def _is_copy(path: str, original: str) -> bool:
    """Whether the file at `path`, or each file below it, is in `original` too."""
    files = [file.path for file in storage.walk(path)] if os.path.isdir(path) else [path]
    try:
        return all(filecmp.cmp(file, original + file[len(path) :], shallow=False) for file in files)
    except OSError:
        return False
