"""The one page of an audit and of an evaluation. It needs no script and no network."""

import base64
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from tksg.evaluation.counts import Agreement
from tksg.evaluation.disagreements import KINDS, Disagreement, Kind
from tksg.evaluation.layout import Opening, Section, Table
from tksg.evaluation.pairs import COUNTED, WEEK, Pair, Pairs
from tksg.evaluation.plain_words import counts_table, group_label, overview
from tksg.evaluation.plots import Plot, Point, operating_points, plot
from tksg.records import NOTICE

Thumbnail = Callable[[Pair], bytes | None]  # a JPEG of the study's frontal film
MOST_SHOWN = dict(zip(KINDS, (30, 30, 10, 5, 5), strict=True))  # studies of each kind


@dataclass(frozen=True)
class DisputedStudy:
    pair: Pair
    disagreements: list[Disagreement]
    film: str  # in base64


@dataclass(frozen=True)
class Disputes:
    """The studies whose worst disagreement is of one kind."""

    kind: Kind
    total: int
    shown: list[DisputedStudy]


@dataclass(frozen=True)
class FindingSection:
    name: str
    groups: Table
    weeks: Table
    plot: Plot | None
    points: dict[str, Point]


def render_page(
    opening: Opening,
    pairs: Pairs,
    agreement: Agreement,
    disagreements: Sequence[Disagreement],
    thumbnail: Thumbnail,
    *,
    about_disagreements: str,
    before: Sequence[Section] = (),
    after: Sequence[Section] = (),
) -> str:
    """`before` goes ahead of the disagreements, and `after` ends the page."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template, style = ((files(__package__) / name).read_text("utf-8") for name in ("page.html", "page.css"))
    return environment.from_string(template).render(
        style=style,
        notice=NOTICE,
        opening=opening,
        before=[Section("Counts", tables=overview(agreement)), *before],
        about_disagreements=about_disagreements,
        disputes=_disputes(disagreements, thumbnail),
        findings=_findings(pairs, agreement),
        after=after,
    )


def _disputes(disagreements: Sequence[Disagreement], thumbnail: Thumbnail) -> list[Disputes]:
    by_study, by_kind = defaultdict(list), defaultdict(list)
    for one in disagreements:
        by_study[one.pair.study].append(one)
    for found in by_study.values():
        by_kind[found[0].kind].append(found)

    def disputed(found: list[Disagreement]) -> DisputedStudy:
        return DisputedStudy(found[0].pair, found, base64.b64encode(thumbnail(found[0].pair) or b"").decode())

    return [Disputes(kind, len(all_), list(map(disputed, all_[: MOST_SHOWN[kind]]))) for kind, all_ in by_kind.items()]


def _findings(pairs: Pairs, agreement: Agreement) -> list[FindingSection]:
    sections = []
    for overall in agreement.overall:
        name, at = overall.finding, COUNTED.index(overall.finding)
        own = [counts for counts in agreement.counts if counts.finding == name]
        groups = counts_table("", "Group", [counts for counts in own if counts.by != WEEK], group_label)
        weeks = counts_table("", "Week of", [counts for counts in own if counts.by == WEEK], lambda c: c.group)
        curves = plot(pairs.truth[:, at], pairs.probabilities[:, at])
        not_ruled_out = int(((pairs.truth[:, at] == 0) & ~pairs.ruled_out[:, at]).sum())
        if (overall.positives or overall.calls) and (curves or len(own) > 1):
            points = operating_points(overall, not_ruled_out) if curves else {}
            sections.append(FindingSection(name, groups, weeks, curves, points))
    return sections
