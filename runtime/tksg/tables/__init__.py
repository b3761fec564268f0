"""The one reader of the tables that users hand in, and the one writer of those they get."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tksg.atomic_files import replacing
from tksg.errors import TksgError
from tksg.tables import workbooks
from tksg.tables.names import USUAL_NAMES, Needed, find_columns

__all__ = ["ID_COLUMNS", "USUAL_NAMES", "Table", "columns", "read_named", "read_table", "write_table"]

MAX_BYTES = 1 << 30
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # Excel's "CSV UTF-8", "Unicode Text" and "CSV"
DELIMITERS = ",;\t|"
ID_COLUMNS = ("id", "uid", "study_id", "study", "image index")  # ours, Kaggle's, MIMIC-CXR's, a manifest's, NIH's
TITLE_LINES = 50  # how far down the header may be

# Where a spreadsheet could begin a formula. One that splits lines at semicolons begins a cell after each of them.
_CELL_START = r"(^|[;\t\r\n])"
_FORMULA = r"(?=['\s]*[=+\-@])"
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


@dataclass(frozen=True)
class Table:
    rows: list[dict[str, str]]  # keyed by each column's name in lower case, and by our name for it
    used: dict[str, str]  # our name -> the column's, as it is typed
    lines: list[int]  # where each row begins

    @property
    def summary(self) -> str:
        names = (typed if typed.lower() == name else f"{typed} (as {name})" for name, typed in self.used.items())
        return f"Columns used: {', '.join(names)}."


@dataclass(frozen=True)
class _Header:
    """A line that may be a sheet's header."""

    line: int
    delimiter: str
    cells: list[str]

    @property
    def names(self) -> list[str]:
        return _names(self.cells)


@dataclass(frozen=True)
class _Text:
    """A CSV file."""

    path: Path
    lines: list[str]

    def headers(self) -> Iterator[_Header]:
        for number, line in enumerate(self.lines[:TITLE_LINES], 1):
            for mark in DELIMITERS:
                yield _Header(number, mark, next(csv.reader([line[:100_000]], delimiter=mark, skipinitialspace=True)))

    def rows(self, header: _Header) -> Iterator[tuple[int, list[str]]]:
        width = max(i for i, name in enumerate(header.names) if name) + 1
        reader = csv.reader(self.lines[header.line :], delimiter=header.delimiter, skipinitialspace=True, strict=True)
        line = header.line + 1  # where the next row begins
        try:
            for cells in reader:
                if "".join(cells[width:]).strip():
                    raise csv.Error(f"more cells than the header's {width}")
                yield line, [_as_typed(cell) for cell in cells]
                line = header.line + 1 + reader.line_num
        except csv.Error as error:
            raise TksgError(
                f"{self.path}, line {line}: {error}. Put a cell that holds {header.delimiter!r} or a quotation mark in "
                "quotation marks, and double those inside it."
            ) from error


@dataclass(frozen=True)
class _Sheet:
    """One sheet of a workbook."""

    cells: list[list[str]]

    def headers(self) -> Iterator[_Header]:
        return (_Header(number, "", cells) for number, cells in enumerate(self.cells[:TITLE_LINES], 1))

    def rows(self, header: _Header) -> Iterator[tuple[int, list[str]]]:
        return enumerate(self.cells[header.line :], header.line + 1)


def read_table(path: Path, required: Sequence[str]) -> list[dict[str, str]]:
    return read_named(path, required).rows


