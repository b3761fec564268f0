"""Excel's files. Each cell is read as the text that Excel shows, and text is written as text."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, time
from itertools import islice
from pathlib import Path

from tksg.errors import TksgError

XLSX, XLS = SIGNATURES = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
EXACT_BELOW = 1e15  # Excel keeps 15 digits of a number
NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def unpacked_size(content: bytes) -> int:
    try:
        return sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())
    except zipfile.BadZipFile:
        return len(content)


def sheets(path: Path, content: bytes, count: int | None) -> list[list[list[str]]]:
    """The visible sheets, or the first `count` rows of each."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            return [list(islice(rows, count)) for rows in (_xlsx if content.startswith(XLSX) else _xls)(content)]
    except ImportError:
        raise
    except Exception as error:  # the parsers raise all kinds
        raise TksgError(
            f"{path} is damaged, has a password, or is not an Excel workbook. Save it again as .xlsx or as CSV."
        ) from error


def workbook(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Table")
    sheet.freeze_panes = "A2"
    for number, name in enumerate(header, 1):
        sheet.column_dimensions[get_column_letter(number)].width = max(len(name) + 3, 14)

    def cell(value: object) -> object:
        if value is None or isinstance(value, int | float):
            return value
        text = WriteOnlyCell(sheet, NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], str(value)))
        text.data_type, text.number_format = "s", "@"
        return text

    sheet.append(list(map(cell, header)))
    for row in rows:
        sheet.append(list(map(cell, row)))
    book.save(content := io.BytesIO())
    return content.getvalue()


def _xlsx(content: bytes) -> Iterator[Iterator[list[str]]]:
    from openpyxl import load_workbook

    for sheet in load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # exporters often declare a wrong size
            yield ([_shown(cell.value, cell.number_format) for cell in row] for row in sheet.iter_rows())


def _xls(content: bytes) -> Iterator[Iterator[list[str]]]:
    import xlrd

    book = xlrd.open_workbook(file_contents=content, formatting_info=True, logfile=io.StringIO())

    def shown(cell: xlrd.sheet.Cell) -> str:
        value = xlrd.xldate_as_datetime(cell.value, book.datemode) if cell.ctype == xlrd.XL_CELL_DATE else cell.value
        return _shown(value, book.format_map[book.xf_list[cell.xf_index].format_key].format_str)

    for sheet in book.sheets():
        if not sheet.visibility:
            yield (list(map(shown, row)) for row in sheet.get_rows())


def _shown(value: object, number_format: str | None) -> str:
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat(timespec="seconds")
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        digits = len(number_format) if number_format and not number_format.strip("0") else 1  # 00123 is 123 as 00000
        return f"{int(value):0{digits}}" if abs(value) < EXACT_BELOW else f"{value:.5E}"
    return "" if value is None else str(value).replace("_x000D_", "")  # a carriage return, as .xlsx escapes it
