"""A training run, from a data set to the checkpoint that validation chooses."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from rich.progress import Progress
from safetensors.torch import save

from tksg.atomic_files import PRIVATE_FOLDER, replacing
from tksg.bundle.manifest import TRAINED, Bundle
from tksg.drafting.chest_check.check import CHEST_CHECK
from tksg.errors import TksgError, needs_extra
from tksg.findings import TABLE
from tksg.language.labeler import Labeler, ReportLabeler
from tksg_train.checkpoints import ANCESTRY, BEST, INFO, REPORTS, VERSION, Run, grow_into, read_run
from tksg_train.config import BUILT_IN, TrainConfig
from tksg_train.data.corpus import build_corpus
from tksg_train.data.labelled import fingerprint, read_labelled
from tksg_train.loop import Loop, Metrics, Team
from tksg_train.model.trunk import with_network
from tksg_train.pretrained.towers import Clip, load_clip
from tksg_train.tasks.distillation import tune
from tksg_train.tasks.report import ReportTask


@dataclass(frozen=True)
class Inputs:
    dataset: Path
    labels: Path | None = None
    more: Sequence[Path] = ()  # data sets that only teach the topic detector
    start: Bundle | None = None
    cache: Path | None = None  # a folder of features that several runs share


def load_labeler(name: str) -> ReportLabeler:
    if name == BUILT_IN:
        return Labeler()
    if not Path(name).expanduser().is_file():
        raise TksgError(
            f"The labeler {name} is not a file. Give --labeler the path of chexbert.pth, or name a substitute: "
            f"--labeler {BUILT_IN}, or a table with --labels."
        )
    with needs_extra("bert"):
        from tksg_train.pretrained.chexbert import CheXbert
    return CheXbert(Path(name).expanduser())


def load_retriever(config: TrainConfig) -> tuple[Clip | None, TrainConfig]:
    """The CLIP, if one is named, and the settings with its tower's sizes."""
    if not config.model.has_keywords:
        return None, config
    if config.retriever == BUILT_IN:
        if config.model.tower:
            raise TksgError("This model has a second tower. Name the retriever that it came from with --retriever.")
        return None, config
    clip = load_clip(config.retriever)
    if config.retriever_as == "tower" or config.model.tower:
        model = replace(config.model, tower=clip.config, embedding=clip.config["embedding"])
        config = config.model_copy(update={"model": model})
    return clip, config


def train(
    inputs: Inputs,
    folder: Path,
    config: TrainConfig,
    bar: Progress | None = None,
    on_epoch: Callable[[Metrics], None] = lambda metrics: None,
) -> tuple[ReportTask, Metrics]:
    """Train, or resume the run in `folder`. Returns the task, and the metrics of the chosen epoch."""
    team, start = Team(config.precision, bar), inputs.start
    labeler = load_labeler(config.labeler if config.model.has_topics and not inputs.labels else BUILT_IN)
    clip, config = load_retriever(config)
    config = config.model_copy(update={"model": replace(config.model, trunk=with_network(config.model.trunk))})
    earlier = read_run(folder) if (folder / INFO).exists() else None
    version = earlier.version if earlier else VERSION
    data = read_labelled(inputs.dataset, inputs.labels, inputs.more, labeler, by_rank=version == 1)
    corpus, studies = build_corpus(data, config, start.manifest if start else None, earlier), fingerprint(data.examples)
    config = corpus.config
    run = Run(
        version=version,
        config=config,
        dataset=inputs.dataset.resolve(),
        labels=inputs.labels and inputs.labels.resolve(),
        more=[path.resolve() for path in inputs.more],
        start=start.hash if start else None,
        salt=start.manifest.salt if start else studies[:32],
        fingerprint=studies,
        labels_fingerprint=hashlib.sha256(data.topics.tobytes()).hexdigest(),
        findings=TABLE,
        vocabulary=corpus.vocabulary.words,
        concepts=corpus.concepts,
    )

    def tell(metrics: Metrics) -> None:
        if not team.rank:
            on_epoch(metrics)

    def merit(metrics: Metrics) -> float:
        """BLEU alone can choose a model that ignores the image."""
        words = metrics["bleu_4"] if metrics.get("passing") is None else metrics["passing"]
        return float(words + (config.choose_by != "bleu" and (metrics["auroc"] or 0)))

    with ExitStack() as stack:
        if not team.rank:
            _claim(folder, run, stack)
        team.wait()
        torch.manual_seed(config.seed)
        model = run.model()
        if start:
            grow_into(model, run, start)
            team.write(folder / ANCESTRY, start.path(TRAINED).read_bytes())
            if CHEST_CHECK in start.manifest.files:
                team.write(folder / CHEST_CHECK, start.path(CHEST_CHECK).read_bytes())
        elif config.model.trunk.pretrained:
            model.trunk.load_pretrained()
        if model.tower and clip:
            model.tower.load_state_dict(clip.image.state_dict())
        model.to(team.device)
        if config.tuning.epochs:
            tune(model, data, config, team, folder / "tuning", not start, tell)

        task = ReportTask(model, corpus, clip, team, inputs.cache or folder)
        team.write(folder / REPORTS, save({"embeddings": task.archive.indexed.cpu().contiguous()}))
        trained = [(name.startswith("trunk."), w) for name, w in model.named_parameters() if w.requires_grad]
        groups = [{"params": [weight for trunk, weight in trained if trunk == kind]} for kind in (False, True)]
        loop = Loop(task, torch.optim.Adam(groups, fused=True), team, folder, config.seed, config.max_gradient)
        if config.fitted_start and not (loop.resumed or start):
            task.initialise()
        for metrics in loop.epochs(config.epochs, config.save_every, "Epoch"):
            if max(loop.history, key=merit) is metrics:
                team.write(folder / BEST, save({name: w.contiguous() for name, w in model.state_dict().items()}))
            tell(metrics)
    return task, max(loop.history, key=merit)


def _claim(folder: Path, run: Run, stack: ExitStack) -> None:
    folder.mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)
    if not (folder / INFO).exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise TksgError(f"{folder} holds other files. Choose an empty folder for the run.")
    try:
        stack.enter_context(FileLock(folder / ".lock", timeout=0))
    except Timeout:
        raise TksgError(f"Another process is training in {folder}. Wait for it, or choose another --out.") from None
    if (folder / INFO).exists() and _identity(read_run(folder)) != _identity(run):
        raise TksgError(f"{folder} holds a run on other data or settings. Choose another --out.")
    with replacing(folder / INFO) as file:
        file.write(run.model_dump_json(indent=1).encode())


def _identity(run: Run) -> dict[str, Any]:
    """What may not change when a run resumes."""
    free = {"dataset": True, "labels": True, "more": True, "config": {"epochs", "save_every"}}
    if run.version == 1:  # its reports' labels were read by that release's labeler
        free["labels_fingerprint"] = True
    return run.model_dump(mode="json", exclude=free)  # type: ignore[arg-type]
