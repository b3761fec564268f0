"""Reads a study's late films together with those that an earlier run found elsewhere."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from tksg.inputs.files import read_sources
from tksg.inputs.grouping import Study, group_studies
from tksg.records import Record
from tksg.workers import WorkerLostError, Workers


def with_earlier_films(
    study: Study, records: Callable[[str], Sequence[Record]], inputs: Collection[str], workers: Workers
) -> Study:
    """`records` gives those of a study UID. A film joins only if its tags still put it in this study and patient."""
    if not study.uid:
        return study
    instances = {source.tags.instance_uid for source in study.sources} - {""}
    images = (image for record in records(study.uid) for image in record.images)
    paths = sorted({image.path for image in images if image.uid not in instances and image.path not in inputs})
    try:
        found = workers.submit(read_sources, paths, study.sources[0].conventions).result() if paths else []
    except WorkerLostError:
        return study
    earlier = [s for s in found if s.tags.study_uid == study.uid and s.tags.instance_uid not in instances]
    if not earlier:
        return study
    sources = [*study.sources, *earlier]
    studies = group_studies(sources, {source.path: source.path for source in sources})
    joined = next((other for other in studies if {*study.sources} < {*other.sources}), None)
    return replace(joined, id=study.id) if joined else study
