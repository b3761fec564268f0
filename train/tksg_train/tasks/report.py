"""The main phase of training: the whole model learns to write the reports, by the losses of equation 14."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tksg.arrays import Floats
from tksg.backends.search import allowed_words, beam_search
from tksg.bundle.tokenizer import END, PAD
from tksg.datasets.loading import Example
from tksg.evaluation.text import r2gen_scores
from tksg_train.data.corpus import Corpus, first_views
from tksg_train.data.feature_cache import Cached, Streamed, through
from tksg_train.data.labelled import mean_auroc
from tksg_train.loop import Metrics, Share, Task, Team, Tensors, chunks
from tksg_train.model.losses import keyword_loss, report_loss, topic_losses
from tksg_train.model.stages import EagerWorkspace
from tksg_train.model.tksg import Tksg
from tksg_train.pretrained.towers import Clip
from tksg_train.tasks.retrieval import Archive

POOL = 8  # batches whose reports are sorted by length together, which saves a third of the decoder's padding
STANDARDISED = 512  # studies


@dataclass(frozen=True)
class Films:
    """Some studies' images, as far as the fixed networks take them."""

    views: Tensor  # (studies, 2)
    inputs: Cached | Streamed  # of the trunk's trained part
    queries: Cached | Streamed | None  # from a CLIP's image tower

    def __call__(self, studies: Sequence[int], single: Sequence[bool] = (False,)) -> Tensors:
        views = self.views[list(studies)]
        rows = torch.where(torch.tensor(single)[:, None], views[:, :1], views).flatten().tolist()
        batch = {"studies": torch.tensor(studies), "inputs": self.inputs[rows]}
        return batch | ({"queries": self.queries[rows].view(len(views), 2, -1).mean(1)} if self.queries else {})


@dataclass(frozen=True)
class Batches:
    corpus: Corpus
    films: Films

    def __call__(self, share: Share) -> Tensors:
        corpus, own, randoms = self.corpus, share.items[share.own], list(map(share.random, share.items))
        single = [bool(random.random() < corpus.config.single_view) for random in randoms]
        texts = list(map(corpus.tokens, share.items, randoms))
        lengths = [len(text) - 1 for text in texts if text[1] != PAD]
        return self.films(own, single[share.own]) | {
            "tokens": pad_sequence([torch.tensor(text) for text in texts[share.own]], True, PAD),
            "topics": corpus.topics[own],
            "offsets": corpus.offsets[own],
            "concepts": corpus.concept_labels(own),
            "counts": torch.tensor([len(texts), len(lengths), sum(lengths)]),
        }


