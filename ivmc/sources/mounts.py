"""The file system through which DuckDB reads from S3."""

from __future__ import annotations

import re
import uuid
from glob import has_magic
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import duckdb
from fsspec import AbstractFileSystem
from fsspec.utils import glob_translate

from ivmc.sources.lake_folders import fixed_folder


def matching_files(store: Any, pattern: str) -> dict[str, Any]:
    """Return the details of the files that a glob matches, in order. fsspec's own glob lists each folder twice."""
    if not has_magic(pattern):
        found = store.glob(pattern, detail=True)
    else:
        pattern = store._strip_protocol(pattern)
        folder, matches = fixed_folder(pattern), re.compile(glob_translate(pattern)).match
        is_flat = "**" not in pattern and pattern.count("/") == folder.count("/") + 1
        try:
            listed = store.ls(folder, detail=True) if is_flat else store.find(folder, detail=True).values()
        except FileNotFoundError as error:
            if error.__cause__:  # the server has refused, as it does for a missing bucket; a missing folder is empty
                raise
            listed = []
        found = {one["name"]: one for one in listed if matches(one["name"])}
    return {name: found[name] for name in sorted(found) if found[name]["type"] == "file" and not name.endswith("/")}


class Mount(AbstractFileSystem):  # type: ignore[misc]
    """Passes every call on to `store`, which is replaced when the credentials change.

    All connections to a database share its file systems, so one cannot be unregistered while another connection may
    be reading. DuckDB lists each under its first protocol, by which any of those connections finds this object again.
    """

    cachable = False
    _by_name: ClassVar[WeakValueDictionary[str, Mount]] = WeakValueDictionary()

    def __init__(self, store: Any) -> None:
        self.store, self.protocol = store, (f"ivmc-s3-{uuid.uuid4().hex}", *store.protocol)
        Mount._by_name[self.protocol[0]] = self

    def __getattribute__(self, name: str) -> Any:
        if name in ("store", "protocol", "glob") or name.startswith("_"):
            return super().__getattribute__(name)
        return getattr(self.store, name)

    def glob(self, path: str, **options: Any) -> list[str]:
        """List only files. DuckDB would try to read a folder, whereas it looks inside one that matches nothing."""
        return list(matching_files(self.store, path))

    @staticmethod
    def on(con: duckdb.DuckDBPyConnection) -> Mount | None:
        """Find the mount that is registered with this connection's database."""
        return next((Mount._by_name[name] for name in con.list_filesystems() if name in Mount._by_name), None)
