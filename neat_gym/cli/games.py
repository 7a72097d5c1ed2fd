"""`neat-gym play`, `tournament` and `describe`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Argument, Option

from neat_gym.cli import options
from neat_gym.cli.parsing import find_unused_path, load_env_options, parse_player


def play_game(
    champion: options.Champion,
    seat: Annotated[
        str,
        Option(
            "--seat", "--player", metavar="SEAT", help="first, second, random or a player's name."
        ),
    ] = "first",
    seed: Annotated[int | None, Option(metavar="N", min=0, help="[default: a random one]")] = None,
    opponent: options.Opponent = None,
    search_depth: options.SearchDepth = None,
    in_browser: Annotated[bool, Option("--browser", help="Play by clicks, on a page.")] = False,
    port: options.Port = 0,
    opens_browser: options.OpensBrowser = True,
    imports: options.Imports = None,
    factory: options.Factory = None,
    env_kwargs: options.EnvKwargs = None,
) -> None:
    """Play a game against a champion, or another opponent in its game."""
    from neat_gym.games.browser import MatchPage
    from neat_gym.games.human_match import HumanMatch
    from neat_gym.games.terminal import play_in_terminal
    from neat_gym.games.tournaments import create_game_env
    from neat_gym.page.server import PageServer

    env_factory, kwargs = load_env_options(imports, factory, env_kwargs)
    env = create_game_env(env_factory, [champion], kwargs)
    player = parse_player(opponent) or champion
    if in_browser:
        create_match = partial(HumanMatch, env, player, seat, seed, search_depth)
        page = MatchPage(f"You against {opponent or champion}", create_match)
        PageServer(page.respond, port).serve_until_interrupted(opens_browser)
    else:
        play_in_terminal(env, player, seat=seat, seed=seed, search_depth=search_depth)


def run_tournament(
    player_names: Annotated[
        list[str],
        Argument(metavar="PLAYER...", help="Champions, strategies' names, or MODULE:FUNCTION."),
    ],
    game: Annotated[str | None, Option(metavar="GAME", help="[default: the players' game]")] = None,
    matches: Annotated[
        int | None, Option(metavar="N", help="For each pair. [default: 100, or 10 in the dilemma]")
    ] = None,
    seed: Annotated[int, Option(metavar="N")] = 0,
    figure_path: Annotated[
        Path | None,
        Option("--out", metavar="FILE", help="The heat map. [default: a new tournament.png]"),
    ] = None,
    imports: options.Imports = None,
    factory: options.Factory = None,
    env_kwargs: options.EnvKwargs = None,
    as_json: options.AsJson = False,
) -> None:
    """Rank players by a round robin, and plot their payoffs. "classics" enters all ten."""
    from neat_gym import games
    from neat_gym.games.dilemma.machines import get_classic_strategies
    from neat_gym.plots import plot_payoffs
    from neat_gym.plots.style import get_image_format, render_figure
    from neat_gym.storage.files import write_atomically

    env = load_env_options(imports, factory, env_kwargs)
    figure_path = figure_path or find_unused_path(Path("tournament.png"))
    image_format = get_image_format(figure_path)
    players: list[Any] = []
    for name in player_names:
        players += get_classic_strategies() if name == "classics" else [parse_player(name)]
    standings = games.tournament(
        players, env.factory or game, matches=matches, seed=seed, env_kwargs=env.kwargs
    )
    axes = plot_payoffs(
        standings.names,
        standings.payoffs,
        unit=standings.unit,
        match_count=standings.match_count,
        standard_errors=standings.payoff_errors,
    )
    write_atomically(figure_path, render_figure(axes, image_format))
    if not as_json:
        print(f"{standings}\nWrote {figure_path}")
        return
    score_errors = standings.score_errors
    result = {
        "players": standings.names,
        "scores": standings.scores.tolist(),
        "payoffs": standings.payoffs.tolist(),
        "matches": standings.match_count,
        "standard_errors": None if score_errors is None else score_errors.tolist(),
        "figure": str(figure_path),
    }
    print(msgspec.json.encode(result).decode())


def describe_champion(champion: options.Champion, as_json: options.AsJson = False) -> None:
    """Describe the strategy of a prisoner's-dilemma champion."""
    from neat_gym import games

    description = games.describe(champion)
    print(msgspec.json.encode(description).decode() if as_json else description)
