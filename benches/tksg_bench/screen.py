"""What the chest check accepts and refuses: python -m tksg_bench.screen DATA_FOLDER [--model BUNDLE]"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tksg.arrays import Floats
from tksg.datasets.loading import read_dataset
from tksg.drafting.chest_check.outline import resized
from tksg.drafting.chest_check.verdicts import BLANK, NOISE, PROBLEMS, Kind, Screen, Verdict, choose
from tksg.errors import TksgError
from tksg.inputs.pictures import read_picture
from tksg.tables import read_table

Row = tuple[str, int, int]  # what is counted, how many were right, and of how many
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


def measure(
    encode: Callable[[Sequence[Floats]], Floats],
    screen: Screen,
    side: int,
    data: Path,
    changed: int = 100,
    chests: Sequence[Path] = (),
    others: Sequence[Path] = (),
) -> Iterator[Row]:
    """`data` holds iu-xray, other-site, not-chest and dicom. `chests` and `others` are more folders to count."""

    def judge(picture: Floats) -> Verdict:
        picture = resized(np.ascontiguousarray(picture), side)
        return screen.judge(picture, encode([picture])[0])

    def judge_all(paths: Iterable[Path]) -> list[Verdict]:
        """Of the files that the reader lets through."""
        verdicts = []
        for path in paths:
            with suppress(TksgError):
                verdicts.append(judge(read_picture(path, side)))
        return verdicts

    iu = data / "iu-xray"
    truth = {iu / "images" / row["image"]: row["view"] for row in read_table(iu / "views.csv", ["image", "view"])}
    studies = [study for study in read_dataset(iu) if study.split != "train"]
    tests = [study for study in studies if study.split == "test"]
    seen = {path: judge(read_picture(path, side)) for study in studies for path in study.images}
    frontals = [path for study in tests for path in study.images if truth[path] == "frontal"]
    yield _row("IU test studies accepted", (bool(choose([seen[path] for path in s.images])) for s in tests))
    yield _row("IU val and test images with the right view", (v.view == truth[path] for path, v in seen.items()))
    yield _row("  of those accepted", (v.view == truth[path] for path, v in seen.items() if v.view))
    yield _row("IU test frontals not flagged as mirrored", (not seen[path].mirrored for path in frontals))

    films = [read_picture(path, side) for path in frontals[:changed]]
    yield _row("  mirrored: flagged", (judge(np.fliplr(film)).mirrored for film in films))
    for name, (change, problem) in CHANGES.items():
        right = (v.problem == problem if problem else v.view == "frontal" for v in map(judge, map(change, films)))
        yield _row(f"  {name}: {'refused with that reason' if problem else 'accepted'}", right)

    for folder in (data / "other-site", *chests):
        verdicts = judge_all(_files(folder))
        yield _row(f"{folder.name} accepted as frontal", (verdict.view == "frontal" for verdict in verdicts))
        yield _row("  of those, not flagged as mirrored", (not v.mirrored for v in verdicts if v.view == "frontal"))

    samples = {"pydicom-data": _files(Path(str(files("data_store") / "data"))), "dicom": _files(data / "dicom")}
    chest = [path for paths in samples.values() for path in paths if path.name.startswith(CHEST_SAMPLES)]
    yield _row("DICOM samples of a chest accepted", (judge(read_picture(p, side)).view == "frontal" for p in chest))
    strangers = {f"{name}'s other files": [p for p in paths if p not in chest] for name, paths in samples.items()}
    for name, paths in (strangers | {folder.name: _files(folder) for folder in (data / "not-chest", *others)}).items():
        verdicts = judge_all(paths)
        yield f"{name} that can be read", len(verdicts), len(paths)
        yield _row("  of those, refused by their pixels alone", (not choose([verdict]) for verdict in verdicts))
        yield _row("  and not taken for a lateral film", (verdict.view is None for verdict in verdicts))


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _row(name: str, outcomes: Iterable[bool]) -> Row:
    counts = Counter(outcomes)
    return name, counts[True], counts.total()


def show(rows: Iterable[Row]) -> None:
    for name, right, total in rows:
        print(f"{name:56}{right:6} of {total:<6}{right / max(total, 1):7.1%}", flush=True)


def main(
    data: Annotated[Path, typer.Argument(help="Holds iu-xray, other-site, not-chest and dicom.")],
    model: Annotated[Path | None, typer.Option(help="A bundle; the starter by default.")] = None,
    changed: Annotated[int, typer.Option(help="How many IU test films to turn, invert, pad and window.")] = 100,
    chests: Annotated[list[Path] | None, typer.Option(help="A folder of frontal films to count too.")] = None,
    others: Annotated[list[Path] | None, typer.Option(help="A folder of other pictures to count too.")] = None,
) -> None:
    from tksg.bundle.manifest import Bundle
    from tksg.drafting.drafter import Drafter

    engine = Drafter(Bundle.open(model))
    side = engine.bundle.manifest.preprocessing.picture_side
    show(measure(engine.encode, engine.screen, side, data, changed, chests or (), others or ()))


if __name__ == "__main__":
    typer.run(main)
