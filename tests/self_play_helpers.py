"""Access to the parts of a self-play run, through the documented `assemble` hook."""

from neat_gym import NeatAgent
from neat_gym.rollout.requests import RolloutRequest


class InspectableAgent(NeatAgent):
    """Keeps its latest `Trainer`, once `learn` or `rollout` has assembled one."""

    def assemble(self, setup):
        self.trainer = super().assemble(setup)
        return self.trainer

    def get_policy(self):
        return self.saved_champion().policy

    def get_training_steps(self):
        return self._run.state.steps["training"]  # `num_timesteps` includes selection.

    def get_evaluator(self):
        assert "self-play" in self.rollout
        return self.trainer.evaluator

    def play_matches(self, policy, opponent, seeds, backend=None):
        """Return the `RolloutResult` on `backend`, or else on the game's compiled backend."""
        evaluator = self.trainer.evaluator
        assert evaluator.is_compiled
        runner = evaluator.runner
        request = RolloutRequest.from_policy(policy, seeds, runner.horizon, opponents=[opponent])
        return runner.run_episodes(request, backend=backend or evaluator.backend)
