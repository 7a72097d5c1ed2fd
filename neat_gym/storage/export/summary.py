"""The facts that begin an exported file: the score, a step's cost, and the inputs' ranges."""

import re

from neat_gym.storage.export.description import PolicyDescription

MAX_LISTED_INPUTS = 64
_BYTES_PER_VALUE = 4


def summarize_policy(policy: PolicyDescription, state_size: int, weight_count: int) -> list[str]:
    """Return lines that are safe inside a comment or a docstring.

    `state_size` and `weight_count` are the floats that the export keeps between steps, and reads.
    """
    lines = [f"Score: {policy.score or 'not measured'}."]
    if not (policy.filters or policy.afterstates):
        constant_bytes = _BYTES_PER_VALUE * (weight_count + len(policy.nodes))
        lines.append(
            f"A step takes {weight_count:,} multiply-adds, {constant_bytes:,} bytes of weights and "
            f"biases, and {_BYTES_PER_VALUE * state_size:,} bytes of state."
        )
    spec = policy.spec
    indices = [
        index
        for index in range(policy.input_count)
        if (spec.mean[index], spec.scale[index]) != (0, 1)
    ]
    if 0 < len(indices) <= MAX_LISTED_INPUTS and not policy.filters:
        lines.append("Trained ranges (two standard deviations around the mean of the normalizer):")
        for index in indices:
            input_range = _format_range(spec.mean[index], spec.scale[index])
            lines.append(f"    {policy.get_input_name(index)}: {input_range}")
    return list(map(escape_comment, lines))


def _format_range(mean: float, scale: float) -> str:
    if scale == 1:  # The normalizer gives this scale to a constant.
        return f"always {mean:.6g}"
    return f"{mean - 2 / scale:.6g} to {mean + 2 / scale:.6g}"


def escape_comment(text: str) -> str:
    """Replace every character of `text` that could end a comment or string, or form a trigraph."""
    return re.sub(r"[^\w .,()=:+-]", "_", text, flags=re.ASCII)
