"""What every phase of training shares: processes, mixed precision, loading ahead, and resuming after a kill.

All randomness is drawn from the seed, the epoch and the place in it. So a resumed run is exact, and any number of
processes see the same batches, of which each takes every n-th item.
"""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from rich.progress import Progress
from torch import Tensor, nn
from torch.utils.data import DataLoader

from tksg.atomic_files import replacing
from tksg.errors import TksgError
from tksg_train.config import Precision

T = TypeVar("T")
R = TypeVar("R")
Metrics = dict[str, Any]
Tensors = dict[str, Tensor]
LAST, METRICS = "last.pt", "metrics.jsonl"
MOST_READERS = 8


def chunks(items: Sequence[T], size: int) -> list[list[T]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def _caught(load: Callable[[T], R], item: T) -> R | TksgError:
    """A DataLoader would wrap the message in its worker's traceback."""
    try:
        return load(item)
    except TksgError as error:
        return error


class Team:
    """This process and its peers under torchrun. The first one writes the files."""

    def __init__(self, precision: Precision = "auto", bar: Progress | None = None) -> None:
        self.accelerator = Accelerator(cpu=not torch.cuda.is_available())
        self.device: torch.device = self.accelerator.device
        self.rank: int = self.accelerator.process_index
        self.size: int = self.accelerator.num_processes
        self.bar = bar if bar and not self.rank else Progress(disable=True)
        on_gpu = self.device.type == "cuda"
        if precision == "auto" and on_gpu:
            precision = "bfloat16" if torch.cuda.is_bf16_supported(False) else "float16"
        elif precision == "auto":
            precision = "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"
        self.dtype: torch.dtype = getattr(torch, precision)
        self.readers = on_gpu * min(MOST_READERS, (os.cpu_count() or 1) // self.size)

    def autocast(self) -> torch.autocast:
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)

    def wait(self) -> None:
        self.accelerator.wait_for_everyone()

    def write(self, path: Path, content: bytes) -> None:
        if not self.rank:
            with replacing(path) as file:
                file.write(content)

    def loaded(self, load: Callable[[T], R], items: Sequence[T], description: str = "") -> Iterator[R]:
        """With a GPU, other processes read the next items meanwhile."""
        loader = DataLoader[Any](
            items,  # type: ignore[arg-type]
            None,
            collate_fn=partial(_caught, load),
            num_workers=self.readers,
            generator=torch.Generator(),
        )
        for result in self.bar.track(loader, len(items), description=description) if description else loader:
            if isinstance(result, TksgError):
                raise result
            yield result

    def spread(self, load: Callable[[T], Any], work: Callable[[Any], R], items: Sequence[T], what: str = "") -> list[R]:
        """`work(load(item))` for every item, each by one process. All get every result, in order."""
        own = map(work, self.loaded(load, items[self.rank :: self.size], what))
        results = gather_object(list(zip(range(self.rank, len(items), self.size), own, strict=True)))
        return [result for _, result in sorted(results, key=lambda pair: pair[0])]


@dataclass(frozen=True)
class Share:
    """One process's part of a batch."""

    items: list[int]  # the whole batch
    own: slice
    weight: float  # of its sum of losses, whose mean over the processes is then the whole batch's
    seed: tuple[int, int, int]  # the run's seed, the epoch, and the place in it

    @property
    def epoch(self) -> int:
        return self.seed[1]

    def random(self, item: int) -> np.random.Generator:
        return np.random.default_rng([*self.seed, item])


class Task(nn.Module, ABC):
    """What a phase learns. `forward` gives its losses, each summed over one share and divided as for the whole batch.
    Values whose name does not end in `_loss` are only recorded."""

    @abstractmethod
    def schedule(self, random: np.random.Generator) -> list[list[int]]: ...
    @abstractmethod
    def loader(self) -> Callable[[Share], Tensors]: ...
    @abstractmethod
    def rates(self, step: int, epochs: float) -> Iterable[float]: ...
    @abstractmethod
    def validate(self) -> Metrics: ...


class Loop:
    def __init__(
        self, task: Task, optimizer: torch.optim.Optimizer, team: Team, folder: Path, seed: int, max_gradient: float
    ) -> None:
        self.task, self.optimizer, self.team, self.folder = task, optimizer, team, folder
        self.seed, self.max_gradient = seed, max_gradient
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=team.dtype == torch.float16)
        self.parts: dict[str, Any] = {"model": task, "optimizer": optimizer, "scaler": self.scaler}
        self.step = self.position = 0  # in the run, and in the epoch
        self.sums: dict[str, float] = {}  # of this epoch's losses
        self.history: list[Metrics] = []
        self.resumed = (folder / LAST).exists()
        if self.resumed:
            state = torch.load(folder / LAST, team.device, weights_only=True)
            for name, part in self.parts.items():
                part.load_state_dict(state[name])
            self.step, self.position, self.sums, self.history = state["progress"]

    def epochs(self, count: int, save_every: int, name: str) -> Iterator[Metrics]:
        """Each epoch's metrics. The epoch is saved as done once the caller asks for the next."""
        team = self.team
        shared = team.accelerator.prepare_model(self.task)
        for epoch in range(len(self.history), count):
            batches = self.task.schedule(np.random.default_rng([self.seed, epoch]))
            shares = [self.share(batch, epoch, place) for place, batch in enumerate(batches)][self.position :]
            loaded = team.loaded(self.task.loader(), shares, f"{name} {epoch + 1} of {count}")
            for share, batch in zip(shares, loaded, strict=True):
                rates = self.task.rates(self.step, epoch + self.position / len(batches))
                for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate
                for key, value in self.learn(shared.train(), share, batch).items():
                    self.sums[key] = self.sums.get(key, 0) + value / len(batches)
                self.step, self.position = self.step + 1, self.position + 1
                if self.step % save_every == 0:
                    self.save()
            with torch.no_grad():
                self.history.append({"epoch": epoch + 1, "step": self.step, **self.sums, **self.task.eval().validate()})
            yield self.history[-1]
            self.sums, self.position = {}, 0
            self.save()
        team.wait()

    def share(self, batch: list[int], epoch: int, place: int) -> Share:
        rank, size, seed = self.team.rank, self.team.size, (self.seed, epoch, place)
        if rank >= len(batch):  # it must still take part in the averaging of the gradients
            return Share(batch, slice(1), 0, seed)
        return Share(batch, slice(rank, None, size), size, seed)

    def learn(self, shared: nn.Module, share: Share, batch: Tensors) -> dict[str, float]:
        team = self.team
        torch.manual_seed(int(np.random.SeedSequence([*share.seed, team.rank]).generate_state(1)[0]))
        with team.autocast():
            values: Tensors = shared({name: tensor.to(team.device) for name, tensor in batch.items()})
        values = {name: value.float() * share.weight for name, value in values.items()}
        means = team.accelerator.reduce(torch.stack(list(values.values())).detach(), "sum") / team.size
        if not means.isfinite().all():
            raise TksgError(f"The loss is not finite at step {self.step}. Lower learning_rate, and train a new run.")
        self.optimizer.zero_grad()
        total = torch.stack([value for name, value in values.items() if name.endswith("_loss")]).sum()
        self.scaler.scale(total).backward()  # type: ignore[no-untyped-call]
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.task.parameters(), self.max_gradient, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return dict(zip(values, means.tolist(), strict=True))

    def save(self) -> None:
        self.team.write(self.folder / METRICS, "".join(json.dumps(row) + "\n" for row in self.history).encode())
        if not self.team.rank:
            state = {name: part.state_dict() for name, part in self.parts.items()}
            with replacing(self.folder / LAST) as file:
                torch.save(state | {"progress": (self.step, self.position, self.sums, self.history)}, file)
