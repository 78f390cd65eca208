"""These tests run in the environment that has the libraries of every target: see the Makefile."""

import pytest

from ivmc.sinks.targets.delta import DeltaTarget
from ivmc.sinks.targets.parquet import ParquetTarget
from ivmc.sinks.targets.postgres import PostgresTarget
from tests.sinks.declared.targets import KINDS
from tests.sources.lakes.s3 import bucket, credentials, endpoint  # noqa: F401
from tests.support.postgres import running_server


@pytest.fixture(scope="session")
def server():
    with running_server() as started:
        yield started


@pytest.fixture(params=KINDS)
def target(request, db):
    return KINDS[request.param](lambda: request.getfixturevalue("server"))


@pytest.fixture
def rewrites(monkeypatch):
    """The calls that write a whole view."""
    calls = []
    for kind in (DeltaTarget, ParquetTarget, PostgresTarget):
        monkeypatch.setattr(kind, "replace", lambda *a, real=kind.replace: calls.append(1) or real(*a))
    return calls
