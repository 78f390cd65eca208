"""Commits Parquet files that are already written to a Delta table, for a sink and for the views on Spark alike."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from deltalake.transaction import AddAction, CommitProperties, RemoveAction, Transaction, create_table_with_add_actions

# These stay when a table gets other columns.
_USERS_PROPERTIES = ("delta.logRetentionDuration", "delta.deletedFileRetentionDuration", "delta.enableChangeDataFeed")
_ALL_STATISTICS = {"delta.dataSkippingNumIndexedCols": "-1"}


class Added(NamedTuple):
    name: str
    size: int
    partition: Mapping[str, str | None]
    statistics: Mapping[str, Any]


class Removed(NamedTuple):
    name: str
    size: int  # readers of the change feed need it
    partition: Mapping[str, str | None]


def has_shape(table: Any, schema: Any, partition_by: Sequence[str]) -> bool:
    """Tell whether files of this schema can be added to a `DeltaTable`. Comments on columns are ignored."""
    return bool(_shape(table.schema()) == _shape(schema)) and table.metadata().partition_columns == list(partition_by)


def _shape(schema: Any) -> Any:
    return json.loads(schema.to_json(), object_hook=lambda part: {k: v for k, v in part.items() if k != "metadata"})


def users_properties(table: Any) -> dict[str, str]:
    configuration = table.metadata().configuration if table else {}
    return {name: value for name, value in configuration.items() if name in _USERS_PROPERTIES}


def commit(
    table: Any,
    schema: Any,
    partition_by: Sequence[str],
    added: Sequence[Added],
    removed: Sequence[Removed],
    versions: Mapping[str, int],
    hooks: Any = None,
) -> None:
    """Commit the version after that of `table`, or nothing. It records a version for each of some applications."""
    removes = [RemoveAction(name, True, _now(), size, dict(partition)) for name, size, partition in removed]
    actions = [*_add_actions(added), *removes]
    table.create_write_transaction(actions, "append", schema, list(partition_by) or None, **_options(versions, hooks))


def create(
    location: str,
    storage_options: Mapping[str, str] | None,
    old: Any,
    schema: Any,
    partition_by: Sequence[str],
    added: Sequence[Added],
    versions: Mapping[str, int],
    configuration: Mapping[str, str],
    hooks: Any = None,
) -> None:
    """Commit a table's first version or, if there is an `old` one, replace its files and its schema."""
    create_table_with_add_actions(
        location,
        schema,
        _add_actions(added),
        "overwrite" if old else "error",
        list(partition_by) or None,
        configuration={**_ALL_STATISTICS, **configuration},
        storage_options=storage_options,
        **_options(versions, hooks),
    )


def _add_actions(added: Sequence[Added]) -> list[Any]:
    return [
        AddAction(one.name, one.size, dict(one.partition), _now(), True, json.dumps(one.statistics)) for one in added
    ]


def _options(versions: Mapping[str, int], hooks: Any) -> dict[str, Any]:
    transactions = [Transaction(application, version) for application, version in versions.items()]
    properties = CommitProperties(max_commit_retries=0, app_transactions=transactions)
    return {"commit_properties": properties, "post_commithook_properties": hooks}


def _now() -> int:
    return time.time_ns() // 10**6
