"""Optional dependencies, imported when a feature first needs them."""

import importlib
from types import ModuleType

from bitsieve.errors import MissingExtraError


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say how to install the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'this needs {module} ({error}); in the bitsieve checkout, run: pip install ".[{extra}]"'
        ) from error
