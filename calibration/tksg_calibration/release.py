"""From a training run to a float bundle that can report: exported, checked against PyTorch, and calibrated."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from tksg.bundle.manifest import Bundle
from tksg.errors import TksgError
from tksg.language.labeler import Labeler
from tksg.workers import Advance
from tksg_calibration.calibrate import HeldOut, calibrated, with_any_screen
from tksg_export.bundle import write_bundle
from tksg_export.parity import Parity, measure_parity
from tksg_train.checkpoints import Run
from tksg_train.data.labelled import fingerprint, read_labelled


def finish(
    run: Run, source: Path, folder: Path, about: Sequence[str], parity_studies: int, task: Callable[[str], Advance]
) -> tuple[Bundle, Parity]:
    """`about` is the data and its licence. Further data sets teach the chest check, and tighten the thresholds."""
    data = read_labelled(run.dataset, run.labels, run.more, Labeler())
    if fingerprint(data.examples) != run.fingerprint:
        raise TksgError(
            f"{run.dataset} is not the data that {source} was trained on. Name that with --dataset and --with."
        )
    train, val = ([data.examples[row] for row in data.rows(split)] for split in ("train", "val"))
    bundle = write_bundle(folder, run, source, train, about[0] or f"{len(train)} studies", about[1], task("Graphs"))
    parity = measure_parity(bundle, val[:parity_studies], task("Parity"))
    parity.require()
    bundle = bundle.amend(folder, scores={f"parity_{name}": value for name, value in asdict(parity).items()})

    pairs = list(zip(data.examples, data.sources, strict=True))
    own, chests = [study for study, at in pairs if not at], [study.images[0] for study, at in pairs if at]
    bundle = with_any_screen(bundle, source, own, task("Chest check"), chests)
    if bundle.manifest.has_topics:
        unseen = [row for row in data.rows("val") if not bundle.trained_on(data.examples[row].id)]  # after --from
        sets = ([row for row in unseen if data.sources[row] == at] for at in range(1 + len(run.more)))
        held, *others = (HeldOut([data.examples[row] for row in rows], data.topics[rows]) for rows in sets)
        bundle = calibrated(bundle, folder, held, task("Calibration"), others)
    return bundle, parity
