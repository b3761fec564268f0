"""The signed text among the rows that a RIS holds for one order: its versions, their lines and their addenda."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Row = dict[str, str]  # a cell for each role of a RIS export's columns
TEXTS = ("report", "findings", "impression", "addendum")
Status = Literal["withdrawn", "preliminary", "addendum", "corrected", "final"]

# The first that matches counts. The letters are HL7's (table 0123), and A is how most systems mark an addendum.
STATUSES: dict[Status, re.Pattern[str]] = {
    "withdrawn": re.compile(r"^x$|cancel|delet|error|void|supersed|retract|withdr|reject|replaced"),
    "preliminary": re.compile(
        r"^[pris]$|prelim|draft|dictat|transcri|pending|progress|interim|provisional|wet|await|partial|schedul|order"
        r"|^(?:un|not |non|to be |incomplete)"
    ),
    "addendum": re.compile(r"^a$|addend|append|supplement"),
    "corrected": re.compile(r"^c$|correct|amend|revis|edited|modified"),
    "final": re.compile(r"^f?$|final|sign|verif|approv|authori|complet|report|valid|releas|confirm|result"),
}
OWN_STATUS = re.compile(r"\W{0,20}(preliminary|wet read|addendum)\b", re.IGNORECASE)
HEADING = re.compile(r"(?i:\b(findings|impression|conclusion)) ?:")
TITLE = re.compile(r"\W{0,20}(?:final|preliminary) report\b", re.IGNORECASE)

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

NO_TEXT = "The row has no report text."
NOT_FINAL = "The report has no final version."
WITHDRAWN = "The report was cancelled or withdrawn."
RIVALS = "There are several final reports, and no time or version tells which is the last. Name its column as signed."


class NotSignedError(Exception):
    """Says why an order has no report that can be taken as true."""


def whole_text(row: Row) -> str:
    """From a column for the report, or for each of its parts."""
    text = row.get("report", "")
    for role in TEXTS[1:]:
        if (part := row.get(role)) and (role == "addendum" or part not in row.get("report", "")):
            text += f"\n\n{role.upper()}: {part}"
    return text.strip()


@dataclass
class Version:
    rows: list[Row]

    def cells(self, role: str) -> str:
        rows = self.rows
        if all(row["line"].isdecimal() for row in rows):
            rows = sorted(rows, key=lambda row: int(row["line"]))
        lines, section = [], ""
        for row in (row for row in rows if row[role]):
            heading = f"{row['section']}: " if row["section"] not in ("", section) and role == "report" else ""
            lines.append(heading + row[role])
            section = row["section"] or section
        return "\n".join(lines[:1] if len(set(lines)) == 1 else lines)

    @property
    def text(self) -> str:
        return whole_text({role: self.cells(role) for role in TEXTS})

    @property
    def status(self) -> Status:
        stated = self.rows[0]["status"]
        own = None if stated else OWN_STATUS.match(self.text)
        word = (own[1] if own else stated).lower()
        if status := next((status for status, pattern in STATUSES.items() if pattern.search(word)), None):
            return status
        raise NotSignedError(f"The status '{stated}' is not known. If all reports are final, give --column status=")

    def takes(self, row: Row) -> bool:
        """Whether the row is a further line of this text."""
        if any(row[role] not in ("", self.rows[0][role]) for role in ("status", "signed", "version", "exam")):
            return False
        if row["line"]:
            return all(row["line"] != other["line"] for other in self.rows)
        if TITLE.match(row["report"]) or (not row["status"] and OWN_STATUS.match(row["report"])):
            return False
        had = {name.lower() for other in self.rows for name in HEADING.findall(other["report"])}
        return had.isdisjoint(map(str.lower, HEADING.findall(row["report"])))


def signed_text(rows: Sequence[Row]) -> str:
    """The last final version, and then its addenda."""
    versions: list[Version] = []
    for row in rows:
        candidates = versions if row["line"] else versions[-1:]  # numbered lines may come in any order
        if version := next((version for version in reversed(candidates) if version.takes(row)), None):
            version.rows.append(row)
        else:
            versions.append(Version([row]))
    found: dict[Status, list[Version]] = {status: [] for status in STATUSES}
    for version in {(version.status, version.text): version for version in versions if version.text}.values():
        found[version.status].append(version)
    # A correction is either a whole report or a note on the final one.
    whole = [version for version in found["corrected"] if HEADING.search(version.text) or not found["final"]]
    notes = [version for version in found["corrected"] if version not in whole] + found["addendum"]
    notes = _in_order(notes) or notes
    if finals := whole or found["final"]:
        if not (ordered := _in_order(finals)):
            raise NotSignedError(RIVALS)
        text = ordered[-1].text
    elif notes and (HEADING.search(notes[0].text) or "addendum" in notes[0].text[20:].lower()):
        # The row of the addendum holds the report too.
        text = notes.pop(0).text
    else:
        unsigned = WITHDRAWN if found["withdrawn"] else NOT_FINAL if any(found.values()) else NO_TEXT
        raise NotSignedError(unsigned)
    for note in (version.text for version in notes):
        added = note.replace(text, "", 1).strip()
        if added and not (added in text and re.search("(?i)addendum", text)):
            text += f"\n\nADDENDUM: {added}"
    return text


def _in_order(versions: list[Version]) -> list[Version]:
    """Oldest first. Empty if nothing tells, or if it depends on whether a date has its day or its month first."""
    if len(versions) < 2:
        return versions
    orders = []
    for day_first in (True, False):
        keys = [(*_numbers(v.rows[0]["version"]), *_moment(v.rows[0]["signed"], day_first)) for v in versions]
        if len(set(keys)) == len(keys) and not any(-1 in key for key in keys):
            orders.append(sorted(range(len(keys)), key=keys.__getitem__))
    return [versions[at] for at in orders[0]] if orders and orders[0] == orders[-1] else []


def _numbers(cell: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,14}", cell)]


def _moment(cell: str, day_first: bool) -> list[int]:
    """Year, month, day and time, or -1 if it cannot be read so."""
    numbers = _numbers(cell)
    if re.search(r"(?i)[a-z]{3}", cell):  # a month's name
        month = next((at for at, name in enumerate(MONTHS, 1) if name in cell.lower()), -1)
        numbers, day_first = [*numbers[:1], month, *numbers[1:]], True
    if len(numbers) < 3:
        return numbers
    if numbers[0] < 1000:
        numbers[:3] = numbers[2::-1] if day_first else [numbers[2], *numbers[:2]]
    if len(numbers) > 3 and (half := re.search(r"(?i)([ap])\.?m", cell)):
        numbers[3] = numbers[3] % 12 + (12 if half[1] in "pP" else 0)
    return numbers if numbers[1] <= 12 else [-1]
