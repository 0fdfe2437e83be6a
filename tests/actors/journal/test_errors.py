"""A store's errors have classes, so that nobody need read their text."""

import contextlib
import errno
import sqlite3

import pytest

from actors._journal.stores import errors, sqlite
from actors._journal.stores.address import Address, parse


@pytest.fixture
def file(tmp_path):
    address = Address(str(tmp_path / "journal.db"))
    address.prepare()
    with contextlib.closing(address.open(write=True)) as store:
        yield store


def test_a_file_that_cannot_grow_is_a_full_disk(file):
    file.execute("PRAGMA max_page_count = 1")
    with pytest.raises(errors.DiskFull), file.transaction(write=True):
        file.set_mark("key", "x" * 100_000)


def test_a_file_that_another_program_has_locked_is_inaccessible(file):
    with contextlib.closing(sqlite3.connect(file.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(errors.Inaccessible), file.transaction(write=True):
            pass


def test_a_write_through_a_reader_is_read_only(store, address):
    with (
        contextlib.closing(address.open(write=False)) as reader,
        pytest.raises(errors.ReadOnly),
        reader.transaction(write=False),
    ):
        reader.set_mark("key", "value")


@pytest.mark.parametrize(
    ("number", "kind"),
    [
        (errno.ENOSPC, errors.DiskFull),
        (errno.EDQUOT, errors.DiskFull),
        (errno.EROFS, errors.ReadOnly),
        (errno.EMFILE, errors.Unavailable),
    ],
)
def test_a_system_error_is_judged_by_its_number_and_not_by_a_files_name(number, kind):
    with pytest.raises(errors.Unavailable) as raised, sqlite._translated():
        raise OSError(number, "failed", "readonly/disk full.db")
    assert raised.type is kind


def test_postgres_reports_a_full_disk_by_its_code_in_any_language(database):
    with (
        contextlib.closing(parse(database).open(write=True)) as store,
        pytest.raises(errors.DiskFull),
        store.transaction(write=True),
    ):
        store.execute("DO $$ BEGIN RAISE 'kein Platz' USING ERRCODE = '53100'; END $$")
