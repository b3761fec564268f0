"""Tables of labels: CheXbert's 14 columns, or Open-i's MeSH codes."""

from pathlib import Path

import numpy as np

from tksg.errors import TksgError
from tksg.findings import FINDINGS
from tksg.pixels import Floats
from tksg.tables import read_table

MESH = {
    "Enlarged Cardiomediastinum": {"Mediastinum"},
    "Cardiomegaly": {"Cardiomegaly", "Cardiac Shadow"},
    "Lung Opacity": {"Opacity"},
    "Lung Lesion": {"Nodule", "Mass"},
    "Edema": {"Pulmonary Edema"},
    "Consolidation": {"Consolidation"},
    "Pneumonia": {"Pneumonia"},
    "Atelectasis": {"Pulmonary Atelectasis"},
    "Pneumothorax": {"Pneumothorax", "Hydropneumothorax", "Hemopneumothorax"},
    "Pleural Effusion": {"Pleural Effusion"},
    "Pleural Other": {"Thickening"},
    "Fracture": {"Fractures, Bone"},
    "Support Devices": {"Catheters, Indwelling", "Implanted Medical Device", "Medical Device", "Tube, Inserted"},
    "No Finding": {"normal"},
}


def read_labels(path: Path) -> dict[str, Floats]:
    """Study id -> (14,) of 1 (present) and 0 (absent or not mentioned), with NaN where uncertain or unknown."""
    labels = {}
    for row in read_table(path, ["id"]):
        if "problems" in row:
            codes = {code.strip() for code in row["problems"].split(";")}
            values = [np.nan if "No Indexing" in codes else bool(codes & MESH[name]) for name in FINDINGS]
        elif all(name.lower() in row for name in FINDINGS):
            values = [{1: 1, 0: 0, -1: np.nan}[int(float(row[name.lower()] or 0))] for name in FINDINGS]
        else:
            raise TksgError(f"{path} needs a column for each of the 14 findings, or MeSH codes in a column Problems.")
        labels[row["id"]] = np.array(values, np.float32)
    return labels
