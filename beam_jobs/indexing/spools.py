"""Where readers spool what they make, such as frames and masks.

The spool of a lasting listing stays for the next build, as the rows that refer to it do.
"""

import pyarrow as pa

from shardline.beam_jobs.sources.interface import Listing
from shardline.beam_jobs.versions.workspace import Workspace
from shardline.runtime import hashing, storage

_FILES = pa.schema({"path": pa.string(), "size": pa.int64()})


def prepared(source: Listing, workspace: Workspace) -> str:
    """The folder to spool to. If a kept file is lost, everything will be listed afresh."""
    if not source.lasting:
        return f"{workspace.work}/spool"
    noted = workspace.recall("spooled", _FILES).to_pylist()
    sizes = {file.path: file.size for file in storage.walk(_kept(workspace))} if noted else {}
    if any(sizes.get(file["path"]) != file["size"] for file in noted):
        storage.remove(workspace.listed)
    return _kept(workspace)


def tidy(source: Listing, workspace: Workspace) -> None:
    """Once the source is listed: removes the files of readers that are gone, and notes the rest."""
    if not (files := storage.walk(folder := _kept(workspace))):
        return
    wanted = {f"{folder}/{hashing.of_bytes(reader):016x}" for reader in source.pickled}
    if not source.lasting:
        storage.remove(workspace.listed)
    kept = []
    for file in files:
        if source.lasting and file.path.rpartition("-")[0] in wanted:
            kept.append(file._asdict())
        else:
            storage.remove(file.path)
    workspace.remember("spooled", pa.Table.from_pylist(kept, _FILES))


def _kept(workspace: Workspace) -> str:
    return f"{workspace.listed}-spool"
