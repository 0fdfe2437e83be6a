import contextlib

import pytest

from actors._journal.stores.address import parse


@pytest.fixture(params=["sqlite", "postgres"])
def address(request, tmp_path):
    """Every engine must pass the tests in this folder."""
    shared = request.param == "postgres"
    address = parse(request.getfixturevalue("database") if shared else tmp_path / "journal.db")
    address.prepare()
    return address


@pytest.fixture
def store(address):
    with contextlib.closing(address.open(write=True)) as store:
        yield store
