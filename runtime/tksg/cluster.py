"""The pipeline on a Ray cluster. Each worker process keeps its model warm, and Ray redoes what a lost one had."""

import atexit
import logging
import os
import shutil
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from tksg.backends.cpu import MAX_THREADS
from tksg.bundle.manifest import MANIFEST, Bundle
from tksg.drafting.drafts import Draft, StudyPictures
from tksg.drafting.style import Style
from tksg.drafting.writer import Writer
from tksg.errors import TksgError, needs_extra
from tksg.inputs.grouping import Study
from tksg.language.labeler import Labeler
from tksg.pipeline import Pipeline, Result
from tksg.records import Model, Text
from tksg.reporter import load_pipeline
from tksg.workers import Workers

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
with needs_extra("ray"):
    import ray

CHUNK, RETRIES = 32, 5  # studies in a task; its attempts after a worker is lost
_warm: dict[tuple[str, ...], Pipeline] = {}  # in a worker, by the bundle's hash, the back end and the style


def _draft(
    key: tuple[str, ...], bundle: Sequence[Any], options: Mapping[str, Any], studies: Sequence[Study]
) -> list[Result] | TksgError:
    """`bundle` holds a reference to its files, which only a cold worker fetches."""
    if unseen := [s.path for study in studies for s in study.sources if s.stamp and not Path(s.path).parent.exists()]:
        return TksgError(f"A worker does not see {unseen[0]}. Mount the archive under the same path on every node.")
    try:
        if key not in _warm:
            atexit.register(shutil.rmtree, folder := Path(mkdtemp()))
            files: Mapping[str, bytes] = ray.get(bundle[0])
            for name, content in files.items():
                (folder / name).write_bytes(content)
            _warm[key] = load_pipeline(folder, key[1], Workers(), options["style"])
        pipeline = replace(_warm[key], **options)
        return [result for results in pipeline.run(studies, pipeline.drafter.batch_size) for result in results]
    except TksgError as error:
        return error


class Cluster:
    """Stands where the drafter would. A task takes a GPU if the cluster has any, and else up to MAX_THREADS cores."""

    backend_name, batch_size = "ray", CHUNK

    def __init__(self, address: str, bundle: Bundle, backend: str, style: Style | None) -> None:
        if address == "local":  # Ray would start a cluster that listens on every interface
            raise TksgError("Start the cluster with `ray start --head --disable-usage-stats`, and give its address.")
        try:
            if not ray.is_initialized():
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise TksgError(f"No Ray cluster can be joined at {address}: {error}") from error
        listed = ray.nodes()  # type: ignore[no-untyped-call]
        nodes = [node["Resources"] for node in listed if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
        if not nodes:
            raise TksgError(f"The Ray cluster at {address} has no node with a free core. Add one with `ray start`.")
        gpus = 0 if backend.startswith("cpu") else int(sum(node.get("GPU", 0) for node in nodes))
        cores = 1 if gpus else int(min(MAX_THREADS, *(node["CPU"] for node in nodes)))
        self.slots = gpus or int(sum(node["CPU"] // cores for node in nodes))
        self.task = ray.remote(num_cpus=cores, num_gpus=min(gpus, 1), max_calls=0, max_retries=RETRIES)(_draft)
        names = (MANIFEST, *bundle.manifest.files)
        self.key = bundle.hash, backend, repr(style)
        self.writer = Writer(bundle.manifest.findings, Labeler(), style)
        self.files = ray.put({n: (bundle.folder / n).read_bytes() for n in names})
        self.backend_note = f"Ray: {self.slots} workers on {len(nodes)} nodes. Each record names its back end."

    def draft(self, studies: Sequence[StudyPictures], text: Text = "checked") -> list[Draft]:
        raise TksgError("A cluster takes whole studies, and no pictures.")


@dataclass(frozen=True)
class ClusterPipeline(Pipeline):
    drafter: Cluster

    def run(self, studies: Iterable[Study], size: int = 1) -> Generator[list[Result], None, None]:
        """In the order in which the workers finish."""
        cluster, left, running = self.drafter, iter(studies), list[Any]()
        options = {name: getattr(self, name) for name in ("style", "text", "ignored", "previews")}
        try:
            while True:
                while len(running) < 2 * cluster.slots and (chunk := list(islice(left, CHUNK))):
                    running.append(cluster.task.remote(cluster.key, [cluster.files], options, chunk))
                if not running:
                    return
                (done,), running = ray.wait(running)
                if isinstance(results := ray.get(done), TksgError):
                    raise results
                yield results
        except ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise TksgError(f"The cluster failed: {cause} The same command resumes from here.") from error
        finally:
            for task in running:
                ray.cancel(task)


def cluster_pipeline(address: str, model: Path | None, backend: str, workers: Workers, style: Style | None) -> Pipeline:
    bundle = Bundle.open(model)
    model_used, settings = Model(bundle.name, bundle.hash), bundle.manifest.preprocessing
    return ClusterPipeline(Cluster(address, bundle, backend, style), model_used, settings, workers, style)
