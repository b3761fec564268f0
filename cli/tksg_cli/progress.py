"""The progress bar of the commands that build a model."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


def progress_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, highlight=False, soft_wrap=True, markup=False)
    return Progress(console=console, transient=True, disable=not console.is_terminal, refresh_per_second=2)


def task(bar: "Progress", description: str) -> Callable[[int, int], None]:
    """A new line of the bar, moved by calls with (done, total)."""
    line = bar.add_task(description, total=None)
    return lambda done, total: bar.update(line, completed=done, total=total)
