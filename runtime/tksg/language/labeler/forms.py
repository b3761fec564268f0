"""Forms, rewritten as "finding: answer": tick boxes, questions with their answers, and fields in square brackets."""

import re
from collections.abc import Callable

# A field that is still to be filled claims nothing. Other brackets hold what a radiologist has dictated into them.
FIELD = re.compile(
    r"\[(?:[^][\n]{1,300}:\s?(?:please )?(?:check|not (?:assessed|shown|evaluated)|indeterminate)\b[^][\n]{0,80}"
    r"|[_.*?]{1,20}|(?:yes|no|present|absent) ?/ ?(?:yes|no|present|absent))\]",
    re.IGNORECASE,
)
BOX = re.compile(r"(\[[ xX✓✔*]?\]|\([ xX✓✔]\)|[☐□☒☑✓✔■])")
EMPTY = {"[]", "[ ]", "( )", "☐", "□"}
CHOICES = re.compile(r" ?\(?\b(?:y/n|yes/no)\b\)?", re.IGNORECASE)
ANSWER = re.compile(
    r"(?<=[^\W\d_]|\))(?:[ \t]{0,40}+(?:\?\s{0,9}(?:a(?:nswer)?:)?|:-?|=|\||\.{2,80}+)| [-\u2013] |\t| {2})[ \t]{0,40}+"
    r"(yes|no|y|n|nil|none(?: seen)?|neg(?:ative)?|pos(?:itive)?|absent|present|true|false|[-+]ve|possibly|borderline)"
    r"(?:(?=[ \t]{0,40}+(?:[.,;\n]|[-\u2013] |$))|( ?\|)|( +)(?=(?-i:[A-Z])[a-z]{2,20}[:?]))",
    re.IGNORECASE,
)
QUESTION = re.compile(r"\bq(?:uestion)?:(?=[^?\n]{1,200}\?\s{0,9}a(?:nswer)?:)", re.IGNORECASE)


def plain_forms(text: str, names_finding: Callable[[str], bool]) -> str:
    if "[" in text:
        text = FIELD.sub(".", text)
    if BOX.search(text):
        text = "\n".join(_boxes(line, names_finding) for line in text.split("\n"))
    if "/" in text:
        text = CHOICES.sub("", text)
    if "?" in text:
        text = QUESTION.sub("", text)
    if any(mark in text for mark in (":", "?", "=", "|", "..", " - ", "\u2013", "\t", "  ")):
        text = ANSWER.sub(lambda found: f": {found[1]}{'. ' if found[2] or found[3] else ''}", text)
    return text.replace("[", "").replace("]", "")


def _boxes(line: str, names_finding: Callable[[str], bool]) -> str:
    """An empty box rules out its finding. Where the boxes are answers to the words before them, it says nothing."""
    lead, *pieces = BOX.split(line)
    boxes, labels = pieces[::2], [label.strip(" \t:,;.|") for label in pieces[1::2]]
    if boxes and not labels[-1] and any(map(str.isalpha, lead)):  # each box follows its label
        if boxes == ["[]"]:
            return f"{lead}."
        lead, labels = "", [lead.strip(" \t:"), *labels[:-1]]
    lead, said = lead.strip(" \t:?"), []
    for box, label in zip(boxes, labels, strict=True):
        if names_finding(label):
            said.append(f"{label}: {'no' if box in EMPTY else 'yes'}.")
        elif box not in EMPTY:
            said.append(f"{lead}: {label}." if lead else f"{label}.")
    if lead and any(map(names_finding, labels)):  # it may be a heading
        said.insert(0, f"{lead}: .")
    return " ".join(said) if boxes else line
