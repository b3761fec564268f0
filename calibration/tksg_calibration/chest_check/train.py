"""Trains the chest check's network: python -m tksg_calibration.chest_check.train DATA_FOLDER --out FILE"""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import onnx
import torch
import typer
from numpy.random import Generator
from safetensors.numpy import save

from tksg.arrays import Arrays
from tksg.atomic_files import replacing
from tksg.bundle.manifest import Bundle, staged
from tksg.drafting.chest_check import version_1
from tksg.drafting.chest_check.check import CHEST_CHECK, CUT, Heads
from tksg.drafting.chest_check.network import SIDE, Kind, Network
from tksg.errors import TksgError
from tksg_calibration.chest_check import sources
from tksg_calibration.chest_check.fit import clouds, stored
from tksg_calibration.chest_check.loop import Group, train
from tksg_calibration.chest_check.model import ChestNet
from tksg_calibration.chest_check.samples import sample, synthetic
from tksg_calibration.chest_check.sources import Source

STEPS = 6500
CLOUD_SAMPLES = 6000
CUT_ODDS = -0.8  # a target of 0.3, which is 5% of the lungs' height or width
SITE_SHARE = 0.1  # of the samples, for each folder that a site adds


def public_groups(data: Path, rng: Generator) -> list[Group]:
    nih, iu = sources.nih(data / "nih") + sources.nih(data / "nih-small"), sources.iu_xray(data / "iu-xray")
    chests = [
        _group([source for source in nih if source.projection == "AP"], 0.24, rng),
        _group([source for source in nih if source.projection == "PA"], 0.14, rng),
        _group([source for source in iu if source.kind is Kind.FRONTAL], 0.09, rng),
        _group([source for source in iu if source.kind is Kind.LATERAL], 0.07, rng),
    ]
    return [
        *chests,
        _group(sources.masked(data / "anatomy" / "jsrt", "PA"), 0.12, rng),
        _group(sources.masked(data / "anatomy" / "shenzhen", "PA"), 0.08, rng),
        _group(sources.children(data / "children"), 0.07, rng),
        _group(sources.other_parts(data / "other-parts"), 0.08, rng),
        Group(synthetic([film for group in chests for film in group.films], 4000, rng), 0.11),
    ]


def _group(found: Sequence[Source], share: float, rng: Generator, most: int = 4000) -> Group:
    found = [source for source in found if source.split == "train"]
    return Group([found[index].read() for index in rng.permutation(len(found))[:most]], share)


def graph(model: ChestNet) -> bytes:
    """For one picture. The weights are stored as float16, and ONNX Runtime widens them as it loads."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(1, 1, SIDE, SIDE),)
        torch.onnx.export(model.eval(), example, file, input_names=["pixels"], dynamo=False)  # type: ignore[arg-type]
    proto = onnx.load_from_string(file.getvalue())
    for tensor in proto.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            name, values = tensor.name, onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, f"{name}.float16"))
            proto.graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    return bytes(proto.SerializeToString())


def exported(model: ChestNet, groups: Sequence[Group], rng: Generator, count: int = CLOUD_SAMPLES) -> Arrays:
    """The network and its heads, with the clouds of its features on varied films."""
    content, shares = (
        graph(model),
        np.array([group.share * (1 + (group.films[0].kind in (Kind.LATERAL, Kind.CHILD))) for group in groups]),
    )
    network = Network(content)
    chosen = (groups[index].films for index in rng.choice(len(groups), count, p=shares / shares.sum()))
    samples = (sample(films[rng.integers(len(films))], rng, faults=0.3) for films in chosen)
    features, labels = map(np.array, zip(*((network(one.picture).features, one.kind) for one in samples), strict=True))
    kinds, traits = (torch.vstack([head.weight.T, head.bias]).detach().numpy() for head in (model.kinds, model.traits))
    traits[-1, CUT] -= CUT_ODDS
    return stored(content, Heads(kinds, traits, **clouds(features, labels)))


def main(
    data: Annotated[Path, typer.Argument(help="Holds nih, nih-small, iu-xray, anatomy, children and other-parts.")],
    out: Annotated[Path, typer.Option(help="The file to write, or with --model the new bundle.")],
    model: Annotated[Path | None, typer.Option(help="A bundle to put the check into.")] = None,
    chests: Annotated[list[Path] | None, typer.Option(metavar="DIR", help="More frontal chest films.")] = None,
    others: Annotated[list[Path] | None, typer.Option(metavar="DIR", help="More pictures to refuse.")] = None,
    masks: Annotated[list[Path] | None, typer.Option(metavar="DIR", help="More films, in images and masks.")] = None,
    steps: Annotated[int, typer.Option(min=1)] = STEPS,
) -> None:
    rng, checkpoint = np.random.default_rng(0), out.with_name(f"{out.name}.checkpoint")
    try:
        bundle = Bundle.open(model) if model else None
        if bundle and out.exists():
            raise TksgError(f"{out} exists already. Choose another --out, or remove it.")
        added = [sources.masked(folder) for folder in masks or ()]
        for folders, kind in (chests, Kind.FRONTAL), (others, Kind.OTHER):
            added += [[Source(path, "train", kind) for path in sources.files(folder)] for folder in folders or ()]
        groups = [_group(found, SITE_SHARE, rng) for found in added] + public_groups(data, rng)
        out.parent.mkdir(parents=True, exist_ok=True)
        content = save(exported(train(groups, checkpoint, steps, typer.echo), groups, rng))
        if bundle:
            with staged(out) as folder:
                bundle.amend(folder, {CHEST_CHECK: content, version_1.FILE: None}, name=folder.name)
        else:
            with replacing(out) as file:
                file.write(content)
    except TksgError as error:
        raise SystemExit(str(error)) from error
    checkpoint.unlink()
    typer.echo(f"Wrote {out}.")


if __name__ == "__main__":
    typer.run(main)
