"""The test runners themselves: a run that proves nothing must not pass."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

PYTHON_CASES = """
import pytest
def test_checks(): assert int("1") == 1
def test_is_empty(): pass
def test_is_skipped(): pytest.skip("no card")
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
        ("checks or is_skipped", True, "no card"),
        ("is_empty", False, "VOID: no assertion was made"),
        ("is_skipped", False, "VOID: no case passed"),
        ("nothing_at_all", False, "VOID: no case passed"),
    ],
)
def test_a_pytest_run_must_prove_something(tmp_path, selection, passes, said):
    (tmp_path / "test_cases.py").write_text(PYTHON_CASES)
    command = [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", "-p", "harness.void"]
    environment = {"PYTHONPATH": str(ROOT / "tests"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = subprocess.run(
        [*command, "-k", selection, tmp_path], env=environment, capture_output=True, text=True
    )
    assert (run.returncode == 0) == passes
    assert said in run.stdout


def test_a_unit_run_must_prove_something(tmp_path):
    program = tmp_path / "cases"
    build = ["cc", "-D_GNU_SOURCE", "-include", "string.h", "-I", ROOT, "-o", program]
    subprocess.run([*build, "-x", "c", "-", "-lcmocka"], input=C_CASES, text=True, check=True)
    for name in ["checks", "is_empty", "is_skipped", "nothing_at_all"]:
        os.link(program, tmp_path / name)

    def run(*names):
        command = [ROOT / "tests/run-unit", *(f"./{name}" for name in names)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout

    status, said = run("checks", "is_skipped")
    assert status == 0
    assert "SKIPPED ./is_skipped: is_skipped" in said
    assert "1 passed, 1 skipped" in said

    for names, reason in [
        (["checks", "is_empty"], "VOID: ./is_empty made no assertion"),
        (["checks", "nothing_at_all"], "VOID: ./nothing_at_all ran no case"),
        (["is_skipped"], "VOID: no unit test passed"),
        ([], "VOID: no unit test passed"),
    ]:
        status, said = run(*names)
        assert status == 1
        assert reason in said
