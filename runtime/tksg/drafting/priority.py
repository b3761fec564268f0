"""How soon a study should be read."""

import math
from collections.abc import Mapping

from tksg.findings import Table
from tksg.records import Finding

RULED_OUT = 0.1  # what is left of a finding's weight once it is ruled out


def priority(findings: Mapping[str, Finding], table: Table) -> float:
    """From 0 to 1. A finding that is certain, and alone, gives its urgency.

    Urgency counts by its square, or else several everyday findings would add up to hide a doubt about a pneumothorax.
    A finding that is not assessed has no validated probability, and does not count.
    """
    risks = (
        table[name].urgency ** 2 * finding.probability * (RULED_OUT if finding.state == "absent" else 1)
        for name, finding in findings.items()
        if name in table and finding.state != "not assessed"
    )
    return round(math.sqrt(1 - math.prod(1 - risk for risk in risks)), 4)
