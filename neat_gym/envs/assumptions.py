"""Assumptions about an env, which hold until an episode contradicts them."""

from typing import Literal

type EnvAssumption = Literal["twin", "deterministic", "reward_threshold", "teams"]
"""What a run assumes until it sees a counterexample.

- "twin": the compiled backend computes the same episodes as the Python env.
- "deterministic": all seeds give a policy the same episode, as the env declares.
- "reward_threshold": no wrapper changes the rewards that the threshold refers to.
- "teams": the agents that were inferred to be teammates always get equal returns.
"""

_MESSAGES: dict[EnvAssumption, str] = {
    "twin": "The compiled form is not the env, as {}. Training goes on with the real env.",
    "deterministic": "The env's `deterministic` is True, but {}. It is taken to be random.",
    "reward_threshold": "The env's reward_threshold is no target, as {}. Pass target=... instead.",
    "teams": (
        "The players that seemed to be a team are none, as {}. From now on, each player is scored "
        "by its own rewards. If they are a team, start again with teams=[[NAME, ...], ...]."
    ),
}


class AssumptionViolated(Exception):
    """Interrupts a generation, so that the run can continue without `assumption`."""

    def __init__(self, assumption: EnvAssumption, reason: str) -> None:
        super().__init__(_MESSAGES[assumption].format(reason))
        self.assumption = assumption
        self.reason = reason
