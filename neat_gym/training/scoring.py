"""How a run measures its champion's score, which decides the final test and the score's label."""

from dataclasses import dataclass
from typing import Literal

from neat_gym.rollout.description import describe_env
from neat_gym.rollout.runner import EnvRunner
from neat_gym.training.champion import ScoreVerifier

type ScoreType = Literal["sampled", "deterministic", "exact"]
"""A score is the mean over random episodes, the return of a deterministic env's only episode,
or the result of a game's or an env's own exact test."""


@dataclass(frozen=True)
class ChampionScoring:
    """What the trainer needs to know about the scores that its selector records."""

    verify: ScoreVerifier
    score_type: ScoreType = "sampled"
    test_description: str = ""
    """The name of the exact test, if there is one."""
    is_held_out: bool = False
    """Whether the scores are of an `eval_env`."""

    def describe_source(self, runner: EnvRunner) -> str:
        """Name the env, opponent or test on which a champion's `validated` score is measured."""
        if self.is_held_out:
            return describe_held_out_env(runner)
        if self.score_type == "exact":
            return f"{runner.source.name.label} ({self.test_description})"
        if self.score_type == "deterministic":
            return f"{describe_env(runner)} (deterministic)"
        if is_validated_on_twin(runner):
            return f"{describe_env(runner)} (compiled twin)"
        return describe_env(runner)


def describe_held_out_env(runner: EnvRunner) -> str:
    """Name an `eval_env`. Champions are selected on its data, however new an episode's seed is."""
    return f"the held-out {describe_env(runner)} (optimistic, as it selected the champion)"


def is_validated_on_twin(runner: EnvRunner) -> bool:
    """Return whether validation runs on a built-in twin. It never runs on user-compiled code."""
    return runner.is_compiled and not runner.env_info.has_user_code
