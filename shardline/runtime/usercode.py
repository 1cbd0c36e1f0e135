"""Loading users' code by file path, and showing its failures as theirs."""

import contextlib
import functools
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from shardline.errors import InputError, ShardlineError, suggest


def is_reference(text: str) -> bool:
    """Whether `text` is meant as `file.py:name`."""
    return ".py:" in text or text.endswith(".py")


def file_of(reference: str) -> str:
    return reference if reference.endswith(".py") else reference.rpartition(":")[0]


def load(reference: str) -> Any:
    """The object that `file.py:name` names. The file's neighbours can be imported by it."""
    path, _, name = reference.rpartition(":")
    if not path.endswith(".py"):
        raise InputError(f"{reference}: name the object to use, as file.py:name.")
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such file. Check the path.")
    module = _run(path, os.stat(path).st_mtime_ns)
    if not hasattr(module, name):
        public = [known for known in vars(module) if not known.startswith("_")]
        raise InputError(f'{path} defines no "{name}". {suggest(name, public)}')
    return getattr(module, name)


@functools.cache
def _run(path: str, modified: int) -> ModuleType:
    name = f"shardline_user_{abs(hash((path, modified))):x}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if (folder := os.path.dirname(path)) not in sys.path:
        sys.path.append(folder)
    sys.dont_write_bytecode = True  # A __pycache__ would be a write into the source.
    with blamed(f"Importing {path}"):
        spec.loader.exec_module(module)
    return module


@contextlib.contextmanager
def blamed(action: str) -> Iterator[None]:
    """Turns an exception of users' code into one message, with the line that raised it."""
    try:
        yield
    except ShardlineError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[2:]
        theirs = [f for f in frames if "-packages/" not in f.filename and f.filename[0] != "<"]
        where = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
        raise InputError(f"{action} raised {type(error).__name__}: {error}{where}") from error
