import contextlib

import pytest

from actors._journal.address import Address


@pytest.fixture(params=["sqlite"])
def address(tmp_path):
    """Every engine must pass the tests in this folder."""
    address = Address(str(tmp_path / "journal.db"))
    address.prepare()
    return address


@pytest.fixture
def store(address):
    with contextlib.closing(address.open(write=True)) as store:
        yield store
