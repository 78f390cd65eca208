"""The folder of a sink, on this machine or in S3. Names are relative to it, and have slashes."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from ivmc.errors import Error, cause
from ivmc.scratch import is_scratch, scratch_folder
from ivmc.sinks.files import put_in_place, sync
from ivmc.sources.stores import credentials, filesystem, is_in_s3, mount
from ivmc.sql.session import Session


class Folder(ABC):
    def __init__(self, location: str) -> None:
        self.location = location

    def path(self, name: str) -> str:
        return f"{self.location}/{name}"

    @abstractmethod
    def files(self) -> list[str]:
        """List all files below the folder."""

    @abstractmethod
    def read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def drafting(self) -> AbstractContextManager[str]:
        """Give a local folder for the files that are to be `put`."""

    @abstractmethod
    def put(self, draft: str, name: str) -> None:
        """Give a local file this name, at once and durably."""

    @abstractmethod
    def remove(self, name: str) -> None: ...

    def refusal(self, kind: str) -> Error:
        found = (
            f"{self.location} holds files that are no {kind} sink of ivmc's, such as {min(self.files()) or 'itself'}"
        )
        return Error(f"{found}; name a new or an empty folder")


class _LocalFolder(Folder):
    def files(self) -> list[str]:
        if os.path.isfile(self.location):
            return [""]
        found = (path.relative_to(self.location) for path in Path(self.location).rglob("*") if not path.is_dir())
        return [path.as_posix() for path in found if not is_scratch(path.parts[0])]

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return Path(self.path(name)).read_bytes()
        return None

    @contextmanager
    def drafting(self) -> Iterator[str]:
        """Drafts lie inside the folder, which may be a file system of its own. They are hidden, and have no suffix."""
        os.makedirs(self.location, exist_ok=True)
        with scratch_folder(self.location) as scratch:
            yield scratch

    def put(self, draft: str, name: str) -> None:
        new = [folder for folder in Path(self.path(name)).parents if not folder.exists()]
        for folder in reversed(new):
            folder.mkdir(exist_ok=True)
            sync(str(folder.parent))
        put_in_place(draft, self.path(name), replace=True)

    def remove(self, name: str) -> None:
        Path(self.path(name)).unlink(missing_ok=True)
        with suppress(OSError):  # a folder that holds anything else stays
            for folder in Path(name).parents[:-1]:
                os.rmdir(self.path(folder.as_posix()))


class _Bucket(Folder):
    def __init__(self, session: Session, location: str) -> None:
        super().__init__(location)
        mount(session, [location])
        self._store = filesystem(location, credentials(session, location))

    @contextmanager
    def _requesting(self) -> Iterator[None]:
        """Raise any failure as `Error`, since the clients share no base class of errors."""
        try:
            yield
        except Exception as error:
            raise Error(cause(error)) from error

    def files(self) -> list[str]:
        start = self._store._strip_protocol(self.location)
        with self._requesting():
            return [name.removeprefix(start).lstrip("/") for name in self._store.find(start) if not name.endswith("/")]

    def read(self, name: str) -> bytes | None:
        with self._requesting(), suppress(FileNotFoundError):
            return bytes(self._store.cat_file(self.path(name)))
        return None

    def drafting(self) -> AbstractContextManager[str]:
        return scratch_folder()

    def put(self, draft: str, name: str) -> None:
        with self._requesting():
            self._store.put_file(draft, self.path(name))
        os.remove(draft)

    def remove(self, name: str) -> None:
        with self._requesting(), suppress(FileNotFoundError):
            self._store.rm_file(self.path(name))


def open_folder(session: Session, location: str) -> Folder:
    return _Bucket(session, location) if is_in_s3(location) else _LocalFolder(location)
