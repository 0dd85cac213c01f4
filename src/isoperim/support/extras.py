"""Optional libraries, imported only when they are needed."""

import sys
from importlib import import_module
from typing import Any

from isoperim.support.errors import InputError


def extra(module: str, name: str, purpose: str) -> Any:
    """Import `module`, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f'{purpose} needs {module}. In isoperim\'s folder, run: pip install ".[{name}]"'
        ) from error


def is_instance(thing: object, module: str, *classes: str) -> bool:
    """`isinstance` that imports nothing: a library that was never imported has no instances."""
    library = sys.modules.get(module)
    return library is not None and any(isinstance(thing, getattr(library, c)) for c in classes)
