"""Incrementally maintained materialized views for DuckDB."""

from importlib import import_module
from typing import TYPE_CHECKING

from ivmc.errors import BusyError as BusyError
from ivmc.errors import Error as Error
from ivmc.errors import SinkError as SinkError
from ivmc.version import __version__ as __version__

if TYPE_CHECKING:
    from ivmc.api import changes as changes
    from ivmc.api import compile as compile
    from ivmc.api import create as create
    from ivmc.api import drop as drop
    from ivmc.api import explain as explain
    from ivmc.api import history as history
    from ivmc.api import load as load
    from ivmc.api import publish as publish
    from ivmc.api import read_changes as read_changes
    from ivmc.api import refresh as refresh
    from ivmc.api import status as status
    from ivmc.api import verify as verify
    from ivmc.api import watch as watch
    from ivmc.backends.duckdb.load import Loaded as Loaded
    from ivmc.backends.duckdb.scripts import Program as Program
    from ivmc.backends.spark.warehouse import Warehouse as Warehouse
    from ivmc.runtime.history import PastRefresh as PastRefresh
    from ivmc.runtime.plans import Pipeline as Pipeline
    from ivmc.runtime.plans import Plan as Plan
    from ivmc.runtime.reconcile import Created as Created
    from ivmc.runtime.refresh import Refreshed as Refreshed
    from ivmc.runtime.status import Status as Status
    from ivmc.runtime.verify import Verified as Verified
    from ivmc.sinks.consumers import Changes as Changes
else:
    # Names are imported on first use, so that a refresh loads no compiler, and `ivmc --help` not even DuckDB.
    _NAMES = {
        "api": "changes compile create drop explain history load publish read_changes refresh status verify watch",
        "backends.duckdb.load": "Loaded",
        "backends.duckdb.scripts": "Program",
        "backends.spark.warehouse": "Warehouse",
        "runtime.history": "PastRefresh",
        "runtime.plans": "Pipeline Plan",
        "runtime.reconcile": "Created",
        "runtime.refresh": "Refreshed",
        "runtime.status": "Status",
        "runtime.verify": "Verified",
        "sinks.consumers": "Changes",
    }
    _MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
    __all__ = ["BusyError", "Error", "SinkError", "__version__", *_MODULES]

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'ivmc' has no attribute {name!r}")
        return getattr(import_module(f"ivmc.{_MODULES[name]}"), name)

    def __dir__():
        return __all__
