"""CoMT's chain in compact tokens: the plan that the decoder has to follow. Search is forced to give each clause's tags,
and the decoder then words the clause in one sentence.

    <possible> <Atelectasis> <left> <lower> Possible left lower zone atelectasis.
    <Edema> <Consolidation> No pulmonary edema or consolidation.
    <present> <Cardiomegaly> The heart is enlarged. <ratio> The cardiothoracic ratio is _ratio_.

Each tag costs a step of the decoder. So the commonest state, absent, has none, and nor have the modality, the organ and
the overall condition, which follow from the rest.
"""

from collections.abc import Iterable, Mapping, Sequence

from tksg.bundle.manifest import Manifest
from tksg.bundle.tokenizer import SENTENCE, Vocabulary
from tksg.language.comt.clauses import Clause, clauses
from tksg.records import Finding


def study_plan(
    findings: Mapping[str, Finding], ratio: float | None, manifest: Manifest, vocabulary: Vocabulary
) -> list[int]:
    """For `tksg.backends.search.start_state`. It is empty for a decoder that has learnt to follow none."""
    if not manifest.chain:
        return []
    if vocabulary.first_format:
        return _first_format([name for name, finding in findings.items() if finding.present], vocabulary)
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
    tags = (tag for claim in clause for tag in (claim.kind, *claim.names, claim.side, claim.zone))
    return [vocabulary.tags[tag] for tag in tags if tag and tag != "absent"]


def plan(names: Iterable[str], vocabulary: Vocabulary) -> list[int]:
    """The plan that states these findings, and says nothing else."""
    if vocabulary.first_format:
        return _first_format(names, vocabulary)
    return [entry for name in names for entry in (vocabulary.tags["present"], vocabulary.tags[name], SENTENCE)]


def _first_format(names: Iterable[str], vocabulary: Vocabulary) -> list[int]:
    """The decoder of a bundle of format 1 reads the present findings and the condition, gives each finding a sentence,
    and is then free: `<Cardiomegaly> <abnormal> <Cardiomegaly> The heart is enlarged. <rest> No pneumothorax.`"""
    tags = sorted(vocabulary.tags[name] for name in names)
    condition = vocabulary.tags["abnormal" if tags else "normal"]
    return [*tags, condition, *(entry for tag in tags for entry in (tag, SENTENCE)), vocabulary.tags["rest"]]
