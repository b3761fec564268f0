"""The 14 CheXpert findings, in the order of CheXbert's heads."""

FINDINGS = (
    "Enlarged Cardiomediastinum",
    "Cardiomegaly",
    "Lung Opacity",
    "Lung Lesion",
    "Edema",
    "Consolidation",
    "Pneumonia",
    "Atelectasis",
    "Pneumothorax",
    "Pleural Effusion",
    "Pleural Other",
    "Fracture",
    "Support Devices",
    "No Finding",
)
NO_FINDING = FINDINGS[-1]

# The findings with enough positives in the IU X-Ray test split to be measured.
FOUR_FINDINGS = ("Cardiomegaly", "Lung Opacity", "Atelectasis", "Pleural Effusion")

# CheXpert's hierarchy: to deny the first would deny its kinds too
KINDS = {
    "Lung Opacity": ("Lung Lesion", "Edema", "Consolidation", "Pneumonia", "Atelectasis"),
    "Enlarged Cardiomediastinum": ("Cardiomegaly",),
}
