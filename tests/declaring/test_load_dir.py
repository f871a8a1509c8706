import json
import os
import sys

import pytest
from support import write

from runner import Caller, LoadError, RunnerError, load_dir


def source(name, gives="1", imports=""):
    return f"from runner import Runner\n{imports}\nclass {name}(Runner):\n  def on_x(self): return {gives}\n"


def names(classes):
    return [each.__name__ for each in classes]


def results(folder, **options):
    return Caller(*load_dir(folder, **options)).run("x")


def test_sorted_order_less_private_imported_and_abstract_ones(tmp_path):
    for file, name in [("b.py", "B"), ("_c.py", "C"), (".d.py", "D"), ("e.txt", "E"), ("sub/f.py", "F")]:
        write(tmp_path / file, source(name))
    write(
        tmp_path / "a.py",
        """
        import abc
        from runner import Runner
        from _c import C
        from b import B
        class Z(Runner): ...
        Alias = Z
        class _Private(Runner): ...
        class Formal(Runner, abc.ABC):
            @abc.abstractmethod
            def go(self): ...
        class Informal(Runner):
            @abc.abstractmethod
            def go(self): ...
        class Concrete(Informal):
            def go(self): ...
        """,
    )
    assert names(load_dir(tmp_path)) == ["Z", "Concrete", "B"]
    assert names(load_dir(str(tmp_path), recursive=True)) == ["Z", "Concrete", "B", "F"]


def test_every_spelling_of_an_import_gives_the_one_sibling(tmp_path):
    write(tmp_path / "helpers.py", "token = object()")
    write(tmp_path / "a.py", source("A", "helpers.token", "import helpers"))
    write(tmp_path / "b.py", source("B", "helpers.token", "from . import helpers"))
    write(tmp_path / "c.py", source("C", "token", "from helpers import *"))
    write(tmp_path / "d.py", source("D", "late()", "def late():\n  import helpers as h\n  return h.token"))
    write(tmp_path / "sub/e.py", source("E", "helpers.token", "import helpers"))
    tokens = results(tmp_path, recursive=True)
    assert (len(tokens), len(set(tokens))) == (5, 1)
    assert "helpers" not in sys.modules


def test_subpackages(tmp_path):
    write(tmp_path / "_lib/__init__.py", "from .deep import value")
    write(tmp_path / "_lib/deep.py", "value = 7")
    write(tmp_path / "plain/tool.py", "value = 8")
    write(tmp_path / "a.py", source("A", "_lib.value, _lib.deep.value", "import _lib.deep"))
    write(tmp_path / "b.py", source("B", "value", "from plain.tool import value"))
    assert results(tmp_path) == [(7, 7), 8]


def test_files_named_like_other_modules_shadow_nothing(tmp_path):
    for name in ("json", "email", "test", "pytest", "runner"):
        write(tmp_path / f"{name}.py", source(name.title() + "s", "json, pytest", "import json, pytest"))
    assert results(tmp_path) == [(json, pytest)] * 5


def test_a_file_does_not_shadow_an_installed_namespace_package(tmp_path, monkeypatch):
    write(tmp_path / "site-packages/cloudy/storage.py", "value = 1")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    write(tmp_path / "runners/cloudy.py", source("A", "0"))
    write(tmp_path / "runners/other.py", source("B", "value", "from cloudy.storage import value"))
    assert results(tmp_path / "runners") == [0, 1]


@pytest.mark.parametrize("helper", ["_util", "util"])
@pytest.mark.parametrize("importable", [False, True])
def test_two_folders_keep_their_own_siblings(tmp_path, monkeypatch, helper, importable):
    for name in "ab":
        write(tmp_path / name / f"{helper}.py", f"value = {name!r}")
        write(tmp_path / name / "job.py", source("Job", "value", f"from {helper} import value"))
    if importable:
        monkeypatch.syspath_prepend(tmp_path / "a")
    assert results(tmp_path / "a") + results(tmp_path / "b") == ["a", "b"]


def test_a_dataclass_with_postponed_annotations(tmp_path):
    head = (
        "from __future__ import annotations\nimport dataclasses\n@dataclasses.dataclass\nclass P:\n  x: int\n"
    )
    write(tmp_path / "a.py", head + source("A", "P(3).x"))
    assert results(tmp_path) == [3]


