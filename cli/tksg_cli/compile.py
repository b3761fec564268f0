"""`tksg compile`."""

from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from tksg.atomic_files import PRIVATE_FOLDER
from tksg.errors import TksgError, printable
from tksg_cli.report import ModelOption


def compile_engines(
    model: ModelOption = None,
    backend: Annotated[Literal["tensorrt", "tensorrt-int8"], typer.Option(help="Whose engines.")] = "tensorrt",
    target: Annotated[
        list[str] | None,
        typer.Option(
            metavar="sm75|sm80|sm86|sm89|sm120|sm121",
            help="A GPU's architecture; repeat it for several. Needs TensorRT-RTX, and no GPU.",
            show_default="this machine's GPU",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder to take to another machine.", show_default="the cache")
    ] = None,
) -> None:
    """Build a bundle's TensorRT engines ahead of the first report."""
    from tempfile import TemporaryFile

    from tksg.backends import Graph
    from tksg.backends.cache import cache_folder
    from tksg.backends.gpu.discovery import Gpus, find_gpus, require_gpu
    from tksg.backends.gpu.precision import Precision
    from tksg.backends.gpu.tensorrt_engines import RTX_TARGETS, engine_path, gpu_target, named_target
    from tksg.bundle.manifest import Bundle

    if not target and find_gpus() == Gpus():
        raise TksgError(f"No NVIDIA GPU was found. Name the one to build for with --target: {', '.join(RTX_TARGETS)}.")
    targets = [named_target(name) for name in target] if target else [gpu_target(require_gpu())]
    bundle, folder = Bundle.open(model), out or cache_folder()
    precision: Precision = "int8" if backend == "tensorrt-int8" else "float16"
    folder.mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)
    TemporaryFile(dir=folder).close()  # a report does without a cache that it cannot write; this must not
    for aim in targets:
        typer.echo(f"{aim.library.name}, {aim.gpu or aim.architecture}, {precision}:")
        for graph in get_args(Graph):
            with engine_path(bundle, graph, precision, aim, folder) as path:
                typer.echo(printable(f"  {path} ({path.stat().st_size / 2**20:.0f} MiB)"))
    if out:
        typer.echo("On the workstation, set TKSG_CACHE to this folder. It needs the same system and library version.")
