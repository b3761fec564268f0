"""The one reader of the tables that users hand in, and the one writer of those they get."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from tksg.atomic_files import replacing
from tksg.errors import TksgError

MAX_BYTES = 1 << 30
DELIMITERS = ",;\t|"
ID_COLUMNS = ("id", "uid", "study_id", "study", "image index")  # ours, Kaggle's, MIMIC-CXR's, a manifest's, NIH's
TITLE_LINES = 50  # how far down the header may be

# Where a spreadsheet could begin a formula. One that splits lines at semicolons begins a cell after each of them.
_CELL_START = r"(^|[;\t\r\n])"
_FORMULA = r"(?=['\s]*[=+\-@])"
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def read_table(path: Path, required: Sequence[str]) -> list[dict[str, str]]:
    """The rows of a CSV file as text, keyed by lower-case column name.

    The header is the first line that names every required column, whichever delimiter it uses. Title lines above it,
    blank rows, a Markdown fence, repeats of the header and white space around a cell are left out.
    """
    lines = _lines(path)
    start, delimiter, header = _header(path, lines, required)
    if repeated := sorted({name for name in header if name and header.count(name) > 1}):
        raise TksgError(f"{path} has more than one column named {', '.join(repeated)}. Keep one of each.")
    width = max(i for i, name in enumerate(header) if name) + 1
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = []
    line = start + 2  # where the next row begins
    try:
        for cells in reader:
            cells = [re.sub(f"{_CELL_START}'{_FORMULA}", r"\1", cell).strip() for cell in cells]
            if any(cells[width:]):
                raise csv.Error(f"more cells than the header's {width}")
            if "".join(cells) not in ("", "```") and _names(cells[:width]) != header[:width]:
                cells += [""] * (width - len(cells))
                rows.append({name: cell for name, cell in zip(header, cells, strict=False) if name})
            line = start + 2 + reader.line_num
    except csv.Error as error:
        raise TksgError(
            f"{path}, line {line}: {error}. Put a cell that holds {delimiter!r} or a quotation mark in quotation "
            "marks, and double those inside it."
        ) from error
    return rows


def columns(path: Path) -> set[str]:
    """The names in the first line that has one of ID_COLUMNS: enough to tell one kind of table from another."""
    lines = _lines(path, TITLE_LINES)
    headers = (set(_names(next(csv.reader([line[:100_000]], delimiter=mark)))) for line in lines for mark in DELIMITERS)
    return next((names for names in headers if not names.isdisjoint(ID_COLUMNS)), set())


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """A CSV file in which no cell is a formula. None is an empty cell; `read_table` gives the same text back."""
    content = io.BytesIO()
    with io.TextIOWrapper(content, "utf-8", "backslashreplace", newline="") as text:
        writer = csv.writer(text)
        writer.writerow(header)
        writer.writerows(map(_inert, row) for row in rows)
        text.flush()
        table = content.getvalue()
    with replacing(path) as file:  # Excel needs the byte-order mark for anything beyond ASCII
        file.writelines((b"" if table.isascii() else codecs.BOM_UTF8, table))


def _inert(cell: object) -> object:
    if not isinstance(cell, str) or _NUMBER.fullmatch(cell):
        return cell
    return re.sub(_CELL_START + _FORMULA, r"\1'", cell)


def _lines(path: Path, count: int | None = None) -> list[str]:
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig", newline="") as file:
            if count:
                return [file.readline(100_000) for _ in range(count)]
            lines: list[str] = file.readlines(MAX_BYTES) if path.stat().st_size <= MAX_BYTES else []
            if file.read(1):
                raise TksgError(f"{path} is larger than the {MAX_BYTES >> 30} GiB that a table may be. Split it.")
            return lines
    except UnicodeDecodeError as error:
        raise TksgError(f"{path} is not text in the UTF-8 encoding. Save it as 'CSV UTF-8'.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise TksgError(f"{path} cannot be read: {getattr(error, 'strerror', None) or 'it is damaged'}.") from error


def _header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The header's line, its delimiter and its names."""
    candidates = [
        (number, delimiter, _names(next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))))
        for number, line in enumerate(lines[:TITLE_LINES])
        for delimiter in DELIMITERS
    ]
    candidates.sort(key=lambda c: (len(set(required) - set(c[2])), not any(c[2]), c[0], -len(c[2])))
    if not candidates or not any(candidates[0][2]):
        raise TksgError(f"{path} is empty. It needs a header with the columns {', '.join(required)}.")
    if missing := [name for name in required if name not in candidates[0][2]]:
        raise TksgError(
            f"{path} has no column {', '.join(missing)}. It needs a header with the columns {', '.join(required)}, "
            "separated by commas, semicolons or tabs."
        )
    return candidates[0]


def _names(cells: Iterable[str]) -> list[str]:
    return [" ".join(cell.lstrip("\ufeff").lower().split()) for cell in cells]
