"""Writing a file so that no failure leaves part of it."""

import os
import secrets
import shutil
from pathlib import Path

Contents = bytes | dict[str, bytes]
"""Those of a file, or of a folder's files by their paths in it."""


def write_atomically(path: Path, contents: Contents) -> None:
    """Write a file or a folder so that it is either complete or as it was before."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    old = partial.with_suffix(".old")
    try:
        for name, data in ({"": contents} if isinstance(contents, bytes) else contents).items():
            if name:
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
            with (partial / name).open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        if partial.is_dir() and path.is_dir():
            path.rename(old)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        for folder in (partial, old):
            shutil.rmtree(folder, ignore_errors=True)
        for leftover in (partial, old):  # a file, or a link to a folder
            leftover.unlink(missing_ok=True)


def holds(path: Path, contents: Contents | None) -> bool:
    """Whether writing these contents would change nothing."""
    if isinstance(contents, dict) and path.is_dir():
        files = [file for file in path.rglob("*") if file.is_file()]
        names = (file.relative_to(path).as_posix() for file in files)
        return all(holds(path / x, contents.get(x)) for x in names) and len(files) == len(contents)
    return isinstance(contents, bytes) and path.is_file() and path.read_bytes() == contents
