"""A list that is too large for memory."""

import array
import pickle
import tempfile
import weakref
from collections.abc import Sequence
from typing import Any, TypeVar

T = TypeVar("T")


class Spilled(Sequence[T]):
    """Items pickled in a temporary file. Each takes 8 bytes of memory, whatever it holds."""

    def __init__(self) -> None:
        self._file, self._ends = tempfile.TemporaryFile(), array.array("q", [0])  # noqa: SIM115
        self._is_at_end = True
        weakref.finalize(self, self._file.close)

    def append(self, item: T) -> int:
        """Returns the item's place."""
        if not self._is_at_end:  # Only then, as seeking empties the file's buffer.
            self._file.seek(self._ends[-1])
            self._is_at_end = True
        self._ends.append(self._ends[-1] + self._file.write(pickle.dumps(item)))
        return len(self._ends) - 2

    def pickled(self, place: int) -> bytes:
        self._is_at_end = False
        self._file.seek(start := self._ends[place])
        return self._file.read(self._ends[place + 1] - start)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, place: Any) -> Any:
        chosen = range(len(self))[place]
        if isinstance(chosen, range):
            return [self[one] for one in chosen]
        return pickle.loads(self.pickled(chosen))

    def only(self, places: Any) -> Sequence[T]:
        """The items at an array of places, each of which is read when it is asked for."""
        return _Chosen(self, places)


class _Chosen(Sequence[T]):
    def __init__(self, items: Sequence[T], places: Any) -> None:
        self._items, self._places = items, places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, place: Any) -> Any:
        return self._items[self._places[place]]
