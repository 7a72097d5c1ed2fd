"""The declarations of the options that several commands share, and the exit codes."""

import json
import textwrap
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from neat_gym.config import list_settings

EXIT_ENV_FAILURE = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130

Champion = Annotated[Path, Argument(metavar="CHAMPION", help="A champion file or a run directory.")]
Generation = Annotated[
    int | None, Option(metavar="N", help="Use a run directory's champion of this generation.")
]
Port = Annotated[int, Option(metavar="N", min=0, max=65535, help="0 chooses a free port.")]
OpensBrowser = Annotated[bool, Option("--open/--no-open", help="Start a browser.")]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the cluster of this Dask scheduler.")
]
Demonstrations = Annotated[
    str | None, Option(metavar="FILE.npz", help="The data on which --set hybrid=... fine-tunes.")
]
TensorBoard = Annotated[
    Path | None, Option("--tensorboard", metavar="DIR", help="Also write TensorBoard logs there.")
]
Imports = Annotated[
    list[str] | None,
    Option("--import", metavar="MODULE", help="Import a module that registers your env."),
]
Factory = Annotated[
    str | None,
    Option("--env", metavar="MODULE:FACTORY", help="A function or class that creates your env."),
]
EnvKwargs = Annotated[
    list[str] | None, Option("--env-kwarg", metavar="KEY=VALUE", help="An argument for the env.")
]
EvalEnv = Annotated[
    str | None,
    Option(metavar="ENV_ID|MODULE:FACTORY", help="A held-out env, which selects the champion."),
]
EvalEnvKwargs = Annotated[
    list[str] | None,
    Option(
        "--eval-env-kwarg",
        metavar="KEY=VALUE",
        help="An argument for the held-out env, which is by default the training env.",
    ),
]
Baselines = Annotated[
    list[str] | None,
    Option(
        "--baseline",
        metavar="random|CHAMPION|MODULE:FUNCTION",
        help="Also score this policy, on the same seeds.",
    ),
]
InfoKeys = Annotated[
    list[str] | None,
    Option("--info", metavar="KEY", help="Also average this key of info, such as is_success."),
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting.")
]
Workers = Annotated[
    int | None, Option(metavar="N", help="Threads or processes. [default: one for each core]")
]
Timesteps = Annotated[
    float | None, Option(metavar="N", help="Stop once the run has used this many env steps.")
]
Generations = Annotated[
    int | None, Option(metavar="N", help="Stop once the run has this many generations.")
]
TimeLimit = Annotated[
    float | None, Option(metavar="SECONDS", help="Stop once the run has trained this long.")
]
Target = Annotated[
    str | None,
    Option(metavar="R|none", help="The score that solves the task. [default: the env's threshold]"),
]
Player = Annotated[
    str | None, Option(metavar="NAME", help="In a game with several roles, the player to control.")
]
Opponent = Annotated[
    str | None,
    Option(
        metavar="PLAYER",
        help="In a game: mcts:N, minimax:D, a named player, a champion or MODULE:FUNCTION.",
    ),
]
SearchDepth = Annotated[
    int | None, Option(metavar="D", help="In a game, the moves that the champion searches ahead.")
]
Fitness = Annotated[
    str | None, Option(metavar="MODULE:FUNCTION", help="Scores an episode, instead of its return.")
]
Behaviour = Annotated[
    str | None,
    Option(metavar="MODULE:FUNCTION", help="Describes an episode, for --set selection=..."),
]
Cell = Annotated[
    str | None, Option(metavar="I,J", help="Use this elite of a MAP-Elites run's archive.")
]
EvalEpisodes = Annotated[
    int, Option(metavar="N", min=0, help="Episodes of the final evaluation; 0 skips it.")
]
Live = Annotated[bool, Option("--live", help="Redraw the figures in a window.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def format_settings_help() -> str:
    """Return the epilog of `--help` that lists every setting with its default."""
    # Click does not rewrap a paragraph that starts with "\b".
    lines = ["Settings for --set and recipes, with their defaults:", "", "\b"]
    indent = " " * 4
    for setting in list_settings():
        default = json.dumps(setting.value).strip('"')
        lines.append(f"{setting.name}={default}")
        lines.append(
            textwrap.fill(setting.description, 92, initial_indent=indent, subsequent_indent=indent)
        )
    return "\n".join(lines)
