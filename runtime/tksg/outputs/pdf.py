"""A draft as a PDF, with the notice and the patient on every page."""

from functools import cache
from html import escape
from io import BytesIO
from pathlib import Path

import font_roboto
from reportlab.lib.colors import HexColor
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.pdfmetrics import registerFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Flowable, Paragraph, SimpleDocTemplate, Table

from tksg.errors import printable
from tksg.inputs.dicom_header import parse_date
from tksg.outputs.document import Document, software_version

MARGIN = 56  # points
WIDTH = A4[0] - 2 * MARGIN
GREY, AMBER = HexColor("#555555"), HexColor("#ffe3a3")
BODY = ParagraphStyle("body", fontName="Roboto-Regular", fontSize=10.5, leading=15, spaceAfter=4)
STRONG = ParagraphStyle("strong", BODY, fontName="Roboto-Bold")
LABEL = ParagraphStyle("label", BODY, textColor=GREY)
SMALL = ParagraphStyle("small", LABEL, fontSize=8, leading=10)
TITLE = ParagraphStyle("title", STRONG, fontSize=18, leading=22, spaceAfter=10)
HEADING = ParagraphStyle("heading", STRONG, fontSize=12, spaceBefore=14, keepWithNext=True)
BANNER = ParagraphStyle("banner", STRONG, backColor=AMBER, borderPadding=5)
EAST_ASIAN = {"gbk": "STSong-Light", "cp932": "HeiseiKakuGo-W5", "euc_kr": "HYGothic-Medium"}  # the viewer has these


def pages(document: Document) -> bytes:
    record, identity, words = document.record, document.identity, document.words
    family, given, middle, prefix, suffix = identity.name
    name = ", ".join(filter(None, [family, " ".join(filter(None, [prefix, given, middle, suffix]))]))
    facts = {
        "Patient": name or ("" if record.patient_id else "Not identified: the images name no patient"),
        "Patient id": record.patient_id,
        "Issuer": record.patient_issuer,
        "Born": str(parse_date(identity["PatientBirthDate"]) or ""),
        "Sex": identity["PatientSex"],
        "Accession": record.accession,
        "Order": " / ".join(filter(None, [identity.order.placer, identity.order.filler])),
        "Procedure": identity.order.procedure.meaning if identity.order.procedure else identity.order.description,
        "Study date": record.study_datetime and record.study_datetime.replace("T", " "),
        "Study": record.study,
        "Images read": f"{sum(image.used for image in record.images)} of {len(record.images)}",
    }
    rows = [[_paragraph(label, LABEL), _paragraph(_cut(value), BODY)] for label, value in facts.items() if value]
    padding = [(side, (0, 0), (-1, -1), 0) for side in ("LEFTPADDING", "TOPPADDING", "BOTTOMPADDING")]
    story: list[Flowable] = [
        _paragraph(words.title, TITLE),
        Table(rows, [80, WIDTH - 80], style=[("VALIGN", (0, 0), (-1, -1), "TOP"), *padding]),
    ]
    for section, lines in words.sections.items():
        story.append(_paragraph(words.heading(section), HEADING))
        shown = (line for line in lines if line not in (words.notice, words.origin))  # these frame every page
        story += [_paragraph(line, STRONG if line == words.verdict else BODY) for line in shown]

    def frame(canvas: Canvas, template: SimpleDocTemplate) -> None:
        who = ", ".join(filter(None, [name, record.patient_id, record.accession])) or record.study
        footer = f"{_cut(who)}. {words.origin} Written {document.written:%Y-%m-%d %H:%M}. Page {template.page}."
        for paragraph, top in ((_paragraph(words.notice, BANNER), A4[1] - 40), (_paragraph(footer, SMALL), 66)):
            paragraph.drawOn(canvas, MARGIN, top - paragraph.wrap(WIDTH, MARGIN)[1])

    SimpleDocTemplate(
        file := BytesIO(),
        pagesize=A4,
        leftMargin=MARGIN - 6,  # a frame pads its content by 6
        rightMargin=MARGIN - 6,
        title=words.title,
        author="",
        subject=words.notice,
        creator=f"tksg {software_version()}",
        initialFontName=BODY.fontName,
    ).build(story, onFirstPage=frame, onLaterPages=frame)
    return file.getvalue()


def _cut(text: str) -> str:
    """A table's row must fit on a page."""
    return text if len(text) <= 250 else f"{text[:250]}…"


def _paragraph(text: str, style: ParagraphStyle) -> Paragraph:
    return Paragraph("".join(map(_markup, printable(text))), style)


@cache
def _markup(character: str) -> str:
    """A character that no font has is spelled out, so that no name or id is shown as another."""
    if ord(character) in _embedded():
        return escape(character)
    for encoding, font in EAST_ASIAN.items():
        if len(character.encode(encoding, "ignore")) == 2:
            registerFont(UnicodeCIDFont(font))
            return f'<font name="{font}">{character}</font>'
    return f"[U+{ord(character):04X}]"


@cache
def _embedded() -> set[int]:
    """Registers the fonts. They cover Latin, Greek and Cyrillic."""
    folder = Path(font_roboto.__file__).parent / "files"
    regular, bold = (TTFont(style.fontName, folder / f"{style.fontName}.ttf") for style in (BODY, STRONG))
    registerFont(regular)
    registerFont(bold)
    return {*regular.face.charToGlyph} & {*bold.face.charToGlyph}
