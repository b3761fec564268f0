"""Which back end runs a bundle."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from tksg.backends import Backend
from tksg.backends.gpu.discovery import find_gpus, gpu_on_bus
from tksg.backends.registry import backend_names, load_backend, require_backend
from tksg.bundle.manifest import Bundle
from tksg.errors import TksgError

ONLY_BY_NAME = {"tensorrt-int8", "cpu-float32"}  # one gives up some accuracy and the other speed: the user's choice


@dataclass(frozen=True)
class Choice:
    name: str
    backend: Backend
    note: str  # which, and why


def choose_backend(bundle: Bundle, wanted: str) -> Choice:
    """A back end that has passed the bundle's self-test. One that is asked for by name never gives way to another."""
    if wanted == "auto":
        gpus = find_gpus()
        if gpus.usable:
            return _fastest(bundle, gpus.usable[0].name)
        why = f"This machine's NVIDIA GPU is not used: {gpus.problem}." if gpus.problem else "No NVIDIA GPU was found."
        return _take(bundle, "cpu", why)
    require_backend(wanted, "auto")
    unused = wanted == "cpu" and gpu_on_bus()
    return _take(bundle, wanted, "This machine's NVIDIA GPU is not used. --backend auto would try it." * unused)


def _take(bundle: Bundle, name: str, why: str, others: Sequence[str] = ()) -> Choice:
    try:
        backend, _ = load_backend(bundle, name)
    except TksgError as error:
        raise type(error)(f"The back end {name} cannot run. {error}") from error
    first = f"Back end: {name} ({backend.device}). {why}".strip()
    return Choice(name, backend, "\n  ".join([first, *sorted(backend.remarks), *others]))


def _fastest(bundle: Bundle, gpu: str) -> Choice:
    from tksg.inference.trial import Trial, recalled, trial

    def tried(name: str) -> Trial:
        if found := recalled(bundle, name):
            return found
        logging.getLogger(__name__).warning(f"Trying the back end {name}. This is done once, and may take minutes.")
        return trial(bundle, name)

    trials = [tried(name) for name in backend_names() if name not in {"cpu", *ONLY_BY_NAME}]
    problems = [f"{found.name}: {found.problem}" for found in trials if found.problem]
    if len(problems) < len(trials):
        passed = sorted((t for t in (*trials, tried("cpu")) if not t.problem), key=lambda found: found.milliseconds)
        times = ", ".join(f"{found.name} {found.milliseconds:.1f} ms" for found in passed)
        why = f"It is the fastest that passes the self-test. A study takes: {times}."
        for found in passed:
            if found.name == "cpu":
                return _take(bundle, "cpu", f"The {gpu} is not used. {why}", problems)
            try:
                return _take(bundle, found.name, why, problems)
            except TksgError as error:  # the GPU may have filled up since the trial
                problems.append(str(error))
    return _take(bundle, "cpu", f"The {gpu} is not used. `tksg doctor` tries these again:", problems)
