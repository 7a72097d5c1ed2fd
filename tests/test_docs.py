"""Checks the docs against the code."""

import inspect
import re
from pathlib import Path

import api_reference
import manual
import pytest

from neat_gym.storage.recipe import read_recipe

ROOT_DIRECTORY = Path(__file__).parents[1]
PAGES = [ROOT_DIRECTORY / "README.md", *sorted((ROOT_DIRECTORY / "docs").glob("*.md"))]
RESULT_PAGES = sorted((ROOT_DIRECTORY / "results").glob("*.md"))


def list_code_blocks(language):
    return [
        pytest.param(block, id=page.name)
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    ]


def list_documented_values():
    """Return each class, function and member of the API page, by its name."""
    values = {}
    for section in api_reference.list_sections().values():
        for name, value in section.items():
            values[name] = value
            for member_name, member in api_reference.list_members(name, value).items():
                values[f"{name}.{member_name}"] = member
    return values


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("path", manual.GENERATED_PAGES, ids=lambda path: path.name)
def test_generated_page_is_current(path):
    expected = manual.GENERATED_PAGES[path]()
    assert path.read_text("utf-8") == expected, "Run python tests/manual.py"


def test_documented_names_have_docstrings():
    # A dataclass without a docstring is given its signature as one.
    undocumented_names = [
        name
        for name, value in list_documented_values().items()
        if not value.__doc__ or value.__doc__.startswith(f"{name}(")
    ]
    assert undocumented_names == []


def test_documented_functions_describe_their_parameters():
    values = list_documented_values()
    undocumented_parameters = []
    for name, value in values.items():
        if not inspect.isroutine(value) or hasattr(value, "attrname"):
            continue
        # A coroutine's parameters are described by its synchronous version.
        described_function = values[name.removesuffix("_async")]
        _, sections = api_reference.parse_docstring(described_function)
        described_names = re.findall(r"(?m)^    ([\w*, ]+):", sections.get("Args", ""))
        described_names = re.findall(r"\w+", " ".join(described_names))
        undocumented_parameters += [
            f"{name}({parameter})"
            for parameter in api_reference.get_signature(value).parameters
            if parameter not in described_names
        ]
    assert undocumented_parameters == []


@pytest.mark.parametrize("code", list_code_blocks("python"))
def test_python_block_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "__main__"})


@pytest.mark.parametrize("text", list_code_blocks("toml"))
def test_recipe_block_is_valid(text, tmp_path):
    (tmp_path / "recipe.toml").write_text(text)
    assert read_recipe(tmp_path / "recipe.toml").env in text


@pytest.mark.parametrize("page", [*PAGES, *RESULT_PAGES], ids=lambda page: page.name)
def test_links_lead_to_existing_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)
