"""A copy of a user's sequence for the workers.

If each worker made the sequence again, an unseeded shuffle would give each its own order, and some
examples would be read twice and others never.
"""

import functools
import io
import mmap
import os
import pickle
import sys
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np

from shardline.runtime import storage, usercode

MAX_BYTES = 1 << 30


def save(items: Any, reference: str, path: str) -> bool:
    """Stores the sequence with the variables that its code uses. False if that cannot be done."""
    modules = _users_modules(os.path.dirname(usercode.file_of(reference)))
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(stream := _Bounded(), {module.__name__ for module in modules}).dump(items)
        pickle.loads(stream.getbuffer())
    except Exception:  # Users' objects refuse to be pickled with errors of every type.
        return False
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    storage.write(path, stream.getvalue(), durable=False)
    return True


@functools.lru_cache(maxsize=1)
def load(reference: str, path: str) -> Any:
    usercode.load(reference)  # Importing the file may set up libraries, such as image plugins.
    return pickle.loads(storage.read(path))


def _users_modules(folder: str) -> list[ModuleType]:
    """The source's file, and the modules and packages beside it that have been imported."""

    def is_users(name: str, module: ModuleType) -> bool:
        top, file = name.partition(".")[0], vars(module).get("__file__") or ""
        beside = file.startswith((f"{folder}/{top}.py", f"{folder}/{top}/"))
        own = name.startswith("shardline_user_") and os.path.dirname(file) == folder
        return module.__name__ == name and (own or (beside and top != "shardline"))

    modules = list(sys.modules.items())
    return [m for name, m in modules if type(m) is ModuleType and is_users(name, m)]


class _Bounded(io.BytesIO):
    def write(self, content: Any) -> int:
        if self.tell() + memoryview(content).nbytes > MAX_BYTES:
            raise pickle.PicklingError("too large to give each worker a copy")
        return super().write(content)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO, modules: set[str]) -> None:
        super().__init__(stream)
        self._modules = modules

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.memmap) and isinstance(value.base, mmap.mmap) and value.mode != "c":
            order = "C" if value.flags.c_contiguous else "F"
            return np.memmap, (value.filename, value.dtype, "c", value.offset, value.shape, order)
        if isinstance(value, np.ndarray) and value.nbytes > MAX_BYTES:
            raise pickle.PicklingError("too large to give each worker a copy")
        if hasattr(type(value), "cache_info") and value.__module__ in self._modules:
            raise pickle.PicklingError("a cached function would be called again in each worker")
        return super().reducer_override(value)
