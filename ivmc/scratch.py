"""Makes temporary folders. A folder that a killed process left behind is removed when the next is made beside it."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_PREFIX, _LOCK = ".ivmc-", "in-use"


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[str]:
    _remove_abandoned(parent)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as folder, open(Path(folder, _LOCK), "wb") as lock:
        _try_lock(lock)
        lock.write(b"ivmc")  # other processes ignore an empty lock file, whose owner may be about to lock it
        lock.flush()
        yield folder


def is_scratch(name: str) -> bool:
    return name.startswith(_PREFIX)


def _remove_abandoned(parent: str | None) -> None:
    if sys.platform == "win32":
        return
    for path in Path(parent or tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(OSError), open(path, "rb") as lock:
            if os.fstat(lock.fileno()).st_uid == os.getuid() and lock.read() and _try_lock(lock):
                shutil.rmtree(path.parent)


def _try_lock(lock: IO[bytes]) -> bool:
    """Try to lock a file. The operating system frees the lock when the process ends, even if it is killed."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):  # another process holds the lock, or the file system has no locks
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False
