import pytest

from actors._release import VERSION
from supervisor._cli import parser


def test_version_prints_the_release_and_needs_no_command(capsys):
    with pytest.raises(SystemExit) as stopped:
        parser.build().parse_args(["--version"])
    assert stopped.value.code == 0
    assert capsys.readouterr().out == f"perdure {VERSION}\n"
