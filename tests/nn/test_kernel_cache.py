import ast
import os
import pickle
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import neat_gym
from neat_gym.nn.kernel_cache import clean_cache, compute_source_digest, find_dependencies

PACKAGE_DIRECTORY = Path(neat_gym.__file__).parent
MODULE_PATHS = {
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    ): path
    for path in PACKAGE_DIRECTORY.rglob("*.py")
}

EXAMPLE_SOURCES = {
    "__init__.py": "import neat_gym.unrelated\n",
    "kernels.py": (
        "import neat_gym.overloads\n"
        "from neat_gym.helpers import (\n    first,\n    second,\n)\n"
        "def run():\n    from neat_gym.tables import other, masks\n"
    ),
    "overloads.py": "",
    "helpers.py": "from neat_gym.constants import SIZE\n",
    "constants.py": "import neat_gym.kernels\nSIZE = 1\n",
    "tables/__init__.py": "",
    "tables/masks.py": "",
    "tables/unused.py": "",
    "unrelated.py": "import neat_gym.kernels\n",
}


@cache
def parse_imports(module_name):
    """Return the project modules that `module_name` imports, according to Python's parser."""
    names = set()
    for node in ast.walk(ast.parse(MODULE_PATHS[module_name].read_bytes())):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"The cache key would miss a relative import in {module_name}."
            names.update([node.module, *(f"{node.module}.{alias.name}" for alias in node.names)])
    return names & MODULE_PATHS.keys()


def test_dependencies_of_every_kernel_module_are_closed_under_imports():
    kernel_modules = [
        name for name, path in MODULE_PATHS.items() if b"@kernel" in path.read_bytes()
    ]
    assert len(kernel_modules) > 10
    for kernel_module in kernel_modules:
        dependencies = find_dependencies(kernel_module)
        assert {kernel_module, "neat_gym.nn.lanes", "neat_gym.nn.lane_math"} <= dependencies
        for dependency in dependencies:
            assert parse_imports(dependency) <= dependencies, (kernel_module, dependency)


def test_forward_pass_does_not_depend_on_higher_packages():
    packages = {name.split(".")[1] for name in find_dependencies("neat_gym.nn.inference")}
    assert packages == {"nn", "config", "activations", "errors", "pickling"}


def compute_example_digest(source_root, edited_file=None):
    for name, source in EXAMPLE_SOURCES.items():
        path = source_root / "neat_gym" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{source}EDITED = True\n" if name == edited_file else source)
    return compute_source_digest("neat_gym.kernels", source_root)


@pytest.mark.parametrize("edited_file", EXAMPLE_SOURCES)
def test_digest_changes_only_with_transitively_imported_files(edited_file, tmp_path):
    original_digest = compute_example_digest(tmp_path / "original")
    edited_digest = compute_example_digest(tmp_path / "edited", edited_file)
    is_imported = edited_file not in ("__init__.py", "unrelated.py", "tables/unused.py")
    assert (edited_digest != original_digest) == is_imported


@pytest.mark.slow
def test_kernel_is_recompiled_after_an_edit_to_an_indirectly_imported_constant(tmp_path):
    package = shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "neat_gym")
    (package / "__init__.py").write_text("")
    (package / "reexport.py").write_text("from neat_gym.constants import VALUE\n")
    (package / "example.py").write_text(
        "from neat_gym.nn.jit import kernel\n"
        "from neat_gym.reexport import VALUE\n"
        "@kernel\n"
        "def get_value():\n"
        "    return VALUE\n"
    )

    def run_kernel(value):
        (package / "constants.py").write_text(f"VALUE = {value}\n")
        script = "from neat_gym.example import get_value; print(get_value())"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": ""}
        process = subprocess.run(
            [sys.executable, "-B", "-c", script],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        )
        return int(process.stdout), "Compiling kernels" in process.stderr

    assert [run_kernel(value) for value in (1, 2, 1)] == [(1, True), (2, True), (1, False)]


def test_truncated_files_and_unused_directories_are_deleted(tmp_path):
    current, recent, unused, unrelated = (tmp_path / (letter * 16) for letter in "abcz")
    for directory in (current, recent, unused, unrelated):
        (directory / "kernels").mkdir(parents=True)
        os.utime(directory, None if directory == recent else (0, 0))
    complete = pickle.dumps("code")
    for name, content in {"a.nbi": b"", "b.nbc": complete[:-2], "c.nbc": complete}.items():
        (current / "kernels" / name).write_bytes(content)
    clean_cache(current)
    assert set(tmp_path.iterdir()) == {current, recent, unrelated}
    assert [path.name for path in (current / "kernels").iterdir()] == ["c.nbc"]


def test_disabled_jit_is_reported_without_a_traceback():
    command = [sys.executable, "-m", "neat_gym", "train", "CartPole-v1"]
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "NUMBA_DISABLE_JIT is set" in process.stderr
    assert "Traceback" not in process.stderr
