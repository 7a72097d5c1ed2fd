"""The schema of a file of runs. Each line after the header is a job and its result."""

from neat_gym.storage.schemas.shared import Schema

type Job = tuple[str | int | float, ...]


class Header(Schema):
    """The first line. `names` has each variant's name, by the hash that its jobs start with."""

    format_version: int
    names: dict[str, str]
