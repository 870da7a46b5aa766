"""Keeps a user's text on one line, and out of a terminal's controls."""


def printable(text: str) -> str:
    """Line breaks, terminal escapes and marks that reorder text are spelled out."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
