"""The training loop. Each step draws its randomness from the seed and its own number, so a resumed run is exact."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from rich.progress import Progress
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import mse_loss, normalize

from tksg.errors import TksgError
from tksg.findings import FINDINGS, FOUR_FINDINGS
from tksg.pixels import Preprocessing
from tksg.private import replacing
from tksg.scores.clinical import auroc
from tksg.scores.text import r2gen_scores
from tksg.search import allowed_words, beam_search
from tksg_train.config import TrainConfig
from tksg_train.corpus import Corpus, fingerprint, read_corpus
from tksg_train.features import cached_features
from tksg_train.runs import BEST, INFO, LAST, METRICS, Run, read_run
from tksg_train.stages import EagerWorkspace

Metrics = dict[str, Any]
POOL = 8  # batches whose reports are sorted by length together, which saves a third of the decoder's padding


def train(
    dataset: Path,
    folder: Path,
    config: TrainConfig,
    labels: Path | None = None,
    bar: Progress | None = None,
    on_epoch: Callable[[Metrics], None] = lambda metrics: None,
) -> Metrics:
    """Train, or carry on with the run in `folder`. Returns the metrics of the epoch that validation chose."""
    corpus = read_corpus(dataset, labels, config)
    run = Run(
        config=config,
        dataset=dataset.resolve(),
        labels=labels and labels.resolve(),
        fingerprint=fingerprint(corpus.examples),
        labels_fingerprint=hashlib.sha256(corpus.topics.numpy().tobytes()).hexdigest(),
        vocabulary=corpus.vocabulary.words,
        concepts=corpus.concepts,
    )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (folder / INFO).exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise TksgError(f"{folder} holds other files. Choose an empty folder for the run.")
    try:
        with FileLock(folder / ".lock", timeout=0):
            if (folder / INFO).exists() and _identity(read_run(folder)) != _identity(run):
                raise TksgError(f"{folder} holds a run on other data or settings. Choose another --out.")
            with replacing(folder / INFO) as file:
                file.write(run.model_dump_json(indent=1).encode())
            return Trainer(run, corpus, folder, bar or Progress(disable=True)).fit(on_epoch)
    except Timeout:
        raise TksgError(f"Another process is training in {folder}. Wait for it, or choose another --out.") from None


def _identity(run: Run) -> dict[str, Any]:
    """What may not change when a run carries on."""
    return run.model_dump(exclude={"dataset": True, "labels": True, "config": {"epochs", "save_every"}})


def merit(metrics: Metrics) -> float:
    """What chooses the checkpoint. BLEU alone would choose a model that ignores the image."""
    return float(metrics["bleu_4"] + (metrics["auroc"] or 0))


class Trainer:
    def __init__(self, run: Run, corpus: Corpus, folder: Path, bar: Progress) -> None:
        self.config, self.corpus, self.folder, self.bar = run.config, corpus, folder, bar
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        torch.manual_seed(self.config.seed)
        self.model = model = run.model().to(self.device)
        frozen, self.tuned = model.trunk.split(self.config.frozen_stages)
        frozen.requires_grad_(False)
        rest = [weight for name, weight in model.named_parameters() if not name.startswith("trunk.")]
        groups = [{"params": rest}, {"params": list(self.tuned.parameters())}]
        self.optimizer = torch.optim.Adam(groups, fused=True)
        self.step, self.sums = 0, dict[str, float]()  # the sums of this epoch's losses
        self.history: list[Metrics] = []

        if resumed := (folder / LAST).exists():
            state = torch.load(folder / LAST, self.device, weights_only=True)
            model.load_state_dict(state["model"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.step, self.sums, self.history = state["step"], state["sums"], state["history"]
        elif self.config.model.trunk.pretrained:
            model.trunk.load_pretrained()
        settings = Preprocessing(side=model.trunk.side)
        self.cached = cached_features(frozen, corpus.images, settings, folder, self.device, bar)
        if not resumed:
            self.initialise()
        self.embeddings = model.retriever.embed(corpus.reports)

    @torch.no_grad()
    def initialise(self) -> None:
        """Fit what needs no gradient, and start both detectors at their labels' frequencies."""
        model, corpus = self.model, self.corpus
        sample = np.random.default_rng(self.config.seed).permutation(corpus.train)[:512].tolist()
        model.standardise.fit(torch.cat([self.features(batch) for batch in self.batches(sample)]))
        model.retriever.fit_words([corpus.reports[study] for study in corpus.train])
        for detector, labels in (
            (model.topics.classifier, corpus.topics[corpus.train]),
            (model.keywords.classifier, corpus.concept_labels(corpus.train)),
            (model.retriever.query[1], None),
        ):
            torch.nn.init.zeros_(detector.get_parameter("weight"))
            if labels is not None:
                detector.get_parameter("bias").copy_(labels.nanmean(0).nan_to_num().logit(1e-3))

    def batches(self, studies: Sequence[int]) -> list[list[int]]:
        size = self.config.batch_size
        return [list(studies[start : start + size]) for start in range(0, len(studies), size)]

    def features(self, studies: Sequence[int], single_view: float = 0) -> Tensor:
        """(studies, 2 * patches, features)"""
        views = self.corpus.views[studies]
        views = torch.where(torch.rand(len(views), 1) < single_view, views[:, :1], views)
        features: Tensor = self.tuned(torch.from_numpy(self.cached[views.flatten().numpy()]).to(self.device).float())
        return features.view(len(studies), -1, features.shape[2])

    def neighbours(self, studies: Sequence[int], query: Tensor) -> tuple[Tensor, Tensor]:
        """Equation 4 by brute force: the mean embedding of the N_R nearest reports of other patients, and the share of
        patients whose own report would have been among them."""
        patients, reports = self.corpus.patients.to(self.device), self.embeddings[: len(self.corpus.train)]
        scores = query @ reports.T
        scores[patients[studies, None] == patients[: len(reports)]] = -torch.inf
        best, nearest = scores.topk(min(self.config.model.retrieved, len(reports)))
        found = best.isfinite()[..., None]
        hits = (query * self.embeddings[studies]).sum(1) >= best[:, -1]
        return (reports[nearest] * found).sum(1) / found.sum(1), hits.float().mean()

    def schedule(self, epoch: int) -> list[list[int]]:
        random = np.random.default_rng([self.config.seed, epoch])
        order, span = random.permutation(self.corpus.train).tolist(), POOL * self.config.batch_size
        pools = (order[start : start + span] for start in range(0, len(order), span))
        batches = self.batches([s for pool in pools for s in sorted(pool, key=lambda s: len(self.corpus.reports[s]))])
        return [batches[index] for index in random.permutation(len(batches))]

    def learn(self, studies: Sequence[int], epoch: int) -> dict[str, float]:
        config, corpus, model = self.config, self.corpus, self.model.train()
        torch.manual_seed(int(np.random.SeedSequence([config.seed, self.step]).generate_state(1)[0]))
        for group, rate in zip(
            self.optimizer.param_groups, (config.learning_rate, config.trunk_learning_rate), strict=True
        ):
            group["lr"] = rate * config.decay**epoch * min(1, (self.step + 1) / config.warm_up)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=config.precision == "bfloat16"):
            features = self.features(studies, config.single_view)
            query = model.query(features.detach()).float()
            retrieved, hits = self.neighbours(studies, normalize(query.detach()))
            targets = (
                corpus.tokens(studies, config.search.max_tokens, config.made_up_findings),
                corpus.topics[studies],
            )
            losses = model.losses(
                model.guide(features, retrieved),
                *(target.to(self.device) for target in (*targets, corpus.concept_labels(studies))),
            )
            losses["retrieval"] = mse_loss(query, self.embeddings[studies])
        total = torch.stack(list(losses.values())).sum()
        if not total.isfinite():
            raise TksgError(f"The loss is not finite at step {self.step}. Lower learning_rate, and train a new run.")
        self.optimizer.zero_grad()
        total.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        self.optimizer.step()
        return {f"{name}_loss": loss.item() for name, loss in losses.items()} | {"train_hit_rate": hits.item()}

    @torch.no_grad()
    def validate(self) -> Metrics:
        corpus, model = self.corpus, self.model.eval()
        allowed, space = allowed_words(corpus.vocabulary), EagerWorkspace(model, self.config.search)
        texts, logits, hits = [], [], 0.0
        for studies in self.bar.track(self.batches(corpus.val), description="Validation"):
            features = self.features(studies)
            retrieved, hit = self.neighbours(studies, normalize(model.query(features)))
            hits += hit.item() * len(studies)
            space.buffers = {"views": features, "retrieved": retrieved}
            space.run("guide")
            logits.append(space.get("evidence").mean(1))
            found = beam_search(space, self.config.search, np.tile(allowed, (len(studies), 1)), corpus.plans(studies))
            texts += [corpus.vocabulary.decode(hypothesis.tokens) for hypothesis in found]
        reports = [example.report for example in corpus.examples]
        scores = r2gen_scores(reports[corpus.val.start :], texts, reports[: corpus.val.start])
        columns = [FINDINGS.index(name) for name in FOUR_FINDINGS]
        areas = [auroc(corpus.topics[corpus.val, column], np.concatenate(logits)[:, column]) for column in columns]
        areas = [area for area in areas if not np.isnan(area)]
        return {
            "bleu_4": scores["bleu_4"],
            "rouge_l": scores["rouge_l"],
            "auroc": float(np.mean(areas)) if areas else None,
            "distinct": len(set(texts)),
            "val_hit_rate": hits / len(texts),
        }

    def fit(self, on_epoch: Callable[[Metrics], None]) -> Metrics:
        for epoch in range(len(self.history), self.config.epochs):
            batches = self.schedule(epoch)
            remaining = batches[self.step - epoch * len(batches) :]
            for studies in self.bar.track(remaining, description=f"Epoch {epoch + 1} of {self.config.epochs}"):
                for name, value in self.learn(studies, epoch).items():
                    self.sums[name] = self.sums.get(name, 0) + value / len(batches)
                self.step += 1
                if self.step % self.config.save_every == 0:
                    self.save()
            metrics = {"epoch": epoch + 1, "step": self.step, **self.sums, **self.validate()}
            self.history.append(metrics)
            if max(self.history, key=merit) is metrics:
                with replacing(self.folder / BEST) as file:
                    file.write(save(self.model.state_dict()))
            self.sums = {}
            self.save()
            on_epoch(metrics)
        return max(self.history, key=merit)

    def save(self) -> None:
        with replacing(self.folder / METRICS) as file:
            file.write("".join(json.dumps(metrics) + "\n" for metrics in self.history).encode())
        weights = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        with replacing(self.folder / LAST) as file:
            torch.save(weights | {"step": self.step, "sums": self.sums, "history": self.history}, file)
