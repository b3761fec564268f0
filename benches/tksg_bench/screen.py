"""What the chest check accepts, refuses and measures: python -m tksg_bench.screen DATA_FOLDER [--model BUNDLE]"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from numpy.typing import ArrayLike
from sklearn.metrics import roc_auc_score

from tksg.arrays import Floats
from tksg.bundle.manifest import Bundle
from tksg.bundle.preprocessing import Preprocessing
from tksg.drafting.anatomy import EDGES
from tksg.drafting.chest_check.check import ChestCheck
from tksg.drafting.chest_check.network import Kind, resized
from tksg.drafting.chest_check.verdicts import BLANK, NOISE, PROBLEMS, Verdict
from tksg.errors import TksgError
from tksg.inputs.pictures import read_picture
from tksg.tables import read_table
from tksg_calibration.chest_check import sources
from tksg_calibration.chest_check.sources import Source

SETTINGS = Preprocessing(trim=True)  # as a study is read. The changed and cut films keep their margins
SIDE = SETTINGS.picture_side
CHEST_SAMPLES = ("RG1", "siim_chest")

# Written apart from the variations that the check is fitted on. Each has the problem that it should raise, if any.
CHANGES: dict[str, tuple[Callable[[Floats], Floats], str | None]] = {
    "upside down": (lambda film: np.rot90(film, 2), PROBLEMS[Kind.UPSIDE_DOWN]),
    "flipped top to bottom": (np.flipud, PROBLEMS[Kind.UPSIDE_DOWN]),
    "turned left": (np.rot90, PROBLEMS[Kind.SIDEWAYS]),
    "turned right": (lambda film: np.rot90(film, 3), PROBLEMS[Kind.SIDEWAYS]),
    "negative": (lambda film: 1 - film, PROBLEMS[Kind.NEGATIVE]),
    "blank": (lambda film: np.full_like(film, film.mean()), BLANK),
    "pixels shuffled": (lambda film: np.random.default_rng(0).permutation(film.ravel()).reshape(film.shape), NOISE),
    "letterboxed to 16:9": (lambda film: np.pad(film, ((0, 0), (len(film) * 7 // 18,) * 2)), None),
    "in a white margin": (lambda film: np.pad(film, len(film) // 8, constant_values=1), None),
    "gamma 2.2": (lambda film: film**2.2, None),
    "in a narrow window": (lambda film: np.clip((film - 0.25) / 0.6, 0, 1), None),
}


class Row(NamedTuple):
    name: str
    value: float
    films: int  # that it was measured on


def share(name: str, outcomes: Iterable[bool]) -> Row:
    counts = Counter(outcomes)
    return Row(name, counts[True] / max(counts.total(), 1), counts.total())


def cut_off(film: Floats, lungs: np.ndarray, edge: int) -> Floats:
    """The film cropped at its left, top, right or bottom, so that a quarter of the lungs' area is lost."""
    area = np.cumsum(lungs.sum(edge % 2))
    at = round(np.searchsorted(area, area[-1] * (0.25 if edge < 2 else 0.75)) * len(film) / len(lungs))
    return np.split(film, [at], axis=1 - edge % 2)[edge < 2]


