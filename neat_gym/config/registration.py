"""The envs and games that importing the package registers with Gymnasium."""

import gymnasium

GAMES = {
    "tictactoe": "neat_gym/TicTacToe-v0",
    "prisoners-dilemma": "neat_gym/PrisonersDilemma-v0",
    "connect-four": "neat_gym/ConnectFour-v0",
}
"""The short names that self-play and tournaments take, and the ids that they stand for."""
PETTINGZOO_ID = "neat_gym/PettingZoo-v0"


def register_envs() -> None:
    """Entry points are strings, so that an env's module is imported only when it is first made."""
    gymnasium.register(
        "neat_gym/DoublePole-v0",
        "neat_gym.envs.double_pole:DoublePoleEnv",
        max_episode_steps=100_000,
        reward_threshold=100_000,
    )
    gymnasium.register(GAMES["tictactoe"], "neat_gym.games.tictactoe.env:TicTacToeEnv")
    gymnasium.register(GAMES["prisoners-dilemma"], "neat_gym.games.dilemma.env:DilemmaEnv")
    gymnasium.register(GAMES["connect-four"], "neat_gym.games.connect_four.env:ConnectFourEnv")
    gymnasium.register(PETTINGZOO_ID, "neat_gym.games.env:PettingZooEnv")
