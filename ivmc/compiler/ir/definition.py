"""A view as its author wrote it. This record is stored in the catalog as JSON."""

from typing import TypedDict


class Definition(TypedDict):
    schema: str
    name: str
    columns: list[str]
    query: str
    options: dict[str, str]  # the entries of the WITH clause
    search_path: list[str]  # the schemas that are searched for tables, after the view's own
    directory: str  # the base of the query's relative paths
    settings: dict[str, str]  # the DuckDB settings that were in force when the view was created


def all_sql(definition: Definition) -> str:
    """Return all the SQL of a view, for finding the words in it."""
    return "\n".join(filter(None, [definition["query"], definition["options"].get("freeze")]))
