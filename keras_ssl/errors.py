"""The errors that a caller can put right."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in the data or the settings. The message names the cause and the remedy."""


class Advice(UserWarning):
    """The run goes on, but is unlikely to give what the user wants. The commands print these."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest valid one."""
    choices = sorted(choices)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    suggestion = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return InputError(f"Unknown {kind} '{name}'.{suggestion} Choose from: {', '.join(choices)}.")
