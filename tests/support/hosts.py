"""
A pytest plugin that gives each module its host, and keeps one test's trouble from the next.

A module that needs a host of its own kind says so with the arguments of kvmlab's Host, as in
`pytestmark = pytest.mark.host(kernel="6.1", two_nodes=True)`.
"""
import contextlib
import os

import pytest
from _pytest.runner import runtestprotocol

from kvmlab.common import LabError
from kvmlab.host import EmulatorFault, Host, HostHung, HostLost

from .lab import DEFAULT_HOST

ATTEMPTS = 3


def kind_of(node):
    mark = node.get_closest_marker("host")
    return {**DEFAULT_HOST, **(mark.kwargs if mark else {})}


def is_emulator_s_fault(error):
    """Cleaning up on a dead host raises more errors, which must not hide a failed assertion."""
    chain = []
    while error:
        chain.append(error)
        error = error.__context__
    return (all(isinstance(link, HostLost) for link in chain)
            and any(isinstance(link, EmulatorFault) for link in chain))


class Hosts:
    """Keeps one host running, since only one lab runs at a time."""

    def __init__(self, make=Host):
        self._make = make
        self._running = contextlib.ExitStack()
        self._host = self._kind = None
        self._is_suspect = False  # a test failed, and may have left anything running
        self._errors = []  # of the test that is running
        self._hanging = set()  # the names of fixtures that hung the host, each with its module
        self._notes = []

    def _close(self):
        self._running.close()
        if self._host:
            self._notes += [f"booted again: {why}" for why in self._host.false_starts]
        self._host = None

    @pytest.fixture(scope="module")
    def host(self, request):
        """A lab that cannot be set up here skips the tests, but fails them in CI."""
        kind = kind_of(request.node)
        try:
            if not self._host or kind != self._kind:
                self._close()
                self._host, self._kind = self._running.enter_context(self._make(**kind)), kind
            elif self._is_suspect or not self._host.is_on:
                self._host.switch_on()
        except LabError as error:
            if os.environ.get("CI") or isinstance(error, HostLost):
                raise
            pytest.skip(f"the lab cannot run here: {error}")
        self._is_suspect = False
        return self._host

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        """Puts the modules of one kind together, so that each kind boots once."""
        kinds = [DEFAULT_HOST, *map(kind_of, items)]
        items.sort(key=lambda item: kinds.index(kind_of(item)))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef, request):
        failure = (yield).excinfo
        if failure and isinstance(failure[1], HostHung) and fixturedef.scope == "module":
            self._hanging.add((request.module, fixturedef.argname))

    def pytest_runtest_setup(self, item):
        """Such a fixture would take as long again for each test that needs it."""
        for name in item.fixturenames:
            if (item.module, name) in self._hanging:
                pytest.fail(f"its fixture {name} hung the host", pytrace=False)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call):
        if (yield).get_result().failed:
            self._errors.append(call.excinfo and call.excinfo.value)

    def _attempt(self, item, nextitem):
        self._errors = []
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
        self._is_suspect |= bool(self._errors)
        # A fixture that fails of itself would only fail again, so its module keeps the host.
        is_lost = any(isinstance(error, HostLost) for error in self._errors)
        has_littered = "lab" in item.fixturenames and any(
            report.failed for report in reports if report.when != "setup")
        if is_lost or has_littered or (self._host and not self._host.is_on):
            # This ends the module's fixtures too, so the next test sets them up on a new boot.
            if self._host:
                self._host.switch_off()
            with contextlib.suppress(HostLost):
                item.session._setupstate.teardown_exact(None)
        return reports

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item, nextitem):
        if "host" not in item.fixturenames:
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        reports = self._attempt(item, nextitem)
        for _ in range(ATTEMPTS - 1):
            # After the first error, the host is off and a fixture's clean-up fails too.
            if not (self._errors and is_emulator_s_fault(self._errors[0])):
                break
            self._notes.append(f"ran {item.nodeid} again: {str(self._errors[0]).splitlines()[0]}")
            reports = self._attempt(item, nextitem)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self):
        self._close()

    def pytest_terminal_summary(self, terminalreporter):
        if self._notes:
            terminalreporter.section("faults of the emulator", yellow=True)
            terminalreporter.line("\n".join(self._notes))
