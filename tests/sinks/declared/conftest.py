"""These tests run in the environment that has the libraries of every target: see the Makefile."""

import pytest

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
