"""`neat-gym watch`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument

from neat_gym.cli import options
from neat_gym.errors import NeatGymError


def watch_run(
    run_directory: Annotated[Path, Argument(metavar="DIR", help="The run's directory.")],
    port: options.Port = 0,
    opens_browser: options.OpensBrowser = True,
) -> None:
    """Follow a run's report in a browser, while another process trains."""
    from neat_gym.page.server import PageServer, serve_report
    from neat_gym.storage.run_directory import RunDirectory

    directory = RunDirectory(run_directory, is_new=False)
    if not directory.checkpoint.exists():
        raise NeatGymError(
            f"{directory.checkpoint} does not exist. Give the --out of a started run."
        )
    PageServer(partial(serve_report, directory.report), port).serve_until_interrupted(opens_browser)
