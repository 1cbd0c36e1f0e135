"""Errors meant for users. Each message names the cause and the remedy."""

import difflib
from collections.abc import Iterable


class ShardlineError(Exception):
    """A failure that the command line prints as one message, without a traceback."""

    exit_status = 2


class InputError(ShardlineError):
    """Bad input or usage. Trying again unchanged cannot help."""


class CheckError(ShardlineError):
    """The input was understood and failed a check: damage, a leak, a diverged training."""

    exit_status = 1


class SourceChangedError(CheckError):
    """A file changed under a build. Unlike other failed checks, this one is worth another try."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The sentence that follows "unknown <word>": the nearest choice, or all of them."""
    choices = list(choices)
    if near := difflib.get_close_matches(word, choices, n=1):
        return f'Did you mean "{near[0]}"?'
    return f"The choices are: {', '.join(choices)}."


def plural(count: int, noun: str) -> str:
    """`1 identity`, `2,048 identities`."""
    if count != 1:
        if noun.endswith("y"):
            noun = noun[:-1] + "ie"
        elif noun.endswith(("s", "x")):
            noun += "e"
        noun += "s"
    return f"{count:,} {noun}"
