"""The progress bar of the commands that build a model."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


def progress_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, highlight=False, soft_wrap=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal, refresh_per_second=2)
