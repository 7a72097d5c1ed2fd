"""The pages of the manual that are generated from the code. Run this file to rewrite them."""

import json
import textwrap
from pathlib import Path

from api_reference import render_api_page

from neat_gym import Config
from neat_gym.activations.registry import BUILT_IN
from neat_gym.config import SettingGroup, list_settings
from neat_gym.training.capabilities import CONFLICTS, FEATURES

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
SETTING_GROUPS = {
    SettingGroup.COMMON: ("Common", "Most runs need no setting, or only one of these."),
    SettingGroup.OCCASIONAL: ("Occasional", "These matter for particular envs, games and methods."),
    SettingGroup.INTERNALS: (
        "Algorithm internals",
        "These are for studying [the algorithm](algorithm.md). They seldom improve a run.",
    ),
    SettingGroup.NEAT_PYTHON: (
        "neat-python compatibility",
        "These let [neat-python's config files](from-neat-python.md) be followed key by key.",
    ),
}


def wrap_paragraph(text):
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)


def render_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def render_settings_table(group):
    paper_values = {
        setting.name: setting.value for setting in list_settings(Config(preset="paper"))
    }
    rows = []
    for setting in list_settings():
        if setting.group != group:
            continue
        default = f"`{json.dumps(setting.value)}`"
        if paper_values[setting.name] != setting.value and setting.name != "preset":
            default += f" (paper: `{json.dumps(paper_values[setting.name])}`)"
        rows.append([f"`{setting.name}`", default, setting.description])
    return render_table(["Setting", "Default", "Meaning"], rows)


def render_settings_page():
    introduction = (
        "Give settings as keywords (`NeatAgent(env, recurrent=True)`), in a `Config`, on the "
        "command line (`--set recurrent=true`), or in a [recipe](formats.md). They are grouped by "
        "how often they matter, and [Choosing settings](choosing-settings.md) says when to change "
        'which. "Paper" marks the default under `preset="paper"`.'
    )
    parts = ["# Settings", wrap_paragraph(introduction)]
    for group, (title, description) in SETTING_GROUPS.items():
        parts += [f"## {title}", description, render_settings_table(group)]
    names = ", ".join(f"`{name}`" for name in BUILT_IN)
    activations = f"The activations are {names}, and [your own](from-neat-python.md#activations)."
    parts += ["## Activations", wrap_paragraph(activations)]
    return "\n\n".join(parts) + "\n"


def render_feature_labels(names):
    labels = [FEATURES[name].label for name in names]
    return "; ".join(f"`{label}`" if "=" in label else label for label in labels)


def render_features_page():
    introduction = (
        "Any two features work together, unless a row below lists one on each side. Such a pair "
        "is refused before training, with an error that names both. A setting that is left at "
        '`"auto"` turns itself off instead.'
    )
    rows = [
        [
            render_feature_labels(conflict.features),
            render_feature_labels(conflict.other_features),
            conflict.reason,
        ]
        for conflict in CONFLICTS
    ]
    table = render_table(["Any of", "Does not combine with", "Reason"], rows)
    return "\n\n".join(["# Which features combine", wrap_paragraph(introduction), table]) + "\n"


GENERATED_PAGES = {
    DOCS_DIRECTORY / "settings.md": render_settings_page,
    DOCS_DIRECTORY / "features.md": render_features_page,
    DOCS_DIRECTORY / "api.md": render_api_page,
}

if __name__ == "__main__":
    for path, render_page in GENERATED_PAGES.items():
        path.write_text(render_page(), "utf-8")
