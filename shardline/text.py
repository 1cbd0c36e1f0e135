"""Names as they are compared."""

import unicodedata

# Not all of Unicode's compatibility forms: m² and m2 may well be two classes.
_USUAL_WIDTHS = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFF01, 0xFFEF)}


def fold(text: str) -> str:
    """File systems and people differ in case, and in how they spell accents."""
    return unicodedata.normalize("NFC", text).casefold()


def class_key(name: str) -> str:
    """Two names with the same key are one class."""
    return fold(" ".join(usual_width(name).split()))


def usual_width(text: str) -> str:
    """Full-width letters and digits, and half-width kana, in their usual forms."""
    return text if text.isascii() else text.translate(_USUAL_WIDTHS)
