"""Libraries that only some inputs need."""

import importlib
import sys
from typing import Any


def import_extra(module: str, extra: str | None) -> Any:
    """The module, or an error that says what to install: our `extra`, or else the module itself."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        wanted = f"'pyg-merge[{extra}]'" if extra else module
        if sys.version_info < (3, 11) and (module == "zarr" or extra == "blockwise"):
            wanted += ", on Python 3.11 or later"
        raise ValueError(f"this needs {module}: pip install {wanted}") from error
