"""The paper's experiments: one run for each variant, retriever, N_R, N_K and seed."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

from rich.progress import Progress
from safetensors.torch import load_file

from tksg.arrays import sigmoid
from tksg.atomic_files import PRIVATE_FOLDER, replacing
from tksg.bundle.manifest import WITH_KEYWORDS
from tksg.errors import TksgError
from tksg.evaluation.evaluation import Evaluator, OptionalScores, Settings
from tksg.evaluation.meteor import start_meteor
from tksg.evaluation.predictions import Prediction, Probability, System, read_predictions, write_predictions
from tksg.evaluation.protocols import PROTOCOLS
from tksg.findings import FINDINGS
from tksg.outputs.layout import file_stem
from tksg_bench.papers.sweep_results import Cell, Outcome, draw_figure, tables
from tksg_train.checkpoints import BEST
from tksg_train.config import BUILT_IN, TrainConfig, read_config
from tksg_train.loop import LAST, Metrics, Team
from tksg_train.pretrained.towers import load_clip
from tksg_train.tasks.report import ReportTask
from tksg_train.train import Inputs, train

PREDICTIONS, DONE, SETTINGS = "predictions.jsonl", "chosen.json", "sweep.json"


@dataclass(frozen=True)
class Grid:
    variants: Sequence[str]
    retrievers: Sequence[str]
    retrieved: Sequence[int]
    keywords: Sequence[int]
    seeds: Sequence[int]

    def cells(self, config: TrainConfig) -> list[Cell]:
        """As in the paper, only the full model goes through every N_R and N_K. The tables take the settings' own
        values, or else the first ones given."""
        own = (config.model.retrieved, self.retrieved), (config.model.keywords, self.keywords)
        usual, cells = tuple(value if value in values else values[0] for value, values in own), []
        for variant, seed in product(self.variants, self.seeds):
            sizes = list(product(self.retrieved, self.keywords)) if variant == "tksg" else [usual]
            for retriever, size in product(self.retrievers if variant in WITH_KEYWORDS else [""], sizes):
                cells.append(Cell(variant, retriever, size[0], size[1], seed, tabled=size == usual))
        return list(dict.fromkeys(cells))


def settings_of(cell: Cell, config: TrainConfig) -> TrainConfig:
    """With no chain, so that the variants differ in their guidance alone."""
    model = {"variant": cell.variant, "retrieved": cell.retrieved, "keywords": cell.keywords}
    retriever = cell.retriever or BUILT_IN
    return read_config(None, None, config.model_dump(), model=model, retriever=retriever, seed=cell.seed, chain=False)


def folder_of(cell: Cell) -> str:
    retrieval = f"-r{cell.retrieved}-k{cell.keywords}-{file_stem(cell.retriever)[-36:]}" if cell.retriever else ""
    return f"{cell.variant}-seed{cell.seed}{retrieval}"


def predict(task: ReportTask, run: Path, evaluator: Evaluator) -> System:
    task.model.load_state_dict(load_file(run / BEST))
    texts, logits, _ = task.write(task.read(evaluator.studies), range(len(evaluator.studies)))
    rated = ({n: Probability(probability=p) for n, p in zip(FINDINGS, row, strict=False)} for row in sigmoid(logits))
    rows = zip(evaluator.ids, texts, rated, strict=True)
    return System(run.name, [Prediction(study=study, report=text, findings=found) for study, text, found in rows])


def run_sweep(
    inputs: Inputs,
    out: Path,
    config: TrainConfig,
    grid: Grid,
    protocol: str,
    truth: Path | None,
    bar: Progress,
    on_epoch: Callable[[str, Metrics], None],
) -> str:
    """Only the runs of the tables see the test split. The figure shows val scores. Returns the tables."""
    if protocol not in PROTOCOLS:
        raise TksgError(f"There is no protocol {protocol}. Choose among: {', '.join(PROTOCOLS)}.")
    cells, team = {cell: settings_of(cell, config) for cell in grid.cells(config)}, Team()
    evaluator = Evaluator(inputs.dataset, "test", Settings(PROTOCOLS[protocol], truth))
    for retriever in {cell.retriever for cell in cells} - {"", BUILT_IN}:
        load_clip(retriever)  # so that a missing one stops the sweep now, and not hours from now
    for folder in filter(None, (out, inputs.cache)):
        folder.mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)
    data = [str(path and path.resolve()) for path in (inputs.dataset, inputs.labels)]
    identity = json.dumps([1, data, config.model_dump(mode="json", exclude={"save_every"})], indent=1).encode()
    if (out / SETTINGS).exists() and (out / SETTINGS).read_bytes() != identity:
        raise TksgError(f"{out} holds a sweep on other data or settings. Choose another --out.")
    team.write(out / SETTINGS, identity)

    for cell, settings in cells.items():
        run = out / folder_of(cell)
        if (run / DONE).exists() and ((run / PREDICTIONS).exists() or not cell.tabled):
            continue
        task, chosen = train(inputs, run, settings, bar, partial(on_epoch, run.name))
        if (system := cell.tabled and predict(task, run, evaluator)) and not team.rank:
            write_predictions(run / PREDICTIONS, system)
        team.write(run / DONE, json.dumps(chosen).encode())
        team.wait()
        (run / LAST).unlink(missing_ok=True)  # the optimiser's state, which over 108 runs would fill a disk
    if team.rank:
        return ""

    with ExitStack() as stack:
        optional, outcomes = OptionalScores(), []
        with suppress(TksgError):  # the tables then leave METEOR blank
            optional.meteor = stack.enter_context(start_meteor())
        systems = {c: read_predictions(out / folder_of(c) / PREDICTIONS, evaluator.ids) for c in cells if c.tabled}
        for cell in cells:
            base = next(
                (s for c, s in systems.items() if c.variant == "base" != cell.variant and c.seed == cell.seed), None
            )
            scores = evaluator.evaluate(systems[cell], optional, base) if cell.tabled else None
            if scores:
                team.write(out / folder_of(cell) / "scores.json", scores.model_dump_json(indent=1).encode())
            outcomes.append(Outcome(cell, json.loads((out / folder_of(cell) / DONE).read_bytes())["bleu_4"], scores))
    text = tables(outcomes)
    team.write(out / "tables.md", text.encode())
    if full := [outcome for outcome in outcomes if outcome.cell.variant == "tksg"]:
        with replacing(out / "figure-3.png") as file:
            draw_figure(full, file)
    return text
