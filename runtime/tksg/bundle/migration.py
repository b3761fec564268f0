"""Reads the manifest of an older bundle as today's."""

from typing import Any

import numpy as np

from tksg.findings import CHEXPERT


def from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Its findings are the 14, each with a slope and an intercept. Nothing is called possible, and a study is cleared
    only once every assessed finding is ruled out."""
    calibration = fields["calibration"]
    by_views = {views: _thresholds(old) for views, old in calibration["readings"].items()}
    model = fields["model"] | {"report_layer": True}
    return fields | {"model": model, "calibration": {"by_views": by_views, "local": calibration["local"]}}


def _thresholds(old: dict[str, Any]) -> dict[str, Any]:
    weights = np.column_stack([np.diag(old["slopes"]), np.zeros(len(CHEXPERT)), old["intercepts"]])
    points = {
        name: point | {"absent_below": point["deny_below"], "possible_from": None, "present_from": point["assert_from"]}
        for name, point in old["points"].items()
    }
    clearance = old["clearance"] and old["clearance"] | {"ruled_out": list(points)}
    return {"weights": dict(zip(CHEXPERT, weights.tolist(), strict=True)), "points": points, "clearance": clearance}
