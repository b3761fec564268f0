"""Retrieval during training: the reports' embeddings, and a search of them by brute force."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tksg_train.data.corpus import Corpus
from tksg_train.loop import Tensors
from tksg_train.model.tksg import Tksg
from tksg_train.pretrained.towers import Clip


class Archive:
    """Making one sets up the retriever's text side, which is the same whenever a run resumes."""

    def __init__(self, model: Tksg, corpus: Corpus, clip: Clip | None, device: torch.device) -> None:
        retriever, train = model.retriever, corpus.train.stop
        embeddings, self.to_student = torch.zeros(len(corpus.examples), model.config.embedding), None
        if clip:
            taught = clip.embed_reports([example.report for example in corpus.examples[: corpus.val.stop]], device)
            if retriever:
                self.to_student = retriever.distil(corpus.reports[:train], taught[:train]).to(device)
            else:
                embeddings[: len(taught)] = taught
        elif retriever:
            retriever.fit_words(corpus.reports[:train])
        self.embeddings = (retriever.embed(corpus.reports) if retriever else embeddings).to(device)
        self.indexed = self.embeddings[:train]
        self.patients, self.count = corpus.patients.to(device), min(model.config.retrieved, train)

    def targets(self, batch: Tensors) -> Tensor:
        """What the built-in retriever's queries should be."""
        if self.to_student is None:
            return self.embeddings[batch["studies"]]
        return normalize(batch["queries"] @ self.to_student)

    def neighbours(self, query: Tensor, studies: Tensor | None) -> tuple[Tensor, Tensor]:
        """Section III-B: the mean embedding of the N_R nearest reports of other patients, and whether each study's own
        report would have been among them. `studies` is None for those outside the corpus."""
        query = normalize(query.detach().float())
        with torch.autocast(query.device.type, enabled=False):  # in bfloat16, hundreds of reports would tie
            scores = query @ self.indexed.T
        if studies is not None:
            scores[self.patients[studies, None] == self.patients[: len(self.indexed)]] = -torch.inf
        best, nearest = scores.topk(self.count)
        found = best.isfinite()[..., None]
        own = torch.zeros_like(query) if studies is None else self.embeddings[studies]
        hits = (query * own).sum(1) >= best[:, -1] - 1e-5  # copies tie
        return (self.indexed[nearest] * found).sum(1) / found.sum(1), hits
