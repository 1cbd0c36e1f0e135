"""Names as they are compared."""

import unicodedata


def fold(text: str) -> str:
    """File systems and people differ in case, and in how they spell accents."""
    return unicodedata.normalize("NFC", text).casefold()


def class_key(name: str) -> str:
    """Two names with the same key are one class."""
    return fold(" ".join(name.split()))
