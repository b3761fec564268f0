"""Model-written, model-labelled sentences in the styles of other hospitals: American, British, terse and structured.

Each line of a case file is a report, "=>" and its labels. A denial that is left off the line is allowed.
"""

from pathlib import Path

import pytest

from tksg.findings import FINDINGS
from tksg.language.labeler import Labeler

LABELER = Labeler()
SHORT = ("ecm", "card", "opa", "les", "edema", "cons", "pna", "atel", "ptx", "eff", "pl", "fx", "dev")
NAMES = dict(zip(FINDINGS, SHORT, strict=False))
SIGNS = {"positive": "+", "negative": "-", "uncertain": "?"}


def cases(name):
    lines = (Path(__file__).with_name("labeler_cases") / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [(*line.replace("\\n", "\n").split(" =>"), name == "comparing") for line in lines]


@pytest.mark.parametrize(("text", "labels", "compares"), cases("plain") + cases("comparing"))
def test_other_hospitals_wording_is_read(text, labels, compares):
    expected = set(labels.split())
    found = {SIGNS[state] + NAMES[name] for name, state in LABELER.label(text).items() if name in NAMES}
    assert {label for label in found if label in expected or label[0] != "-"} == expected
    assert any(sentence.compares for sentence in LABELER.sentences(text)) == compares
