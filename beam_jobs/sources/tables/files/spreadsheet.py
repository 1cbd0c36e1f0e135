"""An .xlsx workbook as the text table that a spreadsheet program would save."""

import csv
import io
import warnings
import zipfile
import zlib
from xml.etree.ElementTree import ParseError

from shardline.errors import InputError
from shardline.runtime import storage
from shardline.runtime.storage import File

MAX_UNPACKED_BYTES = 1 << 30
MAX_CELLS = 50_000_000
_DAMAGE = (zipfile.BadZipFile, zlib.error, ParseError, LookupError, ValueError, TypeError, OSError)


def as_text(name: str, file: File) -> bytes:
    """Its longest sheet, with tabs between the cells. A formula gives its last value."""
    try:
        sheets = _sheets(name, io.BytesIO(storage.read(file.path)))
    except _DAMAGE as error:
        raise InputError(
            f"{name}: not a workbook that can be read ({error}). Save it as CSV."
        ) from None
    longest = max(sheets, key=lambda title: len(sheets[title]), default="")
    rows = sheets.get(longest, [])
    for title, other in sheets.items():
        if title != longest and len(other) > 1 and any(other[0]) and other[0] == rows[0]:
            raise InputError(
                f'{name}: the sheets "{longest}" and "{title}" both hold examples. Save each as a '
                "CSV file, such as train.csv and test.csv."
            )
    width, text = max(map(len, rows), default=0), io.StringIO()
    _check_size(name, width * len(rows))
    padded = (row + [""] * (width - len(row)) for row in rows)
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(padded)
    return text.getvalue().encode()


def _sheets(name: str, content: io.BytesIO) -> dict[str, list[list[str]]]:
    import openpyxl  # It takes long to import, and few sources need it.

    if sum(part.file_size for part in zipfile.ZipFile(content).infolist()) > MAX_UNPACKED_BYTES:
        raise InputError(f"{name} unpacks to over {MAX_UNPACKED_BYTES >> 30} GB. Save it as CSV.")
    sheets, count = dict[str, list[list[str]]](), 0
    with warnings.catch_warnings(action="ignore"):  # They are about styles.
        book = openpyxl.load_workbook(content, read_only=True, data_only=True, keep_links=False)
        for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # Some writers misstate them.
            rows = sheets[sheet.title] = []
            for cells in sheet.iter_rows(values_only=True):
                _check_size(name, count := count + len(cells) + 1)
                rows.append(["" if cell is None else str(cell) for cell in cells])
            while rows and not any(rows[-1]):
                rows.pop()
    return sheets


def _check_size(name: str, cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"{name} has more than {MAX_CELLS:,} cells. Save it as CSV.")
