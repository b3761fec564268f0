"""An evaluation as tables in the terminal."""

from collections.abc import Collection

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from tksg.errors import printable
from tksg.evaluation.layout import Table, heading, tables
from tksg.evaluation.results import Evaluation


def drawn(shown: Table, with_intervals: Collection[str]) -> RichTable:
    table = RichTable(shown.title, *shown.columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
    for label, cells in shown.rows.items():
        pairs = zip(shown.columns, cells, strict=True)
        texts = (f"{c.value} ({c.interval})" if c.interval and k in with_intervals else c.value for k, c in pairs)
        table.add_row(label, *texts)
    return table


def fitted(shown: Table, console: Console) -> RichTable:
    """With every interval, the main one or none, whichever the terminal is wide enough for."""
    main = "system" if shown.columns[0] == "system" and "difference" not in shown.columns else shown.columns[-1]
    for table in drawn(shown, shown.columns), drawn(shown, [main]):
        if console.measure(table, options=console.options.update_width(1000)).maximum <= console.width:
            return table
    return drawn(shown, [])


def print_evaluation(result: Evaluation) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    console.print("\n".join(map(printable, heading(result))), soft_wrap=True)
    for shown in tables(result):
        console.print("", fitted(shown, console))
    console.print()
    for line in result.notes:
        console.print(printable(line), soft_wrap=True)
    for line in result.verdicts:
        console.print(printable(line), style="bold", soft_wrap=True)
