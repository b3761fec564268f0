"""The bundle's known-answer test: each graph runs on a synthetic phantom, and must come near what PyTorch gave."""

import numpy as np

from tksg.arrays import Arrays, Floats
from tksg.backends import Backend, Graph, Workspace
from tksg.backends.phrases import Tree
from tksg.backends.search import DEAD, allowed_words, start_state
from tksg.bundle.manifest import SELF_TEST, Bundle, Manifest
from tksg.bundle.preprocessing import prepare
from tksg.bundle.tokenizer import Vocabulary
from tksg.errors import TksgError

STEPS = 8
COMPARED = {"encode": "features", "query": "query", "guide": "evidence", "step": "scores", "cache": "cache"}
FLOAT, INT8 = 0.03, 0.25  # the relative error allowed; a broken kernel or a blank output gives about 1


def phantom(side: int) -> Floats:
    """A body with two ribbed lungs and a heart. No patient's image is in a bundle."""
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]

    def blob(across: float, down: float, width: float, height: float) -> Floats:
        return np.asarray(np.exp(-((((x - across) / width) ** 2 + ((y - down) / height) ** 2) ** 2)))

    lungs = (blob(-0.4, -0.1, 0.3, 0.65) + blob(0.4, -0.1, 0.3, 0.65)) * (1 - blob(0.15, 0.3, 0.35, 0.3))
    grain = np.sin(997 * x * y + 331 * x) * np.sin(613 * y * y + 401 * x)
    picture = 0.8 * blob(0, 0.2, 0.95, 1.5) - lungs * (0.5 + 0.06 * np.sin(30 * (y - x * x))) + 0.01 * grain
    return np.asarray(picture.clip(0, 1), np.float32)


def _run(space: Workspace, graph: Graph, name: str, values: Floats, *outputs: str) -> Arrays:
    """Other values go through first, so that a run which does nothing cannot leave the right answer standing."""
    for given in (other(values), values):
        space.put(name, given)
        space.run(graph)
    return {output: space.get(output) for output in outputs}


def other(values: Floats) -> Floats:
    """Pixels or features that give quite another answer."""
    return np.ascontiguousarray(-values[..., ::-1])


def answers(space: Workspace, manifest: Manifest, known: Arrays | None = None) -> Arrays:
    """The later graphs start from the `known` features, so that an error is laid at the right graph's door."""
    settings = manifest.preprocessing
    found = _run(space, "encode", "pixels", prepare(phantom(settings.picture_side), settings)[None], "features")
    if manifest.has_keywords:
        found["query"] = space.get("query")
        space.put("retrieved", np.zeros((1, manifest.model["embedding"]), np.float32))
    views = np.tile((known or found)["features"], (1, 2, 1))
    found |= _run(space, "guide", "views", views, *(["evidence"] if manifest.has_topics else []))
    allowed = allowed_words(Vocabulary(manifest.vocabulary), manifest.search)
    for name, array in start_state(manifest.search, allowed[None]).items():
        space.put(name, array)
    space.clear_cache()
    space.run("step", min(STEPS, manifest.search.max_tokens - 1))
    found["cache"] = np.ascontiguousarray(space.get("cache_keys_0")[:, :, 0], np.float32)  # what the first step wrote
    return found | {"scores": space.get("scores"), "format": np.array([2])}


def _rescored(space: Workspace) -> float:
    """The relative error of the graph `score` on the best beam that `answers` has left."""
    words, scores, cursor = (space.get(name)[0, :1] for name in ("words", "scores", "cursor"))
    tree = Tree.of([(words, scores, cursor)] * int(space.get("position")[0]), (), DEAD)
    return float(abs(tree.score(space, 0, space.get("allowed")[0])[0][-1] - scores[0]) / max(-scores[0], 1))


def self_test(bundle: Bundle, backend: Backend) -> dict[str, float]:
    """Each graph's relative error. Raises TksgError if one is too large."""
    known = bundle.arrays(SELF_TEST)
    found = answers(space := backend.workspace(1), bundle.manifest, known)
    errors = {
        graph: float(np.linalg.norm(found[name] - known[name]) / np.linalg.norm(known[name]))
        for graph, name in COMPARED.items()
        if name in known
    }
    if space.scores_trees:
        errors["score"] = _rescored(space)
    # The answers in an int8 bundle of format 1 are those of its weights before rounding.
    rounds = backend.precision == "int8" or (bundle.manifest.precision == "int8" and "format" not in known)
    for graph, error in errors.items():
        if not error <= (INT8 if rounds else FLOAT):
            raise TksgError(
                f"It failed the self-test of the bundle {bundle.name}: the {graph} graph is off by {error:.0%}. "
                "Use another back end, and send us the output of `tksg doctor`."
            )
    return errors
