"""CoMT's chain in compact tokens: the plan that the decoder reads first, and then has to follow.

    <Cardiomegaly> <Lung Opacity> <abnormal>            the symptoms, and the overall condition
    <Cardiomegaly> The heart is enlarged.               each finding, with a sentence of its own
    <location> <Lung Opacity> Left basilar opacity.     <size> and <location> announce that it gives them
    <rest> No pneumothorax. ...

The modality and the organ are the same in every study, and take no token. No detector tells a size or a location, so
the plan of a draft announces none, and the decoder has learnt to give none then.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tksg.bundle.manifest import Manifest
from tksg.bundle.tokenizer import ABNORMAL, LOCATION, NORMAL, REST, SENTENCE, SIZE, UNKNOWN, Vocabulary
from tksg.findings import KINDS, TABLE
from tksg.language.comt.clauses import Clause, clauses
from tksg.language.labeler import BLANKET, Sentence, strongest
from tksg.records import Finding


def study_plan(
    findings: Mapping[str, Finding], ratio: float | None, manifest: Manifest, vocabulary: Vocabulary
) -> list[int]:
    """For `tksg.backends.search.start_state`. It is empty for a decoder that has learnt to follow none."""
    if not manifest.chain:
        return []
    if "absent" not in vocabulary.tags:
        return plan([name for name, finding in findings.items() if finding.present], vocabulary)
    return clause_plan(clauses(findings, manifest.findings, ratio), vocabulary, manifest.search.plan_length)


def clause_plan(found: Sequence[Clause], vocabulary: Vocabulary, most: int) -> list[int]:
    """The clauses that do not fit in `most` entries are left to plain sentences."""
    entries: list[int] = []
    for clause in found:
        if len(longer := [*entries, *announcement(clause, vocabulary), SENTENCE]) > most:
            break
        entries = longer
    return entries


def announcement(clause: Clause, vocabulary: Vocabulary) -> list[int]:
    """A finding with no tag of a state before it is present."""
    tags = (tag for claim in clause for tag in (claim.kind, *claim.names, claim.side, claim.zone))
    return [vocabulary.tags[tag] for tag in tags if tag and tag != "present"]


def plan(findings: Iterable[str], vocabulary: Vocabulary) -> list[int]:
    """For `tksg.backends.search.start_state`."""
    tags = sorted(vocabulary.tags[name] for name in findings)
    return [*tags, ABNORMAL if tags else NORMAL, *(entry for tag in tags for entry in (tag, SENTENCE)), REST]


@dataclass(frozen=True)
class Chained:
    """A report, taken apart for training."""

    stated: dict[str, list[int]]  # finding -> its announcements, tag and sentence
    rest: list[tuple[set[str], list[int]]]  # the other sentences, each with the findings that it denies
    abnormal: bool  # within the 14 findings or outside them

    def tokens(self, vocabulary: Vocabulary) -> list[int]:
        names = sorted(self.stated, key=vocabulary.tags.__getitem__)
        stated = (token for name in names for token in self.stated[name])
        rest = (token for denied, tokens in self.rest if denied.isdisjoint(names) for token in tokens)
        return [*(vocabulary.tags[name] for name in names), ABNORMAL if self.abnormal else NORMAL, *stated, REST, *rest]

    def with_finding(self, name: str, vocabulary: Vocabulary) -> "Chained":
        """A finding that the images do not show. It teaches the decoder that the plan decides, and the rare tags."""
        return Chained({name: _plain(name, vocabulary)} | self.stated, self.rest, True)


def chained(sentences: Sequence[Sentence], vocabulary: Vocabulary) -> Chained:
    """A finding keeps its sentence if that says nothing else, compares with nothing and has no unknown word."""
    states = strongest(sentences)
    stated = {name: _plain(name, vocabulary) for name in vocabulary.tags if states.get(name) == "positive"}
    rest = []
    for sentence in reversed(sentences):  # so that a finding's first sentence wins
        tokens, claims = vocabulary.encode(sentence.text), sentence.mentions + sentence.others
        if sentence.compares:
            continue
        if all(mention.state == "negative" for mention in sentence.mentions):
            denied = {mention.finding for mention in claims if mention.state == "negative"}
            denied |= {kind for name in denied for kind in KINDS.get(name, ())}
            rest.append((set(vocabulary.tags) if BLANKET in denied else denied, tokens))
        elif (
            UNKNOWN not in tokens and len({(m.finding, m.state) for m in claims}) == 1 and claims[0].state == "positive"
        ):
            sized, placed = any(m.size or m.severity for m in claims), any(m.side or m.zone for m in claims)
            stated[claims[0].finding] = [
                *[SIZE] * sized,
                *[LOCATION] * placed,
                vocabulary.tags[claims[0].finding],
                *tokens,
            ]
    return Chained(stated, rest[::-1], any(state != "negative" for state in states.values()))


def _plain(name: str, vocabulary: Vocabulary) -> list[int]:
    return [vocabulary.tags[name], *vocabulary.encode(TABLE[name].present)]
