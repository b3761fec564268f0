"""An audit's or an evaluation's opening, and any of its tables, in the terminal."""

from collections.abc import Collection, Sequence

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from tksg.errors import printable
from tksg.evaluation.layout import Opening, Table


def print_summary(opening: Opening, tables: Sequence[Table] = (), closing: Sequence[str] = ()) -> None:
    console = Console(markup=False, emoji=False, highlight=False)

    def say(lines: Sequence[str], style: str = "") -> None:
        if lines:
            console.print("\n".join(map(printable, lines)), end="\n\n", style=style, soft_wrap=True)

    say([opening.title], "bold")
    say(opening.sentences)
    for table in tables:
        console.print(_fitted(table, console), "")
    say(closing)
    say(opening.warnings, "yellow")


def _fitted(shown: Table, console: Console) -> RichTable:
    """With every interval, the main one or none, whichever the terminal is wide enough for."""
    main = shown.columns.index("difference") if "difference" in shown.columns else 0
    for table in _drawn(shown, range(len(shown.columns))), _drawn(shown, [main]):
        if console.measure(table, options=console.options.update_width(1000)).maximum <= console.width:
            return table
    return _drawn(shown, [])


def _drawn(shown: Table, with_intervals: Collection[int]) -> RichTable:
    headers = map(printable, (shown.title, *shown.columns))
    table = RichTable(*headers, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
    for row in shown.rows:
        cells = enumerate(row.cells)
        texts = (f"{c.value} ({c.interval})" if c.interval and at in with_intervals else c.value for at, c in cells)
        table.add_row(row.label, *texts)
    return table
