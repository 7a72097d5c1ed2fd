"""The documented API, and its page in the manual, which is rendered from the docstrings."""

import inspect
import re
from annotationlib import Format
from importlib import import_module

from neat_gym import Config

MODULES = (
    "neat_gym",
    "neat_gym.games",
    "neat_gym.experiments",
    "neat_gym.hybrid",
    "neat_gym.plots",
    "neat_gym.fitness",
    "neat_gym.training",
)
"""Each name in their `__all__` is documented."""
RETURNED_CLASSES = {
    "Evaluation": "neat_gym.rollout.evaluation",
    "Explanation": "neat_gym.explanation",
    "ParetoFront": "neat_gym.pareto",
    "ParetoPoint": "neat_gym.pareto",
    "PastChampion": "neat_gym.past_champion",
    "HistoryRow": "neat_gym.storage.history",
    "Networks": "neat_gym.network",
    "Elite": "neat_gym.archive",
    "Individual": "neat_gym.evolution.genealogy",
}
"""Classes that users receive but do not import, with their modules."""
MEMBERS = {
    "NeatAgent": """learn predict evaluate prune explain save load resume selfplay from_recipe
        export replay plot plot_filters report shortfall recheck assemble learn_until champion
        champions
        history num_timesteps generation stop_reason target has_eval_env limits config seed
        population rollout census ancestry archive hall_of_fame mixture payoffs""",
    "Population": """ask tell step learn save resume plot generation history best_fitness census
        archive seed""",
    "Network": """activate step nodes links is_recurrent set_weights copy save load from_neat_python
        prune export plot""",
    "Networks": "activate step",
    "Archive": "load save nearest fitness qd_score",
    "Config": "updated changes as_dict from_neat_python",
    "CompiledEnv": "start advance observe",
    "CompiledGame": "start advance observe env",
    "Evaluation": "mean std standard_error fitness compute_difference",
    "Explanation": "plot",
    "ParetoFront": "plot",
    "HistoryRow": "format_validated",
    "Machine": "memory_one finite_state of",
    "GameEnv": "resolve_player get_named_players play_matches get_move_keys format_observation",
    "SelfPlay": """figures create_backend create_champion_test resolve_opponents resolve_invader
        classify_strategies compute_population_metrics""",
    "Evaluator": "evaluate",
    "Context": "task observe get put horizon",
    "Component": "is_compatible handle_env_change",
    "Selection": "fitness select_candidates",
    "Comparison": "table test_difference format_differences measured curves plot save",
    "Variant": "updated fingerprint",
    "Trial": "from_history",
}
"""The documented methods and properties of each class, in the order of the page."""
PUBLIC_NAMES = {"BaseNetwork": "Network", "BaseNetworks": "Networks", "ArchiveData": "Archive"}
"""Lower packages annotate with the base classes of these public classes."""
SECTION_PATTERN = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n", re.MULTILINE)
MAX_SIGNATURE_LENGTH = 88


class UnquotedAnnotation(str):
    """An annotation that `inspect.Signature` prints as it is written in the source."""

    __repr__ = str.__str__


def list_sections():
    """Return the title of each section of the page, with its classes and functions by name."""
    sections = {}
    for module in map(import_module, MODULES):
        names = sorted(module.__all__, key=lambda name: name != "NeatAgent")
        sections[module.__name__] = {name: getattr(module, name) for name in names}
    sections["Returned objects"] = {
        name: getattr(import_module(module), name) for name, module in RETURNED_CLASSES.items()
    }
    return sections


def list_members(name, cls):
    return {member: getattr(cls, member) for member in MEMBERS.get(name, "").split()}


def get_signature(function):
    """Return the signature of `function` without `self`, with its annotations as text."""

    def unquote_annotation(annotation):
        return UnquotedAnnotation(annotation) if isinstance(annotation, str) else annotation

    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=unquote_annotation(parameter.annotation))
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return_annotation = (
        signature.empty if inspect.isclass(function) else signature.return_annotation
    )
    return inspect.Signature(parameters, return_annotation=unquote_annotation(return_annotation))


def render_signature(name, value):
    if value is Config:
        return "Config(**settings)"
    if inspect.isclass(value) and issubclass(value, Exception):
        return f"{name}  # A {value.__bases__[0].__name__}"
    if inspect.isdatadescriptor(value) or hasattr(value, "attrname"):
        getter = getattr(value, "fget", None) or value.func
        return f"{name}: {get_signature(getter).return_annotation}"
    text = get_signature(value).format(max_width=MAX_SIGNATURE_LENGTH - len(name))
    for base_name, public_name in PUBLIC_NAMES.items():
        text = re.sub(rf"\b{base_name}\b", public_name, text)
    return name + re.sub(r"= (\{.*\}|<factory>)", "= ...", text)


def parse_docstring(value):
    """Return the description of `value` without its examples, and the text of each section."""
    description, *titles_and_texts = SECTION_PATTERN.split(inspect.cleandoc(value.__doc__))
    paragraphs = [part for part in description.split("\n\n") if not part.startswith(">>>")]
    sections = dict(zip(titles_and_texts[::2], titles_and_texts[1::2], strict=True))
    return "\n\n".join(paragraphs).strip(), sections


def render_docstring(value):
    description, sections = parse_docstring(value)
    parts = [description]
    for title, text in sections.items():
        text = text.split("\n\n>>>")[0]
        if title in ("Returns", "Yields"):
            parts.append(f"*{title}:* {' '.join(text.split())}")
            continue
        items = re.split(r"^    ([\w*, ]+):", text, flags=re.MULTILINE)[1:]
        lines = [
            f"- `{name}`: {' '.join(meaning.split())}"
            for name, meaning in zip(items[::2], items[1::2], strict=True)
        ]
        parts.append(f"*{title}:*\n\n" + "\n".join(lines))
    return "\n\n".join(parts)


def render_entry(heading, name, value):
    return f"{heading}\n\n```py\n{render_signature(name, value)}\n```\n\n{render_docstring(value)}"


def render_api_page():
    parts = [
        "# API reference",
        "Import each name from the module that it is listed under. "
        "[Settings](settings.md) have their own page.",
    ]
    for title, values in list_sections().items():
        parts += [f"## {title}", ", ".join(f"[{name}](#{name.lower()})" for name in values)]
        for name, value in values.items():
            parts.append(render_entry(f"### {name}", name, value))
            for member_name, member in list_members(name, value).items():
                parts.append(render_entry(f"#### {name}.{member_name}", member_name, member))
    return "\n\n".join(parts) + "\n"
