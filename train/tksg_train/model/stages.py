"""The stages that serving runs, as modules on named tensors. Exporting them gives the bundle's graphs.

A variant with no keywords has no `query`, `retrieved` or `keywords`, and one with no topics
has no `evidence` or `logits`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tksg.backends import NEXT, Graph, Workspace
from tksg.backends.search import DEAD
from tksg.bundle.manifest import SearchConfig
from tksg.bundle.tokenizer import END, PAD, SENTENCE
from tksg_train.model.tksg import Tksg
from tksg_train.model.transformer import KeysValues

Tensors = Mapping[str, Tensor]


def layer_names(kind: str, depth: int) -> tuple[str, str]:
    return f"{kind}_keys_{depth}", f"{kind}_values_{depth}"


class Stage(nn.Module):
    def __init__(self, model: Tksg) -> None:
        super().__init__()
        self.model = model

    def memory(self, inputs: Tensors) -> list[KeysValues]:
        names = (layer_names("memory", depth) for depth in range(self.model.config.layers))
        return [(inputs[keys], inputs[values]) for keys, values in names]


class Encode(Stage):
    """pixels (images, side, side) -> features (images, patches, features), query (images, embedding)"""

    def forward(self, inputs: Tensors) -> Tensors:
        model, pixels = self.model, inputs["pixels"]
        outputs = {"features": model.trunk(pixels)}
        if model.keywords:
            outputs["query"] = model.tower(pixels) if model.tower else model.query(outputs["features"])
        return outputs


class Guide(Stage):
    """views (studies, 2 * patches, features), retrieved (studies, embedding) -> all that stays fixed during search"""

    def forward(self, inputs: Tensors) -> Tensors:
        guidance = self.model.guide(inputs["views"], inputs.get("retrieved"))
        outputs: dict[str, Any] = (
            {} if guidance.evidence is None else {"evidence": guidance.evidence, "logits": guidance.logits}
        )
        if guidance.keywords is not None:
            outputs["keywords"] = guidance.keywords.int()
        outputs["topic"] = guidance.topic
        for depth, memory in enumerate(guidance.memory):
            outputs.update(zip(layer_names("memory", depth), memory, strict=True))
        return outputs


class Step(Stage):
    """One step of beam search for every study. `tksg.backends.search.start_state` gives the state's shapes.

    A study's beams are the queries of one attention, so they share its guidance. The cache is never reordered: step t
    appends beam b as row t * beams + b, and `ancestry[study, beam, t]` is the b that this beam descends from.
    The cache grows with each step or, if `fixed`, has its full size from the start and is written in place.
    """

    def __init__(self, model: Tksg, config: SearchConfig, fixed: bool = False) -> None:
        super().__init__(model)
        self.config, self.fixed = config, fixed

    def empty_cache(self, studies: int) -> Tensors:
        model, rows = self.model.config, self.config.beams * self.config.max_tokens if self.fixed else 0
        weight = self.model.generator.classifier.weight
        return {
            name: weight.new_zeros(studies, model.heads, rows, model.width // model.heads)
            for depth in range(model.layers)
            for name in layer_names("cache", depth)
        }

    def forward(self, state: Tensors) -> Tensors:
        logits, cache = self.predict(state)
        return {NEXT + name: value for name, value in (self.choose(state, logits) | cache).items()}

    def predict(self, state: Tensors) -> tuple[Tensor, dict[str, Tensor]]:
        beams, position = self.config.beams, state["position"].long()
        cache: dict[str, Tensor] = {}

        def extend(depth: int, new: KeysValues) -> KeysValues:
            keys, values = layer_names("cache", depth)
            for name, rows in zip((keys, values), new, strict=True):
                old = state[name]
                cache[name] = write_rows(old, rows, position * beams) if self.fixed else torch.cat([old, rows], 2)
            return cache[keys], cache[values]

        visible = (state["ancestry"][..., None] == torch.arange(beams, device=position.device).int()).flatten(2)
        if not self.fixed:
            visible = visible[:, :, : state["cache_keys_0"].shape[2] + beams]
        logits = self.model.generator(
            self.last_words(state), position[:, None], state["topic"], self.memory(state), visible[:, None], extend
        )
        return logits, cache

    def last_words(self, state: Tensors) -> Tensor:
        return state["words"].gather(2, state["position"].long()[:, None, None].expand(-1, self.config.beams, 1))[
            ..., 0
        ]

    def choose(self, state: Tensors, logits: Tensor) -> dict[str, Tensor]:
        beams, size = self.config.beams, logits.shape[2]
        length = state["position"][:, None] + 1
        due = state["plan"].gather(1, state["cursor"].long())  # (studies, beams)
        gains, endings = follow_plan(logits, self.last_words(state) == self.config.full_stop, due, state["allowed"])
        endings = state["scores"] + endings
        scores, choice = (state["scores"][..., None] + gains).flatten(1).topk(beams)
        parent = choice // size
        word = (choice - parent * size).int()

        # An ending counts if it is among the best `beams` of all candidates. Only the best one's words are kept.
        bar = torch.cat([scores, endings], 1).topk(beams).values[:, -1:].clamp(min=DEAD / 2)
        divisor = length.float() ** self.config.length_penalty
        endings = torch.where((endings >= bar) & ~state["done"][:, None], endings / divisor, DEAD)
        top, winner = endings.topk(1)
        best = torch.where(top > state["finished"][:, :1], select(state["words"], winner)[:, 0], state["best"])
        finished = torch.cat([state["finished"], endings], 1).topk(beams).values

        new = (torch.arange(self.config.max_tokens + 1, device=logits.device).int() == length)[:, None]
        own = torch.arange(beams, device=logits.device).int()[:, None]
        due = due.gather(1, parent)
        advance = (due > SENTENCE) | ((due == SENTENCE) & (word == self.config.full_stop))
        # A study is done when `beams` texts have ended and no live beam scores better than the worst of them. To stop
        # as soon as no live beam can beat the best of them gives the same text.
        outdone = finished[:, -1:] >= scores[:, :1] / divisor
        hopeless = finished[:, :1] >= scores[:, :1] / self.config.largest_divisor
        return {
            "position": length[:, 0],
            "words": torch.where(new, word[..., None], select(state["words"], parent)),
            "ancestry": torch.where(new[..., :-1], own, select(state["ancestry"], parent)),
            "scores": scores,
            "cursor": state["cursor"].gather(1, parent) + advance.int(),
            "finished": finished,
            "best": best,
            "done": state["done"] | (outdone | hopeless)[:, 0],
        }


class Score(Stage):
    """A whole tree of words in one pass. `tksg.backends.phrases.Tree` gives the inputs, each (studies, nodes, ...)."""

    def __init__(self, model: Tksg, config: SearchConfig) -> None:
        super().__init__(model)
        self.full_stop = config.full_stop

    def forward(self, inputs: Tensors) -> Tensors:
        tokens, visible = inputs["tokens"], inputs["visible"][:, None]
        logits = self.model.generator(tokens, inputs["depths"], inputs["topic"], self.memory(inputs), visible)
        gains, endings = follow_plan(logits, tokens == self.full_stop, inputs["due"], inputs["allowed"])
        return {"gains": gains, "endings": endings}


def follow_plan(logits: Tensor, stopped: Tensor, due: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
    """What each next word adds to a beam's score (studies, beams, words), and what ending adds (studies, beams).

    A word of the plan is forced at no cost; otherwise any allowed word may follow.
    """
    vocabulary = torch.arange(logits.shape[2], device=logits.device).int()
    gains = logits.float().log_softmax(2)
    endings = torch.where((due == PAD) & stopped, gains[:, :, END], DEAD)
    gains = torch.where((allowed & (vocabulary != END))[:, None], gains, DEAD)
    forced = torch.where(vocabulary == due[..., None], 0.0, DEAD)
    return torch.where((due > SENTENCE)[..., None], forced, gains), endings


def select(rows: Tensor, beams: Tensor) -> Tensor:
    """rows (studies, beams, n), at the given beams (studies, m) -> (studies, m, n)"""
    return rows.gather(1, beams[..., None].expand(-1, -1, rows.shape[2]))


def write_rows(cache: Tensor, rows: Tensor, start: Tensor) -> Tensor:
    """Write rows (studies, heads, beams, n) into the cache from row `start` (studies,) on."""
    if torch.onnx.is_in_onnx_export():
        return torch.onnx.ops.symbolic(
            "TensorScatter", (cache, rows, start), {"axis": 2}, dtype=cache.dtype, shape=cache.shape
        )
    index = start[:, None] + torch.arange(rows.shape[2], device=rows.device)
    return cache.scatter_(2, index[:, None, :, None].expand_as(rows), rows.to(cache.dtype))


class EagerWorkspace(Workspace):
    """Runs the stages as they are, with a growing cache."""

    shrinks = True

    def __init__(self, model: Tksg, config: SearchConfig) -> None:
        self.step = Step(model, config)
        self.stages: dict[Graph, Stage] = {"encode": Encode(model), "guide": Guide(model), "step": self.step}
        self.device = model.generator.classifier.weight.device
        self.buffers: dict[str, Tensor] = {}

    def put(self, name: str, array: NDArray[Any]) -> None:
        self.buffers[name] = torch.tensor(array, device=self.device)

    def get(self, name: str) -> NDArray[Any]:
        return self.buffers[name].contiguous().cpu().numpy()

    @torch.no_grad()
    def run(self, graph: Graph, times: int = 1) -> None:
        for _ in range(times):
            outputs = self.stages[graph](self.buffers)
            self.buffers |= {name.removeprefix(NEXT): value for name, value in outputs.items()}

    def clear_cache(self) -> None:
        self.buffers |= self.step.empty_cache(len(self.buffers["topic"]))

    def keep(self, rows: NDArray[np.intp]) -> None:
        self.buffers = {name: buffer[rows] for name, buffer in self.buffers.items()}
