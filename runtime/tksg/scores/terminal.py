"""An evaluation as tables in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table

from tksg.errors import printable
from tksg.scores.layout import heading, tables
from tksg.scores.results import Evaluation

WIDE = 120  # columns in which every interval fits


def print_evaluation(result: Evaluation) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    console.print("\n".join(map(printable, heading(result))), soft_wrap=True)
    for shown in tables(result):
        table = Table(
            printable(shown.title),
            *shown.columns,
            box=box.SIMPLE_HEAD,
            show_edge=False,
            padding=(0, 1, 0, 0),
            pad_edge=False,
        )
        main = {"system", "difference", "F1", "AUROC"} if console.width < WIDE else set(shown.columns)
        if console.width < WIDE and "AUROC" in shown.columns:
            main.remove("F1")
        for label, cells in shown.rows.items():
            pairs = zip(shown.columns, cells, strict=True)
            table.add_row(
                label, *(f"{c.value} ({c.interval})" if c.interval and k in main else c.value for k, c in pairs)
            )
        console.print("", table)
    console.print()
    for line in result.notes:
        console.print(printable(line), soft_wrap=True)
    for line in result.verdicts:
        console.print(printable(line), style="bold", soft_wrap=True)
