"""The test runners themselves: a run that proves nothing must not pass."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

PYTHON_CASES = """
import pytest
def test_checks(): assert int("1") == 1
def test_is_empty(): pass
def test_is_skipped(): pytest.skip("needs root")
def test_drops_out(): pytest.skip("it is flaky")
def test_lacks_a_package(): pytest.skip("this build lacks gfx11 or gfx12 code")
@pytest.mark.xfail(reason="it is broken")
def test_is_excused(): assert int("1") == 2
def test_raises():
    with pytest.raises(ValueError): int("x")
@pytest.fixture
def checked(): assert int("1") == 1
def test_leans_on_its_fixture(checked): pass
def test_expects():
    from harness.broker import Connection
    connection = Connection.__new__(Connection)
    connection.receive = lambda: {"op": "granted"}
    connection.expect("granted")
def test_compares_long_lists():
    shown = []
    class Item:
        def __repr__(self): shown.append(self); return "item"
    assert [item := Item()] * 1000 == [item] * 1000
    assert len(shown) < 1000
"""

C_CASES = """
#include "tests/unit/test.h"
TEST(checks) { assert_int_equal(atoi("1"), 1); }
TEST(is_empty) {}
TEST(is_skipped) { skip(); }
int main(_unused_ int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(checks), cmocka_unit_test(is_empty), cmocka_unit_test(is_skipped)};
    cmocka_set_test_filter(strrchr(argv[0], '/') + 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
"""


@pytest.mark.parametrize(
    ("selection", "passes", "said"),
    [
        ("checks or is_skipped or raises or expects", True, "needs root"),
        ("compares_long_lists", True, "1 passed"),
        ("checks or is_empty", False, "VOID: this case made no assertion"),
        ("checks or leans_on", False, "VOID: this case made no assertion"),
        ("checks or drops_out", False, "allowed-skips: it is flaky"),
        ("checks or is_excused", False, "allowed-skips: it is broken"),
        ("checks or lacks_a_package", False, "allowed-skips: this build lacks"),
        ("is_skipped", False, "VOID: no case passed"),
        ("nothing_at_all", False, "VOID: no case passed"),
    ],
)
def test_a_pytest_run_must_prove_something(tmp_path, selection, passes, said):
    (tmp_path / "test_cases.py").write_text(PYTHON_CASES)
    command = [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", "-p", "harness.void"]
    environment = {"PYTHONPATH": str(ROOT / "tests"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment |= {"BERTH_DEPS_INSTALLED": "1", "CI": "true", "BUILD_NUMBER": "1"}
    run = subprocess.run(
        [*command, "-k", selection, tmp_path], env=environment, capture_output=True, text=True
    )
    assert (run.returncode == 0) == passes
    assert said in run.stdout


def test_a_unit_run_must_prove_something(tmp_path):
    program = tmp_path / "cases"
    build = ["cc", "-D_GNU_SOURCE", "-include", "string.h", "-I", ROOT, "-o", program]
    subprocess.run([*build, "-x", "c", "-", "-lcmocka"], input=C_CASES, text=True, check=True)
    for name in ["checks", "is_empty", "is_skipped", "*_skipped", "nothing_at_all", "*"]:
        os.link(program, tmp_path / name)
    runner = shutil.copy(ROOT / "tests/run-unit", tmp_path)
    (tmp_path / "allowed-skips").write_text("machine unit/./is_skipped.c is_*\n")

    def run(*names):
        command = [runner, *(f"./{name}" for name in names)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout

    status, said = run("checks", "is_skipped")
    assert status == 0
    assert "SKIPPED ./is_skipped: is_skipped" in said
    assert "1 passed, 1 skipped" in said

    for names, reason in [
        (["*"], "VOID: ./*: is_empty made no assertion"),
        (["checks", "*_skipped"], "SKIP not allowed"),
        (["checks", "nothing_at_all"], "VOID: ./nothing_at_all ran no case"),
        (["is_skipped"], "VOID: no unit test passed"),
        ([], "VOID: no unit test passed"),
    ]:
        status, said = run(*names)
        assert status == 1
        assert reason in said
