"""Trains the starter model anew: python -m tksg_bench.starter IU_XRAY NIH WORK. A run that was stopped carries on."""

import subprocess
import sys
from pathlib import Path

import typer

DATA = "The train splits of IU X-Ray (Open-i; R2Gen's split) and of a sample of NIH ChestX-ray14"
LICENCE = "CC BY-NC-ND 4.0"


def main(iu_xray: Path, nih: Path, work: Path) -> None:
    """`iu_xray` holds annotation.json, and sections.csv with each study's MeSH codes. The bundle is WORK/starter."""
    labelled: list[str | Path] = [iu_xray, "--labels", iu_xray / "sections.csv", "--with", nih]
    steps: dict[str, list[str | Path]] = {
        "run": ["train", *labelled, "--preset", "starter"],
        "float": ["export", work / "run", "--data", DATA, "--licence", LICENCE],
        "int8": ["quantize", iu_xray, "--model", work / "float", "--prune", "--with", nih],
        "starter": ["calibrate", *labelled, "--model", work / "int8", "--no-own-site"],
    }
    for name, arguments in steps.items():
        if not (work / name / "manifest.json").exists():
            command = [sys.executable, "-m", "tksg_cli", *arguments, "--out", work / name]
            if status := subprocess.run(command, check=False).returncode:
                raise typer.Exit(status)


if __name__ == "__main__":
    typer.run(main)
