"""Arguments for the commands that a user is told to run next."""

import shlex
import sys
from subprocess import list2cmdline


def quote_argument(argument: object) -> str:
    """Quote for this platform's shell. cmd.exe does not understand single quotes."""
    text = str(argument)
    return list2cmdline([text]) if sys.platform == "win32" else shlex.quote(text)
