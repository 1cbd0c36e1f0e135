"""What a source lists, without a build. Its images are not opened, and count as 40 by 32."""

import io
import tarfile
import tempfile

from support import put

from shardline.beam_jobs import sources
from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources.interface import Example
from shardline.config.spec import Data, Split
from shardline.fileformats.rejects import Finding


def write(root, files):
    for name, content in files.items():
        put(root / name, content)
    return root


def tar_of(files):
    with tarfile.open(None, "w", stream := io.BytesIO()) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def items_in(source, **settings):
    with tempfile.TemporaryDirectory() as work:
        listing = sources.read(Data(source=str(source), **settings), Split(), work).listing
        spool = Spool(f"{work}/spool")
        return [*listing.findings, *(item for read in listing.readers for item in read(spool))]


def found_in(source, **settings):
    return [item for item in items_in(source, **settings) if isinstance(item, Finding)]


def listed(source, splits=False, **settings):
    """For each example's name, its class or its boxes as (class, xmin, ymin, xmax, ymax)."""
    examples = [item for item in items_in(source, **settings) if isinstance(item, Example)]
    return {e.name: (e.split, _labels(e)) if splits else _labels(e) for e in examples}


def _labels(example):
    if example.boxes is None:
        return example.label if example.tags is None else example.tags
    across, down = (40, 32) if example.relative else (1, 1)
    return [
        (
            box.label,
            *(
                round(v, 2)
                for v in (box.xmin * across, box.ymin * down, box.xmax * across, box.ymax * down)
            ),
            *(["crowd"] if box.crowd else []),
        )
        for box in example.boxes
    ]
