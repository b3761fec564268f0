"""A made-up data set, and a model small enough to learn it in seconds."""

import cv2
import numpy as np

from tksg.backends.self_test import phantom
from tksg.tables import write_table

SETTINGS = """
epochs = 12
batch_size = 8
learning_rate = 0.01
decay = 0.9
warm_up = 5
min_patients = 2
made_up_findings = 0.2
precision = "float32"

[model]
width = 32
heads = 2
layers = 1
feed_forward = 32
retrieved = 4
concepts = 8
keywords = 3
embedding = 8

[model.trunk]
pretrained = ""
width = 8
depths = [2, 1]
heads = [2, 2]
window = 4

[search]
max_tokens = 60
plan_length = 32
"""
HEARTS = "The heart is normal in size.", "The heart is enlarged."
BASES = "No pleural effusion.", "There is a pleural effusion."
REST = "No pneumothorax.", "A 1.5 cm XXXX granuloma lies in the left lung.", "The spine is stable."


def chest(number):
    """Odd studies have a large heart, and two in four an effusion."""
    picture, random = phantom(64), np.random.default_rng(number)
    if number % 2:
        cv2.ellipse(picture, (35, 41), (17, 11), 0, 0, 360, 1.0, -1)
    if number // 2 % 2:
        picture[44:56, 8:28] = 0.9
    return np.round(255 * (picture + random.normal(0, 0.01, picture.shape)).clip(0, 1)).astype(np.uint8)


def report(number):
    return " ".join([HEARTS[number % 2], BASES[number // 2 % 2], REST[number % 7 // 3]])


def write_dataset(folder, studies=50, val=22):
    """A manifest. Every third study has a second image, and the last four are the test split."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for number in range(studies):
        split = "test" if number >= studies - 4 else "val" if number < val else "train"
        for view in range(1 + (number % 3 == 0)):
            cv2.imwrite(str(folder / f"{number}-{view}.png"), chest(number + 1000 * view))
            rows.append([f"s{number}", f"{number}-{view}.png", report(number), split, f"p{number}"])
    write_table(folder / "manifest.csv", ["study", "image", "report", "split", "patient"], rows)
    (folder / "settings.toml").write_text(SETTINGS)
    return folder / "manifest.csv"
