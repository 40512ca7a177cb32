"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable


class SpikewiseError(ValueError):
    """Bad input or settings. The message names the file, the cause and the remedy."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence, after a space, that names the nearest of `known`; empty if none is near."""
    return "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(word, known, 1))
