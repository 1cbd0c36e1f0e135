"""The audit from end to end: index, find copies, trace the leaks, report."""

import posixpath
from typing import Any

from shardline import dataset
from shardline.beam_jobs import sources
from shardline.beam_jobs.audit import page as audit_page
from shardline.beam_jobs.audit import summary, tracing, verdict
from shardline.beam_jobs.copies import search
from shardline.beam_jobs.execution.executor import Executor
from shardline.beam_jobs.indexing import folder_identities
from shardline.beam_jobs.indexing.job import index_source
from shardline.beam_jobs.versions import workspace
from shardline.config.spec import Spec
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.reports import pages
from shardline.runtime import ownership, storage

_CSV_HEADER = ("name", "split", "tied_to", "kind")


def audit(spec: Spec, page: str | None = None) -> dict[str, Any]:
    """The content of `audit --json`. With `page`, also writes that, and a CSV beside it."""
    source = sources.location(spec.data)
    if source is None:
        raise InputError("dots has no split until it is built. Audit the dataset instead.")
    if page:
        ownership.check_outside(page := storage.absolute(page), source)
    ours = dataset.find_dataset(source)
    with workspace.temporary() as space, Executor(spec.runner, space.work) as executor:
        listed = sources.read(spec.data, spec.split, space.work)
        index = index_source(
            spec, listed, space, executor, ours, keep_repeats=True, keep_unmatched=True
        )
        if not index.examples:
            raise InputError(
                f"{source} has no examples that can be read. "
                f"{' '.join(rejects.summary(index.findings))} {rejects.samples(index.findings)}"
            )
        # Generated scenes can look alike by chance, and join nothing.
        copies = search.NONE
        if not (ours and ours.manifest.generated):
            copies = search.find(
                index, space, executor, near=spec.split.copies == "near", every=True
            )
        notes = list(index.listing.notes)
        if not (ours or spec.split.identity) and (guess := folder_identities.guess(index)):
            index, notes = guess.applied_to(index), [*notes, guess.note]
        found = tracing.trace(index, copies)
        facts = summary.of(index, found, notes)
        result = {
            "source": source,
            "format": index.layout.format,
            "verdict": verdict.sentence(facts),
            "remedy": verdict.remedy(spec, source, ours) if facts["leaks"] else None,
            **facts,
            "page": page,
            "csv": page and f"{posixpath.splitext(page)[0]}-leaks.csv",
        }
        if page:
            rows = ([leak[name] for name in _CSV_HEADER] for leak in facts["leaks"])
            storage.write(result["csv"], pages.spreadsheet(_CSV_HEADER, rows))
            storage.write(page, audit_page.render(index, found, result))
    return result
