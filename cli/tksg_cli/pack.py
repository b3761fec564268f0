"""`tksg pack`."""

from pathlib import Path
from typing import Annotated

import typer

from tksg.errors import needs_extra


def pack(
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="Where the archive goes.")] = Path(),
    model: Annotated[Path | None, typer.Option(metavar="BUNDLE", help="A bundle to carry beside the starter.")] = None,
    platform: Annotated[
        str | None,
        typer.Option(help="linux-x86_64, linux-arm64, windows-x86_64 or macos-arm64.", show_default="this one"),
    ] = None,
    python: Annotated[str | None, typer.Option(help="The target's version, as 3.12.", show_default="this one")] = None,
    cuda: Annotated[bool, typer.Option("--cuda", help="Add NVIDIA's CUDA libraries, but never TensorRT.")] = False,
    demo: Annotated[bool, typer.Option("--demo", help="Add the films of `tksg demo`.")] = False,
    wheels: Annotated[
        Path | None, typer.Option(metavar="DIR", exists=True, file_okay=False, help="Wheels that you built yourself.")
    ] = None,
) -> None:
    """On a connected machine, make one archive that installs tksg where there is only Python."""
    with needs_extra("pack"):
        from tksg.bundle.manifest import file_hash
        from tksg.offline import archive
        from tksg.offline.installer import this_platform, this_python
        from tksg.offline.targets import Target

    target = Target(platform or this_platform(), python or this_python())
    typer.echo(f"Gathering the wheels for {target.platform} and Python {target.python}. It takes minutes.", err=True)
    path = archive.pack(out, target, ["pdf", "serve", *["cuda"] * cuda, *["demo"] * demo], model, wheels)
    typer.echo(
        f"Wrote {path} ({path.stat().st_size >> 20} MiB), with SHA-256 {file_hash(path)}.\n"
        f"On the workstation, with Python {target.python}: python {path.name} FOLDER"
    )