class Bench:
    """No film is of a patient whom the shipped check was trained on. A set whose folder is absent is left out."""

    def __init__(self, check: ChestCheck, data: Path, changed: int = 100) -> None:
        self.check, self.data, self.changed = check, data, changed

    def judge(self, picture: Floats) -> Verdict:
        return self.check.judge(resized(np.ascontiguousarray(picture), SIDE))

    def judge_files(self, paths: Iterable[Path]) -> list[Verdict]:
        """Of the files that the reader lets through."""
        verdicts = []
        for path in paths:
            with suppress(TksgError):
                verdicts.append(self.judge(read_picture(path, SETTINGS)))
        return verdicts

    def rows(self, chests: Sequence[Path] = (), others: Sequence[Path] = ()) -> Iterator[Row]:
        sets: dict[str, Callable[[Path], Iterable[Row]]] = {
            "iu-xray": self.iu_xray,
            "nih-eval": self.nih,
            "other-site": self.chests,
            "anatomy/jsrt": self.masks,
            "anatomy/shenzhen": self.masks,
            "children": lambda folder: self.refused("young children", _kept_apart(sources.children(folder))),
            "other-parts/shoulder": self.other_part,
            "other-parts/hip": self.other_part,
            "other-parts/leg": self.other_part,
            "not-chest": lambda folder: self.refused("hands", sources.files(folder)),
            "dicom": self.samples,
        }
        for name, measure in sets.items():
            if (self.data / name).is_dir():
                yield from measure(self.data / name)
        for folder in chests:
            yield from self.chests(folder)
        for folder in others:
            yield from self.refused(folder.name, sources.files(folder))

    def iu_xray(self, folder: Path) -> Iterator[Row]:
        tests = [source for source in sources.iu_xray(folder) if source.split == "test"]
        seen = {source: self.judge(read_picture(source.path, SETTINGS)) for source in tests}
        yield share("IU test images with the right view", (v.view == s.kind.name.lower() for s, v in seen.items()))
        frontals = {source: verdict for source, verdict in seen.items() if source.kind is Kind.FRONTAL}
        yield from self.frontals("IU test frontals", {source.path: verdict for source, verdict in frontals.items()})
        yield from _upright([verdict for source, verdict in frontals.items() if source.projection == "PA"])
        problems = {row["id"]: row["problems"] for row in read_table(folder / "sections.csv", ["id", "problems"])}
        codes = (problems[source.path.parent.name] for source in frontals)
        yield from _ratio(frontals.values(), ["Cardiomegaly" in own or "Cardiac Shadow" in own for own in codes])

        films = [read_picture(source.path, SETTINGS) for source in list(frontals)[: self.changed]]
        for name, (change, problem) in CHANGES.items():
            right = (
                v.problem == problem if problem else v.view == "frontal" for v in map(self.judge, map(change, films))
            )
            yield share(f"  {name}: {'refused with that reason' if problem else 'accepted'}", right)

    def nih(self, folder: Path) -> Iterator[Row]:
        seen = {source: self.judge(read_picture(source.path, SETTINGS)) for source in sources.nih(folder, "test")}
        yield from self.frontals(folder.name, {source.path: verdict for source, verdict in seen.items()})
        yield share(
            "  AP and PA told apart", (v.projection == source.projection for source, v in seen.items() if v.view)
        )
        bedside = [verdict for source, verdict in seen.items() if source.projection == "AP" and verdict.view]
        yield share("  AP films taken for AP", (verdict.projection == "AP" for verdict in bedside))
        yield share("  AP films not flagged as mirrored", (not verdict.mirrored for verdict in bedside))
        yield from _upright([verdict for source, verdict in seen.items() if source.projection == "PA"])
        named = {source.path.name: verdict for source, verdict in seen.items()}
        panel = read_table(folder / "radiologists.csv", ["image id", "cardiomegaly"])
        yield from _ratio([named[row["image id"]] for row in panel], [row["cardiomegaly"] == "YES" for row in panel])

    def chests(self, folder: Path) -> Iterator[Row]:
        seen = {path: verdict for path in sources.files(folder) for verdict in self.judge_files([path])}
        yield from self.frontals(folder.name, seen)

    def frontals(self, name: str, seen: dict[Path, Verdict]) -> Iterator[Row]:
        accepted = [path for path, verdict in seen.items() if verdict.view == "frontal"]
        yield Row(f"{name} accepted as frontal", len(accepted) / max(len(seen), 1), len(seen))
        yield share("  not flagged as mirrored", (not seen[path].mirrored for path in accepted))
        mirrors = (self.judge(np.fliplr(read_picture(path, SETTINGS))) for path in accepted)
        yield share("  mirrored: flagged", (verdict.mirrored for verdict in mirrors if verdict.view))

    def masks(self, folder: Path) -> Iterator[Row]:
        lungs, hearts, whole, noticed, named = [], [], [], [], []
        for source in sources.masked(folder):
            if source.split == "train" or (film := source.read()).masks is None:
                continue
            picture, drawn = read_picture(source.path, SIDE), film.masks.transpose(2, 0, 1) > 127
            found = np.stack([resized(mask, drawn.shape[1]) > 0 for mask in self.check.network(picture).masks])
            lungs.append(_dice(found[:2].any(0), drawn[:2].any(0)))
            if drawn[2].any():
                hearts.append(_dice(found[2], drawn[2]))
            whole.append(_whole(self.judge(picture)))
            for edge, part in enumerate(EDGES):
                verdict = self.judge(cut_off(picture, drawn[0] | drawn[1], edge))
                noticed.append(not _whole(verdict))
                named.append(verdict.anatomy is not None and part in verdict.anatomy.not_shown)
        yield Row(f"{folder.name}: Dice of the lungs", float(np.mean(lungs)), len(lungs))
        if hearts:
            yield Row("  Dice of the heart", float(np.mean(hearts)), len(hearts))
        yield share("  accepted as whole", whole)
        yield share("  a quarter of the lungs cut off: noticed or refused", noticed)
        yield share("  and accepted, with that part named", named)

    def other_part(self, folder: Path) -> Iterator[Row]:
        return self.refused(f"{folder.name} films", _kept_apart(sources.other_parts(folder)))

    def samples(self, folder: Path) -> Iterator[Row]:
        paths = sources.files(folder) + sources.files(Path(str(files("data_store") / "data")))
        chests = [path for path in paths if path.name.startswith(CHEST_SAMPLES)]
        yield share("DICOM samples of a chest accepted", (v.view == "frontal" for v in self.judge_files(chests)))
        yield from self.refused("Other DICOM samples", [path for path in paths if path not in chests])

    def refused(self, name: str, paths: Iterable[Path]) -> Iterator[Row]:
        yield share(f"{name} refused", (verdict.view is None for verdict in self.judge_files(paths)))


