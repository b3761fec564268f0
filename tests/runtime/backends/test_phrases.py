"""The phrase table and the early stop may save time, and may change no text."""

import zlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tksg.backends.cpu import CpuBackend
from tksg.backends.phrases import PhraseTable
from tksg.backends.self_test import self_test
from tksg.bundle.manifest import Bundle, SearchConfig
from tksg.bundle.tokenizer import END, PAD, SENTENCE
from tksg.datasets.loading import read_splits
from tksg.errors import TksgError
from tksg.inference.plan import study_plan
from tksg.inference.stages import Inference, Request, following
from tksg.inputs.pictures import read_picture
from tksg.records import Finding
from tksg_export.reference_search import plain_search
from tksg_train.model.stages import EagerWorkspace, Step, follow_plan

STOP = SearchConfig().full_stop

WORDS = STOP + 5
ALLOWED = (np.arange(WORDS) >= STOP) | (np.arange(WORDS) == END)


class Language(EagerWorkspace):
    """A made-up decoder under the real rules of search. Its studies' logits differ by `noise`."""

    scores_trees = True

    def __init__(self, config, seed, sharpness, noise):
        self.seed, self.sharpness, self.noise, self.study, self.steps, self.passes = seed, sharpness, noise, 0, 0, 0
        self.device, self.buffers, self.step = "cpu", {}, Step(None, config)
        self.step.predict = self.predict
        self.stages = {"step": self.step}

    def logits(self, text):
        text = [token for token in text if token != PAD]
        key = zlib.crc32(bytes(text))
        common, own = (np.random.default_rng([self.seed, key, n]).normal(size=WORDS) for n in (0, 1 + self.study))
        common[STOP] += 0.5
        common[END] += 0.4 * len(text) - 1
        return np.where(ALLOWED, self.sharpness * common + self.noise * own, -30).astype(np.float32)

    def read(self, texts, *_):
        return torch.tensor(np.array([[self.logits(text)] for text in texts.tolist()]))

    def predict(self, state):
        self.steps += 1
        return self.read(state["words"][0]).transpose(0, 1), {}

    def clear_cache(self):
        pass

    def score(self, row, tree):
        self.passes += 1
        logits = self.read(tree["tokens"] * tree["visible"]).transpose(0, 1)
        tokens, due, allowed = (torch.tensor(tree[name])[None] for name in ("tokens", "due", "allowed"))
        found = follow_plan(logits, tokens == STOP, due, allowed)
        return [part[0].numpy() for part in found]

    def plainly(self, config, plan):
        model, guidance = SimpleNamespace(generator=self), SimpleNamespace(memory=[], topic=None)
        return plain_search(model, guidance, config, torch.tensor(ALLOWED), plan)


def test_whatever_the_language_the_text_is_that_of_a_plain_search():
    proved = doubted = 0
    for seed in range(120):
        random = np.random.default_rng(seed)
        config = SearchConfig(int(random.integers(1, 4)), int(random.choice([8, 16])), 4, random.choice([0, 0.6, 1]))
        space = Language(config, seed, random.choice([1.5, 3, 6]), random.choice([0.1, 0.5, 2]))
        table, plan = PhraseTable(config), [[], [STOP + 1, SENTENCE]][seed % 2]
        for space.study in range(8):
            space.steps = space.passes = 0
            (found,) = table.search(space, ALLOWED[None], [plan])
            assert found.tokens == space.plainly(config, plan), (seed, space.study)
            proved, doubted = proved + (not space.steps), doubted + bool(space.steps and space.passes)
    assert min(proved, doubted) > 100


def test_a_plan_whose_texts_keep_changing_is_seldom_tried():
    config = SearchConfig(3, 16, 4)
    space, table = Language(config, 0, 0, 8), PhraseTable(config)
    for space.study in range(80):
        table.search(space, ALLOWED[None], [[]])
    assert 0 < space.passes <= 13


def test_a_negative_length_penalty_is_refused():
    with pytest.raises(ValueError, match="0 or more"):
        SearchConfig(length_penalty=-1)


def test_the_starter_writes_the_same_texts_in_under_half_the_steps(data, monkeypatch):
    starter = Bundle.open()
    inference, steps = Inference(starter, backend := CpuBackend(starter)), []
    studies = read_splits(data / "iu-xray")[1][:30]
    normal = {name: Finding(0, "absent") for name in starter.manifest.calibration.thresholds(1).points}
    plan = following(study_plan(normal, 0.45, starter.manifest, inference.vocabulary))
    requests = [Request(inference.encode([read_picture(study.images[0], 256)]), plan=plan) for study in studies]
    run = backend.sessions["step"].run
    monkeypatch.setattr(backend.sessions["step"], "run", lambda buffers: steps.append(1) or run(buffers))

    def texts():
        steps.clear()
        return [inference.answer([request])[0].hypothesis.tokens for request in requests], len(steps)

    quick, few = texts()
    assert [answer.hypothesis.tokens for answer in inference.answer(requests)] == quick  # hits and misses in one batch
    inference.phrases = None
    slow, many = texts()
    assert quick == slow
    assert few < many / 2


def test_a_broken_scoring_graph_fails_the_self_test(tiny_bundle, monkeypatch):
    backend = CpuBackend(tiny_bundle)
    run = backend.sessions["score"].run
    monkeypatch.setattr(backend.sessions["score"], "run", lambda buffers: [part - 1 for part in run(buffers)])
    with pytest.raises(TksgError, match="score graph is off"):
        self_test(tiny_bundle, backend)
