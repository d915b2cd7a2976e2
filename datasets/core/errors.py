"""Errors in the user's input, and helpers for their messages. This module imports nothing heavy."""

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class UserError(ValueError):
    """Invalid input. The message names the parameter and its value, and the command exits with status 2."""


class DataError(UserError):
    """Data cannot be found, read or used; the message says why."""


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return the suffix of an error message about the unknown `name`: the closest valid name, or all of them."""
    names = {valid.lower(): valid for valid in valid_names}
    matches = difflib.get_close_matches(name.lower(), names, n=1)
    if matches:
        return f"; did you mean {names[matches[0]]!r}?"
    return f"; choose from {', '.join(names.values()) or 'none'}"


def format_validation_error(error: "ValidationError") -> str:
    """Return pydantic's errors as one line, each with the path of its field."""
    messages = (
        f"{'.'.join(map(str, item['loc']))}: {item['msg'].removeprefix('Value error, ')}".removeprefix(": ")
        for item in error.errors()
    )
    return "; ".join(messages)
