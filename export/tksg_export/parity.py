"""Does a bundle compute what PyTorch computes?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn.functional import normalize

from tksg.arrays import sigmoid, unit
from tksg.backends.cpu import CpuBackend
from tksg.bundle.manifest import Bundle
from tksg.bundle.preprocessing import prepare
from tksg.datasets.loading import Example
from tksg.errors import TksgError
from tksg.findings import FOUR_FINDINGS
from tksg.inference.plan import study_plan
from tksg.inference.stages import Inference, Request, following
from tksg.inputs.pictures import read_picture
from tksg.records import Finding
from tksg_export.reference_search import plain_search
from tksg_train.checkpoints import load_model
from tksg_train.model.stages import Encode

BATCH_SIZES = (1, 3, 16)
SAME_TOKENS, MAX_DRIFT, RECALL = 0.99, 1e-3, 0.99


@dataclass(frozen=True)
class Parity:
    studies: int
    same_tokens: float  # the share of studies, at the worst batch size, with or without the phrase table
    drift: float  # the largest difference of a probability, or of a query
    recall: float  # of the index against brute force

    def require(self) -> None:
        """Two candidates can tie within rounding, so one study may differ however few are compared."""
        differing = round((1 - self.same_tokens) * self.studies)
        if differing > max(self.studies > 1, (1 - SAME_TOKENS) * self.studies) or not self.drift <= MAX_DRIFT:
            raise TksgError(
                f"The exported graphs do not match PyTorch: {differing} of {self.studies} texts differ, and a "
                f"probability by {self.drift:.2g}. No bundle was written. Please report this, with `tksg doctor`."
            )
        if self.recall < RECALL:
            raise TksgError(f"The index finds only {self.recall:.1%} of the nearest reports. No bundle was written.")


@torch.no_grad()
def measure_parity(bundle: Bundle, studies: Sequence[Example], advance: Callable[[int, int], None]) -> Parity:
    model, backend, settings = load_model(bundle), CpuBackend(bundle), bundle.manifest.preprocessing
    inference = Inference(bundle, backend)
    backend.threads = 1  # or a small sample would be split, and never fill a batch
    index, allowed = inference.index, torch.from_numpy(inference.allowed)
    requests, texts, expected, recalls, drift = [], list[list[int]](), [], [], np.zeros(())
    plans: list[list[int]] = []
    reports = torch.from_numpy(index.index.get_items(index.nodes)) if index else torch.zeros(0)
    for study in studies:
        pictures = [read_picture(path, settings) for path in study.images[:2]]
        requests.append(Request(inference.encode(pictures)))
        encoded = Encode(model)({"pixels": torch.from_numpy(np.stack([prepare(p, settings) for p in pictures]))})
        features, retrieved = encoded["features"][[0, -1]].flatten(0, 1)[None], None
        if index:
            query = normalize(encoded["query"].mean(0), dim=0)
            ours = unit(np.mean([view.query for view in requests[-1].views], 0))
            drift = np.maximum(drift, np.abs(ours - query.numpy()).max())
            mean, similar = index.retrieve(query.numpy(), None)
            retrieved = torch.from_numpy(mean)[None]
            last = (reports @ query).topk(len(similar)).values[-1].item()  # by score, since equal reports tie
            recalls.append(np.mean([case.score >= last - 1e-4 for case in similar]))
        guidance = model.guide(features, retrieved)
        expected.append(sigmoid((features[:, 0, :0] if guidance.logits is None else guidance.logits)[0].numpy()))
        named = FOUR_FINDINGS[: len(texts) % 3]  # plans of no finding, of one and of two in turn
        findings = {name: Finding(0.5, "present" if name in named else "absent") for name in FOUR_FINDINGS}
        plans.append(study_plan(findings, None, bundle.manifest, inference.vocabulary))
        texts.append(plain_search(model, guidance, bundle.manifest.search, allowed, plans[-1]))
        advance(len(texts), len(studies))

    requests = [replace(request, plan=following(plan)) for request, plan in zip(requests, plans, strict=True)]
    shares = []
    passes = [*((rows, None) for rows in BATCH_SIZES), (1, inference.phrases)]
    for backend.study_rows, inference.phrases in passes:
        answers = inference.answer(requests)
        shares.append(np.mean([answer.hypothesis.tokens == text for answer, text in zip(answers, texts, strict=True)]))
        found = sigmoid(np.stack([answer.detection.logits for answer in answers]))
        drift = np.maximum(drift, np.abs(found - expected).max(initial=0))
    return Parity(len(studies), float(min(shares)), float(drift), float(np.mean(recalls or 1)))
