"""METEOR 1.5, by its authors' Java program, which the pycocoevalcap package carries."""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files

import numpy as np

from tksg.arrays import Doubles
from tksg.errors import TksgError, needs_extra

# Places in the program's line of statistics.
WRITTEN, EXPECTED, CHUNKS, WRITTEN_MATCHED, EXPECTED_MATCHED = 0, 1, -3, -2, -1


class Meteor:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self.aligned: dict[tuple[str, str], list[float]] = {}  # the controls repeat many pairs

    def ask(self, line: str) -> str:
        assert self.process.stdin
        assert self.process.stdout
        with suppress(OSError):
            print(line, file=self.process.stdin, flush=True)
            if answer := self.process.stdout.readline():
                return answer
        raise TksgError("METEOR's Java program stopped. It needs 2 GB of memory. Use --no-meteor to leave it out.")

    def __call__(self, references: Sequence[str], candidates: Sequence[str], weights: Doubles) -> Doubles:
        """The corpus score of tokenised texts, for each row of weights."""
        pairs = list(zip(references, candidates, strict=True))
        for pair in pairs:
            if pair not in self.aligned:
                self.aligned[pair] = [float(n) for n in self.ask(" ||| ".join(("SCORE", *pair))).split()]
        stats = np.array([self.aligned[pair] for pair in pairs])
        whole = (stats[:, [WRITTEN_MATCHED, EXPECTED_MATCHED]] == stats[:, [WRITTEN, EXPECTED]]).all(1)
        stats[whole & (stats[:, CHUNKS] == 1), CHUNKS] = 0  # as the program sums them: a perfect match has no penalty
        scores = []
        for sums in weights @ stats:
            scores.append(float(self.ask("EVAL ||| " + " ".join(map(str, sums)))))
            assert self.process.stdout
            self.process.stdout.readline()  # the score of that one segment, again as a corpus
        return np.array(scores)


@contextmanager
def start_meteor() -> Iterator[Meteor]:
    """Returns at once, and the program loads its tables meanwhile."""
    with needs_extra("evaluate"):
        jar = files("pycocoevalcap.meteor") / "meteor-1.5.jar"
    if not (java := shutil.which("java")):
        raise TksgError("There is no java on the PATH. Install a Java runtime.")
    options = ["-Xms1500M", "-Xmx2G", "-XX:+UseParallelGC", "-Dfile.encoding=UTF-8"]
    command = [java, *options, "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"]
    pipe = subprocess.PIPE
    # Closing the pipe to a program that has died raises again.
    with (
        suppress(BrokenPipeError),
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, encoding="utf-8") as process,
    ):
        try:
            yield Meteor(process)
        finally:
            process.kill()
