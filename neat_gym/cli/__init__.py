"""The `neat-gym` command. Each subcommand imports its heavy dependencies only when it runs."""

import io
import sys
import warnings

import typer

from neat_gym.cli import analysis, champions, experiments, games, training, watching
from neat_gym.cli.options import EXIT_BAD_INPUT, EXIT_ENV_FAILURE, format_settings_help
from neat_gym.config.registration import GAMES
from neat_gym.errors import EnvFailure, NeatGymError

app = typer.Typer(
    help="Evolve neural-network controllers for Gymnasium environments with NEAT.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command("train", epilog=format_settings_help())(training.train_agent)
app.command(
    "selfplay",
    help=f"Train by self-play: {', '.join(GAMES)}, a PettingZoo env or a CompiledGame.",
    epilog=format_settings_help(),
)(training.train_agent)
app.command("resume")(training.resume_training)
app.command("watch")(watching.watch_run)
app.command("evaluate")(champions.evaluate_champion)
app.command("replay")(champions.replay_champion)
app.command("export")(champions.export_champion)
app.command("prune")(analysis.prune_champion)
app.command("explain")(analysis.explain_champion)
app.command("record")(champions.record_teacher)
app.command("play")(games.play_game)
app.command("tournament")(games.run_tournament)
app.command("describe")(games.describe_champion)
app.command("compare")(experiments.compare_variants)
app.command("plot")(experiments.plot_runs)


def main() -> None:
    """Run the command line. Report expected errors in one line, without a traceback."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows code page lacks most characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="neat-gym")
    except (NeatGymError, EnvFailure) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT if isinstance(error, NeatGymError) else EXIT_ENV_FAILURE)