def read_named(path: Path, required: Sequence[Needed], optional: Sequence[str] = ()) -> Table:
    """The rows of a CSV or Excel file as text. A column is found by our name for it or by one of its USUAL_NAMES.

    The header is the first line that names every required column, whichever delimiter it uses. Title lines above it,
    blank rows, a Markdown fence, repeats of the header and white space around a cell are left out. Of a workbook,
    every sheet that has such a header is read.
    """
    needs = [(need,) if isinstance(need, str) else need for need in required]
    wanted = [*(name for need in needs for name in need), *optional]

    def missing(header: _Header) -> list[str]:
        found = find_columns(header.names, wanted)
        return [" or ".join(need) for need in needs if found.keys().isdisjoint(need)]

    def rank(header: _Header) -> tuple[int, ...]:
        return len(missing(header)), not any(header.names), header.line, -len(header.cells)

    headed = [(sheet, min(sheet.headers(), key=rank, default=_Header(0, "", []))) for sheet in _sheets(path)]
    best = min((header for _, header in headed), key=rank, default=_Header(0, "", []))
    advice = f"It needs a header with the columns {', '.join(map(' or '.join, needs))}"
    if not any(best.names):
        raise TksgError(f"{path} is empty. {advice}.")
    if lacking := missing(best):
        separators = ", separated by commas, semicolons or tabs" if best.delimiter else ""
        raise TksgError(f"{path} has no column {', '.join(lacking)}. {advice}{separators}.")

    table = Table([], {}, [])
    for sheet, header in headed:
        if any(names := header.names) and not missing(header):
            if repeated := sorted({name for name in names if name and names.count(name) > 1}):
                raise TksgError(f"{path} has more than one column named {', '.join(repeated)}. Keep one of each.")
            found = find_columns(names, wanted)
            table.used.update({name: " ".join(header.cells[at].lstrip("\ufeff").split()) for name, at in found.items()})
            places = {name: at for at, name in enumerate(names) if name} | found
            for line, cells in sheet.rows(header):
                row = {name: cells[at].strip() if at < len(cells) else "" for name, at in places.items()}
                if any(row.values()) and "".join(cells).strip() != "```" and not _repeats(cells, names):
                    table.rows.append(row)
                    table.lines.append(line)
    return table


def columns(path: Path) -> set[str]:
    """The names in the first line that has an id column, with ours for them: enough to tell the kind of table."""
    for sheet in _sheets(path, TITLE_LINES):
        for header in sheet.headers():
            names = {*header.names, *find_columns(header.names, USUAL_NAMES)}
            if len(header.cells) > 1 and not names.isdisjoint(ID_COLUMNS):
                return names
    return set()


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """A CSV file, or a workbook if the name ends in .xlsx, in which no cell is a formula. None is an empty cell.

    `read_table` gives the same text back.
    """
    table = workbooks.workbook(header, rows) if path.suffix.lower() == ".xlsx" else _csv(header, rows)
    with replacing(path) as file:
        file.write(table)


def _csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    content = io.BytesIO()
    with io.TextIOWrapper(content, "utf-8", "backslashreplace", newline="") as text:
        writer = csv.writer(text)
        writer.writerow(header)
        writer.writerows(map(_inert, row) for row in rows)
        text.flush()
        table = content.getvalue()
    return table if table.isascii() else codecs.BOM_UTF8 + table  # Excel needs the mark for anything beyond ASCII


def _inert(cell: object) -> object:
    if not isinstance(cell, str) or _NUMBER.fullmatch(cell):
        return cell
    return re.sub(_CELL_START + _FORMULA, r"\1'", cell)


def _as_typed(cell: str) -> str:
    """Without the guards that keep a spreadsheet from taking text for a formula ('=1) or a number (="007")."""
    if guarded := re.fullmatch(r'="([^"]*)"', cell):
        return guarded[1]
    return re.sub(f"{_CELL_START}'{_FORMULA}", r"\1", cell) if "'" in cell else cell


def _sheets(path: Path, count: int | None = None) -> Sequence[_Text | _Sheet]:
    """With `count`, only so many lines of each."""
    from charset_normalizer import from_bytes

    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            too_large = path.stat().st_size > MAX_BYTES
            content = b"" if too_large else b"".join(file.readlines(MAX_BYTES))
            if too_large or file.read(1) or workbooks.unpacked_size(content) > MAX_BYTES:
                raise TksgError(f"{path} is larger than the {MAX_BYTES >> 30} GiB that a table may be. Split it.")
    except (OSError, EOFError, zlib.error) as error:
        raise TksgError(f"{path} cannot be read: {getattr(error, 'strerror', None) or 'it is damaged'}.") from error
    if content.startswith(workbooks.SIGNATURES):
        return [_Sheet(cells) for cells in workbooks.sheets(path, content, count)]
    decoded = from_bytes(content, cp_isolation=ENCODINGS, threshold=float("inf"), preemptive_behaviour=False).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise TksgError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as 'CSV UTF-8' or as .xlsx.")
    return [_Text(path, list(islice(io.StringIO(text, newline=""), count)))]


def _repeats(cells: list[str], header: list[str]) -> bool:
    return _names(cells[:1]) == header[:1] and list(filter(None, _names(cells))) == list(filter(None, header))


def _names(cells: Iterable[str]) -> list[str]:
    return [" ".join(cell.lstrip("\ufeff").lower().split()) for cell in cells]
