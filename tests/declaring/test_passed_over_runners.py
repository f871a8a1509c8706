"""`runner check` names each runner that is in sight but not loaded."""

import json

import pytest
from support import write


def runner(name, base="Runner"):
    return f"from runner import Runner\nclass {name}({base}):\n  def on_x(self): ...\n"


@pytest.fixture
def check(python, tmp_path):
    write(tmp_path / "acme.py", runner("Backup") + "class Bare(Runner): ...")

    def warnings(*options):
        program = python("-m", "runner", "check", "--strict", "--json", *options)
        code, found = program.wait(), json.loads(program.out)["warnings"]
        assert code == bool(found), program.err
        return found

    return warnings


@pytest.mark.parametrize(
    ("source", "is_warned_of"),
    [
        ("from acme import Backup", True),
        ("from acme import Backup\n__all__ = ['Backup']", False),
        ("from acme import Backup\nclass Mine(Backup): ...", False),
        ("from acme import Backup as _Backup, Bare", False),
        ("from runners.own import Own", False),
    ],
)
def test_an_imported_runner(check, tmp_path, source, is_warned_of):
    write(tmp_path / "runners/own.py", runner("Own"))
    write(tmp_path / "runners/uses.py", source)
    assert ["uses.py imports the runner Backup" in each for each in check()] == [True] * is_warned_of


def test_a_folder_with_only_imported_runners(check, python, tmp_path):
    write(tmp_path / "runners/uses.py", "from acme import Backup")
    program = python("-m", "runner", "check")
    assert program.wait() == 2
    assert '__all__ = ["Backup"]' in program.err


def test_a_runner_in_a_subfolders_own_file(check, tmp_path):
    write(tmp_path / "runners/billing/__init__.py", runner("Base") + runner("Billing"))
    write(tmp_path / "runners/own.py", "from billing import Base\n" + runner("Own", "Base"))
    assert check() == [
        "runners/billing/__init__.py defines the runner Billing, which only --recursive loads."
    ]
    assert check("--recursive") == []
