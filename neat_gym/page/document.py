"""A run's report as one HTML file, with its data, its scripts and Plotly inside."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import msgspec

_ASSETS = files(__package__) / "assets"


@dataclass(frozen=True)
class Report:
    """The content of the page. All text in it is escaped.

    Attributes:
        result: The rows of the summary table, by label.
        timeline: The result of `describe_timeline`.
        champions: The results of `describe_champions`.
        replays: Results of `record_replay`.
        images: PNG files by caption, for the figures that have no interactive form.
        listings: Preformatted texts by heading, such as the settings.
    """

    title: str
    result: Mapping[str, object]
    timeline: Mapping[str, Any] | None
    champions: Sequence[Mapping[str, Any]]
    replays: Sequence[Mapping[str, Any]] = ()
    images: Mapping[str, bytes] = field(default_factory=dict)
    listings: Mapping[str, str] = field(default_factory=dict)

    def render_html(self) -> bytes:
        data = {"timeline": self.timeline, "champions": self.champions, "replays": self.replays}
        rows = [f"<tr><th>{escape(key)}<td>{escape(str(self.result[key]))}" for key in self.result]
        figures = [_render_figure(caption, content) for caption, content in self.images.items()]
        listings = [
            f"<h2>{escape(heading)}</h2>\n<pre>{escape(text)}</pre>"
            for heading, text in self.listings.items()
        ]
        return render_template(
            "report.html",
            title=escape(self.title),
            result="".join(rows),
            figures="\n".join(figures),
            listings="\n".join(listings),
            data=_encode_json(data),
            import_map=_create_import_map(),
            chart_library=read_chart_library(),
        )

    def _repr_html_(self) -> str:
        source = escape(self.render_html().decode())
        return (
            f'<iframe title="{escape(self.title)}" sandbox="allow-scripts" srcdoc="{source}" '
            'style="width: 100%; height: 60rem; border: 0"></iframe>'
        )

    def __repr__(self) -> str:
        return f"<Report of {self.title}>"


def render_template(name: str, **markup: str) -> bytes:
    """Return the asset `name`, with the style sheet and `markup`, which is already escaped."""
    template = Template((_ASSETS / name).read_text("utf-8"))
    style = (_ASSETS / "style.css").read_text("utf-8")
    return template.substitute(markup, style=style).encode(errors="replace")


def create_data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


@cache
def read_chart_library() -> str:
    return (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")


@cache
def _create_import_map() -> str:
    """Return an import map that lets the inline modules import each other by file name."""
    imports = {
        path.name: create_data_url("text/javascript", path.read_bytes())
        for path in sorted(_ASSETS.iterdir(), key=lambda path: path.name)
        if path.name.endswith(".js")
    }
    return _encode_json({"imports": imports})


def _encode_json(value: object) -> str:
    """Return JSON that cannot end a script element. NaN and infinities become null."""
    return msgspec.json.encode(value).decode().replace("<", r"\u003c")


def _render_figure(caption: str, content: bytes) -> str:
    return (
        f'<figure><figcaption>{escape(caption)}</figcaption><img alt="{escape(caption)}" '
        f'src="{create_data_url("image/png", content)}"></figure>'
    )