class ReportTask(Task):
    def __init__(self, model: Tksg, corpus: Corpus, clip: Clip | None, team: Team, cache: Path) -> None:
        super().__init__()
        self.model, self.corpus, self.config = model, corpus, corpus.config
        self.clip, self.team, self.cache = clip, team, cache
        self.tuned = bool(self.config.tuning.epochs)
        self.parts = model.trunk.split(len(model.config.trunk.depths) if self.tuned else self.config.frozen_stages)
        self.parts[0].requires_grad_(False)
        self.films = self.read(corpus.examples)
        self.archive = Archive(model, corpus, clip, team.device)

    def read(self, examples: Sequence[Example]) -> Films:
        most = 1 + self.config.model.laterals
        images, views = first_views([replace(example, images=example.images[:most]) for example in examples])
        pixels, tower = Streamed(images, self.config.preprocessing), self.clip and self.clip.image
        queries = through(tower.to(self.team.device), pixels, self.cache, self.team) if tower else None
        return Films(views, through(self.parts[0], pixels, self.cache, self.team), queries)

    @torch.no_grad()
    def initialise(self) -> None:
        """Standardise the features, and start the detectors at their labels' frequencies."""
        model, corpus = self.model, self.corpus
        heads = [(model.retriever.query[1], None)] if model.retriever else []
        starts = [(model.keywords.classifier, corpus.concept_labels(corpus.train))] if model.keywords else []
        if not self.tuned:
            sample = np.random.default_rng(self.config.seed).permutation(corpus.train)[:STANDARDISED].tolist()
            batches = chunks(sample, self.config.batch_size)
            model.standardise.fit(torch.cat(self.team.spread(self.films, lambda b: self.features(b).cpu(), batches)))
            starts += [(model.topics.classifier, corpus.topics[corpus.train])] if model.topics else []
        for head, labels in (*heads, *starts):
            head.get_parameter("weight").zero_()
            if labels is not None:
                head.get_parameter("bias").copy_(labels.nanmean(0).nan_to_num().logit(1e-3))
        if model.keywords:  # words that always come together would tie for ever, and back ends break ties differently
            bias = model.keywords.classifier.bias
            bias.sub_(torch.linspace(0, 0.05, len(bias), device=bias.device))

    def schedule(self, random: np.random.Generator) -> list[list[int]]:
        size, reports = self.config.batch_size, self.corpus.reports
        pools = chunks(random.permutation(self.corpus.taught).tolist(), POOL * size)
        lengths = [len(report) or len(reports[study % len(self.corpus.train)]) for study, report in enumerate(reports)]
        batches = chunks([study for pool in pools for study in sorted(pool, key=lengths.__getitem__)], size)
        return [batches[index] for index in random.permutation(len(batches))]

    def loader(self) -> Callable[[Share], Tensors]:
        return Batches(self.corpus, self.films)

    def rates(self, step: int, epochs: float) -> Iterable[float]:
        config = self.config
        share = config.decay ** int(epochs) * min(1, (step + 1) / config.warm_up)
        return share * config.learning_rate, share * config.trunk_learning_rate

    def features(self, batch: Tensors) -> Tensor:
        """(studies, 2 * patches, features)"""
        features: Tensor = self.parts[1](batch["inputs"].to(self.team.device))
        return features.view(len(batch["studies"]), -1, features.shape[2])

    def query(self, batch: Tensors, features: Tensor) -> Tensor:
        return batch["queries"].to(features.device) if self.model.tower else self.model.query(features.detach()).float()

    def forward(self, batch: Tensors) -> Tensors:
        """A topic that is NaN is unknown, and adds nothing. A study with no report adds to the topic loss alone."""
        model, tokens, topics, values = self.model, batch["tokens"], batch["topics"], {}
        studies, reports, words = batch["counts"].clamp(min=1)
        features, worded, retrieved = self.features(batch), tokens[:, 1] != PAD, None
        if model.keywords:
            query = self.query(batch, features)
            retrieved, hits = self.archive.neighbours(query, batch["studies"])
            values["train_hit_rate"] = hits[worded].sum() / reports
            if model.retriever:
                target = self.archive.targets(batch)
                values["retrieval_loss"] = (query - target)[worded].square().mean(1).sum() / reports
        guidance = model.guide(features, retrieved)
        logits = model.generator.read(tokens[:, :-1], guidance.topic, guidance.memory)
        targets = tokens[:, 1:]
        if self.config.chained:  # the plan forces its tags, and they cannot be foreseen
            targets = torch.where((targets > END) & (targets < self.corpus.vocabulary.stop), PAD, targets)
        values["report_loss"] = report_loss(logits, targets) / words
        if guidance.logits is not None:
            published = model.config.as_published
            found, labels = (
                (guidance.logits, topics.nan_to_num()) if published else (guidance.logits + batch["offsets"], topics)
            )
            values["topic_loss"] = topic_losses(found, labels).mean() / studies
        if guidance.concept_logits is not None:
            values["keyword_loss"] = keyword_loss(guidance.concept_logits[worded], batch["concepts"][worded]) / reports
        return values

    @torch.no_grad()
    def write(self, films: Films, studies: Sequence[int]) -> tuple[list[str], Floats, float]:
        """The reports, the topics' logits and the retriever's hit rate. Only the corpus's own studies have a plan."""
        corpus, model, own = self.corpus, self.model.eval(), films is self.films
        allowed = allowed_words(corpus.vocabulary, self.config.search)

        def search(batch: Tensors) -> tuple[list[str], Floats, float]:
            space, rows, hits = EagerWorkspace(model, self.config.search), batch["studies"], torch.zeros(())
            space.buffers = {"views": (features := self.features(batch))}
            if model.keywords:
                query = self.query(batch, features)
                space.buffers["retrieved"], hits = self.archive.neighbours(
                    query, rows.to(query.device) if own else None
                )
            space.run("guide")
            logits = space.get("logits") if model.topics else np.zeros((len(rows), 0), np.float32)
            plans = corpus.plans(rows.tolist()) if own else None
            found = beam_search(space, self.config.search, np.tile(allowed, (len(rows), 1)), plans)
            return [corpus.vocabulary.decode(hypothesis.tokens) for hypothesis in found], logits, hits.sum().item()

        batches = chunks(studies, self.config.batch_size)
        texts, logits, hits = zip(*self.team.spread(films, search, batches, "Writing reports"), strict=True)
        return [text for part in texts for text in part], np.concatenate(logits), sum(hits) / len(studies)

    def validate(self) -> Metrics:
        corpus, val = self.corpus, self.corpus.val
        texts, logits, hit_rate = self.write(self.films, val)
        reports = [example.report for example in corpus.examples]
        scores = r2gen_scores(reports[val.start : val.stop], texts, reports[: val.start])
        return {
            "bleu_4": scores["bleu_4"],
            "rouge_l": scores["rouge_l"],
            "auroc": mean_auroc(corpus.topics[val].numpy(), logits) if self.model.topics else None,
            "passing": corpus.share_passing(texts, val),
            "distinct": len(set(texts)),
            "val_hit_rate": hit_rate if self.model.keywords else None,
        }
