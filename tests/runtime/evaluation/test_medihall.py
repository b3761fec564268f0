import pytest

from tksg.evaluation.medihall import judge
from tksg.evaluation.predictions import claims
from tksg.language.labeler import Labeler

read = Labeler().sentences


@pytest.mark.parametrize(
    ("reference", "draft", "kinds", "omitted", "score"),
    [
        ("Small left effusion.", "Left pleural effusion.", ["correct"], [], 1),
        ("Small left effusion.", "Right pleural effusion.", ["attribute"], [], 0.6),
        ("Small left effusion.", "Large left pleural effusion.", ["attribute"], [], 0.6),
        ("Small left effusion.", "Left pneumothorax.", ["critical"], [], 0.3),
        ("Small left effusion.", "No pleural effusion. Normal heart size.", ["catastrophic", "correct"], [], 0.5),
        ("Small left effusion.", "Normal heart size.", ["correct"], ["Pleural Effusion"], 0.5),
        ("Small left effusion.", "No acute disease.", ["catastrophic"], [], 0),
        ("Small left effusion.", "Left effusion. No right effusion.", ["correct", "correct"], [], 1),
        ("Small left effusion.", "Effusion. Pneumothorax.", ["correct", "catastrophic"], [], 0.5),
        ("Atelectasis.", "There is lung opacity.", ["correct"], [], 1),
        ("Atelectasis.", "The lungs are clear.", ["catastrophic"], [], 0),
        ("Emphysema.", "No effusion.", ["correct"], ["Emphysema"], 0.5),
        ("The lungs are clear.", "Cardiomegaly.", ["catastrophic"], [], 0),
        ("The lungs are clear.", "", [], [], 0),
    ],
)
def test_the_proxy_gives_the_papers_kinds_and_weights(reference, draft, kinds, omitted, score):
    found = judge(read(reference), read(draft))
    assert (found.sentences, found.omitted, found.score) == (kinds, omitted, pytest.approx(score))


@pytest.mark.parametrize(
    ("draft", "kinds", "omitted"),
    [
        ("Pleura: No pneumothorax. [Pleural effusion: check.]", ["correct"], ["Pleural Effusion"]),
        (
            "Pleura: [Pleural effusion: check.]\nHeart: [Cardiomegaly: check.]\n[Bones: not assessed.]",
            [],
            ["Pleural Effusion"],
        ),
        ("Lungs: Possible atelectasis.\nPleura: Possible left pleural effusion.", ["catastrophic", "correct"], []),
        ("Pleura: Possible right pleural effusion.", ["attribute"], []),
    ],
)
def test_a_field_or_a_heading_earns_nothing_and_a_hedge_excuses_nothing(draft, kinds, omitted):
    found = judge(read("Small left effusion."), read(claims(draft)))
    assert (found.sentences, found.omitted) == (kinds, omitted)


def test_leaving_an_abnormality_open_invents_no_disease():
    assert judge(read("The lungs are clear."), read("An abnormality is not excluded.")).sentences == ["correct"]
