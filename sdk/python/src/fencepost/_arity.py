"""Tells whether a user's function wants the optional argument that it could be given."""

import inspect
from collections.abc import Callable
from typing import Any

from ._errors import InvalidInput


def takes(function: Callable[..., Any], count: int, extra: str) -> bool:
    """Whether it needs one argument more than `count`, or names that one `extra`."""
    if not callable(function):
        if inspect.iscoroutine(function):
            function.close()
        raise InvalidInput(f"expected a function to call, not a {type(function).__name__}")
    try:
        signature = inspect.signature(function)
    except ValueError:
        return False

    def accepts(arguments: int) -> bool:
        try:
            signature.bind(*range(arguments))
        except TypeError:
            return False
        return True

    if accepts(count + 1) and (extra in signature.parameters or not accepts(count)):
        return True
    if accepts(count):
        return False
    name = getattr(function, "__name__", "the function")
    first = "the payload" if count else "nothing"
    raise InvalidInput(f"{name}{signature} must take {first}, and optionally the {extra}")
