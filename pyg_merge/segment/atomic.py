"""Writing a file so that no failure leaves part of it."""

import os
import secrets
from pathlib import Path


def write_atomically(path: Path, contents: bytes) -> None:
    """Write a file so that it is either complete or as it was before."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
