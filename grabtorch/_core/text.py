"""Untrusted text, such as file names and table cells, in terminal output."""

import re

# C0 and C1 controls, line separators, bidirectional overrides, and the surrogates that stand for
# undecodable bytes in a file name. Joiners and non-ASCII spaces are part of ordinary names.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_text(value: object) -> str:
    r"""Returns `str(value)` on one line, with control characters as Python escape sequences.

    Backslashes are kept, so Windows paths stay readable and a second call changes nothing. A Rich
    console also needs `markup=False` and `emoji=False`.

    >>> print(escape_text("Zoë\x1b[2J\n.png"))
    Zoë\x1b[2J\n.png
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(value))
