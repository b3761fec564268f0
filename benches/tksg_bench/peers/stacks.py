"""The peers: each reads DICOM files, runs the model, and gives a text and the findings' probabilities."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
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
from tksg_bench.peers.parts import GRAPHS, PROMPT, modules

Drafts = tuple[list[list[int]], Floats]  # each study's tokens and probabilities


def read(path: Path, side: int) -> Floats:
    """The usual way, as pydicom's guide has it: both look-ups on every pixel, then Pillow."""
    dataset = pydicom.dcmread(path)
    values = apply_voi_lut(apply_modality_lut(dataset.pixel_array, dataset), dataset).astype(np.float32)
    small = np.asarray(Image.fromarray(values).resize((side, side), Image.Resampling.BILINEAR))
    small = -small if dataset.PhotometricInterpretation == "MONOCHROME1" else small
    return np.asarray((small - small.mean()) / small.std())


class Stack(ABC):
    def __init__(self, bundle: Bundle) -> None:
        self.search, self.side = bundle.manifest.search, bundle.manifest.preprocessing.side
        self.index = ReportIndex(bundle)

    @abstractmethod
    def run(self, part: str, *inputs: Floats) -> Sequence[Floats]: ...

    @abstractmethod
    def generate(self, memory: Floats) -> list[list[int]]: ...

    def draft(self, pixels: Floats, towers: int, trunk: str) -> Drafts:
        """From (studies, 2, side, side). The second tower sees one view."""
        features, queries = self.run(trunk, pixels.reshape(-1, 1, self.side, self.side))
        queries = queries.reshape(len(pixels), 2, -1).mean(1)
        if towers == 2:
            self.run("tower", pixels[:, :1])  # untrained, so its query would only spoil the text
        retrieved = np.stack([self.index.retrieve(query, None)[0] for query in queries])
        probabilities, memory = self.run("guide", features.reshape(len(pixels), -1, features.shape[2]), retrieved)
        return [[token for token in text if token > END] for text in self.generate(memory)], probabilities


class TorchStack(Stack):
    def __init__(self, bundle: Bundle, parts: Mapping[str, Any], cache: bool) -> None:
        super().__init__(bundle)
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
            max_length=self.search.max_tokens,
            early_stopping=True,
            use_cache=self.cache,
        )[:, 1:].tolist()  # fmt: skip
        return texts


class Int8Stack(Stack):
    def __init__(self, bundle: Bundle, threads: int, folder: Path) -> None:
        """`folder` is what `write_int8` wrote."""
        super().__init__(bundle)
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or one part's threads slow the next
        self.sessions = {
            part: ort.InferenceSession(folder / f"{part}.onnx", options, ["CPUExecutionProvider"]) for part in GRAPHS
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
            max_length=2 * self.search.max_tokens,  # Whisper writes half of it at most
        )
        return [[*PROMPT, *result.sequences_ids[0]] for result in results]


PEERS = {  # the stack, how many towers it runs, and its trunk
    "(a) PyTorch, two towers, no cache": ("uncached", 2, "trunk"),
    "(b) PyTorch, two towers, cached generate": ("cached", 2, "trunk"),
    "(c) ONNX Runtime and CTranslate2, int8, two towers": ("int8", 2, "trunk"),
    "(c) ONNX Runtime and CTranslate2, int8, one tower": ("int8", 1, "trunk"),
    "(c) the same, with tksg's pruned trunk": ("int8", 1, "pruned"),
}


class Team:
    """Every peer, each with this many threads."""

    def __init__(self, bundle: Bundle, threads: int, folder: Path) -> None:
        parts = modules(bundle)
        torch.set_num_threads(threads)
        self.side = bundle.manifest.preprocessing.side
        self.stacks: dict[str, Stack] = {
            "uncached": TorchStack(bundle, parts, cache=False),
            "cached": TorchStack(bundle, parts, cache=True),
            "int8": Int8Stack(bundle, threads, folder),
        }

    def draft(self, peer: str, pixels: Floats) -> Drafts:
        stack, towers, trunk = PEERS[peer]
        return self.stacks[stack].draft(pixels, towers, trunk)


_teams: list[Team] = []  # a worker process's own


def start_worker(model: Path, folder: Path) -> None:
    _teams.append(Team(Bundle.open(model), 1, folder))


def report_chunk(peer: str, studies: Sequence[Sequence[Path]]) -> Drafts:
    return _teams[0].draft(peer, np.array([[read(path, _teams[0].side) for path in study] for study in studies]))
