"""Leaving out the sections of a template that a policy does not need."""

import re
from collections.abc import Mapping

_SECTION_PATTERN = re.compile(
    r"^ *(?:#|//) begin (\w+)\n(.*?)^ *(?:#|//) end \1\n", re.MULTILINE | re.DOTALL
)
"""A section lies between two comment lines, such as `# begin filters` and `# end filters`."""


def select_sections(template: str, features: Mapping[str, bool]) -> str:
    """Return `template` with only the sections that are true in `features`, and no marker lines."""
    text = _SECTION_PATTERN.sub(
        lambda match: select_sections(match[2], features) if features[match[1]] else "", template
    )
    return re.sub(r"\n{4,}", "\n\n\n", text)