@pytest.mark.parametrize("file", ["my-job.py", "2 fast.py", "backup.v2.py", "café.py", "class.py"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
    ],
)
def test_files_as_people_name_and_save_them(tmp_path, file, save):
    write(tmp_path / "odd [folder]/_helper.py", "value = 1")
    (tmp_path / "odd [folder]" / file).write_bytes(save(source("A", "'é', _helper.value", "import _helper")))
    assert results(tmp_path / "odd [folder]") == [("é", 1)]


def test_each_load_reads_the_files_afresh(tmp_path):
    file = write(tmp_path / "a.py", source("A", "1"))
    before = file.stat()
    assert results(tmp_path) == [1]
    write(file, source("A", "2"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert results(tmp_path) == [2]


def test_two_classes_of_one_name_are_refused(tmp_path):
    write(tmp_path / "a.py", source("Same"))
    write(tmp_path / "b.py", source("Same"))
    with pytest.raises(LoadError, match=r"'Same'.*a\.py.*b\.py"):
        load_dir(tmp_path)
    write(tmp_path / "c.py", source("Other"))
    errors = []
    assert names(load_dir(tmp_path, on_error=errors.append)) == ["Same", "Other"]
    assert ["Two runners are named 'Same'" in str(error) for error in errors] == [True]


def test_all_loads_an_imported_runner_once(tmp_path):
    write(tmp_path / "_lib.py", source("Kept") + source("Left"))
    write(tmp_path / "a.py", "from _lib import *\nfrom b import B\n__all__ = ['Kept', 'B', 'Runner']")
    write(tmp_path / "b.py", source("B"))
    assert names(load_dir(tmp_path)) == ["Kept", "B"]


def test_a_packages_own_file_is_loaded_but_for_its_base_classes(tmp_path):
    write(tmp_path / "__init__.py", source("Top"))
    write(tmp_path / "sub/__init__.py", source("Base"))
    write(tmp_path / "sub/job.py", "from . import Base\nclass Job(Base): ...")
    write(tmp_path / "other/__init__.py", source("Other"))
    assert names(load_dir(tmp_path)) == ["Top"]
    assert names(load_dir(tmp_path, recursive=True)) == ["Top", "Other", "Job"]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("x = 1\ndef (:", r"bad\.py:2: SyntaxError"),
        ("import sys\nsys.exit(3)", r"bad\.py:2: calls sys\.exit\(3\)"),
        ("x = 1\nimport no_such_module", r"bad\.py:2: ModuleNotFoundError"),
        ("import _helper", r"_helper\.py:3: ZeroDivisionError"),
        ("from runner import retry\nretry(-1)", r"bad\.py:2: @retry"),
        ("x = 1\0", r"bad\.py.*null"),
    ],
)
def test_a_broken_file_raises_or_is_skipped(tmp_path, text, says):
    write(tmp_path / "bad.py", text)
    write(tmp_path / "_helper.py", "a = 1\nb = 0\na / b")
    write(tmp_path / "good.py", source("Good"))
    with pytest.raises(LoadError, match=says):
        load_dir(tmp_path)
    errors = []
    assert names(load_dir(tmp_path, on_error=errors.append)) == ["Good"]
    assert [type(error) for error in errors] == [LoadError]


def test_a_file_that_a_package_hides_is_not_passed_over(tmp_path):
    write(tmp_path / "jobs.py", source("A"))
    write(tmp_path / "jobs/__init__.py", "")
    with pytest.raises(LoadError, match=r"jobs\.py.*same name"):
        load_dir(tmp_path)


def test_links(tmp_path):
    write(tmp_path / "sub/a.py", source("A"))
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert names(load_dir(tmp_path, recursive=True)) == ["A"]
    (tmp_path / "gone.py").symlink_to(tmp_path / "nowhere")
    with pytest.raises(LoadError, match=r"gone\.py: FileNotFoundError"):
        load_dir(tmp_path)


def test_a_path_that_is_no_folder(tmp_path):
    assert load_dir(tmp_path) == []
    file = write(tmp_path / "a.py", "")
    for path, says in [
        (tmp_path / "no", "does not exist"),
        (file, "is a file"),
        (None, "path"),
        ("", "path"),
    ]:
        with pytest.raises(RunnerError, match=says):
            load_dir(path)
