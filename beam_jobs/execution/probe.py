"""A DoFn that any worker can load, whatever its Python and Beam, with or without Shardline.

When a worker cannot load a DoFn, Flink and Spark wait three minutes and then report only a timeout.
This one travels as the text of this file, so it may import nothing of ours at the top.
"""

import importlib.util
import json
import pickle
import sys
from typing import Any

import apache_beam as beam


def versions() -> dict[str, Any]:
    """Of all that must be the same on both sides for a pickled job to load."""
    ours = importlib.util.find_spec("shardline") and importlib.import_module("shardline")
    return {
        "Python": "{}.{}".format(*sys.version_info),
        "Beam": beam.__version__,
        "Shardline": getattr(ours, "__version__", None),
    }


class Probe(beam.DoFn):
    """Makes a pickled call if the worker has the versions wanted, else fails with those it has."""

    def __init__(self, source: str, wanted: dict[str, Any], call: bytes) -> None:
        self._source, self._wanted, self._call = source, wanted, call

    def __reduce__(self) -> tuple[Any, ...]:
        given = {"given": (self._source, self._wanted, self._call)}
        return eval, ("exec(given[0], globals()) or Probe(*given)", given)

    def process(self, impulse: bytes) -> None:
        if versions() != self._wanted:
            raise RuntimeError(f"Worker versions: {json.dumps(versions())}")
        pickle.loads(self._call)()
