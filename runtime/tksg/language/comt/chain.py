"""CoMT's six answers (section III-C of the paper), and the offline segmenter that takes them from the labeler."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tksg.language.labeler import BLANKET, Mention, Sentence, State, strongest


@dataclass(frozen=True)
class Chain:
    """In the paper's order. An answer that the report does not give is empty."""

    modality: str = ""
    organ: str = ""
    size: str = ""
    location: str = ""
    symptoms: str = ""
    condition: str = ""


X_RAY = re.compile(r"\b(?:x[- ]?ray|radiograph|cxr\b|film|(?:pa|ap|frontal|lateral|two|2)[- ]view|chest x-)", re.I)
# organ -> the beginnings of words that name it, and the findings that speak of it without naming it
ORGANS = {
    "heart": (r"heart|cardi(?!opulm)|pericard", {"Heart Failure"}),
    "mediastinum": (r"(?:cardio|pneumo)?mediastin", set()),
    "aorta": (r"aort", set()),
    "hila": (r"hil(?:a|um)", set()),
    "airways": (r"trachea|bronch(?!ovasc|opneum)", set()),
    "lungs": (
        r"lung|pulmonary(?! (?:vas|arter|ven|vess))",
        {"Lung Opacity", "Lung Lesion", "Edema", "Consolidation", "Pneumonia", "Atelectasis", "Emphysema"},
    ),
    "pulmonary vessels": (r"pulmonary (?:vas|arter|ven|vess)", {"Vascular Congestion"}),
    "pleura": (r"pleura|costophrenic", {"Pleural Effusion", "Pneumothorax", "Pleural Other"}),
    "diaphragm": (r"(?:hemi)?diaphragm", set()),
    "bones": (r"bon[ey]|osse|skelet|ribs?\b|spin[ea]|vertebra|clavic", {"Fracture", "Spinal Curvature"}),
    "soft tissues": (r"soft tissue", set()),
}
ORGAN_WORDS = {organ: re.compile(rf"\b(?:{words})") for organ, (words, _) in ORGANS.items()}
# The findings that are an organ's size -> what is said when they are there, and when they are denied
SIZES = {
    "Cardiomegaly": ("enlarged heart", "normal heart size"),
    "Enlarged Cardiomediastinum": ("widened mediastinum", "normal mediastinal width"),
    "Hilar Enlargement": ("enlarged hila", "normal hilar size"),
    "Hyperinflation": ("hyperinflated lungs", "no hyperinflation"),
    "Low Lung Volumes": ("low lung volumes", "normal lung volumes"),
}
NAMES = {"Pleural Other": "pleural thickening or plaque", "Support Devices": "support device"}


def segment(sentences: Sequence[Sentence]) -> Chain:
    states = strongest(sentences)
    named = [m for sentence in sentences for m in sentence.mentions + sentence.others if m.state != "negative"]
    text = " ".join(sentence.text for sentence in sentences).lower()
    organs = (o for o, (_, found) in ORGANS.items() if not found.isdisjoint(states) or ORGAN_WORDS[o].search(text))
    return Chain(
        modality="Chest X-ray." * any(X_RAY.search(s.text) for s in sentences if not s.compares),
        organ=_sentence(organs),
        size=_sentence(_sizes(named, states)),
        location=_sentence((f"{_name(m.finding)}: {_place(m)}" for m in named if m.side or m.zone), "; "),
        symptoms=_symptoms(states),
        condition=_condition(states),
    )


def _name(finding: str) -> str:
    return NAMES.get(finding, finding.lower())


def _words(*words: str | None) -> str:
    return " ".join(filter(None, words))


def _hedge(state: State) -> str:
    return "possible" * (state == "uncertain")


def _sentence(items: Iterable[str], between: str = ", ") -> str:
    text = between.join(dict.fromkeys(items))
    return text and f"{text[0].upper()}{text[1:]}."


def _place(mention: Mention) -> str:
    return _words(mention.side, mention.zone)


def _sizes(named: Sequence[Mention], states: Mapping[str, State]) -> Iterable[str]:
    for finding, (there, denied) in SIZES.items():
        if state := states.get(finding):
            degree = next((f"({m.severity})" for m in named if m.finding == finding and m.severity), "")
            yield denied if state == "negative" else _words(_hedge(state), there, degree)
    yield from (_words(_hedge(m.state), m.size, _name(m.finding)) for m in named if m.size and m.finding not in SIZES)


def _symptoms(states: Mapping[str, State]) -> str:
    there = [_words(_hedge(state), _name(f)) for f, state in states.items() if state != "negative"]
    denied = [f"no {_name(f)}" for f, state in states.items() if state == "negative" and f not in (BLANKET, *SIZES)]
    return _words(_sentence(there), _sentence(denied))


def _condition(states: Mapping[str, State]) -> str:
    """Never "normal": a report, and above all a draft, is silent on much."""
    found = {state for finding, state in states.items() if finding != "Support Devices"}
    if "positive" in found:
        return "Abnormal."
    return "Possibly abnormal." if "uncertain" in found else "No abnormality is reported." * bool(found)
