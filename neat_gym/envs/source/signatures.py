"""Inspecting the parameters of a user's class or function."""

import inspect
from annotationlib import Format
from typing import Any


def get_signature(function: Any) -> inspect.Signature:
    """Return the signature of `function`, without evaluating its annotations.

    They may name types that are imported only for a type checker.
    """
    return inspect.signature(function, annotation_format=Format.STRING)


def accepts_arguments(function: object, /, *args: Any, **kwargs: Any) -> bool:
    """Return whether `function(*args, **kwargs)` is a valid call, or True if that is unknown."""
    try:
        signature = get_signature(function)
    except TypeError, ValueError:  # A built-in function, or an invalid annotation.
        return callable(function)
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True
