"""The peers: each reads DICOM files, runs the model, and gives a text and the findings' probabilities."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
import pydicom
import torch
from PIL import Image
from pydicom.pixels.processing import apply_modality_lut, apply_voi_lut
from transformers.modeling_outputs import BaseModelOutput

from tksg.arrays import Floats
from tksg.backends.onnx_runtime import ort
from tksg.bundle.manifest import Bundle
from tksg.bundle.retrieval import ReportIndex
from tksg.bundle.tokenizer import END
from tksg_bench.peers.parts import PROMPT, load, modules

Drafts = tuple[list[list[int]], Floats]  # each study's tokens and probabilities


def read(path: Path, side: int) -> Floats:
    """The usual way, as pydicom's guide has it: both look-ups on every pixel, then Pillow."""
    dataset = pydicom.dcmread(path)
    values = apply_voi_lut(apply_modality_lut(dataset.pixel_array, dataset), dataset).astype(np.float32)
    small = np.asarray(Image.fromarray(values).resize((side, side), Image.Resampling.BILINEAR))
    small = -small if dataset.PhotometricInterpretation == "MONOCHROME1" else small
    return np.asarray((small - small.mean()) / small.std())


class Stack(ABC):
    """It writes `length` tokens, as many as tksg's reports have."""

    def __init__(self, bundle: Bundle, length: int) -> None:
        self.search, self.length, self.index = bundle.manifest.search, length, ReportIndex(bundle)

    @abstractmethod
    def run(self, part: str, *inputs: Floats) -> Sequence[Floats]: ...

    @abstractmethod
    def generate(self, memory: Floats) -> list[list[int]]: ...

    def draft(self, pixels: Floats, towers: int) -> Drafts:
        """From (studies, views, side, side). The second tower sees one view."""
        features, queries = self.run("trunk", pixels.reshape(-1, 1, *pixels.shape[2:]))
        features = features.reshape(len(pixels), -1, *features.shape[1:])[:, [0, -1]]
        queries = queries.reshape(*pixels.shape[:2], -1).mean(1)
        if towers == 2:
            self.run("tower", pixels[:, :1])  # untrained, so its query would only spoil the text
        retrieved = np.stack([self.index.retrieve(query, None)[0] for query in queries])
        probabilities, memory = self.run("guide", features.reshape(len(pixels), -1, features.shape[3]), retrieved)
        return [[token for token in text if token > END] for text in self.generate(memory)], probabilities


class TorchStack(Stack):
    def __init__(self, bundle: Bundle, length: int, parts: Mapping[str, Any], cache: bool) -> None:
        super().__init__(bundle, length)
        self.parts, self.cache = parts, cache

    @torch.inference_mode()
    def run(self, part: str, *inputs: Floats) -> Sequence[Floats]:
        return [output.numpy() for output in self.parts[part](*map(torch.from_numpy, inputs))]

    @torch.inference_mode()
    def generate(self, memory: Floats) -> list[list[int]]:
        encoded: Any = torch.from_numpy(memory)
        texts: list[list[int]] = self.parts["decoder"].generate(
            encoder_outputs=BaseModelOutput(encoded),
            decoder_input_ids=torch.tensor([PROMPT] * len(memory)),
            num_beams=self.search.beams,
            max_new_tokens=self.length,
            min_new_tokens=self.length,
            early_stopping=True,
            use_cache=self.cache,
        )[:, 1:].tolist()  # fmt: skip
        return texts


class Int8Stack(Stack):
    def __init__(self, bundle: Bundle, length: int, threads: int, folder: Path) -> None:
        """`folder` is what `write_int8` wrote."""
        super().__init__(bundle, length)
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or one part's threads slow the next
        self.sessions = {
            path.stem: ort.InferenceSession(path, options, ["CPUExecutionProvider"]) for path in folder.glob("*.onnx")
        }
        self.decoder = ctranslate2.models.Whisper(str(folder / "decoder"), compute_type="int8", intra_threads=threads)

    def run(self, part: str, *inputs: Floats) -> Sequence[Floats]:
        session = self.sessions[part]
        return list(session.run(None, {i.name: x for i, x in zip(session.get_inputs(), inputs, strict=True)}))

    def generate(self, memory: Floats) -> list[list[int]]:
        results = self.decoder.generate(
            ctranslate2.StorageView.from_array(memory),
            [PROMPT] * len(memory),
            beam_size=self.search.beams,
            suppress_tokens=[END],
            max_length=2 * self.length,  # Whisper writes half of it at most
        )
        return [[*PROMPT, *result.sequences_ids[0]] for result in results]


@dataclass(frozen=True)
class Peer:
    stack: str
    model: str = "paper"
    towers: int = 2


PEERS = {
    "(a) PyTorch, two towers, no cache": Peer("uncached"),
    "(b) PyTorch, two towers, cached generate": Peer("cached"),
    "(c) ONNX Runtime and CTranslate2, int8, two towers": Peer("int8"),
    "(c) the same, with Swin-T alone": Peer("int8", towers=1),
    "(c) the same, with tksg's own model": Peer("int8", "own", 1),
}


class Peers:
    """Each with this many threads. `folder` holds what `write_int8` wrote for the two models."""

    def __init__(self, bundle: Bundle, length: int, threads: int, folder: Path) -> None:
        paper = load(bundle, "paper")
        parts, manifest = modules(paper, tower=True), bundle.manifest
        torch.set_num_threads(threads)
        self.sides = {"paper": paper.trunk.side, "own": manifest.preprocessing.side}
        self.views = {"paper": 2, "own": 1 + manifest.reads_laterals}
        self.stacks: dict[tuple[str, str], Stack] = {
            ("uncached", "paper"): TorchStack(bundle, length, parts, cache=False),
            ("cached", "paper"): TorchStack(bundle, length, parts, cache=True),
            **{("int8", model): Int8Stack(bundle, length, threads, folder / model) for model in self.sides},
        }

    def draft(self, name: str, pixels: Floats) -> Drafts:
        peer = PEERS[name]
        return self.stacks[peer.stack, peer.model].draft(pixels[:, : self.views[peer.model]], peer.towers)


_own: list[Peers] = []  # a worker process's


def start_worker(model: Path, length: int, folder: Path) -> None:
    _own.append(Peers(Bundle.open(model), length, 1, folder))


def report_chunk(name: str, studies: Sequence[Sequence[Path]]) -> Drafts:
    """Every film is read, since nothing else tells which is the frontal one."""
    side = _own[0].sides[PEERS[name].model]
    return _own[0].draft(name, np.array([[read(path, side) for path in study] for study in studies]))
