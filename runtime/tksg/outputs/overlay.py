"""The frontal film with the draft's boxes, heart ratio and notice on it, for viewers that show no SR."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tksg.arrays import Floats
from tksg.findings import NO_FINDING
from tksg.outputs.document import Document
from tksg.records import Box, Finding, Record

SIDE = 1024  # pixels, of the film's longer side
TEXT, LEADING, MARGIN = 20, 28, 12
WHITE, AMBER, BLUE = "#ffffff", "#ffc84d", "#7fd4ff"
COLOURS = (AMBER, "#ff8fb3", "#8ce99a", "#c5a3ff", "#ff9f68")  # of the findings, in turn


def overlay(document: Document, film: Floats, marked: Record) -> Image.Image:
    """`marked` is this film's own record. The words are the document's, which may rest on earlier films too."""
    grey = Image.fromarray(np.round(255 * film).astype(np.uint8))
    width, height = (round(length * SIDE / max(grey.size)) for length in grey.size)
    picture = grey.resize((width, height), Image.Resampling.BICUBIC).convert("RGB")
    font, draw = ImageFont.load_default(TEXT), ImageDraw.Draw(picture)

    def scaled(box: Box) -> list[float]:
        return [fraction * length for fraction, length in zip(box, picture.size * 2, strict=True)]

    def stroke(points: list[float], colour: str) -> None:
        draw.line(points, "black", 5)  # so that it shows on white too
        draw.line(points, colour, 3)

    record, words = document.record, document.words
    asserted = [name for name in record.present if name != NO_FINDING]
    lines = [(words.verdict, WHITE)]
    for number, name in enumerate(asserted, 1):
        colour, own = COLOURS[(number - 1) % len(COLOURS)], marked.findings.get(name)
        lines.append((f"{number}. {_label(name, record.findings[name])}", colour))
        for box in map(scaled, own.boxes if own else ()):
            left, top, right, bottom = box
            stroke([left, top, right, top, right, bottom, left, bottom, left, top], colour)
            corner = left + 7 + TEXT * 0.8 * (number - 1), top + 4  # findings often share a box
            draw.text(corner, str(number), colour, font, stroke_width=2, stroke_fill="black")
    measured = marked.measurements
    if measured.cardiothoracic_ratio is not None:
        lines.append((f"Cardiothoracic ratio {measured.cardiothoracic_ratio:.2f}", BLUE))
        for line in filter(None, (measured.heart_line, measured.chest_line)):
            left, top, right, bottom = scaled(line)
            stroke([left, top - 8, left, top + 8, left, top, right, bottom, right, bottom - 8, right, bottom + 8], BLUE)
    if undecided := [name for name, f in record.findings.items() if f.state == "indeterminate" and name != NO_FINDING]:
        lines.append((f"Left open: {', '.join(undecided)}.", WHITE))
    lines += [(line, WHITE) for line in (*words.limits, words.origin)]

    above, below = _panel([(words.notice, AMBER)], font), _panel(lines, font)
    page = Image.new("RGB", (SIDE, above.height + height + below.height))
    page.paste(above)
    page.paste(picture, ((SIDE - width) // 2, above.height))
    page.paste(below, (0, above.height + height))
    return page


def _label(name: str, finding: Finding) -> str:
    return f"{name}: {', '.join(filter(None, [finding.state, finding.side, finding.zone and f'{finding.zone} zone']))}"


def _panel(paragraphs: Sequence[tuple[str, str]], font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> Image.Image:
    """Text in its colour, beside the film and not over it, so that it hides no anatomy."""
    lines: list[tuple[str, str]] = []
    for paragraph, colour in paragraphs:
        line, *others = paragraph.split(" ")
        for word in others:
            if font.getlength(f"{line} {word}") > SIDE - 2 * MARGIN:
                lines.append((line, colour))
                line = word
            else:
                line = f"{line} {word}"
        lines.append((line, colour))
    panel = Image.new("RGB", (SIDE, len(lines) * LEADING + 2 * MARGIN))
    for row, (line, colour) in enumerate(lines):
        ImageDraw.Draw(panel).text((MARGIN, MARGIN + row * LEADING), line, colour, font)
    return panel
