"""Libraries that only some inputs need."""

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ValueError(f"this needs {module}: pip install 'pyg-merge[{extra}]'") from error
