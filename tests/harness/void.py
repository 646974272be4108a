"""A pytest plugin that fails what proves nothing: a case that passes with no assertion (VOID), a
skip that tests/allowed-skips does not list, and a run in which no case passed.

An `assert` counts, in a test's own file or in harness.broker and harness.clients, where one
ends each expect() and the broker's wait_for*() methods. So does pytest.raises().
"""

import os
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parents[1]

pytest.register_assert_rewrite("harness.broker", "harness.clients", "harness.references")


def pytest_configure(config):
    # To be counted, an assertion is explained even when it holds. With one of these set, pytest
    # explains `==` by a full diff, which takes minutes for a long list.
    for name in ("CI", "BUILD_NUMBER"):
        os.environ.pop(name, None)
    config.pluginmanager.register(Judge())


def skip_is_allowed(path, reason):
    causes = ["machine"] if os.environ.get("BERTH_DEPS_INSTALLED") else ["machine", "package"]
    lines = (TESTS / "allowed-skips").read_text().splitlines()
    rows = (line.split(maxsplit=2) for line in lines if line and not line.startswith("#"))
    name = os.path.relpath(path, TESTS)
    return any(
        cause in causes and fnmatchcase(name, file) and fnmatchcase(reason, pattern)
        for cause, file, pattern in rows
    )


def fail(report, message):
    report.outcome = "failed"
    report.longrepr = message


def judge_skip(report, path):
    if hasattr(report, "wasxfail"):
        reason = vars(report).pop("wasxfail")
    else:
        reason = report.longrepr[2].removeprefix("Skipped: ")
    if not skip_is_allowed(path, reason):
        fail(report, f"SKIP not allowed by tests/allowed-skips: {reason}")


class Judge:
    def __init__(self):
        self.passed = 0
        self.assertions = 0

    def pytest_assertion_pass(self):
        self.assertions += 1

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self):
        """What the fixtures asserted does not count."""
        raises = pytest.raises

        def counted_raises(*arguments, **options):
            self.assertions += 1
            return raises(*arguments, **options)

        self.assertions = 0
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(pytest, "raises", counted_raises)
            yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item):
        report = (yield).get_result()
        if report.skipped:
            judge_skip(report, item.path)
        elif report.when == "call" and report.passed and not self.assertions:
            fail(report, "VOID: this case made no assertion")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector):
        report = (yield).get_result()
        if report.skipped:
            judge_skip(report, collector.path)

    def pytest_runtest_logreport(self, report):
        self.passed += report.when == "call" and report.passed

    def run_is_void(self, config):
        return not (self.passed or config.option.collectonly or hasattr(config, "workerinput"))

    def pytest_sessionfinish(self, session):
        if session.exitstatus == pytest.ExitCode.OK and self.run_is_void(session.config):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter, config):
        if self.run_is_void(config) and not terminalreporter.stats.get("failed"):
            terminalreporter.write_line("VOID: no case passed", red=True)
