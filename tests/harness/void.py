"""A pytest plugin: a run that passed no case, or made no assertion, is VOID and fails."""

import pytest

PROPERTY = "assertions"


def pytest_configure(config):
    config.pluginmanager.register(Tally())


class Tally:
    def __init__(self):
        self.passed = 0
        self.assertions = 0
        self.unreported = 0

    def pytest_assertion_pass(self):
        self.unreported += 1

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call):
        """The count travels in the report, since under xdist another process does the sums."""
        report = (yield).get_result()
        if call.when == "call":
            report.user_properties.append((PROPERTY, self.unreported))
        self.unreported = 0

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and report.passed:
            self.passed += 1
            self.assertions += dict(report.user_properties).get(PROPERTY, 0)

    def void_because(self, config):
        if config.option.collectonly or hasattr(config, "workerinput"):
            return None
        if not self.passed:
            return "no case passed"
        return None if self.assertions else "no assertion was made"

    def pytest_sessionfinish(self, session):
        if session.exitstatus == pytest.ExitCode.OK and self.void_because(session.config):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter, config):
        reason = self.void_because(config)
        if reason and not terminalreporter.stats.get("failed"):
            terminalreporter.write_line(f"VOID: {reason}", red=True)
