"""Does the decoder follow its plan, and at what cost? python -m tksg_bench.plans DATASET [--model BUNDLE]"""

import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import median

import typer

from tksg.backends.cpu import CpuBackend
from tksg.bundle.manifest import Bundle
from tksg.datasets.loading import read_split
from tksg.drafting.checked_text import backed
from tksg.inference.plan import plan
from tksg.inference.stages import Inference, Request
from tksg.inputs.pictures import read_picture
from tksg.language.labeler import Labeler


def main(dataset: Path, model: Path | None = None, split: str = "test") -> None:
    bundle, studies, labeler = Bundle.open(model), read_split(dataset, split), Labeler()
    bundle.require_unseen(study.id for study in studies)
    inference, counts, costs = Inference(bundle, CpuBackend(bundle)), Counter[str](), []

    def stated(text: str) -> set[str]:
        return {
            name
            for name, state in labeler.label(text).items()
            if state == "positive" and name in inference.vocabulary.tags
        }

    def count(name: str, text: str, decisions: dict[str, bool | None]) -> None:
        kept = {m.finding for s in labeler.sentences(text) if backed(s, decisions) for m in s.mentions}
        for state, word in (True, "asserted"), (False, "denied"):
            wanted = {finding for finding in decisions if decisions[finding] is state}
            counts.update({f"{name} {word}": len(wanted), f"{name} {word} replaced": len(wanted - kept)})

    for study in studies:
        pictures = [read_picture(path, bundle.manifest.preprocessing.picture_side) for path in study.images[:2]]
        start = time.perf_counter()
        request = Request(inference.encode(pictures), study.patient)
        encoded = time.perf_counter()
        (own,) = inference.answer([request])
        end, tokens = time.perf_counter(), own.hypothesis.tokens
        # All of `answer` is laid at the steps' door, so this is an upper bound.
        chain_seconds = (end - encoded) * sum(token < inference.vocabulary.stop for token in tokens) / (len(tokens) + 1)
        costs.append(chain_seconds / (end - start - chain_seconds))
        findings, points = own.findings, bundle.manifest.calibration.reading(len(pictures)).points
        count("detectors", inference.vocabulary.decode(tokens), {name: findings[name].present for name in points})

        planned = stated(study.report)
        (told,) = inference.answer([replace(request, plan=plan(planned, inference.vocabulary))])
        said = stated(text := inference.vocabulary.decode(told.hypothesis.tokens))
        counts.update(planned=len(planned), said=len(said), both=len(planned & said))
        count("reference", text, dict.fromkeys(planned, True))

    f1 = 2 * counts["both"] / max(counts["planned"] + counts["said"], 1)
    typer.echo(f"With the reference's plan: micro F1 {f1:.3f}; {counts['planned']} planned, {counts['said']} stated.")
    for name in "reference asserted", "detectors asserted", "detectors denied":
        typer.echo(f"{name}: {counts[name + ' replaced']} of {counts[name]} findings get a plain sentence")
    typer.echo(
        f"The chain's steps add {median(costs):.1%} to a study's latency (median), and {max(costs):.1%} at most."
    )


if __name__ == "__main__":
    typer.run(main)
