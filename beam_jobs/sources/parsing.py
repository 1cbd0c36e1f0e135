"""Text, numbers and classes as label files give them."""

import contextlib
import json
import math
import re
from collections.abc import Iterator
from typing import Any

from shardline.beam_jobs.sources.interface import LabelError
from shardline.runtime import storage
from shardline.runtime.storage import File

MAX_LABEL_BYTES = 4 << 30


def check_size(file: File, limit: int = MAX_LABEL_BYTES) -> None:
    if file.size > limit:
        raise LabelError(f"larger than {limit >> 20:,} MB. Split it into several files.")


def read_text(file: File, limit: int = MAX_LABEL_BYTES) -> str:
    """A text file in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    check_size(file, limit)
    content = storage.read(file.path)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise LabelError(f"line {line} is not UTF-8 text. Save the file as UTF-8.") from None


@contextlib.contextmanager
def expecting(what: str) -> Iterator[None]:
    """For code that takes parsed JSON or XML at its word: another structure is a `LabelError`."""
    try:
        yield
    except LabelError:
        raise
    except json.JSONDecodeError as error:
        raise LabelError(f"not valid JSON ({error}). Export it again.") from None
    except KeyError as error:
        raise LabelError(f"not {what}: an entry lacks {error}. Export it again.") from None
    except (ValueError, TypeError, AttributeError, IndexError, ArithmeticError, RecursionError):
        raise LabelError(f"not {what}: odd structure. Export it again.") from None


def number(value: Any, what: str) -> float:
    """A coordinate as people write it, with a decimal point or comma."""
    try:
        result = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if math.isfinite(result):
        return result
    fault = "is missing" if value in (None, "") else f'is "{str(value)[:40]}", not a number'
    raise LabelError(f"{what} {fault}. Fix the label or remove the object.")


def declared_size(width: object, height: object) -> tuple[float, float]:
    """The size that labels claim; (0, 0) if it is not a size."""
    try:
        return number(width, "width"), number(height, "height")
    except LabelError:
        return 0, 0


def label_text(value: object) -> str:
    """A class or a name as text. 1, 1.0 and "1,0" are the same.

    "007" keeps its zeros, and so do "1,000" and "1.000", which may be a thousand.
    """
    text = "" if value is None else str(value).replace("\0", "").strip()
    if not text.isascii():  # JSON can spell half a character, which cannot be stored.
        text = text.encode(errors="replace").decode()
    whole = text.endswith("0") and re.fullmatch(r"(-?\d+)[.,]0+", text)
    if not whole or re.fullmatch(r"-?[1-9]\d{0,2}[.,]000", text):
        return text
    return "0" if whole[1] == "-0" else whole[1]


def is_set(flag: object) -> bool:
    """Whether a cell that holds yes or no says yes."""
    return bool(re.fullmatch(r"1([.,]0+)?|true|yes", label_text(flag).lower()))
