"""`audit --labels`: the suspects as a list, as a page and as a corrections file."""

import itertools
import posixpath
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from shardline.beam_jobs import build, sources
from shardline.config.spec import Spec, Split
from shardline.dataset import Dataset, find_dataset
from shardline.errors import plural
from shardline.fileformats import corrections, record_keys
from shardline.fileformats.corrections import Change, Correction
from shardline.imaging import drawing
from shardline.model import api as models
from shardline.model.label_audit.suspect import Suspect
from shardline.reports import pages
from shardline.runtime import ownership, storage

Row = dict[str, Any]
Ranked = Sequence[tuple[int, Suspect]]

_MOST_SHOWN, _MOST_COLUMNS_SHOWN = 120, 12


def beside(page: str, ending: str) -> str:
    """The path of a file that goes with the page."""
    return f"{posixpath.splitext(page)[0]}.{ending}"


def audit(spec: Spec, page: str | None) -> dict[str, Any]:
    """What `--labels` adds to `audit --json`. With `page`, also writes the page and the file."""
    source = sources.location(spec.data)
    if page and source:
        ownership.check_outside(page, source)
    with tempfile.TemporaryDirectory(prefix="shardline-") as work:
        dataset = _as_dataset(spec, source, f"{work}/dataset")
        judged = models.judge_labels(dataset.path, spec, work)
        ranked = sorted(
            ((row, one) for row, one in enumerate(judged) if one), key=lambda pair: -pair[1].score
        )
        names, notes = dataset.index["name"].to_pylist(), []
        if unjudged := [name for name, one in zip(names, judged, strict=True) if not one]:
            notes.append(
                f"Could not judge {plural(len(unjudged), 'example')}, such as {unjudged[0]}: too "
                "few other identities have the same class."
            )
        doubted, file = [(row, one) for row, one in ranked if one.problem], None
        if page:
            file = _write_corrections(page, corrections.as_csv(_corrections(dataset, doubted)))
            shown = [_shown(dataset, row, one) for row, one in doubted[:_MOST_SHOWN]]
            counts = {"judged": len(ranked), "doubted": len(doubted)}
            values = {"source": source, "file": file, "notes": notes, "suspects": shown, **counts}
            storage.write(page, pages.render("labels.html", **values))
    suspects = [_listed(names[row], one) for row, one in ranked]
    return {"suspect_labels": suspects, "label_notes": notes, "page": page, "corrections": file}


def _as_dataset(spec: Spec, source: str | None, out: str) -> Dataset:
    """A dataset as it is. A source is built, which also joins copies into one identity."""
    is_as_built = spec.split.identity is None and not (spec.data.corrections or spec.data.rename)
    if source and is_as_built and (dataset := find_dataset(source)):
        return dataset
    whole = Split(identity=spec.split.identity, copies=spec.split.copies, shares={"train": 1})
    data = spec.data.model_copy(update={"max_rejected": 1, "trust": True})
    return build.build(spec.model_copy(update={"data": data, "split": whole}), out).dataset


def _listed(name: str, one: Suspect) -> Row:
    return {
        "name": name,
        "label": one.label,
        "suggested": one.suggested,
        "score": round(one.score, 4),
        "problem": one.problem or None,
        "changes": [change._asdict() for change in one.changes],
    }


def _corrections(dataset: Dataset, doubted: Ranked) -> Iterator[Correction]:
    """Where the task has nothing to suggest, the line waits for the user's decision."""
    names, checksums = dataset.index["name"], dataset.index["checksum"]
    for row, one in doubted:
        known_by = corrections.fingerprint(checksums[row].as_py())
        note = f"{one.problem}{f', labelled {one.label}' if one.label else ''}: {one.score:.2f}"
        for change in one.changes or [Change("keep")]:
            yield Correction(names[row].as_py(), change, known_by, note)


def _write_corrections(page: str, text: str) -> str:
    """Never over another file, which the user may have spent hours on."""
    for number in itertools.count(1):
        path = beside(page, f"corrections{f'-{number}' if number > 1 else ''}.csv")
        if not storage.stat(path) or storage.read(path) == text.encode():
            break
    storage.write(path, text)
    return path


def _shown(dataset: Dataset, number: int, one: Suspect) -> Row:
    (row,) = dataset.with_labels(dataset.index.slice(number, 1)).to_pylist()
    manifest = dataset.manifest
    columns = list(manifest.columns)[:_MOST_COLUMNS_SHOWN]
    cells, picture = {name: row[record_keys.FEATURE + name] for name in columns}, None
    if manifest.images:
        marks = [*manifest.asked.marks(row, manifest.classes, drawing.TRUTH), *one.marks]
        picture = drawing.data_uri(drawing.tile(dataset.pixels(row), marks), "jpeg")
    return _listed(row["name"], one) | {
        "picture": picture,
        "cells": cells,
        "marked": bool(one.marks),
    }
