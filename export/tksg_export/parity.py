"""Does a bundle compute what PyTorch computes?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import normalize

from tksg.backends.cpu import CpuBackend
from tksg.bundle import Bundle
from tksg.datasets import Example
from tksg.decisions import probabilities
from tksg.errors import TksgError
from tksg.inference import Inference, Request
from tksg.pixels import prepare
from tksg.reading import read_picture
from tksg_export.plain_search import plain_search
from tksg_train.bundles import load_model

BATCH_SIZES = (1, 3, 16)
SAME_TOKENS, MAX_DRIFT, RECALL = 0.99, 1e-3, 0.99


@dataclass(frozen=True)
class Parity:
    studies: int
    same_tokens: float  # the share of studies, at the worst batch size
    drift: float  # the largest difference of a probability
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
    backend.lanes = 1  # or a small sample would be split, and never fill a batch
    index, allowed = inference.index, torch.from_numpy(inference.allowed)
    reports = torch.from_numpy(index.index.get_items(index.nodes))
    requests, texts, expected, recalls = [], [], [], []
    for study in studies:
        pictures = [read_picture(path, settings.picture_side) for path in study.images[:2]]
        requests.append(Request(inference.encode(pictures)))
        pixels = np.stack([prepare(picture, settings) for picture in pictures])
        features = model.trunk(torch.from_numpy(pixels)).flatten(0, 1)[None]
        query = normalize(model.query(features))[0]
        retrieved, similar = index.retrieve(query.numpy(), None)
        last = (reports @ query).topk(len(similar)).values[-1].item()  # by score, since equal reports tie
        recalls.append(np.mean([case.score >= last - 1e-4 for case in similar]))
        guidance = model.guide(features, torch.from_numpy(retrieved)[None])
        expected.append(probabilities(guidance.evidence[0].numpy()))
        plan = inference.plan(guidance.evidence[0].numpy())
        texts.append(plain_search(model, guidance, bundle.manifest.search, allowed, plan))
        advance(len(texts), len(studies))

    shares, drift = [], 0.0
    for backend.study_rows in BATCH_SIZES:
        answers = inference.answer(requests)
        shares.append(np.mean([answer.hypothesis.tokens == text for answer, text in zip(answers, texts, strict=True)]))
        drift = np.maximum(drift, np.abs(probabilities(np.stack([a.evidence for a in answers])) - expected).max())
    return Parity(len(studies), float(min(shares)), float(drift), float(np.mean(recalls)))
