"""How a film was taken, from the words that sites use for it."""

import re
import unicodedata
from collections.abc import Iterable, Sequence


def _words(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![A-Z])(CHEST|THORAX|CXR)?({'|'.join(patterns)})(?![A-Z])")


_AP = _words(r"A[./ -]{0,2}P", r"ANTERO?[ -]?POST[A-Z]*", r"ANTERIOR[ -]+(TO )?POSTERIOR")
_PA = _words(r"P[./ -]{0,2}A", r"POSTERO?[ -]?ANT[A-Z]*", r"POSTERIOR[ -]+(TO )?ANTERIOR")
_BEDSIDE = _words(
    *("PORT(ABLE|ATILE?|(?![ -]*(A[ -]CATH|PLACE|CHECK)))", "PCXR", "BED(SIDE)?", "MOBILE?", "SUPIN[EOA]", "RECUMBENT"),
    *("SITTING", "TROLLEY", "SEMI[ -]?(ERECT|UPRIGHT)", "LIEGE[A-Z]*", "SITZEND", "BETT(AUFNAHME|LUNGE|THORAX)?"),
    *("AU LIT", "COUCHE", "AL? LETTO", "LIGGEND", "EN CAMA", "NO LEITO"),
)
_LATERAL = _words("LL", "RL", "LAT(ERALE?)?", "SEITLICH", "PROFIL")
_SPECIAL = _words(
    *("DECUB(ITUS|ITO)?(?! (SUPINO|DORSAL))", "[LR]LD", "SEITENLAGE", "LORDO[A-Z]*", "OBL(IQUE|ICUA)?", "[LR][APL]O"),
    *("EXPIRAT[A-Z]*", "EXSPIRAT[A-Z]*", "PRONE"),
)


def projection(descriptions: Sequence[str]) -> str:
    """AP, for a bedside film too, or PA, or empty. AP wins, since it is the harder film to read.

    A description that names both, as the name of an order may, counts only where no other names either.
    """
    named = [(bool(_AP.search(t) or _BEDSIDE.search(t)), bool(_PA.search(t))) for t in map(_plain, descriptions) if t]
    bedside = any(_BEDSIDE.search(_plain(text)) for text in descriptions if text)
    if bedside or (True, False) in named:
        return "AP"
    return "PA" if (False, True) in named else "AP" if (True, True) in named else ""


def special_view(descriptions: Iterable[str]) -> bool:
    """Decubitus, lordotic, oblique, prone or in expiration."""
    return bool(_SPECIAL.search(_plain("|".join(descriptions))))


def lateral(description: str) -> bool:
    return bool(_LATERAL.search(_plain(description)))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().upper().replace("_", " ")
