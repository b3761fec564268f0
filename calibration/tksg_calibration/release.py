"""From a training run to a float bundle that can report: exported, checked against PyTorch, and calibrated."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from tksg.bundle.manifest import Bundle
from tksg.datasets.examples import Example
from tksg.datasets.unseen import seen_studies
from tksg.drafting.chest_check.check import ChestCheck
from tksg.errors import TksgError
from tksg.inputs.pictures import read_picture
from tksg.language.labeler import Labeler
from tksg.workers import Advance
from tksg_calibration.calibrate import Calibrated, HeldOut, calibrated, with_chest_check
from tksg_export.bundle import write_bundle
from tksg_export.parity import Parity, measure_parity
from tksg_train.checkpoints import Run
from tksg_train.data.labelled import fingerprint, read_labelled

TRIED, MOST_REFUSED = 100, 0.1  # train studies, and the share of them that the chest check may refuse


def finish(
    run: Run, source: Path, folder: Path, about: Sequence[str], parity_studies: int, task: Callable[[str], Advance]
) -> tuple[Calibrated, Parity]:
    """`about` is the data and its licence. Further data sets tighten the thresholds."""
    data = read_labelled(run.dataset, run.labels, run.more, Labeler(), by_rank=run.version == 1)
    if fingerprint(data.examples) != run.fingerprint:
        raise TksgError(
            f"{run.dataset} is not the data that {source} was trained on. Name that with --dataset and --with."
        )
    train, val = ([data.examples[row] for row in data.rows(split)] for split in ("train", "val"))
    bundle = write_bundle(folder, run, source, train, about[0] or f"{len(train)} studies", about[1], task("Graphs"))
    parity = measure_parity(bundle, val[:parity_studies], task("Parity"))
    parity.require()
    bundle = bundle.amend(folder, scores={f"parity_{name}": value for name, value in asdict(parity).items()})

    if _refused(bundle, train[:TRIED]) > MOST_REFUSED:
        own = [study for study, at in zip(data.examples, data.sources, strict=True) if not at]
        bundle = with_chest_check(bundle, folder, own, task("Chest check"))
    if not bundle.manifest.has_topics:
        return Calibrated(bundle), parity
    seen = seen_studies(bundle, val, uses=["trained"])  # after --from
    unseen = [row for row in data.rows("val") if data.examples[row].id not in seen]
    held, *others = (
        HeldOut([data.examples[row] for row in rows], data.topics[rows], [data.places[row] for row in rows])
        for rows in ([row for row in unseen if data.sources[row] == at] for at in range(1 + len(run.more)))
    )
    return calibrated(bundle, folder, held, task("Calibration"), others), parity


def _refused(bundle: Bundle, studies: Sequence[Example]) -> float:
    check, settings = ChestCheck.of(bundle), bundle.manifest.preprocessing
    return sum(bool(check.judge(read_picture(study.images[0], settings)).problem) for study in studies) / len(studies)
