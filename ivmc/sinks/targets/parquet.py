"""A Hive folder with one Parquet file for each partition, which is replaced at once when its rows change.

A folder has no commits. So its mark is withdrawn before the first file is replaced, and written after the last.
"""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from ivmc.errors import Error
from ivmc.runtime.reports import Comparison
from ivmc.sinks.targets.base import Changes, Mark
from ivmc.sinks.targets.partitions import FilesTarget, Values, decoded
from ivmc.sql.quoting import exact_paths
from ivmc.sql.stored_types import stored_type

_MARK, _DATA = "_ivmc_sink.json", "ivmc-data.parquet"  # readers of such folders pass over names that start with `_`
_OWN_FILE = re.compile(rf"([^/=]+=[^/]*/)*{re.escape(_DATA)}")
_NULL = "__HIVE_DEFAULT_PARTITION__"
_CASED = b"ABCDEFGHIJKLMNOPQRSTUVWXYZn_"  # with `n` and `_`, no spelling of NULL stays unescaped
_LONGEST_NAME = 255  # bytes
_NATIVE = ("UTINYINT", "USMALLINT", "UINTEGER", "UBIGINT", "UUID", "JSON", "TIME", "TIMESTAMP_NS")  # beyond Delta's


class ParquetTarget(FilesTarget):
    def stored_type(self, type_: str) -> str:
        return stored_type(type_, _NATIVE)

    def held(self) -> Mark | None:
        if (text := self.folder.read(_MARK)) is None:
            if self.folder.files():
                raise self.folder.refusal("Parquet")
            return None
        with suppress(ValueError, TypeError):
            return Mark(**json.loads(text))
        return None

    def replace(self, rows: str, mark: Mark) -> None:
        self._write(self.as_stored(rows), self._data_files(), mark)

    def apply(self, changes: Changes, rows: str, mark: Mark) -> None:
        """The partitions are read from the view, which takes no longer than reading their files."""
        texts, net = self.partition_texts(), self.net(changes)
        touched = f"SELECT DISTINCT {', '.join(texts) or 'NULL'} FROM ({self.as_stored(net)})"
        names = {self._name(decoded(row[: len(texts)])) for row in self.session.rows(touched, recurs=False)}
        # Comparing the columns themselves first lets DuckDB skip most of a view that is stored in their order.
        same = " AND ".join(f"r.c{i} IS NOT DISTINCT FROM t.c{i}" for i in self.partition_by) or "true"
        near = self.as_stored(f"SELECT r.* FROM ({rows}) AS r SEMI JOIN ({net}) AS t ON {same}")
        exact = " AND ".join(f"{text} IS NOT DISTINCT FROM p{i}" for i, text in enumerate(texts)) or "true"
        header = ", ".join(f"p{i}" for i in range(len(texts) or 1))
        self._write(f"FROM ({near}) SEMI JOIN ({touched}) AS t({header}) ON {exact}", names, mark)

    def _write(self, stored_rows: str, replaced: Collection[str], mark: Mark) -> None:
        """Write all drafts first, so that a value which cannot be stored leaves the folder as it was."""
        folder = self.folder
        with folder.drafting() as scratch:
            if not folder.read(_MARK):  # claim the folder, and see whether its names tell letter case apart
                self._put_mark(scratch, {})
            drafts = {self._name(piece.values): piece.file for piece in self.write_pieces(stored_rows, scratch)}
            if not drafts and not self.partition_by:
                self.write_file(stored_rows, drafts.setdefault(_DATA, f"{scratch}/empty"))
            self._put_mark(scratch, {})
            for name in (name for name in replaced if name not in drafts):
                folder.remove(name)
            for name, draft in drafts.items():
                folder.put(draft, name)
            self._put_mark(scratch, mark._asdict())

    def _put_mark(self, scratch: str, mark: dict[str, int]) -> None:
        Path(scratch, "mark").write_text(json.dumps(mark))
        self.folder.put(f"{scratch}/mark", _MARK)

    def _name(self, values: Values) -> str:
        """Name a partition's file. Escaping keeps every value inside one folder, and apart from NULL."""
        folds_case, folders = os.path.exists(self.folder.path(_MARK.upper())), []
        for position, value in zip(self.partition_by, values, strict=True):
            text = _NULL if value is None else quote(value, safe="")
            if value is not None and (folds_case or value.upper() in ("NULL", _NULL)):
                text = "".join(
                    f"%{byte:02X}" if byte in _CASED else quote(bytes([byte]), safe="") for byte in value.encode()
                )
            folders.append(f"{quote(self.names[position], safe='')}={text}")
            if len(folders[-1]) > _LONGEST_NAME:
                problem = f"a value of {self.names[position]} is too long for a folder's name"
                raise Error(f"{problem}: {text[:40]}…. Partition by a shorter column")
        return "/".join([*folders, _DATA])

    def _data_files(self) -> list[str]:
        """A copy of the sink's files in some other folder below it is not the sink's."""
        return [name for name in self.folder.files() if _OWN_FILE.fullmatch(name)]

    def compare(self, rows: str) -> Comparison:
        files: defaultdict[Values, list[str]] = defaultdict(list)
        for name in (name for name in self.folder.files() if name.endswith(".parquet")):
            if not _OWN_FILE.fullmatch(name) or name.count("/") != len(self.partition_by):
                return Comparison(problem=f"readers will also find {name} there, which is not the sink's; move it away")
            texts = (folder.partition("=")[2] for folder in name.split("/")[:-1])
            files[tuple(None if text == _NULL else unquote(text) for text in texts)].append(self.folder.path(name))
        return self.compare_files([self.read_files(exact_paths(paths), key) for key, paths in files.items()], rows)
