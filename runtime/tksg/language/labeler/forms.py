"""Forms, rewritten as "finding: answer": tick boxes, questions with their answers, and fields in square brackets."""

import re
from collections.abc import Callable

# A field that is still to be filled claims nothing. Other brackets hold what a radiologist has dictated into them.
FIELD = re.compile(
    r"\[(?:[^][\n]{1,300}:\s?(?:please )?(?:check|not (?:assessed|shown|evaluated)|indeterminate)\b[^][\n]{0,80}"
    r"|[_.*?]{1,20}|(?:yes|no|present|absent) ?/ ?(?:yes|no|present|absent))\]",
    re.IGNORECASE,
)
BOX = re.compile(r"(\[ ?[xX✓✔*YN+-]? ?\]|\([ xX✓✔]\)|[☐□☒☑✓✔■✗✘]|\b_{1,3}[xX]_{1,3}\b)")
BLANK = re.compile(r"\b_{3,9}\b")  # an empty box, on a line where another is ticked
EMPTY = re.compile(r"[][() ☐□✗✘N-]+")
CHOICES = re.compile(r" ?\(?\b(?:y/n|yes/no)\b\)?", re.IGNORECASE)
SIGN = re.compile(r"(?<=[^\W\d_]): {1,9}([+-])\+{0,2} {0,9}$", re.MULTILINE)
BARE_ANSWER = re.compile(r"^ {0,9}((?!no\b)[a-z]+(?: [a-z]+)?) (yes|no|y|n)[ .]{0,9}$", re.IGNORECASE | re.MULTILINE)
SEPARATOR = r"[ \t]{0,40}+(?:\?\s{0,9}(?:a(?:nswer)?:)?|:-?|=|\||\.{2,80}+)| [-\u2013] |\t| {2}"
REPLY = (
    r"yes|no(?: evidence)?|y|n|nil|none|(?<=\? )there is none|no(?:ne|t) (?:seen|present|identified)|neg(?:ative)?"
    r"|pos(?:itive)?|absent|present|excluded|true|false|[-+]ve|possibly|borderline"
)
NEXT_LABEL = r"(?:[a-z]{3,20}|(?-i:[A-Z][a-z]+(?: [a-z]+){1,2}))[:?]"
ANSWER = re.compile(
    rf"(?<=[^\W\d_]|\))(?:{SEPARATOR})[ \t]{{0,40}}+({REPLY})"
    rf"(?:(?=[ \t]{{0,40}}+(?:[.,;\n]|[-\u2013] |$))|( ?\|)|( +)(?={NEXT_LABEL}))",
    re.IGNORECASE,
)
QUESTION = re.compile(r"\bq(?:uestion)?:(?=[^?\n]{1,200}\?\s{0,9}a(?:nswer)?:)", re.IGNORECASE)


def plain_forms(text: str, names_finding: Callable[[str], bool]) -> str:
    if "[" in text:
        text = FIELD.sub(".", text)
    if BOX.search(text):
        text = "\n".join(_boxes(line, names_finding) for line in text.split("\n"))
    if "\n" in text or text.endswith(("+", "-")):
        text = SIGN.sub(lambda found: ": yes" if found[1] == "+" else ": no", text)
        text = BARE_ANSWER.sub(lambda found: f"{found[1]}: {found[2]}" if names_finding(found[1]) else found[0], text)
    if "/" in text:
        text = CHOICES.sub("", text)
    if "?" in text:
        text = QUESTION.sub("", text)
    if any(mark in text for mark in (":", "?", "=", "|", "..", " - ", "\u2013", "\t", "  ")):
        text = ANSWER.sub(lambda found: f": {found[1]}{'. ' if found[2] or found[3] else ''}", text)
    return text.replace("[", "").replace("]", "")


def _boxes(line: str, names_finding: Callable[[str], bool]) -> str:
    """An empty box rules out its finding. Where the boxes are answers to the words before them, it says nothing."""
    lead, *pieces = BOX.split(BLANK.sub("[ ]", line) if "_x_" in line.lower() else line)
    boxes, labels = pieces[::2], [label.strip(" \t:,;.|") for label in pieces[1::2]]
    if boxes and not labels[-1] and any(map(str.isalpha, lead)):  # each box follows its label
        if boxes == ["[]"]:
            return f"{lead}."
        lead, labels = "", [lead.strip(" \t:"), *labels[:-1]]
    lead, said = lead.strip(" \t:?"), []
    for box, label in zip(boxes, labels, strict=True):
        if names_finding(label) and not label.lower().startswith("no "):
            said.append(f"{label}: {'no' if EMPTY.fullmatch(box) else 'yes'}.")
        elif not EMPTY.fullmatch(box):
            said.append(f"{lead}: {label}." if lead else f"{label}.")
    if lead and any(map(names_finding, labels)):  # it may be a heading
        said.insert(0, f"{lead}: .")
    return " ".join(said) if boxes else line
