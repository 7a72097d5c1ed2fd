"""Formatting shell commands for the user. The CLI imports this at start-up, so it stays light."""

import re
import shlex
import sys
from collections.abc import Sequence


def format_command(arguments: Sequence[str]) -> str:
    """Join `arguments` into a command line, quoted for this platform's shell."""
    if sys.platform != "win32":
        return shlex.join(arguments)
    # Both cmd and PowerShell accept double quotes, which a Windows path cannot contain.
    return " ".join(
        argument if re.fullmatch(r"[\w.:=/\\-]+", argument) else f'"{argument}"'
        for argument in arguments
    )
