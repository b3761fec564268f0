"""How a site reads tags that are ambiguous, and which setting answers which reason."""

import codecs
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from tksg.errors import TksgError

Polarity = Literal["either", "photometric", "lut-shape"]  # which tag can make a film a negative

# How the sentences begin that a setting can answer. They stand in records, so they name no setting themselves.
NOT_A_RADIOGRAPH = "The tags say that this is not a radiograph"
NOT_A_CHEST = "The tags say that this is not a chest film"
A_CHILD = "The tags say that the patient is a child"
BELIEVED_PHOTOMETRIC = "Photometric Interpretation was believed"
BELIEVED_LUT_SHAPE = "Presentation LUT Shape was believed"
UNDECLARED_CHARSET = "The images do not declare their character set"
OVERRULED = "This was ignored on request."


@dataclass(frozen=True, slots=True)
class Conventions:
    polarity: Polarity = "either"
    charset: str = ""  # for files that declare none: a DICOM term, such as ISO_IR 144, or a name, such as cp1251

    def __post_init__(self) -> None:
        if self.polarity not in get_args(Polarity):
            raise TksgError(f"{self.polarity!r} is not a polarity. Choose from {', '.join(get_args(Polarity))}.")
        if self.charset:
            encodings(self.charset)


@dataclass(frozen=True)
class Remedy:
    """A setting for whoever runs tksg. The command and the service each spell it in their own way."""

    condition: str
    setting: Literal["ignore_tags", "polarity", "charset"]
    value: str

    @property
    def option(self) -> str:
        return f"--{'ignore-tag' if self.setting == 'ignore_tags' else self.setting} {self.value}"


DEFAULTS = Conventions()
REMEDIES = {
    NOT_A_RADIOGRAPH: Remedy("If the modality in the tags is wrong", "ignore_tags", "modality"),
    NOT_A_CHEST: Remedy("If the body part in the tags is wrong", "ignore_tags", "body-part"),
    A_CHILD: Remedy("If the age in the tags is wrong", "ignore_tags", "age"),
    BELIEVED_PHOTOMETRIC: Remedy("If Presentation LUT Shape is the right one", "polarity", "lut-shape"),
    BELIEVED_LUT_SHAPE: Remedy("If Photometric Interpretation is the right one", "polarity", "photometric"),
    UNDECLARED_CHARSET: Remedy("To name the character set of files that declare none", "charset", "NAME"),
}


def remedies(sentences: Iterable[str | None]) -> list[Remedy]:
    """For the reasons and flags of some records."""
    text = "\n".join({sentence for sentence in sentences if sentence and OVERRULED not in sentence})
    return [remedy for sentence, remedy in REMEDIES.items() if sentence in text]


def encodings(charset: str) -> list[str]:
    """Python's names for a character set."""
    from pydicom.charset import python_encoding

    try:
        names = [python_encoding.get(term.strip().upper(), term) for term in charset.split("\\")]
        for name in names:
            "".encode(codecs.lookup(name).name)  # some codecs are not for text
    except LookupError:
        raise TksgError(
            f"{charset!r} is not a character set. Give a DICOM term, such as 'ISO_IR 144', or a name, such as cp1251."
        ) from None
    return names
