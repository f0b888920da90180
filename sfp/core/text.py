"""Bytes to text."""

from charset_normalizer import from_bytes

# What editors and spreadsheets write. Windows-1252 is Excel's plain "CSV" in Western locales.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def decode(raw: bytes) -> str | None:
    """None if it is not text."""
    best = from_bytes(raw, cp_isolation=ENCODINGS, threshold=1, language_threshold=1).best()
    return None if best is None else str(best)