def _kept_apart(found: Iterable[Source]) -> list[Path]:
    return [source.path for source in found if source.split == "test"]


def _whole(verdict: Verdict) -> bool:
    return verdict.anatomy is not None and not verdict.anatomy.not_shown


def _dice(first: ArrayLike, second: ArrayLike) -> float:
    return float(2 * np.logical_and(first, second).sum() / (np.count_nonzero(first) + np.count_nonzero(second)))


def _upright(verdicts: Sequence[Verdict]) -> Iterator[Row]:
    yield share("  PA films taken for PA", (verdict.projection == "PA" for verdict in verdicts if verdict.anatomy))
    yield share("  PA films taken for whole", (_whole(verdict) for verdict in verdicts if verdict.anatomy))


def _ratio(verdicts: Iterable[Verdict], enlarged: Sequence[bool]) -> Iterator[Row]:
    ratios = [verdict.anatomy and verdict.anatomy.measurements.cardiothoracic_ratio for verdict in verdicts]
    yield share("  with a cardiothoracic ratio", (ratio is not None for ratio in ratios))
    pairs = [(truth, ratio) for truth, ratio in zip(enlarged, ratios, strict=True) if ratio is not None]
    if len({truth for truth, _ in pairs}) == 2:
        yield Row("  its AUROC for cardiomegaly", float(roc_auc_score(*zip(*pairs, strict=True))), len(pairs))


def main(
    data: Annotated[Path, typer.Argument(help="Holds any of the folders that docs/chest-check.md lists.")],
    model: Annotated[Path | None, typer.Option(help="A bundle with a check of its own.")] = None,
    changed: Annotated[int, typer.Option(help="How many IU test films to turn, invert, pad and window.")] = 100,
    chests: Annotated[list[Path] | None, typer.Option(help="A folder of frontal films to count too.")] = None,
    others: Annotated[list[Path] | None, typer.Option(help="A folder of other pictures to count too.")] = None,
) -> None:
    check = ChestCheck.of(Bundle.open(model)) if model else ChestCheck.shipped()
    if check.needs_features:
        raise SystemExit(f"{model} has a version 1 chest check. Refit it with tksg calibrate --chest-check.")
    for name, value, count in Bench(check, data, changed).rows(chests or (), others or ()):
        print(f"{name:56}{value:7.3f} of {count}", flush=True)


if __name__ == "__main__":
    typer.run(main)
